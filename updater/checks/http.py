"""An `http` entry of `rollout.checks`: a request, and what its answer must be."""

import asyncio
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from urllib.parse import quote

from yarl import URL

from updater.checks.service import OwnServices
from updater.model.errors import CheckError
from updater.model.measurement import NO_DATA_COUNTS_AS, Measurement, NoData, Result
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.net.endpoint import bearer_token
from updater.net.http import MIB, Http, LocalTargetError, Response, TooLargeError, redacted

_TIMEOUT_SECONDS = 10
_MAX_RESPONSE_BYTES = MIB
_ANSWER_SECONDS = 60
_PLACEHOLDER = re.compile(r"\{(\w*)\}")
_PARTS = re.compile(
    r"(?P<scheme>https?://)(?P<host>\[[^]]*]|[^:/?#]*)(?P<port>[^/?#]*)(?P<rest>.*)", re.IGNORECASE
)
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


def check_url(template: str) -> None:
    """Raises ValueError. No error quotes the URL, which may hold a token."""
    if unknown := set(_PLACEHOLDER.findall(template)) - {"name", "namespace"}:
        raise ValueError(f"{{{min(unknown)}}} is neither {{name}} nor {{namespace}}")
    if not (parts := _PARTS.fullmatch(template)) or not parts["host"]:
        raise ValueError("is not a URL that starts with https:// or http://")
    if "@" in parts["host"] + parts["port"]:
        raise ValueError("can't hold a login; use tokenFile or headers")
    if "{" in parts["port"] or _ends_in_a_placeholder(parts["host"]):
        raise ValueError("would let a workload's name choose the host; write it as {name}.{namespace}:PORT")
    try:
        render_url(template, "namespace", "name")
    except ValueError:
        raise ValueError("has a host or a port that can't be read") from None


def render_url(template: str, namespace: str, name: str) -> URL:
    """Raises ValueError for a name that would be more than one label of the host."""
    if not (parts := _PARTS.fullmatch(template)):
        raise ValueError("it has no URL")
    values = {"name": name, "namespace": namespace}
    for value in (values[each] for each in _PLACEHOLDER.findall(parts["host"])):
        if not _DNS_LABEL.fullmatch(value):
            raise ValueError(
                f"{value!r} can't be part of a host, since it is no name that a Service could have"
            )
    filled = parts["scheme"] + _host_of(parts["host"]) + parts["port"] + parts["rest"]
    return URL(_PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), filled))


def _ends_in_a_placeholder(host: str) -> bool:
    return "{" in host.rstrip(".").rpartition(".")[2] and not host.endswith(".{namespace}")


def _host_of(template: str) -> str:
    """Without `.svc`, a missing Service `web` in namespace `shop` would be looked up on the internet."""
    is_service = template.endswith(".{namespace}") or re.fullmatch(
        r"[^.]*\{[^.]*\.(?!localhost$)[^.]+\.?", template
    )
    return template.removesuffix(".") + ".svc" if is_service else template


def _client_for(url: URL, address: str) -> Http:
    """A team's `ExternalName` could point at our loopback or the cloud's metadata. No proxy knows a Service."""
    is_service = "svc" in (url.host or "").split(".")
    return Http(
        lambda _url: not is_service, follows_redirects=False, uses_proxy=not is_service, address=address
    )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class HttpCheck:
    name: str
    url: str = field(repr=False)
    status: int
    contains: str | None
    headers: Mapping[str, str] = field(repr=False)
    token_file: str | None
    ca: str | None
    every: timedelta
    failures: int
    no_data: NoData
    services: OwnServices | None = None
    """Set for an UpdatePolicy's."""
    _answers: SingleFlightCache = field(
        default_factory=lambda: SingleFlightCache(_ANSWER_SECONDS), init=False
    )

    async def why_rejected(self, workload: Workload) -> str:
        """No request is sent before an update, since only the release may have the path."""
        try:
            url = render_url(self.url, workload.pods_namespace, workload.name)
            if self.services and self.services.cluster.is_connected:
                await self.services.find(url)
        except (ValueError, CheckError) as error:
            return f"check {self.name} can't be used: {error}"
        return ""

    async def measure(self, workload: Workload, request_id: Hashable) -> Measurement:
        """A caller that stops waiting gets the result when it asks again with the same `request_id`."""
        return await self._answers.get((workload.uid, request_id), lambda: self._measure(workload))

    async def _measure(self, workload: Workload) -> Measurement:
        try:
            url = render_url(self.url, workload.pods_namespace, workload.name)
            url, address = await self.services.locate(url) if self.services else (url, "")
            where, headers = redacted(url), {**self.headers, **bearer_token(self.token_file)}
        except (ValueError, CheckError) as error:
            return self._unanswered("no data", str(error))
        if self.services and not address:
            return self._unanswered(NO_DATA_COUNTS_AS[self.no_data], f"no pod behind {where} is ready")
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                _client_for(url, address) as http,
            ):
                response = await http.request(
                    "GET", url, limit=_MAX_RESPONSE_BYTES, headers=headers, extra_ca=self.ca
                )
        except LocalTargetError:
            return self._unanswered("no data", f"{where} is at a loopback or link-local address")
        except TooLargeError as error:
            return self._unanswered("no data", str(error))
        except (CheckError, TimeoutError) as error:
            why = str(error) or f"{where} gave no answer within {_TIMEOUT_SECONDS}s"
            return self._unanswered(NO_DATA_COUNTS_AS[self.no_data], why)
        breach = self._breach(response)
        return Measurement(
            "breach" if breach else "pass", f"{where} answered {breach or self.status}", self.failures
        )

    def _breach(self, response: Response) -> str:
        """The body is never quoted, since it may hold anything."""
        if response.status != self.status:
            is_redirect = "Location" in response.headers
            return (
                f"{response.status} instead of {self.status}" + ", and no redirect is followed" * is_redirect
            )
        if self.contains and self.contains.encode() not in response.body:
            return "without the text in `contains`"
        return ""

    def _unanswered(self, result: Result, why: str) -> Measurement:
        return Measurement(result, why, self.failures, is_outage=True)
