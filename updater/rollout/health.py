"""The one verdict on a release: for a rollout, a canary, a CronJob's Job, and pods that no rollout watches. No I/O.

It goes as `kubectl rollout status` does, and then by the pods and the checks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from updater.ledger.progress import NO_PROGRESS, Progress
from updater.ledger.rollouts import Rollback, Rollout
from updater.ledger.state import WorkloadState
from updater.model.pod import Job, Pod
from updater.model.time import format_duration
from updater.model.workload import Status, Workload
from updater.rollout.charts import has_served, unchanged_pods, waiting_for_a_person, without_earlier_faults
from updater.rollout.checks import count_measurements
from updater.rollout.diagnosis import (
    Diagnosis,
    count_exits,
    find_crash,
    find_crash_loop,
    has_run,
    pull_errors,
    short_uid,
    updated_pods,
    why_stuck,
    with_pull_errors,
)
from updater.rollout.other_controllers import pause_of, with_cluster_fault, without_stale_status
from updater.rollout.step import Effect, Event, Observation, Step

_MAX_READY_PODS = 200
_MIN_CLOCK_STEP_SECONDS = 1
_RECENT_STALL = timedelta(days=1)


@dataclass(frozen=True, slots=True)
class Health:
    rollout: Rollout
    """The rollout, with its progress brought up to date."""
    code: str = ""
    """The reason code of a failure or a stall."""
    failure: str = ""
    """What the release did wrong."""
    blamed: str = ""
    """The container that did it. Empty if it may be any of the updated ones."""
    stall: str = ""
    """Why the rollout can't go on, if the release is not to blame."""
    no_data: str = ""
    """Set once, when a check has had no data for `timeout`."""
    healthy: bool = False
    """The pods are ready, and the checks pass."""
    soaked: bool = False

    def step(self, subject: str) -> Step:
        """For a rollout that hasn't passed. `subject` is what was judged, such as `the canary`."""
        if not self.failure and not self.stall:
            event = Event("RolloutStalled", self.no_data, "NoData") if self.no_data else None
            return Step(self.rollout, event=event)
        verdict = "failed" if self.failure else "stalled"
        rollback = Rollback(
            cause="RolloutFailed" if self.failure else "RolloutStalled", why=f"{subject} {verdict}"
        )
        detail = f"{rollback.why}: " * self.rollout.is_in_canary + (self.failure or self.stall)
        stalled = Effect.NOT_FIXED if self.code == "FailingBefore" else Effect.STALLED
        return Step(
            self.rollout.replace(verdict=verdict),
            event=Event("RolloutFailed" if self.failure else "RolloutStalled", detail, self.code),
            effects=(Effect.FAILED if self.failure else stalled,),
            blamed=self.blamed,
            rollback=rollback,
        )


def judged_workload(rollout: Rollout, seen: Observation) -> Workload:
    """The workload whose status counts. For a canary it has only the canary's pods."""
    workload = seen.workload
    if rollout.phase != "canary":
        return without_stale_status(rollout, without_earlier_faults(rollout, workload))
    if seen.canary_deployment:
        return seen.canary_deployment
    pods = updated_pods(rollout, seen.pods)
    wanted = workload.status.wanted - (workload.strategy.partition or 0)
    ready = sum(pod.ready for pod in pods)
    unfinished = f"{ready} of {wanted} canary pods are ready" if ready < wanted else ""
    status = replace(
        workload.status, wanted=wanted, existing=wanted, updated=len(pods), ready=ready, unfinished=unfinished
    )
    return replace(workload, status=status)


def waits_for_controller(state: WorkloadState) -> bool:
    """Whether the workload's controller has yet to see our patch. No timeout runs until it has."""
    rollout = state.rollout
    return rollout is not None and rollout.phase == "rolling" and not state.workload.status.observed


def watches_pods(state: WorkloadState) -> bool:
    """Whether a pod's restart, or a deadline, could change the workload's rollout without any watch event."""
    if (rollout := state.rollout) is None or rollout.phase not in {"canary", "rolling", "recovering"}:
        return False
    is_waiting = rollout.phase != "canary" and state.workload.waits_for_a_person
    return not is_waiting and not waits_for_controller(state)


def is_recent_stall(rollout: Rollout, now: datetime) -> bool:
    """After that, the release has served for too long to be taken back for a restart or a metric."""
    return rollout.verdict == "stalled" and now - (rollout.finished or now) < _RECENT_STALL


def judge(rollout: Rollout, seen: Observation) -> Health:
    """Once done, it has no deadline and its pods have a past: unless it just stalled, only a crash loop counts."""
    workload = judged_workload(rollout, seen)
    pods = updated_pods(rollout, seen.pods)
    is_done = rollout.phase == "done"
    if seen.job:
        return _job(rollout, seen.job)
    if not workload.status.observed:
        return Health(rollout)
    if not rollout.has_run and has_run(rollout, seen.pods):
        rollout = rollout.replace(has_run=True)
    rollout = with_cluster_fault(rollout, workload, seen.pods)
    for container, failure in seen.wrong_digest.items():
        return Health(rollout, "WrongDigest", failure, container)
    if fault := _crash(rollout, workload, seen) or _controller_failure(rollout, workload):
        return fault
    is_incomplete = workload.status.unfinished or not pods or waiting_for_a_person(workload)
    if workload.waits_for_a_person or (is_done and is_incomplete):
        waiting = Progress(ready_pods=rollout.clocks.ready_pods, pause=pause_of(workload) * (not is_done))
        return Health(rollout.replace(clocks=waiting))
    if pause := pause_of(workload):
        # No time runs out meanwhile. The timeout starts again when the controller goes on.
        return Health(
            rollout.replace(clocks=Progress(ready_pods=_track_ready_pods(rollout, pods), pause=pause))
        )
    clocks = rollout.clocks
    if not is_done:
        clocks = track_deadline(clocks, workload.status, rollout.settings.timeout, seen.now)
        clocks = clocks.replace(
            pause="",
            ready_pods=_track_ready_pods(rollout, pods),
            pull_errors=clocks.pull_errors | pull_errors(rollout, pods),
        )
    if workload.status.unfinished:
        return _unfinished(rollout.replace(clocks=clocks), workload, seen)
    return _soaking(rollout.replace(clocks=_track_soak(clocks, pods, seen.now)), workload, seen)


def _crash(rollout: Rollout, workload: Workload, seen: Observation) -> Health | None:
    pods, is_done = updated_pods(rollout, seen.pods), rollout.phase == "done"
    is_ours_to_judge = not workload.paused and not workload.strategy.on_delete
    crash = None if is_done and not is_recent_stall(rollout, seen.now) else find_crash(rollout, pods)
    crash = crash or (find_crash_loop(rollout, pods, seen.now) if is_done else None)
    if rollout.chart and not is_done:
        crash = crash or find_crash_loop(rollout, unchanged_pods(rollout, seen.pods), seen.now)
    if crash and (is_done or is_ours_to_judge):
        return _blame(rollout, crash, crash.text, "CannotStart" if crash.is_image_defect else "Crashed")
    return None


def _controller_failure(rollout: Rollout, workload: Workload) -> Health | None:
    """The verdict of an operator, Argo Rollouts or Flagger. After a stall it may come days later."""
    said = workload.status.controller
    if not said or not said.failure or (rollout.phase == "done" and rollout.verdict != "stalled"):
        return None
    if cause := rollout.controller and rollout.controller.cluster_fault:
        return Health(rollout, "NoProgress", stall=f"{said.failure}; {cause}")
    return Health(rollout, "ControllerFailed", said.failure)


def _job(rollout: Rollout, job: Job) -> Health:
    if not job.failure:
        return Health(rollout, healthy=True, soaked=True)
    reason = f"the first Job on this image, {job.name}, failed: {job.failure}"
    if job.cron_job in rollout.baseline.faults or any(
        each.earlier_fault for each in rollout.changes.values()
    ):
        stall = f"the CronJob was failing before the update, which didn't fix it: {reason}"
        return Health(rollout, "FailingBefore", stall=stall)
    return Health(rollout, "JobFailed", reason)


def _unfinished(rollout: Rollout, workload: Workload, seen: Observation) -> Health:
    status, now, timeout = workload.status, seen.now, timedelta(seconds=rollout.settings.timeout)
    deadline = rollout.clocks.deadline or now
    # A ready pod must wait for `minReadySeconds` before the controller goes on.
    is_any_ready = any(pod.ready for pod in updated_pods(rollout, seen.pods))
    if status.gave_up and status.gave_up > rollout.started:
        limit = "the Deployment exceeded its progress deadline"
    elif now >= deadline + timedelta(seconds=workload.strategy.min_ready_seconds * is_any_ready):
        limit = f"the rollout made no progress for {format_duration(timeout)}"
    else:
        return Health(rollout)
    pods = [with_pull_errors(each, {**rollout.clocks.pull_errors, **seen.pull_errors}) for each in seen.pods]
    cause = why_stuck(rollout, status, pods, seen.create_failure)
    # A container that started late, such as after waiting for a node, gets as long as it had to wait.
    started, last_progress = cause.starting_since, deadline - timeout
    if started and now - started < started - last_progress and now < deadline + timeout:
        return Health(rollout)
    health = _blame(rollout, cause, f"{limit}: {cause.text}", "NoProgress")
    if rollout.chart and not has_served(rollout, workload, seen.pods):
        return replace(health, rollout=health.rollout.replace(clocks=NO_PROGRESS))
    return _check_before_stall(health, seen) if is_any_ready and not cause.container else health


def _check_before_stall(stalled: Health, seen: Observation) -> Health:
    """A stalled release stays on its ready pods, so their metrics are checked first."""
    results = count_measurements(stalled.rollout, seen.measurements, seen.now)
    rollout = stalled.rollout.replace(clocks=stalled.rollout.clocks.replace(checks=results.states))
    if results.failure or (results.waiting_for and not results.no_data):
        return Health(rollout, "CheckBreached", results.failure)
    return stalled


def _blame(rollout: Rollout, cause: Diagnosis, reason: str, code: str) -> Health:
    if not cause.container:
        return Health(rollout, code, stall=reason)
    blamed = next(iter(rollout.changes)) if rollout.chart else cause.container
    change = rollout.changes[blamed]
    earlier = change.earlier_fault or rollout.baseline.faults.get(cause.workload)
    if earlier and (change.could_not_start or not cause.is_image_defect):
        stall = f"the workload was failing before the update, which didn't fix it: {reason}"
        # Pods that were ready for a while don't show that such a release has served.
        return Health(
            rollout.replace(clocks=NO_PROGRESS), "FailingBefore", stall=f"{stall}; before, {earlier}"
        )
    return Health(rollout, code, reason, blamed)


def _soaking(rollout: Rollout, workload: Workload, seen: Observation) -> Health:
    if not workload.status.can_be_judged:
        return Health(rollout, healthy=True, soaked=True)
    results = count_measurements(rollout, seen.measurements, seen.now)
    clocks = rollout.clocks.replace(checks=results.states)
    if results.failure:
        return Health(rollout.replace(clocks=clocks), "CheckBreached", results.failure)
    healthy_for = (seen.now - (clocks.healthy_since or seen.now)).total_seconds()
    has_timed_out = any(each and each.has_timed_out for each in seen.measurements.values())
    is_late = has_timed_out or healthy_for >= rollout.settings.timeout
    is_overdue = results.no_data and is_late and not clocks.reported_no_data
    return Health(
        rollout.replace(clocks=clocks.replace(reported_no_data=True) if is_overdue else clocks),
        no_data=f"{results.no_data}; the rollout keeps its slot, and goes on asking" if is_overdue else "",
        healthy=not results.waiting_for,
        soaked=not results.waiting_for and healthy_for >= rollout.settings.soak,
    )


def correct_for_clock_step(clocks: Progress, clock: tuple[str, float]) -> Progress:
    """Moves the stored times along with the wall clock, if that has jumped since this process wrote them."""
    if clocks.clock is None or clocks.clock[0] != clock[0]:
        return clocks.replace(clock=clock)
    if abs(seconds := clock[1] - clocks.clock[1]) < _MIN_CLOCK_STEP_SECONDS:
        return clocks
    step = timedelta(seconds=seconds)
    checks = {name: each.replace(measured_at=each.measured_at + step) for name, each in clocks.checks.items()}
    deadline, since = (each and each + step for each in (clocks.deadline, clocks.healthy_since))
    return clocks.replace(clock=clock, deadline=deadline, healthy_since=since, checks=checks)


def track_deadline(clocks: Progress, status: Status, timeout: float, now: datetime) -> Progress:
    """Only a new best counts as progress, so that a flapping pod can't put the deadline off for ever."""
    progress = 2 * status.updated + status.ready - status.existing
    update: dict[str, object] = {"updated": status.updated}
    if status.unfinished and clocks.healthy_since and clocks.deadline:
        update |= {"healthy_since": None, "deadline": clocks.deadline + (now - clocks.healthy_since)}
    if clocks.progress is None or progress > clocks.progress:
        update |= {"progress": progress, "deadline": now + timedelta(seconds=timeout)}
    elif status.updated < clocks.updated:
        # Someone restarted it or scaled it down, and the old best is out of reach.
        update["progress"] = progress
    return clocks.replace(**update)


def _track_soak(clocks: Progress, pods: Sequence[Pod], now: datetime) -> Progress:
    """The soak starts again if a pod was unready for a while between two observations."""
    last = clocks.last_ready
    has_flapped = last is not None and any(pod.created <= last < pod.since for pod in pods)
    since = now if has_flapped else clocks.healthy_since or now
    return clocks.replace(healthy_since=since, last_ready=max((pod.since for pod in pods), default=None))


def _track_ready_pods(rollout: Rollout, pods: Sequence[Pod]) -> dict[str, int]:
    """For each pod that has been ready, how often its updated containers have exited so far.

    A later, higher count is a crash. The caller has just found no crash, so an exit by a reboot is absorbed here.
    """
    known = rollout.clocks.ready_pods
    newest = sorted(
        (pod for pod in pods if pod.ready or short_uid(pod) in known), key=lambda pod: pod.created
    )
    seen = {short_uid(pod): count_exits(rollout, pod) for pod in newest[-_MAX_READY_PODS:]}
    # With none left, the old ones still show that the release has served.
    return seen or known
