"""Follows the links between the pages of a list, and ends a list that would go on for ever."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from yarl import URL

from updater.model.errors import CheckError
from updater.net.http import Response, redacted, server_of
from updater.net.memory import Reservation, reserve

MAX_PAGES = 20_000
LISTING_SECONDS = 900

_BYTES_PER_PAGE = 256


@asynccontextmanager
async def paging(first: URL, what: str) -> AsyncIterator["Pager"]:
    """Puts a deadline and a memory reservation around the reading of one list."""
    try:
        async with asyncio.timeout(LISTING_SECONDS), reserve(server_of(first)) as reservation:
            yield Pager(first, reservation)
    except TimeoutError:
        raise CheckError(f"listing {what} took more than the limit of {LISTING_SECONDS}s") from None


class Pager:
    def __init__(self, first: URL, reservation: Reservation) -> None:
        self._first = first
        self._reservation = reservation
        # Hashes, since a link may be long.
        self._visited: set[int] = set()

    def visit(self, url: URL, held: int) -> None:
        """Call it before each request, with the bytes that are held of the earlier pages."""
        if hash(url) in self._visited:
            raise CheckError(f"the pages of {redacted(self._first)} link back to each other in a loop")
        if len(self._visited) >= MAX_PAGES:
            raise CheckError(f"{redacted(self._first)} has more than the limit of {MAX_PAGES:,} pages")
        self._visited.add(hash(url))
        self._reservation.resize(held + _BYTES_PER_PAGE * len(self._visited))

    def link_in(self, page: Response) -> URL | None:
        """The next page, with the mistakes that registries make in their links put right."""
        link = page.next_page
        if link is None:
            return None
        if link.scheme not in {"https", self._first.scheme}:
            # A registry behind a TLS proxy may link to itself with the wrong scheme.
            link = link.with_scheme("https")
        # Artifactory drops a virtual repository's name from the path, and Nexus adds a prefix.
        is_same_list = link.path != page.url.path and link.parts[-2:] == page.url.parts[-2:]
        is_same_server = link.host == page.url.host or page.url.path.endswith(link.path.removeprefix("/v2"))
        if is_same_list and is_same_server:
            return URL(f"{page.url.with_query(None)}?{link.raw_query_string}", encoded=True)
        return link
