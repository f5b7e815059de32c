"""Runs the senders of Events and notifications.

They outlive a config reload and a lost Lease, so that queued messages are not dropped.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

from updater.kube.api import Api
from updater.kube.kinds import Kinds
from updater.report.events import Events
from updater.report.notifications import Destination, Notifier, UntrustedDelay
from updater.report.reporter import Reporter


class Sinks:
    """The Event and notification senders. `until_idle` returns once no work more urgent than Events is queued."""

    def __init__(
        self, api: Api, instance: str, reporter: Reporter, until_idle: Callable[[], Awaitable[None]]
    ) -> None:
        self._instance = instance
        self._reporter = reporter
        self._events = Events(api, reporter)
        self._sending_events = self._spawn(self._events.run(until_idle))
        self.untrusted = UntrustedDelay(lambda record: record.image in reporter.untrusted.get(record.key, ()))
        self._notifiers: list[Notifier] = []
        self._notifying: set[asyncio.Task[None]] = set()

    def set_destinations(self, destinations: Sequence[Destination]) -> None:
        """Replaces the notification destinations. A removed or changed one still gets its pending messages."""
        known = {each.destination: each for each in self._notifiers}
        self._notifiers = [known.pop(each) if each in known else self._start(each) for each in destinations]
        for retired in known.values():
            retired.close()
        self._reporter.events = self._events
        self.untrusted.sinks = self._notifiers
        self._reporter.sinks = [self._events, self.untrusted]

    def set_kinds(self, kinds: Kinds) -> None:
        self._events.kinds = kinds

    async def close(self, seconds: float) -> None:
        self.untrusted.flush()
        self.set_destinations([])
        self._sending_events.cancel()
        await asyncio.wait([self._sending_events])
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(self._events.flush(), *self._notifying), seconds)  # noqa: TID251 - clean-up
        self._events.report_unsent()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Starts a sender task. An unexpected exception in it is reported, and doesn't stop updates."""

        def ended(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self._reporter.problem(
                    task, f"Events or notifications have stopped, after {self._reporter.bug(error)}"
                )

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        return task

    def _start(self, destination: Destination) -> Notifier:
        notifier = Notifier(destination, self._instance, self._reporter)
        task = self._spawn(notifier.run())
        self._notifying.add(task)
        task.add_done_callback(self._notifying.discard)
        return notifier
