"""What the state machine sees of one member, and the step that it takes for it."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from updater.ledger.job_runs import JobRun
from updater.ledger.progress import NO_PROGRESS, NOT_SYNCED, Progress
from updater.ledger.rollouts import NoRollback, Permission, Phase, Rollback, Rollout
from updater.model.measurement import Measurement
from updater.model.pod import Job, Pod
from updater.model.record import OutcomeName
from updater.model.workload import Workload
from updater.targets.status import NO_SYNC, UNKNOWN, Sync, WriteStatus

_CHANGED = "someone else changed an image, so we stopped following this update"


class Action(Enum):
    """A write for a whole batch. If its members ask for several, the first of these goes first."""

    REVERT = auto()
    START_JOB = auto()
    START_CANARY = auto()
    REMOVE_CANARY = auto()
    PROPOSE = auto()
    APPLY = auto()
    REQUEST_SYNC = auto()
    CANCEL = auto()


class Effect(Enum):
    """A change to the ledger, apart from the set itself."""

    STARTED = auto()
    """Uses up the approval and the `updater now` that let the update start."""
    ROLLBACK_REQUEST_USED = auto()
    PASSED = auto()
    FAILED = auto()
    STALLED = auto()
    """Holds the release on this workload, for longer with each stall."""
    INTERRUPTED = auto()
    """Notes that the update lost its window while its Jobs ran, so that a second time is reported."""
    NOT_FIXED = auto()
    """Holds the release on this workload, until someone retries it."""


class Event(NamedTuple):
    """It becomes an audit record for each container."""

    outcome: OutcomeName
    detail: str = ""
    code: str = ""
    unresolved: str | None = None
    command: str = ""
    kept: str = ""
    """Why the release is not rolled back. It follows `detail`."""
    job: JobRun | None = None
    backup: str = ""


@dataclass(slots=True, kw_only=True)
class Observation:
    """The observer fills in only what the member's phase needs."""

    workload: Workload
    now: datetime
    gone: str = ""
    """Why the workload can't be read any more."""
    may_wait: bool = True
    """False in a single pass, after which nobody looks again."""
    others: Sequence[Rollout] = ()
    """The workload's other rollouts."""

    status: WriteStatus = UNKNOWN
    sync: Sync = NO_SYNC
    sent: Collection[Action] = ()
    """What has just succeeded. Otherwise much may have happened since the last step, even a crash."""
    accepted: Rollout | None = None
    """The rollout as it would begin now, if a person has accepted its proposal."""

    pods: Sequence[Pod] = ()
    canary_deployment: Workload | None = None
    job: Job | None = None
    """A CronJob's first Job to finish on the release."""
    measurements: dict[str, Measurement | None] = field(default_factory=dict)
    """For each of the policy's checks: its new result, if it has one."""
    job_runs: dict[str, JobRun] = field(default_factory=dict)
    """By name: each of its active Jobs, as it is now."""
    refused_jobs: Mapping[str, str] = field(default_factory=dict)
    """By name: why the cluster has just refused to create it."""
    due_checks: list[JobRun] = field(default_factory=list)
    """The Jobs that its checks need next."""
    wrong_digest: Mapping[str, str] = field(default_factory=dict)
    """By container: how a pod shows that a tag which was written alone names another build than we verified."""
    why_unverified: str = ""
    """Why that can't be checked at present."""
    create_failure: str = ""
    """Why the workload's controller can't create a pod."""
    pull_errors: Mapping[str, str] = field(default_factory=dict)
    """By container: why its image can't be pulled, by the Events."""
    clock: tuple[str, float] | None = None
    """See `Progress.clock`."""
    redeployed_by: dict[str, str] = field(default_factory=dict)
    """For each container that has lost our patch: the deploy tool that did it, or "" for a person."""

    changed_by_chart: Collection[str] = ()
    """The containers that have lost the release to our own update of their chart."""
    withdrawn: str = ""
    """Why a release that has begun with Jobs or a canary must not be written any more."""
    permission: Permission | None = None
    """None while it may not be written, or while that is unknown."""
    why_closed: str = ""
    """The pause, the freeze or the closed window that keeps it from being written."""
    is_approved: bool = False

    is_beside_rollout: bool = False
    """Another rollout is in flight on its pods: of their chart, or of an image in its chart."""
    rollbacks: list[Rollback] = field(default_factory=list)
    """What asks for the release to go back, apart from its own verdict."""
    has_left_group: bool = False
    """Since its update, the config has stopped taking it back with its group."""
    no_rollback: NoRollback = ""
    """As the policy and the workload are now."""
    pins: Mapping[str, str] = field(default_factory=dict)
    """For each container whose previous reference may no longer name what its pods ran: the digest of that."""
    unpinned: Collection[str] = ()
    """The containers whose previous tag names the release now, and that can't be pinned to what they ran."""
    no_way_back: str = ""
    """Why a revert of the batch would leave the release running."""


@dataclass(slots=True)
class Step:
    rollout: Rollout | None
    """The next state. It is stored before `action` is sent. None takes the member out of its batch."""
    action: Action | None = None
    event: Event | None = None
    effects: tuple[Effect, ...] = ()
    reverted: Collection[str] = ()
    """The containers on which the release is held as `reverted` from now on."""
    blamed: str = ""
    """With `Effect.FAILED`: the container whose release fails for the whole policy. Empty for all of them."""
    rollback: Rollback | None = None
    """Asks that the batch go back. Whether it may is for `rollback.why_kept` to say."""
    job_events: Sequence[Event] = ()
    """They come before `event`."""


def enter(rollout: Rollout, phase: Phase, **changes: object) -> Rollout:
    return rollout.replace(phase=phase, **changes)


def enter_rolling(rollout: Rollout, workload: Workload, detail: str = "") -> Step:
    """The step for when the workload names the new images."""
    # If another image changed with our write, an admission webhook or the same sync did that, and not a person.
    others = other_images(workload, rollout.changes)
    rolling = enter(rollout, "rolling", clocks=NO_PROGRESS, was_applied=True, other_images=others)
    if rollout.phase == "pending":
        rolling = rolling.replace(sync=NOT_SYNCED, verdict="")
    # A chart's CRDs and hooks may come before any pod, and so may an operator's upgrade of the data.
    if rollout.chart or rollout.settings.no_rollback == "stateful":
        rolling = rolling.replace(has_run=True)
    detail = detail or "the canary was promoted" * bool(rollout.canary)
    is_recorded = rollout.is_chart_patch and rollout.phase == "pending"
    return Step(rolling, event=None if is_recorded else Event("Updated", detail), effects=(Effect.STARTED,))


def enter_pending(rollout: Rollout, phase: Phase, now: datetime) -> Rollout:
    """Starts the wait for another tool to deploy the update or its revert."""
    deadline = now + timedelta(seconds=rollout.settings.deploy_timeout or 0)
    return enter(rollout, phase, clocks=Progress(deadline=deadline))


def follow_write(rollout: Rollout, seen: Observation) -> Step:
    """The step for when the target holds the update."""
    if rollout.is_in_place(seen.workload):
        return enter_rolling(rollout, seen.workload)
    pending = enter_pending(rollout.replace(was_applied=True), "pending", seen.now)
    # A commit has a record of its own.
    return Step(
        pending, event=Event("Updated") if rollout.is_chart_patch else None, effects=(Effect.STARTED,)
    )


def finish(rollout: Rollout, now: datetime) -> Rollout:
    # It stays in the ledger for as long as the release runs, and nothing reads its diffs again.
    rollout = rollout.with_diffs(lambda _diff: None)
    return enter(
        rollout, "done", finished=now, clocks=NO_PROGRESS, canary=None, was_applied=True, sync=NOT_SYNCED
    )


def unwritten(rollout: Rollout) -> Step:
    """For a first write that never happened. The next decision starts again, unless Jobs have run for it."""
    if rollout.before:
        return Step(enter(rollout, "preparing", was_applied=False, canary=None))
    return Step(enter(rollout, "leaving", was_applied=False))


def abandon(rollout: Rollout, seen: Observation, reason: str = _CHANGED, code: str = "ImageChanged") -> Step:
    """Leaves the workload to whoever changed it."""
    changed = rollout.changes.keys() - rollout.updated_containers(seen.workload)
    reason = reason.replace("an image", "a chart's version") if rollout.chart else reason
    return Step(enter(rollout, "leaving"), event=Event("Skipped", reason, code), reverted=changed)


def rejected(rollout: Rollout, seen: Observation) -> Step:
    reason = f"we stopped following {seen.status.pull_request}, because {seen.status.detail}"
    return abandon(rollout, seen, reason, "ProposalRejected")


def may_have_been_reverted(rollout: Rollout, workload: Workload) -> bool:
    """Two new generations may be our patch and someone's undo. With fewer, our patch never happened."""
    return rollout.is_direct and workload.generation >= rollout.generation + 2


def other_images(workload: Workload, changed: Collection[str]) -> int:
    """A checksum of the images that the rollout doesn't change; 0 if there are none."""
    # Without the host and the path's prefix, which an admission webhook may rewrite.
    images = (each.image.rpartition("/")[2] for each in workload.containers if each.name not in changed)
    return zlib.crc32(" ".join(images).encode())


def has_other_image_changed(rollout: Rollout, workload: Workload) -> bool:
    return rollout.other_images not in {None, other_images(workload, rollout.changes)}
