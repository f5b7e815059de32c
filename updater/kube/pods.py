"""Reads the health of a pod or a Job, and whose it is."""

import contextlib
import json
from dataclasses import replace
from datetime import datetime

from updater.kube.resources import Object
from updater.model.image import parse_image, short_name
from updater.model.kinds import ARGO_ROLLOUT, bare_kind
from updater.model.pod import ContainerStatus, Job, Pod, Termination
from updater.model.text import excerpt
from updater.model.time import parse_instant
from updater.model.workload import Workload

_MAX_MESSAGE_LENGTH = 600
_IN_PLACE_UPDATE = "apps.kruise.io/inplace-update-state"
_REVISION_LABELS = ("controller-revision-hash", "pod-template-hash", "rollouts-pod-template-hash")


def controller_of(item: Object) -> Object:
    owners = item["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), {})


def condition(item: Object, name: str) -> Object:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return next((each for each in conditions if each.get("type") == name), {})


def instant(text: str | None) -> datetime | None:
    return parse_instant(text) if text else None


def belongs_to(pod: Object, workload: Workload) -> bool:
    """A selector alone would also match a neighbour's pods, and a canary's."""
    owner = controller_of(pod)
    if workload.custom:
        return owner.get("kind") != "Job" and (
            workload.custom.has_own_selector or _is_named_after(owner, workload)
        )
    if owner.get("kind") != "ReplicaSet":
        return owner.get("uid") == workload.uid
    suffix = "-" + (pod["metadata"].get("labels") or {}).get("pod-template-hash", "")
    return bool(owner["name"] == workload.name[: 253 - len(suffix)] + suffix)


def _is_named_after(owner: Object, workload: Workload) -> bool:
    """An operator may have any objects in between, and usually has its own object's name in theirs."""
    name = str(owner.get("name", workload.name))
    if workload.kind == ARGO_ROLLOUT and owner.get("kind") == "ReplicaSet":
        return name.rpartition("-")[0] == workload.name
    is_same_kind = owner.get("kind") == bare_kind(workload.kind)
    return name == workload.name if is_same_kind else workload.name in name


def read_pod(item: Object) -> Pod:
    metadata, spec, status = item["metadata"], item["spec"], item.get("status") or {}
    created, ready = parse_instant(metadata["creationTimestamp"]), condition(item, "Ready")
    scheduled, disruption = condition(item, "PodScheduled"), condition(item, "DisruptionTarget")
    unscheduled = scheduled if scheduled.get("status") == "False" else {}
    disruption = disruption if disruption.get("status") == "True" else {}
    reported = (status.get("initContainerStatuses") or []) + (status.get("containerStatuses") or [])
    by_name, labels = {each["name"]: each for each in reported}, metadata.get("labels") or {}
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        resource_version=metadata["resourceVersion"],
        created=created,
        ready=ready.get("status") == "True",
        since=instant(ready.get("lastTransitionTime")) or created,
        containers=tuple(
            _read_container(item, each, by_name.get(each["name"], {}), is_init=group == "initContainers")
            for group in ("initContainers", "containers")
            for each in spec.get(group) or ()
        ),
        revision=next(filter(None, map(labels.get, _REVISION_LABELS)), ""),
        has_volume=any("persistentVolumeClaim" in each for each in spec.get("volumes") or ()),
        terminating="deletionTimestamp" in metadata,
        unscheduled=excerpt(unscheduled.get("reason", "")),
        disruption=excerpt(disruption.get("reason", "")),
        message=message_of(unscheduled or disruption or ready),
    )


def with_declared_names(pod: Pod, workload: Workload) -> Pod | None:
    """For a custom kind, whose containers may be declared under other names. None if the pod has none of them."""
    containers, names = list(pod.containers), {each.name for each in workload.containers}
    for wanted in (each for each in workload.containers if not pod.image_of(each.name)):
        alike = (
            position
            for position, each in enumerate(containers)
            if each.name not in names and not each.runs_to_completion
            if short_name(each.image) == short_name(wanted.image)
        )
        if (position := next(alike, None)) is not None:
            containers[position] = replace(containers[position], name=wanted.name)
    return (
        replace(pod, containers=tuple(containers)) if any(each.name in names for each in containers) else None
    )


def read_job(item: Object) -> Job | None:
    """None until it has finished."""
    ends = (condition(item, name) for name in ("Complete", "Failed"))
    if (end := next((each for each in ends if each.get("status") == "True"), None)) is None:
        return None
    pod = item["spec"]["template"]["spec"]
    containers = (pod.get("initContainers") or []) + pod["containers"]
    return Job(
        item["metadata"]["name"],
        parse_instant(end.get("lastTransitionTime") or item["metadata"]["creationTimestamp"]),
        {each["name"]: each.get("image", "") for each in containers},
        message_of(end) or "no reason given" if end["type"] == "Failed" else "",
    )


def repositories_pulled(pod: Pod) -> set[str]:
    """By `imageID`, since a pod's spec may name an image that it never got."""
    images = (parse_image(each.image_id.rpartition("://")[2]) for each in pod.containers)
    return {each.full_repository for each in images if each and each.digest}


def has_finished(item: Object) -> bool:
    """Evicted and completed pods linger after they were replaced, and say nothing of the workload."""
    return (item.get("status") or {}).get("phase") in {"Succeeded", "Failed"}


def message_of(item: Object) -> str:
    """The message of a condition, an Event or a container's state, cut to a length that suits a record."""
    return excerpt(item.get("message") or item.get("reason") or "", _MAX_MESSAGE_LENGTH).removesuffix(".")


def _read_container(pod: Object, spec: Object, status: Object, *, is_init: bool) -> ContainerStatus:
    state = status.get("state") or {}
    waiting = state.get("waiting") or {}
    container = ContainerStatus(
        name=spec["name"],
        image=spec.get("image", ""),
        image_id=status.get("imageID") or "",
        runs_to_completion=is_init and spec.get("restartPolicy") != "Always",
        ready=bool(status.get("ready")),
        restarts=status.get("restartCount", 0),
        running="running" in state,
        started=instant((state.get("running") or {}).get("startedAt")),
        waiting=excerpt(waiting.get("reason", "")),
        message=message_of(waiting) if waiting.get("message") else "",
        terminated=_read_termination(state),
        last_terminated=_read_termination(status.get("lastState") or {}),
        resized=_last_resize(pod, spec, is_init=is_init) if "resizePolicy" in spec else None,
        falls_back_to_logs=spec.get("terminationMessagePolicy") == "FallbackToLogsOnError",
    )
    end = container.terminated or container.last_terminated
    if end and end.started and (updated := _updated_in_place(pod, spec["name"])) and end.started <= updated:
        # Those exits were the previous image's.
        return replace(container, restarts=0, terminated=None, last_terminated=None)
    return container


def _updated_in_place(pod: Object, container: str) -> datetime | None:
    """When OpenKruise last gave the container another image, and kept its pod."""
    if text := (pod["metadata"].get("annotations") or {}).get(_IN_PLACE_UPDATE):
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            state = json.loads(text)
            return instant(state["updateTimestamp"]) if container in state["lastContainerStatuses"] else None
    return None


def _last_resize(pod: Object, spec: Object, *, is_init: bool) -> datetime | None:
    """A container's status doesn't say why it was stopped, but `managedFields` has each write to `pods/resize`."""
    group, name = "f:initContainers" if is_init else "f:containers", f'k:{{"name":"{spec["name"]}"}}'
    policies = spec["resizePolicy"]
    restarts_for = {
        f"f:{each['resourceName']}" for each in policies if each["restartPolicy"] == "RestartContainer"
    }
    times = []
    for entry in pod["metadata"].get("managedFields") or ():
        if entry.get("subresource") == "resize":
            resources = (
                entry["fieldsV1"].get("f:spec", {}).get(group, {}).get(name, {}).get("f:resources", {})
            )
            times += [entry["time"] for each in resources.values() if restarts_for & each.keys()]
    return instant(max(times, default=None))


def _read_termination(state: Object) -> Termination | None:
    if (end := state.get("terminated")) is None:
        return None
    code = end.get("exitCode", 0)
    reason = excerpt(end.get("reason") or ("Error" if code else "Completed"))
    started, finished = instant(end.get("startedAt")), instant(end.get("finishedAt"))
    return Termination(reason, code, started, finished, message_of(end) if end.get("message") else "")
