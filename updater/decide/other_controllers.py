"""What the status of an operator, Argo Rollouts or Flagger means for an update that is due. No I/O."""

from updater.decide.decision import PolicyDecision
from updater.ledger.state import WorkloadState
from updater.model.outcomes import Skipped
from updater.model.workload import ControllerStatus, Workload


def considering_controller(state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
    """A rollout whose pods can't be seen would pass at once, and one that someone else began is theirs."""
    workload = state.workload
    said = workload.status.controller or ControllerStatus()
    not_visible = (workload.release and workload.release.not_visible) or said.not_visible
    if why := not_visible or said.pause * (not state.rollout):
        return decision.with_updates(
            lambda each: Skipped(why, each.current_version, each.next_version, code="RunByAnotherController")
        )
    doubt = "" if state.rollout else _doubt_about(workload)
    return decision.with_note(doubt, decision.updates) if doubt else decision


def _doubt_about(workload: Workload) -> str:
    """What may be a mistake in the declaration of its kind."""
    if (said := workload.status.controller) is None or workload.custom is None:
        return ""
    if said.unfinished:
        return f"before the update, {said.unfinished}"
    is_unmatched = workload.selector and not workload.status.existing and not said.wants_no_pods
    return f"no pod matches {workload.selector}, so a crash may go unseen" if is_unmatched else ""
