"""Watches one object, which need not exist yet, until it reaches a goal."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from updater.kube.api import Api
from updater.kube.controller_status import status_of
from updater.kube.discovery import with_kind
from updater.kube.informer import Informer
from updater.kube.kinds import KINDS, Kinds
from updater.kube.kinds.custom import CustomKind
from updater.kube.kinds.kind import Kind
from updater.kube.resources import SECRETS, Object, Resource, listed_at
from updater.model.errors import CheckError, ConfigError, UpdaterError
from updater.model.kinds import kind_name
from updater.model.text import excerpt, suggestion
from updater.model.time import format_duration
from updater.observe.conditions import Condition


@dataclass(frozen=True, slots=True)
class Reached:
    value: str | None = None


@dataclass(frozen=True, slots=True)
class Pending:
    seen: str


@dataclass(frozen=True, slots=True)
class Failed:
    reason: str


Verdict = Reached | Pending | Failed
Evaluator = Callable[[Object], Verdict]
Goal = Callable[[Resource], Evaluator]
"""Builds the evaluator for a resource type. Raises ConfigError if that type can never meet the goal."""


def read_goal(text: str, kinds: Kinds) -> Goal:
    word, equals, rest = text.partition("=")
    if word == "jsonpath" and equals:
        condition = Condition.parse(rest)
        return lambda resource: partial(_field, condition, secret=resource == SECRETS)
    goals: dict[str, Goal] = {"address": _address_evaluator, "rollout": partial(_rollout_evaluator, kinds)}
    if text not in goals:
        raise ConfigError(f"--for {text!r} is not address, rollout or jsonpath=…{suggestion(text, goals)}")
    return goals[text]


def _field(condition: Condition, item: Object, *, secret: bool) -> Verdict:
    value = condition.field.of(item)
    if condition.holds(item):
        return Reached(value)
    if not value:
        return Pending(f"{condition.field.text} is empty")
    return Pending(f"{condition.field.text} " + ("has a value" if secret else f'is "{excerpt(value)}"'))


def _address_evaluator(resource: Resource) -> Evaluator:
    match resource.api_version.rpartition("/")[0], resource.kind:
        case "", "Service":
            return _service_address
        case "networking.k8s.io", "Ingress":
            return _load_balancer_address
        case "gateway.networking.k8s.io", "Gateway":
            return _gateway_address
    raise ConfigError(
        "--for address needs an Ingress, a Service or a Gateway of gateway.networking.k8s.io, "
        f"not a {resource.kind} of {resource.api_version}; try --for jsonpath=…"
    )


def _service_address(item: Object) -> Verdict:
    if (kind := item["spec"].get("type")) != "LoadBalancer":
        return Pending(f"its type is {kind}, not LoadBalancer")
    return _load_balancer_address(item)


def _load_balancer_address(item: Object) -> Verdict:
    points = listed_at(item, "status", "loadBalancer", "ingress")
    return _first_address([each.get("ip") or each.get("hostname") for each in points], item)


def _gateway_address(item: Object) -> Verdict:
    addresses = listed_at(item, "status", "addresses")
    usable = [each for each in addresses if each.get("type", "IPAddress") in {"IPAddress", "Hostname"}]
    return _first_address([each.get("value") for each in usable], item)


def _first_address(addresses: list[str | None], item: Object) -> Verdict:
    if address := next(filter(None, addresses), None):
        return Reached(address)
    unmet_conditions = [
        f"; {each.get('type')} is {each.get('status')}: {each.get('message') or each.get('reason')}"
        for each in listed_at(item, "status", "conditions")
        if each.get("status") != "True"
    ]
    return Pending(excerpt("it has no address" + "".join(unmet_conditions), 400))


def _rollout_evaluator(kinds: Kinds, resource: Resource) -> Evaluator:
    custom = kinds.custom(kind_name(resource.api_version, resource.kind))
    if custom and custom.has_images and not custom.runs_jobs:
        return partial(_custom_rollout, custom)
    kind = KINDS.get(resource.kind)
    if kind is None or kind.resource != resource or resource.api_version != "apps/v1":
        raise ConfigError(
            "--for rollout needs a Deployment, a StatefulSet, a DaemonSet or a known custom kind that runs pods, "
            f"not a {resource.kind} of {resource.api_version}; try --for jsonpath=…"
        )
    return partial(_rollout, kind)


def _rollout(kind: Kind, item: Object) -> Verdict:
    status = kind.status(item)
    if not status.observed:
        return Pending("its controller hasn't seen the latest change")
    if not status.unfinished:
        return Reached()
    if status.gave_up:
        return Failed(f"exceeded its progress deadline: {status.unfinished}")
    return Pending(status.unfinished)


def _custom_rollout(kind: CustomKind, item: Object) -> Verdict:
    said = status_of(item, kind)
    if said.failure:
        return Failed(f"can't finish: {said.failure}")
    return Pending(said.unfinished) if said.unfinished else Reached()


_ABSENT = Pending("it doesn't exist")


class Waiter:
    def __init__(self, api: Api, resource: Resource, namespace: str, name: str, evaluate: Evaluator) -> None:
        where = f"{namespace}/" if resource.namespaced else ""
        self._title = f"{resource.kind} {where}{name}"
        escaped = "".join(f"\\{char}" if char in "\\,=" else char for char in name)
        query = {"fieldSelector": f"metadata.name={escaped}"}
        self._informer = Informer[Object](api, resource, namespace, partial(with_kind, resource), query)
        self._evaluate = evaluate
        self._verdict: Verdict = _ABSENT
        self._done = asyncio.Event()
        self._watch_error: CheckError | None = None

    async def wait(self, time_limit: timedelta) -> Reached:
        """Waits for the goal. The object is read once before the timer starts, so a limit of 0 checks once."""
        for old, new in await self._informer.load():
            self._on_change(old, new)
        if time_limit and not self._done.is_set():
            async with asyncio.TaskGroup() as tasks:
                watching = tasks.create_task(self._informer.run(self._on_change, self._on_watch_health))
                timer = asyncio.get_running_loop().call_later(time_limit.total_seconds(), self._done.set)
                await self._done.wait()
                watching.cancel()
                timer.cancel()
        match self._verdict:
            case Reached():
                return self._verdict
            case Failed(reason):
                raise UpdaterError(f"{self._title} {reason}")
            case Pending(seen):
                stale_hint = f"\nthat may be out of date: {self._watch_error}" if self._watch_error else ""
                waited = format_duration(time_limit)
                raise UpdaterError(f"timed out after {waited} waiting for {self._title}: {seen}{stale_hint}")

    def _on_change(self, _old: Object | None, new: Object | None) -> None:
        if not self._done.is_set():
            self._verdict = Pending("it was deleted") if new is None else self._evaluate(new)
            if not isinstance(self._verdict, Pending):
                self._done.set()

    def _on_watch_health(self, error: CheckError | None) -> None:
        self._watch_error = error
