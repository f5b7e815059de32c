"""An HTTP client that limits time and response size, and raises errors with readable messages."""

import asyncio
import contextlib
import ipaddress
import json
import os
import re
import socket
import ssl
import urllib.request
import zlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, Self
from weakref import WeakValueDictionary

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.net.address import LocalAddressError, is_local, remote_socket
from updater.net.body import PIECE_BYTES, read_body
from updater.net.memory import EvictedError, Reservation, reserve
from updater.net.tls import client_context

USER_AGENT = "kube-image-updater"
MIB = 1 << 20
MAX_JSON_VALUES = 250_000
TRANSPORT_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)

_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=10, sock_read=15)
_LONG_TIMEOUT = aiohttp.ClientTimeout(total=120, sock_connect=10, sock_read=15)
_MAX_REDIRECTS = 10
_REDIRECTS = {301, 302, 303, 307, 308}
_PUBLIC_HEADERS = {"Accept", "If-None-Match", "If-Modified-Since"}
_MAX_HEADER_BYTES = 1 << 14
_MAX_ERROR_BYTES = 1 << 16


class TooLargeError(CheckError):
    """An answer is larger than its limit."""


class LocalTargetError(CheckError):
    """The URL is at a loopback or link-local address, where it may not be."""


class RedirectTargetError(CheckError):
    """The server redirected to another origin, and that one gave no answer."""


@dataclass(frozen=True, slots=True)
class Response:
    url: URL
    status: int
    headers: Mapping[str, str]
    body: bytes
    challenges: str = ""
    links: str = ""

    @property
    def ok(self) -> bool:
        return self.status == HTTPStatus.OK

    @property
    def next_page(self) -> URL | None:
        """The next page's URL from the `Link` header.

        A malformed link raises, so a list is never silently cut short.
        """
        links = re.findall(r"<([^<>]*)>([^<]*)", self.links)
        if "<" not in self.links and "next" in self.links.lower():
            links = [(self.links.partition(";")[0], "")]
        for target, parameters in links:
            relation = re.search(r'\brel\s*=\s*"?([\w ]*)', parameters.lower())
            if not relation or "next" in relation[1].split():
                return resolve_url(self.url, target, f"{redacted(self.url)} links to a next page")
        return None

    def json(self) -> dict[str, Any]:
        try:
            return json_object(self.body)
        except ValueError as error:
            raise CheckError(f"{redacted(self.url)} answered with {error}") from None


def count_json_values(body: bytes) -> int:
    """An upper bound, found without parsing: a value follows a comma or an opening bracket."""
    return sum(map(body.count, (b",", b"[", b"{")))


def json_object(body: bytes) -> dict[str, Any]:
    # Parsed, the three bytes of `{},` take 25 times as much memory.
    if count_json_values(body) > MAX_JSON_VALUES:
        raise ValueError(f"more than the limit of {MAX_JSON_VALUES:,} JSON values")
    try:
        document = json.loads(body)
    except (ValueError, RecursionError):
        is_html = body.lstrip().startswith(b"<")
        raise ValueError("an HTML page, not JSON" if is_html else "broken or incomplete JSON") from None
    if not isinstance(document, dict):
        raise ValueError("JSON that is not an object")  # noqa: TRY004 - the data is wrong, not the caller
    return document


def redacted(url: URL) -> str:
    """A URL without the parts that may hold a secret."""
    return excerpt(str(url.with_user(None).with_query(None).with_fragment(None)))


def resolve_url(base: URL, reference: str, error_prefix: str) -> URL:
    """Resolves a URL from a server against `base` without re-encoding, which would break signed parameters."""
    with contextlib.suppress(ValueError):
        url = base.join(URL(reference.strip(), encoded=True))
        if url.scheme in {"http", "https"} and url.host and url.port:
            return url
    raise CheckError(f"{error_prefix} at something that is not an HTTP address")


def describe_error(error: BaseException) -> str:
    """Describes why a request failed. aiohttp's own messages quote URLs and vary between attempts."""
    match error:
        case TimeoutError():
            return "timed out"
        case aiohttp.ClientConnectorCertificateError():
            detail = getattr(error.certificate_error, "verify_message", "not trusted")
            return f"its TLS certificate was refused ({detail})"
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return "the TLS handshake failed; does it speak plain HTTP?"
        case aiohttp.ClientConnectorDNSError():
            return "its name doesn't resolve"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status}"
        case aiohttp.ClientProxyConnectionError():
            return "the proxy can't be reached"
        case aiohttp.ClientPayloadError() | aiohttp.ServerDisconnectedError():
            return "the connection closed before the answer was complete"
        case zlib.error():
            return "its compressed answer is damaged"
        case OSError(errno=int(number)) if number > 0:
            return os.strerror(number).lower()
        case _:
            return f"the exchange failed ({type(error).__name__})"


def proxy_for(url: URL, variables: Mapping[str, str] | None = None) -> str | None:
    """The proxy for `url`, from the environment variables as Go reads them.

    aiohttp's `trust_env` is not used because it would also send passwords from `.netrc`.
    """
    variables = urllib.request.getproxies_environment() if variables is None else variables
    proxy = variables.get(url.scheme)
    exempt = ["localhost", "127.0.0.0/8", "::1", *variables.get("no", "").lower().replace(",", " ").split()]
    if not proxy or any(_exempts(each, url) for each in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _exempts(entry: str, url: URL) -> bool:
    host = url.host or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        name = entry.removesuffix(f":{url.port}").lstrip("*.").strip("[]")
        return entry == "*" or host == name or host.endswith(f".{name}")


class _FixedResolver(aiohttp.ThreadedResolver):
    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    async def resolve(
        self,
        host: str,  # noqa: ARG002 - an override
        port: int = 0,
        family: socket.AddressFamily = socket.AF_INET,
    ) -> list[ResolveResult]:
        return await super().resolve(self._address, port, family)


class Http:
    def __init__(
        self,
        may_be_local: Callable[[URL], bool] | None = None,
        *,
        follows_redirects: bool = True,
        uses_proxy: bool = True,
        address: str = "",
    ) -> None:
        """With `may_be_local`, no other URL gets a connection to a loopback or link-local address.

        With an IP `address`, every name stands for that.
        """
        self._resolver = _FixedResolver(address) if address else None
        self._may_be_local, self._follows_redirects = may_be_local, follows_redirects
        self._uses_proxy = uses_proxy
        self._sessions: dict[bool, aiohttp.ClientSession] = {}
        """By whether it refuses those addresses, so that no open connection is used under the other rule."""
        self._retry_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @cached_property
    def _proxies(self) -> Mapping[str, str]:
        return urllib.request.getproxies_environment() if self._uses_proxy else {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def request(  # noqa: PLR0913 - the options are named
        self,
        method: str,
        url: URL,
        *,
        limit: int,
        headers: Mapping[str, str] | None = None,
        extra_ca: str | None = None,
        form: Mapping[str, str] | None = None,
        json_body: Mapping[str, Any] | None = None,
        before_redirect: Callable[[URL], None] = lambda _target: None,
        as_gzip: bool = False,
    ) -> Response:
        """Sends a request and follows redirects. Another origin gets no body, and none of our secret headers.

        `as_gzip` is for a long text: it gets more time, and the response has it compressed.
        """
        first = url
        headers = dict(headers or {})
        content: Mapping[str, str] | bytes | None = form
        if json_body is not None:
            content, headers["Content-Type"] = json.dumps(json_body).encode(), "application/json"
        for _ in range(1 + _MAX_REDIRECTS):
            send = partial(self._send_once, method, url, headers, limit, extra_ca, content, as_gzip=as_gzip)
            try:
                response = await self._within_memory(server_of(first), send, may_repeat=method == "GET")
            except (*TRANSPORT_ERRORS, ValueError, zlib.error) as error:
                kind = CheckError if same_origin(url, first) else RedirectTargetError
                if isinstance(getattr(error, "os_error", error), LocalAddressError):
                    advice = f"to allow that, list its host {server_of(url)} under `registries`"
                    local = LocalTargetError if kind is CheckError else kind
                    raise local(f"{redacted(url)} is at a loopback or link-local address; {advice}") from None
                raise kind(f"{redacted(url)} gave no answer: {describe_error(error)}") from None
            is_redirect = response.status in _REDIRECTS and "Location" in response.headers
            if not is_redirect or not self._follows_redirects:
                return response
            target = resolve_url(url, response.headers["Location"], f"{redacted(url)} redirects to a page")
            if target.scheme not in {url.scheme, "https"}:
                raise CheckError(f"{redacted(url)} redirects away from HTTPS")
            if not same_origin(target, url):
                headers = {name: each for name, each in headers.items() if name in _PUBLIC_HEADERS}
                content = None
            before_redirect(target)
            url = target
        raise CheckError(f"{redacted(url)} redirects more than {_MAX_REDIRECTS} times")

    async def _within_memory(
        self, server: str, send: Callable[[Reservation], Awaitable[Response]], *, may_repeat: bool
    ) -> Response:
        """Large answers that don't fit in memory together are asked for again, one at a time."""
        try:
            async with reserve(server, will_retry=may_repeat) as reservation:
                return await send(reservation)
        except EvictedError:
            if not may_repeat:
                raise
        async with self._retry_locks.setdefault(server, asyncio.Lock()), reserve(server) as reservation:
            return await send(reservation)

    def _session(self, *, refuses_local: bool) -> aiohttp.ClientSession:
        if refuses_local not in self._sessions:
            self._sessions[refuses_local] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, resolver=self._resolver, socket_factory=remote_socket if refuses_local else None
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": USER_AGENT, "Accept-Encoding": "gzip"},
                timeout=_TIMEOUT,
                max_field_size=_MAX_HEADER_BYTES,
                read_bufsize=PIECE_BYTES,
                auto_decompress=False,
            )
        return self._sessions[refuses_local]

    async def _send_once(  # noqa: PLR0913 - the parts of a request
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        limit: int,
        extra_ca: str | None,
        content: Mapping[str, str] | bytes | None,
        reservation: Reservation,
        *,
        as_gzip: bool,
    ) -> Response:
        proxy = proxy_for(url, self._proxies)
        is_confined = bool(self._may_be_local and not self._may_be_local(url))
        if is_confined and is_local(url.host or ""):
            raise LocalAddressError
        # A proxy resolves the name itself, and may well be a sidecar.
        async with self._session(refuses_local=is_confined and not proxy).request(
            method,
            url,
            headers=headers,
            data=content,
            ssl=client_context(extra_ca) if url.scheme == "https" else True,
            proxy=proxy,
            allow_redirects=False,
            timeout=_LONG_TIMEOUT if as_gzip else _TIMEOUT,
        ) as response:
            if response.status >= HTTPStatus.MULTIPLE_CHOICES:
                # The status says enough, and callers keep such an answer while they log in or try again.
                body: bytes | None = await read_body(response, _MAX_ERROR_BYTES, reservation) or b""
            elif method != "HEAD" and (response.content_length or 0) > limit:
                body = None
            else:
                body = await read_body(response, limit, reservation, as_gzip=as_gzip)
            if body is None:
                raise TooLargeError(f"{redacted(url)} answered with more than the limit of {limit:,} bytes")
            challenges = ", ".join(response.headers.getall("WWW-Authenticate", ()))[:_MAX_HEADER_BYTES]
            links = ", ".join(response.headers.getall("Link", ()))
            return Response(url, response.status, response.headers, body, challenges, links)


def server_of(url: URL) -> str:
    return excerpt(url.host_port_subcomponent or "")


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)
