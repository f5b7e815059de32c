"""Renders a build before and after an edit. Edits to different objects of one build share the second render."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from updater.git.tree import EditedTree
from updater.kube.kinds.custom import CustomKind
from updater.manifests.editing import Draft
from updater.manifests.edits import Edit
from updater.manifests.files import read_file
from updater.manifests.manifest import split_image
from updater.manifests.nodes import split_documents
from updater.manifests.place import NoPlaceError, Place
from updater.manifests.render.diff import ObjectDiff, diffs_between
from updater.manifests.render.renderer import Renderer
from updater.manifests.render.spec import RenderError, RenderSpec
from updater.manifests.worker import Batcher, in_worker
from updater.model.image import is_same_image

_CACHED_COMPARISONS = 5000


class BrokenError(NoPlaceError):
    """The build renders, and with the edit it no longer does."""


class _Request(NamedTuple):
    build: RenderSpec
    place: Place
    edit: Edit

    @property
    def objects(self) -> set[tuple[str, str]]:
        """The kinds and names that the finder expects it to change."""
        reach = {(kind, name) for kind, _, name in self.place.workloads or ()}
        return set() if self.place.doubt else {self.place.release} if self.place.release else reach


class Comparer:
    """Its methods raise RenderError if even the first render fails."""

    def __init__(self, renderer: Renderer, kinds: Iterable[CustomKind] = ()) -> None:
        """`kinds` are the custom ones that a policy selects."""
        self.renderer, self._kinds = renderer, {each.name: each for each in kinds}
        self._known: LRUCache[Hashable, list[ObjectDiff]] = LRUCache(_CACHED_COMPARISONS)
        self._batchers: WeakValueDictionary[Hashable, Batcher[_Request, list[ObjectDiff] | None]] = (
            WeakValueDictionary()
        )

    async def of_edit(self, build: RenderSpec, place: Place, edit: Edit) -> list[ObjectDiff]:
        request, key = _Request(build, place, edit), (build.key, place.checkout[:2], edit.encode())
        if (found := self._known.get(key)) is None:
            if request.objects and build.tool != "helm":
                found = await self._batchers.setdefault(key[:2], Batcher(self._together)).submit(request)
            found = self._known[key] = await self._of_edits([request]) if found is None else found
        return found

    async def of_builds(self, before: RenderSpec, after: RenderSpec) -> list[ObjectDiff]:
        if (found := self._known.get(key := (before.key, after.key))) is None:
            found = self._known[key] = await self._compare(before, after) if before.key != after.key else []
        return found

    async def _of_edits(self, requests: Sequence[_Request]) -> list[ObjectDiff]:
        build, checkout = requests[0].build, requests[0].place.checkout

        def edited() -> RenderSpec:
            draft = Draft(checkout.tree)
            draft.make(each.edit for each in requests)
            return build.with_edits(checkout, draft.write_to(EditedTree(checkout.tree)))

        return await self._compare(build, await in_worker(edited))

    async def _compare(self, before: RenderSpec, after: RenderSpec) -> list[ObjectDiff]:
        if before.tool == "none" and not before.problem:
            return await in_worker(
                lambda: diffs_between(_texts(before, after), _texts(after, before), self._kinds)
            )
        old, new = await asyncio.gather(*map(self.renderer.render, (before, after)), return_exceptions=True)
        if isinstance(old, BaseException):
            raise old
        if isinstance(new, BaseException):
            raise BrokenError(f"it no longer renders: {new}") if isinstance(new, RenderError) else new
        changes = await in_worker(diffs_between, old, new, self._kinds)
        if before.tool == "helm" and any(each.has_more for each in changes):
            # Only now, so that a time in the output differs here if it differed there.
            again = await self.renderer.render(before, again=True)
            changes = await in_worker(diffs_between, old, new, self._kinds, again)
        return changes

    async def _together(self, requests: list[_Request]) -> list[list[ObjectDiff] | None]:
        """None for each, unless every change is expected of exactly one edit."""
        distinct = list({each.edit.encode(): each for each in requests}.values())
        try:
            changes = await self._of_edits(distinct)
        except NoPlaceError:
            return [None] * len(requests)
        shares = [changes] if len(distinct) == 1 else await in_worker(_shares, distinct, changes)
        by_edit = {each.edit.encode(): share for each, share in zip(distinct, shares or (), strict=False)}
        return [by_edit.get(each.edit.encode()) for each in requests]


def _texts(build: RenderSpec, other: RenderSpec) -> list[str]:
    """The documents of the plain files that differ from the other build's."""
    differing = (each for path, each in build.files.items() if other.files.get(path) != each)
    texts = (read_file(each.checkout.tree, each.path).decode(errors="replace") for each in differing)
    return [document for each in texts for document in split_documents(each)]


def _shares(requests: Sequence[_Request], changes: Iterable[ObjectDiff]) -> list[list[ObjectDiff]] | None:
    claims: dict[tuple[str, str], list[int]] = {}
    for position, request in enumerate(requests):
        for each in request.objects:
            claims.setdefault(each, []).append(position)
    shares: list[list[ObjectDiff]] = [[] for _ in requests]
    for change in changes:
        positions, claimed = claims.get((change.key.kind, change.key.name), []), Counter[str]()
        if not positions or (positions[1:] and change.has_more):
            return None
        for position in positions:
            names = requests[position].place.names
            images = {
                container: each
                for container, each in change.images.items()
                if any(is_same_image(split_image(each[0])[0], name) for name in names)
            }
            claimed.update(images.keys())
            shares[position].append(change._replace(images=images))
        if claimed != Counter(change.images.keys()):
            return None
    return shares
