"""A single-flight cache: callers that need the same key share one fetch and its result."""

import asyncio
import copy
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from time import monotonic
from typing import Any, TypeVar, cast

from updater.model.errors import CheckError
from updater.net.backoff import backoff

T = TypeVar("T")

MAX_CACHED_BYTES = 16 << 20

_MIN_SWEEP_SIZE = 256


@dataclass(slots=True)
class _Entry:
    failures: int
    task: "asyncio.Task[None] | None" = None
    """None once there is a result. A finished task would take three times the memory of the entry."""
    result: Any = None
    expires: float = math.inf
    size: int = 0


class SingleFlightCache:
    """Caches results until `clear`, or for `max_age` seconds.

    Failures are cached too, with exponential backoff. Of the results that state their size, the largest are
    dropped when together they pass `MAX_CACHED_BYTES`, and fetched again if they are needed.
    """

    def __init__(self, max_age: float = math.inf) -> None:
        self._max_age = max_age
        self._entries: dict[Hashable, _Entry] = {}
        self._sweep_at = _MIN_SWEEP_SIZE
        self._bytes_at_most = 0

    async def get(
        self, key: Hashable, fetch: Callable[[], Awaitable[T]], size: Callable[[T], int] | None = None
    ) -> T:
        entry = self._entries.get(key)
        if entry is None or entry.expires <= monotonic() or (entry.task and entry.task.cancelled()):
            entry = self._start_fetch(key, fetch, size, entry.failures if entry else 0)
        if entry.task:
            # Shielded, because one caller's cancellation must not fail the others.
            await asyncio.shield(entry.task)
        if isinstance(result := entry.result, CheckError):
            # Raise a copy, or the shared traceback would grow with every caller.
            raise copy.copy(result)
        return cast("T", result)

    def has_value(self, key: Hashable) -> bool:
        entry = self._entries.get(key)
        return entry is not None and not entry.task and not entry.failures and entry.expires > monotonic()

    def clear(self, only: Callable[[Hashable], bool] = lambda _key: True) -> None:
        self._entries = {
            key: each
            for key, each in self._entries.items()
            if (each.task and not each.task.done()) or not only(key)
        }

    def forget(self, *keys: Hashable) -> None:
        for key in keys:
            if key in self._entries and not self._entries[key].task:
                del self._entries[key]

    async def close(self) -> None:
        tasks = [each.task for each in self._entries.values() if each.task]
        self._entries = {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _make_room(self, added: int) -> None:
        self._bytes_at_most += added
        if self._bytes_at_most <= MAX_CACHED_BYTES:
            return
        sizes = {key: each.size for key, each in self._entries.items() if each.size}
        self._bytes_at_most = sum(sizes.values())
        for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if self._bytes_at_most <= MAX_CACHED_BYTES:
                break
            self._bytes_at_most -= self._entries.pop(key).size

    def _start_fetch(
        self, key: Hashable, fetch: Callable[[], Awaitable[T]], size: Callable[[T], int] | None, failures: int
    ) -> _Entry:
        async def run() -> None:
            lifetime = 0.0
            try:
                result = await fetch()
            except CheckError as error:
                entry.failures += 1
                lifetime = backoff(entry.failures)
                # The copy has no traceback, whose frames would keep the answer in memory.
                entry.result = copy.copy(error)
            else:
                entry.failures, lifetime = 0, self._max_age
                entry.size = size(result) if size else 0
                entry.result = result
                self._make_room(entry.size)
            finally:
                entry.expires = monotonic() + lifetime
            entry.task = None

        if len(self._entries) >= self._sweep_at:
            self._entries = {kept: each for kept, each in self._entries.items() if each.expires > monotonic()}
            self._sweep_at = max(_MIN_SWEEP_SIZE, 2 * len(self._entries))
        entry = self._entries[key] = _Entry(failures, asyncio.create_task(run()))
        return entry
