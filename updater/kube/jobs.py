"""Makes a Job from a CronJob, as `kubectl create job --from` does, and reads how it is doing."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from updater.kube.pods import condition, read_job, read_pod
from updater.kube.resources import Object
from updater.model.image import repository_of
from updater.model.pod import JobRepositories, JobStatus, Pod
from updater.model.time import parse_instant

_DEFAULT_DEADLINE_SECONDS = 1800
_KEPT_SECONDS = 24 * 3600
# By these, Argo CD, Flux and Helm know their own objects.
_DEPLOYERS_KEYS = (
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/",
    "kustomize.toolkit.fluxcd.io/",
    "helm.toolkit.fluxcd.io/",
    "helm.sh/",
    "meta.helm.sh/",
)
_LABELS = {"app.kubernetes.io/managed-by": "kube-image-updater"}
# Argo CD may be set to track any label, so it is also told to leave the Job alone.
_ANNOTATIONS = {
    "cronjob.kubernetes.io/instantiate": "manual",
    "argocd.argoproj.io/sync-options": "Prune=false",
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def job_manifest(
    cron_job: Object, name: str, images: Mapping[str, str], env: Mapping[str, str], timeout: float | None
) -> Object:
    """`images` are by repository. The Job has no owner, or the CronJob would count it as its own run."""
    template = copy.deepcopy(cron_job["spec"]["jobTemplate"])
    spec, metadata = template["spec"], template.get("metadata") or {}
    for container in _containers(spec):
        container["image"] = images.get(repository_of(container["image"]), container["image"])
        # Ours come first, so that the template's own can refer to them.
        own = [each for each in container.get("env") or () if each["name"] not in env]
        container["env"] = [*({"name": key, "value": each} for key, each in env.items()), *own]
    deadline = timeout or spec.get("activeDeadlineSeconds") or _DEFAULT_DEADLINE_SECONDS
    spec |= {"activeDeadlineSeconds": int(deadline), "ttlSecondsAfterFinished": _KEPT_SECONDS}
    labels, annotations = (_untracked(metadata.get(each) or {}) for each in ("labels", "annotations"))
    return {
        "metadata": {"name": name, "labels": labels | _LABELS, "annotations": annotations | _ANNOTATIONS},
        "spec": spec,
    }


def repositories_in(cron_job: Object) -> JobRepositories:
    containers = _containers(cron_job["spec"]["jobTemplate"]["spec"])
    main = (each for each in containers if each.get("restartPolicy") != "Always")
    return JobRepositories(
        *({repository_of(each["image"]) for each in group} for group in (containers, main))
    )


def read_job_status(job: Object, pods: Sequence[Object]) -> JobStatus:
    spec, created = job["spec"], parse_instant(job["metadata"]["creationTimestamp"])
    pod = spec["template"]["spec"]
    seconds = spec.get("activeDeadlineSeconds", 0) + pod.get("terminationGracePeriodSeconds", 0)
    return JobStatus(
        pods=sorted(map(_read_pod, pods), key=lambda each: (each.created, each.name), reverse=True),
        ended=read_job(job),
        exceeded_deadline=condition(job, "Failed").get("reason") == "DeadlineExceeded",
        deadline=created + timedelta(seconds=seconds),
        restarts_in_place=pod.get("restartPolicy") == "OnFailure",
    )


def _read_pod(item: Object) -> Pod:
    """In a Job's pod, only a sidecar isn't meant to end."""
    pod, main = read_pod(item), {each["name"] for each in item["spec"]["containers"]}
    containers = (
        replace(each, runs_to_completion=True) if each.name in main else each for each in pod.containers
    )
    return replace(pod, containers=tuple(containers))


def _containers(job_spec: Object) -> list[Object]:
    pod = job_spec["template"]["spec"]
    return [*(pod.get("initContainers") or ()), *pod["containers"]]


def _untracked(metadata: Object) -> Object:
    return {key: each for key, each in metadata.items() if not key.startswith(_DEPLOYERS_KEYS)}
