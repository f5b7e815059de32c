"""Decides whether a workload's update starts with a canary, and with how many pods."""

from datetime import datetime
from typing import NamedTuple

from updater.kube.cluster import Cluster
from updater.kube.kinds import KINDS
from updater.ledger.rollouts import Canary
from updater.model.workload import Workload
from updater.policy.policy import Policy, RolloutSettings


class UnsafeCanaryError(Exception):
    """The policy wants a canary, and one more pod could do harm."""


class CanaryPlan(NamedTuple):
    canary: Canary | None = None
    why_not: str = ""
    """Why the workload gets no canary, although the policy wants one."""


async def plan_canary(workload: Workload, policy: Policy, cluster: Cluster, now: datetime) -> CanaryPlan:
    settings = policy.rollout
    if not settings.canary_replicas:
        return CanaryPlan()
    if workload.custom or workload.status.controller:
        return CanaryPlan(why_not="its own controller decides how its pods are replaced")
    style = KINDS[workload.kind].canary
    if style is None:
        return CanaryPlan(why_not=f"a {workload.kind} can't have one")
    if not workload.status.wanted:
        return CanaryPlan(why_not="the workload has no replicas")
    if workload.strategy.on_delete:
        return CanaryPlan(why_not="the update strategy is OnDelete")
    if style == "partition" and not policy.is_direct:
        return CanaryPlan(why_not="the tool that deploys from Git would undo a StatefulSet's partition")
    if style == "partition":
        return await _by_partition(workload, settings, cluster, now)
    claim = not workload.pod.exclusive and await cluster.exclusive_claim(workload)
    if why := workload.pod.exclusive or (claim and f"its volume {claim} can't be shared"):
        raise UnsafeCanaryError(f"the policy wants a canary, and a second pod is unsafe because {why}")
    return CanaryPlan(Canary(replicas=settings.canary_replicas, manual=settings.manual_promotion))


async def _by_partition(
    workload: Workload, settings: RolloutSettings, cluster: Cluster, now: datetime
) -> CanaryPlan:
    status, partition = workload.status, workload.strategy.partition
    replicas = min(settings.canary_replicas, status.wanted - (partition or 0) - 1)
    if replicas < 1:
        return CanaryPlan(why_not="the StatefulSet has only one pod to update")
    # The controller would not roll past a broken pod, and a partition would keep the fix from reaching it.
    for pod in await cluster.pods(workload) if status.short_of_pods else ():
        if not pod.ready and (pod.fault or pod.since + settings.timeout <= now):
            return CanaryPlan(why_not=f"pod {pod.name} is unhealthy already")
    return CanaryPlan(
        Canary(
            replicas=replicas,
            manual=settings.manual_promotion,
            partition=status.wanted - replicas,
            owners_partition=partition,
        )
    )
