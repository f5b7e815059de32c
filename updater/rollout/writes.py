"""Sends the state machine's actions to a batch's target, and asks the target for its status."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from updater.decide.recheck import Rechecker
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch
from updater.model.errors import CheckError
from updater.model.workload import Workload
from updater.policy.policy import Policies
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.step import Action
from updater.targets.status import UNKNOWN, WriteStatus
from updater.targets.target import Guard, Targets, Write


@dataclass(slots=True)
class Attempt:
    """What has come of one batch's requests to its target, within one run of the state machine."""

    sent: set[Action] = field(default_factory=set)
    status: WriteStatus | None = None
    is_revert: bool = False
    """Whether `status` is of the revert."""
    error: CheckError | None = None
    """It ends the batch's actions for this run."""
    failed: Action | None = None


@dataclass(frozen=True, slots=True)
class Writes:
    targets: Targets
    recorder: Recorder
    rechecker: Rechecker
    policies: Policies

    async def status(self, loaded: Loaded, name: str, number: str) -> WriteStatus:
        batch = loaded.sets[name].batches[number]
        return await self.targets.by_name[batch.target].status(self._write(loaded, name, number, batch))

    async def send(
        self, loaded: Loaded, name: str, number: str, batch: Batch, action: Action, guard: Guard | None
    ) -> WriteStatus | None:
        """`batch` is the stored one, except for a proposal. Only an action of the target itself gives a status."""
        target, cluster = self.targets.by_name[batch.target], self.targets.cluster
        members = [(loaded.states[each.key], each) for each in batch.members]
        write = self._write(loaded, name, number, batch)
        if action is Action.PROPOSE:
            return await target.propose(write)
        if action is Action.CANCEL:
            return await target.cancel(write)
        # Only a new write waits for the ledger. After a crash, an unstored rollback would look like a person's.
        await self.recorder.store_set(loaded, name, is_optional=guard is None)
        if action is Action.APPLY:
            return _note_workload(members[0][0], await target.apply(write, guard))
        for state, rollout in (each for each in members if each[1].canary):
            if action is Action.START_CANARY:
                _set_workload(state, await cluster.start_canary(state.workload, rollout, guard))
            # A patch lifts its partition together with its revert.
            elif rollout.phase in {"rolling", "leaving"} or (
                action is Action.REVERT and not rollout.is_direct
            ):
                _set_workload(state, await cluster.remove_canary(state.workload, rollout))
        if action is Action.REVERT and any(each.was_applied or each.is_direct for each in batch.members):
            return _note_workload(members[0][0], await target.revert(write))
        return UNKNOWN if action is Action.REVERT else None

    def _write(self, loaded: Loaded, name: str, number: str, batch: Batch) -> Write:
        def keep(state: dict[str, Any]) -> None:
            self.recorder.put_set(
                loaded, name, loaded.sets[name].with_batch(number, batch.replace(state=state))
            )

        async def store() -> None:
            await self.recorder.store_set(loaded, name, is_optional=write.is_revert)

        workloads = {each.key: loaded.states[each.key].workload for each in batch.members}
        write = Write(batch.members, workloads, batch.review, batch.state, keep, store)
        return write

    async def guard(self, loaded: Loaded, batch: Batch) -> Guard:
        """An update needs every member's maintenance to be open. A rollback needs none."""
        guards = []
        for rollout in batch.members:
            state = loaded.states[rollout.key]
            if (policy := self.policies.named(rollout.policy)) is None:
                raise CheckError(f"policy {rollout.policy} has left the config")
            guards.append(self.rechecker.guard(state, policy, rollout.changes, rollout.permission.request))
            if batch.state and rollout.was_applied:
                await self.rechecker.verify_again(state, rollout, policy)

        async def all_guards() -> float:
            return min(await asyncio.gather(*(each() for each in guards)))

        return all_guards if guards[1:] else guards[0]


def _note_workload(state: WorkloadState, status: WriteStatus) -> WriteStatus:
    _set_workload(state, status.workload or state.workload)
    return status


def _set_workload(state: WorkloadState, workload: Workload) -> None:
    state.workload, state.is_patched = workload, state.is_patched or workload is not state.workload
