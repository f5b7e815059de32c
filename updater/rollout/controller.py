"""Runs the state machine of an update set: observe, take the next step, store it, send its writes, and repeat."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from updater.decide.recheck import WriteNotAllowedError
from updater.kube.api import ConflictError
from updater.ledger.ledger import OverwrittenError
from updater.ledger.rollouts import Rollback, Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.model.time import Clock
from updater.rollout import machine
from updater.rollout.effects import Effects, note_awaited_images
from updater.rollout.jobs import job_check_interval
from updater.rollout.observer import Observer
from updater.rollout.phases import TIME_TO_COME_BACK
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.step import Action, Observation
from updater.rollout.sync import needs_sync, sync_check_interval
from updater.rollout.writes import Attempt, Writes
from updater.targets.status import NO_SYNC, UNKNOWN

T = TypeVar("T")

POD_CHECK_INTERVAL = timedelta(seconds=2)
"""A container's restart may change nothing in its workload's status, so no watch event tells of it."""

_MERGE_RETRY = timedelta(seconds=5)
_MAX_STALL_CHECK_INTERVAL = timedelta(minutes=2)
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
        await self._run(loaded, name, _attempts(loaded, name, loaded.sets[name].batches))

    async def propose(self, loaded: Loaded, name: str, batches: Mapping[str, Batch]) -> Mapping[str, Attempt]:
        """Offers each batch for review. It takes the place of the stored one only if the target takes it."""
        attempts = _attempts(loaded, name, batches)
        await _all(self._send(attempts[number], each, Action.PROPOSE) for number, each in batches.items())
        return await self._run(loaded, name, attempts)

    async def start(self, loaded: Loaded, name: str, batches: Mapping[str, Batch]) -> Mapping[str, Attempt]:
        """Writes each batch, or starts its canary or its Jobs, and goes on until it has to wait."""
        attempts, before = _attempts(loaded, name, batches), loaded.sets[name]
        # Before anything is awaited, so that other reconciles see the slot and the release as taken.
        self.recorder.put_set(loaded, name, before.replace(batches=before.batches | dict(batches)))
        actions = {
            n: Action.START_CANARY if each.members[0].canary else Action.APPLY
            for n, each in batches.items()
            if not each.is_preparing
        }
        await _all(self._send(attempts[n], batches[n], actions[n], before.batches.get(n)) for n in actions)
        return await self._run(loaded, name, attempts)

    async def withdraw(self, loaded: Loaded, name: str, number: str, why: str) -> None:
        """Ends a batch that is only proposed."""
        attempt, rollback = Attempt(loaded, name, number), Rollback(cause="Withdrawn", why=why)
        self.writes.put(attempt, attempt.batch.with_each(phase="leaving", rollback=rollback))
        await self._run(loaded, name, {number: attempt})

    async def _run(self, loaded: Loaded, name: str, attempts: dict[str, Attempt]) -> dict[str, Attempt]:
        """Takes steps until every batch has to wait. One that fails holds up no other."""
        due = set(attempts)
        while numbers := _with_those_preparing(loaded.sets[name], due):
            attempts = _attempts(loaded, name, numbers) | attempts
            observed = zip(numbers, await _all(self._observe(attempts[n]) for n in numbers), strict=True)
            before = loaded.sets[name]
            step = machine.next_step(before, {number: each for number, each in observed if each})
            await self._apply(loaded, name, step)
            actions = {number: each for number, each in step.actions.items() if not attempts[number].error}
            old, new = before.batches, step.update.batches
            await _all(self._send(attempts[n], new[n], action, old[n]) for n, action in actions.items())
            due = {*actions, *(n for n in numbers if n in new and _may_go_on(loaded, old[n], new[n]))}
            # It would ask for the failed write again, and again.
            due -= {n for n in numbers if attempts[n].error and n in new and new[n].is_preparing}
            if step.update.failure != before.failure:
                due, attempts = set(new), _attempts(loaded, name, new) | attempts
        for failure in (each.error for each in attempts.values()):
            # The reconcile starts afresh.
            if isinstance(failure, ConflictError | WriteNotAllowedError):
                raise failure
        for number in attempts.keys() & loaded.sets[name].batches.keys():
            self._conclude(attempts[number])
        return attempts

    async def _observe(self, attempt: Attempt) -> Sequence[Observation]:
        """Nothing if the batch must stay as it is."""
        status, deadline = await self.writes.status(attempt), attempt.loaded.lookup_deadline

        async def observe(state: WorkloadState, rollout: Rollout) -> Observation | None:
            sync = await self.writes.sync(attempt, state, rollout)
            attempt.has_deployer |= sync is not NO_SYNC
            seen = Observation(
                workload=state.workload,
                now=self.clock(),
                gone=state.gone,
                may_wait=deadline is not None,
                others=[other for other in state.rollouts if other is not rollout],
                status=status,
                sync=sync,
                sent=attempt.sent,
                refused_jobs=attempt.refused_jobs,
            )
            return seen if await self.observer.observe(state, rollout, seen, deadline) else None

        try:
            observed = await _all(observe(*each) for each in attempt.loaded.members(attempt.batch))
        except CheckError as error:
            attempt.error = attempt.error or error
            return ()
        return list(filter(None, observed)) if all(observed) else ()

    async def _apply(self, loaded: Loaded, name: str, step: machine.SetStep) -> None:
        entries = {key: state.entry for key, state in loaded.states.items()} if step.has_migrated else {}
        for move in step.moves:
            state = loaded.states[move.rollout.key]
            entries.setdefault(state.key, state.entry)
            self.effects.apply(state, move)
        if step.has_migrated:
            note_awaited_images(loaded.states, step.update)
        changed = [
            state
            for key, entry in entries.items()
            if (state := loaded.states[key]).entry.holds is not entry.holds
            or state.entry.requests is not entry.requests
        ]
        await self.recorder.store_entries(changed, name)
        if step.update is not loaded.sets[name]:
            self.recorder.put_set(loaded, name, step.update)

    async def _send(
        self, attempt: Attempt, batch: Batch, action: Action, before: Batch | None = None
    ) -> None:
        """If a new write is certain not to have happened, the batch is again as it was `before`."""
        is_new, has_begun = action in {Action.START_CANARY, Action.APPLY}, False
        try:
            async with asyncio.timeout_at(attempt.loaded.deadline() if action is Action.CANCEL else None):
                # The guard comes first, since it notices only what changes after it was made.
                is_guarded = is_new or (action is Action.START_JOB and batch.is_preparing)
                guard = await self.writes.guard(attempt.loaded, batch) if is_guarded else None
                if is_new and batch.members[0].phase == "starting":
                    batch = await self._with_baselines(attempt, batch)
                elif action is Action.PROPOSE and batch.members[0].chart:
                    batch = await self._read_baselines(attempt, batch)
                has_begun = True
                if status := await self.writes.send(attempt, batch, action, guard):
                    attempt.status, attempt.is_revert = status, batch.is_rolling_back
        except TimeoutError:
            # A cancel that is too slow counts as sent for this run. The next reconcile repeats it.
            pass
        except CheckError as error:
            attempt.error, attempt.status, attempt.failed = error, UNKNOWN, action
            # After a timeout or a 5xx the write may have happened. The next reconcile finds out.
            if is_new and (error.refused or not has_begun) and not isinstance(error, OverwrittenError):
                self.writes.put(attempt, before)
            return
        attempt.sent.add(action)

    async def _with_baselines(self, attempt: Attempt, batch: Batch) -> Batch:
        if (read := await self._read_baselines(attempt, batch)) != batch:
            self.writes.put(attempt, read)
        return read

    async def _read_baselines(self, attempt: Attempt, batch: Batch) -> Batch:
        members = attempt.loaded.members(batch)
        read = await _all(self.observer.with_baseline(state.workload, each) for state, each in members)
        return batch.replace(members=tuple(read))

    def _conclude(self, attempt: Attempt) -> None:
        """Notes what went wrong, and when to look again."""
        batch = attempt.batch
        problem = str(attempt.error or (attempt.status.refusal if attempt.status else ""))
        if attempt.failed is Action.CANCEL:
            attempt.warn(f"its pull request is no longer needed, and can't be closed: {problem}")
        for state, rollout in attempt.loaded.members(batch):
            if attempt.error and attempt.failed is not Action.CANCEL and rollout.phase != "proposed":
                state.error = problem
            state.must_retry |= attempt.error is not None
            self._requeue(state, rollout, batch)
            if attempt.has_deployer and needs_sync(rollout):
                state.requeue(self.clock() + sync_check_interval(rollout, self.clock()))
        error = excerpt(problem, _MAX_ERROR_LENGTH)
        if any(each.error != error for each in batch.members):
            self.writes.put(attempt, batch.with_each(error=error))

    def _requeue(self, state: WorkloadState, rollout: Rollout, batch: Batch) -> None:
        """For what no watch event tells of."""
        if rollout.missing_since:
            state.requeue(rollout.missing_since + TIME_TO_COME_BACK)
        elif rollout.phase == "preparing":
            is_between_jobs = rollout.clocks.deadline is not None
            interval = _MERGE_RETRY if is_between_jobs else job_check_interval(rollout, self.clock())
            state.requeue(self.clock() + interval)
        elif rollout.is_pending:
            is_merge_due = self.writes.review(batch) == "auto" and not rollout.receipt.commit
            state.requeue(self.clock() + _MERGE_RETRY if is_merge_due else rollout.clocks.deadline)
        elif rollout.is_unconfirmed or rollout.phase == "leaving":
            state.requeue(self.clock() + _MERGE_RETRY)
        elif rollout.is_left_stalled and state.workload.status.unfinished:
            # Only a pod that was never ready can crash unseen by the watch, so ever rarer looks will do.
            age = self.clock() - (rollout.finished or rollout.started)
            state.requeue(self.clock() + min(max(age / 10, _MERGE_RETRY), _MAX_STALL_CHECK_INTERVAL))


def _attempts(loaded: Loaded, name: str, numbers: Iterable[str]) -> dict[str, Attempt]:
    return {number: Attempt(loaded, name, number) for number in numbers}


def _with_those_preparing(update: UpdateSet, due: Collection[str]) -> list[str]:
    """The batches that run Jobs take their steps together."""
    is_preparing = any(each.is_preparing for number, each in update.batches.items() if number in due)
    return [
        number
        for number, each in update.batches.items()
        if number in due or (is_preparing and each.is_preparing)
    ]


def _may_go_on(loaded: Loaded, before: Batch, after: Batch) -> bool:
    """Whether a phase has changed, and the next one has more to do than wait for the workload's controller."""
    if after.is_preparing and _progress_of(before) != _progress_of(after):
        return True
    if [each.phase for each in before.members] == [each.phase for each in after.members]:
        return False
    return any(
        each.canary or each.phase != "rolling" or state.workload.status.observed
        for state, each in loaded.members(after)
    )


def _progress_of(batch: Batch) -> list[object]:
    return [
        each.before and (each.before.stopped, [run.state for run in each.before.jobs])
        for each in batch.members
    ]


async def _all(jobs: Iterable[Awaitable[T]]) -> Sequence[T]:
    """Most sets have one member, for which a task would cost more than the job."""
    waiting = list(jobs)
    return await asyncio.gather(*waiting) if waiting[1:] else [await each for each in waiting]
