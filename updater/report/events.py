"""Kubernetes Events, for `kubectl describe`. They are sent when no reconcile is waiting."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple, NoReturn

from updater.kube.api import Api, ApiError
from updater.kube.kinds import Kinds
from updater.kube.resources import EVENTS
from updater.model.errors import CheckError
from updater.model.interning import interned
from updater.model.kinds import bare_kind
from updater.model.record import Record
from updater.model.text import excerpt
from updater.model.time import format_instant
from updater.model.workload import Key, without_other_namespaces
from updater.net.backoff import backoff
from updater.net.http import USER_AGENT
from updater.report.reporter import Reporter

_MAX_WAITING = 30_000
_MAX_PARALLEL = 4
_MAX_DELAY = 120
_MAX_MESSAGE_LENGTH = 1000
_EVENT_TTL = 3600
_TEMPORARY_REFUSALS = {HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS}
_NO_EVENT = {"Skipped", "NoNewVersion"}


class _Event(NamedTuple):
    key: Key
    uid: str
    outcome: str
    warning: bool
    message: str
    nanoseconds: int
    container: str | None = None
    """Apart from the message, which thousands of waiting Events can then share."""


class Events:
    def __init__(self, api: Api, reporter: Reporter) -> None:
        self._api = api
        self._reporter = reporter
        self.kinds = Kinds()
        self._waiting: deque[_Event] = deque()
        self._arrived = asyncio.Event()

    def send(self, record: Record, uid: str) -> None:
        if (record.pending or record.outcome) in _NO_EVENT:
            return
        message = without_other_namespaces(record.reason_with_requester, record.namespace)
        if record.next_version and record.next_version not in message:
            message = f"{record.next_version}: {message}"
        warning = record.level != "info"
        text = interned(excerpt(message, _MAX_MESSAGE_LENGTH))
        self._add(_Event(record.key, uid, record.outcome, warning, text, time.time_ns(), record.container))

    def warn(self, key: Key, uid: str, reason: str, message: str) -> None:
        text = excerpt(message, _MAX_MESSAGE_LENGTH)
        self._add(_Event(key, uid, reason, warning=True, message=text, nanoseconds=time.time_ns()))

    def _add(self, event: _Event) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            self._reporter.metrics.dropped.labels("event").inc()
            return
        self._waiting.append(event)
        self._arrived.set()

    async def run(self, until_idle: Callable[[], Awaitable[None]]) -> NoReturn:
        """`until_idle` returns when no more urgent work is left."""
        failures = 0
        while True:
            await self._arrived.wait()
            overdue_in = self._waiting[0].nanoseconds / 1e9 + _MAX_DELAY - time.time() if self._waiting else 0
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(overdue_in, _MAX_DELAY)):
                    await until_idle()
            failures = 0 if await self._send_some() else failures + 1
            if failures:
                await asyncio.sleep(backoff(failures))

    async def flush(self) -> None:
        while self._waiting and await self._send_some():
            pass

    def report_unsent(self) -> None:
        if self._waiting:
            self._reporter.log.message("warning", f"{len(self._waiting)} Events were not sent")

    async def _send_some(self) -> bool:
        """An Event leaves the queue only after its request has ended, so that a cancellation loses none."""
        batch = [self._waiting[at] for at in range(min(_MAX_PARALLEL, len(self._waiting)))]
        settled = await asyncio.gather(*map(self._create, batch))
        for _ in batch:
            self._waiting.popleft()
        for event, done in zip(batch, settled, strict=True):
            if not done and time.time() - event.nanoseconds / 1e9 < _EVENT_TTL:
                self._waiting.append(event)
            elif not done:
                self._reporter.metrics.dropped.labels("event").inc()
        if not self._waiting:
            self._arrived.clear()
        return any(settled) or not batch

    async def _create(self, event: _Event) -> bool:
        kind, namespace, name = event.key
        # A kind that has left the config has no known version any more.
        api_version = (
            known.resource.api_version if (known := self.kinds.get(kind)) else kind.partition(".")[2] or "v1"
        )
        at = format_instant(datetime.fromtimestamp(event.nanoseconds / 1e9, UTC))
        subject = {"apiVersion": api_version, "kind": bare_kind(kind), "namespace": namespace, "name": name}
        message = f"{event.container}: {event.message}" if event.container else event.message
        body = {
            "metadata": {"name": f"{name[:230].rstrip('.-')}.{event.nanoseconds:x}"},
            "involvedObject": subject | {"uid": event.uid},
            "reason": event.outcome,
            "message": excerpt(message, _MAX_MESSAGE_LENGTH),
            "type": "Warning" if event.warning else "Normal",
            "source": {"component": USER_AGENT},
            "reportingComponent": USER_AGENT,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        }
        topic = ("events", namespace)
        try:
            await self._api.create(EVENTS, namespace, body, metadata=True)
        except CheckError as error:
            if not isinstance(error, ApiError) or not error.refused or error.status in _TEMPORARY_REFUSALS:
                return False
            if (status := error.status) == HTTPStatus.CONFLICT:
                return True
            self._reporter.metrics.dropped.labels("event").inc()
            if status != HTTPStatus.NOT_FOUND and not error.has_cause("NamespaceTerminating"):
                text = f"can't create events in namespace {namespace} ({status})"
                self._reporter.problem(topic, text, "warning")
        else:
            self._reporter.problem(topic, "")
        return True
