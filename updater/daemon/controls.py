"""Watches the pauses and blocks, reports each once, and has the workloads decided again when they change."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import NoReturn

from updater.kube.api import Api
from updater.kube.informer import Informer
from updater.kube.resources import CONFIG_MAPS, Object
from updater.ledger.controls import CONTROLS_LABEL, REPORTED, controls_name
from updater.ledger.ledger import Ledger
from updater.model.errors import CheckError
from updater.model.policy_ids import config_policy, is_team_policy, namespace_of, policy_name
from updater.model.record import Record
from updater.model.time import system_clock
from updater.model.workload import Key
from updater.report.reporter import Reporter

_SECONDS_BETWEEN_CHECKS = 1


class ControlsWatcher:
    def __init__(self, api: Api, ledger: Ledger, reporter: Reporter, *, reports: bool = True) -> None:
        self._api, self._ledger, self._reporter = api, ledger, reporter
        self.reports = reports
        self._name = controls_name(ledger.instance)
        self._needs_read = asyncio.Event()
        self._is_watch_down = False

    async def watch(self, on_health: Callable[[CheckError | None], None]) -> NoReturn:
        def note_health(error: CheckError | None) -> None:
            self._is_watch_down = error is not None
            if error:
                self._needs_read.set()
            on_health(error)

        query = {"fieldSelector": f"metadata.name={self._name}"}
        informer = Informer(self._api, CONFIG_MAPS, self._ledger.namespace, lambda item: item, query)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._read_when_needed())
            await informer.run(self._on_event, note_health)

    def _on_event(self, old: Object | None, new: Object | None) -> None:
        versions = [each["metadata"]["resourceVersion"] if each else "" for each in (old, new)]
        if self._ledger.controls.version in versions:
            self._ledger.controls.adopt(new)
            if self._ledger.controls.lost:
                self._needs_read.set()
        else:
            # A read has found another version. If that is the later one, this event could lift a pause.
            self._needs_read.set()

    async def _read_when_needed(self) -> NoReturn:
        """The watch may be dead without an error, so it is trusted only while a pause would change nothing."""
        ledger = self._ledger
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BETWEEN_CHECKS):
                    await self._needs_read.wait()
            is_in_use = (
                ledger.sets.has_unfinished or ledger.controls.pauses(system_clock()) or ledger.controls.lost
            )
            if self._needs_read.is_set() or self._is_watch_down or is_in_use:
                self._needs_read.clear()
                try:
                    await ledger.refresh_controls()
                    await self._restore()
                except CheckError:
                    await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
                    self._needs_read.set()

    async def _restore(self) -> None:
        controls, namespace = self._ledger.controls, self._ledger.namespace
        if not (data := {key: each.encode() for key, each in controls.lost.items()}):
            return
        what = f"someone deleted pauses or blocks from the ConfigMap {self._name}"
        how = "`updater resume` and `updater unblock` end them"
        self._reporter.problem("lost controls", f"{what}; they are written again from memory, and {how}")
        annotations = {REPORTED: " ".join(sorted(controls.reported))}
        metadata = {
            "name": self._name,
            "labels": {CONTROLS_LABEL: self._ledger.instance},
            "annotations": annotations,
        }
        # Either write fails if a command has come in between.
        if controls.version:
            body = {"metadata": {"resourceVersion": controls.version}, "data": data}
            await self._api.patch(CONFIG_MAPS, namespace, self._name, body, metadata=True)
        else:
            await self._api.create(CONFIG_MAPS, namespace, {"metadata": metadata, "data": data})
        self._reporter.forget_problem("lost controls")

    async def follow(self, on_change: Callable[[], None]) -> NoReturn:
        """A pause may also end by its time."""
        controls, in_force = self._ledger.controls, None
        while True:
            controls.changed.clear()
            before, in_force = in_force, [*controls.pauses(system_clock()), *controls.blocks]
            if before is not None and in_force != before:
                on_change()
            await self.report()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SECONDS_BETWEEN_CHECKS if controls.all else None):
                    await controls.changed.wait()

    async def report(self) -> None:
        controls, metrics, now = self._ledger.controls, self._reporter.metrics, system_clock()
        metrics.paused.set(bool(controls.pauses(now)))
        metrics.blocks.set(len(controls.blocks))
        metrics.paused_since.clear()
        for pause in controls.pauses(now):
            metrics.paused_since.labels(pause.policy).set(pause.at.timestamp())
        # A pause that began and ran out while we were down gets both of its records.
        # One that was replaced meanwhile is reported too.
        current = controls.all.values()
        states = [(each, each.is_lifted) for control in current for each in control.earlier]
        states += [(each, False) for each in current if not each.is_lifted]
        states += [(each, True) for each in current if not each.is_on(now)]
        by_name = {f"{each.id}:{'off' if is_over else 'on'}": (each, is_over) for each, is_over in states}
        new = [state for name, state in by_name.items() if name not in controls.reported]
        if not self.reports or self._ledger.problem or not new:
            return
        key = Key(CONFIG_MAPS.kind, self._ledger.namespace, self._name)
        for control, is_over in new:
            record = replace(
                control.record(key, is_over=is_over), parent_policy=self._parent_of(control.policy)
            )
            self._reporter.emit(record if control in current else _unverified(record), controls.uid)
        controls.reported = set(by_name)
        # Without this, a restart would only repeat the records.
        with contextlib.suppress(CheckError):
            body = {"metadata": {"annotations": {REPORTED: " ".join(by_name)}}}
            await self._api.patch(CONFIG_MAPS, self._ledger.namespace, self._name, body, metadata=True)

    def _parent_of(self, policy: str) -> str | None:
        """So that a notification for a policy has the pauses of its teams."""
        states = self._ledger.states({namespace_of(policy)}) if is_team_policy(policy) else ()
        own = (one for each in states for one in each.policies if policy_name(one) == policy)
        return min(map(config_policy, own), default=None)


def _unverified(record: Record) -> Record:
    """An admission policy checks only the name on the current control."""
    return replace(
        record, reason=f"{record.reason}; it was replaced while no daemon ran, so the name is a claim"
    )
