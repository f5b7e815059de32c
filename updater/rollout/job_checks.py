"""Reads a rollout's Jobs for the observer, and says what each `job` check has found or needs next."""

from http import HTTPStatus

from updater.checks.job import JobCheck, MissingCronJobError
from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.ledger.job_runs import JobRun
from updater.ledger.progress import CheckState
from updater.ledger.rollouts import Rollout
from updater.model.measurement import NO_DATA_COUNTS_AS, Measurement
from updater.rollout.checks import is_due
from updater.rollout.jobs import describe_failure, observed_run
from updater.rollout.step import Observation


async def read_jobs(cluster: Cluster, rollout: Rollout, seen: Observation) -> None:
    """Also for a workload that is gone, unless our rights went with it."""
    for run in rollout.active_jobs:
        try:
            status = await cluster.job_status(run.cron_job.namespace, run.name)
        except ApiError as error:
            if seen.gone and error.status == HTTPStatus.FORBIDDEN:
                return
            raise
        seen.job_runs[run.name] = observed_run(run, status, seen.refused_jobs.get(run.name, ""), seen.now)


async def measure_job_check(cluster: Cluster, check: JobCheck, rollout: Rollout, seen: Observation) -> None:
    """It runs once in a phase. Only after a failure that is allowed, or a Job that couldn't run, is there another."""
    name = check.job.name
    state = rollout.clocks.checks.get(name)
    if state and state.job:
        seen.measurements[name] = _result(check, state, seen.job_runs.get(state.job.name, state.job))
        return
    has_passed = state and state.has_passed and state.jobs_started
    if has_passed or not is_due(rollout, name, check.every, seen.now):
        return
    try:
        template = await check.job.find(cluster, seen.workload)
    except MissingCronJobError as error:
        seen.measurements[name] = Measurement("no data", str(error), check.failures, is_outage=True)
        return
    if template is None:
        seen.measurements[name] = Measurement("pass", "it has no such CronJob", check.failures)
        return
    attempt = rollout.phase, state.jobs_started if state else 0
    run = template.new_run(rollout, seen.workload, template.images_from([rollout]), *attempt)
    seen.due_checks.append(run.replace(state="due", is_check=True))


def _result(check: JobCheck, state: CheckState, run: JobRun) -> Measurement | None:
    if run.state == "succeeded":
        return Measurement("pass", f"{run} succeeded", check.failures)
    if run.state == "failed" and run.cause in {"job", "release"}:
        return Measurement("breach", f"Job {run.name}: {run.detail}", check.failures)
    if run.state == "failed":
        result = NO_DATA_COUNTS_AS[check.no_data]
        return Measurement(result, describe_failure(run), check.failures, has_timed_out=True)
    problem = "it has not ended at its deadline" if run.is_overdue else run.detail * (run.cause == "cluster")
    waits = f"Job {run.name} can't run: {problem}" * bool(problem)
    is_news = waits != state.no_data and (waits or run.cause != "cluster")
    return Measurement("no data", waits, check.failures) if is_news else None
