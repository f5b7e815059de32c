"""What a reconcile returns: when the workload needs its next one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from updater.decide.decision import PolicyDecision
from updater.ledger.state import WorkloadState
from updater.maintenance.maintenance import WindowState
from updater.model.image import ImageRef
from updater.model.interning import interned
from updater.model.outcomes import NoNewVersion, Skipped, has_nothing_newer, ignoring_window
from updater.model.workload import PullIdentity, Workload
from updater.policy.policy import Policy
from updater.policy.team_settings import team_settings
from updater.rollout.health import waits_for_controller, watches_pods
from updater.sources.limits import Limits


class Subscription(NamedTuple):
    """An up-to-date container. It needs no reconcile while its source and its window give the same results."""

    policy: Policy
    image: ImageRef
    identity: PullIdentity
    outcome: NoNewVersion | Skipped
    window: WindowState
    limits: tuple[Limits, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    is_decided: bool = False
    failed: bool = False
    """Retry with back-off."""
    requeue: bool = False
    requeue_at: datetime | None = None
    window_opens_at: datetime | None = None
    watched_workload: Workload | None = None
    """Set while a change to this workload's pods, or time alone, may bring a verdict."""
    subscriptions: tuple[Subscription, ...] | None = None
    """None if the workload has work in hand, and must be reconciled at every poll."""


def result_of(state: WorkloadState, decisions: Sequence[PolicyDecision] | None, *, may_idle: bool) -> Result:
    """`decisions` is None if the reconcile made none."""
    windows = [each.window.requeue_at for each in decisions or () if each.window and each.window.requeue_at]
    return Result(
        is_decided=decisions is not None,
        failed=state.must_retry or any(each.has_failed for each in decisions or ()),
        requeue=state.has_started and any(each.is_due for each in decisions or ()),
        requeue_at=state.requeue_at,
        window_opens_at=min(windows, default=None),
        watched_workload=state.workload if watches_pods(state) else None,
        subscriptions=_subscriptions(state, decisions) if may_idle and decisions else None,
    )


def _is_idle(state: WorkloadState) -> bool:
    """Whether only a watch event can change what the workload's rollouts and pods need from us."""
    status = state.workload.status
    if state.proposal or (state.rollout and not waits_for_controller(state)) or state.must_retry:
        return False
    # No event on a Deployment tells of the Rollout or the Canary that runs it.
    if status.controller and not state.workload.custom:
        return False
    has_jobs = status.active_jobs or state.workload.has_unlisted_jobs
    awaits_a_job = has_jobs and any(not each.verdict for each in state.rollouts)
    return not status.short_of_pods and not awaits_a_job and not state.warnings


def _subscriptions(
    state: WorkloadState, decisions: Sequence[PolicyDecision]
) -> tuple[Subscription, ...] | None:
    if state.workload.release or not _is_idle(state):
        return None
    workload, found = state.workload, []
    for decision in decisions:
        if decision.request or decision.policy.maintenance.differs_by_workload:
            return None
        for container, each in decision.outcomes.items():
            outcome = ignoring_window(each)
            if outcome.next_version or not isinstance(outcome, NoNewVersion | Skipped):
                return None
            if has_nothing_newer(outcome) and decision.window:
                image = ImageRef.parse(workload.image_of(container))
                found.append(
                    Subscription(
                        decision.policy,
                        interned(image),
                        interned(workload.pull_identity),
                        interned(outcome),
                        interned(decision.window),
                        team_settings(workload, container).limits,
                    )
                )
    return interned(tuple(found))
