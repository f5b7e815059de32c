"""A chart's versions and archives, from an OCI registry or from a repository with an index.yaml.

Both answer as an image's repository does, so the same code lists their versions, verifies them and blocks them.
"""

import abc
import contextlib
import zlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

from cachetools import LRUCache
from yarl import URL

from updater.model.chart import ChartAddress, as_tag, is_exact, is_in_range, parse_chart_version
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.text import excerpt
from updater.net.cache import SingleFlightCache
from updater.net.http import (
    MIB,
    Response,
    TooLargeError,
    json_object,
    redacted,
    resolve_url,
    same_origin,
    server_of,
)
from updater.registry.chart_index import MAX_INDEX_BYTES, Index, IndexEntry, read_index
from updater.registry.credentials import Credential
from updater.registry.errors import REFUSALS, UnreadableError
from updater.registry.host import Host
from updater.registry.manifest import Manifest, artifact_kind, hash_of
from updater.registry.referrers import Referrer
from updater.registry.repository import Repository
from updater.registry.tags import TagList, TagPage

MAX_ARCHIVE_BYTES = 8 * MIB
# Helm wrote the second before 3.7.
_CHART_LAYERS = {"application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"}
_CHART_CONFIG = "application/vnd.cncf.helm.config.v1+json"


class ChartMetadata(NamedTuple):
    """What a version says of itself, before its archive is read."""

    version: str = ""
    is_deprecated: bool = False
    kube_version: str = ""
    other_kind: str = ""
    """What it is, if it is no chart."""


class ChartRepository(Repository, abc.ABC):
    @abc.abstractmethod
    async def metadata(self, tag: str, digest: str) -> ChartMetadata: ...

    @abc.abstractmethod
    async def archive(self, tag: str, digest: str) -> bytes:
        """The bytes that the digest stands for."""

    async def best_match(self, constraint: str) -> str | None:
        """The tag that Helm would take for a version or a range."""
        if is_exact(constraint) and await self.resolve(as_tag(constraint)):
            return as_tag(constraint)
        versions = {tag: each for tag in await self.tags() if (each := parse_chart_version(tag))}
        if is_exact(constraint):
            return next(
                (tag for tag, each in versions.items() if each == parse_chart_version(constraint)), None
            )
        matching = (tag for tag, each in versions.items() if is_in_range(each, constraint or "*"))
        return max(
            (each for each in matching if not versions[each].prerelease),
            key=versions.__getitem__,
            default=None,
        )


class OciChart(ChartRepository):
    async def metadata(self, tag: str, digest: str) -> ChartMetadata:
        async def fetch() -> ChartMetadata:
            manifest = await self._existing(tag, digest)
            if not manifest.config or manifest.config.media_type != _CHART_CONFIG:
                return ChartMetadata(other_kind=artifact_kind(manifest) or "a container image")
            try:
                config = json_object(await self.blob(manifest.config.digest) or b"")
            except ValueError as error:
                raise UnreadableError(f"the config of {self.name}:{tag} is {error}") from None
            version, kube_version = (
                excerpt(str(config.get(key) or "")) for key in ("version", "kubeVersion")
            )
            return ChartMetadata(version, config.get("deprecated") is True, kube_version)

        return await self.remembered(("chart", digest), fetch) or ChartMetadata()

    async def archive(self, tag: str, digest: str) -> bytes:
        layers = (
            each for each in (await self._existing(tag, digest)).layers if each.media_type in _CHART_LAYERS
        )
        if (layer := next(layers, None)) and (content := await self.blob(layer.digest, MAX_ARCHIVE_BYTES)):
            return content
        raise UnreadableError(f"{self.name}:{tag} has no chart's archive")

    async def _existing(self, tag: str, digest: str) -> Manifest:
        if (manifest := await self.manifest(digest)) is None:
            raise UnreadableError(f"{self.name} no longer has {tag}")
        return manifest


@dataclass(frozen=True, slots=True)
class Indexes:
    """Fetches from the repositories that have an index.yaml."""

    host: Callable[[str], Host]
    oci_chart: Callable[[ChartAddress], Awaitable[ChartRepository]]
    """For an index whose entries lead to a registry."""
    cache: SingleFlightCache
    known: LRUCache[Any, Index]

    async def index(self, url: URL, logins: Sequence[Credential], hint: str) -> Index:
        """Once a poll, for all the charts and releases that share the repository and the login."""
        key = url, tuple(logins)

        async def fetch() -> Index:
            known = self.known.get(key)
            response = await self.get(url, logins, hint, known)
            index = await read_index(url, response, known)
            with contextlib.suppress(ValueError):  # It may be too large to keep.
                self.known[key] = index
            return index

        return await self.cache.get(key, fetch)

    async def get(
        self, url: URL, logins: Sequence[Credential], hint: str, known: Index | None = None
    ) -> Response:
        host, is_index = self.host(server_of(url)), url.name == "index.yaml"
        if url.scheme != "https" and host.origin.scheme == "https":
            advice = f'list {{host: "{host.name}", plainHttp: true}} under `registries` to allow that'
            raise CheckError(f"{redacted(url)} is on plain HTTP; {advice}")
        for login in [*logins] if logins else (None,):
            headers = {
                **(known.conditions if known else {}),
                **({"Authorization": login.basic} if login else {}),
            }
            limit = MAX_INDEX_BYTES if is_index else MAX_ARCHIVE_BYTES
            response = await host.request(
                "GET", url, limit=limit, account=login, headers=headers, as_gzip=is_index
            )
            if response.status not in REFUSALS:
                break
        if response.ok or (known and response.status == HTTPStatus.NOT_MODIFIED):
            return response
        why = (
            "; it refused the release's login" if logins else f"; {hint or 'the release has no login for it'}"
        )
        is_missing = response.status == HTTPStatus.NOT_FOUND and not is_index
        raise (UnreadableError if is_missing else CheckError)(
            f"{redacted(url)} answered {response.status}" + why * (response.status in REFUSALS)
        )


@dataclass(eq=False, repr=False)
class IndexedChart(ChartRepository):
    """Its digest is its archive's. It has no manifests, and so no signatures."""

    _address: ChartAddress
    _indexes: Indexes
    _logins: Sequence[Credential]
    _hint: str

    async def resolve(self, tag: str) -> str | None:
        async def download() -> str:
            return hash_of(await self._download(tag))

        if (entry := (await self._entries()).get(tag)) is None:
            return None
        is_stated = entry.digest and not entry.url.startswith("oci://")
        return entry.digest if is_stated else await self.cached(("resolve", tag), download)

    async def claimed_digest(self, tag: str) -> str:
        return await self.resolve(tag) or ""

    async def resolve_afresh(self, tag: str) -> str | None:
        """An index is too large to fetch more often than once a poll."""
        return await self.resolve(tag)

    async def metadata(self, tag: str, digest: str) -> ChartMetadata:  # noqa: ARG002 - the base class's
        entry = await self._entry(tag)
        return ChartMetadata(tag, entry.is_deprecated, excerpt(entry.kube_version))

    async def archive(self, tag: str, digest: str) -> bytes:
        if hash_of(content := await self._download(tag)) != digest:
            raise UnreadableError(f"the archive of {self.name} {tag} doesn't match its digest in index.yaml")
        return content

    async def referrers(self, digest: str) -> tuple[Referrer, ...]:  # noqa: ARG002 - the base class's
        return ()

    async def manifest(self, reference: str) -> None:  # noqa: ARG002 - the base class's
        return None

    async def _tag_list(self) -> TagList:
        tags, listed = " ".join(entries := await self._entries()), TagList()
        listed.add(TagPage((zlib.compress(tags.encode(), 1),), len(entries), len(tags), ""))
        return listed

    @property
    def _index_url(self) -> URL:
        url = URL(self._address.url)
        return url.with_path(f"{url.raw_path.rstrip('/')}/index.yaml", encoded=True, keep_query=True)

    async def _entries(self) -> dict[str, IndexEntry]:
        async def fetch() -> dict[str, IndexEntry]:
            index = await self._indexes.index(self._index_url, self._logins, self._hint)
            if entries := index.entries(self._address.name):
                return entries
            raise CheckError(f"{redacted(self._index_url)} has no chart {excerpt(self._address.name)}")

        return await self.cached("entries", fetch, lambda entries: 500 * len(entries))

    async def _entry(self, tag: str) -> IndexEntry:
        if (entry := (await self._entries()).get(tag)) is None:
            raise UnreadableError(f"{self.name} no longer has {tag}")
        return entry

    async def _download(self, tag: str) -> bytes:
        address, where = (await self._entry(tag)).url, f"{redacted(self._index_url)} has {tag}"
        if address.startswith("oci://"):
            return await self._from_registry(address, where)
        url = resolve_url(self._index_url, address, where)
        try:
            # As in Helm, the login is for the repository's own server.
            logins = self._logins if same_origin(url, self._index_url) else ()
            return (await self._indexes.get(url, logins, self._hint)).body
        except TooLargeError as error:
            raise UnreadableError(str(error)) from None

    async def _from_registry(self, address: str, where: str) -> bytes:
        try:
            image = ImageRef.parse(as_tag(address.removeprefix("oci://")))
        except ValueError:
            raise UnreadableError(f"{where} at something that is no OCI reference") from None
        repository, _, name = image.repository.rpartition("/")
        chart, tag = await self._indexes.oci_chart(ChartAddress(repository, name)), image.tag or ""
        if not (digest := image.digest or (tag and await chart.resolve(tag))):
            raise UnreadableError(f"{where} at {image}, which doesn't exist")
        return await chart.archive(tag, digest)
