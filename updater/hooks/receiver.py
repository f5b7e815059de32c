"""`POST /hooks/registry`, whose bodies are read within limits on size and memory."""

import asyncio
from collections.abc import Callable, Sequence
from http import HTTPStatus
from time import monotonic

from aiohttp import web

from updater.hooks.payloads import pushed_repositories
from updater.hooks.tokens import claims_signature, has_token, is_signed, read_token

MAX_BODY_BYTES = 1 << 20

_HOOKS_PER_SECOND = 100
_BURST = 1000
_READ_SECONDS = 10
# A signature can be checked only after the body is read, so strangers can make us hold this much.
_MAX_UNVERIFIED_BYTES = 16 << 20
_MAX_VERIFIED_BYTES = 32 << 20


class TooLargeError(Exception):
    """The body has more than `MAX_BODY_BYTES`."""


class EvictedError(Exception):
    """The body was dropped to make room for others."""


class BodyReader:
    """Holds at most `max_bytes` of unfinished bodies. An idle connection costs none, so it delays nobody."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._bodies: dict[asyncio.Timeout, bytearray] = {}

    async def read(self, request: web.Request) -> bytes:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise TooLargeError
        eviction = asyncio.timeout(None)
        body = self._bodies[eviction] = bytearray()
        try:
            async with eviction:
                while eviction in self._bodies and (size := await _read_into(body, request)):
                    if eviction in self._bodies:
                        self._charge(size)
                    if len(body) > MAX_BODY_BYTES:
                        raise TooLargeError
            if eviction not in self._bodies:
                raise EvictedError
            return bytes(body)
        except TimeoutError:
            raise EvictedError from None
        finally:
            self._drop(eviction)

    def _charge(self, size: int) -> None:
        self._room -= size
        while self._room < 0:
            # The largest goes, since a registry's hook is a few kB.
            largest = max(self._bodies, key=lambda each: len(self._bodies[each]))
            self._drop(largest)
            largest.reschedule(0)

    def _drop(self, eviction: asyncio.Timeout) -> None:
        if (body := self._bodies.pop(eviction, None)) is not None:
            self._room += len(body)
            body.clear()


async def _read_into(body: bytearray, request: web.Request) -> int:
    """Keeps no reference to the chunk, which would be held uncounted while the next is awaited."""
    chunk = await request.content.readany()
    body += chunk
    return len(chunk)


class HookReceiver:
    def __init__(self, on_push: Callable[[Sequence[str]], None], count: Callable[[int], None]) -> None:
        self._on_push, self._count = on_push, count
        self._unverified = BodyReader(_MAX_UNVERIFIED_BYTES)
        self._verified = BodyReader(_MAX_VERIFIED_BYTES)
        self._allowance, self._counted_at = float(_BURST), monotonic()

    async def handle(self, request: web.Request, token_file: str) -> web.Response:
        status, text = await self._receive(request, read_token(token_file))
        self._count(status)
        headers = {"Retry-After": "1"} if status == HTTPStatus.TOO_MANY_REQUESTS else {}
        return web.Response(status=status, text=f"{text}\n", headers=headers)

    async def _receive(self, request: web.Request, token: str) -> tuple[int, str]:
        refused = HTTPStatus.UNAUTHORIZED, "the token is missing or wrong"
        is_known = has_token(token, request.headers, request.query)
        if not is_known and not claims_signature(request.headers):
            return refused
        try:
            async with asyncio.timeout(_READ_SECONDS):
                body = await (self._verified if is_known else self._unverified).read(request)
        except (TimeoutError, ConnectionError):
            return HTTPStatus.REQUEST_TIMEOUT, f"the body didn't arrive within {_READ_SECONDS}s"
        except EvictedError:
            return HTTPStatus.TOO_MANY_REQUESTS, "too many large bodies are arriving at once"
        except TooLargeError:
            text = f"the body has more than the limit of {MAX_BODY_BYTES:,} bytes"
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text
        return self._accept(body) if is_known or is_signed(token, request.headers, body) else refused

    def _accept(self, body: bytes) -> tuple[int, str]:
        if not self._is_within_rate():
            return HTTPStatus.TOO_MANY_REQUESTS, f"the limit is {_HOOKS_PER_SECOND} hooks a second"
        try:
            self._on_push(pushed_repositories(body))
        except ValueError:
            text = 'the body is no registry\'s webhook; send {"repository": "HOST/PATH"}'
            return HTTPStatus.BAD_REQUEST, text
        return HTTPStatus.ACCEPTED, "accepted"

    def _is_within_rate(self) -> bool:
        """Only senders who have the token count, so that strangers can't use up their allowance."""
        now = monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * _HOOKS_PER_SECOND, _BURST)
        self._counted_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True
