"""Sends the state machine's actions to a batch's target, and asks the target for its status."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from updater.decide.recheck import Rechecker
from updater.kube.api import Guard
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch, Review
from updater.model.errors import CheckError
from updater.model.policy_ids import config_policy
from updater.model.workload import Key, Workload
from updater.policy.policies import Policies
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.records import describe
from updater.rollout.step import Action, Event
from updater.rollout.sync import needs_sync
from updater.targets.gates import Gates
from updater.targets.status import NO_SYNC, UNKNOWN, Sync, WriteStatus
from updater.targets.target import ShowsGates, Targets, Write

_SECONDS_TO_CONFIRM_A_MERGE = 8


@dataclass(slots=True)
class Attempt:
    """One batch in one run of the state machine, with what has come of its requests to its target."""

    loaded: Loaded
    name: str
    """The set's."""
    number: str
    sent: set[Action] = field(default_factory=set)
    status: WriteStatus | None = None
    is_revert: bool = False
    """Whether `status` is of the revert."""
    error: CheckError | None = None
    """It ends the batch's actions for this run."""
    failed: Action | None = None
    refused_jobs: dict[str, str] = field(default_factory=dict)
    """See `Observation.refused_jobs`."""
    has_deployer: bool = False
    """A known tool is deploying its write, and no watch event tells of that."""

    @property
    def batch(self) -> Batch:
        return self.loaded.sets[self.name].batches[self.number]

    def warn(self, text: str) -> None:
        for state, _ in self.loaded.members(self.batch):
            state.warnings.append(text)


@dataclass(frozen=True, slots=True)
class Writes:
    targets: Targets
    recorder: Recorder
    rechecker: Rechecker
    policies: Policies

    def put(self, attempt: Attempt, batch: Batch | None) -> None:
        self.recorder.put_batch(attempt.loaded, attempt.name, attempt.number, batch)

    async def status(self, attempt: Attempt) -> WriteStatus:
        """The target is asked once for each direction, and only if a phase depends on its answer."""
        batch, members = attempt.batch, attempt.loaded.members(attempt.batch)
        if attempt.status and attempt.is_revert == batch.is_rolling_back:
            return attempt.status
        if attempt.error or not any(_needs_status(batch, each, state.workload) for state, each in members):
            return UNKNOWN
        attempt.status, attempt.is_revert = UNKNOWN, batch.is_rolling_back
        may_be_merged = any(
            not each.was_applied and each.is_in_place(state.workload) for state, each in members
        )
        deadline = attempt.loaded.deadline()
        try:
            async with asyncio.timeout_at(
                deadline and deadline + _SECONDS_TO_CONFIRM_A_MERGE * may_be_merged
            ):
                attempt.status = await self.targets.by_name[batch.target].status(self._write(attempt, batch))
        except TimeoutError:
            pass
        except CheckError as error:
            if any(each.was_applied for each in batch.members):
                attempt.error = error
            else:
                attempt.warn(f"its pull request can't be followed: {error}")
        return attempt.status

    async def sync(self, attempt: Attempt, state: WorkloadState, rollout: Rollout) -> Sync:
        is_reverted = rollout.phase == "reverting" and Action.REQUEST_SYNC in attempt.sent
        if not (needs_sync(rollout) or is_reverted) or state.workload.deleting:
            return NO_SYNC
        return await self.targets.by_name[attempt.batch.target].sync(state.workload, rollout)

    async def send(
        self, attempt: Attempt, batch: Batch, action: Action, guard: Guard | None
    ) -> WriteStatus | None:
        """`batch` is the stored one, except for a proposal. Only an action of the target itself gives a status."""
        target = self.targets.by_name[batch.target]
        members, write = attempt.loaded.members(batch), self._write(attempt, batch)
        if action is Action.PROPOSE:
            for state, rollout in members:
                state.may_promote |= rollout.phase in {"preparing", "canary"}
            return await target.propose(write)
        if action is Action.REQUEST_SYNC:
            self._log_ended(members, await target.request_sync(write))
            return None
        if action is Action.CANCEL:
            return self._log_closed(batch.members[0], await target.cancel(write))
        if action is Action.START_JOB:
            await self._start_jobs(attempt, batch, guard)
            return None
        # Only a new write waits for the ledger. After a crash, an unstored rollback would look like a person's.
        await self.recorder.store_set(attempt.loaded, attempt.name, is_optional=guard is None)
        if action is Action.APPLY:
            return _note_workload(members[0][0], await target.apply(write, guard))
        for state, rollout in (each for each in members if each[1].canary):
            await self._change_canary(state, rollout, action, guard)
        if action is Action.REVERT and any(each.was_applied or each.is_direct for each in batch.members):
            return _note_workload(members[0][0], await target.revert(write))
        return UNKNOWN if action is Action.REVERT else None

    async def _change_canary(
        self, state: WorkloadState, rollout: Rollout, action: Action, guard: Guard | None
    ) -> None:
        # A patch lifts its partition together with its revert.
        cluster, reverts_elsewhere = self.targets.cluster, action is Action.REVERT and not rollout.is_direct
        if action is Action.START_CANARY:
            _set_workload(state, await cluster.start_canary(state.workload, rollout, guard))
        elif reverts_elsewhere or rollout.phase in {"rolling", "leaving"}:
            _set_workload(state, await cluster.remove_canary(state.workload, rollout))

    async def _start_jobs(self, attempt: Attempt, batch: Batch, guard: Guard | None) -> None:
        await self.recorder.store_set(attempt.loaded, attempt.name)
        due = {run.name: run for each in batch.members for run in each.active_jobs if run.state == "due"}
        for name, run in due.items():
            attempt.refused_jobs[name] = await self.targets.cluster.start_job(run, guard)

    async def show_gates(self, attempt: Attempt, gates: Gates) -> float:
        """Returns in how many seconds to show them again."""
        batch = attempt.batch
        if not isinstance(target := self.targets.by_name[batch.target], ShowsGates):
            return math.inf
        shown = await target.show_gates(self._write(attempt, batch), gates)
        # One warning serves all that write to the same place.
        self.recorder.reporter.problem(
            ("gates", batch.members[0].receipt.destination), shown.refusal, "warning"
        )
        return shown.seconds

    def review(self, batch: Batch) -> Review:
        """Who accepts the batch's next write. A revert may come weeks later, so today's config counts for it."""
        if not batch.review or not batch.is_rolling_back:
            return batch.review
        policies = map(self.policies.of, batch.members)
        said = {
            each.git.revert if each and each.git and each.git.revert else batch.revert for each in policies
        }
        return "auto" if {each or batch.review for each in said} == {"auto"} else "manual"

    async def guard(self, loaded: Loaded, batch: Batch) -> Guard:
        """An update needs every member's maintenance to be open. A rollback needs none."""
        guards = []
        for state, rollout in loaded.members(batch):
            if (policy := self.policies.of(rollout)) is None:
                raise CheckError(f"policy {config_policy(rollout.policy)} has left the config")
            images, request = rollout.images, rollout.permission.request
            guards.append(
                self.rechecker.guard(
                    state,
                    policy,
                    rollout.changes,
                    request,
                    images=images,
                    after_migration=rollout.follows_migration,
                )
            )
            if batch.state and rollout.was_applied:
                await self.rechecker.verify_again(state, rollout, policy)

        async def all_guards() -> float:
            return min(await asyncio.gather(*(each() for each in guards)))

        return all_guards if guards[1:] else guards[0]

    def _write(self, attempt: Attempt, batch: Batch) -> Write:
        def keep(state: dict[str, Any]) -> None:
            self.put(attempt, batch.replace(state=state))

        store = partial(
            self.recorder.store_set, attempt.loaded, attempt.name, is_optional=batch.is_rolling_back
        )
        workloads = {state.key: state.workload for state, _ in attempt.loaded.members(batch)}
        return Write(batch.members, workloads, self.review(batch), batch.state, keep, store)

    def _log_ended(self, members: Iterable[tuple[WorkloadState, Rollout]], ended: Mapping[Key, str]) -> None:
        for state, rollout in members:
            if reason := ended.get(state.key):
                self.recorder.emit(state, *describe(Event("SyncTerminated", reason), rollout, state.workload))

    def _log_closed(self, first: Rollout, status: WriteStatus) -> WriteStatus:
        if status.state == "unknown" and status.pull_request:
            why = first.rollback.why if first.rollback else "it is no longer needed"
            self.recorder.log(
                "closed a pull request", first.key, pull_request=status.pull_request, reason=why
            )
        return status


def _needs_status(batch: Batch, rollout: Rollout, workload: Workload) -> bool:
    match rollout.phase:
        case "proposed" | "promoting":
            return True
        case "starting":
            return not rollout.canary
        case "preparing" | "canary" | "leaving":
            return bool(batch.state) and not rollout.was_applied and not workload.deleting
        case "pending":
            return not rollout.is_in_place(workload)
        case "revert-pending":
            return bool(rollout.updated_containers(workload)) or not rollout.receipt.commit
        case "rolling":
            return not rollout.is_direct and rollout.is_as_before(workload)
    return False


def _note_workload(state: WorkloadState, status: WriteStatus) -> WriteStatus:
    _set_workload(state, status.workload or state.workload)
    return status


def _set_workload(state: WorkloadState, workload: Workload) -> None:
    state.workload, state.is_patched = workload, state.is_patched or workload is not state.workload
