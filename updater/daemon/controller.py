"""Queues a workload for a reconcile on each watch event, poll, window and deadline."""

import asyncio
import math
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from time import monotonic
from typing import NoReturn

from updater.aliases.controller import run_alias_controller
from updater.daemon.components import Components
from updater.daemon.pod_watcher import PodWatcher
from updater.daemon.scanner import Scanner
from updater.daemon.schedules import Openings, Schedules, Timers
from updater.hooks.payloads import matching_repositories
from updater.hooks.rescans import Rescans
from updater.kube.api import Api
from updater.ledger.keys import shard_number
from updater.model.image import ImageRef
from updater.model.interning import forget_interned
from updater.model.kinds import RELEASE_KINDS
from updater.model.workload import CANARY_LABEL, CANARY_OF, PREFIX, Key, Workload
from updater.net.backoff import backoff
from updater.policy.policy import Policy
from updater.reconcile.reconciler import TIMEOUT_SECONDS
from updater.reconcile.result import Result
from updater.registry.mirrors import upstream_of
from updater.trust.signed import signature_repositories

_JITTER = 0.1
_MAX_BACKOFF = 120
_UNWATCHED_SECONDS = 5
_MIN_SECONDS_BETWEEN_INVALIDATIONS = 1
LIVENESS_SECONDS = TIMEOUT_SECONDS * 1.5


class Controller:
    def __init__(self, components: Components, api: Api, schedules: Schedules) -> None:
        self.queue = components.queue(self._reconcile)
        self.ledger = components.ledger
        self._components = components
        self._scanner = Scanner(components.registry, components.reporter.metrics, self._enqueue)
        self._deadlines = Timers(self._enqueue)
        self._pods = PodWatcher(api, components.reporter, self._enqueue)
        self._schedules = schedules
        self._windows = Openings(schedules, self._on_window)
        self._rescans = Rescans(self.refresh, self._awaits_signature)
        self._users: dict[str, list[Key]] | None = None
        self._policies_by_repository: dict[str, set[Policy]] = {}
        self._mirrored_by_upstream: dict[str, list[str]] = {}
        self._failures: dict[Key, int] = {}
        self._changed: list[Key] = []
        self._invalidated_at = -math.inf

    @property
    def is_ready(self) -> bool:
        return all(each.ready.is_set() for each in self._components.informers)

    @property
    def is_stuck(self) -> bool:
        """A reconcile has outlived its own timeout, which no slow server can cause."""
        return self.queue.longest_running > LIVENESS_SECONDS

    async def run(self) -> NoReturn:
        components, reporter = self._components, self._components.reporter
        reporter.metrics.queue_depth.set_function(lambda: len(self.queue))
        for policy in components.policies.in_order:
            gauge = reporter.metrics.in_flight.labels(policy.name)
            gauge.set_function(partial(components.ledger.sets.slots_taken, policy.name))
        await components.refresh_ledger()
        try:
            async with asyncio.TaskGroup() as tasks:
                await self._start_update_policies(tasks)
                tasks.create_task(self.queue.run())
                tasks.create_task(self._scanner.queue.run())
                tasks.create_task(components.ledger.save_periodically(reporter.health_of("ledger")))
                tasks.create_task(self._poll_periodically())
                if controls := components.controls:
                    tasks.create_task(controls.watch(reporter.health_of("controls")))
                    tasks.create_task(controls.follow(lambda: self._enqueue(components.all_keys())))
                if components.team_status:
                    tasks.create_task(components.team_status.run())
                if components.aliases:
                    tasks.create_task(run_alias_controller(components.aliases, reporter))
                for informer in components.workloads.informers.values():
                    tasks.create_task(informer.run(self._on_change, reporter.health_of(informer)))
                await self._enqueue_unlisted()
        finally:
            self._deadlines.cancel()
            self._pods.cancel()
            self._windows.cancel()
            self._rescans.cancel()
            reporter.metrics.queue_depth.set_function(lambda: 0)
        raise AssertionError

    async def _start_update_policies(self, tasks: asyncio.TaskGroup) -> None:
        """They come first, or each delegated workload would be reported as held at each start."""
        update_policies = self._components.update_policies
        tasks.create_task(update_policies.watch())
        await update_policies.until_attempted()
        update_policies.on_change = self._on_update_policies
        if self._components.policy_status:
            tasks.create_task(self._components.policy_status.run())

    def _on_update_policies(self, namespace: str, keys: Collection[Key]) -> None:
        if keys:
            self._users = None
            self._enqueue(keys)
        self._note_for_status(namespace)

    def _note_for_status(self, namespace: str) -> None:
        if self._components.policy_status:
            self._components.policy_status.note(namespace)

    def refresh(self, repository: str | None = None) -> None:
        """Scans one repository again, or all, and queues the workloads that a change may affect."""
        components = self._components
        components.registry.invalidate(repository)
        if repository:
            users = self._users_by_repository().get(repository, [])
            # A verdict is cached with the repository that holds the signatures.
            for policy in self._policies_by_repository.get(repository, ()):
                for each in signature_repositories(policy.source.validators):
                    components.registry.invalidate(each)
        else:
            users = components.all_keys(except_in=self._scanner)
        self._scanner.scan(repository)
        self._enqueue(key for key in users if key not in self._scanner)

    def on_push(self, names: Sequence[str]) -> None:
        """Only the repositories that workloads use are scanned, so a hook can't make us contact another host."""
        in_use = self._users_by_repository()
        for name in names:
            upstreams = matching_repositories(name, self._mirrored_by_upstream)
            mirrored = (each for upstream in upstreams for each in self._mirrored_by_upstream[upstream])
            for repository in {*matching_repositories(name, in_use), *mirrored}:
                self._rescans.request(repository)

    def _users_by_repository(self) -> dict[str, list[Key]]:
        if self._users is None:
            self._users, self._policies_by_repository, self._mirrored_by_upstream = {}, {}, {}
            for workload in self._components.workloads:
                for repository, policy in self._components.repositories_of(workload.key):
                    self._users.setdefault(repository, []).append(workload.key)
                    self._policies_by_repository.setdefault(repository, set()).add(policy)
            for repository in self._users:
                if upstream := upstream_of(self._components.registry.mirrors, ImageRef(repository)):
                    self._mirrored_by_upstream.setdefault(upstream.full_repository, []).append(repository)
        return self._users

    def _awaits_signature(self, repository: str) -> bool:
        untrusted = self._components.reporter.untrusted
        return any(key in untrusted for key in self._users_by_repository().get(repository, ()))

    async def _reconcile(self, key: Key) -> None:
        components = self._components
        if (first := components.first_of(key)) != key:
            self.queue.add(first)
            return
        results, failures = await components.reconcile(key, once=False), self._failures.pop(key, 0) + 1
        seconds = (self._follow(*each) for each in results.items())
        delays = [each for each in seconds if each is not None]
        if any(each.failed for each in results.values()):
            self._failures[key] = failures
            delays.append(backoff(failures, maximum=_MAX_BACKOFF))
        elif any(each.requeue for each in results.values()):
            self.queue.add(key)
        if delays:
            self.queue.add_after(key, min(delays))
        self._enqueue(components.reconciler.coordinator.pop_due())

    def _follow(self, key: Key, result: Result) -> float | None:
        """Returns in how many seconds a rollout in flight needs another look."""
        components = self._components
        self._deadlines.add(result.requeue_at, key)
        self._windows.add(result.window_opens_at, key)
        self._scanner.subscribe(key, result.subscriptions)
        self._note_for_status(key.namespace)
        if key.kind in RELEASE_KINDS:
            # A reconcile reads its charts, and no watch event tells that they have changed.
            self._users = None
        if result.watched_workload:
            return self._pods.follow(result.watched_workload)
        self._pods.forget(key)
        is_unwatched = components.workloads.informer_for(key) is None
        return _UNWATCHED_SECONDS if is_unwatched and components.ledger.sets.has_rollout(key) else None

    async def _poll_periodically(self) -> NoReturn:
        components = self._components
        with self._schedules.every(components.config.interval.total_seconds(), _JITTER) as is_due:
            while await is_due.wait():
                await components.refresh_ledger()
                if components.ledger.pop_external_change():
                    self._scanner.clear()
                components.prune_releases()
                if components.policy_status:
                    components.policy_status.follow_the_clock()
                forget_interned()
                self._invalidated_at = monotonic()
                self.refresh()
                is_due.clear()
        raise AssertionError

    async def _enqueue_unlisted(self) -> None:
        """Queues the workloads that only the ledger knows: those deleted or deselected while we were down."""
        workloads = self._components.workloads
        for informer in workloads.informers.values():
            await informer.ready.wait()
        self._enqueue(key for key in self._components.all_keys() if workloads.get(key) is None)

    def _on_change(self, old: Workload | None, new: Workload | None) -> None:
        if (workload := new or old) is None:
            return
        key = workload.key
        if not old or not new or (old.containers, old.labels) != (new.containers, new.labels):
            self._users = None
        if CANARY_LABEL in workload.labels:
            key = key._replace(name=workload.annotations.get(CANARY_OF, key.name))
        # Someone who runs `updater now` has probably just pushed the release.
        if old and new and old.annotations.get(f"{PREFIX}now") != new.annotations.get(f"{PREFIX}now"):
            self._invalidate_registry()
        # The events of one list are queued together, so that they can be sorted.
        if not self._changed:
            asyncio.get_running_loop().call_soon(self._enqueue_changed)
        self._changed.append(key)

    def _on_window(self, keys: Iterable[Key]) -> None:
        self._invalidate_registry()
        self._enqueue(keys)

    def _invalidate_registry(self) -> None:
        if monotonic() > self._invalidated_at + _MIN_SECONDS_BETWEEN_INVALIDATIONS:
            self._components.registry.invalidate()
            self._invalidated_at = monotonic()

    def _enqueue_changed(self) -> None:
        changed, self._changed = self._changed, []
        self._enqueue(changed)

    def _enqueue(self, keys: Iterable[Key]) -> None:
        """Sorted by the ledger's ConfigMap, so that reconciles which run together share a write."""
        for key in sorted(map(self._components.first_of, keys), key=shard_number):
            self.queue.add(key)
