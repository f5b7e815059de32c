"""Finds everything that reads a file: Argo CD's and Flux's objects, in the cluster or in Git, overlays and charts."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from updater.kube.resources import Object, dig
from updater.manifests.chart import chart_folder
from updater.manifests.checkouts import Opened, repositories_for
from updater.manifests.files import KUSTOMIZATION_NAMES, Files, is_under, join
from updater.manifests.kustomize import build_of, includers
from updater.manifests.nodes import Node, YamlError
from updater.manifests.owner import (
    DEPLOYERS,
    GIT_REPOSITORIES,
    argo_branch,
    argo_sources,
    flux_branch,
    key_of,
)
from updater.manifests.path_index import outermost
from updater.manifests.render.deployments import (
    application_build,
    chart_build,
    helm_release_build,
    kustomization_build,
    overlay_build,
)
from updater.manifests.render.diff import DEPLOYER_GROUPS
from updater.manifests.render.spec import RenderSpec
from updater.model.workload import Key

VALUES_FILE = "values file"
"""The kind of a release that is known only by its values."""


@dataclass(frozen=True, slots=True, eq=False)
class Deployer:
    """An Application, a Kustomization or a HelmRelease; or an overlay or a chart that something unknown deploys."""

    key: Key
    item: Object | None = None
    file: str = ""
    """Where it is in Git. Empty if it is in the cluster."""
    build: RenderSpec | None = None
    """If it has no `item`."""

    @property
    def is_live(self) -> bool:
        return not self.file

    @property
    def namespace(self) -> str:
        """For the objects that name none."""
        spec = dig(self.item, "spec")
        own = self.key.namespace if self.key.kind == "HelmRelease" else ""
        return str(dig(spec, "destination", "namespace") or dig(spec, "targetNamespace") or own)

    @property
    def identity(self) -> object:
        """What a manifest has in common with the object that was made from it, even a commit later."""
        spec = dig(self.item, "spec")
        sources = [
            (each.get("path"), dig(each, "helm", "valueFiles")) for each in argo_sources(self.item or {})
        ]
        where = [dig(spec, "destination", key) or None for key in ("name", "server", "namespace")]
        return self.key.kind, self.key.name, sources, where, dig(spec, "path"), dig(spec, "kubeConfig")

    def __str__(self) -> str:
        if self.item is None and self.key.name == self.file:
            return f"the {self.key.kind} {self.file}"
        return str(self.key) if self.is_live else f"{self.key.kind} {self.key.name} in {self.file}"


class InCluster(NamedTuple):
    """Argo CD's and Flux's objects."""

    items: Mapping[str, Sequence[Object]]
    """By kind."""
    version: int
    """Changes when one of them does."""
    generators: Container[tuple[str, str]] = ()
    """The kind and name of each ApplicationSet whose Applications are among them."""


def deployers_of(files: Files, file: str, cluster: InCluster) -> list[Deployer]:
    """Those that read the file itself. What they deploy may be an Application or a HelmRelease in turn. It blocks."""
    live = files.once(("live deployers", cluster.version), lambda: _by_file(files, _live(files, cluster)))
    found = list(live.get(file, ()))
    declared = files.once("deployers", lambda: _by_file(files, _in_git(files)))
    in_git = [
        each for each in declared.get(file, ()) if (each.key.kind, each.key.name) not in cluster.generators
    ]
    for each in found:
        # Its own manifest. A second one like it is another cluster's.
        same = [other for other in in_git if other.identity == each.identity]
        same.sort(key=lambda other: dig(other.item, "spec") != dig(each.item, "spec"))
        in_git = [other for other in in_git if other not in same[:1]]
    overlays = files.once("overlays", lambda: _by_file(files, _overlays(files))).get(file, ())
    unknown = (each for each in overlays if each.file not in live and each.file not in declared)
    return [*found, *in_git, *unknown]


def _by_file(
    files: Files, deployers: Iterator[tuple[Deployer, list[RenderSpec]]]
) -> dict[str, list[Deployer]]:
    index = defaultdict(list)
    for deployer, builds in deployers:
        for path in {each[2] for build in builds for each in build.reads if each[:2] == files.checkout[:2]}:
            index[path].append(deployer)
    return dict(index)


def _builds(files: Files, kind: str, item: Object, repository: Object | None) -> list[RenderSpec]:
    """As far as they read this branch. `repository` is Flux's source, if that is known."""
    if kind == "Application":
        sources = argo_sources(item)
        opened: Opened = [
            files if not each.get("chart") and files.checkout.is_followed_by(*argo_branch(each)) else None
            for each in sources
        ]
        positions = range(len(sources)) if any(opened) else ()
        return [application_build(item, at, repositories_for(item, opened, at)) for at in positions]
    url, branch, pin = (
        flux_branch(repository) if repository else (files.checkout.url, files.checkout.branch, "")
    )
    is_followed = repository is None or (not pin and files.checkout.is_followed_by(url, branch))
    if not is_followed or source_of(kind, item).kind != GIT_REPOSITORIES.kind:
        return []
    return [kustomization_build(item, files) if kind == "Kustomization" else helm_release_build(item, files)]


def source_of(kind: str, item: Object) -> Key:
    """The Flux source of a Kustomization, or of a HelmRelease's chart."""
    spec = item.get("spec")
    reference = dig(spec, "sourceRef") or dig(spec, "chart", "spec", "sourceRef") or dig(spec, "chartRef")
    namespace = str(dig(reference, "namespace") or key_of(item, kind).namespace)
    return Key(str(dig(reference, "kind")), namespace, str(dig(reference, "name")))


def _live(files: Files, cluster: InCluster) -> Iterator[tuple[Deployer, list[RenderSpec]]]:
    sources = {
        key_of(each, GIT_REPOSITORIES.kind): each for each in cluster.items.get(GIT_REPOSITORIES.kind, ())
    }
    for kind in DEPLOYERS:
        for item in cluster.items.get(kind, ()):
            repository = sources.get(source_of(kind, item))
            if kind == "Application" or repository:
                yield Deployer(key_of(item, kind), item), _builds(files, kind, item, repository)


def _manifests(files: Files) -> Iterator[tuple[str, Object]]:
    """Argo CD's and Flux's, as each overlay leaves them."""
    roots = set[str]()
    for path in files.under(""):
        with contextlib.suppress(YamlError):
            if files.may_have_deployer(path):
                chart = chart_folder(files, path)
                is_template = chart is not None and is_under(path, join(chart, "templates"))
                roots.update(() if is_template else outermost(files, path))
    for root in sorted(roots):
        for each in build_of(files, root).manifests:
            if each.document.get("apiVersion").text.startswith(
                (*DEPLOYER_GROUPS, "source.toolkit.fluxcd.io/")
            ):
                metadata = {"name": each.name, "namespace": each.namespace}
                yield root, each.document.to_json() | {"metadata": metadata}


def _in_git(files: Files) -> Iterator[tuple[Deployer, list[RenderSpec]]]:
    manifests = list(_manifests(files))
    sources = [(root, each) for root, each in manifests if each["kind"] == GIT_REPOSITORIES.kind]
    for root, item in manifests:
        if (kind := item["kind"]) in DEPLOYERS:
            named = [pair for pair in sources if pair[1]["metadata"]["name"] == source_of(kind, item).name]
            # Each cluster's folder may have a source of the same name.
            nearest = max(
                named, key=lambda pair: len(posixpath.commonpath([root, pair[0]])), default=("", None)
            )[1]
            yield Deployer(key_of(item, kind), item, root), _builds(files, kind, item, nearest)
        elif kind == "ApplicationSet":
            # What its generators fill in is unknown, so it reads only the files that its template spells out.
            template = {"metadata": item["metadata"], "spec": dig(item, "spec", "template", "spec")}
            if builds := [each for each in _builds(files, "Application", template, None) if each.files]:
                build = replace(builds[0], problem="its generators are not run")
                yield Deployer(key_of(item, kind), file=root, build=build), builds


def _overlays(files: Files) -> Iterator[tuple[Deployer, list[RenderSpec]]]:
    for file in files.under(""):
        is_outermost = posixpath.basename(file) in KUSTOMIZATION_NAMES and file not in includers(files)
        if is_outermost and files.first_document(file).get("kind").text != "Component":
            build = overlay_build(files, file)
            yield Deployer(Key("overlay", "", file), file=file, build=build), [build]
        elif posixpath.basename(file) == "Chart.yaml" and _has_local_dependency(files.first_document(file)):
            folder = posixpath.dirname(file)
            build = chart_build(files, folder, join(folder, "values.yaml"), "release", "")
            # An edit to its own values is one for a release of it.
            others = {path: each for path, each in build.files.items() if not is_under(each.path, folder)}
            yield Deployer(Key("chart", "", file), file=file, build=build), [replace(build, files=others)]


def _has_local_dependency(chart: Node) -> bool:
    return any(each.get("repository").text.startswith("file://") for each in chart.get("dependencies").items)


def unused_values_files(files: Files, folder: str, cluster: InCluster) -> list[str]:
    """Those beside a chart that no known release reads. Something deploys them, or they wouldn't be there."""
    names = ((each, each.removeprefix(folder).lstrip("/")) for each in files.under(folder))
    return [
        path
        for path, name in names
        if "values" in name
        and name.endswith((".yaml", ".yml"))
        and name.partition("/")[0] not in {"values.yaml", "templates", "charts", "ci", "tests", "examples"}
        and not deployers_of(files, path, cluster)
    ]
