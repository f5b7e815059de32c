"""Indexes what a file or folder holds: manifests, releases and values files, by the names that lead to them."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field

from updater.manifests.chart import chart_folder, chart_name
from updater.manifests.files import KUSTOMIZATION_NAMES, YAML_SUFFIXES, Files, is_manifest, is_under, join
from updater.manifests.kustomize import Build, ancestors, build_of, includers
from updater.manifests.manifest import Manifest
from updater.manifests.nodes import YamlError
from updater.manifests.releases import release_name
from updater.model.kinds import RELEASE_KINDS


@dataclass
class PathIndex:
    """What one path holds."""

    manifests: dict[tuple[str, str], dict[Manifest, Build]] = field(default_factory=lambda: defaultdict(dict))
    releases: dict[str, dict[Manifest, Build]] = field(default_factory=lambda: defaultdict(dict))
    """HelmReleases and Applications, by their own name and by that of their release."""
    values: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Values files by each word that says whose they are. Those right in the path are also under ""."""
    partly_read: list[str] = field(default_factory=list)
    """Kustomizations that include something that can't be read."""
    problems: list[str] = field(default_factory=list)


def outermost(files: Files, path: str) -> list[str]:
    """The kustomizations that use a file and that no other uses, or else the file itself."""
    above = sorted(ancestors(files, path))
    return [each for each in above if each not in includers(files)] or above[:1] or [path]


def _index_values(files: Files, root: str, path: str, index: PathIndex) -> None:
    folder, name = posixpath.split(path)
    chart = chart_folder(files, path)
    is_subchart = bool(chart) and chart_folder(files, chart or "") is not None
    if name in {"Chart.yaml", "values.schema.json"} or (is_subchart and path != root):
        return
    words = {
        *folder.split("/"),
        name.rpartition(".")[0],
        "" if chart is None else chart_name(files, chart),
    } - {""}
    for word in words | ({""} if root in {path, folder} else set()):
        index.values[word].append(path)


def _index_file(files: Files, root: str, path: str, index: PathIndex) -> None:
    folder, name = posixpath.split(path)
    if name in KUSTOMIZATION_NAMES or path in includers(files):
        _index_manifests(files, root, path, index)
    elif path == root or files.keywords(path):
        chart = chart_folder(files, path)
        if chart is not None and is_under(path, join(chart, "templates")):
            raise YamlError("is a template")
        documents = files.documents(path)
        if len(documents) == 1 and not is_manifest(documents[0]):
            _index_values(files, root, path, index)
        elif path == root or not files.kustomization_in(folder):  # Or else its kustomization leaves it out.
            _index_manifests(files, root, path, index)


def _index_manifests(files: Files, root: str, path: str, index: PathIndex) -> None:
    folder, name = posixpath.split(path)
    for overlay in outermost(files, path):
        build = build_of(files, overlay)
        for manifest in build.by_file.get(path, ()):
            index.manifests[manifest.kind_name, manifest.name][manifest] = build
            if manifest.kind in RELEASE_KINDS:
                for each in (manifest.name, release_name(manifest.name, manifest.document.get("spec"))):
                    index.releases[each][manifest] = build
        if overlay == path or (name in KUSTOMIZATION_NAMES and folder == root):
            index.problems += build.unread
            if overlay != path:
                index.problems.append(f"{path} is a base of {overlay}")
        if build.unread and name in KUSTOMIZATION_NAMES and root in {path, folder}:
            index.partly_read.append(path)


def index_path(files: Files, root: str) -> PathIndex:
    index = PathIndex()
    for path in files.under(root):
        if path == root or path.endswith((*YAML_SUFFIXES, "Kustomization")):
            try:
                _index_file(files, root, path, index)
            except YamlError as error:
                index.problems.append(f"{path} {error}")
    return index
