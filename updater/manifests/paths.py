"""Searches the files and folders that a policy names. Nothing here knows which of them the cluster deploys."""

import contextlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from updater.manifests.argocd import repositories_of, sources_of, tool_of
from updater.manifests.chart import chart_folder, subchart_defaults
from updater.manifests.files import Files, is_under, join
from updater.manifests.folders import may_be_namespace
from updater.manifests.helm import candidates, guesses, release_places
from updater.manifests.kustomize import Build, ancestors
from updater.manifests.layers import ChartValues, Layer, file_layer
from updater.manifests.manifest import Manifest
from updater.manifests.nodes import ABSENT
from updater.manifests.overlay import Found, check_argocd_source, image_of, manifest_places, unseen_place
from updater.manifests.overrides import check_image_overrides, check_value_overrides
from updater.manifests.owner import Owner, instance_of, owner_of, release_of
from updater.manifests.path_index import PathIndex, index_path
from updater.manifests.place import NoPlaceError, Place, doubted, listed, possible
from updater.manifests.query import Query
from updater.manifests.releases import application_release, helm_release
from updater.manifests.values import Shape, shapes_in, value_at


class SearchPath(NamedTuple):
    path: str
    key: str
    is_specific: bool
    """It was written with {name}, so what it holds is about this workload."""


class _Candidate(NamedTuple):
    name: str
    resolve: Callable[[], list[Place]]
    is_named: bool = True
    """Something other than the image ties it to the workload."""


@dataclass(frozen=True, slots=True)
class _Search:
    files: Files
    paths: Sequence[SearchPath]
    query: Query
    may_guess: bool = False
    """Whether values count that only a render can tie to the container."""

    def in_scope(self, file: str) -> bool:
        return any(is_under(file, each.path) for each in self.paths)

    def locked(self, file: str) -> str:
        return "" if self.in_scope(file) else f"{file} is outside the path"

    @property
    def names(self) -> set[str]:
        """What the workload's release or application may be called."""
        workload, owner = self.query.workload, owner_of(self.query.workload)
        return {workload.name, release_of(workload), instance_of(workload), owner.name if owner else ""} - {
            ""
        }

    def _shapes(self, release: ChartValues, key: str) -> list[Shape]:
        is_guessed = self.may_guess and not key
        return guesses(release, self.query) if is_guessed else candidates(release, self.query, key)

    def manifests(self, index: PathIndex) -> Iterator[tuple[object, _Candidate]]:
        kind, namespace, name = self.query.workload.key
        for manifest, build in index.manifests.get((kind, name), {}).items():
            if may_be_namespace(manifest.namespace, namespace):
                found = Found(self.files, build, manifest, self.in_scope)
                yield manifest, _Candidate(str(manifest), partial(self._manifest_place, found))

    def _manifest_place(self, found: Found) -> list[Place]:
        check_argocd_source(self.files, posixpath.dirname(str(found.manifest)))
        names = image_of(found.manifest, self.query).names
        check_image_overrides(self.files, found.manifest.files, names, self.query)
        return manifest_places(found, self.query)

    def _own_releases(self, index: PathIndex, path: SearchPath) -> Iterator[tuple[Manifest, Build]]:
        workload, owner, names = self.query.workload, owner_of(self.query.workload), self.names
        if not release_of(workload):  # Charts call their workloads RELEASE-SOMETHING.
            names |= {workload.name[:at] for at, each in enumerate(workload.name) if each == "-"}
        for name in index.releases if path.is_specific else sorted(names):
            for manifest, build in index.releases.get(name, {}).items():
                if not (owner and _is_other_than(owner, manifest)):
                    yield manifest, build

    def releases(self, index: PathIndex, path: SearchPath) -> Iterator[tuple[object, _Candidate]]:
        workload = self.query.workload
        for manifest, build in self._own_releases(index, path):
            spec = manifest.document.get("spec")
            namespace = spec.get("destination", "namespace").text
            if manifest.kind == "HelmRelease":
                namespace = spec.get("targetNamespace").text or manifest.namespace
            if may_be_namespace(namespace, workload.namespace):
                found = Found(self.files, build, manifest, self.in_scope)
                for number, release in enumerate(self._releases_of(found)):
                    if self._shapes(release, path.key):
                        resolve = partial(self._release_place, found, release, path.key)
                        yield (manifest, number), _Candidate(str(manifest), resolve)

    def _releases_of(self, found: Found) -> list[ChartValues]:
        """The files that a release names count as this repository's if they are in it."""
        files, document = self.files, found.manifest.document
        if found.manifest.kind == "HelmRelease":
            chart = document.get("spec", "chart", "spec")
            is_here = chart.get("sourceRef", "kind").text == "GitRepository"
            return [helm_release(document, found, files if is_here else None, self.locked)]
        return [
            application_release(document, each, repositories_of(document, files), self.locked, found=found)
            for each in sources_of(document)
            if tool_of(each, files) == "helm"
        ]

    def _release_place(self, found: Found, release: ChartValues, key: str) -> list[Place]:
        return doubted(release_places(release, self.query.doubting(found.doubt), key), found.doubt)

    def values(self, index: PathIndex, path: SearchPath) -> Iterator[tuple[object, _Candidate]]:
        workload = self.query.workload
        named = {file for word in self.names for file in index.values.get(word, ())}
        # A folder of many files is no reason to take one that merely names the same image.
        direct = index.values.get("", [])
        others = (each for each in direct if not posixpath.basename(each).startswith("values"))
        is_few = len(list(islice(others, 2))) <= 1
        every = {file for each in index.values.values() for file in each} if path.is_specific else set()
        for file in sorted(named | every | set(direct if is_few else ())):
            release = self.files.once(("values", file), partial(_values_release, self.files, file))
            stated = release.values.get("namespaceOverride").text or release.values.get("namespace").text
            if stated not in {"", workload.namespace}:
                continue
            if path.is_specific or file in named:
                chart = release.chart.get("name").text
                mains = {name for each in self.names - {workload.name} for name in (each, f"{each}-{chart}")}
                is_main = path.is_specific or workload.name in re.split(r"[/.]", file)
                release = replace(release, names={workload.name} if is_main else mains)
            shapes = self._shapes(release, path.key)
            # A file that doesn't mention the image counts only if it is asked for by name.
            own = release.layers[-1].values
            is_mentioned = any(not each.keys or value_at(own, each.keys) is not ABSENT for each in shapes)
            if shapes and (is_mentioned or file == path.path):
                resolve = partial(self._values_place, file, release, path.key)
                yield (file, path.key), _Candidate(file, resolve, path.is_specific or file in named)

    def _values_place(self, file: str, release: ChartValues, key: str) -> list[Place]:
        folder = chart_folder(self.files, file)
        check_argocd_source(self.files, posixpath.dirname(file) if folder is None else folder)
        places = release_places(release, self.query, key)
        check_value_overrides(self.files, file, candidates(release, self.query, key), self.query)
        return places

    def unseen(self, index: PathIndex) -> Iterator[tuple[object, _Candidate]]:
        for file in index.partly_read:
            namespace = self.files.first_document(file).get("namespace").text
            is_ours = may_be_namespace(namespace, self.query.workload.namespace) and not ancestors(
                self.files, file
            )
            if is_ours and (place := unseen_place(self.files, file, self.query)):
                check_argocd_source(self.files, posixpath.dirname(file))
                check_image_overrides(self.files, {file}, set(), self.query)
                yield file, _Candidate(file, partial(list, [place]))


def _is_other_than(owner: Owner, manifest: Manifest) -> bool:
    is_elsewhere = bool(owner.namespace) and not may_be_namespace(manifest.namespace, owner.namespace)
    return owner.kind == manifest.kind and (owner.name != manifest.name or is_elsewhere)


def _values_release(files: Files, file: str) -> ChartValues:
    """A values file, on top of the defaults of the chart that it is in."""
    layers, folder = [file_layer(files, file, is_own=True)], chart_folder(files, file)
    if folder is None:
        return ChartValues(layers)
    if (defaults := join(folder, "values.yaml")) != file and defaults in files:
        layers.insert(0, file_layer(files, defaults, defaults=True, locked=f"{defaults} is the chart's"))
    layers.insert(
        0, Layer("a subchart", "defaults", subchart_defaults(files, folder), locked="it is a subchart's")
    )
    return ChartValues(layers, files.first_document(join(folder, "Chart.yaml")))


def _mentions(files: Files, index: PathIndex) -> dict[str, list[str]]:
    """The values files by the last part of each image's name."""
    found = defaultdict(list)
    for file in {file for each in index.values.values() for file in each}:
        for shape in shapes_in(files.first_document(file)):
            for repository in shape.repositories[:1]:
                found[repository.rpartition("/")[2]].append(file)
    return found


def _nothing_found(search: _Search, indexes: list[PathIndex]) -> NoPlaceError:
    workload, where = search.query.workload, listed(each.path or "." for each in search.paths)
    if not any(search.files.under(each.path) for each in search.paths):
        return NoPlaceError(f"branch {search.files.checkout.branch} has no {where}; check writeTo.git.paths")
    short_name = search.query.running.path.rpartition("/")[2]
    mentions = []
    for path, index in zip(search.paths, indexes, strict=True):
        by_name = search.files.once(("mentions", path.path), partial(_mentions, search.files, index))
        mentions += [f"{file} names the image, but not the workload" for file in by_name.get(short_name, ())]
    notes = mentions or [each for index in indexes for each in index.problems]
    others = (each for index in indexes for each in index.manifests.get((workload.kind, workload.name), ()))
    notes = [f"{each} has it in namespace {each.namespace}" for each in others] or notes
    return NoPlaceError(
        f"found neither {workload.key} nor values of it that name {search.query.running.repository} in {where}"
        + (f" ({listed(notes)})" if notes else "")
        + "; point writeTo.git.paths at its manifest, its overlay or its values file, or at FILE#KEY"
    )


def _candidates(search: _Search, indexes: list[PathIndex]) -> list[_Candidate]:
    found: dict[object, _Candidate] = {}
    for path, index in zip(search.paths, indexes, strict=True):
        releases = dict(search.releases(index, path))
        found |= releases | ({} if path.key else dict(search.manifests(index)))
    # A release knows the order of its values files, so they are no candidates of their own.
    if not any(isinstance(each, tuple) for each in found):
        values = [each for pair in zip(indexes, search.paths, strict=True) for each in search.values(*pair)]
        found |= {key: each for key, each in values if each.is_named or not found}
    return list((found or {key: each for index in indexes for key, each in search.unseen(index)}).values())


def search_paths(files: Files, paths: Sequence[SearchPath], query: Query) -> list[Place]:
    search = _Search(files, paths, query)
    indexes = [files.once(("path", each.path), partial(index_path, files, each.path)) for each in paths]
    found = _candidates(search, indexes) or _candidates(replace(search, may_guess=True), indexes)
    if not found:
        raise _nothing_found(search, indexes)
    if len(found) == 1:
        return found[0].resolve()
    doubt = (
        f"several places may set the image of {query.workload.key}: {listed(each.name for each in found)}; "
        "narrow writeTo.git.paths to the one that this cluster deploys"
    )
    with contextlib.suppress(NoPlaceError):
        if owner_of(query.workload):
            return doubted(possible(each.resolve for each in found), doubt, needs_owner=True)
    raise NoPlaceError(doubt)
