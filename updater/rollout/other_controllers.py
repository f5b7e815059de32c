"""What is particular to the verdict when an operator, Argo Rollouts or Flagger replaces the pods. No I/O."""

from dataclasses import replace

from updater.ledger.update_sets import ControllerBaseline, Rollout
from updater.model.workload import Workload


def with_controller_baseline(rollout: Rollout, workload: Workload) -> Rollout:
    """Follows the controller's word until the release reaches the workload."""
    said, before = workload.status.controller, rollout.controller
    if said is None or said.not_visible or rollout.is_rolling_back or rollout.phase == "done":
        return rollout
    if not rollout.updated_containers(workload):
        # A status that keeps changing would have the ledger written each time.
        now = ControllerBaseline(checksum=0 if said.is_proven else said.checksum, failure_id=said.failure_id)
    elif before and said.checksum and not said.failure:
        now = before.replace(failure_id="")
    else:
        return rollout
    return rollout if now == before else rollout.replace(controller=now)


def without_stale_status(rollout: Rollout, workload: Workload) -> Workload:
    """What the controller said before the update is neither a success nor a failure of the release."""
    status, before = workload.status, rollout.controller
    if rollout.is_rolling_back or (status.controller is None and (before is None or workload.release)):
        return workload
    if (said := status.controller) is None:
        why = "the controller that ran its pods no longer says how they are doing"
        return replace(workload, status=replace(status, unfinished=status.unfinished or why))
    unfinished = status.unfinished or said.failure
    if before and said.failure and said.failure_id == before.failure_id:
        unfinished, said = f"{said.failure}, as it had before the update", replace(said, failure="")
    is_unchanged = before and not said.is_proven and said.checksum == before.checksum
    if is_unchanged and not said.is_scaled_to_zero:
        unfinished = unfinished or "its status has not changed since the update, and no pod shows the release"
    return replace(workload, status=replace(status, unfinished=unfinished, controller=said))


def pause_of(workload: Workload) -> str:
    return workload.status.controller.pause if workload.status.controller else ""
