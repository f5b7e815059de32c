"""What a decision takes and what it returns. Both are immutable values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from updater.decide.finder import Candidate, HoldReason, SearchLog
from updater.ledger.entries import Entry
from updater.ledger.git_changes import GitChange
from updater.ledger.rollouts import Canary, GroupRelease
from updater.maintenance.maintenance import WindowState
from updater.manifests.place import Place
from updater.model.outcomes import CheckFailed, Held, MaintenanceNotTriggered, Outcome, Skipped, Updated
from updater.model.request import Request
from updater.model.time import format_instant
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy


class Snapshot(NamedTuple):
    workload: Workload
    entry: Entry
    request: Request | None = None
    """An `updater now` that has not been used yet."""
    busy: HoldReason | None = None
    """Set if a rollout is in flight that must end before another starts."""
    is_in_canary: bool = False
    """That rollout is a canary which has not been promoted."""
    version: str | None = None
    """The only version that the workload's main container may take, because its group has agreed on it."""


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
    notes: Mapping[str, str] = field(default_factory=dict)
    """By container: what the record of an update should add."""
    verified: Sequence[Candidate] = ()
    """The candidates whose signature passed. `minAge` counts from the first time that each did."""
    git: GitChange | None = None
    """The edits that write the updates to Git. It is kept when they are held."""
    places: Mapping[str, Place] = field(default_factory=dict)
    """By container."""
    group: GroupRelease | None = None
    searches: Mapping[str, SearchLog] = field(default_factory=dict, compare=False)
    """By container."""

    @property
    def slot(self) -> Key | None:
        """As in `Rollout`."""
        if self.group:
            return self.group.key
        return self.git.writer if self.git else None

    @property
    def updates(self) -> dict[str, Updated]:
        return {name: each for name, each in self.outcomes.items() if isinstance(each, Updated)}

    @property
    def wanted(self) -> dict[str, Updated]:
        """The updates, with those that wait only for maintenance to open."""
        found = {name: ignoring_window(each) for name, each in self.outcomes.items()}
        return {name: each for name, each in found.items() if isinstance(each, Updated)}

    @property
    def is_due(self) -> bool:
        """Whether there is an update to write now."""
        return not self.policy.notify_only and any(
            isinstance(each, Updated) for each in self.outcomes.values()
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

    def failed(self, reason: str) -> Self:
        """Turns each update into `CheckFailed`."""
        return self.with_updates(lambda each: CheckFailed(reason, each.current_version, each.next_version))

    def held(self, why: HoldReason) -> Self:
        """Holds all of the updates, since they would have been one write."""
        return self.with_updates(
            lambda update: Held(
                f"{update.next_version} {why.reason}",
                update.current_version,
                update.next_version,
                hold=why.hold,
                image=update.image,
                verified_by=update.verified_by,
            )
        )


def is_failure(outcome: Outcome) -> bool:
    return isinstance(outcome, CheckFailed) or (isinstance(outcome, Held) and outcome.hold == "state")


def considering_window(window: WindowState, found: Outcome) -> Outcome:
    """Wraps the outcome in `MaintenanceNotTriggered` if maintenance is closed."""
    if isinstance(found, Skipped):
        return found
    if window.trigger is not None:
        return replace(found, trigger=window.trigger) if isinstance(found, Updated) else found
    parts = [window.reason, *window.errors]
    if window.next_window:
        parts.append(f"the next window opens at {format_instant(window.next_window)}")
    return MaintenanceNotTriggered(
        "; ".join([*parts, found.reason]),
        found.current_version,
        found.next_version,
        next_window=window.next_window,
        pending=found,
    )


def ignoring_window(outcome: Outcome) -> Outcome:
    """The outcome that an open window would give."""
    return outcome.pending if isinstance(outcome, MaintenanceNotTriggered) and outcome.pending else outcome
