"""The phase `preparing`, in which the Jobs of `rollout.before` run. No I/O.

The members of a set prepare together: each step ends on all of them before the next begins, and none is written
until every Job has succeeded. A Job that has started is always followed to its end, so that two never overlap.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from updater.ledger.job_runs import JobRun
from updater.ledger.progress import NO_PROGRESS, Progress
from updater.ledger.rollouts import MAX_BACKUPS, Before, Rollout
from updater.ledger.update_sets import Batch
from updater.model.holds import HOLDS
from updater.rollout.health import Health
from updater.rollout.jobs import describe_failure
from updater.rollout.step import Action, Effect, Event, Observation, Step, enter, other_images
from updater.rollout.sync import after_migration

_NO_JOBS = Before()
_MIGRATED = "its migration has run, so the old version may be running on migrated data"


class Member(NamedTuple):
    step: Step
    """Its own, which `prepare_together` completes."""
    rollout: Rollout
    seen: Observation
    batch: Batch

    @property
    def before(self) -> Before:
        return self.rollout.before or _NO_JOBS


def with_migration(rollout: Rollout) -> Rollout:
    """From here on, `rollback: auto` keeps the release."""
    return _with(after_migration(rollout, "migration"), is_migrated=True)


def succeeded_migration(event: Event) -> JobRun | None:
    return event.job if event.outcome == "JobSucceeded" and event.job and event.job.is_migration else None


def backups_before(rollout: Rollout) -> str:
    return ", ".join(rollout.before.backups) if rollout.before else ""


def as_merged(rollout: Rollout) -> Rollout:
    """For a proposal that a person has merged, perhaps without waiting for its Jobs."""
    if (before := rollout.before) is None:
        return rollout
    if skipped := ", ".join(each.step for each in before.jobs if each.state != "succeeded"):
        note = f"it was merged before these steps had succeeded: {skipped}"
        rollout = rollout.replace(
            changes={name: each.replace(note=note) for name, each in rollout.changes.items()}
        )
    started = tuple(each for each in before.jobs if each.has_started)
    rollout = _with(rollout, jobs=started, hold="", reason="")
    is_migrated = before.is_migrated or any(each.may_have_migrated for each in started)
    return with_migration(rollout) if is_migrated else rollout


def after_early_merge(rollout: Rollout) -> Step | None:
    """A release that a person merged while its migration ran fails with it."""
    for run in rollout.jobs_before:
        if run.state == "failed" and run.cause == "release":
            return Health(rollout, "JobFailed", describe_failure(run)).step("its migration")
    return None


def preparing(rollout: Rollout, seen: Observation, *, is_deleted: bool = False) -> Step:
    """One member's own part: whether its Job has failed, or its update must end."""
    if failed := next((each for each in seen.job_runs.values() if each.state == "failed"), None):
        return _failed(_with(rollout, stopped=describe_failure(failed)), failed)
    if any(each.cause == "Requested" for each in seen.rollbacks):
        stopped = _with(rollout, stopped="someone ran `updater rollback`")
        return Step(stopped, reverted=rollout.changes, effects=(Effect.ROLLBACK_REQUEST_USED,))
    reasons = [
        (rollout.before or _NO_JOBS).stopped,
        "the workload was deleted" * is_deleted,
        *(each.why for each in seen.rollbacks),
        "its pull request is no longer open" * (seen.status.state in {"rejected", "lost"}),
        # A merge of our own pull request is followed once the forge has confirmed it.
        "someone else changed its image"
        * (not rollout.is_as_before(seen.workload) and not _may_be_merged(rollout, seen)),
        seen.withdrawn,
    ]
    return Step(_with(rollout, stopped=why) if (why := next(filter(None, reasons), "")) else rollout)


def _may_be_merged(rollout: Rollout, seen: Observation) -> bool:
    return bool(rollout.receipt.pull_request) and rollout.is_in_place(seen.workload)


def _failed(rollout: Rollout, run: JobRun) -> Step:
    why = describe_failure(run)
    if run.cause == "release":
        blamed = next((name for name, each in rollout.changes.items() if each.digest in run.digests), "")
        event = Event("RolloutFailed", why, "JobFailed", job=run, backup=backups_before(rollout))
        return Step(rollout, event=event, effects=(Effect.STARTED, Effect.FAILED), blamed=blamed)
    # A migration that may have succeeded must not run again by itself.
    effect = Effect.NOT_FIXED if run.cause == "unknown" and run.is_migration else Effect.STALLED
    stall = Event("RolloutStalled", why, "JobCouldNotRun", job=run) if run.cause == "cluster" else None
    return Step(rollout, event=stall, effects=(effect,))


def prepare_together(members: Sequence[Member], set_failure: str, *, is_everyone: bool) -> None:
    """Completes the members' steps. Without `is_everyone`, one of them couldn't be observed."""
    runs = [run for each in members for run in each.before.jobs]
    if any(run.may_have_migrated for run in runs):
        backups = tuple(dict.fromkeys(backup for each in members for backup in each.before.backups))
        # The first few. Each member adds its own, so the latest few would change with every step.
        changes = {"follows_migration": True, "earlier_backups": backups[:MAX_BACKUPS]}
        members = [each._replace(rollout=_with(with_migration(each.rollout), **changes)) for each in members]
    running = [each for each in runs if each.state == "running"]
    for each in members:
        each.step.rollout = _wait_for(each, running) if running else each.rollout
    # What has just happened is stored first, since it may change what is permitted.
    if not is_everyone or any(each.step.job_events or each.step.effects for each in members):
        return
    stopped = _why_stopped(members, set_failure)
    if not running:
        _go_on(members, runs, stopped)
    elif not stopped:
        # One of the same step that could not be created at first.
        _start_jobs(members, running[0].position)


def _go_on(members: Sequence[Member], runs: Sequence[JobRun], stopped: str) -> None:
    if why := stopped or _why_interrupted(members, runs):
        for each in members:
            _leave(each, why, may_recur=not stopped)
    elif not all(each.seen.permission for each in members):
        _wait_for_permission(members)
    elif waiting := [each.position for each in runs if not each.has_started]:
        for each in members:
            hold(each.step, each.rollout, "JobRunning", "waits for its Jobs to start")
        _start_jobs(members, min(waiting))
    else:
        for each in members:
            _write(each)


def _why_stopped(members: Sequence[Member], set_failure: str) -> str:
    others = (f"on {each.rollout.key}, {each.before.stopped}" for each in members if each.before.stopped)
    return next(others, set_failure)


def _why_closed(members: Sequence[Member]) -> str:
    return next(filter(None, (each.seen.why_closed for each in members)), "")


def _why_interrupted(members: Sequence[Member], runs: Sequence[JobRun]) -> str:
    """The next decision starts again, with a new backup. After a migration there is no way but forward."""
    if any(each.rollout.follows_migration for each in members):
        return ""
    if closed := _why_closed(members):
        return closed
    ends = [each.expires for each in runs if each.state == "succeeded" and each.expires]
    return "its backup is no longer fresh" if ends and max(ends) <= members[0].seen.now else ""


def _leave(member: Member, why: str, *, may_recur: bool) -> None:
    rollout, before, step = member.rollout, member.before, member.step
    # A proposal stays open for as long as its release is wanted. Should someone merge it, no Job has counted.
    jobs = tuple(each.replace(state="waiting") for each in before.jobs)
    proposal = _with(rollout, jobs=jobs, stopped="", hold="", reason="", follows_migration=False)
    step.rollout = enter(proposal, "proposed", clocks=NO_PROGRESS) if member.batch.state else None
    detail = f"the update is not written, because {before.stopped or why}"
    if any(each.state == "succeeded" and each.is_migration for each in before.jobs):
        step.event = Event(
            "RolloutStalled", f"{detail}; {_MIGRATED}", "MigratedOnly", backup=backups_before(rollout)
        )
    elif all(each.state != "failed" for each in before.jobs):
        has_run = any(each.has_started for each in before.jobs)
        step.effects = (Effect.INTERRUPTED,) * (has_run and may_recur)
        step.event = Event(
            "Held", detail + "; its Jobs run again before the next try" * has_run, "JobsInterrupted"
        )
        if step.effects and before.was_interrupted:
            again = f"{detail}; the last try was interrupted too"
            step.event = Event("RolloutStalled", again, "JobsInterrupted")


def _wait_for(member: Member, running: Sequence[JobRun]) -> Rollout:
    member = member._replace(rollout=member.rollout.replace(clocks=NO_PROGRESS))
    run = next((each for each in member.before.jobs if each.state == "running"), running[0])
    if run.is_overdue:
        why = f"waits for {run}, which has not ended at its deadline; deleting it ends this try"
        return hold(member.step, member.rollout, "JobOverdue", why)
    why = f"waits for {run}" + f": {run.detail}" * bool(run.detail)
    return hold(member.step, member.rollout, "JobRunning", why)


def _wait_for_permission(members: Sequence[Member]) -> None:
    closed = _why_closed(members)
    for each in members:
        if closed:
            hold_after_migration(each.step, each.rollout, closed)
        elif each.before.hold not in {"MigrationWaits", "AwaitingReview"}:
            _wait_for_a_while(each, "JobRunning", "its release can't be checked at present")


def _wait_for_a_while(member: Member, code: str, why: str) -> None:
    """After a migration, a wait of over `timeout` is a problem."""
    step, rollout, seen, _ = member
    deadline = rollout.clocks.deadline or seen.now + timedelta(seconds=rollout.settings.timeout)
    rollout = rollout.replace(clocks=Progress(deadline=deadline))
    if rollout.follows_migration and seen.now >= deadline:
        hold_after_migration(step, rollout, why)
    else:
        hold(step, rollout, code, f"waits because {why}")


def hold_after_migration(step: Step, rollout: Rollout, why: str) -> None:
    hold(step, rollout, "MigrationWaits", f"is not written, although its migration has run, because {why}")


def hold(step: Step, rollout: Rollout, code: str, reason: str) -> Rollout:
    """A wait that is a problem is recorded when it begins."""
    if code and HOLDS[code].ends == "change" and (rollout.before or _NO_JOBS).hold != code:
        step.event = step.event or Event("RolloutStalled", f"the update {reason}", code)
    step.rollout = _with(rollout, hold=code, reason=reason)
    return step.rollout


def _start_jobs(members: Sequence[Member], position: int) -> None:
    for step, _, seen, _ in members:
        if (rollout := step.rollout) is None or seen.permission is None or Action.START_JOB in seen.sent:
            continue
        jobs = tuple(
            each.replace(state="due") if each.position == position and not each.has_started else each
            for each in rollout.jobs_before
        )
        if any(each.state == "due" for each in jobs):
            step.rollout = _with(rollout.replace(permission=seen.permission), jobs=jobs)
            step.action = Action.START_JOB


def _write(member: Member) -> None:
    step, rollout, seen, batch = member
    has_canary = any(each.before and each.before.canary for each in batch.members)
    if {Action.APPLY, Action.START_CANARY} & set(seen.sent):
        hold(step, rollout, "JobRunning", "waits to be written again")
        return
    if batch.review and not has_canary and seen.status.state != "mergeable":
        if batch.review == "manual" and not rollout.follows_migration:
            step.rollout = enter(_with(rollout, hold="", reason=""), "proposed", clocks=NO_PROGRESS)
            return
        _wait_for_a_while(member, "AwaitingReview", f"{rollout.receipt.pull_request} is not merged")
        step.action = None if Action.PROPOSE in seen.sent else Action.PROPOSE
        return
    canary, workload = member.before.canary, seen.workload
    step.action = Action.START_CANARY if has_canary else Action.APPLY
    step.rollout = enter(
        _with(rollout, hold="", reason=""),
        "canary" if has_canary and not canary else "starting",
        canary=canary,
        clocks=NO_PROGRESS,
        was_applied=not has_canary,
        permission=seen.permission,
        started=seen.now,
        generation=workload.generation,
        other_images=other_images(workload, rollout.changes),
    )


def _with(rollout: Rollout, **changes: object) -> Rollout:
    return rollout.replace(before=(rollout.before or _NO_JOBS).replace(**changes))
