"""What is particular to the verdict on a chart, whose workloads are judged as one. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from updater.kube.kinds.built_in import CRON_JOB
from updater.ledger.rollouts import Rollout
from updater.model.image import is_same_image
from updater.model.measurement import Measurement
from updater.model.pod import Pod
from updater.model.workload import Workload
from updater.rollout.diagnosis import has_run, updated_pods


def without_earlier_faults(rollout: Rollout, workload: Workload) -> Workload:
    """Leaves out each workload that was unhealthy before, and that the chart hasn't changed."""
    if (release := workload.release) is None or not rollout.baseline.unhealthy:
        return workload
    counted = (
        each for each in release.workloads if rollout.baseline.unhealthy.get(str(each.key)) != each.generation
    )
    judged = replace(release, workloads=tuple(counted))
    return replace(workload, release=judged, status=judged.status)


def with_new_images(rollout: Rollout, workload: Workload) -> list[Workload]:
    """The chart's workloads that have an image which its new version brought."""
    brought = [each.image for each in rollout.chart.images] if rollout.chart else []
    return [
        owner
        for owner in workload.pod_owners
        if any(is_same_image(each.image, one) for each in owner.containers for one in brought)
    ]


def awaited_cron_jobs(rollout: Rollout, workload: Workload) -> list[Workload]:
    """Those whose first Job on the new version is still to be judged."""
    owners = with_new_images(rollout, workload) if rollout.verdict in {"", "passed"} else []
    return [
        each
        for each in owners
        if each.kind == CRON_JOB.name and str(each.key) not in rollout.passed_cron_jobs
    ]


def waiting_for_a_person(workload: Workload) -> str:
    """Which of a chart's workloads has pods that don't run it yet, and won't by themselves."""
    waiting = (each for each in workload.pod_owners if workload.release and each.waits_for_a_person)
    return next(
        (
            f"{each.key} {'is paused' if each.paused else 'waits for its pods to be deleted'}"
            for each in waiting
        ),
        "",
    )


def has_served(rollout: Rollout, workload: Workload, pods: Sequence[Pod]) -> bool:
    """Whether each of a chart's workloads that is stuck has a ready pod of the new version."""
    serving = {pod.workload for pod in updated_pods(rollout, pods) if pod.ready}
    return all(str(each.key) in serving for each in workload.pod_owners if each.status.unfinished)


def unchanged_pods(rollout: Rollout, pods: Sequence[Pod]) -> list[Pod]:
    """Those that were healthy. A chart can break them too, such as through a ConfigMap or a role."""
    before = rollout.baseline
    return [
        pod
        for pod in pods
        if pod.revision in before.revisions and pod.workload not in before.unhealthy and not pod.terminating
    ]


def with_volumes(rollout: Rollout, workload: Workload, pods: Sequence[Pod]) -> Rollout:
    """Notes that a workload with a volume has run the release."""
    settings = rollout.settings
    if settings.no_rollback or settings.always_rolls_back:
        return rollout
    with_volume = {str(each.key) for each in workload.pod_owners if each.pod.claims}
    if not has_run(rollout, [pod for pod in pods if pod.workload in with_volume]):
        return rollout
    return rollout.replace(settings=settings.replace(no_rollback="volume"), has_run=True)


def worst_of(measurements: Sequence[Measurement]) -> Measurement:
    """Of one check on each workload. A pass comes before no data, since not every workload has every metric."""
    return max(
        measurements, key=lambda each: (each.result == "breach", each.is_outage, each.result == "pass")
    )
