"""The rollout's state machine: from what is stored and what is seen, the next step. No I/O.

    starting ─┬─────────────────────► rolling ─► done
              └► canary ─► promoting ─┘  │
                    └─► reverting ◄──────┘       any ─► leaving ─► done
                            └─► recovering ─► done

A phase is stored before its write is made, and each write can be made twice. So a restart at any moment
finds either a write to repeat or a result to recognise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from updater.kube.kinds import KINDS
from updater.ledger.entries import Phase, Rollout
from updater.model.image import digest_of
from updater.model.record import OutcomeName
from updater.model.workload import Pod, Workload
from updater.reconcile.rollout.health import judge, timed

Write = Literal["promote", "revert", "release"]
Lesson = Literal["begun", "passed", "failed", "applied", "reverted"]

_FRESH_CLOCKS = {"progress": None, "deadline": None, "healthy_since": None}
_THEIRS = "someone else changed the image, so we stopped following this update"


@dataclass(frozen=True, slots=True, kw_only=True)
class Sight:
    workload: Workload
    now: datetime
    twin: Workload | None = None
    pods: Sequence[Pod] = ()
    just_written: bool = False
    approved: bool = False
    may_promote: bool = False
    unwanted: str = ""
    """Why a canary must not go on, if it mustn't."""


@dataclass(frozen=True, slots=True)
class Step:
    then: Rollout | None
    """The state once `write` is done; None ends the rollout."""
    write: Write | None = None
    tell: tuple[OutcomeName, str] | None = None
    lessons: tuple[Lesson, ...] = ()
    look_again: datetime | None = None


def next_step(rollout: Rollout, sight: Sight) -> Step:
    if sight.workload.deleting and rollout.phase != "leaving":
        return Step(_to(rollout, "leaving"))
    return _PHASES[rollout.phase](rollout, sight)


def has_twin(rollout: Rollout) -> bool:
    return rollout.canary is not None and rollout.canary.partition is None


def on_our_image(rollout: Rollout, workload: Workload) -> list[str]:
    """By digest, since an admission webhook may rewrite the repository."""
    return [
        name for name, each in rollout.changes.items() if digest_of(workload.image_of(name)) == each.digest
    ]


def holds_our_partition(rollout: Rollout, workload: Workload) -> bool:
    ours = rollout.canary and rollout.canary.partition
    return ours is not None and ours == workload.strategy.partition


def _is_updated(rollout: Rollout, workload: Workload) -> bool:
    return len(on_our_image(rollout, workload)) == len(rollout.changes)


def _is_as_before(rollout: Rollout, workload: Workload) -> bool:
    return all(workload.image_of(name) == each.previous for name, each in rollout.changes.items())


def _was_changed_twice(rollout: Rollout, workload: Workload) -> bool:
    """Once by us and once back, as far as anyone can tell."""
    return workload.generation >= rollout.generation + 2


def _to(rollout: Rollout, phase: Phase, **update: object) -> Rollout:
    return rollout.model_copy(update={"phase": phase, **update})


def _taken_back(rollout: Rollout, reason: str = _THEIRS) -> Step:
    return Step(_to(rollout, "leaving"), tell=("Skipped", reason), lessons=("reverted", "applied"))


def _starting(rollout: Rollout, sight: Sight) -> Step:
    workload, canary = sight.workload, rollout.canary
    if sight.twin if has_twin(rollout) else _is_updated(rollout, workload):
        if canary:
            started = f"a canary of {canary.replicas} of {workload.status.wanted} pods has started"
            return Step(_to(rollout, "canary"), tell=("CanaryStarted", started), lessons=("begun",))
        return Step(_to(rollout, "rolling"), tell=("Updated", ""), lessons=("begun",))
    if sight.just_written or (not has_twin(rollout) and _was_changed_twice(rollout, workload)):
        return _taken_back(rollout)
    return Step(_to(rollout, "leaving"))


def _canary(rollout: Rollout, sight: Sight) -> Step:
    workload = sight.workload
    if interference := _interference(rollout, sight):
        return interference
    scaled_away = workload.status.wanted <= (workload.strategy.partition or 0)
    if why := sight.unwanted or (scaled_away and "the workload was scaled down under its canary"):
        return Step(_to(rollout, "reverting", why=why))
    health = judge(rollout, sight.twin or workload, sight.pods, sight.now)
    if health.failure:
        failed = _to(rollout, "reverting", why="its canary failed")
        return Step(
            failed, tell=("RolloutFailed", f"the canary failed: {health.failure}"), lessons=("failed",)
        )
    manual = rollout.canary and rollout.canary.manual
    proven = (health.soaked and not manual) or (sight.approved and health.rollout.healthy_since)
    if proven and sight.may_promote:
        return Step(_to(health.rollout, "promoting", generation=workload.generation))
    return Step(health.rollout, look_again=health.look_again)


def _interference(rollout: Rollout, sight: Sight) -> Step | None:
    workload, twin = sight.workload, sight.twin
    by_hand = Step(_to(rollout, "rolling", **_FRESH_CLOCKS), tell=("Updated", "someone promoted it by hand"))
    if not has_twin(rollout):
        if not _is_updated(rollout, workload):
            return _taken_back(rollout)
        return None if holds_our_partition(rollout, workload) else by_hand
    if _is_updated(rollout, workload):
        return by_hand
    if not _is_as_before(rollout, workload):
        return Step(_to(rollout, "leaving"), tell=("Skipped", f"{_THEIRS} and remove its canary"))
    if twin is None or not twin.status.wanted or not _is_updated(rollout, twin):
        return _taken_back(rollout, "someone removed or changed the canary, so we stopped this update")
    return None


def _promoting(rollout: Rollout, sight: Sight) -> Step:
    workload = sight.workload
    rolling, told = _to(rollout, "rolling", **_FRESH_CLOCKS), "its canary is promoted"
    if _is_updated(rollout, workload) and not holds_our_partition(rollout, workload):
        return Step(rolling, tell=("Updated", told), lessons=("begun",))
    if has_twin(rollout) and (sight.just_written or _was_changed_twice(rollout, workload)):
        return _taken_back(rollout)
    if not sight.may_promote or sight.unwanted or _interference(rollout, sight):
        return Step(_to(rollout, "canary"))
    return Step(rolling, "promote", ("Updated", told), ("begun",))


def _rolling(rollout: Rollout, sight: Sight) -> Step:
    workload = sight.workload
    if not _is_updated(rollout, workload):
        return _taken_back(rollout)
    if rollout.canary:
        return Step(rollout.model_copy(update={"canary": None}), "release")
    health = judge(rollout, workload, sight.pods, sight.now)
    if health.failure and rollout.no_rollback:
        reason = f"{health.failure}; it is not rolled back, because {rollout.no_rollback}"
        return Step(None, tell=("RolloutFailed", reason), lessons=("failed", "applied"))
    if health.failure:
        failed = _to(rollout, "reverting", why="its rollout failed")
        return Step(failed, tell=("RolloutFailed", health.failure), lessons=("failed",))
    if not health.soaked:
        return Step(health.rollout, look_again=health.look_again)
    if workload.status.wanted <= (workload.strategy.partition or 0):
        return Step(None, tell=("RolledOut", "no pod runs it yet; new ones will"), lessons=("applied",))
    return Step(
        None, tell=("RolledOut", "its pods are ready and stayed healthy"), lessons=("passed", "applied")
    )


def _reverting(rollout: Rollout, sight: Sight) -> Step:
    workload = sight.workload
    if not on_our_image(rollout, workload) and not _is_as_before(rollout, workload):
        return _taken_back(rollout)
    jams = KINDS[workload.kind].jams and not workload.strategy.on_delete
    then = _to(rollout, "recovering", canary=None, **_FRESH_CLOCKS) if jams else None
    done = (
        "the canary is removed and the workload is as it was"
        if rollout.canary
        else "the previous image is back"
    )
    return Step(then, "revert", ("RolledBack", f"{done}, because {rollout.why}"))


def _recovering(rollout: Rollout, sight: Sight) -> Step:
    status = sight.workload.status
    if not _is_as_before(rollout, sight.workload):
        return Step(None)
    if not status.observed:
        return Step(rollout)
    rollout = timed(rollout, status, sight.now)
    out_of_time = rollout.deadline and sight.now >= rollout.deadline
    if not status.unfinished or status.updated >= status.wanted or out_of_time:
        return Step(None)
    return Step(rollout, look_again=rollout.deadline)


def _leaving(rollout: Rollout, _sight: Sight) -> Step:
    return Step(None, "release" if rollout.canary else None)


_PHASES: dict[Phase, Callable[[Rollout, Sight], Step]] = {
    "starting": _starting,
    "canary": _canary,
    "promoting": _promoting,
    "rolling": _rolling,
    "reverting": _reverting,
    "recovering": _recovering,
    "leaving": _leaving,
}
