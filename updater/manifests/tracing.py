"""Traces a workload through its Argo CD or Flux owner to the files that it is deployed from."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from updater.kube.resources import Object, dig
from updater.manifests.argocd import sources_of, tool_of
from updater.manifests.checkouts import Checkouts, Opened, open_files, open_sources, repositories_for
from updater.manifests.files import Files
from updater.manifests.folders import Folder, argo_folder, find_one, flux_folder, not_found, places_in_folders
from updater.manifests.helm import InlineValuesError, candidates, release_places
from updater.manifests.kustomize import with_entry
from updater.manifests.layers import ChartValues, argo_layers
from updater.manifests.nodes import Node, from_json
from updater.manifests.overlay import FluxOverrideError, Found, entry_place
from updater.manifests.owner import Reader, flux_source, key_of, live_parameters, owner_of_object, read_owner
from updater.manifests.place import NoPlaceError, Place, doubted, possible
from updater.manifests.query import Query
from updater.manifests.releases import application_release, helm_release
from updater.manifests.worker import in_worker

_Search = Callable[[Found | None, bool], list[Place]]
"""Takes the owner's manifest in Git, and whether to ask for that if the inline values are a possible place."""


@dataclass(frozen=True, slots=True)
class ManifestTracer:
    reader: Reader
    checkouts: Checkouts

    async def _flux_folders(self, kustomization: Object) -> list[Folder]:
        namespace, spec = key_of(kustomization, "").namespace, kustomization.get("spec")
        source = await flux_source(self.reader, dig(spec, "sourceRef"), namespace)
        return [await in_worker(flux_folder, await open_files(self.checkouts, *source), from_json(spec))]

    async def in_git(
        self,
        item: Object,
        kind: str,
        reason: NoPlaceError,
        if_generated: str = "move the value to a values file",
    ) -> Found:
        """The manifest of an owner, which has an owner in turn."""
        key, parent = key_of(item, kind), owner_of_object(item, kind)
        if generators := [each.get("kind") for each in dig(item, "metadata", "ownerReferences") or ()]:
            raise NoPlaceError(f"{reason}, which its {generators[0]} generates; {if_generated}")
        if parent is None or parent.kind == "HelmRelease":
            raise NoPlaceError(f"{reason}, and no mark leads to its manifest in Git; set writeTo.git.paths")
        owner = await read_owner(self.reader, parent, key)
        if parent.kind == "Kustomization":
            folders = await self._flux_folders(owner)
        else:
            opened = await open_sources(self.checkouts, owner)
            if not (folders := await in_worker(_argo_folders, _without_status(owner), opened)):
                _raise_first(opened)
        if (chosen := await in_worker(find_one, folders, key)) is None:
            raise not_found(folders, key)
        return chosen[1]


@dataclass(frozen=True, slots=True)
class Tracer(ManifestTracer):
    query: Query

    async def _with_inline_values(self, item: Object, kind: str, search: _Search) -> list[Place]:
        try:
            return await in_worker(search, None, True)  # noqa: FBT003 - see the type
        except InlineValuesError as reason:
            try:
                found = await self.in_git(item, kind, reason)
            except NoPlaceError as error:
                with contextlib.suppress(InlineValuesError):
                    return await in_worker(search, None, False)  # noqa: FBT003 - as above
                raise error from None
        return doubted(await in_worker(search, found, False), found.doubt)  # noqa: FBT003 - as above

    async def kustomization(self, item: Object) -> list[Place]:
        try:
            return await in_worker(places_in_folders, await self._flux_folders(item), self.query)
        except FluxOverrideError as error:
            found = await self.in_git(item, "Kustomization", error)
            return doubted([await in_worker(_flux_entry_place, found, error, self.query)], found.doubt)

    async def helm_release(self, item: Object) -> list[Place]:
        reference, chart_files = dig(item, "spec", "chart", "spec", "sourceRef"), None
        if dig(reference, "kind") == "GitRepository":
            with contextlib.suppress(NoPlaceError):  # The inline values may be enough.
                source = await flux_source(self.reader, reference, key_of(item, "").namespace)
                chart_files = await open_files(self.checkouts, *source)
        # By default Flux builds a chart again only when its version changes, so a commit to it wouldn't arrive.
        is_rebuilt = dig(item, "spec", "chart", "spec", "reconcileStrategy") == "Revision"
        history = dig(item, "status", "history") or ()

        def locked(path: str) -> str:
            reason = f"without reconcileStrategy: Revision, Flux ignores a change to {path}"
            return "" if is_rebuilt else reason

        def search(found: Found | None, asks: bool) -> list[Place]:  # noqa: FBT001 - see the type
            document = found.manifest.document if found else _without_status(item)
            release = helm_release(document, found, chart_files, locked)
            # With `chartRef`, only the status has the chart's name.
            release.names |= {f"{dig(each, 'name')}-{dig(each, 'chartName')}" for each in history}
            return release_places(release, self.query, is_in_git=asks)

        return await self._with_inline_values(item, "HelmRelease", search)

    async def application(self, item: Object) -> list[Place]:
        opened = await open_sources(self.checkouts, item)

        def search(found: Found | None, asks: bool) -> list[Place]:  # noqa: FBT001 - see the type
            return _application_places(item, found, opened, self.query, asks=asks)

        return await self._with_inline_values(item, "Application", search)


def _without_status(item: Object) -> Node:
    return from_json({"metadata": {"name": dig(item, "metadata", "name")}, "spec": item.get("spec")})


def _raise_first(opened: Opened) -> None:
    for each in opened:
        if isinstance(each, NoPlaceError):
            raise each
        if each and each.checkout.read_only:
            raise NoPlaceError(each.checkout.read_only)


def _flux_entry_place(found: Found, override: FluxOverrideError, query: Query) -> Place:
    name = override.entry.get("name").text
    images = found.manifest.document.get("spec", "images").items
    entries = [each for each in images if each.get("name").text == name]
    if problem := found.why_locked(entries[0].file) if len(entries) == 1 else "not in Git":
        raise NoPlaceError(f"{override}, but {problem}; set it in the overlay")
    place = entry_place(found.files, entries[0], query, with_entry(name, entries[0]), override.reach)
    return replace(place, release=(found.manifest.kind, found.manifest.name))


def _argo_folders(application: Node, opened: Opened) -> list[Folder]:
    return [
        argo_folder(files, application, source)
        for source, files in zip(sources_of(application), opened, strict=True)
        if isinstance(files, Files) and not files.checkout.read_only
        if tool_of(source, files) in {"kustomize", "directory"}
    ]


def _identities(sources: list[Node]) -> list[list[str]]:
    return [[each.get(key).text for key in ("repoURL", "path", "chart")] for each in sources]


def _releases(item: Object, found: Found | None, opened: Opened) -> list[ChartValues]:
    live, releases = _without_status(item), []
    document, name = found.manifest.document if found else live, key_of(item, "").name
    if _identities(sources_of(document)) != _identities(sources_of(live)):
        raise NoPlaceError(f"Application {name} has other sources in Git than in the cluster; sync it")
    is_in_git = bool(owner_of_object(item, "Application")) and not dig(item, "metadata", "ownerReferences")
    for position, (source, running) in enumerate(zip(sources_of(document), sources_of(live), strict=True)):
        repositories = repositories_for(item, opened, position)
        if (tool := tool_of(source, repositories[""])) == "plugin":
            raise NoPlaceError(f"a plugin renders Application {name}; set writeTo.git.paths")
        if tool == "helm":
            release = application_release(
                live, source, repositories, lambda _: "", found=found, is_in_git=is_in_git
            )
            only_live = from_json({"parameters": live_parameters(running.to_json(), source.to_json())})
            reason = f"a parameter of Application {name} sets it in the cluster, and not in Git"
            above = argo_layers(only_live, f"Application {name}", None)
            release.layers += [replace(each, locked=reason) for each in above]
            releases.append(release)
    return releases


def _application_places(
    item: Object, found: Found | None, opened: Opened, query: Query, *, asks: bool
) -> list[Place]:
    releases, folders = _releases(item, found, opened), _argo_folders(_without_status(item), opened)
    if find_one(folders, query.workload.key):
        return places_in_folders(folders, query)
    naming = [each for each in releases if candidates(each, query)]
    try:
        if not releases:
            return places_in_folders(folders, query)
        places = possible(partial(release_places, each, query, is_in_git=asks) for each in naming or releases)
    except NoPlaceError as error:
        if not naming and not isinstance(error, InlineValuesError):
            _raise_first(opened)
        raise
    name = key_of(item, "").name
    doubt = f"several charts of Application {name} may set {query.running.repository}; set writeTo.git.paths"
    return doubted(places, doubt * (len(naming or releases) > 1))
