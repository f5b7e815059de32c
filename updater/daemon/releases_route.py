"""`GET /releases/POLICY`: this install's verdicts, for the `after` of another."""

from collections.abc import Callable
from http import HTTPStatus

from aiohttp import web

from updater.daemon.reload import LiveConfig
from updater.hooks.tokens import has_token, read_token
from updater.kube.api import Api
from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave
from updater.net.cache import SingleFlightCache

_MAX_AGE_SECONDS = 1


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
