"""Puts a workload's names into a PromQL query, and sends that to Prometheus's HTTP API."""

import asyncio
import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, NamedTuple

from yarl import URL

from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.net.endpoint import bearer_token
from updater.net.http import MIB, Http, Response, redacted

_STRING = r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' | `[^`]*` """
_PLACEHOLDER = re.compile(r"\{(namespace|name|pods)\}")
_TOKEN = re.compile(rf"(?P<matcher>[=!]~\s*)?(?:{_STRING})|\#.*|{_PLACEHOLDER.pattern}", re.VERBOSE)
_KUBERNETES_NAME = re.compile(r"[-.a-z0-9]+")

_TIMEOUT_SECONDS = 10
_MAX_RESPONSE_BYTES = 4 * MIB
# Proxies commonly refuse a longer URL.
_MAX_URL_LENGTH = 4000
_REJECTIONS = {
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.UNAUTHORIZED,
    HTTPStatus.FORBIDDEN,
    HTTPStatus.NOT_FOUND,
}


def render_query(template: str, namespace: str, name: str, pods: Sequence[str]) -> str:
    """Raises ValueError for a name that the API server would not accept, which only a manifest can hold."""
    if bad := [each for each in (namespace, name, *pods) if not _KUBERNETES_NAME.fullmatch(each)]:
        raise ValueError(f"{bad[0]!r} is not a valid Kubernetes name")
    literal = {"namespace": namespace, "name": name, "pods": f"({'|'.join(map(_escape, sorted(pods)))})"}
    in_regexp = literal | {"name": _escape(name)}

    def fill(token: re.Match[str]) -> str:
        values = in_regexp if token["matcher"] else literal
        return _PLACEHOLDER.sub(lambda placeholder: values[placeholder[1]], token[0])

    return _TOKEN.sub(fill, template)


def check_template(template: str) -> None:
    """Raises ValueError for a query that would match nothing, and so would never have data."""
    if re.search(r"""(?<![=!<>])=\s*["'`][^"'`]*\{pods\}""", template):
        raise ValueError("{pods} is a regular expression, so match it with =~")
    if typo := re.search(r"""=~?\s*["'`]\{(?!(?:namespace|name|pods)\})(\w+)\}""", template):
        raise ValueError(f"{{{typo[1]}}} is not one of {{namespace}}, {{name}} and {{pods}}")


def _escape(name: str) -> str:
    """The dot is a name's only special character. Brackets work in every kind of quotes, unlike a backslash."""
    return name.replace(".", "[.]")


class InconclusiveError(CheckError):
    """The server answered, but with nothing to judge a release by. Any other CheckError is an outage."""


class RejectedError(InconclusiveError):
    """The query or the login is wrong, so asking again won't help."""


class Sample(NamedTuple):
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True, slots=True, eq=False)
class Prometheus:
    url: str = field(repr=False)
    token_file: str | None = None
    ca: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    async def query(self, text: str) -> list[Sample]:
        response = await self._send(text)
        where = redacted(response.url)
        if response.status in _REJECTIONS:
            raise RejectedError(f"{where} rejected the query with {response.status}{_error_in(response)}")
        # It is also the answer to a query that meets a limit of samples or time.
        if response.status == HTTPStatus.UNPROCESSABLE_ENTITY:
            raise InconclusiveError(f"{where} couldn't run the query{_error_in(response)}")
        if not response.ok:
            raise CheckError(f"{where} answered {response.status}")
        try:
            answer = response.json()
            if why := _why_partial(answer):
                raise InconclusiveError(f"{where} gave a partial answer: {why}")
            return _samples(answer["data"])
        except (LookupError, TypeError, ValueError):
            raise CheckError(f"{where} answered with something other than a query's result") from None

    async def _send(self, text: str) -> Response:
        base = URL(self.url)
        url = base.with_path(f"{base.raw_path.rstrip('/')}/api/v1/query", encoded=True, keep_query=True)
        with_query, headers = url.update_query(query=text), {**self.headers, **bearer_token(self.token_file)}
        method, url, form = "GET", with_query, None
        if len(str(with_query)) > _MAX_URL_LENGTH:
            method, url, form = "POST", with_query.without_query_params("query"), {"query": text}
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), Http() as http:
                return await http.request(
                    method, url, limit=_MAX_RESPONSE_BYTES, headers=headers, extra_ca=self.ca, form=form
                )
        except TimeoutError:
            raise CheckError(f"{redacted(url)} gave no answer: timed out") from None


def _error_in(response: Response) -> str:
    with contextlib.suppress(CheckError, KeyError):
        return f": {excerpt(str(response.json()['error']))}"
    return ""


def _why_partial(answer: Mapping[str, Any]) -> str:
    """Thanos has `warnings` for a store that failed, and VictoriaMetrics has `isPartial`."""
    # Some releases of Prometheus 2 put their hints on style among the warnings.
    warnings = (str(each) for each in answer.get("warnings") or () if "PromQL info:" not in str(each))
    return excerpt(next(warnings, "isPartial is set" if answer.get("isPartial") else ""))


def _samples(data: Mapping[str, Any]) -> list[Sample]:
    kind, result = data["resultType"], data["result"]
    if kind == "scalar":
        return [Sample({}, float(result[1]))]
    if kind != "vector" or any("histogram" in each for each in result):
        raise RejectedError(
            "the query must give one number for each series; wrap a range in a function such as rate"
        )
    return [Sample(dict(each["metric"]), float(each["value"][1])) for each in result]
