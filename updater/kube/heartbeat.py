"""A Lease that the working replica renews, so that the commands can tell whether a daemon is alive.

An annotation of it holds a summary of the daemon's policies.
"""

import asyncio
import contextlib
import socket
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Literal, NamedTuple

from updater.kube.api import Api, ApiError
from updater.kube.pods import instant
from updater.kube.resources import LEASES
from updater.model.errors import CheckError
from updater.model.time import format_instant, system_clock
from updater.model.workload import PREFIX

_POLICIES = PREFIX + "policies"
INTERVAL_SECONDS = 30
_LIFETIME_SECONDS = 75
_STOP_SECONDS = 1


class DaemonHealth(NamedTuple):
    state: Literal["running", "down", "unknown"]
    last_seen: datetime | None = None

    def __str__(self) -> str:
        if self.state != "down":
            return "the daemon is running" if self.state == "running" else "the daemon's health is unknown"
        last_seen = f"; it was last seen at {format_instant(self.last_seen)}" if self.last_seen else ""
        return f"no daemon is running{last_seen}"


class Heartbeat:
    def __init__(self, api: Api, namespace: str, instance: str) -> None:
        self._api, self._namespace, self._name = api, namespace, f"{instance}-heartbeat"

    async def read_policies(self) -> str:
        """Empty if nothing was published, or the user may not read it."""
        try:
            item = await self._api.get(LEASES, self._namespace, self._name)
        except ApiError:
            return ""
        return str(((item or {}).get("metadata", {}).get("annotations") or {}).get(_POLICIES, ""))

    async def read(self) -> DaemonHealth:
        try:
            spec = (await self._api.get(LEASES, self._namespace, self._name) or {}).get("spec") or {}
        except ApiError:
            return DaemonHealth("unknown")
        renewed = instant(spec.get("renewTime"))
        lifetime = timedelta(seconds=spec.get("leaseDurationSeconds", 0))
        is_recent = renewed and system_clock() - renewed < lifetime
        return DaemonHealth("running" if is_recent and spec.get("holderIdentity") else "down", renewed)

    async def renew(self, policies: str) -> None:
        try:
            await self._write(socket.gethostname(), {_POLICIES: policies})
        except CheckError as error:
            raise CheckError(f"can't write the heartbeat: {error}") from None

    async def publish(self, policies: str) -> None:
        """Stores the policies' summary for `status`, for a single pass that holds no heartbeat."""
        await self._write("", {_POLICIES: policies})

    async def stop(self) -> None:
        """Otherwise the commands would take a minute to notice."""
        with contextlib.suppress(CheckError, TimeoutError):
            await asyncio.wait_for(self._write("", {}), _STOP_SECONDS)  # noqa: TID251 - clean-up

    async def _write(self, holder: str, annotations: dict[str, str]) -> None:
        now = system_clock().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        body = {
            "metadata": {"name": self._name, "annotations": annotations},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": _LIFETIME_SECONDS, "renewTime": now},
        }
        try:
            await self._api.patch(LEASES, self._namespace, self._name, body)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            await self._api.create(LEASES, self._namespace, body)
