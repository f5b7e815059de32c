"""Deletes the pod that blocks a StatefulSet's rollout.

The StatefulSet controller waits for an unhealthy pod for ever, even if that pod is on an old revision and the
template has been fixed since.
"""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from updater.decide.decision import PolicyDecision, is_failure
from updater.decide.recheck import Rechecker
from updater.kube.api import ConflictError, Guard
from updater.kube.kinds.built_in import STATEFUL_SET
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.entries import DeletedPods, Deletion
from updater.ledger.ledger import Ledger
from updater.ledger.shard import LedgerError
from updater.ledger.state import WorkloadState
from updater.maintenance.trigger import UnhealthyTrigger
from updater.model.outcomes import Skipped
from updater.model.pod import Pod
from updater.model.record import Record
from updater.model.time import Clock
from updater.model.workload import Key, Workload
from updater.rollout.observer import Observer
from updater.rollout.recorder import Recorder
from updater.targets.target import ClusterWrites

_MAX_REMEMBERED = 200
_ATTEMPTS = 3
_DEFAULT_GRACE = timedelta(minutes=1)


def next_to_delete(workload: Workload, pods: Sequence[Pod], deleted: Mapping[str, str]) -> Pod | None:
    """The unready pod of an old revision that would come back at once on the new one.

    `deleted` has the name and UID of each pod that was deleted for this revision before.
    """
    status, strategy = workload.status, workload.strategy
    by_name = {pod.name: pod for pod in pods}
    is_changing = not status.observed or any(pod.terminating for pod in pods)
    if strategy.on_delete or is_changing or not status.revision:
        return None
    names = [f"{workload.name}-{strategy.first_ordinal + index}" for index in range(status.wanted)]
    # One at a time: each deleted pod must be back and ready. The same UID means that the deletion failed.
    for name in deleted.keys() & names:
        if name not in by_name or not (by_name[name].ready or by_name[name].uid == deleted[name]):
            return None
    for index, name in enumerate(names):
        pod = by_name.get(name)
        if pod and pod.ready:
            continue
        is_stale = pod and pod.revision != status.revision and index >= (strategy.partition or 0)
        if pod and is_stale and deleted.get(name, pod.uid) == pod.uid:
            return pod
        if strategy.ordered:
            return None
    return None


@dataclass(frozen=True, slots=True)
class _Permission:
    """What allows a deletion."""

    policy: str
    trigger: str | None
    grace: timedelta
    """How long a pod that shows no fault may take to become ready."""
    guard: Guard | None = None


@dataclass(frozen=True, slots=True)
class StuckPods:
    observer: Observer
    workloads: WorkloadCache
    cluster: ClusterWrites
    rechecker: Rechecker
    recorder: Recorder
    ledger: Ledger
    clock: Clock

    async def delete_after_rollback(self, state: WorkloadState) -> None:
        """Needs no window, and gives the pods of the failed release no grace period."""
        if (rollout := state.rollout) and rollout.phase == "recovering":
            await self._unblock(state, _Permission(rollout.policy, "rollback", timedelta()))

    async def delete_in_window(self, state: WorkloadState, decisions: Sequence[PolicyDecision]) -> None:
        """Needs a policy whose maintenance is certainly open, and a reconcile in which no check failed."""
        if not state.workload.status.short_of_pods or self.ledger.problem_for(state.key):
            return
        # Apart from a chart's rollout, its workloads are not this policy's.
        if state.workload.release and not state.rollout:
            return
        decision = next(filter(_may_delete_pod, decisions), None)
        is_recovering = state.rollout and state.rollout.phase == "recovering"
        outcomes = (outcome for each in decisions for outcome in each.outcomes.values())
        if decision is None or decision.window is None or is_recovering or any(map(is_failure, outcomes)):
            return
        policy = decision.policy
        if state.pause(self.ledger.controls, policy.id, decision.outcomes, self.clock()):
            return
        delays = [each.duration for each in policy.maintenance.triggers if isinstance(each, UnhealthyTrigger)]
        guard = self.rechecker.guard(state, policy, decision.outcomes, decision.request, strict=True)
        grace = min(delays, default=_DEFAULT_GRACE)
        await self._unblock(state, _Permission(policy.id, decision.window.trigger, grace, guard))

    async def confirm_deletion(self, state: WorkloadState) -> None:
        """Logs a deletion whose response was lost."""
        deletion = state.entry.deleted_pods.unconfirmed
        if deletion and not state.gone and (pods := await self.observer.pods(state.workload)) is not None:
            self._finish(state, is_gone=all(pod.uid != deletion.uid or pod.terminating for pod in pods))

    async def _unblock(self, state: WorkloadState, permission: _Permission) -> None:
        for workload in state.workload.pod_owners:
            can_get_stuck = workload.kind == STATEFUL_SET.name and not workload.strategy.on_delete
            if can_get_stuck and workload.status.short_of_pods:
                await self._unblock_one(state, workload.key, permission)

    async def _unblock_one(self, state: WorkloadState, key: Key, permission: _Permission) -> None:
        pod, note = await self._find(state, key, permission), ""
        if pod and _owner(state, key).strategy.partition is None:
            _set_owner(state, await self.cluster.reset_partition(_owner(state, key), permission.guard))
            state.is_patched = True
            self.recorder.log("set partition: 0, to free a stuck pod", key)
            note = "; first set partition: 0, without which the pod would come back on the old revision"
            pod = await self._find(state, key, permission)
        # A crashing pod changes often, so after a conflict it is simply read again.
        for _ in range(_ATTEMPTS):
            if pod is None:
                break
            await self._store_intent(state, permission, pod, note)
            try:
                is_gone = await self.cluster.delete_pod(_owner(state, key), pod, permission.guard)
            except ConflictError:
                is_gone = False
            self._finish(state, is_gone=is_gone)
            pod = None if is_gone else await self._find(state, key, permission)

    async def _find(self, state: WorkloadState, key: Key, permission: _Permission) -> Pod | None:
        workload = _owner(state, key)
        if state.is_patched:
            generation = workload.generation
            _set_owner(state, workload := await self.workloads.wait_until_observed(workload))
            if workload.generation != generation:
                return None
        deleted = _deleted_before(state)
        if not workload.status.observed or not (pods := await self.observer.pods(workload)):
            return None
        pod = next_to_delete(workload, pods, deleted)
        if not pod and (again := next_to_delete(workload, pods, {})) and again.name in deleted:
            state.warnings.append(
                f"pod {again.name} is stuck again; it was deleted once for this revision, so it stays"
            )
        is_broken = pod and (pod.fault or any(each.is_crash_looping(self.clock()) for each in pod.containers))
        if pod and not is_broken and self.clock() < pod.since + permission.grace:
            state.requeue(pod.since + permission.grace)
            return None
        return pod

    async def _store_intent(self, state: WorkloadState, permission: _Permission, pod: Pod, note: str) -> None:
        revision = _revision(state.workload)
        earlier = list(_deleted_before(state).items())[-_MAX_REMEMBERED:]
        problem = f"in {pod.fault}" if pod.fault else "unready"
        reason = (
            f"pod {pod.name} was {problem} on an old revision, and blocked the rollout of {revision}{note}"
        )
        deletion = Deletion(
            pod=pod.name, uid=pod.uid, policy=permission.policy, trigger=permission.trigger, reason=reason
        )
        uids = dict([*earlier, (pod.name, pod.uid)])
        state.set_entry(deleted_pods=DeletedPods(revision=revision, uids=uids, unconfirmed=deletion))
        self.recorder.put_entry(state)
        # A rollback waits for no ledger.
        with contextlib.suppress(*[LedgerError] * (permission.guard is None)):
            await self.ledger.commit(state.key)

    def _finish(self, state: WorkloadState, *, is_gone: bool) -> None:
        deletion = state.entry.deleted_pods.unconfirmed
        state.set_entry(deleted_pods=state.entry.deleted_pods.replace(unconfirmed=None))
        if deletion and is_gone:
            details = {"pod": deletion.pod, "trigger": deletion.trigger}
            record = Record.about(state.key, "PodDeleted", deletion.policy, deletion.reason, **details)
            self.recorder.emit(state, record)


def _may_delete_pod(decision: PolicyDecision) -> bool:
    window = decision.window
    if decision.policy.notify_only or not window or not window.trigger or window.assumed:
        return False
    return not all(isinstance(each, Skipped) for each in decision.outcomes.values())


def _owner(state: WorkloadState, key: Key) -> Workload:
    return next(each for each in state.workload.pod_owners if each.key == key)


def _set_owner(state: WorkloadState, owner: Workload) -> None:
    if release := state.workload.release:
        workloads = tuple(owner if each.key == owner.key else each for each in release.workloads)
        state.workload = replace(state.workload, release=replace(release, workloads=workloads))
    else:
        state.workload = owner


def _revision(workload: Workload) -> str:
    return " ".join(filter(None, (each.status.revision for each in workload.pod_owners)))


def _deleted_before(state: WorkloadState) -> Mapping[str, str]:
    deleted = state.entry.deleted_pods
    return deleted.uids if deleted.revision == _revision(state.workload) else {}
