"""The routes behind the buttons: show what an action would touch, send it once, and follow it."""

import secrets

from aiohttp import web
from cachetools import LRUCache
from jinja2 import Environment
from pydantic import BaseModel, ValidationError

from updater.commands.install import requester
from updater.model.errors import UpdaterError
from updater.model.request import MAX_REASON_LENGTH
from updater.model.time import parse_duration
from updater.ui import actions
from updater.ui.actions import Action, Answers, in_plain_words
from updater.ui.buttons import LABELS, Target
from updater.ui.snapshot import Snapshots

_MAX_OPEN = 20
_TOO_OLD = "Nothing was sent, because this dialog is too old. Close it, and try again."


class _Form(BaseModel, str_strip_whitespace=True):
    reason: str = ""
    duration: str = ""
    rollback: bool = False


class Dialogs:
    def __init__(self, snapshots: Snapshots, templates: Environment) -> None:
        self._snapshots, self._install = snapshots, snapshots.install
        self._template = templates.get_template("dialog.html")
        self._shown: LRUCache[str, Action] = LRUCache(_MAX_OPEN)
        """Only what a dialog has shown can be sent."""

    async def open(self, request: web.Request) -> web.Response:
        try:
            target = Target.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="This is no action of the page.\n") from None
        snapshot = await self._snapshots.latest(fresh=True)
        try:
            # A pause must work even while the ledger can't be read.
            if snapshot.error and target.verb != "pause":
                return self._render(
                    problem=f"Nothing can be sent while the page is out of date: {snapshot.error}"
                )
            action = await actions.plan(self._install, target, snapshot.containers)
        except UpdaterError as error:
            return self._render(problem=in_plain_words(error))
        self._shown[name := secrets.token_hex(8)] = action
        return self._render(name)

    async def send(self, request: web.Request) -> web.Response:
        if (action := self._shown.get(name := request.match_info["name"])) is None:
            return self._render(problem=_TOO_OLD)
        try:
            form = _Form.model_validate_json(await request.read())
        except ValidationError:
            raise web.HTTPBadRequest(text="This is no form of the page.\n") from None
        try:
            answers = await self._read(form)
        except (ValueError, UpdaterError) as error:
            return self._render(name, problem=f"Nothing was sent: {error}", form=form)
        if not action.is_sent:
            action.is_sent = True
            await self._snapshots.latest(fresh=True)
            await actions.send(self._install, action, answers)
            await self._snapshots.latest(fresh=True)
        return await self.follow(request)

    async def follow(self, request: web.Request) -> web.Response:
        if (action := self._shown.get(name := request.match_info["name"])) is None:
            return self._render(
                problem="Its result is no longer followed here. The workload's history has it."
            )
        health = (await self._snapshots.latest()).health
        actions.follow(self._install, action)
        return self._render(
            name, problem=f"{health}, so nothing acts on this until one starts" * (health.state == "down")
        )

    async def _read(self, form: _Form) -> Answers:
        if not form.reason:
            raise ValueError("give a reason")
        length = parse_duration(form.duration) if form.duration else None
        if form.duration and not length:
            raise ValueError("the pause must be longer than zero")
        return Answers(await requester(self._install.api, form.reason), length, form.rollback)

    def _render(self, name: str = "", problem: str = "", form: _Form | None = None) -> web.Response:
        action = self._shown.get(name)
        text = self._template.render(
            name=name,
            action=action,
            problem=problem,
            form=form or _Form(),
            labels=LABELS,
            max_reason=MAX_REASON_LENGTH,
        )
        return web.Response(text=text, content_type="text/html")
