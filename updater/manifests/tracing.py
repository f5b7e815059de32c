"""Traces a workload through its Argo CD or Flux owner to the files that it is deployed from."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from updater.kube.resources import Object
from updater.manifests.files import Files, join
from updater.manifests.folders import Folder, argo_folder, find_one, flux_folder, not_found, place_in_folders
from updater.manifests.helm import InlineValuesError, candidates, release_place
from updater.manifests.kustomize import with_entry
from updater.manifests.nodes import Node, from_json
from updater.manifests.overlay import FluxOverrideError, Found, entry_place
from updater.manifests.owner import (
    Reader,
    argo_branch,
    argo_sources,
    dig,
    flux_source,
    key_of,
    owner_of_object,
    read_owner,
)
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.query import Query
from updater.manifests.releases import application_release, helm_release, sources_of

OpenCheckout = Callable[[str, str], Awaitable[Checkout]]
_Opened = list[Files | NoPlaceError | None]


def _is_helm(source: Node, files: Files | None) -> bool:
    has_chart = files is not None and join(source.get("path").text, "Chart.yaml") in files
    return bool(source.get("chart").text or source.get("helm").fields or has_chart)


def _unlocked(_: str) -> str:
    return ""


@dataclass(frozen=True, slots=True)
class Tracer:
    reader: Reader
    open_checkout: OpenCheckout
    query: Query

    async def _open(self, url: str, branch: str) -> Files:
        return await asyncio.to_thread(Files, await self.open_checkout(url, branch))

    async def _open_sources(self, application: Object) -> _Opened:
        """Only the source that holds the value has to be in the config. None is a chart from a registry."""
        opened: _Opened = []
        for source in argo_sources(application):
            try:
                opened.append(None if source.get("chart") else await self._open(*argo_branch(source)))
            except NoPlaceError as error:
                opened.append(error)
        return opened

    async def _flux_folders(self, kustomization: Object) -> list[Folder]:
        namespace, spec = key_of(kustomization, "").namespace, kustomization.get("spec")
        files = await self._open(*await flux_source(self.reader, dig(spec, "sourceRef"), namespace))
        return [await asyncio.to_thread(flux_folder, files, from_json(spec))]

    async def _in_git(self, item: Object, kind: str, reason: NoPlaceError) -> Found:
        """The manifest of an owner, which has an owner in turn."""
        key, parent = key_of(item, kind), owner_of_object(item, kind)
        if generators := [each.get("kind") for each in dig(item, "metadata", "ownerReferences") or ()]:
            raise NoPlaceError(
                f"{reason}, which its {generators[0]} generates; move the value to a values file"
            )
        if parent is None or parent.kind == "HelmRelease":
            raise NoPlaceError(f"{reason}, and no mark leads to its manifest in Git; set writeTo.git.paths")
        owner = await read_owner(self.reader, parent, key)
        if parent.kind == "Kustomization":
            folders = await self._flux_folders(owner)
        else:
            opened = await self._open_sources(owner)
            folders = await asyncio.to_thread(_argo_folders, _without_status(owner), opened)
            for error in opened if not folders else ():
                if isinstance(error, NoPlaceError):
                    raise error
        if (chosen := await asyncio.to_thread(find_one, folders, key)) is None:
            raise not_found(folders, key)
        chosen[1].check_certain()
        return chosen[1]

    async def kustomization(self, item: Object) -> Place:
        try:
            return await asyncio.to_thread(place_in_folders, await self._flux_folders(item), self.query)
        except FluxOverrideError as error:
            found = await self._in_git(item, "Kustomization", error)
            return await asyncio.to_thread(_flux_entry_place, found, error, self.query)

    async def helm_release(self, item: Object) -> Place:
        reference, chart_files = dig(item, "spec", "chart", "spec", "sourceRef"), None
        if dig(reference, "kind") == "GitRepository":
            with contextlib.suppress(NoPlaceError):  # The inline values may be enough.
                source = await flux_source(self.reader, reference, key_of(item, "").namespace)
                chart_files = await self._open(*source)
        # By default Flux builds a chart again only when its version changes, so a commit to it wouldn't arrive.
        is_rebuilt = dig(item, "spec", "chart", "spec", "reconcileStrategy") == "Revision"

        def locked(path: str) -> str:
            reason = f"without reconcileStrategy: Revision, Flux ignores a change to {path}"
            return "" if is_rebuilt else reason

        def place(found: Found | None) -> Place:
            document = found.manifest.document if found else _without_status(item)
            return release_place(helm_release(document, found, chart_files, locked), self.query)

        try:
            return await asyncio.to_thread(place, None)
        except InlineValuesError as error:
            return await asyncio.to_thread(place, await self._in_git(item, "HelmRelease", error))

    async def application(self, item: Object) -> Place:
        opened, live = await self._open_sources(item), _without_status(item)
        is_generated = dig(item, "metadata", "ownerReferences")
        is_in_git = bool(owner_of_object(item, "Application")) and not is_generated

        def place(found: Found | None) -> Place:
            return _application_place(live, found, opened, self.query, is_in_git=is_in_git)

        try:
            return await asyncio.to_thread(place, None)
        except InlineValuesError as error:
            return await asyncio.to_thread(place, await self._in_git(item, "Application", error))


def _without_status(item: Object) -> Node:
    return from_json({"metadata": {"name": dig(item, "metadata", "name")}, "spec": item.get("spec")})


def _flux_entry_place(found: Found, override: FluxOverrideError, query: Query) -> Place:
    name = override.entry.get("name").text
    images = found.manifest.document.get("spec", "images").items
    entries = [each for each in images if each.get("name").text == name]
    if problem := found.why_locked(entries[0].file) if len(entries) == 1 else "not in Git":
        raise NoPlaceError(f"{override}, but {problem}; set it in the overlay")
    return entry_place(found.files, entries[0], query, with_entry(name, entries[0]), override.reach)


def _argo_folders(application: Node, opened: _Opened) -> list[Folder]:
    return [
        argo_folder(files, application, source)
        for source, files in zip(sources_of(application), opened, strict=True)
        if isinstance(files, Files) and not _is_helm(source, files) and not source.get("plugin").fields
        if source.get("path").text or not source.get("ref").text
    ]


def _identities(sources: list[Node]) -> list[list[str]]:
    return [[each.get(key).text for key in ("repoURL", "path", "chart")] for each in sources]


def _application_place(
    live: Node, found: Found | None, opened: _Opened, query: Query, *, is_in_git: bool
) -> Place:
    name, sources = live.get("metadata", "name").text, sources_of(found.manifest.document if found else live)
    if _identities(sources) != _identities(sources_of(live)):
        raise NoPlaceError(f"Application {name} has other sources in Git than in the cluster; sync it")
    if any(each.get("plugin").value is not None for each in sources):
        raise NoPlaceError(f"a plugin renders Application {name}; set writeTo.git.paths")
    readable = [each if isinstance(each, Files) else None for each in opened]
    pairs = list(zip(sources, readable, strict=True))
    references = {f"${source.get('ref').text}": files for source, files in pairs if files}
    release_of = partial(application_release, found=found, is_in_git=is_in_git)
    releases = []
    for source, files in pairs:
        if _is_helm(source, files):
            repositories = references | ({"": files} if files else {})
            releases.append(release_of(name, source, repositories, _unlocked))
    folders = _argo_folders(live, opened)
    naming = [each for each in releases if candidates(each, query)]
    if find_one(folders, query.workload.key):
        return place_in_folders(folders, query)
    if len(naming) > 1:
        raise NoPlaceError(
            f"several charts of Application {name} name {query.running.repository}; set writeTo.git.paths"
        )
    for error in opened if not naming else ():
        if isinstance(error, NoPlaceError):
            raise error
    return release_place((naming or releases)[0], query) if releases else place_in_folders(folders, query)
