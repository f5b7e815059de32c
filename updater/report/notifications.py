"""Sends summaries through Apprise, in the background, so that no update waits for a chat server."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from updater.model.record import FAILURE_OUTCOMES, Record
from updater.net.backoff import backoff
from updater.report.reporter import Reporter, Sink
from updater.report.summary import Summary

_DEBOUNCE_SECONDS = 3
_MAX_WAIT = 60
_MAX_WAIT_WHILE_QUEUED = 900
_RETRY_SECONDS = 3600
_ATTEMPTS_AFTER_CLOSE = 3

DELAY_SECONDS = 120


def apprise_for(url: str) -> Any:
    """Builds an Apprise sender. Raises ValueError without quoting the URL, which is a secret."""
    import apprise  # noqa: PLC0415 - an extra

    # Apprise's logs quote URLs and responses.
    logging.getLogger("apprise").disabled = True
    sender = apprise.Apprise()
    if not sender.add(url):
        raise ValueError("is not an Apprise URL, such as slack://… or json://host/path")
    for service in sender if "overflow=" not in url else ():
        service.overflow_mode = apprise.OverflowMode.SPLIT
    return sender


@dataclass(frozen=True, slots=True)
class Destination:
    name: str
    """Identifies the destination in log messages, since the URL is a secret."""
    url: str = field(repr=False)
    outcomes: Collection[str]
    policies: Collection[str]
    """The policies to notify about. Empty means all."""
    redeploys: bool = True
    """Also an update that is held after its migration."""
    holds: Collection[str] | None = None
    """If set, it decides which `Held` records are sent, whatever `outcomes` says."""

    def wants(self, record: Record) -> bool:
        # A failure that is pending behind a closed window is still worth a notification.
        is_pending = record.pending in FAILURE_OUTCOMES and record.pending in self.outcomes
        is_wanted = record.outcome in self.outcomes or is_pending
        if record.outcome == "Held" and self.holds is not None:
            is_wanted = record.hold in self.holds
        is_unexpected = record.reports_redeploy or record.reason_code == "MigrationWaits"
        is_wanted = is_wanted or (self.redeploys and is_unexpected)
        return is_wanted and (not self.policies or record.config_policy in {"", *self.policies})


class Notifier:
    def __init__(self, destination: Destination, instance: str, reporter: Reporter) -> None:
        self.destination = destination
        self._reporter = reporter
        self._sender = apprise_for(destination.url)
        self._summary = Summary(instance)
        self._arrived = asyncio.Event()
        self._closed = asyncio.Event()
        self._first = self._last = 0.0

    def send(self, record: Record, uid: str) -> None:  # noqa: ARG002 - the protocol's
        if self.destination.wants(record):
            self._last = monotonic()
            self._first = self._first if self._summary else self._last
            self._summary.add(record)
            self._arrived.set()

    def close(self) -> None:
        """Makes `run` send the remaining records and return."""
        self._closed.set()
        self._arrived.set()

    async def run(self) -> None:
        try:
            while self._summary or not self._closed.is_set():
                await self._arrived.wait()
                while not self._closed.is_set() and not self._is_due():
                    await self._pause(1)
                await self._send_all()
        finally:
            self._drop()

    async def _send_all(self) -> None:
        """Sends the summary, with retries. Records that arrive between attempts are merged into it."""
        began, failures, name = monotonic(), 0, self.destination.name
        while self._summary:
            (sending, self._summary), sent = self._summary.split(), False
            is_split = bool(self._summary)
            try:
                sent = await self._deliver(sending)
            finally:
                self._summary = self._summary if sent else sending.merge(self._summary)
            if sent:
                self._reporter.problem(name, "")
                if not is_split:
                    break
                continue
            failures += 1
            self._reporter.problem(name, f"{name} can't be delivered, and will be tried again", "warning")
            is_out_of_attempts = self._closed.is_set() and failures >= _ATTEMPTS_AFTER_CLOSE
            if is_out_of_attempts or monotonic() - began > _RETRY_SECONDS:
                self._drop()
            else:
                await self._pause(backoff(failures, maximum=60))
        if not self._summary:
            self._arrived.clear()

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._closed.wait()

    def _drop(self) -> None:
        if self._summary:
            self._reporter.metrics.dropped.labels("notification").inc()
            name, lost = self.destination.name, self._summary.title()
            self._reporter.log.message("error", f"gave up on a message for {name}", title=lost)
            self._reporter.forget_problem(name)
            self._summary = Summary(self._summary.instance)

    def _is_due(self) -> bool:
        """Whether to send now.

        Successes wait while more updates are queued, so that all waves share one message.
        """
        waited, summary = monotonic() - self._first, self._summary
        if not summary.is_urgent and any(map(self._reporter.has_queued_updates, summary.policies)):
            return waited > _MAX_WAIT_WHILE_QUEUED
        return waited > _MAX_WAIT or monotonic() - self._last > _DEBOUNCE_SECONDS

    async def _deliver(self, summary: Summary) -> bool:
        done: Future[bool] = Future()
        done.set_running_or_notify_cancel()
        title, body = summary.title(), summary.body()
        kind = "failure" if summary.has_problems else "info"

        def deliver() -> None:
            sent = False
            try:
                sent = bool(self._sender.notify(body, title, kind, body_format="text"))
            finally:
                done.set_result(sent)

        # A daemon thread, since a hanging server must not hold up our exit.
        threading.Thread(target=deliver, daemon=True).start()
        return await asyncio.wrap_future(done)


class UntrustedDelay:
    """Passes all other records on at once."""

    def __init__(self, is_still_untrusted: Callable[[Record], bool]) -> None:
        self.sinks: Sequence[Sink] = ()
        self.is_enabled = False
        self._is_still_untrusted = is_still_untrusted
        self._waiting: dict[Record, tuple[asyncio.TimerHandle, str]] = {}

    def send(self, record: Record, uid: str) -> None:
        if not self.is_enabled or not record.is_untrusted:
            self._pass_on(record, uid)
        elif record not in self._waiting:
            timer = asyncio.get_running_loop().call_later(DELAY_SECONDS, self._send_now, record)
            self._waiting[record] = (timer, uid)

    def flush(self) -> None:
        """For when this process stops deciding. The next one would not notify a status that it finds stored."""
        for record in list(self._waiting):
            self._send_now(record)

    def _send_now(self, record: Record) -> None:
        timer, uid = self._waiting.pop(record)
        timer.cancel()
        if self._is_still_untrusted(record):
            self._pass_on(record, uid)

    def _pass_on(self, record: Record, uid: str) -> None:
        for sink in self.sinks:
            sink.send(record, uid)
