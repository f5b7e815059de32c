"""Renders a release with the chart's version that it has and with a new one, and compares the two."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, field

from cachetools import LRUCache

from updater.charts.builds import Build, Builder
from updater.charts.changes import Objects, diff_of
from updater.charts.rendered import read_objects
from updater.charts.values import defaults_of, dropped, keys_set, own_images
from updater.kube.kinds import Kinds
from updater.manifests.deployers import Deployer
from updater.manifests.differ import Differ
from updater.manifests.manifest import split_image
from updater.manifests.owner import DEPLOYERS, Reader
from updater.manifests.render.deployments import ARCHIVE, HelmBuild
from updater.manifests.render.spec import Chart, LimitError, RefusedError, RenderError
from updater.manifests.worker import in_worker
from updater.model.chart import ChartSource
from updater.model.chart_diff import ChartDiff
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.workload import Workload
from updater.registry.client import Registry
from updater.registry.errors import UnreadableError

_MAX_REMEMBERED = 2000


@dataclass(frozen=True, slots=True)
class ChartComparer:
    """Each comparison is made once for its archives and values, however long the update then waits."""

    differ: Differ
    fresh: Reader
    """Its answers are never cached."""
    registry: Registry
    kinds: Kinds
    _known: LRUCache[Hashable, ChartDiff | HoldReason | str] = field(
        default_factory=lambda: LRUCache(_MAX_REMEMBERED)
    )

    async def compare(
        self, release: Workload, source: ChartSource, old: ImageRef, new: ImageRef
    ) -> ChartDiff | HoldReason:
        """Raises UnreadableError for a fault of this version, another CheckError for one of all versions."""
        builder = await self._builder(release, source)
        before, after = (
            Chart(*source.address, each.tag or "", each.digest or "", builder.opened[source.address])
            for each in (old, new)
        )
        try:
            builds = await builder.build(before), await builder.build(after)
            if (found := self._known.get(key := (release.uid, *(each.key for each in builds)))) is None:
                found = self._known[key] = await self._compare(builder, builds, before, after)
        except RenderError as error:
            raise CheckError(f"{new.tag} can't be rendered, so its images are unknown: {error}") from None
        if isinstance(found, str):
            raise UnreadableError(found)
        return found

    async def _builder(self, release: Workload, source: ChartSource) -> Builder:
        item = await self.fresh.get(DEPLOYERS[release.kind], release.namespace, release.name)
        if item is None or release.release is None:
            raise CheckError(f"{release.key} has just been deleted")
        usable = (each for each in release.release.charts.values() if each.address.reference)
        opened = {each.address: await self.registry.chart(each, release) for each in usable}
        return Builder(self.differ, Deployer(release.key, item), source, opened)

    async def _compare(
        self, builder: Builder, builds: tuple[Build, Build], before: Chart, after: Chart
    ) -> ChartDiff | HoldReason | str:
        """A string says which limit the new version's render is past."""
        charts, deployer = self.differ.comparer.renderer.charts, builder.deployer
        files = (await charts.archive(after)).files
        try:
            new = await in_worker(read_objects, await builder.render(builds[1]), deployer, self.kinds)
        except RefusedError as error:
            return HoldReason(
                "DoesNotRender", f"{after.version} doesn't render with the release's values: {error}"
            )
        except LimitError as error:
            return str(error)
        old: Objects = {}
        try:
            old_files, unknown = (await charts.archive(before)).files, ""
            old = await in_worker(read_objects, await builder.render(builds[0]), deployer, self.kinds)
        except (RefusedError, LimitError, UnreadableError) as error:
            old_files, unknown = {}, f"{before.version} can't be rendered: {error}"
        in_default_render = await self._default_images(after, deployer)

        def compare() -> ChartDiff:
            prefix, defaults = builds[1].values_key, (defaults_of(old_files), defaults_of(files))
            own = (each[len(prefix) :] for each in keys_set(builds[1].helm) if each[: len(prefix)] == prefix)
            gone = {".".join([*prefix, found]) for each in own if (found := dropped(each, *defaults))}
            rendered = {name for name, _ in in_default_render}
            in_values = (each for each in own_images(files) if each[0] not in rendered)
            return diff_of(old, new, gone, [*in_default_render, *in_values], unknown)

        return await in_worker(compare)

    async def _default_images(self, chart: Chart, deployer: Deployer) -> list[tuple[str, str]]:
        """The repositories and tags that it has without the release's values, if it renders without them."""
        build = await self.differ.for_our_cluster(HelmBuild(charts={ARCHIVE: chart}).build("defaults", ""))
        with contextlib.suppress(RefusedError, LimitError):
            objects = await in_worker(
                read_objects, await self.differ.comparer.renderer.render(build), deployer, self.kinds
            )
            return [split_image(use.image)[:2] for each in objects.values() for use in each.images]
        return []
