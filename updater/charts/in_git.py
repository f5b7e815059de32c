"""Finds the charts that a Chart.yaml or a kustomization in Git names. It blocks."""

import posixpath
from collections.abc import Iterator

from updater.manifests.files import KUSTOMIZATION_NAMES, Files, join
from updater.manifests.nodes import Node
from updater.manifests.render.deployments import local_chart
from updater.manifests.render.inputs import is_copy_of
from updater.manifests.render.spec import RenderSpec
from updater.model.chart import ChartAddress, ChartSource


def dependencies(files: Files, folder: str) -> Iterator[tuple[str, ChartSource]]:
    """Each with its alias. Those that are in the repository have no version to update."""
    charts = join(folder, "charts")
    copies = {each.removeprefix(f"{charts}/").partition("/")[0] for each in files.under(charts)}
    for name in ("Chart.yaml", "requirements.yaml"):
        file = join(folder, name)
        for position, entry in enumerate(files.first_document(file).get("dependencies").items):
            address = ChartAddress(entry.get("repository").text, entry.get("name").text)
            if not address.repository or address.repository.startswith("file://"):
                continue
            skip = ""
            if name != "Chart.yaml":
                skip = f"it is set in {file}; move the dependencies to a Chart.yaml with apiVersion: v2"
            elif any(is_copy_of(each, address.name) for each in copies):
                skip = f"a copy of it is in {charts}, and Helm takes that; remove the copy from Git"
            yield entry.get("alias").text, _source(address, entry, file, ("dependencies", position), skip)


def helm_charts(files: Files, build: RenderSpec) -> Iterator[tuple[str, ChartSource]]:
    """Of every kustomization that the build reads, each with its release's name."""
    for file in kustomizations_of(build).values():
        for position, entry in enumerate(files.first_document(file).get("helmCharts").items):
            if repository := entry.get("repo").text:
                copy = local_chart(files, file, entry)
                skip = f"a copy of it is in {copy}; remove that from Git" if files.under(copy) else ""
                address = ChartAddress(repository, entry.get("name").text)
                yield (
                    entry.get("releaseName").text,
                    _source(address, entry, file, ("helmCharts", position), skip),
                )


def kustomizations_of(build: RenderSpec) -> dict[str, str]:
    """Their paths in the repository, by those of their copies."""
    files = sorted(build.files.items())
    return {copy: each.path for copy, each in files if posixpath.basename(copy) in KUSTOMIZATION_NAMES}


def _source(address: ChartAddress, entry: Node, file: str, at: tuple[str, int], skip: str) -> ChartSource:
    version = entry.get("version").text
    return ChartSource(address=address, version=version, at=(*at, "version"), file=file, skip=skip)
