"""What makes a reconcile a dry run. These stand in for the parts that would write or judge; all others are the same."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from updater.ledger.entries import Entry
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import EMPTY_SET, UpdateSet
from updater.model.holds import HoldReason
from updater.model.outcomes import Updated
from updater.model.pod import Pod
from updater.model.record import Record
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy
from updater.rollout.observer import Observer
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.step import Observation
from updater.targets.status import NO_SYNC, UNKNOWN, Sync, WriteStatus
from updater.targets.target import Plan, Target, Targets, Write


@dataclass(frozen=True, slots=True)
class _DryRunTarget:
    """Plans as the real one does. It takes every write and sends none, so a rollout stays in `starting`."""

    real: Target

    async def plan(
        self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]
    ) -> Plan | HoldReason:
        plan = await self.real.plan(workload, policy, updates)
        return replace(plan, is_proposed=False) if isinstance(plan, Plan) else plan

    async def sync(self, workload: Workload, rollout: Rollout) -> Sync:
        return NO_SYNC

    async def request_sync(self, write: Write) -> Mapping[Key, str]:
        return {}

    async def apply(self, *_arguments: object) -> WriteStatus:
        return UNKNOWN

    propose = status = revert = cancel = apply


class _DryRunCluster:
    async def start_canary(self, workload: Workload, *_arguments: object) -> Workload:
        return workload

    remove_canary = reset_partition = give_up_ownership = start_canary

    async def start_job(self, *_arguments: object) -> str:
        return ""

    async def delete_pod(self, *_arguments: object) -> bool:
        return False


def dry_run_targets(real: Targets) -> Targets:
    return Targets({name: _DryRunTarget(each) for name, each in real.by_name.items()}, _DryRunCluster())


class DryRunRecorder(Recorder):
    """Logs no action, and changes no entry or set. A set that would start counts in the ledger's index alone."""

    def emit(self, state: WorkloadState, *records: Record) -> None: ...

    def put_entry(self, state: WorkloadState) -> None: ...

    def keep_history(self, entry: Entry) -> None: ...

    def finish(self, loaded: Loaded) -> None:
        """What an earlier reconcile would have started no longer counts."""
        for name in {name for key in loaded.states for name in self.ledger.sets.names_of(key)}:
            self._put(name, loaded.sets.get(name, EMPTY_SET))

    def _put(self, name: str, update: UpdateSet) -> None:
        self.ledger.sets.index(name, update if update.batches else None)


class DryRunObserver(Observer):
    """Reads no pods, so no rollout in flight moves on. It only notices an update that someone has undone."""

    async def observe(
        self, state: WorkloadState, rollout: Rollout, seen: Observation, deadline: float | None
    ) -> bool:
        if rollout.phase == "done":
            await self.find_redeploys(rollout, seen)
        return rollout.phase == "done"

    async def pods(self, workload: Workload) -> Sequence[Pod] | None:
        return None

    async def with_baseline(self, workload: Workload, rollout: Rollout) -> Rollout:
        return rollout
