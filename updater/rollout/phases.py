"""The step of one member in each phase. `before.py`, `canary.py` and `rollback.py` have the others. No I/O."""

from collections.abc import Callable
from datetime import timedelta

from updater.ledger.progress import NO_PROGRESS, NOT_SYNCED
from updater.ledger.rollouts import Phase, Rollback, Rollout
from updater.model.pod import Job
from updater.rollout import before, canary, rollback
from updater.rollout.charts import awaited_cron_jobs, waiting_for_a_person, with_new_images, with_volumes
from updater.rollout.health import correct_for_clock_step, is_recent_stall, judge, judged_workload
from updater.rollout.jobs import start_due_checks, with_observed_jobs
from updater.rollout.other_controllers import with_controller_baseline, without_stale_status
from updater.rollout.step import (
    Action,
    Effect,
    Event,
    Observation,
    Step,
    abandon,
    enter,
    enter_pending,
    enter_rolling,
    finish,
    follow_write,
    has_other_image_changed,
    may_have_been_reverted,
    other_images,
    rejected,
    unwritten,
)
from updater.rollout.sync import (
    failed_in_sync,
    keep_waiting,
    the_write,
    wait_for_digests,
    wait_for_success,
    with_sync,
)

TIME_TO_COME_BACK = timedelta(seconds=10)
"""For a workload that is replaced: `kubectl replace --force` deletes it first, and some deployers do too."""


def member_step(rollout: Rollout, seen: Observation) -> Step:
    if not seen.job_runs and not seen.due_checks:
        return _member_step(rollout, seen)
    rollout, events = with_observed_jobs(rollout, seen)
    step = _member_step(rollout, seen)
    step.job_events = events
    if step.rollout and step.rollout.phase == rollout.phase:
        start_due_checks(step, seen)
    return step


def _member_step(rollout: Rollout, seen: Observation) -> Step:
    workload = seen.workload
    if seen.accepted:
        return follow_write(seen.accepted, seen)
    # What is in Git belongs to the workload's name. A patch and a canary belong to the object.
    follows_name = not rollout.is_direct and not rollout.canary and rollout.phase != "leaving"
    if workload.deleting or (workload.uid != rollout.uid and not follows_name):
        if rollout.phase == "preparing" and rollout.before and (seen.job_runs or rollout.before.stopped):
            return before.preparing(rollout, seen, is_deleted=True)
        return _deleted(rollout, seen, may_come_back=follows_name and seen.may_wait)
    if workload.uid != rollout.uid or rollout.missing_since:
        clocks = rollout.clocks if rollout.is_pending else NO_PROGRESS
        rollout = rollout.replace(uid=workload.uid, missing_since=None, clocks=clocks, other_images=None)
    if seen.has_left_group:
        rollout = rollout.replace(group="")
    if rollout.chart and not rollout.is_rolling_back:
        rollout = with_volumes(rollout, workload, seen.pods)
    rollout = with_controller_baseline(rollout, workload)
    if seen.clock:
        rollout = rollout.replace(clocks=correct_for_clock_step(rollout.clocks, seen.clock))
    return _PHASES[rollout.phase](rollout if rollout.is_rolling_back else with_sync(rollout, seen), seen)


def _deleted(rollout: Rollout, seen: Observation, *, may_come_back: bool) -> Step:
    since = rollout.missing_since or seen.now
    if may_come_back and seen.now < since + TIME_TO_COME_BACK:
        return Step(rollout.replace(missing_since=since))
    has_canary = rollout.canary and not seen.gone and seen.workload.uid == rollout.uid
    if rollout.phase == "leaving":
        must_remove = has_canary and Action.REMOVE_CANARY not in seen.sent
        return Step(rollout, Action.REMOVE_CANARY) if must_remove else Step(None)
    gone = Rollback(cause="Withdrawn", why=seen.gone or "the workload was deleted")
    event = Event("Skipped", f"{gone.why}, so its rollout has ended", "WorkloadDeleted")
    left = enter(rollout, "leaving", missing_since=None, rollback=gone)
    return Step(left, event=event if rollout.is_in_flight else None)


def _proposed(rollout: Rollout, seen: Observation) -> Step:
    """It waits for a person, or for a decision that starts it."""
    if seen.status.state == "rejected":
        return rejected(rollout, seen)
    return Step(enter(rollout, "leaving") if seen.status.state == "lost" else rollout)


def _starting(rollout: Rollout, seen: Observation) -> Step:
    if rollout.canary:
        return canary.starting(rollout, seen)
    match seen.status.state:
        case "unknown" | "queued":
            return Step(rollout)
        case "proposed":
            return (
                unwritten(rollout) if rollout.before else Step(enter(rollout, "proposed", was_applied=False))
            )
        case "rejected":
            return rejected(rollout, seen)
    if rollout.is_in_place(seen.workload) or (seen.status.state == "written" and not rollout.is_direct):
        return follow_write(rollout, seen)
    if Action.APPLY in seen.sent or may_have_been_reverted(rollout, seen.workload):
        return abandon(rollout, seen)
    return unwritten(rollout)


def _pending(rollout: Rollout, seen: Observation) -> Step:
    """The old image is no sign of a revert here, however long it stays: only the target can tell."""
    if rollout.is_in_place(seen.workload):
        return enter_rolling(rollout, seen.workload)
    if seen.status.state == "lost":
        return _pending_without_target(rollout, seen)
    if seen.status.state in {"absent", "rejected"}:
        reason = "someone withdrew the update before it reached the workload"
        return abandon(rollout, seen, reason, "WriteWithdrawn")
    is_early = rollout.clocks.deadline and seen.now < rollout.clocks.deadline
    if rollout.chart and seen.sync.failure and not seen.sync.is_undone and is_early:
        # The sync was read after the release, which is about to show the version and what has run it.
        return Step(rollout)
    return failed_in_sync(rollout, seen) or keep_waiting(rollout, seen)


def _pending_without_target(rollout: Rollout, seen: Observation) -> Step:
    """For a write that the target no longer shows whole. It may still arrive, so only the workload can tell."""
    if arrived := rollout.updated_containers(seen.workload):
        changes = {name: rollout.changes[name] for name in arrived}
        step = enter_rolling(rollout.replace(changes=changes), seen.workload)
        step.reverted = rollout.changes.keys() - arrived
        return step
    if not rollout.is_as_before(seen.workload):
        return abandon(rollout, seen)
    if rollout.clocks.deadline and seen.now < rollout.clocks.deadline:
        return Step(rollout)
    reason = f"we stopped following {the_write(rollout)}, because {seen.status.detail}; if it arrives, nobody judges it"
    event = Event("RolloutStalled", reason, "WriteLost")
    return Step(enter(rollout, "leaving"), event=event, reverted=rollout.changes)


def _rolling(rollout: Rollout, seen: Observation) -> Step:
    workload = seen.workload
    is_replaced = any(each.was_applied and each.started > rollout.started for each in seen.others)
    if rollout.settings.on_delete and is_replaced:
        return Step(finish(rollout, seen.now))
    if failure := failed_in_sync(rollout, seen) or before.after_early_merge(rollout):
        return failure
    may_be_in_git = not rollout.is_direct and seen.status.state in {"unknown", "written"}
    if may_be_in_git and rollout.is_as_before(workload):
        return _undone_in_cluster(rollout, seen)
    # If another image has changed, a failure could be that image's fault.
    if not rollout.is_in_place(workload) or has_other_image_changed(rollout, workload):
        return abandon(rollout, seen)
    if rollout.canary:
        if Action.REMOVE_CANARY not in seen.sent:
            return Step(rollout, Action.REMOVE_CANARY)
        rollout = rollout.replace(canary=None)
    health = judge(rollout, seen)
    if not health.soaked or any(each.is_active for each in rollout.jobs_before):
        return health.step("the rollout")
    if seen.why_unverified:
        return wait_for_digests(health.rollout, seen)
    if not seen.sync.has_succeeded:
        return wait_for_success(health.rollout, seen)
    return _rolled_out(health.rollout, seen)


def _rolled_out(rollout: Rollout, seen: Observation) -> Step:
    workload = judged_workload(rollout, seen)
    status = workload.status
    has_pods = (
        status.can_be_judged if status.controller else status.wanted > (workload.strategy.partition or 0)
    )
    # A chart that changes no workload's image, such as one of CRDs, has only its sync to be judged by.
    if not has_pods and (not rollout.chart or with_new_images(rollout, workload)):
        event = Event("RolledOut", "no pod is due to run the new image yet", "NoPods")
        return Step(finish(rollout, seen.now), event=event)
    if waiting := waiting_for_a_person(seen.workload):
        event = Event("RolledOut", f"it is deployed, and not judged, because {waiting}", "NoPods")
        return Step(finish(rollout, seen.now), event=event)
    how = "the updated pods are ready and stayed healthy"
    if status.controller:
        how = "its controller calls it current" + (
            f", and {how}" if status.updated else ", and no pod of it was found"
        )
    if rollout.chart:
        how = "it is deployed" + ", and its pods are ready and stayed healthy" * has_pods
        excused = ", ".join(
            str(each.key) for each in seen.workload.pod_owners if each not in workload.pod_owners
        )
        how += f"; {excused} was unhealthy before, and doesn't count" * bool(excused)
    event = Event("RolledOut", how)
    passed = finish(rollout.replace(verdict="passed"), seen.now)
    return Step(passed, event=event, effects=(Effect.PASSED,))


def _undone_in_cluster(rollout: Rollout, seen: Observation) -> Step:
    """The next sync will bring the release back."""
    if seen.status.state == "unknown":
        return Step(rollout)
    reason = f"someone undid the update in the cluster, and {rollout.written_to} still holds it"
    event = Event("RolloutStalled", f"{reason}; `updater rollback` reverts it there", "UndoneInCluster")
    return Step(enter_pending(rollout.replace(sync=NOT_SYNCED), "pending", seen.now), event=event)


def _done(rollout: Rollout, seen: Observation) -> Step:
    """Someone may yet revert it, a newer release may replace it, and a CronJob's verdict is still to come."""
    # Flux may undo a failed chart that we have left. The write is then still there, and the next step reverts it.
    is_left = rollout.key.kind == "HelmRelease" and rollout.verdict == "failed" and not rollout.undone
    if is_left and rollout.is_as_before(seen.workload) and not any(each.is_in_flight for each in seen.others):
        return Step(enter_pending(rollout.replace(verdict="", has_run=False), "pending", seen.now))
    newer = [each for each in seen.others if each.phase == "done" and each.started > rollout.started]
    changing = {name for each in seen.others if each.is_in_flight for name in each.changes}
    replaced = {*seen.changed_by_chart, *(name for each in newer for name in each.changes)}
    kept = [name for name in rollout.changes if name not in replaced]
    in_place = rollout.updated_containers(seen.workload)
    undone = tuple(
        name for name in kept if (name in rollout.undone if name in changing else name not in in_place)
    )
    if len(kept) < len(rollout.changes) or undone != rollout.undone:
        changes = {name: rollout.changes[name] for name in kept if not (rollout.is_direct and name in undone)}
        rest = rollout.replace(changes=changes, undone=() if rollout.is_direct else undone)
        return Step(rest if changes else None, reverted=set(undone) - set(rollout.undone))
    if seen.no_rollback and not rollout.settings.no_rollback:
        rollout = rollout.replace(settings=rollout.settings.replace(no_rollback=seen.no_rollback))
    if rollout.is_left_stalled and not changing:
        return _after_stall(rollout, seen)
    if rollout.chart and seen.job and not (changing or undone or seen.is_beside_rollout):
        return _after_charts_job(rollout, seen, seen.job)
    if rollout.verdict or rollout.chart or changing or undone:
        return Step(rollout)
    status = seen.workload.status
    if not rollout.has_run and (seen.job or status.active_jobs or (status.observed and status.updated)):
        rollout = rollout.replace(has_run=True)
    if seen.job is None:
        return Step(rollout)
    if (health := judge(rollout, seen)).soaked:
        return Step(rollout.replace(verdict="passed"), effects=(Effect.PASSED,))
    return health.step("its Job")


def _after_charts_job(rollout: Rollout, seen: Observation, job: Job) -> Step:
    """Each CronJob's first Job can fail the chart. If nothing else has passed it, the last of them does."""
    if not (health := judge(rollout, seen)).soaked:
        return health.step("its Job")
    rollout = rollout.replace(passed_cron_jobs=(*rollout.passed_cron_jobs, job.cron_job))
    if rollout.verdict or awaited_cron_jobs(rollout, seen.workload) or waiting_for_a_person(seen.workload):
        return Step(rollout)
    return Step(rollout.replace(verdict="passed"), effects=(Effect.PASSED,))


def _after_stall(rollout: Rollout, seen: Observation) -> Step:
    """It takes no slot while it is stuck, but a crash still fails it. Once complete, it is followed to its end."""
    workload, status = seen.workload, without_stale_status(rollout, seen.workload).status
    # A failure could be the fault of the other image, or of what the person who paused it is doing.
    if has_other_image_changed(rollout, workload) or workload.paused or workload.strategy.on_delete:
        return Step(rollout)
    is_complete = (seen.pods or status.controller) and status.observed and not status.unfinished
    if is_complete and not is_recent_stall(rollout, seen.now):
        event = Event("RolledOut", "the rollout that stalled has completed since, and its pods are ready")
        return Step(rollout.replace(verdict=""), event=event)
    if (health := judge(rollout, seen)).failure:
        return health.step("the rollout")
    if is_complete:
        return Step(
            enter(rollout, "rolling", verdict="", other_images=other_images(workload, rollout.changes))
        )
    return Step(rollout)


def _leaving(rollout: Rollout, seen: Observation) -> Step:
    """It removes its canary. What is left of its update in the workload is remembered."""
    if rollout.canary and Action.REMOVE_CANARY not in seen.sent:
        return Step(rollout, Action.REMOVE_CANARY)
    in_place = rollout.updated_containers(seen.workload) if rollout.was_applied or rollout.canary else []
    changes = {name: rollout.changes[name] for name in in_place}
    return Step(finish(rollout.replace(changes=changes), seen.now) if changes else None)


_PHASES: dict[Phase, Callable[[Rollout, Observation], Step]] = {
    "proposed": _proposed,
    "preparing": before.preparing,
    "starting": _starting,
    "canary": canary.running,
    "promoting": canary.promoting,
    "pending": _pending,
    "rolling": _rolling,
    "done": _done,
    "reverting": rollback.reverting,
    "revert-pending": rollback.revert_pending,
    "recovering": rollback.recovering,
    "leaving": _leaving,
}
