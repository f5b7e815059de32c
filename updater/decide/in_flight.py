"""What a rollout in flight holds: the next update, and its own release until that is written. No I/O."""

from updater.ledger.rollouts import Rollout
from updater.ledger.sets import UpdateSets
from updater.ledger.state import WorkloadState
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.outcomes import Held, Updated

AWAITING_APPROVAL = HoldReason("AwaitingApproval", "waits for `updater approve`")


def why_busy(state: WorkloadState, sets: UpdateSets) -> HoldReason | None:
    """Under `OnDelete` a rollout may wait for ever, so a newer release replaces it. Any other must end first."""
    if (rollout := state.rollout) is None or (rollout.settings.on_delete and rollout.phase == "rolling"):
        if other := sets.rollout_on_same_pods(state.workload):
            return HoldReason(
                "AwaitingRollout", f"waits for the rollout on {other.key}, which has the same pods"
            )
        return None
    if rollout.phase == "preparing":
        return HoldReason("AwaitingRollout", "waits for an earlier update, which runs its Jobs")
    if rollout.phase == "pending" and rollout.verdict:
        return HoldReason(
            "AwaitingSync",
            f"waits because {rollout.written_to} holds a failed release; `updater rollback` removes it",
        )
    if rollout.is_pending and rollout.receipt.commit:
        return HoldReason("AwaitingSync", f"waits for commit {rollout.receipt.commit[:12]} to be deployed")
    if rollout.is_pending and rollout.is_chart_patch:
        return HoldReason("AwaitingRollout", "waits for the patch to be deployed")
    return HoldReason("AwaitingRollout", "waits for an earlier rollout on this workload")


def why_unwritten(state: WorkloadState, rollout: Rollout) -> HoldReason | None:
    """For a rollout that has begun with Jobs or a canary, and has yet to write its release."""
    if rollout.job_hold or not rollout.is_in_canary:
        return rollout.job_hold
    if state.awaits_promotion:
        return AWAITING_APPROVAL
    return HoldReason("AwaitingRollout", "is not promoted yet")


def held_in_flight(rollout: Rollout, container: str, why: HoldReason) -> Held:
    change = rollout.changes[container]
    image, previous = ImageRef.parse(change.image), ImageRef.parse(change.previous).effective_tag
    update = Updated("", previous, image.tag, image=image, verified_by=change.verified_by)
    subject = "the canary of " * (rollout.job_hold is None) + str(image.tag)
    return Held.of(why._replace(reason=f"{subject} {why.reason}"), update)
