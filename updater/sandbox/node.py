"""Stands in for the scheduler and the kubelet: binds pods, writes their status, and finishes their deletion."""

import asyncio
import contextlib
import threading
import zlib
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Self

from updater.kube.api import Api, ConflictError
from updater.kube.informer import Informer, Name, name_of
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.pods import condition
from updater.kube.queue import WorkQueue
from updater.kube.resources import NODES, PODS, Object, Resource
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.time import format_instant, system_clock
from updater.sandbox.pod_status import CRASH_CYCLES, container_status, job_container_status, terminated
from updater.sandbox.registry import LocalRegistry

FAULT_ANNOTATION = "sandbox/fault"
"""Gives one pod a fault, whatever its image. With `NodeLost` it turns unready, and its containers stay ready.

With `None` it is healthy."""
MESSAGE_ANNOTATION = "sandbox/message"
"""The termination message of a Job's pod."""
RESTART_ANNOTATION = "sandbox/restart"
"""`CONTAINER=EXIT_CODE` restarts a container so fast that only `restartCount` and `lastState` change."""

_BINDINGS = Resource("v1", "bindings", "Binding")
_NODE_NAMES = ("node-a", "node-b")
_NO_ROOM = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/2 nodes are available: 2 Insufficient memory.",
}


class SimulatedNodes:
    """Runs in a thread of its own. A pod is ready at once, unless the registry has a fault for one of its images.

    A Job's pod succeeds at once, or fails if it has a fault. With `NeverReady` it runs for as long as that lasts.
    """

    def __init__(self, kubeconfig: Path, registry: LocalRegistry, namespace_prefix: str = "") -> None:
        self._kubeconfig = kubeconfig
        self._registry = registry
        self._namespace_prefix = namespace_prefix
        self._started: dict[str, tuple[datetime, dict[str, str]]] = {}
        """By pod UID: when its containers started, and the digests that it pulled."""
        self._reported: dict[str, Object] = {}
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    async def _run(self) -> None:
        login = await Login.find(KubeconfigFlags(self._kubeconfig))
        async with Api(login) as api, asyncio.TaskGroup() as tasks:
            for name in _NODE_NAMES:
                with contextlib.suppress(ConflictError):
                    await api.create(NODES, None, {"metadata": {"name": name}})
            pods = Informer(api, PODS, None, self._own_pod)

            async def sync(name: Name) -> None:
                try:
                    if name in pods.items and await self._sync_pod(api, pods.items[name]):
                        queue.add_after(name, 0.2)
                except CheckError:
                    queue.add_after(name, 0.2)

            queue = WorkQueue(sync, 8)
            watching = pods.run(lambda old, new: queue.add(name_of(new or old or {})), lambda _error: None)
            running = [tasks.create_task(queue.run()), tasks.create_task(watching)]
            while not self._stop.is_set():  # noqa: ASYNC110 - the event is another thread's
                await asyncio.sleep(0.1)
            for task in running:
                task.cancel()

    def _own_pod(self, pod: Object) -> Object | None:
        return pod if name_of(pod)[0].startswith(self._namespace_prefix) else None

    async def _sync_pod(self, api: Api, pod: Object) -> bool:
        """Returns whether the pod will change again by itself."""
        (namespace, name), uid = name_of(pod), pod["metadata"]["uid"]
        if "deletionTimestamp" in pod["metadata"]:
            await api.delete(PODS, namespace, name, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})
            self._started.pop(uid, None)
            self._reported.pop(uid, None)
            return False
        if pod["status"].get("phase") in {"Succeeded", "Failed"}:
            return False
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        now = system_clock()
        if pod["spec"].get("nodeName"):
            started, digests = self._started.setdefault(uid, (now, self._pull(containers)))
            faults = {each: self._fault(pod, digest) for each, digest in digests.items()}
            status = _status(pod, started, now, digests, faults)
            will_change = any(each in CRASH_CYCLES for each in faults.values())
        elif any(self._fault(pod, digest) == "Unschedulable" for digest in self._pull(containers).values()):
            status, will_change = {"conditions": [_NO_ROOM]}, True
        else:
            node = {"kind": "Node", "name": _node_for(pod)}
            await api.create(_BINDINGS, namespace, {"metadata": {"name": name, "uid": uid}, "target": node})
            return False
        if self._reported.get(uid) != status:
            body = {"metadata": {"uid": uid}, "status": _with_transition_times(pod, status, now)}
            await api.patch(PODS, namespace, name, body, subresource="status")
            self._reported[uid] = status
        return will_change

    def _pull(self, containers: list[Object]) -> dict[str, str]:
        """The digest of each container's image, by what its tag names now."""
        digests = dict.fromkeys((each["name"] for each in containers), "")
        for each in containers:
            with contextlib.suppress(ValueError, KeyError):
                image = ImageRef.parse(each["image"])
                digest = image.digest or self._registry.digests[image.path, image.effective_tag]
                digests[each["name"]] = digest
        return digests

    def _fault(self, pod: Object, digest: str) -> str | None:
        own: str | None = pod["metadata"].get("annotations", {}).get(FAULT_ANNOTATION)
        return None if own == "None" else own or self._registry.faults.get(digest)


def _node_for(pod: Object) -> str:
    """A DaemonSet's pod names its node in its affinity."""
    with contextlib.suppress(LookupError):
        required = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        return str(required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])
    return _NODE_NAMES[0]


def _status(
    pod: Object,
    started: datetime,
    now: datetime,
    digests: Mapping[str, str],
    faults: Mapping[str, str | None],
) -> Object:
    annotations = pod["metadata"].get("annotations", {})
    restarted, _, code = annotations.get(RESTART_ANNOTATION, "").partition("=")
    groups: dict[str, list[Object]] = {"initContainerStatuses": [], "containerStatuses": []}
    for group, in_spec in zip(groups, ("initContainers", "containers"), strict=True):
        for each in pod["spec"].get(in_spec, []):
            name, image = each["name"], each["image"]
            ends = in_spec == "initContainers" and each.get("restartPolicy") != "Always"
            image_id = digests[name] and f"{image.partition('@')[0].rpartition(':')[0]}@{digests[name]}"
            status = {"name": name, "image": image, "imageID": image_id}
            if _is_of_a_job(pod):
                status |= job_container_status(faults[name], started, annotations.get(MESSAGE_ANNOTATION, ""))
            else:
                status |= container_status(faults[name], started, now, runs_to_completion=ends)
            if name == restarted:
                reason = "Error" if int(code) else "Completed"
                status |= {"restartCount": 1, "lastState": terminated(reason, int(code), started, started)}
            groups[group].append(status)
    is_ready = all(each["ready"] for statuses in groups.values() for each in statuses)
    address = "10.{}.{}.{}".format(*zlib.crc32(pod["metadata"]["uid"].encode()).to_bytes(4))
    return groups | {
        "phase": _phase(pod, faults),
        "podIP": address,
        "podIPs": [{"ip": address}],
        "conditions": [{"type": "Ready", "status": str(is_ready and "NodeLost" not in faults.values())}],
    }


def _is_of_a_job(pod: Object) -> bool:
    return any(each["kind"] == "Job" for each in pod["metadata"].get("ownerReferences", ()))


def _phase(pod: Object, faults: Mapping[str, str | None]) -> str:
    if "ImagePullBackOff" in faults.values():
        return "Pending"
    if not _is_of_a_job(pod) or "NeverReady" in faults.values():
        return "Running"
    return "Failed" if any(faults.values()) else "Succeeded"


def _with_transition_times(pod: Object, status: Object, now: datetime) -> Object:
    def timed(new: Object) -> Object:
        old = condition(pod, new["type"])
        is_same = old.get("status") == new["status"]
        return new | {"lastTransitionTime": old["lastTransitionTime"] if is_same else format_instant(now)}

    return status | {"conditions": list(map(timed, status["conditions"]))}
