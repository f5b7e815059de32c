"""Answers a registry's Basic or Bearer challenge, for one repository and one credential."""

import asyncio
import re
from http import HTTPStatus
from time import monotonic

from yarl import URL

from updater.model.errors import CheckError
from updater.net.http import MIB, Response, same_origin, shown
from updater.registry.credentials import Credential
from updater.registry.host import Host

REFUSALS = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}

_TOKEN_SECONDS_BY_DEFAULT = 60
_RENEW_AFTER_SHARE = 0.8
_CHALLENGE_PART = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^,\s]*)))?')


def parse_challenges(header: str) -> dict[str, dict[str, str]]:
    """The parameters of each scheme in `WWW-Authenticate`."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for part in _CHALLENGE_PART.finditer(header):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            parameters = schemes.setdefault(name.lower(), {})
        else:
            parameters[name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return schemes


class Login:
    def __init__(self, host: Host, path: str, credential: Credential | None) -> None:
        self._host = host
        self._path = path
        self._credential = credential
        self._bearer: dict[str, str] | None = None
        self._authorization = ""
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def request(self, method: str, url: URL, accept: str, limit: int) -> Response:
        """A refusal is returned, not raised: another credential may do better."""

        async def send(authorization: str) -> Response:
            headers = {"Accept": accept}
            if authorization and same_origin(url, self._host.origin):
                headers["Authorization"] = authorization
            return await self._host.request(
                method, url, limit=limit, account=self._credential, headers=headers
            )

        if self._bearer and monotonic() >= self._renew_at:
            await self._renew(self._bearer, stale=self._authorization)
        sent = self._authorization
        response = await send(sent)
        # A challenge from where we were redirected to is not the registry's, and gets no credential.
        if response.status != HTTPStatus.UNAUTHORIZED or not same_origin(response.url, self._host.origin):
            return response
        schemes = parse_challenges(response.challenges)
        if "realm" in schemes.get("bearer", {}):
            self._bearer = schemes["bearer"]
            await self._renew(self._bearer, stale=sent)
        elif "basic" in schemes and self._credential and sent != self._credential.basic:
            self._authorization = self._credential.basic
        else:
            return response
        return await send(self._authorization) if self._authorization else response

    async def _renew(self, challenge: dict[str, str], stale: str) -> None:
        async with self._renewing:
            if self._authorization != stale:
                return
            asked_at = monotonic()
            response = await self._ask_for_token(challenge)
            if response.status in REFUSALS or response.status == HTTPStatus.BAD_REQUEST:
                self._authorization, self._bearer = "", None
                return
            if not response.ok:
                raise CheckError(f"the token service {shown(response.url)} answered {response.status}")
            answer = response.json()
            token, seconds = answer.get("token") or answer.get("access_token"), answer.get("expires_in")
            if not isinstance(token, str) or not token.isprintable():
                raise CheckError(f"the token service {shown(response.url)} gave no token")
            if not isinstance(seconds, int | float) or seconds <= 0:
                seconds = _TOKEN_SECONDS_BY_DEFAULT
            self._authorization = f"Bearer {token}"
            self._renew_at = asked_at + min(seconds, 86400) * _RENEW_AFTER_SHARE

    async def _ask_for_token(self, challenge: dict[str, str]) -> Response:
        try:
            realm = self._host.origin.join(URL(challenge["realm"]))
        except ValueError:
            raise CheckError(f"{self._host.name} names a token service that is not a URL") from None
        if realm.scheme not in {"https", self._host.origin.scheme}:
            raise CheckError(f"{self._host.name} names a token service without HTTPS: {shown(realm)}")
        query = {"scope": challenge.get("scope") or f"repository:{self._path}:pull"}
        if "service" in challenge:
            query["service"] = challenge["service"]
        credential = self._credential
        if credential and credential.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": credential.identity_token}
            form = query | grant | {"client_id": "kube-image-updater"}
            return await self._host.request(
                "POST", realm, limit=MIB, account=credential, headers={}, form=form
            )
        headers = {"Authorization": credential.basic} if credential else {}
        url = realm.update_query(query)
        return await self._host.request("GET", url, limit=MIB, account=credential, headers=headers)
