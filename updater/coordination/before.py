"""Plans the Jobs of `rollout.before` for a set: which must run, which are shared, and which have run. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from updater.checks.job import JobTemplate
from updater.coordination.decisions import Decided
from updater.coordination.planning import PlannedBatch, PlannedSet, new_batch
from updater.decide.after_migration import is_awaited
from updater.ledger.job_runs import AwaitedImage, JobRun, Migration
from updater.ledger.rollouts import Before, Rollout
from updater.ledger.update_sets import UpdateSet
from updater.model.image import repository_of
from updater.model.workload import Key

# Policies that share a line have lists of their own, and every backup must still come before any migration.
_FROM_THE_FIRST_MIGRATION = 100


def plan_jobs(planned: PlannedSet, stored: Iterable[UpdateSet], now: datetime) -> None:
    """Fills in each wanted batch's `before`."""
    members = [each for batch in planned.batches for each in batch.members]
    if not any(each.policy.rollout.before or each.state.entry.holds.migrated_to for each in members):
        return
    _refuse_useless_migrations(planned)
    batches, rollouts = [each for each in planned.batches if each.is_wanted], dict[Decided, Rollout]()
    for batch in batches:
        rollouts |= zip(batch.members, new_batch(planned, batch, now, is_proposal=False).members, strict=True)
    continued = (each for each in stored if planned.continues(each) and not each.failure)
    begun = [one for each in continued for one in each.rollouts() if one.phase != "proposed"]
    everyone = [*rollouts.values(), *begun]
    known = {_identity(run): run for run in _usable_runs(begun, now)}
    known |= {_identity(run): run for each in rollouts.items() for run in _runs_of_proposal(*each, now)}
    done = {_identity(one) for each in _members(planned) for one in each.state.entry.holds.migrations}
    migrated = [each.before for each in begun if each.before and each.before.is_migrated]
    backups = [backup for each in migrated for backup in each.backups]
    for batch in batches:
        for decided in batch.members:
            rollout, state = rollouts[decided], decided.state
            runs = {_identity(each): each for each in _new_runs(decided, rollout, everyone, now)}
            follows = any(
                is_awaited(state, name, each.image) for name, each in decided.decision.wanted.items()
            )
            batch.before[decided.key] = Before(
                jobs=tuple(known.setdefault(key, each) for key, each in runs.items() if key not in done),
                is_migrated=follows or bool(migrated or done & runs.keys()),
                follows_migration=follows,
                steps_checksum=decided.policy.rollout.steps_checksum,
                was_interrupted=state.entry.holds.interrupted == tuple(rollout.digests),
                earlier_backups=tuple(dict.fromkeys([*state.entry.holds.backups, *backups])),
            )
    for batch in batches:
        to_run = [run for each in batches if each.step == batch.step for run in each.unfinished_jobs]
        batch.has_jobs = bool(to_run) or any(each.phase == "preparing" for each in begun)
        batch.needs_migration = any(each.is_migration for each in to_run)
    if any(each.needs_migration for each in batches):
        planned.awaited = [
            AwaitedImage(key=rollout.key, container=name, previous=change.previous, digest=change.digest)
            for rollout in rollouts.values()
            for name, change in rollout.changes.items()
        ]


def hold_together(batches: Sequence[PlannedBatch]) -> None:
    """While one batch of a step waits, no other runs the step's migration, or is written before it."""
    for waiting in [each for each in batches if each.needs_migration and not each.is_due]:
        for batch in (each for each in batches if each.step == waiting.step and each.is_due):
            batch.hold("AwaitingGroup", f"waits for {waiting.members[0].key}, which needs the same migration")


def has_unapproved_migration(batch: PlannedBatch) -> bool:
    """Nobody has agreed to a pull request yet, and closing it would not undo a migration."""
    if batch.members[0].policy.review != "manual" or not any(
        each.is_migration for each in batch.unfinished_jobs
    ):
        return False
    updates = ((each, one) for each in batch.members for one in each.decision.wanted.values())
    return any(update.image.digest not in each.state.entry.requests.approved for each, update in updates)


def _members(planned: PlannedSet) -> list[Decided]:
    in_groups = (each.decided for group in planned.groups for each in group.members)
    return [*(each for batch in planned.batches for each in batch.members), *in_groups]


def _identity(run: JobRun | Migration) -> tuple[Key, tuple[str, ...]]:
    return run.cron_job, run.digests


def _refuse_useless_migrations(planned: PlannedSet) -> None:
    """One that shares no repository with its set would never run. One that shares another image is only skipped."""
    owners = (owner for each in _members(planned) for owner in each.state.workload.pod_owners)
    used = {repository_of(one.image) for owner in owners for one in owner.containers}
    for decided in (each for batch in planned.batches for each in batch.members):
        decision = decided.decision
        coming = {each.image.full_repository for each in decision.wanted.values()}
        coming |= {repository_of(one.image) for each in decision.charts.values() for one in each.images}
        for template in decision.before:
            if template.step.use_release and template.repositories.main.isdisjoint(used | coming):
                decided.decision = decision.failed(_unusable(template))


def _unusable(template: JobTemplate) -> str:
    return (
        f"{template.step.name} has useRelease, but no container of {template.cron_job} "
        "uses the repository of an image that is being updated"
    )


def _new_runs(
    decided: Decided, rollout: Rollout, everyone: Sequence[Rollout], now: datetime
) -> Iterator[JobRun]:
    decision, steps = decided.decision, decided.policy.rollout.before
    closes_at = decided.policy.maintenance.closes_at(decision.window, now) if decision.window else None
    for template in decision.before:
        run = template.new_run(rollout, decided.state.workload, template.images_from([rollout, *everyone]))
        index = steps.index(template.step)
        position = index + _FROM_THE_FIRST_MIGRATION * any(each.use_release for each in steps[: index + 1])
        if run.is_migration or not template.step.use_release:
            yield run.replace(position=position, expires=closes_at)


def _usable_runs(rollouts: Iterable[Rollout], now: datetime) -> Iterator[JobRun]:
    """Those that are still to end, and those that have succeeded and still count."""
    for rollout in rollouts:
        for run in rollout.jobs_before:
            is_fresh = rollout.follows_migration or run.expires is None or now < run.expires
            if is_fresh if run.state == "succeeded" else rollout.phase == "preparing":
                yield run


def _runs_of_proposal(decided: Decided, rollout: Rollout, now: datetime) -> Iterator[JobRun]:
    """A pull request that waits for a person keeps its backup, until its window closes or its release changes."""
    proposal, window = decided.state.proposal, decided.decision.window
    if proposal and proposal.digests == rollout.digests and window and window.trigger:
        yield from _usable_runs([proposal], now)
