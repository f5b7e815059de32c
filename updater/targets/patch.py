"""The target that patches the workload itself, and all other writes to the cluster."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from updater.kube.api import Guard
from updater.kube.jobs import job_manifest
from updater.kube.kinds import KINDS
from updater.kube.kinds.built_in import partition_patch
from updater.kube.resources import Object
from updater.kube.workload_cache import WorkloadCache
from updater.kube.writer import Writer
from updater.ledger.job_runs import JobRun
from updater.ledger.rollouts import Rollout
from updater.model.image import ImageRef
from updater.model.outcomes import Updated
from updater.model.pod import Pod
from updater.model.policy_ids import policy_name
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy
from updater.targets.canary_deployment import canary_manifest, fetch_canary
from updater.targets.status import NO_SYNC, Sync, WriteStatus
from updater.targets.target import Plan, Write

_CHANGE_CAUSE = "kubernetes.io/change-cause"
_ANY_WORKLOAD = Plan()


@dataclass(frozen=True, slots=True)
class PatchTarget:
    """It needs no state, since the workload shows what was written. Each of its batches has one member."""

    writer: Writer
    workloads: WorkloadCache
    instance: str

    async def plan(self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]) -> Plan:
        return _ANY_WORKLOAD

    async def sync(self, workload: Workload, rollout: Rollout) -> Sync:
        return NO_SYNC

    async def request_sync(self, write: Write) -> Mapping[Key, str]:
        return {}

    async def apply(self, write: Write, guard: Guard | None) -> WriteStatus:
        workload, rollout = _only_member(write)
        if rollout.has_set_partition_of(workload):
            # The template has the new images already, and our partition keeps them from the other pods.
            workload = await self.writer.patch(workload, _owners_partition(rollout), guard)
        else:
            workload = await self._set_images(workload, rollout, "update", _new_images(rollout), {}, guard)
        return WriteStatus("written", workload=workload)

    async def status(self, write: Write) -> WriteStatus:
        workload, rollout = _only_member(write)
        is_written = rollout.is_in_place(workload) and not rollout.has_set_partition_of(workload)
        return WriteStatus("written" if is_written else "absent")

    propose = cancel = status

    async def revert(self, write: Write) -> WriteStatus:
        workload, rollout = _only_member(write)
        if images := {name: rollout.changes[name].previous for name in rollout.updated_containers(workload)}:
            # In the same patch, or lifting the partition would first send the release to every pod.
            partition = _owners_partition(rollout) if rollout.has_set_partition_of(workload) else {}
            workload = await self._set_images(workload, rollout, "roll back", images, partition)
        return WriteStatus("written", workload=await self.remove_canary(workload, rollout))

    async def start_canary(self, workload: Workload, rollout: Rollout, guard: Guard | None) -> Workload:
        images, canary = _new_images(rollout), rollout.canary
        if canary and rollout.has_canary_deployment:
            edit = partial(canary_manifest, images=images, replicas=canary.replicas, instance=self.instance)
            await self.writer.create_copy(workload, edit, guard)
            return workload
        partition = partition_patch(canary.partition if canary else None)
        return await self._set_images(workload, rollout, "update", images, partition, guard)

    async def remove_canary(self, workload: Workload, rollout: Rollout | None) -> Workload:
        if rollout and rollout.has_set_partition_of(workload):
            return await self.writer.patch(workload, _owners_partition(rollout))
        may_have_one = rollout is None or rollout.has_canary_deployment
        if may_have_one and (canary := await fetch_canary(self.workloads, workload, self.instance)):
            await self.writer.delete(canary)
        return workload

    async def start_job(self, run: JobRun, guard: Guard | None) -> str:
        edit = partial(job_manifest, name=run.name, images=run.images, env=run.env, timeout=run.timeout)
        return await self.writer.create_job(run.cron_job, edit, guard)

    async def reset_partition(self, workload: Workload, guard: Guard | None) -> Workload:
        return await self.writer.patch(workload, partition_patch(0), guard)

    async def delete_pod(self, workload: Workload, pod: Pod, guard: Guard | None) -> bool:
        return await self.writer.delete_pod(workload.namespace, pod, guard)

    async def give_up_ownership(self, workload: Workload) -> Workload:
        return await self.writer.give_up_ownership(workload)

    async def _set_images(
        self,
        workload: Workload,
        rollout: Rollout,
        verb: str,
        images: Mapping[str, str],
        more_spec: Object,
        guard: Guard | None = None,
    ) -> Workload:
        if kind := self.workloads.kinds.custom(workload.kind):
            # Only a kind with one image has a version field.
            change = next(iter(rollout.changes.values()))
            version = change.previous_version if rollout.is_rolling_back else ImageRef.parse(change.image).tag
            return await self.writer.patch_custom(
                workload, kind.json_patch(workload, images, version or ""), guard
            )
        moves = ", ".join(f"{name} to {ImageRef.parse(each).tag or each}" for name, each in images.items())
        annotations = {
            _CHANGE_CAUSE: f"kube-image-updater: {verb} {moves} (policy {policy_name(rollout.policy)})"
        }
        spec = KINDS[workload.kind].image_patch(workload, images)["spec"] | more_spec
        return await self.writer.patch(workload, spec, guard, {"annotations": annotations})


def _only_member(write: Write) -> tuple[Workload, Rollout]:
    [rollout] = write.members
    return write.workloads[rollout.key], rollout


def _new_images(rollout: Rollout) -> dict[str, str]:
    return {name: change.image for name, change in rollout.changes.items()}


def _owners_partition(rollout: Rollout) -> Object:
    return partition_patch(rollout.canary.owners_partition if rollout.canary else None)
