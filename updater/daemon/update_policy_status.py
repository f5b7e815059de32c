"""Keeps each UpdatePolicy's `status` true, and writes it only when it changes."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from http import HTTPStatus
from typing import NamedTuple

from updater.daemon.schedules import Throttle
from updater.daemon.update_policies import Listed, UpdatePolicies
from updater.kube.api import Api, ApiError
from updater.kube.queue import Lane, WorkQueue
from updater.kube.resources import UPDATE_POLICIES
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.ledger.update_policy_status import Status
from updater.maintenance.maintenance import Maintenance
from updater.model.time import format_instant, system_clock
from updater.policy.policies import Policies
from updater.policy.readiness import Readiness, readiness_of
from updater.report.audit import Level
from updater.report.reporter import Reporter
from updater.status.containers import containers_of
from updater.status.overview import overview_of

_WRITERS = 4
_MIN_PAUSE_SECONDS = 0.5
_RETRY_SECONDS = 30

_Name = tuple[str, str]


class _Known(NamedTuple):
    uid: str
    wanted: Status
    calendars: Sequence[Maintenance]
    is_sent: bool = False

    def has_same_status(self, other: "_Known") -> bool:
        return (self.uid, self.wanted) == (other.uid, other.wanted)


class StatusWriter:
    def __init__(
        self,
        api: Api,
        objects: UpdatePolicies,
        policies: Policies,
        workloads: WorkloadCache,
        ledger: Ledger,
        reporter: Reporter,
    ) -> None:
        self._api, self._objects, self._policies = api, objects, policies
        self._workloads, self._ledger, self._reporter = workloads, ledger, reporter
        self._known: dict[str, dict[str, _Known]] = {}
        self._due = Throttle(self._count, _MIN_PAUSE_SECONDS)
        self._writes = WorkQueue[_Name](self._write, _WRITERS, lambda name: Lane(name[0]))
        self._is_running = False

    def note(self, namespace: str) -> None:
        """Its workloads or its UpdatePolicies may have changed."""
        if self._is_running and (namespace in self._objects.by_namespace or namespace in self._known):
            self._due.request(namespace)

    def follow_the_clock(self) -> None:
        """For windows that have opened or closed, where no workload waits for them."""
        now = system_clock()
        for namespace, known in self._known.items():
            for each in (each for each in known.values() if each.calendars):
                if _next_window(each.calendars, now) != each.wanted.next_window:
                    self.note(namespace)

    async def run(self) -> None:
        await self._workloads.wait_until_listed()
        self._is_running = True
        for namespace in self._objects.by_namespace:
            self.note(namespace)
        try:
            await self._writes.run()
        finally:
            self._is_running = False
            self._due.cancel()

    async def write_all(self) -> None:
        """For a single pass."""
        for namespace in self._objects.by_namespace:
            self._count(namespace)
        writing = asyncio.create_task(self._writes.run())
        await self._writes.idle()
        writing.cancel()

    def _count(self, namespace: str) -> None:
        # A release has no charts until its first reconcile, so the ledger's stand in.
        workloads = map(self._ledger.with_images, self._workloads.in_namespace(namespace))
        before, readiness = self._known.pop(namespace, {}), readiness_of(self._policies, namespace, workloads)
        is_listed = self._workloads.has_listed(namespace)
        for name, listed in self._objects.by_namespace.get(namespace, {}).items():
            # One that has just come or changed is counted once it is built.
            if (
                not (found := readiness.get(listed.policy.full_name))
                or found.team.revision != listed.policy.revision
            ):
                continue
            # Its workloads may be among those that can't be listed.
            if not (is_listed or found.keys) and listed.status.generation == listed.policy.generation:
                continue
            calendars = [
                found.team.refined[each].maintenance for each in found.parents if not each.notify_only
            ]
            known, old = (
                _Known(listed.policy.uid, self._status_of(found, calendars), calendars),
                before.get(name),
            )
            known = known._replace(is_sent=bool(old and old.is_sent and old.has_same_status(known)))
            self._known.setdefault(namespace, {})[name] = known
            if _must_write(listed.status, known):
                self._writes.add((namespace, name))

    def _status_of(self, found: Readiness, calendars: Sequence[Maintenance]) -> Status:
        team, now = found.team, system_clock()
        states = (self._ledger.state_of(each) for each in filter(None, map(self._workloads.get, found.keys)))
        totals = overview_of(
            each for state in states for each in containers_of(state) if each.policy == team.name
        ).totals
        return Status(
            team.revision[1],
            *found.condition,
            len(found.keys),
            totals["waiting"],
            totals["problem"],
            _next_window(calendars, now),
            f"{self._ledger.namespace}/{self._ledger.instance}",
        )

    async def _write(self, at: _Name) -> None:
        namespace, name = at
        known, listed = (
            self._known.get(namespace, {}).get(name),
            self._objects.by_namespace.get(namespace, {}).get(name),
        )
        if known is None or listed is None or not _must_write(listed.status, known):
            return
        old, problem = listed.status, ""
        is_same_state = old.since and old.is_ready == known.wanted.is_ready
        new = known.wanted._replace(since=old.since if is_same_state else format_instant(system_clock()))
        try:
            body = {"metadata": {"uid": known.uid}, "status": new.as_patch()}
            await self._api.patch(UPDATE_POLICIES, *at, body, subresource="status", metadata=True)
        except ApiError as error:
            # Otherwise it was deleted, or made anew.
            if error.status not in {HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT}:
                problem = f"can't write the status of an UpdatePolicy: {error}"
                self._writes.add_after(at, _RETRY_SECONDS)
        else:
            self._note_written(listed, known, new)
        self._reporter.problem(("UpdatePolicy status", namespace), problem, "warning")

    def _note_written(self, listed: Listed, known: _Known, new: Status) -> None:
        policy, old = listed
        if (latest := self._known.get(policy.namespace, {}).get(policy.name)) and latest.has_same_status(
            known
        ):
            self._known[policy.namespace][policy.name] = latest._replace(is_sent=True)
        if (old.reason, old.message) != (new.reason, new.message):
            level: Level = "info" if new.reason in {"Accepted", "NoWorkloads"} else "warning"
            text = f"UpdatePolicy {policy.full_name} is {new.reason}: {new.message}"
            self._reporter.log.message(level, text, policy=policy.full_name)


def _must_write(stored: Status, known: _Known) -> bool:
    """Several installs may watch one namespace. The one with more to say has the status, and none fights for it."""
    wanted = known.wanted
    if stored._replace(since="") == wanted:
        return False
    if stored.install == wanted.install or stored.generation != wanted.generation:
        return True
    return _concern(wanted) > _concern(stored) or (_concern(wanted) == _concern(stored) and not known.is_sent)


def _concern(status: Status) -> int:
    """Most for an install that owns its workloads, and least for one that delegates nothing to it."""
    return 2 if status.workloads else int(status.reason != "NotDelegated")


def _next_window(calendars: Sequence[Maintenance], now: datetime) -> str:
    opening = min(filter(None, (each.next_fixed_window(now) for each in calendars)), default=None)
    return "" if opening is None else "open" if opening <= now else format_instant(opening)
