"""Reports what each container is offered, and stores that for `updater status`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from updater.decide.decision import PolicyDecision
from updater.ledger.entries import MAX_REASON_LENGTH, Offered
from updater.ledger.image_diff import ImageDiff
from updater.ledger.state import WorkloadState
from updater.model.outcomes import (
    NO_TRIGGER,
    Held,
    ImageNotTrusted,
    MaintenanceNotTriggered,
    Skipped,
    Updated,
    ignoring_window,
)
from updater.model.record import OutcomeName, Record
from updater.model.text import excerpt, shortened
from updater.model.time import Clock, format_instant
from updater.model.workload import Workload
from updater.report.reporter import Reporter
from updater.rollout.records import ON_DELETE_NOTE

Listener = Callable[[WorkloadState, Sequence[PolicyDecision]], None]
"""For `plan` and `explain`, which show more than the records have."""

_FROM_RECORD = Offered.model_fields.keys() - {"reason", "code", "closed", "has_note", "group", "diff"}


@dataclass(frozen=True, slots=True)
class StatusReporter:
    reporter: Reporter
    clock: Clock
    on_report: Listener | None = None

    def report(
        self, state: WorkloadState, decisions: Sequence[PolicyDecision], *, is_single_pass: bool
    ) -> None:
        # `Updated` was just logged, and the daemon's next reconcile follows at once with the steady-state outcome.
        is_only_updated = all(each.is_due and each.updates == each.outcomes for each in decisions)
        if decisions and is_only_updated and state.has_started and not is_single_pass:
            return
        before, offered, records, changed = state.entry.offered, {}, [], []
        for decision in decisions:
            for container in decision.outcomes:
                records.append(record := self._record(state, decision, container))
                offered[container] = new = _to_store(record, decision, state.workload, before.get(container))
                if new is not before.get(container):
                    changed.append(container)
                    is_lasting = record.outcome == "Held" and new.rule and not new.rule.ends_soon
                    if is_lasting or record.outcome == "ImageNotTrusted":
                        state.entry = state.entry.with_history(record, self.clock())
                offered[container] = _with_diff(new, decision.diffs.get(container))
        self.reporter.set_status(state.key, state.workload.uid, records, changed)
        seen = state.entry.requests.seen
        if not all(each.is_decided for each in seen.values()):
            state.set_requests(seen={verb: each.replace(is_decided=True) for verb, each in seen.items()})
        if offered != before:
            state.set_entry(offered=offered)
        if self.on_report:
            self.on_report(state, decisions)

    def warn(self, state: WorkloadState, warnings: Sequence[str]) -> None:
        """Each warning is logged once, and again when it is over."""
        key, text = state.key, shortened("; ".join(dict.fromkeys(warnings)))
        self.reporter.problem(key, text, "warning", **key.fields)
        self.reporter.warn_team(key, state.workload.uid, state.invalid_annotations)

    def _record(self, state: WorkloadState, decision: PolicyDecision, container: str) -> Record:
        outcome, workload = decision.outcomes[container], state.workload
        found, reason = ignoring_window(outcome), outcome.reason
        name: OutcomeName = type(outcome).__name__  # type: ignore[assignment]
        details = {"current_version": outcome.current_version, "next_version": outcome.next_version}
        if isinstance(outcome, MaintenanceNotTriggered):
            details["pending"] = details["reason_code"] = type(found).__name__
            details["next_window"] = format_instant(outcome.next_window) if outcome.next_window else None
        if isinstance(found, Updated | Held | ImageNotTrusted) and found.image:
            details["image"] = str(found.image)
        if isinstance(found, Updated | Held):
            details["verified_by"] = found.verified_by
        if isinstance(found, Skipped):
            details["reason_code"] = found.code
        if isinstance(found, Held):
            details |= {"hold": found.hold, "reason_code": found.reason_code}
            redeploy = state.entry.holds.redeployed.get(found.image.digest or "") if found.image else None
            details["redeployed_by"] = redeploy.by if redeploy and found.hold == "reverted" else None
        details["file"] = decision.plan.files.get(container) if decision.plan else None
        if outcome.next_version and (chart := decision.charts.get(container)):
            details["chart_changes"] = "\n".join(chart.lines)
        if "image" in details and (diff := decision.diffs.get(container)):
            details |= diff.record_fields
        proposals = (each for each in state.rollouts if container in each.changes and each.awaits_review)
        details["pull_request"] = next((each.receipt.pull_request for each in proposals), None)
        if isinstance(outcome, Updated) and state.has_started and not decision.policy.notify_only:
            # The rollout has logged its own record, and `status` shows the same words.
            name = "CanaryStarted" if decision.canary else "Updated"
            logged = (each for each in reversed(state.entry.history) if each.outcome == name)
            reason = next((each.reason for each in logged if each.container == container), reason)
        elif isinstance(outcome, Updated):
            name, details["previous_image"] = "WouldUpdate", workload.image_of(container)
            details["trigger"] = None if decision.policy.notify_only else outcome.trigger
            reason += "; a canary goes first" if decision.canary else ""
            reason += f"; {ON_DELETE_NOTE}" if workload.strategy.on_delete else ""
        return Record.about(state.key, name, decision.policy.id, reason, container=container, **details)


def _to_store(
    record: Record, decision: PolicyDecision, workload: Workload, before: Offered | None
) -> Offered:
    found = ignoring_window(decision.outcomes[record.container or ""])
    fields = {name: getattr(record, name) for name in _FROM_RECORD}
    closed = decision.window.why_closed if record.pending and decision.window else NO_TRIGGER
    fields |= {
        "policy": decision.policy.id,
        "reason": excerpt(found.reason if record.pending else record.reason, MAX_REASON_LENGTH),
        "code": found.code if isinstance(found, Held | Skipped) else "",
        "has_note": bool(record.next_version) and decision.has_note(record.container or ""),
        "group": group.name if (group := decision.policy.group_of(workload)) else "",
        "closed": "" if closed == NO_TRIGGER else excerpt(closed, MAX_REASON_LENGTH),
    }
    # An unchanged decision keeps the fields that a later release has added to it.
    is_unchanged = before is not None and all(getattr(before, name) == each for name, each in fields.items())
    return before if before and is_unchanged else Offered(**fields)


def _with_diff(offered: Offered, diff: ImageDiff | None) -> Offered:
    """A change to this alone is no news. It isn't stored for an update that is about to go by itself."""
    is_going = offered.outcome == "Updated" or (offered.rule and offered.rule.ends == "turn")
    diff = diff if offered.image and not is_going else None
    return offered if diff == offered.diff else offered.replace(diff=diff)
