"""Says when the pods of a rollout need another look. A restart may change nothing in its workload's status.

A few rollouts are each reconciled every two seconds. With many, that would load the API server. So their namespaces'
pods are watched, a change queues its workload, and the timer slows down. Verdicts never rest on the watch: a
reconcile lists the pods for itself.

With the watch, a crash shows within about a second. The end of a soak, a timeout or a check may be up to 20 seconds
late, and so may a crash if the watch's connection dies silently.
"""

import asyncio
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from time import monotonic
from typing import NamedTuple

from updater.kube.api import Api
from updater.kube.informer import Informer
from updater.kube.pods import controller_of
from updater.kube.resources import PODS, Object
from updater.model.errors import CheckError
from updater.model.workload import CANARY_LABEL, Key, Workload
from updater.report.reporter import Reporter
from updater.rollout.controller import POD_CHECK_INTERVAL

_RECONCILES_PER_SECOND = 25
_SHORTEST = POD_CHECK_INTERVAL.total_seconds()
_INTERVALS = (_SHORTEST, 5, 10, 20)
_DEBOUNCE_SECONDS = 1
# Each takes a connection. The namespaces beyond these keep the short timer.
_MAX_WATCHES = 128
# A ReplicaSet's name is cut to make room for its hash.
_NAME_PREFIX = 200


class _PodVersion(NamedTuple):
    owner: str
    """The UID of its workload, or the start of its Deployment's name."""
    resource_version: str


class _NamespaceWatch:
    """Reports the owners of the pods that have changed, at most once a second."""

    def __init__(
        self, api: Api, namespace: str, reporter: Reporter, on_change: Callable[[set[str] | None], None]
    ) -> None:
        """`on_change` gets None when the watch fails, since any pod may then change unseen."""
        self.is_healthy = False
        self._topic, self._reporter, self._on_change = (PODS, namespace), reporter, on_change
        self._changed: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(
            self._run(Informer(api, PODS, namespace, _version_of, metadata=True))
        )

    def cancel(self) -> None:
        self._task.cancel()
        self._reporter.forget_problem(self._topic)
        if self._timer:
            self._timer.cancel()

    async def _run(self, informer: Informer[_PodVersion]) -> None:
        try:
            await informer.run(self._note_change, self._note_health)
        except Exception as error:  # noqa: BLE001 - the timer takes over
            self._note_health(CheckError(self._reporter.bug(error)))

    def _note_change(self, old: _PodVersion | None, new: _PodVersion | None) -> None:
        self._changed.update(each.owner for each in (old, new) if each)
        self._timer = self._timer or asyncio.get_running_loop().call_later(
            _DEBOUNCE_SECONDS, self._report_changes
        )

    def _report_changes(self) -> None:
        changed, self._changed, self._timer = self._changed, set(), None
        self._on_change(changed)

    def _note_health(self, error: CheckError | None) -> None:
        was_healthy, self.is_healthy = self.is_healthy, error is None
        text = f"{error}; each rollout's pods are listed every two seconds instead" if error else ""
        self._reporter.problem(self._topic, text, "warning")
        if error and was_healthy:
            self._on_change(None)


class PodWatcher:
    def __init__(self, api: Api, reporter: Reporter, enqueue: Callable[[Iterable[Key]], None]) -> None:
        self._api, self._reporter, self._enqueue = api, reporter, enqueue
        self._rollouts: dict[str, dict[Key, set[str]]] = {}
        """By namespace: each workload, with what its pods may have as their `owner`."""
        self._watches: dict[str, _NamespaceWatch] = {}

    def follow(self, workload: Workload) -> float:
        """Returns in how many seconds the workload must be reconciled again."""
        namespace = workload.namespace
        self._rollouts.setdefault(namespace, {})[workload.key] = {workload.uid, workload.name[:_NAME_PREFIX]}
        count = sum(map(len, self._rollouts.values()))
        interval = next(
            (each for each in _INTERVALS if count <= each * _RECONCILES_PER_SECOND), _INTERVALS[-1]
        )
        if interval == _SHORTEST:
            # Only at half the number that started it, so that it doesn't stop and start all the time.
            if count <= _SHORTEST * _RECONCILES_PER_SECOND / 2:
                self._stop_watch(namespace)
            return interval
        # A chart's pods may be in any namespace, and an operator's may have any owner. Only the timer serves those.
        if workload.release or workload.status.controller:
            return interval
        if namespace not in self._watches and len(self._watches) < _MAX_WATCHES:
            on_change = partial(self._enqueue_owners, namespace)
            self._watches[namespace] = _NamespaceWatch(self._api, namespace, self._reporter, on_change)
        watch = self._watches.get(namespace)
        interval = interval if watch and watch.is_healthy else _SHORTEST
        # A namespace's rollouts are due together, so that they share a list. Each namespace has its own moment.
        return interval - (monotonic() + zlib.crc32(namespace.encode()) / 1000) % interval

    def forget(self, key: Key) -> None:
        rollouts = self._rollouts.get(key.namespace, {})
        if rollouts.pop(key, None) and not rollouts:
            del self._rollouts[key.namespace]
            self._stop_watch(key.namespace)

    def cancel(self) -> None:
        self._rollouts.clear()
        for namespace in list(self._watches):
            self._stop_watch(namespace)

    def _stop_watch(self, namespace: str) -> None:
        if watch := self._watches.pop(namespace, None):
            watch.cancel()
            self._enqueue_owners(namespace, None)

    def _enqueue_owners(self, namespace: str, changed: set[str] | None) -> None:
        rollouts = self._rollouts.get(namespace, {})
        self._enqueue([key for key, owners in rollouts.items() if changed is None or owners & changed])


def _version_of(pod: Object) -> _PodVersion:
    metadata, controller = pod["metadata"], controller_of(pod)
    owner = controller.get("uid", "")
    if controller.get("kind") == "ReplicaSet":
        canary_of = (metadata.get("labels") or {}).get(CANARY_LABEL)
        owner = canary_of or controller["name"].rpartition("-")[0][:_NAME_PREFIX]
    return _PodVersion(owner, metadata["resourceVersion"])
