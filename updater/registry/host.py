"""Sends requests to one registry host, limiting concurrency and honouring its rate limits."""

import asyncio
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from http import HTTPStatus
from time import monotonic

from yarl import URL

from updater.model.errors import CheckError
from updater.model.image import DOCKER_HUB
from updater.net.backoff import backoff, retry_after
from updater.net.http import Http, RedirectTargetError, Response, same_origin, server_of
from updater.registry.clouds.hosts import Cloud

_PARALLEL_REQUESTS = 16
_ATTEMPTS = 4
_MAX_PAUSE = 300


@dataclass(slots=True)
class RetryBudget:
    """The seconds that one reconcile may still spend waiting on `Retry-After`, over all its requests."""

    seconds: float = 30
    is_optional: bool = False
    """No decision needs these requests, so a 429 to one of them pauses only its like."""


retry_budget: ContextVar[RetryBudget] = ContextVar("retry_budget")


@dataclass(frozen=True, slots=True)
class HostSettings:
    plain_http: bool = False
    ca: str | None = None
    login: Cloud | None = None
    login_serves: Callable[[str], bool] | None = None
    """Whether a namespace's workloads may use our own login for every repository. No other may use `login`."""


class _PausedError(Exception):
    """A redirect leads to an origin that has asked us to wait."""

    def __init__(self, target: URL) -> None:
        self.target = target


class Host:
    def __init__(
        self, name: str, settings: HostSettings, http: Http, count: Callable[[str, int | None], None]
    ) -> None:
        self.name = name
        address = "registry-1.docker.io" if name == DOCKER_HUB else name
        try:
            self.origin = URL(f"{'http' if settings.plain_http else 'https'}://{address}")
        except ValueError as error:
            raise CheckError(f"{name} is not a registry's address: {error}") from None
        self._ca = settings.ca
        self._http = http
        self._count = count
        self._slots = asyncio.Semaphore(_PARALLEL_REQUESTS)
        self._paused_until: dict[tuple[str, object], float] = {}

    async def request(  # noqa: PLR0913 - the options are named
        self,
        method: str,
        url: URL,
        *,
        limit: int,
        account: object,
        headers: Mapping[str, str],
        form: Mapping[str, str] | None = None,
        optional: bool = False,
        as_gzip: bool = False,
    ) -> Response:
        """Sends a request and retries on 429. An `optional` one doesn't wait for another origin.

        A pause holds for one origin and one `account`, so one tenant's quota doesn't block others.
        """

        def stop_if_paused(target: URL) -> None:
            if not same_origin(target, url) and self._pause(target, account) > 0:
                raise _PausedError(target)

        budget, limiting = retry_budget.get(RetryBudget()), url
        paused_as = (account, "optional") if budget.is_optional else account
        for attempt in range(1, _ATTEMPTS + 1):
            pause = max(self._pause(limiting, account), self._pause(limiting, paused_as))
            if pause > budget.seconds or (optional and not same_origin(limiting, url)):
                break
            if pause > 0:
                budget.seconds -= pause
                await asyncio.sleep(pause)
            status = None
            try:
                async with self._slots:
                    response = await self._http.request(
                        method,
                        url,
                        limit=limit,
                        headers=headers,
                        extra_ca=self._ca,
                        form=form,
                        before_redirect=stop_if_paused,
                        as_gzip=as_gzip,
                    )
                status = response.status
            except _PausedError as paused:
                status, limiting = HTTPStatus.TOO_MANY_REQUESTS.value, paused.target
                continue
            finally:
                self._count(self.name, status)
            if status != HTTPStatus.TOO_MANY_REQUESTS:
                return response
            limiting = response.url
            delay = retry_after(response.headers.get("Retry-After"), backoff(attempt))
            self._paused_until = {key: end for key, end in self._paused_until.items() if end > monotonic()}
            self._paused_until[server_of(limiting), paused_as] = monotonic() + min(delay, _MAX_PAUSE)
        name = self.name if same_origin(limiting, self.origin) else f"{server_of(limiting)}, for {self.name},"
        kind = CheckError if same_origin(limiting, url) else RedirectTargetError
        raise kind(f"{name} is limiting our requests (429 Too Many Requests)")

    def _pause(self, url: URL, account: object) -> float:
        end = self._paused_until.get((server_of(url), account)) if self._paused_until else None
        return 0 if end is None else end - monotonic()
