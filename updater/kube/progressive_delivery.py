"""Finds the Argo Rollout or the Flagger Canary that runs a Deployment's pods in its place."""

from functools import partial
from http import HTTPStatus

from updater.kube.api import Api, ApiError
from updater.kube.discovery import is_served
from updater.kube.resources import Resource
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache

ROLLOUTS = Resource("argoproj.io/v1alpha1", "rollouts", "Rollout")
CANARIES = Resource("flagger.app/v1beta1", "canaries", "Canary")

_REFERENCES = {ROLLOUTS: "workloadRef", CANARIES: "targetRef"}
_TARGET_KINDS = {"Deployment", "DaemonSet"}


async def why_not_followed(api: Api, cache: SingleFlightCache, workload: Workload) -> str:
    """Empty if the workload's own pods show how a release does."""
    for resource in _REFERENCES if workload.kind in _TARGET_KINDS else ():
        if not await cache.get(resource, partial(is_served, api, resource)):
            continue
        try:
            names = await cache.get(
                (resource, workload.namespace), partial(_by_target, api, resource, workload.namespace)
            )
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if not workload.status.wanted:
                return f"it has no pods, and a {resource.kind} may run them in its place: {error}"
        else:
            if name := names.get((workload.kind, workload.name)):
                return f"{resource.kind} {name} runs its pods, and the updater can't follow a {resource.kind}"
    return ""


async def _by_target(api: Api, resource: Resource, namespace: str) -> dict[tuple[str, str], str]:
    found = {}
    async for page in api.pages(resource, namespace):
        for item in page["items"]:
            if target := (item.get("spec") or {}).get(_REFERENCES[resource]):
                found[target.get("kind") or "Deployment", target.get("name")] = item["metadata"]["name"]
    return found
