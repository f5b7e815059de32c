"""The `server` listener, which other programs call. Every replica runs it, and it follows the config."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import NoReturn

from aiohttp import web

from updater.daemon.reload import LiveConfig
from updater.hooks.receiver import MAX_BODY_BYTES
from updater.hooks.tokens import has_token, read_token
from updater.kube.api import Api
from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave
from updater.model.errors import UpdaterError
from updater.net.cache import SingleFlightCache
from updater.net.listener import listening
from updater.report.reporter import Reporter

Handler = Callable[[web.Request, str], Awaitable[web.Response]]
"""Takes the request, and the file that holds the route's token."""

_POLL_SECONDS = 1

_MAX_AGE_SECONDS = 1


class PublicServer:
    def __init__(self, live: LiveConfig, reporter: Reporter, *, hooks: Handler, releases: Handler) -> None:
        self._live, self._reporter, self._hooks, self._releases = live, reporter, hooks, releases
        self._address: str | None = None
        self._listener = contextlib.AsyncExitStack()

    async def follow_config(self) -> None:
        """Raises UpdaterError if it can't listen."""
        server = self._live.config.server
        if (address := server and server.listen) == self._address:
            return
        await self.aclose()
        if address:
            app = web.Application(client_max_size=MAX_BODY_BYTES)
            app.add_routes(
                [
                    web.post("/hooks/registry", self._receive_hook),
                    web.get("/releases/{policy}", self._list_releases),
                ]
            )
            await self._listener.enter_async_context(listening(address, app))
            self._address = address

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self.follow_config()
            except UpdaterError as error:
                self._reporter.problem("server", str(error))
            else:
                self._reporter.problem("server", "")

    async def aclose(self) -> None:
        await self._listener.aclose()
        self._address = None

    async def _receive_hook(self, request: web.Request) -> web.Response:
        if not (server := self._live.config.server) or not server.hook_token_file:
            raise web.HTTPNotFound
        return await self._hooks(request, server.hook_token_file)

    async def _list_releases(self, request: web.Request) -> web.Response:
        if not (server := self._live.config.server) or not server.read_token_file:
            raise web.HTTPNotFound
        return await self._releases(request, server.read_token_file)


class ReleasesRoute:
    """`leaders_ledger` gives None on a standby, which then reads the stored ledger."""

    def __init__(self, api: Api, live: LiveConfig, leaders_ledger: Callable[[], Ledger | None]) -> None:
        self._api, self._live, self._leaders_ledger = api, live, leaders_ledger
        self._stored: Ledger | None = None
        self._recent = SingleFlightCache(max_age=_MAX_AGE_SECONDS)

    async def handle(self, request: web.Request, token_file: str) -> web.Response:
        policy = request.match_info["policy"]
        if not has_token(read_token(token_file), request.headers, {}):
            return web.Response(status=HTTPStatus.UNAUTHORIZED, text="the token is missing or wrong\n")
        if all(each.name != policy for each in self._live.config.policies):
            return web.Response(status=HTTPStatus.NOT_FOUND, text="there is no such policy\n")
        if ledger := self._leaders_ledger():
            self._stored = None
        else:
            ledger = await self._recent.get("ledger", self._read_stored)
        # An entry that can't be read may be the one that says a release has failed.
        if ledger.problem or ledger.is_stale or ledger.damage:
            return web.Response(status=HTTPStatus.SERVICE_UNAVAILABLE, text="the ledger can't be read\n")
        releases = [each.model_dump(mode="json") for each in LocalWave(ledger, policy).all()]
        return web.json_response({"policy": policy, "releases": releases})

    async def _read_stored(self) -> Ledger:
        stored = self._stored or Ledger(
            self._api, self._api.login.own_namespace, self._live.config.instance, read_only=True
        )
        self._stored = stored
        await stored.refresh()
        return stored
