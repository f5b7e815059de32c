"""Reads an Application's charts, with the versions that Argo CD has deployed."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from updater.charts.found import JUDGED_KINDS, ChartsInGit, FoundChart
from updater.charts.in_git import dependencies, helm_charts
from updater.kube.kinds.kind import manager_of
from updater.kube.resources import Object, dig, listed_at
from updater.manifests.files import Files, join
from updater.manifests.owner import argo_branch, argo_sources, key_of, resource_key
from updater.manifests.remote import without_credentials
from updater.manifests.render.deployments import application_build
from updater.model.chart import ChartAddress, ChartSource
from updater.model.workload import Key

_NAMES_A_CHART = ("repoURL", "chart")
_MAX_MESSAGE = 300


def chart_address(source: Object) -> ChartAddress | None:
    """With `oci://`, the URL is the chart's own. Otherwise it is that of its repository."""
    url = str(source.get("repoURL") or "")
    if url.startswith("oci://"):
        repository, _, name = url.rstrip("/").rpartition("/")
        return ChartAddress(repository, name)
    return ChartAddress(url, str(source["chart"])) if source.get("chart") else None


async def application_charts(item: Object, git: ChartsInGit) -> list[FoundChart]:
    found = []
    for position, source in enumerate(argo_sources(item)):
        revisions = (revision_of(each, item, position) for each in last_syncs(item))
        revision = next(filter(None, revisions), "")
        if address := chart_address(source):
            found.append(_in_source(item, position, address, revision))
        elif source.get("path") and not source.get("plugin") and not dig(item, "spec", "sourceHydrator"):
            key = key_of(item, "Application"), json.dumps(source)
            charts = await git.at(argo_branch(source), revision, key, partial(_in_folder, item, position))
            found += [each._replace(source=replace(each.source, position=position)) for each in charts]
    refusals = (
        each for each in listed_at(item, "status", "conditions") if dig(each, "type") == "InvalidSpecError"
    )
    # Its project may forbid the repository, and with it the use of Argo CD's login.
    if refusal := next(refusals, None):
        skip = f"Argo CD refuses the Application: {without_credentials(str(refusal.get('message')))}"
        return [each._replace(source=replace(each.source, skip=skip)) for each in found]
    return found


def revision_of(sync: Any, item: Object, position: int) -> str:
    """A chart's version or a commit, in a comparison, a sync or an entry of the history. Empty if it has none."""
    sources, used = argo_sources(item), dig(sync, "comparedTo") or sync
    theirs = listed_at(used, "sources") or [each for each in [dig(used, "source")] if dig(each, "repoURL")]
    revisions = listed_at(sync, "revisions") or [dig(sync, "revision")]
    if not position < len(sources) == len(revisions) or len(theirs) not in {0, len(sources)}:
        return ""
    source, then = sources[position], theirs[position] if theirs else None
    if then and any((dig(then, key) or "") != (source.get(key) or "") for key in _NAMES_A_CHART):
        return ""
    # There the revision is a digest.
    is_oci = str(source.get("repoURL")).startswith("oci://")
    return str((dig(then, "targetRevision") if is_oci else revisions[position]) or "")


def why_syncing(item: Object) -> str:
    if dig(item, "status", "sync", "status") in {None, "Unknown"} and not listed_at(
        item, "status", "resources"
    ):
        return "Argo CD lists none of its resources"
    if not _is_syncing(item):
        return ""
    message = without_credentials(str(dig(item, "status", "operationState", "message") or ""), _MAX_MESSAGE)
    return "its sync is still running" + f": {message}" * bool(message)


def _is_syncing(item: Object) -> bool:
    return dig(item, "status", "operationState", "phase") in {"Running", "Terminating"}


def application_workloads(item: Object) -> list[Key]:
    # While Argo CD can't render an Application, it marks all of its resources for pruning.
    is_compared = dig(item, "status", "sync", "status") != "Unknown"
    return [
        key
        for each in listed_at(item, "status", "resources")
        if (key := resource_key(each)).kind in JUDGED_KINDS
        if not each.get("hook") and not (is_compared and each.get("requiresPruning"))
    ]


def left_over(item: Object) -> list[str]:
    """The objects that its charts no longer have, and that Argo CD won't delete."""
    if (
        dig(item, "spec", "syncPolicy", "automated", "prune")
        or dig(item, "status", "sync", "status") == "Unknown"
    ):
        return []
    resources = (each for each in listed_at(item, "status", "resources") if not dig(each, "hook"))
    return [f"{dig(each, 'kind')} {dig(each, 'name')}" for each in resources if dig(each, "requiresPruning")]


def last_syncs(item: Object) -> Iterator[Any]:
    """What may tell which revisions are deployed, the best first."""
    status = item.get("status")
    resources, state = listed_at(status, "resources"), dig(status, "sync", "status")
    # A version that changes no object is never synced.
    is_applied = all(
        dig(each, "status") in {"Synced", None} or each.get("requiresPruning") for each in resources
    )
    is_in_sync = state == "Synced" or (state == "OutOfSync" and resources and is_applied)
    if is_in_sync and not _is_syncing(item) and not _is_compared_too_early(item):
        yield dig(status, "sync")
    asked = dig(status, "operationState", "operation", "sync")
    if not dig(asked, "dryRun"):
        # Self-healing syncs only some resources, and never to another revision.
        is_by_hand = dig(asked, "resources") and not dig(
            status, "operationState", "operation", "initiatedBy", "automated"
        )
        yield from () if is_by_hand else (dig(status, "operationState", "syncResult"), asked)
    yield from listed_at(status, "history")[-1:]


def _is_compared_too_early(item: Object) -> bool:
    """Argo CD starts an automated sync before it stores the comparison that led to it."""
    operation, compared = (
        dig(item, "status", "operationState"),
        str(dig(item, "status", "reconciledAt") or ""),
    )
    if not compared or not dig(operation, "operation", "initiatedBy", "automated"):
        return False
    if compared != (started := str(dig(operation, "startedAt") or "")):
        return compared < started
    # The times have whole seconds.
    return not has_compared_spec(item)


def has_compared_spec(item: Object) -> bool:
    """Whether Argo CD's last comparison is of the revisions that the spec names now."""
    then, now = argo_sources({"spec": dig(item, "status", "sync", "comparedTo")}), argo_sources(item)
    return [each.get("targetRevision") for each in then] == [each.get("targetRevision") for each in now]


def _in_source(item: Object, position: int, address: ChartAddress, deployed: str) -> FoundChart:
    source = argo_sources(item)[position]
    at = ("sources", position) if listed_at(item, "spec", "sources") else ("source",)
    chart = ChartSource(
        address=address,
        version=str(source.get("targetRevision") or ""),
        is_tag=str(source.get("repoURL")).startswith("oci://"),
        at=("spec", *at, "targetRevision"),
        beside=tuple((key, source[key]) for key in _NAMES_A_CHART if source.get(key)),
        holder=key_of(item, "Application"),
        manager=manager_of(item),
        position=position,
    )
    return FoundChart(chart, deployed or chart.version, alias=str(dig(source, "helm", "releaseName") or ""))


def _in_folder(item: Object, position: int, files: Files) -> Iterator[tuple[str, ChartSource]]:
    build = application_build(item, position, {"": files})
    if build.tool == "helm":
        return dependencies(files, join("", str(argo_sources(item)[position]["path"])))
    return helm_charts(files, build) if build.needs_helm else iter(())
