"""Keeps each alias's endpoints in step, whenever a Service or an EndpointSlice changes in its namespace."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from updater.aliases.choice import (
    ALIAS_LABEL,
    FOLLOWS,
    TIE_ORDER,
    Alias,
    Service,
    choose,
    matching_services,
    ready_service_uid,
    tie_order,
)
from updater.kube.api import Api, ApiError, ConflictError
from updater.kube.informer import Informer
from updater.kube.queue import WorkQueue
from updater.kube.resources import SERVICES, Object, Resource
from updater.model.errors import CheckError
from updater.model.record import OutcomeName, Record
from updater.net.backoff import backoff
from updater.report.reporter import Reporter

_ENDPOINT_SLICES = Resource("discovery.k8s.io/v1", "endpointslices", "EndpointSlice")

_MAX_PARALLEL = 4


class AliasReconciler:
    def __init__(
        self, api: Api, aliases: Sequence[Alias], instance: str, reporter: Reporter, *, dry_run: bool
    ) -> None:
        self.aliases = aliases
        self._api = api
        self._instance = instance
        self._reporter = reporter
        self._dry_run = dry_run
        self._unconfirmed: dict[Alias, str] = {}
        namespaces = dict.fromkeys(each.namespace for each in aliases)
        self._services = {each: Informer(api, SERVICES, each, Service.read) for each in namespaces}
        self._ready = {each: Informer(api, _ENDPOINT_SLICES, each, ready_service_uid) for each in namespaces}
        self.informers: list[Informer[Any]] = [*self._services.values(), *self._ready.values()]

    async def reconcile(self, alias: Alias) -> bool:
        """Returns False if the alias should be requeued."""
        services, ready = self._services[alias.namespace], self._ready[alias.namespace]
        if not services.synced.is_set() or not ready.synced.is_set():
            return False
        existing = services.items.get((alias.namespace, alias.name))
        if existing and existing.labels.get(ALIAS_LABEL) != self._instance:
            reason = "a Service of this name exists that we didn't make, and it stays as it is"
            self._set_status(alias, existing, "Skipped", reason)
            return True
        matching = matching_services(alias, existing, services.items.values())
        target = choose(existing, matching, set(ready.items.values()))
        if target is None:
            reason = f"no Service that matches {alias.follow.text} has a ready pod"
            self._set_status(alias, existing, "Skipped", reason)
            return True
        change = _describe_change(existing, target)
        if change and self._dry_run:
            self._set_status(alias, existing, "WouldUpdate", change)
            return True
        # An earlier write got no response, but nothing is left to change: it succeeded, so report it.
        if (unconfirmed := self._unconfirmed.pop(alias, "")) and existing and not change:
            self._reporter.emit(_record(alias, "AliasSwitched", unconfirmed), existing.uid)
            unconfirmed = ""
        try:
            if change or (existing and existing.tie_order != tie_order(matching) and not self._dry_run):
                uid = await self._write(alias, existing, target, tie_order(matching))
                if change:
                    self._reporter.emit(_record(alias, "AliasSwitched", change), uid)
        except ConflictError:
            self._unconfirmed[alias] = unconfirmed
            return False
        except CheckError as error:
            was_rejected = isinstance(error, ApiError) and error.refused
            self._unconfirmed[alias] = unconfirmed if was_rejected else change
            reason = str(error) if was_rejected else f"{error}; it may be that {change}"
            self._set_status(alias, existing, "CheckFailed", reason)
            return False
        self._reporter.set_status(alias.key, "", [])
        return True

    async def _write(self, alias: Alias, existing: Service | None, target: Service, ties: list[str]) -> str:
        alias_annotations = {FOLLOWS: _reference(target), TIE_ORDER: " ".join(ties) or None}
        if existing is None:
            metadata: Object = {"name": alias.name, "labels": {ALIAS_LABEL: self._instance}}
            metadata["annotations"] = {key: text for key, text in alias_annotations.items() if text}
            spec = {"selector": target.selector, "ports": target.ports}
            item = await self._api.create(SERVICES, alias.namespace, {"metadata": metadata, "spec": spec})
        else:
            metadata = {"resourceVersion": existing.version, "annotations": alias_annotations}
            selector = dict.fromkeys(existing.selector) | dict(target.selector)
            patch = {"metadata": metadata, "spec": {"selector": selector, "ports": target.ports}}
            item = await self._api.patch(SERVICES, alias.namespace, alias.name, patch)
        return str(item["metadata"]["uid"])

    def _set_status(self, alias: Alias, existing: Service | None, outcome: OutcomeName, reason: str) -> None:
        uid = existing.uid if existing else ""
        self._reporter.set_status(alias.key, uid, [_record(alias, outcome, reason)], news=[None])


def _reference(service: Service) -> str:
    return f"{service.name} {service.uid}"


def _describe_change(existing: Service | None, target: Service) -> str:
    if existing is None or not existing.follows:
        return f"it follows Service {target.name}"
    if existing.follows != _reference(target):
        return f"it follows Service {target.name}, in place of {existing.follows.partition(' ')[0]}"
    if (existing.selector, existing.ports) != (target.selector, target.ports):
        return f"it takes the current selector and ports of Service {target.name}"
    return ""


def _record(alias: Alias, outcome: OutcomeName, reason: str) -> Record:
    return Record.about(alias.key, outcome, "aliases", reason)


async def run_alias_controller(reconciler: AliasReconciler, reporter: Reporter) -> None:
    failures: Counter[Alias] = Counter()

    async def work(alias: Alias) -> None:
        failures[alias] = 0 if await reconciler.reconcile(alias) else failures[alias] + 1
        if failures[alias]:
            queue.add_after(alias, backoff(failures[alias], initial=0.2))

    def changed(namespace: str | None, *_: object) -> None:
        for alias in reconciler.aliases:
            if alias.namespace == namespace:
                queue.add(alias)

    queue = WorkQueue(work, _MAX_PARALLEL)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(queue.run())
        for informer in reconciler.informers:
            on_change = partial(changed, informer.namespace)
            tasks.create_task(informer.run(on_change, reporter.health_of(informer)))
            on_change()
