"""Renders the pages. Each shows a bounded part of the fleet, so its size doesn't grow with the fleet's."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from http import HTTPStatus
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from updater.ledger.policy_summary import Period, PolicySummary
from updater.model.image import digest_of
from updater.model.text import printable
from updater.model.time import format_instant, system_clock
from updater.model.workload import Key, Workload
from updater.status.containers import ContainerView, containers_of
from updater.status.overview import Row, counted, health_text, overview_of
from updater.status.progress import progress_of
from updater.status.remedies import Remedies
from updater.status.states import SECTIONS
from updater.ui.snapshot import Snapshot, Snapshots

_WORKLOADS_PER_PAGE = 200
_RELEASES_PER_PAGE = 30
_MAX_SEARCH_WORDS = 10

# Today, and the seven days after it.
_DAYS = 8

Kind = Literal["open", "frozen", "unknown"]


class Pages:
    def __init__(self, snapshots: Snapshots, remedies: Remedies) -> None:
        self._snapshots, self._remedies = snapshots, remedies
        self._templates = Environment(
            loader=PackageLoader("updater.ui"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=_printable,
        )
        self._templates.globals |= {"sections": SECTIONS, "counted": counted, "link": _link}
        self._templates.filters |= {"path": _path, "instant": format_instant, "health": health_text}

    async def overview(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        overview = overview_of(_matching(request, snapshot.containers))
        return self._render(request, snapshot, "overview.html", overview=overview)

    async def workloads(self, request: web.Request) -> web.Response:
        snapshot, query = await self._snapshots.latest(), request.query
        found = [
            each
            for each in _matching(request, snapshot.containers)
            if query.get("state", each.state.name) == each.state.name
            and query.get("section", each.state.section) == each.state.section
        ]
        found.sort(key=lambda each: (each.state.rank, each.key.namespace, each.key.name, each.container))
        return self._render(request, snapshot, "workloads.html", **_page(request, found, _WORKLOADS_PER_PAGE))

    async def releases(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        # A release that matches is shown whole, with the waves that don't.
        digests = {digest_of(each.image) for each in _matching(request, snapshot.releases)}
        releases = (each for each in snapshot.releases if digest_of(each.image) in digests)
        found = progress_of(releases, snapshot.policies)
        return self._render(request, snapshot, "releases.html", **_page(request, found, _RELEASES_PER_PAGE))

    async def week(self, request: web.Request) -> web.Response:
        snapshot, now = await self._snapshots.latest(), system_clock()
        return self._render(request, snapshot, "week.html", week=Week.starting(now), now=now)

    async def workload(self, request: web.Request) -> web.Response:
        snapshot, key = await self._snapshots.latest(), Key(**request.match_info)
        ledger = self._snapshots.install.ledger
        entry = ledger.workloads.find(key)
        state = ledger.state_of(Workload(*key, entry.uid if entry else ""))
        rows, verbs = [Row([each]) for each in containers_of(state)], ["explain", "history"]
        # A state that calls for a rollback shows that command already.
        is_shown = any(each.first.state.remedy == "rollback" for each in rows)
        if state.latest and not state.latest.is_rolling_back and not is_shown:
            verbs.append("rollback")
        values = {"key": key, "entry": entry, "rollout": state.rollout, "rows": rows, "verbs": verbs}
        response = self._render(request, snapshot, "workload.html", **values)
        if entry is None and response.status == HTTPStatus.OK:
            response.set_status(HTTPStatus.NOT_FOUND)
        return response

    def _render(self, request: web.Request, snapshot: Snapshot, template: str, **values: Any) -> web.Response:
        text = self._templates.get_template(template).render(
            snapshot=snapshot,
            install=self._snapshots.install,
            remedies=replace(self._remedies, paused_policies=snapshot.paused_policies),
            path=request.path,
            query=dict(request.query),
            search=request.query.get("q", ""),
            **values,
        )
        headers = {"ETag": f'"{hashlib.sha256(text.encode()).hexdigest()[:32]}"'}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=HTTPStatus.NOT_MODIFIED, headers=headers)
        return web.Response(text=text, content_type="text/html", headers=headers)


def _matching(request: web.Request, containers: Iterable[ContainerView]) -> Iterable[ContainerView]:
    """Those that have every word of the search."""
    words = request.query.get("q", "").lower().split()[:_MAX_SEARCH_WORDS]
    return (each for each in containers if not words or all(map(_search_text(each).__contains__, words)))


def _search_text(status: ContainerView) -> str:
    kind, namespace, name = status.key
    # Only the start of the digest, as the pages show it.
    image, _, digest = status.image.partition("@")
    names = f"{kind}/{name} {namespace}/{name} {status.container} {status.policy} {image} {digest[:19]}"
    return f"{names} {status.old} {status.new} {status.state.label} {status.outcome} {status.reason}".lower()


def _page(request: web.Request, items: list[Any], size: int) -> dict[str, Any]:
    pages, wanted = max(1, -(-len(items) // size)), request.query.get("page", "")[:9]
    page = min(max(int(wanted), 1), pages) if wanted.isdecimal() else 1
    shown = items[(page - 1) * size : page * size]
    return {"items": shown, "total": len(items), "page": page, "pages": pages}


def _path(key: Key) -> str:
    return "/workloads/" + "/".join(quote(each, safe="") for each in (key.namespace, key.kind, key.name))


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: each for name, each in query.items() if each})}".removesuffix("?")


def _printable(value: object) -> object:
    """Shows invisible characters, such as those that reverse text. Markup is a subclass, and is left as it is."""
    return printable(value) if type(value) is str else value


class Bar(NamedTuple):
    kind: Kind
    x: float
    """In percent of the week, like `width`."""
    width: float
    text: str


@dataclass(frozen=True, slots=True)
class Week:
    midnights: Sequence[datetime]
    """The start of each day, and the end of the last."""

    @staticmethod
    def starting(now: datetime) -> "Week":
        today = now.astimezone().date()
        days = (today + timedelta(days=offset) for offset in range(_DAYS + 1))
        return Week([datetime.combine(day, time()).astimezone() for day in days])

    def x(self, instant: datetime) -> float:
        start, end = self.midnights[0], self.midnights[-1]
        return round(100 * min(max((instant - start) / (end - start), 0), 1), 2)

    def bars(self, policy: PolicySummary) -> list[Bar]:
        start, end = self.midnights[0], self.midnights[-1]
        periods: list[tuple[Kind, Period]] = [("open", each) for each in policy.windows]
        periods += [("frozen", each) for each in policy.freezes]
        periods += [("unknown", Period(start=policy.known_until or start, end=end))]
        return [
            self._bar(kind, each)
            for kind, each in sorted(periods, key=lambda pair: pair[1].start)
            if each.start < end and each.end > start
        ]

    def _bar(self, kind: Kind, period: Period) -> Bar:
        start, end = max(period.start, self.midnights[0]), min(period.end, self.midnights[-1])
        until = f"until {end.astimezone():%a %d %b %H:%M}" if end < self.midnights[-1] else "onwards"
        text = f"{kind} from {start.astimezone():%a %d %b %H:%M} {until}"
        text += f": {period.reason}" * bool(period.reason)
        # A window of minutes must still be seen.
        return Bar(kind, self.x(start), max(round(self.x(end) - self.x(start), 2), 0.15), text)
