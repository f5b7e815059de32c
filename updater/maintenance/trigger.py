"""The contract of a trigger, and those that need no calendar: `always`, `unhealthy` and `critical`."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Protocol, TypeGuard

from updater.kube.cluster import Cluster
from updater.model.errors import CheckError
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.net.endpoint import Endpoint

_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}


class Trigger(Protocol):
    @property
    def name(self) -> str:
        """The audit log's `trigger`."""

    async def is_open(self, workload: Workload, now: datetime) -> bool:
        """Raises CheckError when it can't tell. It is asked again right before each write."""


class Predictable(Protocol):
    """A trigger that knows when it will be open."""

    async def next_opening(self, workload: Workload, start: datetime) -> datetime | None:
        """The first instant from `start` on at which it is open."""


def is_predictable(trigger: Trigger) -> TypeGuard[Predictable]:
    return hasattr(trigger, "next_opening")


class AlwaysTrigger:
    name = "always"

    async def is_open(self, workload: Workload, now: datetime) -> bool:  # noqa: ARG002 - the protocol's
        return True

    async def next_opening(self, workload: Workload, start: datetime) -> datetime:  # noqa: ARG002 - the protocol's
        return start


class UnhealthyTrigger:
    name = "unhealthy"

    def __init__(self, cluster: Cluster, duration: timedelta = timedelta(minutes=5)) -> None:
        self._cluster = cluster
        self.duration = duration

    async def is_open(self, workload: Workload, now: datetime) -> bool:
        due = await self.fires_at(workload)
        return due is not None and due <= now

    async def fires_at(self, workload: Workload) -> datetime | None:
        """When the trigger will open if the workload stays as it is, or None if it won't."""
        if not workload.status.wanted or not workload.status.short_of_pods:
            return None
        pods = [pod for pod in await self._cluster.pods(workload) if not pod.terminating]
        since = min((pod.since for pod in pods if not pod.ready), default=None)
        since = since if pods else workload.status.podless_since
        return since and since + self.duration


class CriticalTrigger:
    """Open while `<url>/critical` returns yes. `ca` is PEM text."""

    name = "critical"

    def __init__(self, url: str, *, token_file: str | Path | None = None, ca: str | None = None) -> None:
        self._endpoint = Endpoint(url, "critical", token_file, ca, SingleFlightCache(max_age=1))

    async def is_open(self, workload: Workload, now: datetime) -> bool:  # noqa: ARG002 - the protocol's
        is_critical = _BOOLEANS.get((await self._endpoint.read()).lower())
        if is_critical is None:
            raise CheckError(f"{self._endpoint} answered with neither yes nor no")
        return is_critical
