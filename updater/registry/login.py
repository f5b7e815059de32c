"""Handles a registry's Basic or Bearer authentication, for one repository and one credential."""

import asyncio
import re
from functools import partial
from http import HTTPStatus
from time import monotonic
from typing import NamedTuple

from yarl import URL

from updater.model.errors import CheckError
from updater.net.http import MIB, RedirectTargetError, Response, redacted, resolve_url, same_origin
from updater.registry.clouds.identity import CloudIdentity
from updater.registry.credentials import Credential
from updater.registry.errors import REFUSALS
from updater.registry.host import Host

Account = Credential | CloudIdentity
"""Whom we log in as. It also keys the caches and the rate limits."""

_MAY_NEED_LOGIN = {HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND}
_TOKEN_SECONDS_BY_DEFAULT = 60
_RENEW_AT_LIFETIME_FRACTION = 0.8
_MAX_SCOPES = 8
_MAX_TOKEN_LENGTH = 1 << 15
_MAX_REDIRECT_LOGINS = 4
_REPOSITORY_IN_PATH = re.compile(r"/v2/(.+)/(?:tags|manifests|blobs|referrers)/[^/]+")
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


class Request(NamedTuple):
    method: str
    url: URL
    accept: str
    limit: int
    optional: bool = False
    """The caller can do without the answer, so it doesn't wait out a pause at another origin."""


class Login:
    """Logs in to the registry, or to `origin`, which is somewhere that the registry redirects to."""

    def __init__(self, host: Host, path: str, account: Account | None, origin: URL | None = None) -> None:
        self._host = host
        self._origin = origin or host.origin
        self._redirect_logins: dict[URL, Login] = {}
        self._path = path
        self._account = account
        self._cloud_credential: Credential | None = None
        self._bearer: dict[str, str] | None = None
        self._scopes: list[str] = []
        self._authorization = ""
        self._login_count = 0
        self._root_is_open = False
        self._renew_at = 0.0
        self._renewing = asyncio.Lock()

    async def request(self, request: Request) -> Response:
        """Sends a request, logging in if challenged.

        A 401 or 403 is returned so that another credential can be tried.
        """
        if not isinstance(self._account, CloudIdentity):
            return await self._request(request)
        used = await self._follow_renewal()
        response = await self._request(request)
        used = used or self._cloud_credential
        is_refused = response.status in REFUSALS and same_origin(response.url, self._origin)
        if is_refused and used and await self._account.replace(used):
            await self._follow_renewal()
            return await self._request(request)
        return response

    async def _follow_renewal(self) -> Credential | None:
        """Switches to the cloud's current token. The cloud isn't asked before the registry has challenged us."""
        previous = self._cloud_credential
        current = await self._credential() if previous else None
        if current and current != previous:
            if self._bearer:
                self._renew_at = 0
            elif self._authorization:
                self._authorization = current.basic
        return current

    async def _credential(self) -> Credential | None:
        if not isinstance(self._account, CloudIdentity):
            return self._account
        self._cloud_credential = await self._account.credential()
        return self._cloud_credential

    async def _request(self, request: Request) -> Response:
        if self._bearer and monotonic() >= self._renew_at:
            await self._renew(self._bearer, self._login_count)
        sent, login_count = self._authorization, self._login_count
        response = challenge = await self._send(request)
        if self._account and not sent and response.status in _MAY_NEED_LOGIN and not self._root_is_open:
            # Some registries hide repositories from anonymous clients and send a challenge only at /v2/.
            challenge = await self._send(Request("GET", self._origin / "v2/", "*/*", MIB))
            is_up = challenge.status < HTTPStatus.INTERNAL_SERVER_ERROR
            self._root_is_open = is_up and not challenge.challenges
        # A challenge from a redirect target is not the registry's, so it must not get our credential.
        if challenge.status == HTTPStatus.UNAUTHORIZED and same_origin(challenge.url, self._origin):
            schemes = parse_challenges(challenge.challenges)
            if "realm" in schemes.get("bearer", {}):
                await self._renew(schemes["bearer"], login_count)
            elif "basic" in schemes and (credential := await self._credential()) and sent != credential.basic:
                self._authorization = credential.basic
                self._login_count += 1
        has_new_login = self._authorization and self._login_count != login_count
        if has_new_login and response.status in {*REFUSALS, *_MAY_NEED_LOGIN}:
            return await self._send(request)
        return response

    async def _send(self, request: Request) -> Response:
        method, url, accept, limit, optional = request
        headers = {"Accept": accept}
        if self._authorization and same_origin(url, self._origin):
            headers["Authorization"] = self._authorization
        response = await self._host.request(
            method, url, limit=limit, account=self._account, headers=headers, optional=optional
        )
        login = self._redirect_login(url, response)
        if login is None:
            return response
        try:
            return await login.request(request._replace(url=response.url))
        except CheckError as error:
            raise (RedirectTargetError if type(error) is CheckError else type(error))(str(error)) from None

    def _redirect_login(self, asked: URL, response: Response) -> "Login | None":
        """The anonymous login that answers another origin's Bearer challenge."""
        if response.status != HTTPStatus.UNAUTHORIZED or same_origin(response.url, self._origin):
            return None
        origin, logins = response.url.origin(), self._redirect_logins
        is_from_registry = self._origin == self._host.origin and not same_origin(asked, origin)
        if origin not in logins and is_from_registry and "bearer" in parse_challenges(response.challenges):
            if len(logins) >= _MAX_REDIRECT_LOGINS:
                logins.clear()
            named = _REPOSITORY_IN_PATH.fullmatch(response.url.path)
            logins[origin] = Login(self._host, named[1] if named else self._path, None, origin)
        return logins.get(origin)

    async def _renew(self, challenge: dict[str, str], login_count: int) -> None:
        """Fetches a token.

        Concurrent requests share one login, so that a stale password doesn't lock the account.
        """
        wanted = challenge.get("scope", "").split() or [f"repository:{self._path}:pull"]
        async with self._renewing:
            if self._login_count != login_count and set(wanted) <= set(self._scopes):
                return
            # Earlier scopes are kept, because some registries need one for tags and another for manifests.
            scopes = list(dict.fromkeys(wanted + self._scopes))[:_MAX_SCOPES]
            requested_at = monotonic()
            response = await self._request_token(challenge, scopes)
            if response.status in REFUSALS or response.status == HTTPStatus.BAD_REQUEST:
                self._authorization, self._bearer, self._scopes = "", None, scopes
                self._login_count += 1
                return
            service = f"the token service {redacted(response.url)}"
            if not response.ok:
                raise CheckError(f"{service} answered {response.status}")
            body = response.json()
            token, seconds = body.get("token") or body.get("access_token"), body.get("expires_in")
            if not token or not isinstance(token, str) or not token.isprintable():
                raise CheckError(f"{service} gave no token")
            if len(token) > _MAX_TOKEN_LENGTH:
                limit = f"the limit of {_MAX_TOKEN_LENGTH:,} characters"
                raise CheckError(f"{service} gave a token longer than {limit}")
            if not isinstance(seconds, int | float) or seconds <= 0:
                seconds = _TOKEN_SECONDS_BY_DEFAULT
            self._authorization, self._bearer, self._scopes = f"Bearer {token}", challenge, scopes
            self._login_count += 1
            self._renew_at = requested_at + min(seconds, 86400) * _RENEW_AT_LIFETIME_FRACTION

    async def _request_token(self, challenge: dict[str, str], scopes: list[str]) -> Response:
        realm = resolve_url(self._origin, challenge["realm"], f"{self._host.name} names a token service")
        if realm.scheme not in {"https", self._origin.scheme}:
            raise CheckError(f"{self._host.name} names a token service without HTTPS: {redacted(realm)}")
        service = {"service": challenge["service"]} if "service" in challenge else {}
        credential = await self._credential()
        send = partial(self._host.request, limit=MIB, account=self._account)
        if credential and credential.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": credential.identity_token}
            form = service | grant | {"scope": " ".join(scopes), "client_id": "kube-image-updater"}
            return await send("POST", realm, headers={}, form=form)
        headers = {"Authorization": credential.basic} if credential else {}
        return await send("GET", realm.update_query({**service, "scope": scopes}), headers=headers)
