"""Runs the state machine of an update set: observe, take the next step, store it, send its writes, and repeat."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from updater.decide.recheck import WriteNotAllowedError
from updater.kube.api import ConflictError
from updater.ledger.ledger import OverwrittenError
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch, Rollback, Rollout
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.model.time import Clock
from updater.rollout import machine
from updater.rollout.effects import Effects
from updater.rollout.observer import Observer
from updater.rollout.phases import TIME_TO_COME_BACK
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.step import Action, Observation, enter
from updater.rollout.writes import Attempt, Writes
from updater.targets.status import UNKNOWN, WriteStatus

T = TypeVar("T")

POD_CHECK_INTERVAL = timedelta(seconds=2)
"""A container's restart may change nothing in its workload's status, so no watch event tells of it."""

_MERGE_RETRY = timedelta(seconds=5)
_SECONDS_TO_CONFIRM_A_MERGE = 8
_MAX_ERROR_LENGTH = 400


@dataclass(frozen=True, slots=True)
class RolloutController:
    observer: Observer
    writes: Writes
    effects: Effects
    recorder: Recorder
    clock: Clock

    async def advance(self, loaded: Loaded, name: str) -> None:
        """Continues what earlier reconciles started, even if no policy selects the members any more."""
        await self._run(loaded, name, defaultdict(Attempt))

    async def propose(self, loaded: Loaded, name: str, batches: Mapping[str, Batch]) -> Mapping[str, Attempt]:
        """Offers each batch for review. It takes the place of the stored one only if the target takes it."""
        attempts: dict[str, Attempt] = defaultdict(Attempt)
        await _all(
            self._send(loaded, name, *each, Action.PROPOSE, attempts[each[0]]) for each in batches.items()
        )
        await self._run(loaded, name, attempts, only=batches)
        return attempts

    async def start(self, loaded: Loaded, name: str, batches: Mapping[str, Batch]) -> Mapping[str, Attempt]:
        """Writes each batch or starts its canary, and goes on until it has to wait."""
        attempts: dict[str, Attempt] = defaultdict(Attempt)
        before = loaded.sets[name]
        # Before anything is awaited, so that other reconciles see the slot and the release as taken.
        self.recorder.put_set(loaded, name, before.replace(batches=before.batches | dict(batches)))

        async def begin(number: str, batch: Batch) -> None:
            action = Action.START_CANARY if batch.members[0].canary else Action.APPLY
            await self._send(
                loaded, name, number, batch, action, attempts[number], before.batches.get(number)
            )

        await _all(begin(*each) for each in batches.items())
        await self._run(loaded, name, attempts, only=batches)
        return attempts

    async def withdraw(self, loaded: Loaded, name: str, number: str, why: str) -> None:
        """Ends a batch that is only proposed."""
        batch, rollback = loaded.sets[name].batches[number], Rollback(cause="Withdrawn", why=why)
        leaving = tuple(enter(each, "leaving", rollback=rollback) for each in batch.members)
        self._put(loaded, name, number, batch.replace(members=leaving))
        await self._run(loaded, name, defaultdict(Attempt), only=[number])

    async def _run(
        self, loaded: Loaded, name: str, attempts: dict[str, Attempt], only: Iterable[str] | None = None
    ) -> None:
        """Takes steps until every batch has to wait. One that fails holds up no other."""
        due = set(loaded.sets[name].batches if only is None else only)
        while numbers := [each for each in loaded.sets[name].batches if each in due]:
            observed = await _all(self._observe(loaded, name, each, attempts[each]) for each in numbers)
            before = loaded.sets[name]
            step = machine.next_step(
                before, {number: each for number, each in zip(numbers, observed, strict=True) if each}
            )
            await self._apply(loaded, name, step)
            actions = {number: each for number, each in step.actions.items() if not attempts[number].error}
            await _all(
                self._send(
                    loaded,
                    name,
                    number,
                    step.update.batches[number],
                    each,
                    attempts[number],
                    before.batches[number],
                )
                for number, each in actions.items()
            )
            moved = (
                each
                for each in numbers
                if _phases(before.batches[each]) != _phases(step.update.batches.get(each))
            )
            due = {*actions, *moved} if step.update.failure == before.failure else set(step.update.batches)
        self._conclude(loaded, name, attempts)

    async def _observe(
        self, loaded: Loaded, name: str, number: str, attempt: Attempt
    ) -> Sequence[Observation]:
        """Nothing if the batch must stay as it is."""
        batch = loaded.sets[name].batches[number]
        members = [(loaded.states[each.key], each) for each in batch.members]
        status = await self._status(loaded, name, number, attempt)
        seen = [
            Observation(
                workload=state.workload,
                now=self.clock(),
                gone=state.gone,
                may_wait=loaded.lookup_deadline is not None,
                others=[other for other in state.rollouts if other is not rollout],
                status=status,
                sent=attempt.sent,
            )
            for state, rollout in members
        ]
        try:
            observed = await _all(
                self.observer.observe(*member, each, loaded.lookup_deadline)
                for member, each in zip(members, seen, strict=True)
            )
        except CheckError as error:
            attempt.error = attempt.error or error
            return ()
        return seen if all(observed) else ()

    async def _status(self, loaded: Loaded, name: str, number: str, attempt: Attempt) -> WriteStatus:
        """The target is asked once for each direction, and only if a phase depends on its answer."""
        batch = loaded.sets[name].batches[number]
        is_revert = any(each.is_rolling_back for each in batch.members)
        if attempt.status and attempt.is_revert == is_revert:
            return attempt.status
        if attempt.error or not any(
            _needs_status(batch, each, loaded.states[each.key]) for each in batch.members
        ):
            return UNKNOWN
        attempt.status, attempt.is_revert = UNKNOWN, is_revert
        deadline = loaded.deadline()
        if deadline and any(
            each.is_in_place(loaded.states[each.key].workload)
            for each in batch.members
            if not each.was_applied
        ):
            deadline += _SECONDS_TO_CONFIRM_A_MERGE
        try:
            async with asyncio.timeout_at(deadline):
                attempt.status = await self.writes.status(loaded, name, number)
        except TimeoutError:
            pass
        except CheckError as error:
            if any(each.was_applied for each in batch.members):
                attempt.error = error
            else:
                _warn(loaded, batch, f"its pull request can't be followed: {error}")
        return attempt.status

    async def _apply(self, loaded: Loaded, name: str, step: machine.SetStep) -> None:
        changed = []
        for move in step.moves:
            state = loaded.states[move.rollout.key]
            entry = state.entry
            self.effects.apply(state, move)
            changed += [state] * (
                state.entry.holds is not entry.holds or state.entry.requests is not entry.requests
            )
        await self.recorder.store_entries(changed, name)
        if step.update is not loaded.sets[name]:
            self.recorder.put_set(loaded, name, step.update)

    async def _send(
        self,
        loaded: Loaded,
        name: str,
        number: str,
        batch: Batch,
        action: Action,
        attempt: Attempt,
        before: Batch | None = None,
    ) -> None:
        """If a new write is certain not to have happened, the batch is again as it was `before`."""
        is_new = action in {Action.START_CANARY, Action.APPLY}
        has_begun = False
        try:
            async with asyncio.timeout_at(loaded.deadline() if action is Action.CANCEL else None):
                if is_new and batch.members[0].phase == "starting":
                    batch = await self._with_baselines(loaded, name, number, batch)
                guard = await self.writes.guard(loaded, batch) if is_new else None
                has_begun = True
                status = await self.writes.send(loaded, name, number, batch, action, guard)
        except TimeoutError:
            attempt.sent.add(action)
        except CheckError as error:
            attempt.error, attempt.status, attempt.failed = error, UNKNOWN, action
            # After a timeout or a 5xx the write may have happened. The next reconcile finds out.
            if is_new and (error.refused or not has_begun) and not isinstance(error, OverwrittenError):
                self._put(loaded, name, number, before)
        else:
            attempt.sent.add(action)
            if status:
                attempt.status, attempt.is_revert = (
                    status,
                    any(each.is_rolling_back for each in batch.members),
                )
            if action is Action.CANCEL and status and status.state == "unknown" and status.pull_request:
                why = batch.members[0].rollback
                details = {
                    "pull_request": status.pull_request,
                    "reason": why.why if why else "it is no longer needed",
                }
                self.recorder.log("closed a pull request", batch.members[0].key, **details)

    async def _with_baselines(self, loaded: Loaded, name: str, number: str, batch: Batch) -> Batch:
        members = await _all(
            self.observer.with_baseline(loaded.states[each.key].workload, each) for each in batch.members
        )
        if any(new is not old for new, old in zip(members, batch.members, strict=True)):
            batch = batch.replace(members=tuple(members))
            self._put(loaded, name, number, batch)
        return batch

    def _conclude(self, loaded: Loaded, name: str, attempts: Mapping[str, Attempt]) -> None:
        """Notes what went wrong, and when to look again. Raises if the reconcile must start afresh."""
        for failure in (each.error for each in attempts.values()):
            if isinstance(failure, ConflictError | WriteNotAllowedError):
                raise failure
        for number, batch in loaded.sets[name].batches.items():
            if (attempt := attempts.get(number)) is None:
                continue
            problem = str(attempt.error or (attempt.status.refusal if attempt.status else ""))
            if attempt.failed is Action.CANCEL:
                _warn(loaded, batch, f"its pull request is no longer needed, and can't be closed: {problem}")
            for rollout in batch.members:
                state = loaded.states[rollout.key]
                if attempt.error and attempt.failed is not Action.CANCEL and rollout.phase != "proposed":
                    state.error = problem
                state.must_retry |= attempt.error is not None
                self._requeue(state, rollout, batch)
            error = excerpt(problem, _MAX_ERROR_LENGTH)
            if any(each.error != error for each in batch.members):
                self._put(
                    loaded,
                    name,
                    number,
                    batch.replace(members=tuple(each.replace(error=error) for each in batch.members)),
                )

    def _requeue(self, state: WorkloadState, rollout: Rollout, batch: Batch) -> None:
        """For what no watch event tells of."""
        if rollout.missing_since:
            state.requeue(rollout.missing_since + TIME_TO_COME_BACK)
        elif rollout.is_pending:
            is_merge_due = batch.review == "auto" and not rollout.receipt.commit
            state.requeue(self.clock() + _MERGE_RETRY if is_merge_due else rollout.clocks.deadline)
        elif rollout.is_unconfirmed or rollout.phase == "leaving":
            state.requeue(self.clock() + _MERGE_RETRY)

    def _put(self, loaded: Loaded, name: str, number: str, batch: Batch | None) -> None:
        self.recorder.put_set(loaded, name, loaded.sets[name].with_batch(number, batch))


def _needs_status(batch: Batch, rollout: Rollout, state: WorkloadState) -> bool:
    match rollout.phase:
        case "proposed" | "promoting":
            return True
        case "starting":
            return not rollout.canary
        case "canary" | "leaving":
            return bool(batch.state) and not rollout.was_applied and not state.workload.deleting
        case "pending":
            return not rollout.is_in_place(state.workload)
        case "revert-pending":
            return bool(rollout.updated_containers(state.workload)) or not rollout.receipt.commit
        case "rolling":
            return not rollout.is_direct and rollout.is_as_before(state.workload)
    return False


def _phases(batch: Batch | None) -> list[str]:
    return [each.phase for each in batch.members] if batch else []


def _warn(loaded: Loaded, batch: Batch, text: str) -> None:
    for each in batch.members:
        loaded.states[each.key].warnings.append(text)


async def _all(jobs: Iterable[Awaitable[T]]) -> Sequence[T]:
    """Most sets have one member, for which a task would cost more than the job."""
    waiting = list(jobs)
    return await asyncio.gather(*waiting) if waiting[1:] else [await each for each in waiting]
