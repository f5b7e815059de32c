"""Keeps the proposed batches in step with the decisions: each is carried on by a new one, left alone, or withdrawn."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from updater.coordination.decisions import Decided
from updater.coordination.planning import PlannedBatch, PlannedSet
from updater.decide.recheck import Rechecker
from updater.ledger.rollouts import Rollout
from updater.ledger.update_sets import Batch
from updater.model.errors import CheckError
from updater.model.outcomes import Held, NoNewVersion, Outcome, Skipped, Updated, ignoring_window
from updater.model.policy_ids import policy_name
from updater.rollout.controller import RolloutController
from updater.rollout.recorder import Loaded


@dataclass(frozen=True, slots=True)
class Proposals:
    rollouts: RolloutController
    rechecker: Rechecker

    async def settle(self, loaded: Loaded, everyone: Sequence[Decided], sets: Sequence[PlannedSet]) -> None:
        """Withdraws the proposals that have outlived their release, and hands the others to their planned batches."""
        for name, number, stored in list(_proposed(loaded)):
            first, keys = stored.members[0], {each.key for each in stored.members}
            related = [each for each in sets if any(keys & batch.keys for batch in each.batches)]
            wanted = [one for each in related for one in each.batches if one.is_wanted and keys & one.keys]
            heir = next((each for each in wanted if _owners(stored, each.members)), None)
            if heir and (why := _why_left_as_is(stored, heir)):
                heir.hold("AwaitingReview", why)
                heir = None
            why = (
                _why_replaced(stored, heir)
                if heir
                else await self._why_unneeded(loaded, stored, everyone, related)
            )
            if why:
                await self.rollouts.withdraw(loaded, name, number, why)
                continue
            waits = f"waits for the pull request of policy {policy_name(first.policy)} on this workload"
            for each in wanted:
                if each is heir:
                    each.proposed_in = name, number
                elif each.members[0].policy.review:
                    each.hold("AwaitingReview", waits)

    async def _why_unneeded(
        self, loaded: Loaded, stored: Batch, everyone: Sequence[Decided], sets: Sequence[PlannedSet]
    ) -> str:
        """Never because a check failed: that says nothing of the release."""
        for state, rollout in loaded.members(stored):
            if state.workload.deleting:
                continue
            proposers = (each for each in everyone if each.policy.review and not each.policy.notify_only)
            owners = [each for each in proposers if _owns(each, rollout)]
            decided = {name: one for each in owners for name, one in each.decision.outcomes.items()}
            outcomes = [ignoring_window(decided[name]) for name in rollout.changes if name in decided]
            if not outcomes:
                return "no policy proposes this change any more"
            if all(map(_is_settled, outcomes)):
                return outcomes[0].reason
            if state.rollout and state.rollout.is_rolling_back:
                return "the workload is being rolled back"
            with contextlib.suppress(CheckError):
                if why := await self.rechecker.why_held(state, rollout, owners[0].policy):
                    return why
        return "another member of its set can't have the release" * any(each.is_withdrawn for each in sets)


def _proposed(loaded: Loaded) -> Iterator[tuple[str, str, Batch]]:
    for name, update in loaded.sets.items():
        for number, batch in update.batches.items():
            if all(each.phase == "proposed" for each in batch.members):
                yield name, number, batch


def _owns(decided: Decided, rollout: Rollout) -> bool:
    has_its_container = bool(decided.decision.outcomes.keys() & rollout.changes.keys())
    return decided.key == rollout.key and (decided.policy.id == rollout.policy or has_its_container)


def _owners(stored: Batch, everyone: Sequence[Decided]) -> list[tuple[Decided, Rollout]]:
    rollouts = {each.key: each for each in stored.members}
    return [(each, one) for each in everyone if (one := rollouts.get(each.key)) and _owns(each, one)]


def _why_left_as_is(stored: Batch, heir: PlannedBatch) -> str:
    for decided, rollout in _owners(stored, heir.members):
        for name, each in decided.decision.outcomes.items():
            outcome = ignoring_window(each)
            if name in rollout.changes and not isinstance(outcome, Updated) and not _is_settled(outcome):
                return f"waits for container {name}, which is in the same pull request"
    return ""


def _why_replaced(stored: Batch, heir: PlannedBatch) -> str:
    first, decision = stored.members[0], heir.members[0].decision
    is_elsewhere = not decision.plan or decision.plan.destination != first.receipt.destination
    # The proposal is named after its first member.
    if (
        heir.proposed_in
        or is_elsewhere
        or decision.policy.target != stored.target
        or first.key not in heir.keys
    ):
        return "another change replaces it"
    is_newer = {each.image.digest for each in decision.wanted.values()} != set(first.digests)
    # A person could merge at once, so the pull request opens only when the canary has passed.
    needs_canary = decision.policy.review == "manual" and decision.canary and is_newer
    return "a newer release gets its canary first" if needs_canary else ""


def _is_settled(outcome: Outcome) -> bool:
    """Whether it is certain that the container needs no update."""
    return (
        outcome.rule.withdraws if isinstance(outcome, Held) else isinstance(outcome, NoNewVersion | Skipped)
    )
