"""The target that sets a chart's version in its Application, HelmRelease or OCIRepository."""

from collections.abc import Mapping
from dataclasses import dataclass

from updater.kube.api import Guard
from updater.kube.workload_cache import WorkloadCache
from updater.kube.writer import Writer
from updater.ledger.rollouts import Rollout
from updater.manifests.owner import CHART_SOURCES, DEPLOYERS
from updater.model.chart import ChartSource
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.outcomes import Updated
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy
from updater.targets.chart_readers import ChartReaders
from updater.targets.git.plan import SyncPlan
from updater.targets.git.syncs import Syncs
from updater.targets.status import Sync, WriteStatus
from updater.targets.target import Plan, Write


class ChartPatchPlan(SyncPlan):
    old: dict[str, str]
    """By field: the version, and a digest where there is room. An empty value is an absent one."""
    new: dict[str, str]


@dataclass(frozen=True, slots=True)
class ChartPatchTarget:
    """It needs no state, since the object shows what was written. A batch's members share that object."""

    writer: Writer
    workloads: WorkloadCache
    readers: ChartReaders
    syncs: Syncs

    async def plan(
        self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]
    ) -> Plan | HoldReason:
        [(name, update)] = updates.items()
        source, running = workload.chart(name), ImageRef.parse(workload.image_of(name))
        item = await self.syncs.fresh.get(DEPLOYERS[workload.kind], workload.namespace, workload.name)
        if source is None or source.holder is None or item is None:
            raise CheckError(f"{workload.key} has just changed")
        holder = Key(*source.holder)
        if not source.names(running):
            named = source.version or source.digest
            return HoldReason("AwaitingSync", f"waits until {named}, which {holder} names, is deployed")
        before = await self.syncs.before_update(
            [item | {"kind": workload.kind}], workload, {name: update.image}, is_inline=False
        )
        stored = ChartPatchPlan(
            owners=(workload.key,),
            last_sync=before.last_sync,
            was_hook_failing=before.was_hook_failing,
            old=source.values,
            new=source.values_for(update.image),
        )
        return Plan(
            stored.as_json(),
            str(holder),
            tag_only=[name] * (source.digest is None),
            lines={name: (holder, source.at)},
            readers={name: await self.readers.of_holder(workload, name, writes_to_git=False)},
            note=before.note,
            hold=before.hold,
        )

    async def apply(self, write: Write, guard: Guard | None) -> WriteStatus:
        source, (before, after) = await self._source(write), _direction(write)
        if source is None or source.holder is None or source.values != before:
            return _status(write, source)
        holder = Key(*source.holder)
        resource = (DEPLOYERS | CHART_SOURCES)[holder.kind]
        await self.writer.set_fields(
            resource, holder, source.at[:-1], dict(source.beside) | before, after, guard
        )
        return WriteStatus("written")

    async def revert(self, write: Write) -> WriteStatus:
        return await self.apply(write, None)

    async def status(self, write: Write) -> WriteStatus:
        return _status(write, await self._source(write))

    propose = cancel = status

    async def sync(self, workload: Workload, rollout: Rollout) -> Sync:
        return await self.syncs.status(workload, rollout)

    async def request_sync(self, write: Write) -> Mapping[Key, str]:
        return await self.syncs.request_all(write)

    async def _source(self, write: Write) -> ChartSource | None:
        """As it is now. None if the release no longer has the chart from that repository."""
        rollout = write.members[0]
        [(name, change)] = rollout.changes.items()
        release = await self.workloads.fetch(rollout.key)
        source = release.chart(name) if release else None
        return (
            source if source and source.address.reference == ImageRef.parse(change.image).repository else None
        )


def _direction(write: Write) -> tuple[dict[str, str], dict[str, str]]:
    plan = ChartPatchPlan.model_validate(write.members[0].plan)
    return (plan.new, plan.old) if write.is_revert else (plan.old, plan.new)


def _status(write: Write, source: ChartSource | None) -> WriteStatus:
    before, after = _direction(write)
    if source and source.values in (before, after):
        return WriteStatus("written" if source.values == after else "absent")
    return WriteStatus("lost", f"someone has changed the chart in {write.members[0].receipt.destination}")
