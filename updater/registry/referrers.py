"""Lists what refers to an image, such as its signatures, through the referrers API."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import NamedTuple

from updater.net.http import RedirectTargetError, Response, json_object, redacted, same_origin
from updater.registry.access import Access
from updater.registry.errors import UnreadableError
from updater.registry.manifest import INDEX_TYPE, MAX_DOCUMENT_BYTES, Manifest
from updater.registry.paging import paging

MAX_REFERRERS = 10_000

_NO_API = {400, 401, 403, 404, 405, 406, 501}
_MAX_TYPE_LENGTH = 128
_BYTES_PER_REFERRER = 400


class Referrer(NamedTuple):
    digest: str
    artifact_type: str


def referrers_in(index: Manifest) -> tuple[Referrer, ...]:
    return tuple(Referrer(each.digest, each.artifact_type[:_MAX_TYPE_LENGTH]) for each in index.manifests)


def size_of_referrers(referrers: Sequence[Referrer]) -> int:
    return len(referrers) * _BYTES_PER_REFERRER


async def list_referrers(access: Access, name: str, digest: str) -> tuple[Referrer, ...]:
    """All of them, or none if the registry has no referrers API."""
    first = access.base / "referrers" / digest
    found: list[Referrer] = []
    async with paging(first, f"the referrers of {name}") as pager:
        url = first
        while True:
            is_first = url is first
            pager.visit(url, size_of_referrers(found))
            try:
                page = await access.request("GET", url, INDEX_TYPE, MAX_DOCUMENT_BYTES, optional=is_first)
            except RedirectTargetError:
                if is_first:
                    return ()
                raise
            if is_first and _shows_no_api(page, access):
                return ()
            if not page.ok:
                raise access.failure(page)
            found += referrers_in(Manifest.read(page.body, redacted(page.url)))
            if len(found) > MAX_REFERRERS:
                raise UnreadableError(
                    f"{name}@{digest} has more than the limit of {MAX_REFERRERS:,} referrers"
                )
            if (link := pager.link_in(page)) is None:
                return tuple(found)
            url = link
            # Otherwise it would stay in memory during the next request.
            del page


def _shows_no_api(page: Response, access: Access) -> bool:
    """Some registries send an unknown path on to their web site, or answer it with a page of their own."""
    if page.status != HTTPStatus.OK:
        is_empty = page.status == HTTPStatus.NO_CONTENT
        return is_empty or page.status in _NO_API or not same_origin(page.url, access.base)
    try:
        return "manifests" not in json_object(page.body)
    except ValueError:
        # A damaged or oversized index may list a signature, so it is a failure.
        return b'"manifests"' not in page.body
