"""One run of `now`, `approve`, `retry` or `rollback`: choose, confirm, send, and wait."""

import asyncio
import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from time import monotonic

import typer

from updater.cli.install import InstallFlags, parse_name, warn_if_down
from updater.cli.lines import echo, warn
from updater.commands.controls import new_control, workloads_with
from updater.commands.install import Install, find_workload, requester
from updater.commands.requests import (
    PlannedRequest,
    Selector,
    confirmation,
    current_status,
    for_release,
    plan_request,
    send_request,
    why_paused,
)
from updater.commands.results import result_of
from updater.ledger.entries import Entry
from updater.model.errors import CheckError, ConfigError, UpdaterError
from updater.model.image import ImageRef
from updater.model.request import Requester, Verb
from updater.model.text import first_few
from updater.model.workload import Key, Workload

_POLL_SECONDS = 0.5
# Long enough for a standby to take over.
_SECONDS_WITHOUT_A_DAEMON = 20
_MAX_NAMED = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestRun:
    verb: Verb
    reason: str
    force: bool
    dry_run: bool
    is_confirmed: bool
    wait: timedelta | None

    async def run(
        self, flags: InstallFlags, name: str | None, selector: Selector, *, all_namespaces: bool
    ) -> bool:
        """Returns whether all of it worked."""
        async with flags.open(selector.namespace) as install:
            if name:
                word, bare = parse_name(name)
                workload = await find_workload(
                    install.api, await install.kind_named(word), bare, selector.namespace
                )
                planned = plan_request(install.ledger, self.verb, workload)
                plans = [for_release(install.ledger, self.verb, planned, selector)]
            else:
                namespace = None if all_namespaces else selector.namespace or install.api.login.namespace
                plans = await self._select(install, replace(selector, namespace=namespace))
            who = await requester(install.api, self.reason)
            if self.dry_run or not name:
                self._show(plans)
            if self.dry_run:
                return True
            if not name and not self.is_confirmed:
                _confirm(len(plans))
            sent = await self._send(install, plans, who)
            if self.verb == "rollback":
                _name_the_others(install, plans)
            await self._warn(install, plans)
            succeeded = self.wait is None or await self._wait(install, sent, self.wait)
            return succeeded and len(sent) == len(plans)

    async def _select(self, install: Install, selector: Selector) -> list[PlannedRequest]:
        plans, workloads = [], await selector.workloads(install)
        for workload in workloads:
            with contextlib.suppress(UpdaterError):
                planned = plan_request(install.ledger, self.verb, workload)
                if self.verb != "rollback" and selector.names_next_release(workload):
                    planned = for_release(install.ledger, self.verb, planned, selector)
                if not planned.images or any(map(selector.matches_image, planned.images)):
                    plans.append(planned)
        where = f" in namespace {selector.namespace}; -A looks in all" if selector.namespace else ""
        if not workloads:
            raise UpdaterError(f"no workload that a policy selects matches{where}")
        if not plans:
            raise UpdaterError(
                f"none of the {len(workloads)} matching workloads has anything for `updater {self.verb}`"
            )
        return plans

    def _show(self, plans: Sequence[PlannedRequest]) -> None:
        typer.echo(f"`updater {self.verb}` {'would touch' if self.dry_run else 'touches'}:")
        for each in plans:
            echo(f"  {each.workload.key}  {', '.join(each.images)}".rstrip())

    async def _send(
        self, install: Install, plans: Sequence[PlannedRequest], who: Requester
    ) -> dict[Key, tuple[str, Entry]]:
        """For each workload that got it: the annotation, and its entry before. One refusal stops no other."""
        sent = {}
        for each in plans:
            key = each.workload.key
            try:
                text = await send_request(install, self.verb, each, who, force=self.force)
            except CheckError as error:
                echo(f"updater: {key}: {error}", err=True)
                continue
            sent[key] = (text, install.ledger.state_of(each.workload).entry)
            limits = "" if self.force else " A freeze, minAge and after still hold without --force."
            so_far = f"{limits} So far: {current_status(sent[key][1])}" * (self.verb == "now")
            echo(confirmation(self.verb, each) + so_far)
        return sent

    async def _warn(self, install: Install, plans: Sequence[PlannedRequest]) -> None:
        await warn_if_down(install, "nothing acts on this until one starts")
        if why := why_paused(install.ledger, self.verb, plans):
            warn(why)

    async def _wait(self, install: Install, sent: dict[Key, tuple[str, Entry]], patience: timedelta) -> bool:
        waiting, succeeded = dict(sent), True
        deadline, daemon_seen = monotonic() + patience.total_seconds(), monotonic()
        while waiting and monotonic() < min(deadline, daemon_seen + _SECONDS_WITHOUT_A_DAEMON):
            await asyncio.sleep(_POLL_SECONDS)
            await install.refresh()
            daemon_seen = daemon_seen if (await install.health()).state == "down" else monotonic()
            for key, (annotation, before) in list(waiting.items()):
                state = install.ledger.state_of(Workload(*key, before.uid))
                if result := result_of(self.verb, annotation, before, state):
                    del waiting[key]
                    succeeded = succeeded and result.succeeded
                    echo(f"{key}: {result.text}")
        why = "--timeout has passed" if monotonic() >= deadline else "no daemon is running"
        for key, (_, before) in waiting.items():
            status = current_status(install.ledger.state_of(Workload(*key, before.uid)).entry)
            echo(f"updater: stopped waiting for {key}, because {why}. So far: {status}", err=True)
        return succeeded and not waiting


def _confirm(count: int) -> None:
    if sys.stdin is None or not sys.stdin.isatty():
        raise ConfigError("nothing was sent; a bulk change needs --yes when there is no terminal to ask on")
    if not typer.confirm(f"Go ahead with {count} workload{'s' * (count > 1)}?"):
        raise UpdaterError("nothing was sent")


def _name_the_others(install: Install, plans: Sequence[PlannedRequest]) -> None:
    own = {each.workload.key for each in plans}
    for text in dict.fromkeys(image for each in plans for image in each.images):
        release = str(replace(ImageRef.parse(text), tag=None))
        users = workloads_with(install.ledger, new_control(Requester(), image=release))
        if others := sorted(str(each.key) for each in users if each.key not in own):
            echo(f"The same release is on {first_few(others, _MAX_NAMED)}.")
            echo(f"To stop it everywhere: updater block {release} --rollback")
