"""Lists all of a repository's tags, in whichever way its registry pages them."""

import hashlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import count
from typing import NamedTuple

from yarl import URL

from updater.model.errors import CheckError
from updater.model.image import TAG
from updater.net.http import MIB, Response, json_object, redacted
from updater.registry.access import Access, is_final
from updater.registry.errors import UnlistableError
from updater.registry.paging import Pager, paging

_SLICE_BYTES = 1 << 18
_ARRAY_START = re.compile(rb'"tags"\s{0,99}:\s{0,99}\[')
_OBJECT_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{")
_NOT_A_LIST = "something other than a tag list"

MAX_TAGS = 500_000
MAX_LIST_BYTES = 32 * MIB
MAX_PAGE_BYTES = 32 * MIB

_PAGE_SIZES = (1000, 100)
_MAX_IDLE_PAGES = 100
_SECOND_PAGE = 2
_NO_ACCESS = {HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND}


class TagPage(NamedTuple):
    packed: tuple[bytes, ...]
    """The valid tags, in compressed runs."""
    entries: int
    """Invalid tags count too."""
    characters: int
    last: str


def unpack(run: bytes) -> list[str]:
    return zlib.decompress(run).decode().split()


def read_tag_page(response: Response, max_entries: int) -> TagPage:
    """Stops soon after `max_entries`, so the caller must refuse a page that has more."""
    packed, entries, characters, last = [], 0, 0, ""
    try:
        for tags in _slices(response.body):
            if text := " ".join(filter(TAG.fullmatch, tags)):
                packed.append(zlib.compress(text.encode(), 1))
                characters, last = characters + len(text), text.rpartition(" ")[2]
            entries += len(tags)
            if entries > max_entries:
                break
    except ValueError as error:
        raise CheckError(f"{redacted(response.url)} answered with {error}") from None
    return TagPage(tuple(packed), entries, characters, last)


def _slices(body: bytes) -> Iterator[list[str]]:
    if len(body) <= _SLICE_BYTES:
        yield _tags_in(body)
        return
    # The other fields are not parsed. Google's registries describe each manifest there, at great length.
    array = _OBJECT_START.match(body) and _ARRAY_START.search(body)
    if not array or _ARRAY_START.search(body, array.end()):
        raise ValueError(_NOT_A_LIST)
    start, end = array.end(), body.find(b"]", array.end())
    if end < 0 or body.find(b"}", end) < 0:
        raise ValueError("broken or incomplete JSON")
    while start < end:
        # A tag has no comma and no bracket, so the array can be cut at any comma.
        cut = end if end - start <= _SLICE_BYTES else body.rfind(b",", start, start + _SLICE_BYTES)
        if cut <= start:
            raise ValueError(_NOT_A_LIST)
        yield _tags_in(b'{"tags":[%b]}' % body[start:cut])
        start = cut + 1


def _tags_in(body: bytes) -> list[str]:
    document = json_object(body)
    listed = [] if document.get("tags") is None else document["tags"]
    is_list = isinstance(listed, list) and all(isinstance(tag, str) for tag in listed)
    if not is_list or not document.keys() & {"name", "tags"}:
        raise ValueError(_NOT_A_LIST)
    return listed


@dataclass(slots=True)
class TagList:
    """Tags are kept compressed, in a small part of the memory that a list of strings takes."""

    runs: dict[bytes, None] = field(default_factory=dict)
    entries: int = 0
    characters: int = 0
    size: int = 0

    def add(self, page: TagPage) -> bool:
        """Returns whether the page is new."""
        new = [run for run in page.packed if run not in self.runs]
        self.runs.update(dict.fromkeys(new))
        self.entries += page.entries
        self.characters += page.characters
        self.size += sum(map(len, new))
        return bool(new)

    @property
    def checksum(self) -> bytes:
        return hashlib.sha256(b"".join(self.runs)).digest()

    def unpack(self) -> list[str]:
        return list(dict.fromkeys(tag for run in self.runs for tag in unpack(run)))


class _QueryRefusedError(Exception):
    """The registry refuses the page size, or the tag to go on from."""


class _LastIgnoredError(Exception):
    """Asked to go on from the last tag of the first page, the registry sent that page again."""


class TagLister:
    def __init__(self, name: str, access: Access) -> None:
        self._name = name
        self._access = access

    async def fetch(self) -> TagList:
        """Returns every page or raises, so that no version is chosen from part of a list."""
        url = self._access.base / "tags/list"
        async with paging(url, f"the tags of {self._name}") as pager:
            for size in _PAGE_SIZES:
                try:
                    return await self._read_pages(pager, url.with_query(n=size), size)
                except _QueryRefusedError:
                    continue
                except _LastIgnoredError:
                    break
            return await self._read_pages(pager, url, None)

    async def _read_pages(self, pager: Pager, first: URL, size: int | None) -> TagList:
        tags, url, idle_pages, has_links = TagList(), first, 0, False
        for number in count(1):
            pager.visit(url, tags.size)
            is_our_query = size is not None and not has_links
            page, link = await self._read_page(pager, url, MAX_TAGS - tags.entries, is_our_query=is_our_query)
            is_new = tags.add(page)
            self._refuse_too_large(tags)
            # A loop whose links differ each time round.
            idle_pages = 0 if is_new else idle_pages + 1
            if idle_pages >= _MAX_IDLE_PAGES:
                raise CheckError(f"the pages of {redacted(first)} go on in a loop, with no new tag")
            if link:
                url, has_links = link, True
            elif is_our_query and is_new and page.entries in _PAGE_SIZES:
                # The link is optional: without one, a full page means that there may be more.
                url = first.update_query(last=page.last)
            elif is_our_query and page.packed and not is_new and number == _SECOND_PAGE:
                raise _LastIgnoredError
            else:
                break
        return tags

    async def _read_page(
        self, pager: Pager, url: URL, max_entries: int, *, is_our_query: bool
    ) -> tuple[TagPage, URL | None]:
        response = await self._access.request("GET", url, "application/json", MAX_PAGE_BYTES)
        if is_our_query and is_final(response.status) and response.status not in _NO_ACCESS:
            raise _QueryRefusedError
        if not response.ok:
            is_refused = is_final(response.status) or response.status in _NO_ACCESS
            raise (UnlistableError if is_refused else CheckError)(str(self._access.failure(response)))
        return read_tag_page(response, max_entries), pager.link_in(response)

    def _refuse_too_large(self, tags: TagList) -> None:
        if tags.entries > MAX_TAGS:
            raise UnlistableError(f"{self._name} has more than the limit of {MAX_TAGS:,} tags")
        if tags.characters > MAX_LIST_BYTES:
            raise UnlistableError(
                f"the tags of {self._name} take more than the limit of {MAX_LIST_BYTES:,} bytes"
            )
