"""The main loop of `updater observe`: lists, watches, delivers events and shuts down."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from http import HTTPStatus
from typing import BinaryIO

from updater.kube.api import Api, ApiError
from updater.kube.resources import Resource
from updater.model.errors import CheckError, UpdaterError
from updater.model.time import format_duration
from updater.observe.console import Console
from updater.observe.deliveries import Bulk, Delivery, DeliveryContext, EachEvent, Pipe
from updater.observe.scripts import Scripts
from updater.observe.settings import Settings
from updater.observe.shutdown import Shutdown
from updater.observe.source import EventSource


class Observer:
    def __init__(self, settings: Settings, output: BinaryIO, errors: BinaryIO, *, quiet: bool) -> None:
        self._settings = settings
        self._shutdown = Shutdown()
        self._console = Console(output, errors, self._shutdown, quiet=quiet)
        self._scripts = Scripts(settings.limits, self._console, self._shutdown, parallel=settings.workers > 1)
        self._delivery: Delivery | None = None
        self._watch_is_down = False
        self.stats = self._scripts.stats

    def readiness_problem(self) -> str:
        is_synced = self._delivery and self._delivery.event_queue.initial_sync_done
        return "" if is_synced else "waiting for initial sync"

    async def run(self, api: Api, resource: Resource, namespace: str | None) -> None:
        settings, shutdown = self._settings, self._shutdown
        if settings.commands.delete and not settings.commands.names:
            self._console.print_stderr(
                "warning: without --names, a deletion is missed while this isn't running"
            )
        if settings.exit_after:
            asyncio.get_running_loop().call_later(settings.exit_after, self._on_exit_after)
        source = EventSource(api, resource, namespace, settings, self._scripts)
        async with self._scripts.processes, asyncio.TaskGroup() as tasks:
            producing = tasks.create_task(self._shutdown_on_error(lambda: self._produce(source, tasks)))
            await shutdown.wait()
            producing.cancel()
            if self._delivery:
                await self._shutdown_on_error(self._delivery.finish)
                self._working.cancel()
        if shutdown.error:
            raise shutdown.error

    async def _produce(self, source: EventSource, outer: asyncio.TaskGroup) -> None:
        settings = self._settings
        events = await source.initial_list()
        delivery_class = Bulk if settings.bulk else Pipe if settings.pipe else EachEvent
        context = DeliveryContext(settings, source.informer, self._scripts, self._console, self._shutdown)
        self._delivery = delivery = delivery_class(context)
        delivery.sync(events)
        delivery.event_queue.mark_initial_sync_queued()
        # Started in the outer task group, so that a script that is running at shutdown can finish.
        self._working = outer.create_task(delivery.event_queue.queue.run())
        if settings.once:
            if not events and delivery_class is EachEvent:
                self._console.print_stderr("Nothing to sync, exiting immediately")
            await delivery.event_queue.queue.idle()
            self._console.set_phase(syncing=False)
            self._shutdown.begin()
            return
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(delivery.monitor())
            tasks.create_task(source.run(delivery.add, self._on_watch_health))
            if settings.resync_period:
                tasks.create_task(self._shutdown_on_error(lambda: self._resync(source, delivery)))

    async def _resync(self, source: EventSource, delivery: Delivery) -> None:
        while True:
            events = await source.next_resync()
            # While the watch is down the cache is stale, so a missing name doesn't prove a deletion.
            delivery.sync([each for each in events if each.type == "Sync" or not self._watch_is_down])

    async def _shutdown_on_error(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await work()
        except UpdaterError as error:
            self._shutdown.begin(error)

    def _on_watch_health(self, error: CheckError | None) -> None:
        """Handles a watch error.

        Outages are retried forever; rejected requests count toward `--maximum-errors`.
        """
        if isinstance(error, ApiError) and error.refused and error.status != HTTPStatus.TOO_MANY_REQUESTS:
            self._scripts.count_error(error)
        elif error and not self._watch_is_down:
            self._console.print_stderr(f"warning: {error}; trying again")
        self._watch_is_down = error is not None

    def _on_exit_after(self) -> None:
        lasted = format_duration(timedelta(seconds=self._settings.exit_after))
        self._console.print_stderr(f"Shutting down after {lasted} ...")
        self._shutdown.begin()
