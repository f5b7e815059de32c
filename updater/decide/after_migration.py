"""An update whose migration has run already. Its code must follow, so only a pause or a freeze holds it."""

from dataclasses import replace

from updater.decide.decision import PolicyDecision
from updater.ledger.state import WorkloadState
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.outcomes import Held
from updater.model.time import Clock

_NOT_NOW = HoldReason("AwaitingRollout", "waits for the update that must follow its migration")


def is_awaited(state: WorkloadState, container: str, image: ImageRef | None) -> bool:
    awaited = state.entry.holds.migrated_to.get(container)
    return bool(awaited and image and awaited.digest == image.digest and not awaited.needs_window)


async def opened_by_migration(state: WorkloadState, decision: PolicyDecision, clock: Clock) -> PolicyDecision:
    """Opens a closed window for that release alone."""
    if not state.entry.holds.migrated_to or not decision.window or decision.window.trigger:
        return decision
    others = {
        name: each for name, each in decision.updates.items() if not is_awaited(state, name, each.image)
    }
    if len(others) == len(decision.updates):
        return decision
    window = await decision.policy.maintenance.evaluate(state.workload, clock, after_migration=True)
    held = {name: Held.waiting(_NOT_NOW, each) for name, each in others.items() if window.trigger}
    return replace(decision, window=window, outcomes={**decision.outcomes, **held})
