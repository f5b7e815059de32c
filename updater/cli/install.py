"""Connects the commands that take no config to an install."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from updater.cli.lines import warn
from updater.commands.install import Install, find_ledger, open_install
from updater.kube.api import Api
from updater.kube.login import KubeconfigFlags, Login
from updater.ledger.ledger import Ledger
from updater.model.errors import ConfigError


@dataclass(frozen=True, slots=True)
class InstallFlags:
    kubeconfig: Path | None
    context: str | None
    instance: str | None
    namespace: str | None
    """The install's own."""

    @contextlib.asynccontextmanager
    async def open(self, team_namespace: str | None = None) -> AsyncIterator[Install]:
        async with Api(await Login.find(KubeconfigFlags(self.kubeconfig, self.context))) as api:
            team_namespace = team_namespace or api.login.namespace
            yield await open_install(api, self.instance, self.namespace, team_namespace)

    @contextlib.asynccontextmanager
    async def open_controls(self) -> AsyncIterator[Install]:
        """Reads only the pauses and blocks, so that a pause works even if the ledger is damaged or missing."""
        async with Api(await Login.find(KubeconfigFlags(self.kubeconfig, self.context))) as api:
            if self.instance and self.namespace:
                ledger = Ledger(api, self.namespace, self.instance, read_only=True)
            else:
                ledger = await find_ledger(api, self.instance, self.namespace)
            await ledger.refresh_controls()
            yield Install(api, ledger)


def parse_name(text: str) -> tuple[str, str]:
    """The kind as it was typed, and the name."""
    word, _, name = text.partition("/")
    if not name.strip(".") or "/" in name:
        raise ConfigError(f"{text!r} is not KIND/NAME, such as deploy/web")
    return word, name


async def warn_if_down(install: Install, consequence: str) -> None:
    if (health := await install.health()).state == "down":
        warn(f"{health}, so {consequence}")
