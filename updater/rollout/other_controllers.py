"""What is particular to the verdict when an operator, Argo Rollouts or Flagger replaces the pods. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from updater.ledger.progress import ControllerHistory
from updater.ledger.rollouts import Rollout
from updater.model.pod import Pod
from updater.model.workload import ControllerStatus, Workload
from updater.rollout.diagnosis import updated_pods, why_stuck

_NO_HISTORY = ControllerHistory()


def with_controller_baseline(rollout: Rollout, workload: Workload) -> Rollout:
    """Notes the controller's latest status from before the release reached the workload."""
    said, before = workload.status.controller, rollout.controller
    if said is None or said.not_visible or rollout.is_rolling_back or rollout.phase == "done":
        return rollout
    owners = {str(each.key): each.status.controller for each in workload.pod_owners if each.status.controller}
    if not rollout.updated_containers(workload):
        now = ControllerHistory(
            checksum=said.checksum,
            had_pods=bool(workload.status.existing) and not said.covers_pods and not workload.release,
            failure_ids={key: each.failure_id for key, each in owners.items() if each.failure},
        )
    elif before:
        lasting = {
            key: each for key, each in before.failure_ids.items() if not _has_recovered(owners.get(key))
        }
        now = before.replace(failure_ids=lasting)
    else:
        return rollout
    return rollout if now == before else rollout.replace(controller=now)


def _has_recovered(said: ControllerStatus | None) -> bool:
    """A status that is only behind hides a failure without ending it."""
    return said is not None and not said.failure and bool(said.pause or not said.unfinished)


def without_stale_status(rollout: Rollout, workload: Workload) -> Workload:
    """What the controller said before the update is neither a success nor a failure of the release."""
    status, before = workload.status, rollout.controller
    if rollout.is_rolling_back or (status.controller is None and (before is None or workload.release)):
        return workload
    if release := workload.release:
        owners = (_judged(each, before or _NO_HISTORY) for each in release.workloads)
        release = replace(release, workloads=tuple(owners))
        return replace(workload, release=release, status=release.status)
    if status.controller is None:
        why = "the controller that ran its pods no longer says how they are doing"
        return replace(workload, status=replace(status, unfinished=status.unfinished or why))
    return _judged(workload, before or _NO_HISTORY)


def _judged(workload: Workload, before: ControllerHistory) -> Workload:
    if (said := (status := workload.status).controller) is None:
        return workload
    unfinished = status.unfinished or said.failure
    if said.failure and said.failure_id == before.failure_ids.get(str(workload.key)):
        unfinished, said = f"{said.failure}, as it had before the update", replace(said, failure="")
    if not unfinished and not status.updated and not said.wants_no_pods:
        if before.had_pods:
            unfinished = "its pods are gone, and none has come on the release"
        elif said.checksum is not None and said.checksum == before.checksum:
            unfinished = "its status has not changed since the update, and no pod shows the release"
    return replace(workload, status=replace(status, unfinished=unfinished, controller=said))


def with_cluster_fault(rollout: Rollout, workload: Workload, pods: Sequence[Pod]) -> Rollout:
    """A controller also gives up on pods that found no node or no registry, and may remove them before it says so."""
    if workload.status.controller is None:
        return rollout
    pods, before, fault = updated_pods(rollout, pods), rollout.controller or _NO_HISTORY, ""
    if not pods and not rollout.has_run:
        return rollout
    if not rollout.has_run and (faulty := [each for each in pods if each.fault]):
        cause = why_stuck(rollout, workload.status, faulty, "")
        fault = "" if cause.container else cause.text
    if fault == before.cluster_fault:
        return rollout
    return rollout.replace(controller=before.replace(cluster_fault=fault))


def pause_of(workload: Workload) -> str:
    return workload.status.controller.pause if workload.status.controller else ""
