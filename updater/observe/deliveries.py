"""Delivers events to a script in one of three modes: a run per event, `--bulk` or `--pipe`."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass

from updater.kube.informer import Informer
from updater.kube.resources import SECRETS, Object
from updater.model.errors import UpdaterError
from updater.observe.console import Console
from updater.observe.events import Event, EventQueue
from updater.observe.scripts import Call, Scripts
from updater.observe.settings import Settings
from updater.observe.shutdown import Shutdown
from updater.observe.templates.values import ExecutionError, as_json, to_bytes

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True, slots=True)
class DeliveryContext:
    settings: Settings
    informer: Informer[Object]
    scripts: Scripts
    console: Console
    shutdown: Shutdown


class Delivery(ABC):
    def __init__(self, context: DeliveryContext) -> None:
        self.event_queue = EventQueue(self._work, context.settings.workers)
        self._context = context
        self._commands = context.settings.commands

    def add(self, event: Event) -> None:
        self.event_queue.add(self._key(event), event)

    def sync(self, events: list[Event]) -> None:
        """Queues sync events, skipping objects that are already queued so that a slow script can catch up."""
        for event in events:
            if event.name not in self.event_queue:
                self.add(event)

    async def monitor(self) -> None:  # noqa: B027 - only the pipe has something to do
        """A background task that starts after the initial list."""

    async def finish(self) -> None:
        await self.event_queue.queue.idle()

    def _key(self, _event: Event) -> Hashable:
        return None

    @abstractmethod
    async def _handle(self, events: list[Event]) -> None: ...

    async def _work(self, events: list[Event]) -> None:
        try:
            if not self._context.shutdown.begun:
                await self._handle(events)
        except UpdaterError as error:
            self._context.shutdown.begin(error)

    def _argument(self, event: Event) -> list[str]:
        if event.item is None:
            return []
        try:
            return [self._commands.template(event.item) if self._commands.template else ""]
        except ExecutionError as error:
            name = "/".join(filter(None, event.name))
            raise UpdaterError(f"unable to write arguments for {name}: {error}") from None

    def _type_variable(self, event_type: str) -> dict[str, str]:
        return {self._commands.type_variable: event_type} if self._commands.type_variable else {}


class EachEvent(Delivery):
    """Runs the command once per event, as `oc observe` does."""

    def _key(self, event: Event) -> Hashable:
        return event.name

    async def _handle(self, events: list[Event]) -> None:
        context = self._context
        shows_deletions = self._commands.delete or context.settings.resync_period
        for event in events:
            if context.shutdown.begun:
                return
            context.console.set_phase(syncing=event.type == "Sync")
            if event.type != "Deleted" or shows_deletions:
                context.scripts.stats.events[event.type] += 1
                await self._run(event)

    async def _run(self, event: Event) -> None:
        command = self._commands.delete if event.type == "Deleted" else self._commands.each
        names = event.name if self._context.informer.resource.namespaced else event.name[1:]
        words = [*(command or [""]), *names]
        argument = self._argument(event)
        shown = ["<hidden>"] if self._reveals_a_secret(event, argument) else argument
        self._context.console.print_event(event.type, event.version, words + shown)
        if words[0]:
            variables = self._type_variable(event.type)
            if self._commands.object_variable:
                variables[self._commands.object_variable] = f"{as_json(event.item)}\n" if event.item else ""
            await self._context.scripts.run(Call(event.type, words + argument, variables))

    def _reveals_a_secret(self, event: Event, argument: list[str]) -> bool:
        """Whether the argument depends on a Secret's data, tested by rendering it again with the data blanked."""
        if self._context.informer.resource != SECRETS or not event.item or not self._commands.template:
            return False
        metadata = dict(event.item["metadata"])
        if _LAST_APPLIED in metadata.get("annotations", ()):
            metadata["annotations"] = metadata["annotations"] | {_LAST_APPLIED: ""}
        blank = {"metadata": metadata}
        if "data" in event.item:
            blank["data"] = dict.fromkeys(event.item["data"], "")
        try:
            return [self._commands.template(event.item | blank)] != argument
        except ExecutionError:
            return True


class Bulk(Delivery):
    """Runs the command with the full list on stdin. Changes during a run trigger one more run."""

    def sync(self, events: list[Event]) -> None:
        self.event_queue.add(None, *(each for each in events if each.name not in self.event_queue))

    async def _handle(self, events: list[Event]) -> None:
        context, command = self._context, self._commands.each
        context.scripts.stats.events.update(each.type for each in events)
        items = [context.informer.items[name] for name in sorted(context.informer.items)]
        listing = to_bytes(f"{as_json({'apiVersion': 'v1', 'kind': 'List', 'items': items})}\n")
        context.console.print_event("Sync", "", command)
        await context.scripts.run(Call("Sync", command, self._type_variable("Sync"), listing))


class Pipe(Delivery):
    """Writes a JSON line per event to one long-running process. The observer stops when that process exits."""

    def __init__(self, context: DeliveryContext) -> None:
        super().__init__(context)
        self._call = Call("", self._commands.each, stdin=b"")
        self._process = context.scripts.start(self._call)

    async def monitor(self) -> None:
        await self._process.wait()
        self._context.shutdown.begin()

    async def finish(self) -> None:
        await super().finish()
        await self._context.scripts.finish(self._call, self._process)

    async def _handle(self, events: list[Event]) -> None:
        context = self._context
        for event in events:
            if context.shutdown.begun:
                return
            context.scripts.stats.events[event.type] += 1
            try:
                async with asyncio.timeout(context.settings.limits.timeout or None):
                    if not await self._process.send(self._line(event)):
                        context.shutdown.begin()
            except TimeoutError:
                raise await context.scripts.time_out(self._call, self._process) from None

    def _line(self, event: Event) -> bytes:
        line = {"type": event.type, "namespace": event.name[0], "name": event.name[1], "object": event.item}
        if self._commands.template:
            line["argument"] = next(iter(self._argument(event)), None)
        return f"{json.dumps(line, separators=(',', ':'))}\n".encode()
