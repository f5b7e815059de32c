"""Keeps each open proposal's word true: who has verified its release, and whether a gate holds it."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from updater.coordination.decisions import Decided
from updater.coordination.planning import PlannedSet
from updater.decide.decision import PolicyDecision
from updater.decide.recheck import Rechecker
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch
from updater.maintenance.maintenance import REQUESTED
from updater.maintenance.trigger import AlwaysTrigger
from updater.maintenance.window import Recurring
from updater.model.errors import CheckError
from updater.model.outcomes import Held, ImageNotTrusted, MaintenanceNotTriggered, Outcome, Updated
from updater.model.time import Clock, next_multiple
from updater.policy.policy import Policy
from updater.rollout.recorder import Loaded
from updater.rollout.writes import Attempt, Writes
from updater.targets.gates import OPEN, OUTDATED, WITHDRAWN, Gates

_UNTRUSTED = Gates("failure", "The release is no longer trusted")
_CLOSED = Gates("pending", "Waits for a maintenance window, or for a freeze to end")
_PAUSED = Gates("pending", "Updates are paused")
_UNCHECKED = Gates("pending", "The release can't be checked at present")
_CANARY = Gates("pending", "Waits for its canary to be promoted")
_JOBS = Gates("pending", "Waits for the Jobs that run before the update")
_OTHERS = Gates("pending", "Waits for the workloads that are updated with it")

_KNOW_THEIR_END = {Recurring.name, AlwaysTrigger.name, REQUESTED}
# While the gates are open, for those that close with no event and at no known time.
_RECHECK, _TRIGGER_RECHECK = timedelta(seconds=30), timedelta(seconds=10)
_SECONDS_TO_VERIFY = 8
_SECONDS_TO_SHOW = 4


@dataclass(frozen=True, slots=True)
class ProposalGates:
    writes: Writes
    rechecker: Rechecker
    clock: Clock

    async def close_early(self, loaded: Loaded) -> None:
        """Begins a reconcile. A pause or a window's end needs no decision, which may wait for a registry or fail.

        The releases are verified here too, so that the records of a merge name no signer that has been replaced.
        """
        for attempt in _with_proposal(loaded):
            if not attempt.batch.is_rolling_back:
                await self._show(attempt, await self._why_closed(attempt))
                if await self._verify(attempt):
                    await self._show(attempt, await self._why_closed(attempt))

    async def settle(self, loaded: Loaded, everyone: Sequence[Decided], sets: Sequence[PlannedSet]) -> None:
        """Ends a reconcile, once each hold is known."""
        for attempt in _with_proposal(loaded):
            if attempt.batch.is_rolling_back:
                await self._show(attempt, OPEN)
                continue
            gates = await self._why_closed(attempt) or await self._why_held(attempt, everyone, sets)
            await self._show(attempt, gates or OPEN)
            for each in everyone:
                plan = each.decision.plan
                each.state.requeue(plan.hold.until if plan and plan.hold else None)
            for each in () if gates else everyone:
                self._wake_when_closing(each)

    async def _verify(self, attempt: Attempt) -> bool:
        """Returns whether a signer has changed. A check that fails says nothing of the release."""
        loaded, batch = attempt.loaded, attempt.batch
        members, patience = list(batch.members), loaded.lookup_deadline
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(loaded.deadline() or (patience and patience + _SECONDS_TO_VERIFY)):
                for index, (state, rollout) in enumerate(loaded.members(batch)):
                    with contextlib.suppress(CheckError):
                        if policy := self._policy_of(state, rollout):
                            members[index] = await self.rechecker.with_signers(state, rollout, policy)
        if has_changed := tuple(members) != batch.members:
            self.writes.put(attempt, batch.replace(members=tuple(members)))
        return has_changed

    async def _why_closed(self, attempt: Attempt) -> Gates | None:
        members, ledger = attempt.loaded.members(attempt.batch), self.rechecker.ledger
        if not all(change.verified_by for _, each in members for change in each.changes.values()):
            return _UNTRUSTED
        for state, rollout in members:
            policy = self._policy_of(state, rollout)
            if policy is None or rollout.phase == "leaving" or attempt.loaded.sets[attempt.name].failure:
                return WITHDRAWN
            if state.pause(ledger.controls, policy.id, rollout.changes, self.clock()):
                return _PAUSED
            request = state.now_request(rollout, self.clock())
            window = await policy.maintenance.evaluate(
                state.workload, self.clock, request, after_migration=rollout.follows_migration
            )
            if window.trigger is None:
                return _CLOSED
        return None

    async def _why_held(
        self, attempt: Attempt, everyone: Sequence[Decided], sets: Sequence[PlannedSet]
    ) -> Gates | None:
        members = attempt.loaded.members(attempt.batch)
        for state, rollout in members:
            if rollout.phase == "proposed":
                gates = _why_undecided(
                    rollout, [each.decision for each in everyone if each.key == rollout.key]
                )
            elif rollout.is_unconfirmed and rollout.was_applied:
                gates = await self._why_withdrawn(state, rollout)
            else:
                gates = None if state.may_promote else _JOBS if rollout.phase == "preparing" else _CANARY
            if gates:
                return gates
        keys = {each.key for _, each in members if each.phase == "proposed"}
        # One that has just run its Jobs is judged by the next decision.
        if any(one.has_jobs and keys & one.keys for each in sets for one in each.batches):
            return _JOBS
        is_blocked = any(each.is_blocked and keys & one.keys for each in sets for one in each.batches)
        return _OTHERS if is_blocked else None

    async def _why_withdrawn(self, state: WorkloadState, rollout: Rollout) -> Gates | None:
        """For a write that the target has yet to make. No decision is about it any more."""
        try:
            return WITHDRAWN if await self.rechecker.why_withdrawn(state, rollout) else None
        except CheckError:
            return _UNCHECKED

    async def _show(self, attempt: Attempt, gates: Gates | None) -> None:
        if gates is None:
            return
        state, deadline = attempt.loaded.members(attempt.batch)[0][0], attempt.loaded.deadline()
        try:
            async with asyncio.timeout_at(deadline and deadline + _SECONDS_TO_SHOW):
                seconds = await self.writes.show_gates(attempt, gates)
        except (CheckError, TimeoutError) as error:
            attempt.warn(f"its pull request can't show its gates: {str(error) or 'the forge is slow'}")
            state.must_retry = True
        else:
            if seconds < math.inf:
                state.requeue(next_multiple(self.clock() + timedelta(seconds=seconds), _TRIGGER_RECHECK))

    def _wake_when_closing(self, decided: Decided) -> None:
        decision, now = decided.decision, self.clock()
        decided.state.requeue(next_multiple(now, _RECHECK))
        if decision.window and decision.window.trigger in _KNOW_THEIR_END:
            seconds = decision.policy.maintenance.seconds_open(decision.window, now, decision.request)
            decided.state.requeue(now + timedelta(seconds=seconds) if seconds < math.inf else None)
        elif decision.window and decision.window.trigger:
            decided.state.requeue(next_multiple(now, _TRIGGER_RECHECK))

    def _policy_of(self, state: WorkloadState, rollout: Rollout) -> Policy | None:
        """The one that owns its containers now, under whatever name."""
        previous = rollout.previous_images
        owners = self.rechecker.policies.owners(state.workload.with_images(previous)).items()
        return next(
            (policy for policy, owned in owners if any(each.name in previous for each in owned)), None
        )


def _with_proposal(loaded: Loaded) -> Iterator[Attempt]:
    for name, update in list(loaded.sets.items()):
        for number, batch in update.batches.items():
            if batch.state and _is_open(batch):
                yield Attempt(loaded, name, number)


def _is_open(batch: Batch) -> bool:
    return not any(each.receipt.commit or each.missing_since for each in batch.members)


def _why_undecided(rollout: Rollout, decisions: Sequence[PolicyDecision]) -> Gates | None:
    for name, change in rollout.changes.items():
        if (decision := next((each for each in decisions if name in each.outcomes), None)) is None:
            return WITHDRAWN
        if gates := _why_not(decision.outcomes[name], change.image):
            return gates
        if decision.plan and (why := decision.plan.hold):
            return _held(why.rule.hold)
        # Under `manual`, the canary comes before the proposal.
        if decision.canary and decision.policy.review == "auto":
            return _CANARY
    return None


def _held(hold: str) -> Gates:
    return Gates("pending", f"Held as {hold}; `updater explain` says why")


def _why_not(outcome: Outcome, image: str) -> Gates | None:
    match outcome:
        case MaintenanceNotTriggered():
            return _CLOSED
        case Updated() | Held() if outcome.image and str(outcome.image) != image:
            return OUTDATED
        case Held() if outcome.hold != "review":
            return _held(outcome.hold)
        case Updated() | Held():
            return None
        case ImageNotTrusted():
            return _UNTRUSTED if str(outcome.image) == image else OUTDATED
    return _UNCHECKED
