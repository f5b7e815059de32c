"""Keeps each namespace's team status up to date."""

import asyncio
from collections import defaultdict
from http import HTTPStatus
from time import monotonic
from typing import NoReturn

from updater.kube.api import Api, ApiError
from updater.kube.resources import CONFIG_MAPS, Object
from updater.ledger.controls import Control
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.team_status import TEAM_LABEL, encode, team_status_name
from updater.model.errors import CheckError
from updater.model.time import system_clock
from updater.report.reporter import Reporter

_MIN_PAUSE = 0.5
_RETRY_SECONDS = 30
_NAMESPACES_AT_ONCE = 8


class TeamStatusWriter:
    def __init__(self, api: Api, ledger: Ledger, reporter: Reporter) -> None:
        self._api, self._ledger, self._reporter = api, ledger, reporter
        self._written: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self._pauses: list[Control] = []

    async def run(self) -> NoReturn:
        while True:
            began = monotonic()
            await self.write_changes()
            # A busy fleet gets fewer and larger writes.
            await asyncio.sleep(_MIN_PAUSE + 4 * (monotonic() - began))

    async def write_changes(self) -> None:
        ledger, changed = self._ledger, self._ledger.workloads.changed_namespaces
        if ledger.problem:
            return
        if (pauses := ledger.controls.pauses(system_clock())) != self._pauses:
            self._pauses = pauses
            changed.update(self._written)
        due = [each for each in changed if self._retry_at.get(each, 0) <= monotonic()]
        for first in range(0, len(due), _NAMESPACES_AT_ONCE):
            namespaces, entries = set(due[first : first + _NAMESPACES_AT_ONCE]), defaultdict(list)
            changed -= namespaces
            for entry in ledger.workloads.in_namespaces(namespaces):
                entries[entry.key.namespace].append(entry)
            await asyncio.gather(*(self._write(each, entries[each]) for each in namespaces if each))

    async def _write(self, namespace: str, entries: list[Entry]) -> None:
        problem, has_workloads = "", any(not each.deleted_at for each in entries)
        try:
            await self._put(
                namespace,
                {"binaryData": encode(self._ledger, namespace, entries, self._pauses)},
                may_create=has_workloads,
            )
            self._written.add(namespace)
        except CheckError as error:
            # With no workloads left, the namespace or our rights in it are probably gone.
            if has_workloads:
                problem = f"can't write the team status: {error}"
                self._retry_at[namespace] = monotonic() + _RETRY_SECONDS
                self._ledger.workloads.changed_namespaces.add(namespace)
        self._reporter.problem(("team status", namespace), problem, "warning")

    async def _put(self, namespace: str, content: Object, *, may_create: bool) -> None:
        name, labels = team_status_name(self._ledger.instance), {TEAM_LABEL: self._ledger.instance}
        body = {"metadata": {"name": name, "labels": labels}, **content}
        try:
            await self._api.patch(CONFIG_MAPS, namespace, name, body, metadata=True)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND or not may_create:
                raise
            await self._api.create(CONFIG_MAPS, namespace, body)
