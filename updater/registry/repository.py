"""One repository, as one set of credentials sees it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from datetime import datetime
from http import HTTPStatus
from typing import Any, NamedTuple, Self, TypeVar, cast

from cachetools import LRUCache

from updater.model.errors import CheckError
from updater.model.image import DIGEST
from updater.model.platform import Platform
from updater.net.cache import SingleFlightCache
from updater.net.http import Response, TooLargeError, server_of
from updater.net.memory import Reservation, reserve
from updater.registry.access import Access
from updater.registry.errors import UnreadableError
from updater.registry.host import retry_budget
from updater.registry.manifest import (
    MANIFEST_TYPES,
    MAX_DOCUMENT_BYTES,
    MAX_VERSION_LENGTH,
    NO_IMAGE_IN_INDEX,
    NOT_RUNNABLE,
    VERSION_KEY,
    Build,
    Manifest,
    artifact_kind,
    hash_of,
    image_entries,
    platform_in,
)
from updater.registry.referrers import Referrer, list_referrers, referrers_in, size_of_referrers
from updater.registry.tags import TagList, TagLister

T = TypeVar("T")

_BYTES_PER_CACHE_ENTRY = 400
_MAX_METADATA_ENTRIES = 20_000
_MAX_INDEX_ENTRIES_READ = 16


def blob_cache(size: int) -> LRUCache[Hashable, bytes]:
    """For content by digest, which outlives a poll. `size` is in bytes."""
    return LRUCache(size, lambda content: len(content) + _BYTES_PER_CACHE_ENTRY)


def metadata_cache() -> LRUCache[Hashable, Any]:
    """For the digest that each tag last named, and what was learned from each digest's bytes.

    It is apart from the content, which is a hundred times as large and would push it out.
    """
    return LRUCache(
        _MAX_METADATA_ENTRIES, lambda value: 1 + len(value) // 2 if type(value) is frozenset else 1
    )


class CacheKey(NamedTuple):
    repository: "Repository"
    request: Hashable


class _Outline(NamedTuple):
    """The little that is kept of a manifest, which may be large, while its parts are fetched."""

    kind: str
    config: str
    images: list[str]
    version: str


@dataclass(eq=False, repr=False)
class Repository:
    """`name`, `tags` and `resolve` are public. Every method raises CheckError if it gets no usable answer."""

    name: str
    _access: Access
    _cache: SingleFlightCache
    _blobs: LRUCache[Hashable, bytes]
    _metadata: LRUCache[Hashable, Any]
    upstream: "Repository | None" = field(default=None, kw_only=True)
    """What it is a mirror of."""

    @property
    def origin(self) -> "Repository":
        """Where to search among tags. A cache lists only what was pulled, and would pull all that we look at."""
        return self.upstream or self

    def with_own_caches(self) -> Self:
        """For one of thousands of lookups, which would push all else out of the shared caches."""
        return replace(
            self,
            _cache=SingleFlightCache(),
            _blobs=blob_cache(MAX_DOCUMENT_BYTES),
            _metadata=metadata_cache(),
        )

    def cached(
        self, key: Hashable, fetch: Callable[[], Awaitable[T]], size: Callable[[T], int] | None = None
    ) -> Awaitable[T]:
        """Fetches once a poll, for all the workloads that use this repository with these credentials."""
        shared = CacheKey(self, key)
        if (budget := retry_budget.get(None)) and budget.is_optional and not self._cache.has_value(shared):
            # It gives up sooner than a decision would, so no decision may get its failure.
            shared = CacheKey(self, ("optional", key))
        return self._cache.get(shared, fetch, size)

    def reserve_memory(self) -> contextlib.AbstractAsyncContextManager[Reservation]:
        """For a caller that keeps one answer while it waits for another."""
        return reserve(server_of(self._access.base))

    async def tags(self) -> list[str]:
        return (await self._tag_list()).unpack()

    @contextlib.asynccontextmanager
    async def packed_tags(self) -> AsyncIterator[TagList]:
        """The origin's, for a caller that waits its turn before it reads them: only then need it unpack them."""
        try:
            tags = await self.origin._tag_list()  # noqa: SLF001 - the same class
        except CheckError as error:
            if self.upstream is None:
                raise
            raise type(error)(f"{error}; by `mirrors`, that is the upstream of {self.name}") from None
        async with self.origin.reserve_memory() as reservation:
            reservation.resize(tags.size)
            yield tags

    def _tag_list(self) -> Awaitable[TagList]:
        return self.cached("tags", TagLister(self.name, self._access).fetch, lambda tags: tags.size)

    async def claimed_digest(self, tag: str) -> str:
        """What a HEAD request says that the tag names. Empty if the registry doesn't say.

        Docker Hub counts a GET as a pull and a HEAD as nothing.
        """

        async def fetch() -> str:
            head = await self._access.request("HEAD", f"manifests/{tag}", MANIFEST_TYPES, 0)
            return _claimed_digest(head) if head.ok else ""

        return await self.cached(("head", tag), fetch)

    async def resolve(self, tag: str) -> str | None:
        """The digest of the bytes that the tag names now; None if there is no such tag."""
        return await self.cached(("resolve", tag), lambda: self._resolve(tag))

    async def resolve_afresh(self, tag: str) -> str | None:
        """The same, and not what this poll has cached."""
        self._cache.forget(CacheKey(self, ("head", tag)), CacheKey(self, ("resolve", tag)))
        return await self.resolve(tag)

    async def manifest(self, reference: str) -> Manifest | None:
        """By tag or by digest; None if there is none."""
        digest = await self._digest_of(reference)
        if digest is None:
            return None
        name = f"{self.name}@{digest}"
        if (content := self._blobs.get((self, digest))) is not None:
            return Manifest.read(content, name)
        response = await self._get(f"manifests/{digest}", MANIFEST_TYPES)
        if response is None:
            return None
        # Read first: the digest of a schema 1 manifest is not the hash of its bytes.
        manifest = Manifest.read(response.body, name)
        self._verify_and_cache(digest, response.body)
        return manifest

    async def includes(self, digest: str, other: str) -> bool:
        """Whether `other` is that digest, or one platform's manifest in its index."""

        async def fetch() -> bool | None:
            index = await self.manifest(digest)
            return None if index is None else any(each.digest == other for each in index.manifests)

        return digest == other or bool(await self.remembered(("includes", digest, other), fetch))

    async def blob(self, digest: str, limit: int = MAX_DOCUMENT_BYTES) -> bytes | None:
        if (content := self._blobs.get((self, digest))) is not None:
            return content
        response = await self._get(f"blobs/{digest}", "*/*", limit)
        return self._verify_and_cache(digest, response.body) if response else None

    async def referrers(self, digest: str) -> tuple[Referrer, ...]:
        """From the referrers API; empty if the registry has none."""
        return await self.cached(
            ("referrers", digest), lambda: list_referrers(self._access, self.name, digest), size_of_referrers
        )

    async def referrers_by_tag(self, digest: str) -> tuple[Referrer, ...]:
        """From the index that clients keep under a tag where there is no referrers API."""
        index = await self.manifest(digest.replace(":", "-")[:71])
        return referrers_in(index) if index else ()

    async def artifact_kind(self, digest: str) -> str:
        """What a digest is if it is no container image, such as "a Helm chart". Otherwise empty."""
        return await self.remembered(("kind", digest), lambda: self._artifact_kind(digest)) or ""

    async def _artifact_kind(self, digest: str) -> str | None:
        """None if a part that would tell is missing, as in a mirror that copies only some platforms."""
        pending, kind, is_partial = [digest], "", False
        for _ in range(_MAX_INDEX_ENTRIES_READ):
            if not pending:
                break
            current = pending.pop(0)
            outline = await self._outline(current)
            if outline is None:
                is_partial = True
            elif outline.kind:
                kind = kind or (outline.kind if current == digest else f"an index that holds {outline.kind}")
            elif not outline.config:
                pending += outline.images
            elif current != digest:
                return ""
            else:
                build = await self._config(outline.config)
                return None if build is None else "" if build.is_image else NOT_RUNNABLE
        return kind or (None if is_partial else NO_IMAGE_IN_INDEX)

    async def platforms(self, reference: str) -> frozenset[Platform]:
        """Empty when the image is gone or doesn't say."""

        async def fetch() -> frozenset[Platform] | None:
            found = await self._platforms_or_config(digest or "")
            if not isinstance(found, str):
                return found
            build = await self._config(found)
            return frozenset(filter(None, [build.platform])) if build else None

        digest = await self._digest_of(reference)
        return (await self.remembered(("platforms", digest), fetch) if digest else None) or frozenset()

    async def _platforms_or_config(self, digest: str) -> frozenset[Platform] | str | None:
        manifest = await self.manifest(digest)
        if manifest is None:
            return None
        if manifest.config and not manifest.manifests:
            return manifest.config.digest
        return frozenset(filter(None, (platform_in(each.platform) for each in manifest.manifests)))

    async def created(self, reference: str) -> datetime | None:
        """None if the image is gone, doesn't say, or can't be read."""
        return build.created if (build := await self.build(reference)) else None

    async def build(self, reference: str) -> Build | None:
        """None if the image is gone or can't be read."""
        try:
            return await self.read_build(reference)
        except UnreadableError:
            return None

    async def read_build(self, reference: str) -> Build | None:
        """Of an index, its first image's. None if the image is gone."""

        async def fetch() -> Build | None:
            outline = top = await self._outline(digest or "")
            if outline and outline.images:
                outline = await self._outline(outline.images[0])
            found = outline and (await self._config(outline.config) if outline.config else Build())
            if not (top and outline and found):
                return None
            # An annotation is never inherited from a base image, as a label is.
            version = top.version or outline.version or found.version
            return replace(found, digest=digest or "", version=version[:MAX_VERSION_LENGTH])

        digest = await self._digest_of(reference)
        return await self.remembered(("build", digest), fetch) if digest else None

    async def _outline(self, digest: str) -> _Outline | None:
        manifest = await self.manifest(digest)
        if manifest is None:
            return None
        images = [each.digest for each in image_entries(manifest)[:_MAX_INDEX_ENTRIES_READ]]
        return _Outline(
            artifact_kind(manifest),
            manifest.config.digest if manifest.config else "",
            images,
            str(manifest.annotations.get(VERSION_KEY, ""))[:MAX_VERSION_LENGTH],
        )

    async def _config(self, digest: str) -> Build | None:
        content = await self.blob(digest)
        return None if content is None else Build.read(content)

    async def _digest_of(self, reference: str) -> str | None:
        return reference if DIGEST.fullmatch(reference) else await self.resolve(reference)

    async def remembered(self, key: Hashable, fetch: Callable[[], Awaitable[T | None]]) -> T | None:
        """Keeps across polls what follows from a digest, and so can't change. None is not kept."""
        if (known := self._metadata.get((self, key))) is not None:
            return cast("T", known)

        async def fetch_and_keep() -> T | None:
            # In the shared task, which goes on when its caller has stopped waiting.
            if (found := await fetch()) is not None:
                self._metadata[self, key] = found
            return found

        return await self.cached(key, fetch_and_keep, _size_of_metadata)

    async def _resolve(self, tag: str) -> str | None:
        last: str | None = self._metadata.get((self, tag))
        if last and await self.claimed_digest(tag) == last:
            return last
        response = await self._get(f"manifests/{tag}", MANIFEST_TYPES)
        if response is None:
            return None
        Manifest.read(response.body, f"{self.name}:{tag}")
        digest = _claimed_digest(response) or hash_of(response.body)
        self._verify_and_cache(digest, response.body)
        self._metadata[self, tag] = digest
        return digest

    async def _get(self, path: str, accept: str, limit: int = MAX_DOCUMENT_BYTES) -> Response | None:
        try:
            response = await self._access.request("GET", path, accept, limit)
        except TooLargeError as error:
            raise UnreadableError(str(error)) from None
        if response.status == HTTPStatus.NOT_FOUND:
            return None
        if not response.ok:
            raise self._access.failure(response)
        return response

    def _verify_and_cache(self, digest: str, content: bytes) -> bytes:
        if hash_of(content, like=digest) != digest:
            raise CheckError(f"{self.name} sent bytes that don't match the digest {digest}")
        # The cache refuses a value that is larger than all of it.
        with contextlib.suppress(ValueError):
            self._blobs[self, digest] = content
        return content


def _claimed_digest(response: Response) -> str:
    claimed = response.headers.get("Docker-Content-Digest", "")
    return claimed if DIGEST.fullmatch(claimed) else ""


def _size_of_metadata(value: object) -> int:
    """Only a set of platforms can be large."""
    return len(value) * _BYTES_PER_CACHE_ENTRY if isinstance(value, frozenset) else 0


Repositories = Callable[[str], Awaitable[Repository]]
"""Opens a repository by name, with the credentials of the workload that is being decided."""
