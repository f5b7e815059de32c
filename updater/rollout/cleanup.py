"""Removes what our writes leave behind on a workload, with or without a rollout."""

from dataclasses import dataclass

from updater.kube.api import ApiError
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.record import Record
from updater.rollout.recorder import Recorder
from updater.targets.canary_deployment import canary_key, fetch_canary
from updater.targets.target import ClusterWrites


@dataclass(frozen=True, slots=True)
class Cleanup:
    cluster: ClusterWrites
    workloads: WorkloadCache
    ledger: Ledger
    recorder: Recorder

    async def run(self, state: WorkloadState) -> None:
        workload = state.workload
        # A canary Deployment is left without a rollout only if the ledger was lost.
        has_canary = not state.rollout and self.workloads.get(canary_key(workload))
        is_orphaned = has_canary and not self.ledger.problem_for(state.key)
        if is_orphaned and (canary := await fetch_canary(self.workloads, workload, self.ledger.instance)):
            await self.cluster.remove_canary(workload, None)
            reason = f"removed the canary {canary.name}, because the ledger has no rollout for it"
            record = Record.about(state.key, "RolledBack", "", reason, reason_code="Withdrawn")
            self.recorder.emit(state, record)
        # A patch makes us the owner of `image`, and Helm 4 refuses to change a field that another owns.
        if workload.blocks_apply and not self.ledger.problem:
            try:
                state.workload = await self.cluster.give_up_ownership(workload)
            except ApiError as error:
                state.warnings.append(f"the next server-side apply may fail with a conflict: {error}")
