"""The page's routes, and the checks that stand in for a login."""

import secrets
from collections.abc import Collection
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from updater.commands.install import Install
from updater.status.remedies import Remedies
from updater.ui.dialogs import Dialogs
from updater.ui.pages import Pages, load_templates
from updater.ui.snapshot import Snapshots

LOOPBACK_NAMES = frozenset({"localhost", "127.0.0.1", "::1"})

_STATIC = {
    "page.css": "text/css",
    "page.js": "text/javascript",
    "actions.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def build_app(
    install: Install, remedies: Remedies, hosts: Collection[str], secret: str | None
) -> web.Application:
    """Without a `secret`, it is read-only."""

    @web.middleware
    async def check_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Otherwise a web site could point its own name at this machine, and read the page."""
        if _host_name(request.headers.get("Host", "")) not in hosts:
            raise web.HTTPForbidden(text="Use the address that `updater ui` printed.\n")
        return await handler(request)

    without_slash = web.normalize_path_middleware(append_slash=False, remove_slash=True)
    snapshots, templates = Snapshots(install), load_templates(remedies, can_act=secret is not None)
    pages = Pages(snapshots, remedies, templates)
    app = web.Application(middlewares=[check_host, without_slash])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/", pages.overview)
    app.router.add_get("/releases", pages.releases)
    app.router.add_get("/week", pages.week)
    app.router.add_get("/workloads", pages.workloads)
    app.router.add_get("/workloads/{namespace}/{kind}/{name}", pages.workload)
    app.router.add_get("/static/{name}", _static)
    if secret:
        dialogs = Dialogs(snapshots, templates)
        app.router.add_post("/actions", _only_with(secret, dialogs.open))
        app.router.add_post("/actions/{name}", _only_with(secret, dialogs.send))
        app.router.add_get("/actions/{name}", _only_with(secret, dialogs.follow))
    return app


def _only_with(secret: str, handler: Handler) -> Handler:
    """It comes in a header. A cookie would also go to every other port of this machine, whoever listens there."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        given, origin = request.headers.get("Authorization", ""), request.headers.get("Origin")
        is_own_site = origin in {None, f"http://{request.host}"}
        if not (is_own_site and given.isascii() and secrets.compare_digest(given, f"Bearer {secret}")):
            raise web.HTTPForbidden(
                text="Nothing was sent. To act, open the address that `updater ui` printed.\n"
            )
        return await handler(request)

    return guarded


def _host_name(header: str) -> str:
    """Any port will do, so that the page works through a tunnel."""
    name, colon, port = header.lower().rpartition(":")
    return (name if colon and port.isdecimal() else header.lower()).removeprefix("[").removesuffix("]")


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


async def _static(request: web.Request) -> web.Response:
    if (name := request.match_info["name"]) not in _STATIC:
        raise web.HTTPNotFound
    text = (files("updater.ui") / "static" / name).read_text(encoding="utf-8")
    return web.Response(text=text, content_type=_STATIC[name])
