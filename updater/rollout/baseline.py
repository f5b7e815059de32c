"""Reads how a workload is doing before an update, for the verdict and for the rollback."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.ledger.progress import ChartBaseline
from updater.ledger.rollouts import Rollout
from updater.model.image import digest_of, is_same_image
from updater.model.pod import Pod
from updater.model.workload import Workload
from updater.rollout.cron_jobs import may_have_jobs
from updater.rollout.diagnosis import fails_to_start, find_earlier_fault
from updater.rollout.other_controllers import with_controller_baseline

_MIN_START_UP = timedelta(minutes=5)


async def with_baseline(cluster: Cluster, workload: Workload, rollout: Rollout, now: datetime) -> Rollout:
    """Adds to each change what its container ran, and how it was failing. See `Change`."""
    rollout = with_controller_baseline(rollout, workload)
    if workload.custom and workload.custom.version and not rollout.updated_containers(workload):
        version = {"previous_version": workload.custom.version}
        rollout = rollout.replace(
            changes={name: each.replace(**version) for name, each in rollout.changes.items()}
        )
    patience = max(timedelta(seconds=rollout.settings.timeout), _MIN_START_UP)
    if workload.release:
        # A person's merge may be deployed before we hear of it. Its proposal has the baseline then.
        if rollout.is_in_place(workload):
            return rollout
        baseline = _of_chart(workload, await cluster.pods(workload), now, patience)
        ran = (each for each in workload.pod_owners if each.status.active_jobs or each.status.last_run)
        jobs = {str(each.key): fault for each in ran if (fault := await _last_job_failure(cluster, each))}
        return rollout.replace(baseline=baseline.replace(faults=baseline.faults | jobs))
    if may_have_jobs(workload):
        fault = "" if rollout.updated_containers(workload) else await _last_job_failure(cluster, workload)
        changes = {name: each.replace(earlier_fault=fault) for name, each in rollout.changes.items()}
        return rollout.replace(changes=changes)
    if not workload.status.wanted:
        return rollout
    # A person's merge may be deployed before we hear of it, and a pod on the release says nothing of what came before.
    pods = [
        pod
        for pod in await cluster.pods(workload)
        if not any(each.is_in_place(pod.image_of(name)) for name, each in rollout.changes.items())
    ]
    everything, changes = [each.name for each in workload.containers], {}
    for name, change in rollout.changes.items():
        # An init container is blamed for the faults of those after it, so their earlier faults count too.
        suspects = everything if workload.runs_to_completion(name) else [name]
        changes[name] = change.replace(
            previous_digest=_running_digest(pods, name, change.previous),
            earlier_fault=find_earlier_fault(pods, suspects, now, patience),
            could_not_start=any(
                each.name == name and fails_to_start(each) for pod in pods for each in pod.containers
            ),
        )
    return rollout.replace(changes=changes)


def _of_chart(release: Workload, pods: Sequence[Pod], now: datetime, patience: timedelta) -> ChartBaseline:
    faults = {}
    for pod in pods:
        fault = find_earlier_fault([pod], [each.name for each in pod.containers], now, patience)
        if fault := fault or (
            pod.fault * (now - pod.since > patience) and f"pod {pod.name} is in {pod.fault}"
        ):
            faults[pod.workload] = fault
    unhealthy = (
        each
        for each in release.pod_owners
        if each.status.unfinished
        or str(each.key) in faults
        or (each.status.controller and each.status.controller.failure)
    )
    return ChartBaseline(
        revisions=tuple(sorted({pod.revision for pod in pods})),
        faults=faults,
        unhealthy={str(each.key): each.generation for each in unhealthy},
    )


def _running_digest(pods: Sequence[Pod], container: str, image: str) -> str:
    """The digest that most of the ready pods run, for an image that isn't pinned."""
    for candidates in () if digest_of(image) else ([pod for pod in pods if pod.ready], pods):
        counts = Counter(
            each.running_digest
            for pod in sorted(candidates, key=lambda pod: pod.created)
            for each in pod.containers
            if each.name == container
            and each.running_digest
            and is_same_image(each.image.partition("@")[0], image)
        )
        if counts:
            return counts.most_common(1)[0][0]
    return ""


async def _last_job_failure(cluster: Cluster, cron_job: Workload) -> str:
    if run := cron_job.status.last_run:
        return "" if run.succeeded else "its last Job failed"
    # An install whose RBAC is from an earlier chart may not list Jobs.
    with contextlib.suppress(ApiError):
        for job in (await cluster.finished_jobs(cron_job))[-1:]:
            return job.failure and f"Job {job.name} failed: {job.failure}"
    return ""
