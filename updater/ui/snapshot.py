"""Keeps a recent reading of the install. The cluster is asked only while a page is open."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import NamedTuple

from updater.commands.install import Install
from updater.kube.heartbeat import DaemonHealth
from updater.ledger.entries import Entry
from updater.ledger.policy_summary import PolicySummary
from updater.ledger.shard import Shard
from updater.model.errors import UpdaterError
from updater.model.time import system_clock
from updater.status.containers import ContainerView, containers_of
from updater.status.overview import notices_of
from updater.status.progress import is_in_progress, releases_taken

_MAX_AGE_SECONDS = 2
_TIMEOUT_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Snapshot:
    containers: Sequence[ContainerView] = ()
    releases: Sequence[ContainerView] = ()
    """Each container once for each release that it has, or is on its way to."""
    policies: Sequence[PolicySummary] = ()
    health: DaemonHealth = DaemonHealth("unknown")  # noqa: RUF009 - it is immutable
    notices: Sequence[str] = ()
    paused_policies: Sequence[str] = ()
    error: str = ""
    """Why the last reading failed. The rest is then from an earlier one."""


class _Decoded(NamedTuple):
    version: str
    containers: list[ContainerView]
    releases: list[ContainerView]


class Snapshots:
    def __init__(self, install: Install) -> None:
        self.install = install
        self._latest = Snapshot()
        self._read_at = -math.inf
        self._lock = asyncio.Lock()
        self._decoded: dict[str, _Decoded] = {}

    async def latest(self) -> Snapshot:
        async with self._lock:
            if monotonic() - self._read_at > _MAX_AGE_SECONDS:
                try:
                    async with asyncio.timeout(_TIMEOUT_SECONDS):
                        self._latest = await self._read()
                except (UpdaterError, TimeoutError) as error:
                    error_text = str(error) or "the cluster doesn't answer"
                    self._latest = replace(self._latest, health=DaemonHealth("unknown"), error=error_text)
                self._read_at = monotonic()
        return self._latest

    async def _read(self) -> Snapshot:
        await self.install.refresh()
        ledger, now = self.install.ledger, system_clock()
        if ledger.is_stale:
            raise UpdaterError("the cluster doesn't answer, or refuses to show the ledger")
        health, policies = await self.install.health(), await self.install.policies()
        shards = [self._decode(each) for each in ledger.workloads.shards]
        return Snapshot(
            [each for shard in shards for each in shard.containers],
            [each for shard in shards for each in shard.releases],
            policies,
            health,
            notices_of(ledger, health, now),
            [each.policy for each in ledger.controls.pauses(now)],
        )

    def _decode(self, shard: Shard) -> _Decoded:
        """Only a ConfigMap that has changed is decoded again. The shards of a team status have no version."""
        known = self._decoded.get(shard.name)
        if known and shard.version and known.version == shard.version:
            return known
        decoded = _Decoded(shard.version, [], [])
        for entry in map(Entry.model_validate_json, shard.values.values()):
            containers = list(containers_of(entry))
            decoded.containers.extend(containers)
            decoded.releases.extend([*filter(is_in_progress, containers), *releases_taken(entry, containers)])
        self._decoded[shard.name] = decoded
        return decoded
