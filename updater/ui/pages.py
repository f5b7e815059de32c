"""Renders the pages. Each shows a bounded part of the fleet, so its size doesn't grow with the fleet's."""

import contextlib
import hashlib
import re
from collections import defaultdict
from dataclasses import replace
from http import HTTPStatus
from typing import Any
from urllib.parse import quote, urlencode

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from updater.model.errors import ConfigError
from updater.model.image import short_digest, with_short_digest
from updater.model.request import Requester
from updater.model.text import printable
from updater.model.time import format_instant, system_clock
from updater.model.workload import Key, Workload
from updater.status.containers import (
    containers_of,
    deployed_by,
    last_deployed,
    offer_of,
)
from updater.status.overview import Row, counted, diffs_of, health_text, overview_of
from updater.status.progress import progress_of, release_id
from updater.status.remedies import Remedies
from updater.status.states import SECTIONS
from updater.ui import buttons
from updater.ui.search import FILTERS, filter_names, group_of, matching, passes
from updater.ui.snapshot import Snapshot, Snapshots
from updater.ui.week import Week

_WORKLOADS_PER_PAGE = 200
_RELEASES_PER_PAGE = 30


def load_templates(remedies: Remedies, *, can_act: bool) -> Environment:
    templates = Environment(
        loader=PackageLoader("updater.ui"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    templates.globals |= {
        "sections": SECTIONS,
        "counted": counted,
        "diffs_of": diffs_of,
        "link": _link,
        "note_on": remedies.note_on,
        "last_deployed": last_deployed,
        "buttons": buttons,
        "can_act": can_act,
    }
    templates.filters |= {
        "path": _path,
        "instant": format_instant,
        "health": health_text,
        "short": with_short_digest,
        "short_digest": short_digest,
        "split_image": _split_image,
        "person": _person,
    }
    return templates


class Pages:
    def __init__(self, snapshots: Snapshots, remedies: Remedies, templates: Environment) -> None:
        self._snapshots, self._remedies, self._templates = snapshots, remedies, templates

    async def overview(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        overview = overview_of(matching(request.query.get("q", ""), snapshot.containers))
        return self._render(request, snapshot, "overview.html", overview=overview)

    async def workloads(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        filters = {name: request.query[name] for name in FILTERS if name in request.query}
        found = [
            each
            for each in matching(request.query.get("q", ""), snapshot.containers)
            if passes(each, filters)
        ]
        found.sort(key=lambda each: (each.state.rank, each.key.namespace, each.key.name, each.container))
        page = _page(request, found, _WORKLOADS_PER_PAGE)
        return self._render(request, snapshot, "workloads.html", filters=filter_names(filters), **page)

    async def releases(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        # A release that matches is shown whole, with the waves that don't.
        own = (each._replace(runs="", offered="") for each in snapshot.releases)
        wanted = {release_id(each.image) for each in matching(request.query.get("q", ""), own)}
        found = progress_of(
            (each for each in snapshot.releases if release_id(each.image) in wanted), snapshot.policies
        )
        members = defaultdict(list)
        for each in (each for each in snapshot.containers if each.group):
            members[group_of(each)].append(each)
        page = _page(request, found, _RELEASES_PER_PAGE)
        return self._render(request, snapshot, "releases.html", members=members, **page)

    async def week(self, request: web.Request) -> web.Response:
        snapshot = await self._snapshots.latest()
        week = Week(system_clock(), self._snapshots.install.ledger.controls)
        return self._render(request, snapshot, "week.html", week=week)

    async def workload(self, request: web.Request) -> web.Response:
        snapshot, key = await self._snapshots.latest(), Key(**request.match_info)
        with contextlib.suppress(ConfigError):
            key = key._replace(kind=self._snapshots.install.kind_in_ledger(key.kind) or key.kind)
        ledger = self._snapshots.install.ledger
        entry = ledger.workloads.find(key)
        state = ledger.state_of(Workload(*key, entry.uid if entry else ""))
        rows = [Row([each]) for each in containers_of(state)]
        values = {
            "key": key,
            "entry": entry,
            "state": state,
            "rows": rows,
            "offers": {each.first.container: offer_of(state, each.first) for each in rows},
            "deployed": {each.first.container: deployed_by(state, each.first.container) for each in rows},
            "commands": self._remedies.for_page(state, rows) if entry else [],
        }
        response = self._render(request, snapshot, "workload.html", **values)
        if entry is None and response.status == HTTPStatus.OK:
            response.set_status(HTTPStatus.NOT_FOUND)
        return response

    def _render(self, request: web.Request, snapshot: Snapshot, template: str, **values: Any) -> web.Response:
        install = self._snapshots.install
        text = self._templates.get_template(template).render(
            snapshot=snapshot,
            install=install,
            controls=None if install.team_namespace else install.ledger.controls,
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


def _page(request: web.Request, items: list[Any], size: int) -> dict[str, Any]:
    pages, wanted = max(1, -(-len(items) // size)), request.query.get("page", "")[:9]
    page = min(max(int(wanted), 1), pages) if wanted.isdecimal() else 1
    shown = items[(page - 1) * size : page * size]
    return {"items": shown, "total": len(items), "page": page, "pages": pages}


def _split_image(text: str) -> tuple[str, str]:
    """Its repository, and the rest from the `:` or `@` on."""
    host, slash, last = text.rpartition("/")
    name = re.split("[:@]", last)[0]
    return host + slash + name, last[len(name) :]


def _person(who: Requester | None) -> str:
    return (who.user or "someone") + f" ({who.reason})" * bool(who.reason) if who else ""


def _path(key: Key) -> str:
    return "/workloads/" + "/".join(quote(each, safe="") for each in (key.namespace, key.kind, key.name))


def _link(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: each for name, each in query.items() if each})}".removesuffix("?")


def _printable(value: object) -> object:
    """Shows invisible characters, such as those that reverse text. Markup is a subclass, and is left as it is."""
    return printable(value) if type(value) is str else value
