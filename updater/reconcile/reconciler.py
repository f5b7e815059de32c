"""Reconciles a workload and those that move with it. It acts on what is there, so a repeat changes nothing."""

import asyncio
import contextlib
from dataclasses import dataclass

from updater.coordination.coordinator import Coordinator
from updater.coordination.proposal_gates import ProposalGates
from updater.decide.decider import check_failed
from updater.decide.decision import PolicyDecision
from updater.decide.recheck import WriteNotAllowedError
from updater.kube.api import ConflictError
from updater.model.errors import CheckError
from updater.model.workload import Key
from updater.policy.policies import Policies
from updater.reconcile.loader import Loader
from updater.reconcile.requests import RequestReader
from updater.reconcile.result import Result, result_of
from updater.reconcile.running import RunningImages
from updater.reconcile.status import StatusReporter
from updater.registry.host import RetryBudget, retry_budget
from updater.rollout.cleanup import Cleanup
from updater.rollout.controller import RolloutController
from updater.rollout.recorder import Loaded
from updater.rollout.stuck_pods import StuckPods

TIMEOUT_SECONDS = 600
"""For a whole reconcile, however many slow requests it makes. A tag listing survives it, and the retry reuses that."""

_ATTEMPTS = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Reconciler:
    policies: Policies
    loader: Loader
    requests: RequestReader
    gates: ProposalGates
    rollouts: RolloutController
    cleanup: Cleanup
    stuck_pods: StuckPods
    running: RunningImages
    coordinator: Coordinator
    status: StatusReporter

    async def _reconcile(self, loaded: Loaded, *, advance_only: bool) -> dict[Key, Result]:
        """The whole path: take requests, advance what is under way, decide and start, report."""
        for state in loaded.states.values():
            self.requests.accept(state)
            await self.stuck_pods.confirm_deletion(state)
        await self.gates.close_early(loaded)
        for name in self.loader.sets_to_advance(loaded):
            await self.rollouts.advance(loaded, name)
        for state in loaded.states.values():
            self.requests.drop_stale_rollback(state)
            await self.cleanup.run(state)
            await self.stuck_pods.delete_after_rollback(state)
        if advance_only:
            return self._finish(loaded, {})
        for state in loaded.states.values():
            await self.running.update(state)
        if (decisions := await self.coordinator.decide_and_start(loaded)) is None:
            return self._finish(loaded, {})
        for key, state in loaded.states.items():
            await self.cleanup.run(state)
            await self.stuck_pods.delete_in_window(state, decisions[key])
            self.status.report(state, decisions[key], is_single_pass=loaded.lookup_deadline is None)
        return self._finish(loaded, decisions)

    async def reconcile(
        self, key: Key, *, advance_only: bool = False, once: bool = True
    ) -> dict[Key, Result]:
        """Runs `_reconcile` under the workloads' locks, and again on fresh copies if a write meets a conflict.

        With `advance_only`, the rollouts in flight move on, and nothing new is decided.
        Without `once`, the caller is the daemon, which reconciles again soon. Pods then wait for no slow server.
        """
        retry_budget.set(RetryBudget())
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self.loader.locked(key) as keys:
                for attempt in range(_ATTEMPTS):
                    with contextlib.suppress(ConflictError, WriteNotAllowedError):
                        async with self.loader.load(keys, once=once, bypass_cache=attempt > 0) as loaded:
                            return await self._reconcile(loaded, advance_only=advance_only)
            reason = "the workload kept changing while we tried to write to it"
        except TimeoutError:
            reason = f"the registry or the API server is too slow: the checks took over {TIMEOUT_SECONDS:g}s"
        except CheckError as error:
            reason = str(error)
        return self.fail(key, reason)

    def fail(self, key: Key, reason: str) -> dict[Key, Result]:
        """Reports `CheckFailed` for each container of the workload, and of those that move with it."""
        results = {}
        with self.loader.last_seen(key) as states:
            self.coordinator.give_up([each.key for each in states])
            for state in states:
                owners = self.policies.owners(state.workload)
                decisions = [check_failed(policy, owned, reason) for policy, owned in owners.items()]
                if decisions:
                    self.status.report(state, decisions, is_single_pass=True)
                else:
                    self.status.warn(state, [reason])
                state.must_retry = True
                results[state.key] = result_of(state, decisions, may_idle=False)
        return results

    def _finish(self, loaded: Loaded, decisions: dict[Key, list[PolicyDecision]]) -> dict[Key, Result]:
        """Logs the warnings, and says when to reconcile again."""
        for state in loaded.states.values():
            self.status.warn(state, state.warnings)
        # With an unreadable ledger, a request may be waiting that no watch event will bring up again.
        return {
            state.key: result_of(state, decisions.get(key), may_idle=self.loader.is_readable(key))
            for key, state in loaded.states.items()
        }
