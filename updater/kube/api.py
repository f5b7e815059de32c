"""The API server's verbs, on raw JSON. The client's models cost six times the memory."""

import asyncio
import contextlib
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from http import HTTPStatus
from time import monotonic
from typing import Any, NamedTuple, Self

import aiohttp
from pydantic_core import from_json, to_json

from updater.kube.login import Login
from updater.kube.managed_fields import FIELD_MANAGER
from updater.kube.resources import Object, Resource
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.net.backoff import backoff, retry_after
from updater.net.http import TRANSPORT_ERRORS, describe_error

MERGE = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
STRATEGIC = "application/strategic-merge-patch+json"

Query = Mapping[str, str]
Guard = Callable[[], Awaitable[float]]
"""Raises to stop a write, or returns for how many seconds it may be sent. After those it is called again."""

_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10)
_PARALLEL_REQUESTS = 16
_PAGE = 100
_ATTEMPTS = 5
_MAX_PAUSE = 30
_MAX_DEPTH = 150
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([{[])|([]}])')
_MAX_GUARD_SECONDS_IN_SLOT = 0.1


class Cause(NamedTuple):
    """One entry of a Status object's `details.causes`."""

    reason: str
    field: str
    message: str


class ApiError(CheckError):
    """`status` is the HTTP code, or 0 without a response. `reason` and `causes` are the Status object's."""

    def __init__(self, message: str, status: int = 0, reason: str = "", causes: Sequence[Cause] = ()) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.causes = tuple(causes)
        self.refused = HTTPStatus.BAD_REQUEST <= status < HTTPStatus.INTERNAL_SERVER_ERROR

    def has_cause(self, reason: str) -> bool:
        return any(each.reason == reason for each in self.causes)


class ConflictError(ApiError):
    """The object changed, or appeared, since we looked."""


@dataclass(frozen=True, slots=True)
class _Call:
    method: str
    path: str
    purpose: str
    query: Query = field(default_factory=dict)
    body: Object | list[Object] | None = None
    content_type: str = _JSON
    accept: str = _JSON
    guard: Guard | None = None


def _parse(body: bytes) -> Object:
    """Takes half the time of `json_object`, and is too strict for JSON that Go didn't write."""
    try:
        document = from_json(body, cache_strings="keys")
    except ValueError:
        document = from_json(b"".join(_without_deep_values(body)), cache_strings="keys")
    if not isinstance(document, dict):
        raise ValueError("not an object")  # noqa: TRY004 - the data is wrong, not the caller
    return document


def _without_deep_values(body: bytes) -> Iterator[bytes]:
    """Any editor can nest an object's `managedFields` deeper than the parser goes, which would fail the whole list."""
    depth = kept_from = 0
    for token in _STRING_OR_BRACKET.finditer(body):
        if token[1] and (depth := depth + 1) == _MAX_DEPTH:
            yield body[kept_from : token.start()] + b"{}"
        elif token[2] and (depth := depth - 1) == _MAX_DEPTH - 1:
            kept_from = token.end()
    yield body[kept_from:]


def _purpose(verb: str, resource: Resource, namespace: str | None) -> str:
    return f"{verb} {resource.plural} " + (f"in namespace {namespace}" if namespace else "across the cluster")


class Api:
    """Every method raises ApiError. `may_write` is asked before each write."""

    def __init__(self, login: Login, may_write: Callable[[], bool] = lambda: True) -> None:
        self.login = login
        self.may_write = may_write
        self._reads = asyncio.Semaphore(_PARALLEL_REQUESTS)
        self._writes = asyncio.Semaphore(_PARALLEL_REQUESTS)
        self._paused_until = 0.0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def read(self, path: str, accept: str = _JSON) -> Object:
        """Gets a path that is not a resource, such as discovery."""
        return await self._request(_Call("GET", path, f"get {path}", accept=accept))

    async def get(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        call = _Call("GET", resource.path(namespace, name), _purpose("get", resource, namespace))
        return await self._unless_missing(call)

    async def pages(
        self, resource: Resource, namespace: str | None, query: Query | None = None, *, metadata: bool = False
    ) -> AsyncIterator[Object]:
        query = {"limit": str(_PAGE), **(query or {})}
        accept = _METADATA.format("List") if metadata else _JSON
        purpose = _purpose("list", resource, namespace)
        while True:
            page = await self._request(_Call("GET", resource.path(namespace), purpose, query, accept=accept))
            page["items"] = page.get("items") or []
            rest = page["metadata"].get("continue")
            yield page
            if not rest:
                return
            del page
            query["continue"] = rest

    async def list_one(self, resource: Resource, namespace: str | None, name: str) -> Object | None:
        """Gets it with the right to `list`, and waits behind no other read."""
        query, purpose = {"fieldSelector": f"metadata.name={name}"}, _purpose("list", resource, namespace)
        call = _Call("GET", resource.path(namespace), purpose, query)
        async with self._open(call, _TIMEOUT, contextlib.nullcontext()) as response:
            return next(iter(_parse(await response.read()).get("items") or ()), None)

    async def items(
        self, resource: Resource, namespace: str | None, labels: str = "", *, metadata: bool = False
    ) -> list[Object]:
        pages = self.pages(resource, namespace, {"labelSelector": labels}, metadata=metadata)
        return [item async for page in pages for item in page["items"]]

    async def create(
        self,
        resource: Resource,
        namespace: str | None,
        body: Object,
        guard: Guard | None = None,
        *,
        metadata: bool = False,
    ) -> Object:
        body = {"apiVersion": resource.api_version, "kind": resource.kind} | body
        purpose = _purpose("create", resource, namespace)
        accept = _METADATA.format("") if metadata else _JSON
        return await self._request(
            _Call("POST", resource.path(namespace), purpose, {}, body, _JSON, accept, guard)
        )

    async def patch(  # noqa: PLR0913 - the last four are options
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        body: Object | list[Object],
        *,
        strategy: str = MERGE,
        subresource: str = "",
        guard: Guard | None = None,
        metadata: bool = False,
    ) -> Object:
        path, purpose = resource.path(namespace, name, subresource), _purpose("patch", resource, namespace)
        accept = _METADATA.format("") if metadata else _JSON
        return await self._request(_Call("PATCH", path, purpose, {}, body, strategy, accept, guard))

    async def delete(
        self,
        resource: Resource,
        namespace: str | None,
        name: str,
        options: Object,
        guard: Guard | None = None,
    ) -> bool:
        """False if it was gone already."""
        path, purpose = resource.path(namespace, name), _purpose("delete", resource, namespace)
        call = _Call("DELETE", path, purpose, body=options, guard=guard)
        return await self._unless_missing(call) is not None

    async def watch(
        self,
        resource: Resource,
        namespace: str | None,
        query: Query,
        silence: float,
        *,
        metadata: bool = False,
    ) -> AsyncIterator[Object]:
        """Events, until the server ends the stream. `silence` seconds without a byte is an error."""
        purpose = _purpose("watch", resource, namespace)
        accept = _METADATA.format("") if metadata else _JSON
        call = _Call("GET", resource.path(namespace), purpose, {"watch": "true", **query}, accept=accept)
        limits = aiohttp.ClientTimeout(sock_connect=10, sock_read=silence)
        async with self._open(call, limits, contextlib.nullcontext()) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(None, lines):
                    event = _parse(line)
                    if event["type"] == "ERROR":
                        raise _failure(purpose, event["object"].get("code", 0), event["object"])
                    yield event

    async def _unless_missing(self, call: _Call) -> Object | None:
        try:
            return await self._request(call)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    async def _request(self, call: _Call) -> Object:
        slots = self._reads if call.method == "GET" else self._writes
        async with self._open(call, _TIMEOUT, slots) as response:
            return _parse(await response.read())

    @contextlib.asynccontextmanager
    async def _open(
        self, call: _Call, limits: aiohttp.ClientTimeout, slots: AbstractAsyncContextManager[None]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Tries again after a 429, and once with a renewed login after a 401."""
        refused, attempt = None, 0
        try:
            while attempt < _ATTEMPTS:
                # The guard may wait for another server, so it must not hold a slot that a rollback needs.
                allowed_until = (await call.guard() if call.guard else math.inf) + monotonic()
                async with slots:
                    if (pause := self._paused_until - monotonic()) > 0:
                        await asyncio.sleep(pause)
                    authorization = await self.login.authorization(refused=refused)
                    if call.guard and monotonic() > allowed_until and not await _passes_quickly(call.guard):
                        continue
                    attempt += 1
                    async with await self._send(call, authorization, limits) as response:
                        if response.status < HTTPStatus.MULTIPLE_CHOICES:
                            yield response
                            return
                        body = await response.read()
                if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                    asked = retry_after(response.headers.get("Retry-After"), backoff(attempt))
                    self._paused_until = monotonic() + min(asked, _MAX_PAUSE)
                elif response.status == HTTPStatus.UNAUTHORIZED and refused is None:
                    refused = authorization
                else:
                    break
        except TRANSPORT_ERRORS as error:
            cause = describe_error(error)
            raise ApiError(f"can't {call.purpose}: the API server gave no answer: {cause}") from None
        except ValueError:
            raise ApiError(f"can't {call.purpose}: the answer is not Kubernetes' JSON") from None
        status: Object = {}
        with contextlib.suppress(ValueError):
            status = _parse(body)
        raise _failure(call.purpose, response.status, status)

    async def _send(
        self, call: _Call, authorization: str, limits: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        if call.method != "GET" and not self.may_write():
            raise ApiError(f"won't {call.purpose}: this process may not write now", HTTPStatus.LOCKED)
        login = self.login
        # The server takes the name of our field manager from the user agent.
        headers = {"User-Agent": FIELD_MANAGER, "Accept": call.accept, "Content-Type": call.content_type}
        headers |= {"Authorization": authorization} if authorization else {}
        secure = login.server.scheme == "https"
        return await self._session.request(
            call.method,
            login.server.with_path(login.server.raw_path.rstrip("/") + call.path, encoded=True),
            params=call.query,
            data=None if call.body is None else to_json(call.body),
            headers=[*headers.items(), *login.impersonation],
            ssl=login.tls,
            server_hostname=login.server_name if secure else None,
            proxy=login.proxy,
            timeout=limits,
            allow_redirects=False,
        )


async def _passes_quickly(guard: Guard) -> bool:
    """False if the guard would have to wait. The write then gives up its slot, and asks it again."""
    try:
        async with asyncio.timeout(_MAX_GUARD_SECONDS_IN_SLOT):
            await guard()
    except TimeoutError:
        return False
    return True


def _failure(purpose: str, code: int, status: Mapping[str, Any]) -> ApiError:
    if code == HTTPStatus.UNAUTHORIZED:
        return ApiError(f"can't {purpose}: the API server refused our credentials (401)", code)
    message = excerpt(str(status.get("message") or "no reason given"), 400)
    kind = ConflictError if code == HTTPStatus.CONFLICT else ApiError
    # A proxy in front of the API server may send JSON of any other shape.
    details = status.get("details") if status.get("kind") == "Status" else None
    entries = (details or {}).get("causes") or ()
    causes = [Cause(*(each.get(name, "") for name in Cause._fields)) for each in entries]
    return kind(f"can't {purpose}: {message} ({code})", code, status.get("reason", ""), causes)
