"""Reads from a rollout's pods what is wrong, and whether the release is to blame. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from updater.ledger.rollouts import Rollout
from updater.model.kinds import is_custom
from updater.model.pod import ContainerStatus, Pod
from updater.model.workload import Status

_NEVER_STARTS = {"InvalidImageName", "StartError", "ContainerCannotRun"}
_CONFIG_ERROR = "CreateContainerConfigError"
_PULL_ERRORS = {"ErrImagePull", "ImagePullBackOff"}
# The kubelet passes on the runtime's errors as text alone. containerd reports a binary for another processor as an
# ordinary exit, so there only a manifest without the node's platform fails at once.
_IMAGE_DEFECTS = (
    "no match for platform",
    "no matching manifest",
    "no image found in",
    "exec format error",
    "executable file not found",
    "no command specified",
    "image will run as root",
    "image has non-numeric user",
)
_REGISTRY_OUTAGES = (
    "too many requests",
    "toomanyrequests",
    "qps exceeded",
    "connection refused",
    "connection reset",
    "timeout",
    "deadline exceeded",
    "no such host",
    "no space left",
    "internal server error",
    "bad gateway",
    "service unavailable",
)
# Timestamps have whole seconds, and a pod's first `Ready: False` may come just after its container's start.
_TIMESTAMP_SLACK = timedelta(seconds=2)
_STATUS_DELAY = timedelta(seconds=10)


class Diagnosis(NamedTuple):
    text: str
    container: str = ""
    """The updated container that is to blame. Empty if the release isn't."""
    is_image_defect: bool = False
    """The container can't start at all, so an earlier crash loop doesn't excuse it."""
    starting_since: datetime | None = None
    """Set if the container runs, and may only need more time."""
    workload: str = ""
    """Whose pod it is, among those of a chart."""


def updated_pods(rollout: Rollout, pods: Sequence[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.terminating and is_updated(rollout, pod)]


def is_updated(rollout: Rollout, pod: Pod) -> bool:
    """A chart may change anything in a pod, so there it goes by the pod's revision."""
    if rollout.chart:
        return pod.revision not in rollout.baseline.revisions
    # An operator may run each image in pods of its own.
    names = [name for name in rollout.changes if pod.image_of(name) or not is_custom(rollout.key.kind)]
    return bool(names) and all(rollout.changes[name].is_in_place(pod.image_of(name)) for name in names)


def updated_containers(rollout: Rollout, pod: Pod) -> list[ContainerStatus]:
    return [each for each in pod.containers if each.name in rollout.changes or rollout.chart]


def count_exits(rollout: Rollout, pod: Pod) -> int:
    return sum(each.exits for each in updated_containers(rollout, pod) if not each.runs_to_completion)


def short_uid(pod: Pod) -> str:
    return pod.uid[:8]


def find_crash(rollout: Rollout, pods: Sequence[Pod]) -> Diagnosis | None:
    """What fails a rollout at once. `pods` are the updated ones."""
    # A workload that was failing already must not hide what the chart does to another.
    for pod in sorted(pods, key=lambda each: each.workload in rollout.baseline.faults):
        if not pod.disruption and (crash := _crash_in(rollout, pod)):
            return crash._replace(workload=pod.workload)
    return None


def _crash_in(rollout: Rollout, pod: Pod) -> Diagnosis | None:
    # The pod's exits are counted together, so the latest crash is the one to name.
    for container in sorted(updated_containers(rollout, pod), key=_crashed_at, reverse=True):
        if _can_never_start(container):
            return Diagnosis(
                describe_container(pod, container, " and can never start"),
                container.name,
                is_image_defect=True,
            )
        if _crashed_after_ready(rollout, pod, container):
            return Diagnosis(describe_container(pod, container, " after it had been ready"), container.name)
        if container.restarts >= rollout.settings.max_restarts and (container.crash or container.fault):
            return Diagnosis(describe_container(pod, container), container.name)
    return None


def find_crash_loop(rollout: Rollout, pods: Sequence[Pod], now: datetime) -> Diagnosis | None:
    for pod in pods:
        for container in (each for each in updated_containers(rollout, pod) if each.is_crash_looping(now)):
            return Diagnosis(describe_container(pod, container), container.name, workload=pod.workload)
    return None


def has_run(rollout: Rollout, pods: Sequence[Pod]) -> bool:
    """Whether a process of the release has started, even in a pod that is on its way out."""
    return any(
        pod.ready or (each.has_run and not _never_started(each))
        for pod in pods
        for each in updated_containers(rollout, pod)
        if (is_updated(rollout, pod) if rollout.chart else rollout.changes[each.name].is_in_place(each.image))
    )


def pull_errors(rollout: Rollout, pods: Sequence[Pod]) -> dict[str, str]:
    containers = (each for pod in pods for each in updated_containers(rollout, pod))
    return {each.name: each.message for each in containers if each.waiting == "ErrImagePull" and each.message}


def hides_pull_error(container: ContainerStatus) -> bool:
    """From 1.32 on, the message goes on with `ErrImagePull` and the cause."""
    return container.waiting == "ImagePullBackOff" and "ErrImagePull" not in container.message


def with_pull_errors(pod: Pod, errors: Mapping[str, str]) -> Pod:
    containers = tuple(
        replace(each, message=errors[each.name]) if each.name in errors and hides_pull_error(each) else each
        for each in pod.containers
    )
    return replace(pod, containers=containers)


def why_stuck(rollout: Rollout, status: Status, pods: Sequence[Pod], create_failure: str) -> Diagnosis:
    """Why a rollout makes no progress. A fault of the release comes before any other."""
    unready = (pod for pod in updated_pods(rollout, pods) if not pod.ready)
    if found := [_why_unready(rollout, pod)._replace(workload=pod.workload) for pod in unready]:
        failing = rollout.baseline.faults
        return min(
            found,
            key=lambda each: (
                not each.container,
                each.workload in failing,
                each.starting_since is not None,
                each.text,
            ),
        )
    return Diagnosis(why_unhealthy(status, pods, create_failure))


def why_unhealthy(status: Status, pods: Sequence[Pod], create_failure: str) -> str:
    """The same, without asking who is to blame."""
    if failure := status.replica_failure or create_failure:
        return f"a pod can't be created: {failure}"
    pod = min(
        (each for each in pods if not each.ready), key=lambda each: (not each.fault, each.name), default=None
    )
    if pod is None:
        return status.unfinished
    faulty = next((each for each in pod.containers if each.fault), None)
    return (
        describe_container(pod, faulty) if faulty else cluster_problem(pod) or f"pod {pod.name} is not ready"
    )


def find_earlier_fault(
    pods: Sequence[Pod], containers: Sequence[str], now: datetime, patience: timedelta
) -> str:
    """How one of the containers fails before an update. One that has been unready for under `patience` is starting."""
    for pod in (each for each in pods if not each.terminating):
        for container in (each for each in pod.containers if each.name in containers):
            is_stuck = container.running and not container.ready and now - pod.since > patience
            if container.is_crash_looping(now) or is_stuck or fails_to_start(container):
                return describe_container(pod, container)
    return ""


def fails_to_start(container: ContainerStatus) -> bool:
    return container.waiting in _PULL_ERRORS or _can_never_start(container)


def is_image_at_fault(container: ContainerStatus) -> bool:
    """For a container that hasn't started."""
    return _can_never_start(container) or _is_pull_refused(container)


def _is_pull_refused(container: ContainerStatus) -> bool:
    message = container.message.replace(container.image, "").lower()
    return container.waiting in _PULL_ERRORS and not any(each in message for each in _REGISTRY_OUTAGES)


def _crashed_at(container: ContainerStatus) -> float:
    return crash.finished.timestamp() if (crash := container.crash) and crash.finished else 0


def _never_started(container: ContainerStatus) -> bool:
    """The kubelet counts a failure to start as an exit. Only the last is known, so the others need a lasting cause."""
    crash = None if container.running else container.crash
    if crash is None or not _can_never_start(container):
        return False
    is_lasting = any(
        each in f"{crash.message} {container.message}" for each in (*_IMAGE_DEFECTS, "no such file")
    )
    return (crash.reason in _NEVER_STARTS or "exec format error" in crash.message) and (
        is_lasting or not container.restarts
    )


def _can_never_start(container: ContainerStatus) -> bool:
    crash = None if container.running else container.crash
    if crash and (crash.reason in _NEVER_STARTS or "exec format error" in crash.message):
        return True
    return container.waiting in _NEVER_STARTS or any(each in container.message for each in _IMAGE_DEFECTS)


def _crashed_after_ready(rollout: Rollout, pod: Pod, container: ContainerStatus) -> bool:
    if (crash := container.crash) is None or container.runs_to_completion:
        return False
    if (exits_when_ready := rollout.clocks.ready_pods.get(short_uid(pod))) is not None:
        return count_exits(rollout, pod) > exits_when_ready
    # We never saw it ready, but the time of its `Ready` condition may show that it was.
    if pod.ready:
        return crash.finished is not None and pod.since < crash.finished
    if container.ready or not crash.started or not crash.finished:
        return False
    # If it turned unready long after the crash, something else did that, such as a lost node.
    return crash.started + _TIMESTAMP_SLACK < pod.since <= crash.finished + _STATUS_DELAY


def _why_unready(rollout: Rollout, pod: Pod) -> Diagnosis:
    if problem := cluster_problem(pod):
        return Diagnosis(problem)
    updated = updated_containers(rollout, pod)
    unready = [each for each in pod.containers if not each.ready]
    # Containers wait for those before them, so the one that shows a fault is the cause.
    culprit = min(
        unready, key=lambda each: (not (each.fault or each.crash), not each.running, each not in updated)
    )
    text = describe_container(pod, culprit)
    if not culprit.has_run:
        cant_pull = culprit in updated and _is_pull_refused(culprit)
        # A chart, unlike an image, also says which Secrets and ConfigMaps a container needs.
        is_misconfigured = rollout.chart and culprit.waiting == _CONFIG_ERROR
        return Diagnosis(
            text, culprit.name if cant_pull or is_misconfigured else "", is_image_defect=cant_pull
        )
    # An updated init container may have prepared something that breaks a later container.
    earlier = pod.containers[: pod.containers.index(culprit)]
    suspects = [each for each in updated if each is culprit or (each.runs_to_completion and each in earlier)]
    if not suspects:
        return Diagnosis(f"{text}; this update didn't change that container")
    is_starting = not culprit.crash and short_uid(pod) not in rollout.clocks.ready_pods
    return Diagnosis(text, suspects[-1].name, starting_since=culprit.started if is_starting else None)


def cluster_problem(pod: Pod) -> str:
    """Why a pod is unready, if none of its containers is the cause."""
    detail = f": {pod.message}" if pod.message else ""
    if pod.unscheduled:
        return f"pod {pod.name} is {pod.unscheduled}{detail}"
    if pod.disruption:
        return f"pod {pod.name} is being evicted ({pod.disruption}){detail}"
    if all(
        each.ready or (each.runs_to_completion and each.terminated and not each.crash)
        for each in pod.containers
    ):
        return f"pod {pod.name} is not ready although its containers are, so its node may be lost{detail}"
    return ""


def describe_container(pod: Pod, container: ContainerStatus, when: str = "") -> str:
    subject = f"container {container.name} of pod {pod.name}"
    if crash := container.crash:
        restarts = f", {container.restarts} restart{'s' * (container.restarts != 1)}" * bool(
            container.restarts
        )
        now = f", now in {container.waiting}" if container.waiting else ""
        return f"{subject} terminated with {crash.reason} (exit code {crash.exit_code}){when}{restarts}{now}"
    if container.waiting:
        return f"{subject} is in {container.waiting}{when}" + (
            f": {container.message}" if container.message else ""
        )
    if not container.has_run:
        return f"{subject} has not started"
    was_ready = container.started is not None and pod.since > container.started + _TIMESTAMP_SLACK
    return f"{subject} is no longer ready" if was_ready else f"{subject} never became ready"
