"""Lists and then watches one resource, and keeps a cache that misses no change and no deletion."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from http import HTTPStatus
from time import monotonic
from typing import Generic, NoReturn, TypeVar

from updater.kube.api import Api, ApiError, Query
from updater.kube.discovery import is_served
from updater.kube.resources import Object, Resource
from updater.model.errors import CheckError
from updater.model.interning import interned
from updater.net.backoff import backoff

T = TypeVar("T")
Name = tuple[str, str]
"""Namespace and name."""
_OnChange = Callable[[T | None, T | None], None]
_OnHealth = Callable[[CheckError | None], None]

# The server ends each watch after this long, so a stream that stays silent for longer is dead.
_WATCH_SECONDS = (30, 40)
_SILENCE_SECONDS = 45
_MAX_BACKOFF = 15


def name_of(item: Object) -> Name:
    return interned(item["metadata"].get("namespace", "")), interned(item["metadata"]["name"])


@dataclass(eq=False, repr=False)
class Informer(Generic[T]):
    """Caches the result of `transform` for each object. A result of None leaves the object out.

    `on_change(old, new)` is called for each difference, also those found by a new list. `old` is None for an
    addition and `new` for a deletion. `on_health` gets the error, or None once the stream works. With
    `final_state`, the `old` of a deletion is the object as the deletion left it, where the watch saw that.
    With `metadata`, `transform` gets only that part of each object. An `optional` resource that the cluster
    doesn't have counts as empty, and is looked for again now and then.
    """

    api: Api
    resource: Resource
    namespace: str | None
    transform: Callable[[Object], T | None]
    query: Query | None = None
    _: KW_ONLY
    final_state: bool = False
    metadata: bool = False
    optional: bool = False
    seconds_between_looks: float = _WATCH_SECONDS[0]
    items: dict[Name, T] = field(default_factory=dict, init=False)
    synced: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    attempted: asyncio.Event = field(default_factory=asyncio.Event, init=False)
    """Set once the first list has ended, even in an error."""
    has_listed: bool = field(default=False, init=False)
    _version: str = field(default="", init=False)

    @property
    def ready(self) -> asyncio.Event:
        """What the daemon's readiness waits for."""
        return self.synced

    async def load(self) -> list[tuple[T | None, T | None]]:
        """Lists once, and gives the differences. A list that breaks off changes nothing."""
        listed: dict[Name, T] = {}
        version = ""
        try:
            async for page in self.api.pages(
                self.resource, self.namespace, self.query, metadata=self.metadata
            ):
                version = page["metadata"].get("resourceVersion", "")
                for item in page.pop("items"):
                    if (value := self.transform(item)) is not None:
                        listed[name_of(item)] = value
        except ApiError:
            if not self.optional or await is_served(self.api, self.resource):
                raise
        finally:
            self.attempted.set()
        before, self.items, self._version, self.has_listed = self.items, listed, version, True
        gone = [(old, None) for name, old in before.items() if name not in listed]
        return [*gone, *((before.get(name), new) for name, new in listed.items() if before.get(name) != new)]

    async def run(self, on_change: _OnChange[T], on_health: _OnHealth) -> NoReturn:
        failures = 0
        while True:
            started = monotonic()
            try:
                if not self._version:
                    for old, new in await self.load():
                        on_change(old, new)
                self.synced.set()
                if self.optional and not self._version:
                    on_health(None)
                    await asyncio.sleep(self.seconds_between_looks)
                else:
                    await self._watch(on_change, on_health)
            except CheckError as error:
                is_removed = (
                    self.optional and self._version and getattr(error, "status", 0) == HTTPStatus.NOT_FOUND
                )
                if is_removed or (isinstance(error, ApiError) and _needs_a_new_list(error)):
                    self._version = ""
                else:
                    on_health(error)
            # A stream that ends at once, even cleanly, must not become a busy loop.
            failures = 0 if monotonic() - started > _MAX_BACKOFF else failures + 1
            if failures:
                await asyncio.sleep(backoff(failures, initial=0.2, maximum=_MAX_BACKOFF))

    async def _watch(self, on_change: _OnChange[T], on_health: _OnHealth) -> None:
        query = {
            **(self.query or {}),
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(random.randint(*_WATCH_SECONDS)),  # noqa: S311 - jitter
        }
        async for event in self.api.watch(
            self.resource, self.namespace, query, _SILENCE_SECONDS, metadata=self.metadata
        ):
            on_health(None)
            item = event["object"]
            self._version = item["metadata"]["resourceVersion"]
            if event["type"] == "BOOKMARK":
                continue
            name = name_of(item)
            old = self.items.get(name)
            new = None if event["type"] == "DELETED" else self.transform(item)
            if self.final_state and event["type"] == "DELETED" and old is not None:
                old = self.transform(item) or old
            if new is None:
                self.items.pop(name, None)
            else:
                self.items[name] = new
            if old is not new and old != new:
                on_change(old, new)
        on_health(None)


def _needs_a_new_list(error: ApiError) -> bool:
    """Our version has expired, or lies ahead of a server that was restored from a backup."""
    return error.status == HTTPStatus.GONE or error.has_cause("ResourceVersionTooLarge")
