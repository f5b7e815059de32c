"""Keeps the proposed batches in step with the decisions: each is carried on by a new one, left alone, or withdrawn."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from updater.coordination.decisions import Decided
from updater.coordination.planning import PlannedBatch, PlannedSet
from updater.decide.recheck import Rechecker
from updater.ledger.update_sets import Batch, Rollout
from updater.model.errors import CheckError
from updater.model.outcomes import Held, NoNewVersion, Outcome, Skipped, Updated, ignoring_window
from updater.rollout.controller import RolloutController
from updater.rollout.recorder import Loaded

Place = tuple[str, str]
"""A set's name, and a batch's number in it."""


@dataclass(frozen=True, slots=True)
class Proposals:
    rollouts: RolloutController
    rechecker: Rechecker

    async def settle(
        self, loaded: Loaded, everyone: Sequence[Decided], sets: Sequence[PlannedSet]
    ) -> dict[PlannedBatch, Place]:
        """Withdraws the proposals that have outlived their release. Returns those that a planned batch carries on."""
        carried: dict[PlannedBatch, Place] = {}
        for place, stored in list(_proposed(loaded)):
            keys = {each.key for each in stored.members}
            related = [
                each for each in sets for batch in each.batches if keys & {one.key for one in batch.members}
            ]
            wanted = [
                batch
                for each in related
                for batch in each.batches
                if batch.is_wanted and keys & {one.key for one in batch.members}
            ]
            heir = next((each for each in wanted if _owners(stored, each.members)), None)
            if heir and (why := _why_left_as_is(stored, heir)):
                heir.hold("AwaitingReview", why)
                heir = None
            why = (
                _why_replaced(stored, heir, is_taken=heir in carried)
                if heir
                else await self._why_unneeded(loaded, stored, everyone, related)
            )
            if why:
                await self.rollouts.withdraw(loaded, *place, why)
            elif heir:
                carried[heir] = place
            for other in (
                each for each in wanted if each is not heir and each.members[0].policy.review and not why
            ):
                other.hold(
                    "AwaitingReview",
                    f"waits for the pull request of policy {stored.members[0].policy} on this workload",
                )
        return carried

    async def _why_unneeded(
        self, loaded: Loaded, stored: Batch, everyone: Sequence[Decided], sets: Sequence[PlannedSet]
    ) -> str:
        """Never because a check failed: that says nothing of the release."""
        for rollout in stored.members:
            state = loaded.states[rollout.key]
            if state.workload.deleting:
                continue
            owners = [
                each
                for each in everyone
                if _owns(each, rollout) and each.policy.review and not each.policy.notify_only
            ]
            outcomes = [
                ignoring_window(each.decision.outcomes[name])
                for each in owners
                for name in rollout.changes
                if name in each.decision.outcomes
            ]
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


def _proposed(loaded: Loaded) -> Iterator[tuple[Place, Batch]]:
    for name, update in loaded.sets.items():
        for number, batch in update.batches.items():
            if all(each.phase == "proposed" for each in batch.members):
                yield (name, number), batch


def _owns(decided: Decided, rollout: Rollout) -> bool:
    is_its_policy = decided.policy.name == rollout.policy
    return decided.key == rollout.key and (
        is_its_policy or bool(decided.decision.outcomes.keys() & rollout.changes.keys())
    )


def _owners(stored: Batch, everyone: Sequence[Decided]) -> list[tuple[Decided, Rollout]]:
    rollouts = {each.key: each for each in stored.members}
    return [
        (each, rollouts[each.key])
        for each in everyone
        if each.key in rollouts and _owns(each, rollouts[each.key])
    ]


def _why_left_as_is(stored: Batch, heir: PlannedBatch) -> str:
    for decided, rollout in _owners(stored, heir.members):
        for name, each in decided.decision.outcomes.items():
            outcome = ignoring_window(each)
            if name in rollout.changes and not isinstance(outcome, Updated) and not _is_settled(outcome):
                return f"waits for container {name}, which is in the same pull request"
    return ""


def _why_replaced(stored: Batch, heir: PlannedBatch, *, is_taken: bool) -> str:
    first, decision = stored.members[0], heir.members[0].decision
    is_elsewhere = not decision.plan or decision.plan.destination != first.receipt.destination
    # The proposal is named after its first member.
    if (
        is_taken
        or is_elsewhere
        or decision.policy.target != stored.target
        or all(each.key != first.key for each in heir.members)
    ):
        return "another change replaces it"
    is_newer = {each.image.digest for each in decision.wanted.values()} != set(first.digests)
    # A person could merge at once, so the pull request opens only when the canary has passed.
    return "a newer release gets its canary first" * bool(
        decision.policy.review == "manual" and decision.canary and is_newer
    )


def _is_settled(outcome: Outcome) -> bool:
    """Whether it is certain that the container needs no update."""
    return isinstance(outcome, NoNewVersion | Skipped) or (
        isinstance(outcome, Held) and outcome.rule.withdraws
    )
