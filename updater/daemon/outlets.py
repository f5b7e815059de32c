"""Events and notifications. They outlive a reload, so that what waits to be sent isn't lost."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from updater.kube.api import Api
from updater.report.events import Events
from updater.report.notifications import Destination, Notifier
from updater.report.reporter import Reporter


class Outlets:
    def __init__(self, api: Api, instance: str, reporter: Reporter) -> None:
        self._instance = instance
        self._reporter = reporter
        self._events = Events(api, reporter)
        self._notifiers: list[Notifier] = []

    def open(self, destinations: Sequence[Destination]) -> None:
        known = {each.destination: each for each in self._notifiers}
        self._notifiers = [
            known.get(each) or Notifier(each, self._instance, self._reporter) for each in destinations
        ]
        self._reporter.outlets = [self._events, *self._notifiers]

    async def run(self, quiet: Callable[[], Awaitable[None]]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run(quiet))
            for each in self._notifiers:
                tasks.create_task(each.run())

    async def flush(self) -> None:
        await asyncio.gather(self._events.flush(), *(each.flush() for each in self._notifiers))
