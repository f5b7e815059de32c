"""Keeps a recent reading of the install. The cluster is asked only while a page is open."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from time import monotonic

from updater.commands.install import Install
from updater.kube.heartbeat import DaemonHealth
from updater.ledger.controls import Control
from updater.ledger.ledger import Ledger
from updater.ledger.policy_summary import PolicySummary, problems_of
from updater.model.errors import UpdaterError
from updater.model.time import system_clock
from updater.status.containers import ContainerView, containers_of
from updater.status.overview import notices_of
from updater.status.progress import is_in_progress, releases_taken

_MAX_AGE_SECONDS = 2
_TIMEOUT_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Snapshot:
    containers: list[ContainerView] = field(default_factory=list)
    releases: list[ContainerView] = field(default_factory=list)
    """Each container once for each release that it has, or is on its way to."""
    policies: Sequence[PolicySummary] = ()
    health: DaemonHealth = DaemonHealth("unknown")  # noqa: RUF009 - it is immutable
    notices: Sequence[str] = ()
    paused_policies: Sequence[str] = ()
    error: str = ""
    """Why the last reading failed. The rest is then from an earlier one."""
    blocks: int = 0
    controls: Mapping[str, Control] = field(default_factory=dict)
    """The pauses and blocks that can be ended, by their notice."""

    @property
    def alerts(self) -> list[str]:
        """The notices in a word or two each, for the tab's title."""
        found = {
            "out of date": self.error,
            "no daemon": self.health.state == "down",
            "paused" if "" in self.paused_policies else "partly paused": self.paused_policies,
            f"{self.blocks} blocked": self.blocks,
        }
        return [text for text, is_on in found.items() if is_on]


class Snapshots:
    def __init__(self, install: Install) -> None:
        self.install = install
        self._latest = Snapshot()
        self._read_at = -math.inf
        self._lock = asyncio.Lock()
        self._ledger = install.ledger
        self._containers: dict[str, list[ContainerView]] = {}
        self._releases: dict[str, list[ContainerView]] = {}

    async def latest(self, *, fresh: bool = False) -> Snapshot:
        async with self._lock:
            if fresh or monotonic() - self._read_at > _MAX_AGE_SECONDS:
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
        self._follow(ledger)
        containers, releases = ([*chain(*each.values())] for each in (self._containers, self._releases))
        pauses, blocks = ledger.controls.pauses(now), ledger.controls.blocks
        return Snapshot(
            containers,
            releases,
            policies,
            health,
            notices_of(ledger, health, now, problems_of(policies)),
            [each.policy for each in pauses],
            blocks=len(blocks),
            controls={str(each): each for each in (*pauses, *blocks) if ledger.controls.is_intact(each)},
        )

    def _follow(self, ledger: Ledger) -> None:
        """Works out again only the namespaces that have changed. A team status is a new ledger each time."""
        changed = ledger.workloads.changed_namespaces
        for namespace in changed if ledger is self._ledger else {*changed, *self._containers}:
            self._containers[namespace], self._releases[namespace] = [], []
        for state in ledger.states(changed):
            self._containers[state.key.namespace] += (own := list(containers_of(state)))
            self._releases[state.key.namespace] += [*filter(is_in_progress, own), *releases_taken(state, own)]
        changed.clear()
        self._ledger = ledger
