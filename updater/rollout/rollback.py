"""The one rule for whether a release may go back, and the step of one member in each phase of a rollback. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Literal, NamedTuple

from updater.kube.kinds.built_in import STATEFUL_SET
from updater.ledger.progress import NO_PROGRESS, NOT_SYNCED
from updater.ledger.rollouts import Cause, NoRollback, Rollout
from updater.model.pod import CRASH_LOOP
from updater.model.record import NOT_ROLLED_BACK, STILL_UNHEALTHY, OutcomeName
from updater.model.workload import Key
from updater.rollout.diagnosis import updated_pods, why_unhealthy
from updater.rollout.health import judged_workload, track_deadline
from updater.rollout.other_controllers import pause_of
from updater.rollout.step import Action, Event, Observation, Step, abandon, enter, enter_pending
from updater.rollout.sync import keep_waiting
from updater.targets.status import WriteStatus

_PULL_PATIENCE = timedelta(minutes=1)
_WHY_KEPT = {
    "policy": "the policy has rollback: false",
    "volume": "rollback is auto and the new version may have migrated the data on its persistent volume",
    "stateful": "rollback is auto and the new version may have migrated the data of a stateful kind",
    "init": "rollback is auto and the new init container may have migrated data",
    "migration": "rollback is auto and a Job with the new image may have migrated data",
    "hook": "rollback is auto and a hook with the new image may have migrated data",
    "chart-hook": "rollback is auto and a hook of the new version ran, which may have migrated data",
    "crd": "rollback is auto and the new version changed a CRD, whose objects an older one may not read",
    "shared": "other workloads share its line in Git",
    "served": "the pods that could run it became ready",
    "running": "its pods run it",
}


class Kept(NamedTuple):
    why: NoRollback | Literal["shared", "served", "running"]
    member: Key | None = None
    """The one that must keep the release, if the reason isn't the whole batch's."""

    def describe(self, key: Key) -> str:
        there = f"{self.member} shares the line in Git, and there " if self.member not in {None, key} else ""
        return there + _WHY_KEPT[self.why]

    def sentence(self, key: Key) -> str:
        what = "it is not rolled back" if self.member else "the release stays"
        return f"{what}, because {self.describe(key)}"


def why_kept(members: Sequence[Rollout], cause: Cause) -> Kept | None:
    """Why a batch stays on its release although `cause` asks it to go back. One write takes it back for all or none."""
    if cause in {"Requested", "Withdrawn"} or not any(each.was_applied for each in members):
        return None
    # Once the image has started anywhere, it may be starting on the others right now.
    has_run = any(each.has_run for each in members)
    for each in members:
        if (protected := each.settings.no_rollback) and (has_run or protected == "policy"):
            return Kept(protected, each.key)
    if cause == "RolloutStalled" and members[1:]:
        return Kept("shared")
    if cause == "RolloutStalled" and members[0].clocks.ready_pods:
        return Kept("served")
    # A CronJob's next Job is still to come, so it gains by going back.
    is_running = any(each.verdict or (each.has_run and not each.runs_jobs) for each in members)
    return Kept("running") if cause == "FailedElsewhere" and is_running else None


def share_pins(members: Sequence[Rollout], seen: Sequence[Observation]) -> None:
    """One line in Git takes one pin, also for a member that had no pods to say what it ran."""
    pairs = list(zip(members, seen, strict=True))
    known = {
        each.changes[name].previous: pin for each, one in reversed(pairs) for name, pin in one.pins.items()
    }
    lost = (
        f"the tag of {change.previous} has moved, and "
        + (
            "Git has no room for the earlier build's digest"
            if change.tag_only
            else "no pod showed which build ran before"
        )
        for each, one in pairs
        for name in one.unpinned
        if (change := each.changes[name]).previous not in known
    )
    no_way_back = next(lost, "")
    for each, one in pairs:
        one.pins = {
            name: known[change.previous] for name, change in each.changes.items() if change.previous in known
        }
        one.no_way_back = no_way_back


def reverting(rollout: Rollout, seen: Observation) -> Step:
    if Action.REVERT in seen.sent:
        if seen.status.state == "written" and not rollout.is_direct and Action.REQUEST_SYNC not in seen.sent:
            # Also if the release never reached the workload, since the deployer may still be trying.
            return Step(rollout, Action.REQUEST_SYNC)
        return _follow_revert(rollout, seen)
    workload = seen.workload
    if not (
        rollout.updated_containers(workload) or rollout.is_as_before(workload) or rollout.awaits_pin(workload)
    ):
        return abandon(rollout, seen)
    # If the rollout stalled before a pod ran the release, the old pods are still there, and a pin would replace them.
    needs_pins = rollout.has_run or not rollout.has_stalled
    if needs_pins and seen.no_way_back:
        return _not_reverted(rollout, seen, seen.no_way_back)
    pinned = {
        name: each.replace(previous=f"{each.previous}@{seen.pins[name]}", previous_digest="", is_pinned=True)
        for name, each in rollout.changes.items()
        if needs_pins and name in seen.pins
    }
    return Step(rollout.replace(changes=rollout.changes | pinned), Action.REVERT)


def revert_pending(rollout: Rollout, seen: Observation) -> Step:
    if seen.status.state == "proposed" and Action.REVERT not in seen.sent:
        return Step(rollout, Action.REVERT)
    return _follow_revert(rollout, seen)


def _follow_revert(rollout: Rollout, seen: Observation) -> Step:
    state, is_updated = seen.status.state, bool(rollout.updated_containers(seen.workload))
    if rollout.is_direct or not rollout.was_applied:
        return _reverted(rollout, seen)
    if state in {"absent", "rejected"}:
        return _not_reverted(rollout, seen, "someone withdrew the rollback before it reached the workload")
    if state == "lost" and is_updated:
        return _not_reverted(rollout, seen, seen.status.detail)
    is_written = state != "proposed" and (state != "unknown" or rollout.receipt.commit)
    is_updated = is_updated or rollout.awaits_pin(seen.workload)
    if is_updated or not is_written or seen.sync.may_deploy_release:
        if rollout.phase != "revert-pending":
            return Step(enter_pending(rollout, "revert-pending", seen.now))
        # Git isn't asked while the workload is as before.
        is_unasked = is_written and not is_updated
        return keep_waiting(rollout, replace(seen, status=WriteStatus("written")) if is_unasked else seen)
    return _reverted(rollout, seen) if rollout.is_as_before(seen.workload) else abandon(rollout, seen)


def _not_reverted(rollout: Rollout, seen: Observation, why: str) -> Step:
    """If the update has yet to reach the workload, it is judged when it does."""
    if rollout.updated_containers(seen.workload):
        kept = enter(rollout, "leaving", verdict="failed" if rollout.verdict == "failed" else "stalled")
    else:
        kept = enter_pending(rollout.replace(verdict="", sync=NOT_SYNCED), "pending", seen.now)
    reason = f"it is not rolled back, because {why}"
    return Step(kept, event=Event("RolloutFailed", "", "RevertFailed", NOT_ROLLED_BACK, kept=reason))


def _reverted(rollout: Rollout, seen: Observation) -> Step:
    workload, cause = seen.workload, rollout.rollback
    is_only_canary = rollout.has_canary_deployment and not rollout.was_applied
    has_pods = workload.status.can_be_judged or workload.release
    replaces_pods = has_pods and not workload.strategy.on_delete and not is_only_canary
    following = (
        enter(rollout, "recovering", canary=None, clocks=NO_PROGRESS, sync=NOT_SYNCED)
        if replaces_pods
        else None
    )
    event = Event("RolledBack", seen.sync.left_over, cause.cause) if cause else None
    return Step(following, event=event)


def recovering(rollout: Rollout, seen: Observation) -> Step:
    workload, timeout = judged_workload(rollout, seen), rollout.settings.timeout
    status = workload.status
    if not rollout.is_as_before(workload):
        return Step(None)
    if not status.observed:
        return Step(rollout)
    if not status.unfinished or workload.waits_for_a_person or pause_of(workload):
        return Step(None)
    rollout = rollout.replace(clocks=track_deadline(rollout.clocks, status, timeout, seen.now))
    failed = updated_pods(rollout, seen.pods)
    restored = [pod for pod in seen.pods if not pod.terminating and pod not in failed]
    waited = seen.now - (rollout.clocks.deadline or seen.now) + timedelta(seconds=timeout)
    limit = timedelta(seconds=timeout + workload.strategy.min_ready_seconds)
    # The old image is broken too. Waiting would only hold up a fix, unless a stuck pod is still to be deleted.
    reasons = {each.waiting for pod in restored for each in pod.containers}
    is_broken = CRASH_LOOP in reasons or ("ImagePullBackOff" in reasons and waited >= _PULL_PATIENCE)
    can_get_stuck = any(each.kind == STATEFUL_SET.name for each in workload.pod_owners)
    has_stuck_pod = can_get_stuck and any(not pod.ready for pod in failed)
    if waited < limit and (has_stuck_pod or not is_broken):
        return Step(rollout)
    unready = [pod for pod in restored if not pod.ready] or seen.pods
    why = why_unhealthy(status, unready, seen.create_failure)
    outcome: OutcomeName = "RolloutStalled" if rollout.has_stalled else "RolloutFailed"
    reason = f"the workload is still unhealthy after the rollback: {why}"
    return Step(None, event=Event(outcome, reason, "StillUnhealthy", STILL_UNHEALTHY))
