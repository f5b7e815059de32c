"""Completes an Application or a HelmRelease with its charts and its workloads."""

import asyncio
from dataclasses import dataclass, replace
from http import HTTPStatus

from updater.charts.application import application_charts, application_workloads, why_syncing
from updater.charts.found import ChartsInGit, by_name
from updater.charts.helm_release import helm_release_charts, inventory, read_source, why_unfinished
from updater.charts.logins import Logins
from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.kube.resources import Object, dig
from updater.manifests.owner import Reader, is_in_cluster, owner_of
from updater.model.workload import ChartRelease, Key, PodTraits, Strategy, Workload

MAX_WORKLOADS = 100
_ELSEWHERE = "it deploys to another cluster, whose pods can't be seen from here"


class _NotVisibleError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class ReleaseReader:
    cluster: Cluster
    objects: Reader
    git: ChartsInGit
    logins: Logins

    async def read(self, release: Workload, item: Object) -> Workload:
        """Its workloads are read after its own status, so a sync that has ended never comes with older ones."""
        item, source = item | {"kind": release.kind}, None
        if release.kind == "Application":
            found = await application_charts(item, self.git)
            unfinished = why_syncing(item)
        else:
            source = await read_source(item, self.objects)
            found, unfinished = (
                await helm_release_charts(item, source, self.git),
                why_unfinished(item, source),
            )
        if not found:
            return release
        containers, sources = by_name(found)
        charts = {name: await self.logins.add_to(each, item, source) for name, each in sources.items()}
        try:
            deployed = ChartRelease(charts, await self._workloads(release.key, item), unfinished)
        except _NotVisibleError as error:
            deployed = ChartRelease(charts, not_visible=str(error))
        slowest = max((each.strategy.min_ready_seconds for each in deployed.workloads), default=0)
        return replace(
            release,
            containers=containers,
            release=deployed,
            pod=PodTraits(claims=tuple(claim for each in deployed.workloads for claim in each.pod.claims)),
            strategy=Strategy(min_ready_seconds=slowest),
            status=replace(deployed.status, revision=release.status.revision),
        )

    async def _workloads(self, key: Key, item: Object) -> tuple[Workload, ...]:
        try:
            found = await (self._of_application if key.kind == "Application" else self._of_helm_release)(
                key, item
            )
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise _NotVisibleError(
                f"its workloads can't be read; add their namespace to `namespaces`: {error}"
            ) from None
        return tuple(sorted((each for each in found if not each.deleting), key=lambda each: each.key))

    async def _of_application(self, key: Key, item: Object) -> list[Workload]:
        found = await self._named(application_workloads(item))
        # Our cluster may be registered under any name.
        is_marked = found and all((owner := owner_of(each)) and owner.name == key.name for each in found)
        if not is_marked and not is_in_cluster(dig(item, "spec", "destination")):
            raise _NotVisibleError(_ELSEWHERE)
        return found

    async def _of_helm_release(self, key: Key, item: Object) -> list[Workload]:
        if dig(item, "spec", "kubeConfig"):
            raise _NotVisibleError(_ELSEWHERE)
        # The inventory lacks what an upgrade that is still running has added.
        marks = {"name": key.name[:63].rstrip("-."), "namespace": key.namespace}
        labels = ",".join(f"helm.toolkit.fluxcd.io/{name}={each}" for name, each in marks.items())
        where = dig(item, "spec", "targetNamespace") or key.namespace, labels
        labelled = [*await self.cluster.workloads_in(*where), *await self.cluster.rollouts_in(*where)]
        known = {each.key for each in labelled}
        return [*labelled, *await self._named([each for each in inventory(item) or () if each not in known])]

    async def _named(self, keys: list[Key]) -> list[Workload]:
        if len(keys) > MAX_WORKLOADS:
            raise _NotVisibleError(f"it has more than the limit of {MAX_WORKLOADS} workloads")
        return list(filter(None, await asyncio.gather(*(self.cluster.workload(*each) for each in keys))))
