"""Passes hooks from a standby to the leader, through a ConfigMap that the leader watches."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Sequence
from typing import NoReturn

from updater.hooks.payloads import MAX_REPOSITORIES
from updater.kube.api import Api
from updater.kube.config_maps import put_data
from updater.kube.informer import Informer
from updater.kube.resources import CONFIG_MAPS, Object
from updater.model.errors import CheckError
from updater.net.backoff import backoff

_MAX_WAITING = 1000
_PAUSE_SECONDS = 0.2

OnHealth = Callable[[CheckError | None], None]


class HookRelay:
    def __init__(self, api: Api, instance: str) -> None:
        self._api, self._name = api, f"{instance}-hooks"
        self._waiting: dict[str, None] = {}
        self._arrived = asyncio.Event()

    def send(self, names: Sequence[str]) -> None:
        """What doesn't fit is left to the next poll."""
        self._waiting |= dict.fromkeys(names[: _MAX_WAITING - len(self._waiting)])
        if self._waiting:
            self._arrived.set()

    async def run_sender(self, on_health: OnHealth) -> NoReturn:
        failures = 0
        while True:
            await self._arrived.wait()
            names = list(self._waiting)[:MAX_REPOSITORIES]
            for name in names:
                del self._waiting[name]
            if not self._waiting:
                self._arrived.clear()
            try:
                # The id makes a repeated list a change, which the leader's watch then reports.
                data = {"repositories": json.dumps(names), "id": secrets.token_hex(8)}
                await put_data(self._api, self._api.login.own_namespace, self._name, data)
            except CheckError as error:
                failures += 1
                self.send(names)
                on_health(CheckError(f"can't pass a hook on to the leader: {error}"))
            else:
                failures = 0
                on_health(None)
            await asyncio.sleep(backoff(failures) if failures else _PAUSE_SECONDS)

    async def run_receiver(self, on_push: Callable[[Sequence[str]], None], on_health: OnHealth) -> NoReturn:
        def changed(_old: Object | None, data: Object | None) -> None:
            with contextlib.suppress(ValueError, TypeError):
                names = json.loads((data or {}).get("repositories", "[]"))
                on_push([str(each) for each in names][:MAX_REPOSITORIES])

        query = {"fieldSelector": f"metadata.name={self._name}"}
        namespace = self._api.login.own_namespace
        informer = Informer(self._api, CONFIG_MAPS, namespace, lambda item: item.get("data"), query)
        await informer.run(changed, on_health)
