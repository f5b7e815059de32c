"""Reads a chart repository's index.yaml. It may have tens of megabytes, so it is never in memory as a whole."""

import asyncio
import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from typing import Any, NamedTuple

import yaml
from cachetools import LRUCache
from yarl import URL

from updater.model.chart import as_tag, parse_chart_version
from updater.model.errors import CheckError
from updater.model.image import DIGEST
from updater.net.http import MIB, Response, redacted

MAX_INDEX_BYTES = 100 * MIB
_MAX_VERSIONS = 250_000
_MAX_VALUES_IN_ENTRY = 100_000
_MAX_DEPTH = 50
_MAX_FIELD_LENGTH = 2000
_KEPT_BYTES = 32 * MIB
# One index at a time, and not in the shared pool, where it could keep a verdict waiting.
_THREAD = ThreadPoolExecutor(1, "chart-indexes")


class IndexEntry(NamedTuple):
    """One version of a chart."""

    url: str
    digest: str
    """Of its archive. Empty if the index has none."""
    is_deprecated: bool
    kube_version: str


class Index(NamedTuple):
    charts: Mapping[str, bytes]
    """By name: its entries, compressed."""
    checksum: bytes
    conditions: Mapping[str, str]
    """The headers that ask whether it has changed."""

    def entries(self, chart: str) -> dict[str, IndexEntry]:
        """By tag."""
        packed = self.charts.get(chart)
        found = json.loads(zlib.decompress(packed)) if packed else {}
        return {tag: IndexEntry(*each) for tag, each in found.items()}


def index_cache() -> LRUCache[Any, Index]:
    return LRUCache(_KEPT_BYTES, lambda index: 1000 + sum(len(each) + 200 for each in index.charts.values()))


async def read_index(url: URL, response: Response, known: Index | None) -> Index:
    """`response` has its body as gzip. What is the same as `known` is not parsed again."""
    if known and response.status == HTTPStatus.NOT_MODIFIED:
        return known
    answers = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
    conditions = {asks: response.headers[name] for asks, name in answers.items() if name in response.headers}
    # Within its own second, a file may change again and keep its time.
    if response.headers.get("Last-Modified") == response.headers.get("Date"):
        conditions.pop("If-Modified-Since", None)

    def read() -> Index:
        checksum = hashlib.file_digest(_opened(response), "sha256").digest()
        is_same = known and known.checksum == checksum
        return Index(
            known.charts if known and is_same else parse_index(_opened(response)), checksum, conditions
        )

    try:
        return await asyncio.wrap_future(_THREAD.submit(read))
    except ValueError as error:
        raise CheckError(f"{redacted(url)} {error}") from None


def _opened(response: Response) -> gzip.GzipFile:
    return gzip.GzipFile(fileobj=io.BytesIO(response.body))


def parse_index(stream: Any) -> dict[str, bytes]:
    """Raises ValueError. An entry without a version or an address is left out, as in Helm."""
    try:
        return _Parser(stream).charts()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError("is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")) from None


class _Parser:
    """Builds one entry at a time from the parser's events."""

    def __init__(self, stream: Any) -> None:
        self._next = yaml.CBaseLoader(stream).get_event
        self._anchors: dict[str, Any] = {}
        self._values = self._anchored = self._versions = 0

    def charts(self) -> dict[str, bytes]:
        found = None
        opening = [self._next() for _ in range(3)][-1]
        for key, event in self._fields() if isinstance(opening, yaml.MappingStartEvent) else ():
            if key == "entries" and isinstance(event, yaml.MappingStartEvent):
                found = {name: self._packed(first) for name, first in self._fields()}
            elif self._entry(event) in ("", "null") and key == "entries":
                found = {}
        if found is None:
            raise ValueError("is no index of charts: it has no `entries`")
        return found

    def _packed(self, opening: Any) -> bytes:
        if isinstance(opening, yaml.SequenceStartEvent) and not opening.anchor:
            entries = map(self._entry, self._items())
        else:
            entries = whole if isinstance(whole := self._entry(opening), list) else []  # type: ignore[assignment]
        found: dict[str, IndexEntry] = {}
        self._count_version()
        for each in entries:
            self._count_version()
            version, url = _text(each, "version"), _text(each, "urls")
            if url and parse_chart_version(version):
                digest = "sha256:" + _text(each, "digest").removeprefix("sha256:")
                is_deprecated = _text(each, "deprecated").lower() == "true"
                entry = IndexEntry(
                    url, digest if DIGEST.fullmatch(digest) else "", is_deprecated, _text(each, "kubeVersion")
                )
                found.setdefault(as_tag(version), entry)
        return zlib.compress(json.dumps(found).encode())

    def _count_version(self) -> None:
        self._versions += 1
        if self._versions > _MAX_VERSIONS:
            raise ValueError(f"has more than the limit of {_MAX_VERSIONS:,} versions")

    def _items(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.CollectionEndEvent):
            yield event

    def _fields(self) -> Iterator[tuple[str, Any]]:
        for event in self._items():
            yield key[:_MAX_FIELD_LENGTH] if isinstance(key := self._entry(event), str) else "", self._next()

    def _entry(self, event: Any) -> Any:
        self._values = 0
        return self._value(event, 0)

    def _value(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self._values
        self._values += 1
        if self._values + self._anchored > _MAX_VALUES_IN_ENTRY or depth > _MAX_DEPTH:
            raise ValueError("has an entry that is too large or too deeply nested")
        value: Any
        if kind is yaml.AliasEvent:
            return self._anchors.get(event.anchor)
        value = (
            event.value
            if kind is yaml.ScalarEvent
            else [self._value(each, depth + 1) for each in self._items()]
        )
        if kind is yaml.MappingStartEvent:
            pairs = zip(value[::2], value[1::2], strict=True)
            value = {key: each for key, each in pairs if isinstance(key, str)}
            value = value["<<"] | value if isinstance(value.get("<<"), dict) else value
        if event.anchor:
            self._anchors[event.anchor] = value
            self._anchored += self._values - before
        return value


def _text(entry: Any, key: str) -> str:
    """Of a list, its first item."""
    value = entry.get(key) if isinstance(entry, dict) else None
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, str) and len(value) <= _MAX_FIELD_LENGTH else ""
