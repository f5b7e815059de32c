"""Runs the state machine: observe, take the next step, store it, and send its write to the target."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from updater.decide.decision import PolicyDecision
from updater.git.remote import GitError
from updater.kube.api import ApiError, Guard
from updater.kube.workload_cache import WorkloadCache
from updater.kube.writer import Writer
from updater.ledger.entries import Entry
from updater.ledger.ledger import OverwrittenError
from updater.ledger.rollouts import Rollout
from updater.ledger.shard import LedgerError
from updater.manifests.place import NoPlaceError
from updater.model.record import Record
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.rollout import machine, phases, plan
from updater.rollout.baseline import with_baselines
from updater.rollout.effects import Effects
from updater.rollout.finished import (
    complete_format_1,
    detect_reverts,
    judge_first_job,
    note_first_run,
)
from updater.rollout.git_writes import GitWrites
from updater.rollout.guard import WriteNotAllowedError, write_guard
from updater.rollout.observer import RolloutObserver
from updater.rollout.recorder import Recorder
from updater.rollout.records import step_records
from updater.rollout.redeploys import Redeploys
from updater.rollout.rollback_triggers import RollbackTriggers
from updater.rollout.state import WorkloadState
from updater.rollout.step import DELETED, Effect, Step, Write
from updater.rollout.stuck_pods import StuckPods
from updater.targets.canary_deployment import canary_key, fetch_canary
from updater.targets.target import Target

POD_CHECK_INTERVAL = timedelta(seconds=2)
"""A container's restart may change nothing in its workload's status, so no watch event tells of it."""

_MERGE_RETRY = timedelta(seconds=5)


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutController:
    target: Target
    observer: RolloutObserver
    effects: Effects
    recorder: Recorder
    redeploys: Redeploys
    git: GitWrites
    rollback_triggers: RollbackTriggers
    stuck_pods: StuckPods
    workloads: WorkloadCache
    writer: Writer
    clock: Clock

    async def start(self, state: WorkloadState, decision: PolicyDecision) -> WorkloadState:
        """Stores the decision's updates as a new rollout, writes them, and goes on until it has to wait."""
        rollout = self.git.shared_lines.with_common_rollback(
            plan.for_decision(state.workload, decision, self.clock())
        )
        if self.recorder.ledger.writable:
            rollout = await with_baselines(self.observer.cluster, state.workload, rollout)
        rollout, before = (
            rollout.replace(requester=state.requester_of(rollout.digests, decision.request)),
            state.entry,
        )
        if replaced := state.entry.rollout:
            state = self.effects.apply(state, replaced, Effect.REMEMBER_UPDATE)
        guard = write_guard(
            decision.policy, state.workload, decision.request, self.recorder.ledger.controls, self.clock
        )
        state = await self._write(state, machine.first_step(rollout), before, guard)
        return await self._allow_server_side_apply(await self._run(state, just_written=True))

    async def advance(self, state: WorkloadState) -> WorkloadState:
        """Continues what earlier reconciles started, even if no policy selects the workload any more."""
        state = detect_reverts(await self.redeploys.note(state), self.effects)
        if not self.recorder.ledger.writable or self.recorder.ledger.problem_for(state.workload.key):
            return state
        state = await self.stuck_pods.confirm_deletion(state)
        state = await self.git.follow_proposal(state)
        if state.request("rollback", self.clock()):
            state = await self._roll_back_on_request(state)
        state = await judge_first_job(
            note_first_run(complete_format_1(state, self.observer.policies)),
            self.observer.cluster,
            self.effects,
        )
        if found := await self.rollback_triggers.find(state):
            state = self._apply_step(*found)
        if state.entry.rollout:
            state = detect_reverts(await self._run(state), self.effects)
        state = await self._remove_orphaned_canary(state)
        return await self._allow_server_side_apply(await self.stuck_pods.delete_after_rollback(state))

    def end_for_deletion(self, entry: Entry, rollout: Rollout) -> None:
        """Logs that the rollout has ended with its workload."""
        gone = WorkloadState(Workload(*entry.key, entry.uid), entry)
        self._apply_step(
            gone, rollout, Step(None, record=None if rollout.phase == "leaving" else ("Skipped", DELETED))
        )

    async def _run(self, state: WorkloadState, *, just_written: bool = False) -> WorkloadState:
        """Takes steps until the rollout ends or has to wait."""
        while rollout := state.entry.rollout:
            state, step = await self._take_step(state, rollout, just_written=just_written)
            if step.rollout and step.waits_in(rollout.phase) and not step.record:
                return state.requeue(self._next_observation(step.rollout))
            just_written = step.write is not None
        return state

    def _next_observation(self, rollout: Rollout) -> datetime | None:
        """For a write that is on its way. None if a watch event or the next poll is soon enough."""
        if not phases.is_pending(rollout) or rollout.git is None:
            return None
        is_merge_due = rollout.git.merge == "auto" and not rollout.git.commit
        return self.clock() + _MERGE_RETRY if is_merge_due else rollout.clocks.deadline

    async def _take_step(
        self, state: WorkloadState, rollout: Rollout, *, just_written: bool = False
    ) -> tuple[WorkloadState, Step]:
        state, observation = await self.observer.observe(state, rollout, just_written=just_written)
        step = machine.next_step(rollout, observation)
        if step.write is Write.APPLY and step.rollout:
            state, may_promote = await self.git.may_promote(state, step.rollout)
            step = step if may_promote else Step(rollout.replace(clocks=step.rollout.clocks))
        if step.write:
            return await self._write(state, step, state.entry, self._guard(state.workload, step)), step
        return self._apply_step(state, rollout, step), step

    def _apply_step(self, state: WorkloadState, rollout: Rollout, step: Step) -> WorkloadState:
        if step.rollout == rollout:
            return state
        for effect in step.effects:
            state = self.effects.apply(state, rollout, effect, step.blamed)
        if step.rollout is None:
            self.effects.waiters.notify(rollout.policy)
            self.effects.waiters.notify(rollout.slot or rollout.policy)
        records = step_records(state.workload, step.recorded(rollout), *step.record) if step.record else []
        if unresolved := step.unresolved(rollout):
            records = [replace(each, unresolved=unresolved) for each in records]
        return self.recorder.emit(state.with_entry(rollout=step.rollout), *records)

    async def _write(
        self, state: WorkloadState, step: Step, before: Entry, guard: Guard | None
    ) -> WorkloadState:
        """Stores the step, and then sends its write. If that is certain to have failed, `before` is restored."""
        if step.rollout and step.write in {Write.APPLY, Write.REVERT}:
            state, rollout = await self.git.prepare(state, step.rollout, is_revert=step.write is Write.REVERT)
            step = replace(step, rollout=rollout)
            before = before.replace(proposal=state.entry.proposal, history=state.entry.history)
        state = state.with_entry(rollout=step.rollout)
        try:
            await self.recorder.commit(state)
            workload = await self._send(state.workload, step, guard)
        except OverwrittenError:
            raise
        except (ApiError, GitError, NoPlaceError, WriteNotAllowedError, LedgerError) as error:
            # After a timeout or a 5xx the write may have happened. The next reconcile finds out.
            if not isinstance(error, ApiError | GitError) or error.refused:
                self.recorder.ledger.put(before)
            raise
        return replace(state, workload=workload, patched=state.patched or workload is not state.workload)

    async def _send(self, workload: Workload, step: Step, guard: Guard | None) -> Workload:
        match step.write, step.rollout:
            case Write.APPLY, Rollout() as rollout:
                async with self.git.shared_lines.starting_sharers(rollout):
                    return await self.target.apply(workload, rollout, guard)
            case Write.REVERT, Rollout() as rollout:
                return await self.target.revert(workload, rollout)
            case Write.START_CANARY, Rollout() as rollout:
                return await self.target.start_canary(workload, rollout, guard)
            case Write.REMOVE_CANARY, Rollout() as rollout:
                return await self.target.remove_canary(workload, rollout)
        raise AssertionError(step)

    def _guard(self, workload: Workload, step: Step) -> Guard | None:
        """A promotion needs open maintenance. A rollback doesn't."""
        rollout = step.rollout if step.write is Write.APPLY else None
        policy = rollout and self.observer.policy_of(rollout, workload)
        return (
            write_guard(policy, workload, rollout.request, self.recorder.ledger.controls, self.clock)
            if rollout and policy
            else None
        )

    async def _roll_back_on_request(self, state: WorkloadState) -> WorkloadState:
        # Whether the first write happened decides what there is to roll back.
        if (rollout := state.entry.rollout) and rollout.phase == "starting":
            state, _ = await self._take_step(state, rollout)
        if (request := state.request("rollback", self.clock())) is None:
            return state
        state = self.recorder.use_request(state, "rollback", request)
        if found := self.rollback_triggers.on_request(state, request):
            return self._apply_step(*found)
        return state.warn("`updater rollback` did nothing, because its update was no longer in place")

    async def _allow_server_side_apply(self, state: WorkloadState) -> WorkloadState:
        """A patch makes us the owner of `image`, and Helm 4 refuses to change a field that another owns."""
        if not state.workload.blocks_apply or not self.recorder.ledger.writable:
            return state
        try:
            return replace(state, workload=await self.writer.give_up_ownership(state.workload))
        except ApiError as error:
            return state.warn(f"the next server-side apply may fail with a conflict: {error}")

    async def _remove_orphaned_canary(self, state: WorkloadState) -> WorkloadState:
        """A canary Deployment is left without a rollout only if the ledger was lost."""
        workload = state.workload
        if state.entry.rollout or not self.workloads.get(canary_key(workload)):
            return state
        if (canary := await fetch_canary(self.workloads, workload, self.recorder.ledger.instance)) is None:
            return state
        await self.writer.delete(canary)
        reason = f"removed the canary {canary.name}, because the ledger has no rollout for it"
        return self.recorder.emit(state, Record.about(workload.key, "RolledBack", "", reason))
