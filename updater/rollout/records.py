"""Makes the audit records of a rollout, and their sentences."""

from collections.abc import Iterator

from updater.ledger.changes import Change
from updater.ledger.rollouts import Rollout
from updater.model.image import ImageRef, describe_versions
from updater.model.record import Record, describe_backup
from updater.model.workload import Workload
from updater.rollout.before import backups_before
from updater.rollout.step import Event

ON_DELETE_NOTE = "the update strategy is OnDelete, so the pods wait to be deleted"

_ON_REQUEST = {"JobStarted", "CanaryStarted", "Committed", "Updated", "RolledBack"}
_GO_BACKWARDS = {"Proposed", "Committed", "SyncTerminated", "RolledBack"}


def describe(event: Event, rollout: Rollout, workload: Workload) -> Iterator[Record]:
    """One record for each container."""
    outcome, rollback = event.outcome, rollout.rollback if rollout.is_rolling_back else None
    on_delete = ON_DELETE_NOTE * (outcome in {"Updated", "RolledBack"} and workload.strategy.on_delete)
    requester = (rollback or rollout.permission).requester if outcome in _ON_REQUEST else None
    is_write = outcome in {"Proposed", "Committed", "Updated"}
    tells_changes = (is_write or outcome == "CanaryStarted") and not rollback
    for name, change in rollout.changes.items():
        is_backwards = rollback and outcome in _GO_BACKWARDS
        before, after = (change.image, change.previous) if is_backwards else (change.previous, change.image)
        yield Record.about(
            rollout.key,
            outcome,
            rollout.policy,
            "; ".join(filter(None, [*_clauses(event, rollout, change), on_delete])),
            reason_code=event.code or (rollback.cause if rollback else None),
            container=name,
            current_version=ImageRef.parse(before).effective_tag,
            next_version=ImageRef.parse(after).effective_tag,
            previous_image=before,
            image=after,
            trigger=None if outcome == "Proposed" else rollout.permission.trigger or None,
            verified_by=None if is_backwards else change.verified_by or None,
            commit=rollout.receipt.commit or None,
            pull_request=rollout.receipt.pull_request or None,
            file=change.file,
            hold="job" if outcome == "Held" else None,
            job=event.job.name if event.job else None,
            step=event.job.step if event.job else None,
            backup=event.backup or None,
            chart_changes="\n".join(change.chart.lines)
            if change.chart and is_write and not rollback
            else None,
            unresolved=event.unresolved,
            command=event.command or None,
            **(change.diff.record_fields if change.diff and tells_changes else {}),
        ).with_requester(requester)


def _clauses(event: Event, rollout: Rollout, change: Change) -> list[str]:
    old, new = describe_versions(ImageRef.parse(change.previous), ImageRef.parse(change.image))
    receipt = rollout.receipt
    why = rollout.rollback.why if rollout.rollback and rollout.is_rolling_back else None
    commit = f"commit {receipt.commit[:12]} on {receipt.destination}"
    match event.outcome:
        case "Proposed" if why is not None:
            return [f"{event.detail} {receipt.pull_request} to revert {new} to {old}, because {why}"]
        case "Proposed":
            return [f"{event.detail} {receipt.pull_request} to update {old} to {new}", change.note]
        case "Committed" if why is not None:
            return [f"reverted {new} to {old} in {commit}, because {why}"]
        case "Committed":
            return [f"changed {old} to {new} in {commit}", change.note]
        case "CanaryStarted":
            return [f"started a canary of {new} with {event.detail}, beside {old}", change.note]
        case "Updated":
            return [f"updated from {old} to {new}", event.detail or change.note]
        case "RolledBack" if not rollout.was_applied:
            return [
                f"removed the canary of {new}, because {why}",
                f"the workload stays on {old}",
                *_migration(rollout),
            ]
        case "RolledBack":
            return [f"rolled back from {new} to {old}, because {why}", event.detail, *_migration(rollout)]
    return [event.detail, event.kept, describe_backup(event.backup)]


def _migration(rollout: Rollout) -> list[str]:
    """For a rollback, which leaves the old version on migrated data."""
    if not (before := rollout.before) or not before.is_migrated:
        return []
    return ["its migration is not undone", describe_backup(backups_before(rollout))]
