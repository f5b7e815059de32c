"""Lists and watches a resource, and turns its changes into events."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from updater.kube.api import Api
from updater.kube.discovery import with_kind
from updater.kube.informer import Informer, Name
from updater.kube.resources import Object, Resource
from updater.model.errors import CheckError, UpdaterError
from updater.observe.events import Event
from updater.observe.scripts import NAMES, Call, ScriptError, Scripts
from updater.observe.settings import Settings
from updater.observe.templates.values import from_bytes


class EventSource:
    """Produces the events for one resource type. A `namespace` of None means all namespaces."""

    def __init__(
        self, api: Api, resource: Resource, namespace: str | None, settings: Settings, scripts: Scripts
    ) -> None:
        selection = settings.selection
        query = {"labelSelector": selection.labels, "fieldSelector": selection.fields}
        self.informer: Informer[Object] = Informer(
            api, resource, namespace, self._selected, query, final_state=True
        )
        self._settings = settings
        self._scripts = scripts

    async def initial_list(self) -> list[Event]:
        # Run `--names` before listing, so that a known name that the list lacks was certainly deleted.
        known = await self._known_names()
        await self.informer.load()
        events = [Event.of("Sync", each) for each in self.informer.items.values()]
        return events + self._missed_deletions(known)

    async def run(
        self, deliver: Callable[[Event], None], on_health: Callable[[CheckError | None], None]
    ) -> NoReturn:
        def on_change(old: Object | None, new: Object | None) -> None:
            for event in self._events(old, new):
                deliver(event)

        await self.informer.run(on_change, on_health)

    async def next_resync(self) -> list[Event]:
        await asyncio.sleep(self._settings.resync_period)
        known = await self._known_names()
        events = [Event.of("Sync", each) for each in self.informer.items.values()]
        if not self._settings.commands.names:
            # `oc` prints no version here.
            events = [replace(each, version="") for each in events]
        return events + self._missed_deletions(known)

    def _selected(self, item: Object) -> Object | None:
        item = with_kind(self.informer.resource, item)
        return item if all(each.holds(item) for each in self._settings.selection.filters) else None

    def _events(self, old: Object | None, new: Object | None) -> list[Event]:
        if old and new and old["metadata"].get("uid") == new["metadata"].get("uid"):
            fields = self._settings.selection.when_changed
            changed = not fields or any(each.of(old) != each.of(new) for each in fields)
            return [Event.of("Updated", new)] if changed else []
        # If both are set, the object was deleted and recreated while the watch was down.
        return ([Event.of("Deleted", old)] if old else []) + ([Event.of("Added", new)] if new else [])

    async def _known_names(self) -> list[Name]:
        if not (command := self._settings.commands.names):
            return []
        try:
            lines = from_bytes(await self._scripts.output_of(Call(NAMES, command))).split("\n")
        except ScriptError as error:
            raise UpdaterError(f"unable to list known keys: {error}") from None
        return sorted({self._name(key) for key in map(str.strip, lines) if key})

    def _name(self, key: str) -> Name:
        namespace, _, name = key.rpartition("/")
        if not name or "/" in namespace:
            raise UpdaterError("unable to list known keys: a line is neither NAME nor NAMESPACE/NAME")
        return (namespace or self.informer.namespace or "") if self.informer.resource.namespaced else "", name

    def _missed_deletions(self, known: list[Name]) -> list[Event]:
        """Deleted events for known names that no longer exist.

        A name without a namespace matches any namespace.
        """
        alive = self.informer.items.keys() | {("", name) for _, name in self.informer.items}
        return [Event("Deleted", each) for each in known if each not in alive]
