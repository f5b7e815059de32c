"""Finds the other releases that take a chart's version from the same place."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from updater.kube.workload_cache import WorkloadCache
from updater.manifests import owner
from updater.manifests.deployers import source_of
from updater.model.chart import ChartSource
from updater.model.workload import Key, Workload
from updater.policy.policies import Policies
from updater.targets.target import Reader


@dataclass(frozen=True, slots=True)
class ChartReaders:
    policies: Policies
    workloads: WorkloadCache
    objects: owner.Reader

    async def of_holder(self, release: Workload, name: str, *, writes_to_git: bool) -> list[Reader]:
        """Several HelmReleases may share one OCIRepository."""
        source = release.chart(name)
        if source is None or source.holder in {None, release.key}:
            return []
        items = (await self.objects.every(owner.HELM_RELEASES)).items
        keys = (
            owner.key_of(each, "HelmRelease")
            for each in items
            if source_of("HelmRelease", each) == source.holder
        )
        others = [each for each in keys if each != release.key]
        return await self.among(
            others, name, lambda other: other.holder == source.holder, writes_to_git=writes_to_git
        )

    async def among(
        self,
        keys: Iterable[Key],
        name: str,
        is_same_place: Callable[[ChartSource], bool],
        *,
        writes_to_git: bool,
    ) -> list[Reader]:
        """A release has no policy here unless that would make the same write."""
        await self.workloads.wait_until_listed()
        found = []
        for key in keys:
            release = self.workloads.get(key)
            release = await self.workloads.fetch(key) if release and not release.containers else release
            charts = release.release.charts.items() if release and release.release else ()
            own = next((each for each, source in charts if is_same_place(source)), None)
            theirs = self.policies.owner_by_container(release).get(own) if release and own else None
            is_alike = theirs and not theirs.notify_only and bool(theirs.git) == writes_to_git
            found.append(Reader(key, own or name, theirs if is_alike else None))
        return found
