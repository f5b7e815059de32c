"""Finds the Argo Rollout or the Flagger Canary that runs a Deployment's pods in its place, and reads what it says."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from updater.kube.api import Api, ApiError
from updater.kube.controller_status import not_observed, read_status, subject
from updater.kube.discovery import is_served
from updater.kube.kinds import KINDS, Kinds
from updater.kube.kinds.custom import CustomKind
from updater.kube.pods import condition
from updater.kube.resources import Object, Resource, dig
from updater.model.kinds import ARGO_ROLLOUT, kind_name
from updater.model.labels import selector_text
from updater.model.workload import ControllerStatus, CustomTraits, Workload
from updater.net.cache import SingleFlightCache

T = TypeVar("T")

ROLLOUTS = Resource("argoproj.io/v1alpha1", "rollouts", "Rollout")
CANARIES = Resource("flagger.app/v1beta1", "canaries", "Canary")

_REFERENCES = {ROLLOUTS: "workloadRef", CANARIES: "targetRef"}
_TARGET_KINDS = {"Deployment", "DaemonSet"}
_WORKLOAD_GENERATION = "rollout.argoproj.io/workload-generation"
_SECONDS_REMEMBERED = 30

_Targets = dict[tuple[str, str], str]
"""For each kind and name, the object that refers to it."""


class ProgressiveDelivery:
    """It watches nothing, so that an install without these tools pays only for a request to discovery."""

    def __init__(self, api: Api, kinds: Kinds) -> None:
        self._api, self._kinds = api, kinds
        self._recent = SingleFlightCache(max_age=1)
        self._remembered = SingleFlightCache(max_age=_SECONDS_REMEMBERED)

    async def status_of(self, workload: Workload, *, fresh: bool) -> ControllerStatus | None:
        """None if the workload runs its own pods. Without `fresh`, a new reference may be noticed late."""
        for resource in _REFERENCES if workload.kind in _TARGET_KINDS else ():
            try:
                targets = await self._targets(resource, workload.namespace, fresh=fresh)
                name = targets.get((workload.kind, workload.name))
                item = name and await self._api.list_one(resource, workload.namespace, name)
            except ApiError as error:
                if not workload.status.wanted or (resource is CANARIES and await self._primary(workload)):
                    why = f"a {resource.kind} may run its pods, and can't be read: {error}"
                    return ControllerStatus(unfinished=why, not_visible=why)
                continue
            if item and (kind := self._kinds.custom(kind_name(resource.api_version, resource.kind))):
                read = self._of_rollout if resource is ROLLOUTS else self._of_canary
                return await read(workload, item, kind)
        return None

    async def rollouts_in(self, namespace: str, labels: str) -> list[Workload]:
        """Empty if they may not be listed."""
        if not await self._is_served(ROLLOUTS):
            return []
        kind = self._kinds[ARGO_ROLLOUT]
        try:
            return [kind.read(each) for each in await self._api.items(ROLLOUTS, namespace, labels)]
        except ApiError as error:
            if error.status in {HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND}:
                return []
            raise

    async def _ask(self, key: Hashable, fetch: Callable[[], Awaitable[T]], *, fresh: bool) -> T:
        recent = partial(self._recent.get, key, fetch)
        if not fresh:
            return await self._remembered.get(key, recent)
        found = await recent()
        # Forgetting an answer that still holds would cost each reconcile a task.
        if not self._remembered.has_value(key) or await self._remembered.get(key, recent) != found:
            self._remembered.forget(key)
        return found

    def _is_served(self, resource: Resource, *, fresh: bool = False) -> Awaitable[bool]:
        return self._ask(resource.plural, partial(is_served, self._api, resource), fresh=fresh)

    async def _targets(self, resource: Resource, namespace: str, *, fresh: bool) -> _Targets:
        async def list_targets() -> _Targets:
            found = {}
            async for page in self._api.pages(resource, namespace):
                for item in page["items"]:
                    kind, name = (dig(item, "spec", _REFERENCES[resource], each) for each in ("kind", "name"))
                    if name:
                        found[str(kind or "Deployment"), str(name)] = item["metadata"]["name"]
            return found

        if not await self._is_served(resource, fresh=fresh):
            return {}
        return await self._ask((resource.plural, namespace), list_targets, fresh=fresh)

    async def _of_rollout(self, deployment: Workload, item: Object, kind: CustomKind) -> ControllerStatus:
        paths = (("status", "workloadObservedGeneration"), ("metadata", "annotations", _WORKLOAD_GENERATION))
        is_observed = all(str(dig(item, *each)) == str(deployment.generation) for each in paths)
        said = await read_status(item, kind) if is_observed else not_observed(item, kind)
        own = dig(item, "spec", "selector", "matchLabels")
        selector = (
            selector_text({"matchLabels": own}) if own and isinstance(own, dict) else deployment.selector
        )
        rollout = replace(
            deployment,
            kind=kind.name,
            name=item["metadata"]["name"],
            selector=selector,
            custom=CustomTraits(),
        )
        return replace(said, pod_owners=(rollout,))

    async def _of_canary(self, target: Workload, item: Object, kind: CustomKind) -> ControllerStatus:
        """Flagger names no generation, but a release is promoted only once the primary has its images."""
        said, primary = await read_status(item, kind), await self._primary(target)
        unfinished = "" if said.failure else said.unfinished
        if primary is None or primary.containers != target.containers:
            unfinished = said.unfinished or f"{subject(item, kind)} has not promoted the change"
        elif not primary.status.observed or primary.status.unfinished:
            unfinished = said.unfinished or f"{primary.name} is not rolled out"
        # It stays `Failed` after a revert, and into the first moments of the next release.
        since = condition(item, "Promoted").get("lastUpdateTime") or item.get("status", {}).get(
            "lastAppliedSpec"
        )
        return replace(
            said,
            unfinished=unfinished,
            failure_id=said.failure and str(since),
            # Flagger would copy a release to the new primary without any analysis.
            not_visible=said.not_visible if primary else f"{subject(item, kind)} has yet to make its primary",
            checksum=None,
            covers_pods=True,
            wants_no_pods=bool(primary and not primary.status.wanted),
            pod_owners=(target, primary) if primary else (target,),
        )

    async def _primary(self, target: Workload) -> Workload | None:
        kind = KINDS[target.kind]
        item = await self._api.get(kind.resource, target.namespace, f"{target.name}-primary")
        return kind.read(item) if item else None
