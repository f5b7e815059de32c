"""Describes how a release would be rendered with a given version of one of its charts."""

import contextlib
import copy
import json
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from updater.charts.application import chart_address
from updater.charts.in_git import kustomizations_of
from updater.kube.resources import Object, dig
from updater.manifests.deployers import Deployer
from updater.manifests.differ import Differ
from updater.manifests.files import Files
from updater.manifests.nodes import Node, YamlError
from updater.manifests.owner import argo_sources
from updater.manifests.render.deployments import ARCHIVE, CHART, SKIP_TESTS, helm_chart_build, local_chart
from updater.manifests.render.renderer import Documents
from updater.manifests.render.spec import Chart, RefusedError, RenderError, RenderSpec
from updater.manifests.splice import YamlText
from updater.manifests.worker import in_worker
from updater.model.chart import ChartAddress, ChartSource, as_version
from updater.registry.charts import ChartRepository


class Build(NamedTuple):
    helm: RenderSpec
    """The run of Helm that has the chart."""
    values_key: tuple[str, ...] = ()
    """Under which the chart's values are, if it is a dependency."""
    overlay: RenderSpec | None = None
    """The run of Kustomize that takes Helm's output."""
    helm_charts: tuple[tuple[str, RenderSpec], ...] = ()
    """Every entry of the overlay's `helmCharts`, with the file that its output goes to."""

    @property
    def key(self) -> tuple[bytes, ...]:
        parts = [self.helm, self.overlay, *(each for _, each in self.helm_charts)]
        return tuple(each.key for each in parts if each)


@dataclass(frozen=True, slots=True)
class Builder:
    """For one chart of one release. Its methods raise RenderError."""

    differ: Differ
    deployer: Deployer
    source: ChartSource
    opened: Mapping[ChartAddress, ChartRepository]
    """The release's charts, each with its login."""

    async def build(self, chart: Chart) -> Build:
        item = await in_worker(_with_classic_sources, self.deployer.item or {})
        builds = await self.differ.builds(replace(self.deployer, item=item), None)
        if (build := next(iter(builds[self.source.position :]), None)) is None or build.problem:
            raise RenderError(build.problem if build else "its sources have just changed")
        if self.source.holder:
            return Build(self._as_deployed(replace(build, charts={ARCHIVE: chart})))
        try:
            if build.tool == "helm":
                return await in_worker(self._with_dependency, build, chart)
            found = await in_worker(self._with_helm_charts, build, chart)
        except (YamlError, LookupError):
            raise RenderError(f"{self.source.file} has changed since it was deployed") from None
        entries = [(path, await self.differ.for_our_cluster(each)) for path, each in found.helm_charts]
        return found._replace(helm_charts=tuple(entries))

    async def render(self, build: Build) -> Documents:
        renderer = self.differ.comparer.renderer
        # Flux upgrades, where Argo CD renders an install. Some charts refuse an upgrade without the cluster's Secrets.
        if self.deployer.key.kind == "HelmRelease":
            with contextlib.suppress(RefusedError):
                return await renderer.render(
                    replace(build.helm, arguments=("--is-upgrade", *build.helm.arguments))
                )
        if build.overlay is None:
            return await renderer.render(build.helm)
        outputs = {path: "".join(await renderer.render(each)) for path, each in build.helm_charts}
        return await renderer.render(replace(build.overlay, generated={**build.overlay.generated, **outputs}))

    def _as_deployed(self, build: RenderSpec) -> RenderSpec:
        """With what the proof of an image's edit does without: CRDs, tests, the schema and logins."""
        item, flags = self.deployer.item or {}, _with_tests(build)
        if self.deployer.key.kind == "Application":
            settings = dig(argo_sources(item)[self.source.position], "helm")
            has_crds, validates = not dig(settings, "skipCrds"), not dig(settings, "skipSchemaValidation")
        else:
            settings = dig(item, "spec", "upgrade")
            has_crds = dig(settings, "crds") in {"Create", "CreateReplace"}
            validates = not dig(settings, "disableSchemaValidation")
        return replace(
            build,
            arguments=("--include-crds",) * has_crds + flags,
            validates_values=validates,
            charts={path: self._with_login(each) for path, each in build.charts.items()},
        )

    def _with_login(self, chart: Chart) -> Chart:
        return replace(chart, opened=self.opened.get(chart.address))

    def _with_dependency(self, build: RenderSpec, chart: Chart) -> Build:
        """Helm leaves out the alias and the condition of a dependency whose version isn't the declared one."""
        file, position = build.files[path := f"{CHART}/Chart.yaml"], int(self.source.at[1])
        files = Files(file.checkout)
        entries = files.first_document(file.path).get("dependencies").items
        if (own := entries[position]).get("name").text != chart.name:
            raise LookupError
        edited = YamlText.of(files.text(file.path)).set((0, *self.source.at), as_version(chart.version))
        is_needed = any(
            each is not own and all(each.get(key).text == own.get(key).text for key in ("name", "version"))
            for each in entries
        )
        replaced = (chart.address, own.get("version").text.lstrip("v"))
        charts = {
            path: each
            for path, each in build.charts.items()
            if (is_needed and as_version(chart.version) != each.version)
            or (each.address, each.version.lstrip("v")) != replaced
        }
        build = replace(
            build,
            files={
                name: each for name, each in build.files.items() if name not in {path, f"{CHART}/Chart.lock"}
            },
            generated={**build.generated, path: edited.text},
            charts=charts | {f"{CHART}/charts/updated.tgz": chart},
        )
        return Build(self._as_deployed(build), (own.get("alias").text or chart.name,))

    def _with_helm_charts(self, build: RenderSpec, chart: Chart) -> Build:
        """Kustomize would let a kustomization choose Helm's arguments, so we run Helm, and it gets the output."""
        own, entries, generated = [], [], dict(build.generated)
        for copy_path, file in kustomizations_of(build).items():
            files = Files(build.files[copy_path].checkout)
            kustomization, outputs = files.first_document(file), []
            for position, entry in enumerate(kustomization.get("helmCharts").items):
                is_own = (file, position, entry.get("name").text) == (
                    self.source.file,
                    self.source.at[1],
                    chart.name,
                )
                helm = helm_chart_build(
                    files, file, entry, chart if is_own else self._other(files, file, entry)
                )
                helm = replace(helm, validates_values=True, arguments=_with_tests(helm))
                own += [helm] * is_own
                outputs.append(f"helm-chart-{position}.rendered.yaml")
                entries.append((posixpath.join(posixpath.dirname(copy_path), outputs[-1]), helm))
            if outputs:
                rest = {
                    key: each for key, each in kustomization.to_json().items() if not key.startswith("helm")
                }
                resources = [each.text for each in kustomization.get("resources").items]
                generated[copy_path] = json.dumps(rest | {"resources": [*resources, *outputs]})
        overlay = replace(
            build,
            files={path: each for path, each in build.files.items() if path not in generated},
            generated=generated,
            needs_helm="",
            may_share_a_run=False,
        )
        return Build(own[0], (), overlay, tuple(entries))

    def _other(self, files: Files, file: str, entry: Node) -> Chart | None:
        if not entry.get("repo").text or files.under(local_chart(files, file, entry)):
            return None
        return self._with_login(
            Chart(entry.get("repo").text, entry.get("name").text, entry.get("version").text)
        )


def _with_tests(build: RenderSpec) -> tuple[str, ...]:
    """The flag would also leave out a hook that is both a test and a part of the upgrade."""
    return tuple(each for each in build.arguments if each != SKIP_TESTS)


def _with_classic_sources(item: Object) -> Object:
    """An Application's source with `oci://` is rendered as one with `chart` is."""
    item = copy.deepcopy({key: item.get(key) for key in ("metadata", "spec")}) | {
        "status": item.get("status")
    }
    for source in argo_sources(item):
        if address := chart_address(source):
            source |= {"repoURL": address.repository, "chart": address.name, "path": ""}
    return item
