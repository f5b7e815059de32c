"""The step of one member while its batch has a canary. One member has it, and the others wait with it. No I/O."""

from dataclasses import replace

from updater.ledger.rollouts import Rollback, Rollout
from updater.model.workload import Workload
from updater.rollout.before import hold, hold_after_migration
from updater.rollout.health import judge
from updater.rollout.step import (
    Action,
    Effect,
    Event,
    Observation,
    Step,
    abandon,
    enter,
    enter_rolling,
    follow_write,
    has_other_image_changed,
    may_have_been_reverted,
    other_images,
    rejected,
    unwritten,
)


def starting(rollout: Rollout, seen: Observation) -> Step:
    workload, is_deployment = seen.workload, rollout.has_canary_deployment
    has_started = seen.canary_deployment if is_deployment else rollout.is_in_place(workload)
    if has_started and (canary := rollout.canary):
        if Action.START_CANARY in seen.sent:
            rollout = rollout.replace(other_images=other_images(workload, rollout.changes))
        event = Event("CanaryStarted", f"{canary.replicas} of {workload.status.wanted} pods")
        return Step(enter(rollout, "canary"), event=event, effects=(Effect.STARTED,))
    if Action.START_CANARY in seen.sent or (not is_deployment and may_have_been_reverted(rollout, workload)):
        return _stopped(rollout, seen)
    return unwritten(rollout)


def running(rollout: Rollout, seen: Observation) -> Step:
    if seen.status.state == "written":
        return follow_write(rollout.replace(permission=rollout.permission.replace(trigger="merge")), seen)
    if step := _changed_by_someone(rollout, seen):
        return step
    if seen.status.state == "rejected":
        closed = Rollback(cause="Withdrawn", why="someone closed its pull request")
        return replace(rejected(rollout, seen), rollout=rollout, rollback=closed)
    if seen.rollbacks:
        return Step(rollout)
    if why := seen.withdrawn or _why_outdated(rollout, seen.workload):
        return Step(rollout, rollback=Rollback(cause="Withdrawn", why=why))
    step, has_passed = Step(rollout), True
    if rollout.canary:
        health = judge(rollout, seen)
        step = health.step("the canary")
        has_passed = (health.soaked and not rollout.canary.manual) or (seen.is_approved and health.healthy)
    may_promote = has_passed and not step.rollback and Action.APPLY not in seen.sent
    if step.rollout and step.rollout.follows_migration and not step.rollback:
        _note_wait_after_migration(step, step.rollout, seen, may_promote=bool(may_promote))
    if may_promote and seen.permission and step.rollout:
        # The batch is promoted once all of its members ask for that.
        step.rollout, step.action = step.rollout.replace(permission=seen.permission), Action.APPLY
    return step


def _note_wait_after_migration(step: Step, rollout: Rollout, seen: Observation, *, may_promote: bool) -> None:
    """The other pods still have the old code, so a pause is a problem at once, and any other wait after `timeout`."""
    since, settings = rollout.clocks.healthy_since, rollout.settings
    if may_promote and seen.why_closed:
        hold_after_migration(step, rollout, seen.why_closed)
    elif since and (seen.now - since).total_seconds() >= settings.soak + settings.timeout:
        why = (
            "waits for `updater approve`"
            if rollout.canary and rollout.canary.manual and not seen.is_approved
            else "is not promoted"
        )
        hold_after_migration(step, rollout, f"its canary {why}")
    elif seen.permission or not may_promote:
        hold(step, rollout, "", "")


def promoting(rollout: Rollout, seen: Observation) -> Step:
    workload, state = seen.workload, seen.status.state
    if state in {"unknown", "queued"}:
        return Step(rollout)
    if rollout.is_in_place(workload) and not rollout.has_set_partition_of(workload):
        return enter_rolling(rollout, workload)
    if state == "written" and not rollout.is_direct:
        return follow_write(rollout, seen)
    was_sent = Action.APPLY in seen.sent and state != "proposed"
    if was_sent or (rollout.has_canary_deployment and may_have_been_reverted(rollout, workload)):
        return abandon(rollout, seen)
    # The write never happened. The canary must be healthy, and the window open, once more.
    return Step(enter(rollout, "canary", was_applied=False))


def _stopped(rollout: Rollout, seen: Observation) -> Step:
    if rollout.has_canary_deployment or not rollout.updated_containers(seen.workload):
        return abandon(rollout, seen)
    # What is left of our change must go too, or lifting the partition would send it to every pod.
    stopped = Rollback(cause="Withdrawn", why="someone stopped the canary")
    return Step(rollout, reverted=rollout.changes, rollback=stopped)


def _changed_by_someone(rollout: Rollout, seen: Observation) -> Step | None:
    workload, deployment = seen.workload, seen.canary_deployment
    is_promoted = rollout.is_in_place(workload)
    if rollout.canary and (ours := rollout.canary.partition) is not None:
        partition = workload.strategy.partition or 0
        if not is_promoted or partition > ours:
            return _stopped(rollout, seen)
        is_promoted = partition < ours
    elif not is_promoted and not rollout.is_as_before(workload):
        return abandon(rollout, seen)
    if is_promoted:
        return enter_rolling(rollout, workload, "someone promoted the canary by hand")
    is_intact = deployment and deployment.status.wanted and rollout.is_in_place(deployment)
    if rollout.has_canary_deployment and not is_intact:
        reason = "someone removed or changed the canary, so we stopped this update"
        return abandon(rollout, seen, reason, "CanaryChanged")
    return None


def _why_outdated(rollout: Rollout, workload: Workload) -> str:
    """Why the canary no longer represents the workload. The next decision plans a new one."""
    if rollout.canary and workload.status.wanted <= (workload.strategy.partition or 0):
        return "the workload was scaled down while the canary ran"
    if has_other_image_changed(rollout, workload):
        return "another image of the pod changed while the canary ran"
    return ""
