"""Keeps one host's cloud token fresh."""

import asyncio
import contextlib
from concurrent.futures import Future
from time import monotonic, time

from updater.model.errors import CheckError
from updater.net.backoff import backoff
from updater.registry.clouds import acr
from updater.registry.clouds.hosts import Cloud
from updater.registry.clouds.sdk import CloudLoginError, Token, start_login
from updater.registry.credentials import Credential
from updater.registry.host import Host, RetryBudget, retry_budget

_LOGIN_SECONDS = 30
_RENEW_AT_LIFETIME_FRACTION = 0.75
_USE_UNTIL_LIFETIME_FRACTION = 0.95
_MAX_LIFETIME = 12 * 3600
# For a token that seems to have expired already, because our clock is ahead.
_FALLBACK_LIFETIME = 60
_SECONDS_BETWEEN_REPLACEMENTS = 60


class CloudIdentity:
    """Takes the place of a `Credential` in the keys of caches and rate limits, so these outlive each token."""

    def __init__(self, cloud: Cloud, host: Host) -> None:
        self._cloud = cloud
        self._host = host
        self._credential: Credential | None = None
        self._problem = ""
        self._failures = 0
        self._renew_at = self._use_until = self._may_replace_at = 0.0
        self._renewal: asyncio.Task[None] | None = None
        self._sdk_call: Future[Token] | None = None

    async def credential(self) -> Credential:
        """Waits for the cloud only if there is no valid token. Raises CloudLoginError."""
        now = monotonic()
        if now >= self._renew_at:
            self._start_renewal()
        if now >= self._use_until:
            await self._wait_for_renewal()
        if self._credential is None or now >= self._use_until:
            raise CloudLoginError(f"`login: {self._cloud}` failed for {self._host.name}: {self._problem}")
        return self._credential

    async def replace(self, refused: Credential) -> bool:
        """Whether there is another token to try, in place of one that may have been revoked.

        A refusal more often means a missing permission, so it seldom leads to a new login.
        """
        if refused == self._credential and monotonic() >= self._may_replace_at:
            self._may_replace_at = monotonic() + _SECONDS_BETWEEN_REPLACEMENTS
            self._start_renewal()
        await self._wait_for_renewal()
        return refused != self._credential

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._renewal

    def _start_renewal(self) -> None:
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._renew())

    async def _wait_for_renewal(self) -> None:
        if self._renewal:
            # Shielded, because one caller's cancellation must not fail the others.
            await asyncio.shield(self._renewal)

    async def _renew(self) -> None:
        retry_budget.set(RetryBudget())
        try:
            token = await self._fetch_token()
        except CheckError as error:
            self._problem, self._failures = str(error), self._failures + 1
            self._renew_at = monotonic() + backoff(self._failures)
            return
        lifetime = token.expires_at - time()
        lifetime = min(lifetime, _MAX_LIFETIME) if lifetime > 0 else _FALLBACK_LIFETIME
        self._credential, self._failures = token.credential, 0
        self._renew_at = monotonic() + lifetime * _RENEW_AT_LIFETIME_FRACTION
        self._use_until = monotonic() + lifetime * _USE_UNTIL_LIFETIME_FRACTION

    async def _fetch_token(self) -> Token:
        # A thread can't be stopped, so a call that timed out is waited for again, and threads don't pile up.
        if self._sdk_call is None or self._sdk_call.done():
            self._sdk_call = start_login(self._cloud, self._host.name)
        try:
            async with asyncio.timeout(_LOGIN_SECONDS):
                token = await asyncio.wrap_future(self._sdk_call)
        except TimeoutError:
            raise CloudLoginError(f"its SDK gave no answer in {_LOGIN_SECONDS}s") from None
        return await acr.exchange(self._host, token, self) if self._cloud == "azure" else token
