"""What a step of a rollout leaves in the ledger and in the audit log."""

from collections.abc import Iterator, Mapping

from updater.ledger.entries import Applied, Rollout
from updater.model.image import ImageRef
from updater.model.record import OutcomeName, Record
from updater.reconcile.people import adding, use_up, without
from updater.reconcile.rollout.machine import Lesson, on_our_image
from updater.reconcile.visit import Visit

ON_DELETE_NOTE = "its update strategy is OnDelete, so its pods wait to be deleted"


def learn(visit: Visit, rollout: Rollout, lesson: Lesson) -> None:
    entry, now, ours = visit.entry, visit.clock(), on_our_image(rollout, visit.workload)
    match lesson:
        case "begun":
            # A permission is for one try at one digest.
            entry.approved = without(entry.approved, rollout.digests)
            if rollout.request:
                use_up(visit, rollout.request)
        case "applied":
            for name in ours:
                entry.applied[name] = Applied(policy=rollout.policy, at=now, change=rollout.changes[name])
        case "reverted":
            taken = [each.digest for name, each in rollout.changes.items() if name not in ours]
            entry.reverted = adding(entry.reverted, taken)
        case "passed" | "failed":
            learnt = {"passed": now} if lesson == "passed" else {"failed": str(visit.workload.key)}
            entry.retried = without(entry.retried, rollout.digests)
            for change in rollout.changes.values():
                known = visit.ledger.releases.get(rollout.policy, change.digest)
                if not known or not getattr(known, lesson):
                    visit.ledger.releases.note(rollout.policy, ImageRef.parse(change.image), now, **learnt)


def learn_from_runs(visit: Visit) -> Iterator[str]:
    """A CronJob proves its image when a Job that started after the update succeeds. Yields the policy."""
    ran, releases = visit.workload.status.last_good_run, visit.ledger.releases
    for applied in visit.entry.applied.values():
        known = ran and ran > applied.at and releases.get(applied.policy, applied.change.digest)
        if ran and known and not known.passed:
            releases.note(applied.policy, ImageRef.parse(applied.change.image), ran, passed=ran)
            yield applied.policy


def records(
    visit: Visit, rollout: Rollout, outcome: OutcomeName, reason: str, findings: Mapping[str, str]
) -> list[Record]:
    """One for each container. `findings` holds the decision's own words, while they are at hand."""
    told = []
    for name, change in rollout.changes.items():
        before, after = change.previous, change.image
        backwards = outcome == "RolledBack"
        if backwards:
            before, after = after, before
        old, new = (ImageRef.parse(each).effective_tag for each in (before, after))
        parts = [reason, findings.get(name)]
        if outcome in {"Updated", "CanaryStarted"} and name not in findings:
            parts.append(f"{new} follows {old or 'the pinned digest'}")
        if outcome in {"Updated", "RolledBack"} and visit.workload.strategy.on_delete:
            parts.append(ON_DELETE_NOTE)
        record = visit.record(
            outcome,
            rollout.policy,
            "; ".join(filter(None, parts)),
            container=name,
            current_version=old,
            next_version=new,
            previous_image=before,
            image=after,
            trigger=rollout.trigger,
            verified_by=None if backwards else change.verified_by,
        )
        told.append(record)
    return told
