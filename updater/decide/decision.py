"""What a decision returns. It is an immutable value."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from updater.checks.job import JobTemplate
from updater.decide.finder import Candidate, SearchLog
from updater.ledger.changes import ChartChange
from updater.ledger.image_diff import ImageDiff
from updater.ledger.rollouts import Canary
from updater.maintenance.maintenance import WindowState
from updater.model.holds import HoldReason
from updater.model.outcomes import (
    CheckFailed,
    Held,
    MaintenanceNotTriggered,
    Outcome,
    Skipped,
    Updated,
    closed_reason,
    ignoring_window,
)
from updater.model.request import Request
from updater.model.time import format_instant
from updater.policy.policy import Policy
from updater.targets.target import Plan


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    """What one policy decided for the containers that it owns in one workload."""

    policy: Policy
    outcomes: Mapping[str, Outcome]
    """By container."""
    window: WindowState | None = None
    """None if the workload was skipped before maintenance was evaluated."""
    request: Request | None = None
    """The `updater now` that opened maintenance."""
    canary: Canary | None = None
    before: Sequence[JobTemplate] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
    """By container: what the record of an update should add."""
    charts: Mapping[str, ChartChange] = field(default_factory=dict)
    """By chart: what the version that it is offered would change."""
    diffs: Mapping[str, ImageDiff] = field(default_factory=dict)
    """By container: how the image that it is offered differs from the one that it runs."""
    has_remark: bool = False
    verified: Sequence[Candidate] = ()
    """The candidates whose signature passed. `minAge` counts from the first time that each did."""
    plan: Plan | None = None
    """Where the updates would be written. It is kept when they are held."""
    searches: Mapping[str, SearchLog] = field(default_factory=dict, compare=False)
    """By container."""

    @property
    def updates(self) -> dict[str, Updated]:
        return {name: each for name, each in self.outcomes.items() if isinstance(each, Updated)}

    @property
    def wanted(self) -> dict[str, Updated]:
        """The updates, with those that wait only for maintenance to open."""
        found = {name: ignoring_window(each) for name, each in self.outcomes.items()}
        return {name: each for name, each in found.items() if isinstance(each, Updated)}

    @property
    def steps(self) -> str:
        return ", ".join(each.step.name for each in self.before)

    @property
    def is_due(self) -> bool:
        """Whether there is an update to write now."""
        return not self.policy.notify_only and bool(self.updates)

    @property
    def is_next(self) -> bool:
        """Whether an update waits for nothing but maintenance, or its turn."""
        outcomes = map(ignoring_window, self.outcomes.values())
        return any(
            isinstance(each, Updated) or (isinstance(each, Held) and each.rule.ends == "turn")
            for each in outcomes
        )

    @property
    def has_failed(self) -> bool:
        """Whether a check failed, so that the reconcile should be retried."""
        return any(map(is_failure, map(ignoring_window, self.outcomes.values())))

    def with_updates(self, change: Callable[[Updated], Outcome]) -> Self:
        """An update that waits for maintenance goes on waiting, with the changed outcome pending."""
        changed = {
            name: change(each)
            if name in self.updates or not self.window
            else considering_window(self.window, change(each))
            for name, each in self.wanted.items()
        }
        return replace(self, outcomes={**self.outcomes, **changed})

    def with_note(self, note: str, containers: Collection[str]) -> Self:
        """Adds to the reason of these containers' updates, and to their later records."""
        notes = {name: "; ".join(filter(None, [self.notes[name], note])) for name in containers}
        noted = {
            name: replace(each, reason=f"{each.reason}; {note}")
            for name, each in self.updates.items()
            if name in notes
        }
        return replace(self, notes={**self.notes, **notes}, outcomes={**self.outcomes, **noted})

    def with_remark(self, remark: str) -> Self:
        """Adds to the reason of every outcome."""

        def remarked(outcome: Outcome) -> Outcome:
            if isinstance(outcome, MaintenanceNotTriggered) and outcome.pending:
                outcome = replace(outcome, pending=remarked(outcome.pending))
            return replace(outcome, reason=f"{outcome.reason}; {remark}")

        outcomes = {name: remarked(each) for name, each in self.outcomes.items()}
        return replace(self, outcomes=outcomes, has_remark=True)

    def has_note(self, container: str) -> bool:
        return self.has_remark or (bool(self.notes.get(container)) and container in self.wanted)

    def failed(self, reason: str) -> Self:
        """Turns each update into `CheckFailed`."""
        return self.with_updates(lambda each: CheckFailed(reason, each.current_version, each.next_version))

    def held(self, why: HoldReason) -> Self:
        """Holds all of the updates, since they would have been one write."""
        return self.with_updates(lambda each: Held.waiting(why, each))


def is_failure(outcome: Outcome) -> bool:
    return isinstance(outcome, CheckFailed) or (isinstance(outcome, Held) and outcome.hold == "state")


def considering_window(window: WindowState, found: Outcome) -> Outcome:
    """Wraps the outcome in `MaintenanceNotTriggered` if maintenance is closed."""
    if isinstance(found, Skipped):
        return found
    if window.trigger is not None:
        return replace(found, trigger=window.trigger) if isinstance(found, Updated) else found
    next_window = format_instant(window.next_window) if window.next_window else None
    return MaintenanceNotTriggered(
        closed_reason(window.why_closed, next_window, found.reason),
        found.current_version,
        found.next_version,
        next_window=window.next_window,
        pending=found,
    )
