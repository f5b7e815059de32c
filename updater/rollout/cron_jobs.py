"""Finds the Job by which a CronJob's release is judged: the first to finish on it.

Jobs that overlap and are deleted as soon as they finish leave nothing to judge.
"""

from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.image import is_same_image
from updater.model.pod import Job
from updater.model.workload import Workload
from updater.rollout.charts import awaited_cron_jobs


def may_have_jobs(workload: Workload) -> bool:
    return bool(workload.has_unlisted_jobs or workload.status.active_jobs or workload.status.last_run)


async def job_to_judge(cluster: Cluster, state: WorkloadState, rollout: Rollout) -> Job | None:
    """Among a chart's CronJobs, a failure comes first."""
    if not rollout.chart:
        return None if rollout.verdict else await _first_job(cluster, state, rollout, state.workload)
    found = [
        job._replace(cron_job=str(each.key))
        for each in awaited_cron_jobs(rollout, state.workload)
        if (job := await _first_job(cluster, state, rollout, each))
    ]
    return max(found, key=lambda each: bool(each.failure), default=None)


async def _first_job(
    cluster: Cluster, state: WorkloadState, rollout: Rollout, cron_job: Workload
) -> Job | None:
    status, since = cron_job.status, rollout.finished or rollout.started
    run = status.last_run if status.last_run and status.last_run.started > since else None
    # A group may wait for a Job that someone makes by hand, which no CronJob's status has.
    if not (
        run or status.active_jobs or cron_job.has_unlisted_jobs or (rollout.group and cron_job.runs_jobs)
    ):
        return None
    try:
        jobs = await cluster.finished_jobs(cron_job)
    except ApiError as error:
        jobs = []
        state.warnings += [] if run else [f"overlapping Jobs can't be judged: {error}"]
    # A Job of an earlier try has the same images.
    began = rollout.started.replace(microsecond=0)
    for job in jobs:
        if job.finished >= began and _has_release(job, rollout, cron_job):
            return job
    # The Job is gone already, and the CronJob's status is all that is left.
    return run and Job(
        "by the CronJob's status", run.started, {}, "" if run.succeeded else "it didn't succeed"
    )


def _has_release(job: Job, rollout: Rollout, cron_job: Workload) -> bool:
    if rollout.chart:
        return all(is_same_image(job.images.get(each.name, ""), each.image) for each in cron_job.containers)
    return all(each.is_in_place(job.images.get(name, "")) for name, each in rollout.changes.items())
