"""Scans the repositories of up-to-date workloads, and queues a workload only when its result has changed.

One scan covers one repository as one namespace's credentials see it. The registry client shares requests
only between equal credentials, so no tenant sees what another's login fetched.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from updater.decide.finder import ReleaseFinder
from updater.kube.queue import Lane, WorkQueue
from updater.model.policy_ids import config_policy
from updater.model.time import system_clock
from updater.model.workload import Key, PullIdentity, Workload
from updater.reconcile.result import Subscription
from updater.registry.client import Registry
from updater.registry.host import RetryBudget, retry_budget
from updater.report.metrics import Metrics

_WORKERS = 64
# An idle workload is healthy and has no schedule of its own, so its window is the same as any other's.
_ANY_WORKLOAD = Workload("Deployment", "", "")


class _Scan(NamedTuple):
    repository: str
    identity: PullIdentity


class Scanner:
    def __init__(
        self, registry: Registry, metrics: Metrics, enqueue: Callable[[Iterable[Key]], None]
    ) -> None:
        self.queue = WorkQueue(self._scan, _WORKERS, lambda scan: Lane(scan.repository.partition("/")[0]))
        self._registry = registry
        self._metrics = metrics
        self._enqueue = enqueue
        self._subscriptions: dict[Key, tuple[Subscription, ...]] = {}
        self._due: dict[_Scan, dict[Subscription, list[Key]]] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._subscriptions

    def subscribe(self, key: Key, subscriptions: tuple[Subscription, ...] | None) -> None:
        """Replaces the workload's subscriptions. None removes it from the scanner."""
        if subscriptions is None:
            self._subscriptions.pop(key, None)
        else:
            self._subscriptions[key] = subscriptions

    def clear(self) -> None:
        self._subscriptions = {}

    def scan(self, repository: str | None = None) -> None:
        """Starts to scan one repository, or all of them."""
        subscribers: dict[Subscription, list[Key]] = defaultdict(list)
        for key, subscriptions in self._subscriptions.items():
            for each in subscriptions:
                subscribers[each].append(key)
        for each, keys in subscribers.items():
            scan = _Scan(each.policy.source.locate(each.image).full_repository, each.identity)
            if repository in {None, scan.repository}:
                self._due.setdefault(scan, {})[each] = keys
                self.queue.add(scan)

    async def _scan(self, scan: _Scan) -> None:
        retry_budget.set(RetryBudget())
        due = self._due.pop(scan)
        while due:
            subscription, keys = due.popitem()
            try:
                has_changed = await self._has_changed(subscription)
            except Exception:  # noqa: BLE001 - each workload's own reconcile meets the error, and reports it
                self._enqueue(keys + [key for rest in due.values() for key in rest])
                return
            if has_changed:
                self._enqueue(keys)
            else:
                self._metrics.source_succeeded(config_policy(subscription.policy.id))

    async def _has_changed(self, subscription: Subscription) -> bool:
        policy, repositories = subscription.policy, self._registry.for_identity(subscription.identity)
        finding = await ReleaseFinder(
            policy.source.narrowed(subscription.limits), subscription.image, repositories
        ).find()
        if finding.outcome != subscription.outcome:
            return True
        if policy.notify_only:
            return False
        return await policy.maintenance.evaluate(_ANY_WORKLOAD, system_clock) != subscription.window
