"""An informer for each watched kind and namespace, holding only the workloads that concern us."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from updater.kube.api import Api
from updater.kube.custom_informer import CustomInformer
from updater.kube.informer import Informer
from updater.kube.kinds import Kinds
from updater.kube.kinds.kind import Kind
from updater.kube.resources import Object
from updater.model.kinds import RELEASE_KINDS, is_custom
from updater.model.workload import Key, Workload

Scope = tuple[str, str | None]
"""A kind, and a namespace or None for all."""

ReadCharts = Callable[[Workload, Object], Awaitable[Workload]]
"""Completes an Application or a HelmRelease with what it deploys."""

_STATUS_SECONDS = 10
_STATUS_POLL_SECONDS = 0.1


class WorkloadCache:
    def __init__(
        self,
        api: Api | None,
        scopes: Iterable[Scope],
        should_keep: Callable[[Workload], bool],
        kinds: Kinds | None = None,
    ) -> None:
        self._api = api
        self._should_keep = should_keep
        self.kinds = kinds or Kinds()
        self.informers = {scope: self._informer(api, *scope) for scope in scopes if api}
        self.read_charts: ReadCharts | None = None
        """Without it, an Application or a HelmRelease has no charts."""
        self.from_files: dict[Key, Workload] = {}
        """The workloads of `plan -f`, which has no cluster."""
        self.unselected: dict[Key, Workload] | None = None
        """If set, it collects the others that a tool deploys. It may hold some that have been deleted since."""

    def _informer(self, api: Api, name: str, namespace: str | None) -> Informer[Workload]:
        kind = self.kinds[name]
        parts = api, kind.resource, namespace, partial(self._transform, kind)
        if is_custom(name):
            return CustomInformer(*parts, optional=True, kinds=self.kinds, name=name)
        return Informer(*parts, optional=name in RELEASE_KINDS)

    @property
    def custom_informers(self) -> list[CustomInformer]:
        return [each for each in self.informers.values() if isinstance(each, CustomInformer)]

    def __iter__(self) -> Iterator[Workload]:
        yield from self.from_files.values()
        for informer in self.informers.values():
            yield from informer.items.values()

    def in_namespace(self, namespace: str) -> list[Workload]:
        informers = self._informers_in(namespace)
        listed = [
            workload for each in informers for name, workload in each.items.items() if name[0] == namespace
        ]
        return [each for each in self.from_files.values() if each.namespace == namespace] + listed

    def has_listed(self, namespace: str) -> bool:
        """Whether every kind has been listed there."""
        return all(each.has_listed for each in self._informers_in(namespace))

    def _informers_in(self, namespace: str) -> list[Informer[Workload]]:
        return [each for each in self.informers.values() if each.namespace in {None, namespace}]

    def informer_for(self, key: Key) -> Informer[Workload] | None:
        return self.informers.get((key.kind, key.namespace)) or self.informers.get((key.kind, None))

    def get(self, key: Key) -> Workload | None:
        informer = self.informer_for(key)
        return informer.items.get(key[1:]) if informer else self.from_files.get(key)

    async def wait_until_listed(self) -> None:
        """For what depends on other workloads. A kind or namespace that can't be listed isn't waited for."""
        for informer in self.informers.values():
            await informer.attempted.wait()

    def is_unlisted(self, key: Key) -> bool:
        """Whether it may exist unseen, since every list of its kind has failed."""
        informer = self.informer_for(key)
        return informer is not None and not informer.has_listed

    async def fetch(self, key: Key) -> Workload | None:
        """Reads the workload from the API server, bypassing the cache."""
        kind = self.kinds.get(key.kind)
        item = self._api and kind and await self._api.get(kind.resource, key.namespace, key.name)
        if not item or key.kind not in RELEASE_KINDS or self.read_charts is None:
            return self.update(key.kind, item) if item else None
        workload = await self.read_charts(self.kinds[key.kind].read(item), item)
        if (informer := self.informer_for(key)) and key[1:] in informer.items:
            informer.items[key[1:]] = workload
        return workload

    def update(self, kind: str, item: Object) -> Workload:
        """Caches a response that is ahead of the watch, so that no reconcile sees the spec from before our write."""
        key = Key(kind, item["metadata"]["namespace"], item["metadata"]["name"])
        informer, known = self.informer_for(key), self.get(key)
        if known and known.resource_version == item["metadata"]["resourceVersion"]:
            return known
        workload = self.kinds[kind].read(item)
        if informer and known and known.uid == workload.uid and known.generation < workload.generation:
            informer.items[workload.key[1:]] = workload
        return workload

    async def wait_until_observed(self, workload: Workload) -> Workload:
        """Waits briefly for `status.observedGeneration` to catch up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_SECONDS):
                pause = _STATUS_POLL_SECONDS
                while not workload.status.observed:
                    await asyncio.sleep(pause)
                    latest, pause = await self.fetch(workload.key), pause * 1.5
                    if latest is None or latest.uid != workload.uid:
                        break
                    workload = latest
        return workload

    def _transform(self, kind: Kind, item: Object) -> Workload | None:
        metadata = item["metadata"]
        known = self.get(Key(kind.name, metadata["namespace"], metadata["name"]))
        # The watch event for our own write, which `update` has cached already.
        if known and known.resource_version == metadata["resourceVersion"]:
            return known
        workload = kind.read(item)
        if known and known.uid == workload.uid and known.generation > workload.generation:
            return known
        if known and known.release and known.uid == workload.uid:
            workload = _with_charts_of(known, workload)
        is_kept = self._should_keep(workload)
        if self.unselected is not None:
            self.unselected.pop(workload.key, None)
            if not is_kept and not workload.release and (workload.manager or workload.deploy_tool):
                self.unselected[workload.key] = workload
        return workload if is_kept else None


def _with_charts_of(known: Workload, release: Workload) -> Workload:
    """They stand until its next reconcile reads them again."""
    status = replace(known.status, revision=release.status.revision)
    return replace(release, containers=known.containers, release=known.release, pod=known.pod, status=status)
