"""Follows a Job of `before` or of a check: how far it is, and what is to blame if it fails. No I/O."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from updater.ledger.job_runs import JobRun
from updater.ledger.progress import CheckState
from updater.ledger.rollouts import Rollout
from updater.model.image import digest_of
from updater.model.pod import ContainerStatus, JobStatus, Pod
from updater.model.text import excerpt
from updater.rollout.diagnosis import cluster_problem, describe_container, is_image_at_fault
from updater.rollout.step import Action, Event, Observation, Step

_MAX_BACKUP_AGE = timedelta(hours=6)
_MAX_DETAIL_LENGTH = 800
_MAX_MESSAGE_LENGTH = 200
_TIME_TO_END = timedelta(minutes=2)
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(seconds=1), timedelta(seconds=10)


def job_check_interval(rollout: Rollout, now: datetime) -> timedelta:
    """The longer its Jobs have been running, the less often they are looked at."""
    return min(max((now - rollout.started) / 20, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def observed_run(run: JobRun, status: JobStatus | None, refusal: str, now: datetime) -> JobRun:
    """`refusal` is why the cluster has just refused to create it."""
    if status is None:
        if run.state == "running":
            return run.replace(
                state="failed",
                cause="unknown",
                detail="it was deleted before its result was read, and may have succeeded",
            )
        detail = excerpt(f"it can't be created: {refusal}", _MAX_DETAIL_LENGTH)
        return run.replace(state="failed", digests=(), detail=detail) if refusal else run
    run = _diagnosed(run.replace(state="running", env={}), status)
    if status.ended is None:
        return run.replace(is_overdue=bool(status.deadline and now > status.deadline + _TIME_TO_END))
    if status.ended.failure:
        return _failed(run, status, status.ended.failure)
    expires = status.ended.finished + _MAX_BACKUP_AGE
    return run.replace(
        state="succeeded",
        finished=status.ended.finished,
        detail=_message_of(status.pods),
        expires=min(expires, run.expires or expires),
    )


def _diagnosed(run: JobRun, status: JobStatus) -> JobRun:
    # A pod that is evicted or deleted exits with an error too.
    pods = [each for each in status.pods if not each.disruption and not each.terminating]
    for pod in pods:
        if crashed := next((each for each in pod.containers if each.crash and each.runs_to_completion), None):
            message = f": {crashed.own_message}" * bool(crashed.own_message)
            detail = excerpt(describe_container(pod, crashed) + message, _MAX_DETAIL_LENGTH)
            return run.replace(detail=detail, cause=_blamed(run, pod, crashed), has_crashed=True)
    if run.has_crashed:
        return run
    if not status.pods:
        failure = status.create_failure
        return run.replace(detail=f"a pod can't be created: {failure}", cause="cluster") if failure else run
    return _without_crash(run, status.pods[0])


def _without_crash(run: JobRun, pod: Pod) -> JobRun:
    if pod.unscheduled or pod.disruption:
        return run.replace(detail=cluster_problem(pod), cause="cluster")
    if pod.terminating:
        return run
    if waiting := next((each for each in pod.containers if each.fault and each.waiting), None):
        is_release = _has_release(run, waiting) and is_image_at_fault(waiting)
        return run.replace(
            detail=describe_container(pod, waiting), cause="release" if is_release else "cluster"
        )
    running = [each for each in pod.containers if each.running and each.runs_to_completion]
    if not running:
        return (
            run if any(each.has_run for each in pod.containers) else run.replace(detail="", cause="cluster")
        )
    is_release = any(_blamed(run, pod, each) == "release" for each in running)
    return run.replace(detail="", cause="release" if is_release else "job")


def _blamed(run: JobRun, pod: Pod, container: ContainerStatus) -> Literal["job", "release"]:
    """An init container on the release may have prepared what a later container runs."""
    earlier = pod.containers[: pod.containers.index(container)]
    suspects = [container, *(each for each in earlier if each.terminated)]
    return "release" if any(_has_release(run, each) for each in suspects) else "job"


def _has_release(run: JobRun, container: ContainerStatus) -> bool:
    return digest_of(container.image) in run.digests


def _failed(run: JobRun, status: JobStatus, failure: str) -> JobRun:
    if status.exceeded_deadline:
        was_running = run.cause != "cluster" or run.detail
        why = "it reached its timeout" if was_running else "no pod was seen to start before its timeout"
        return run.replace(state="failed", detail="; ".join(filter(None, [why, run.detail])))
    if run.has_crashed:
        return run.replace(state="failed")
    if status.restarts_in_place and not run.detail:
        return run.replace(state="failed", detail=failure, cause="release" if run.digests else "job")
    # A pod that crashes stays, so this one was deleted, evicted, or refused by its node.
    return run.replace(state="failed", detail=run.detail or f"its pod was lost: {failure}", cause="cluster")


def _message_of(pods: Sequence[Pod]) -> str:
    """What a Job that has succeeded wrote as its termination message, such as where its backup is."""
    done = (each for pod in pods for each in reversed(pod.containers) if each.terminated and not each.crash)
    return excerpt(next(filter(None, (each.own_message for each in done)), ""), _MAX_MESSAGE_LENGTH)


def describe_failure(run: JobRun) -> str:
    return f"{run} {'could not run' if run.cause == 'cluster' else 'failed'}: {run.detail}"


def with_observed_jobs(rollout: Rollout, seen: Observation) -> tuple[Rollout, list[Event]]:
    events: list[Event] = []

    def observed(run: JobRun) -> JobRun:
        now = seen.job_runs.get(run.name, run)
        events.extend(_events(run, now))
        return now

    if before := rollout.before:
        rollout = rollout.replace(before=before.replace(jobs=tuple(map(observed, before.jobs))))
    checks = {
        name: each.replace(job=observed(each.job)) if each.job else each
        for name, each in rollout.clocks.checks.items()
    }
    return rollout.replace(clocks=rollout.clocks.replace(checks=checks)), events


def _events(old: JobRun, new: JobRun) -> list[Event]:
    events, exists = [], not new.env
    if old.state == "due" and exists:
        events.append(Event("JobStarted", f"started {new}, from CronJob {new.cron_job.name}", job=new))
    if new.state == "succeeded" != old.state:
        events.append(
            Event("JobSucceeded", f"{new} succeeded" + f": {new.detail}" * bool(new.detail), job=new)
        )
    # A check that couldn't run is reported as a stall of its rollout.
    elif new.state == "failed" != old.state and not (new.is_check and new.cause == "cluster"):
        events.append(Event("JobFailed", describe_failure(new), job=new))
    return events


def start_due_checks(step: Step, seen: Observation) -> None:
    """Adds the Jobs that its checks need to a rollout that goes on."""
    if (rollout := step.rollout) is None or rollout.phase not in {"canary", "rolling"} or step.rollback:
        return
    for run in seen.due_checks:
        state = rollout.clocks.checks.get(run.step, CheckState(measured_at=seen.now))
        checks = rollout.clocks.checks | {
            run.step: state.replace(job=run, jobs_started=state.jobs_started + 1, has_passed=False)
        }
        step.rollout = rollout = rollout.replace(clocks=rollout.clocks.replace(checks=checks))
    if Action.START_JOB not in seen.sent and any(each.state == "due" for each in rollout.active_jobs):
        step.action = step.action or Action.START_JOB
