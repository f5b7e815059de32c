"""Reads a HelmRelease's charts, with the versions that Flux has deployed."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from updater.charts.found import JUDGED_KINDS, ChartsInGit, FoundChart
from updater.charts.in_git import dependencies
from updater.kube.kinds.kind import manager_of
from updater.kube.pods import condition
from updater.kube.resources import Object, dig, listed_at
from updater.manifests.deployers import source_of
from updater.manifests.files import join
from updater.manifests.owner import (
    CHART_SOURCES,
    GIT_REPOSITORIES,
    Reader,
    flux_branch,
    inventory_key,
    key_of,
)
from updater.model.chart import ChartAddress, ChartSource, is_same_version
from updater.model.image import DIGEST
from updater.model.workload import Key

_SOURCES = CHART_SOURCES | {GIT_REPOSITORIES.kind: GIT_REPOSITORIES}


async def read_source(item: Object, reader: Reader) -> Object | None:
    key = source_of("HelmRelease", item)
    return await reader.get(_SOURCES[key.kind], key.namespace, key.name) if key.kind in _SOURCES else None


async def helm_release_charts(item: Object, source: Object | None, git: ChartsInGit) -> list[FoundChart]:
    key, template = source_of("HelmRelease", item), dig(item, "spec", "chart", "spec")
    skip = ""
    if key.kind == GIT_REPOSITORIES.kind:
        folder = join("", str(dig(template, "chart")).lstrip("/"))
        find = partial(dependencies, folder=folder)
        found = await git.at(flux_branch(source)[:2], _commit(source), folder, find) if source else []
        if dig(template, "reconcileStrategy") != "Revision":
            skip = "without reconcileStrategy: Revision, Flux ignores a change to its chart's dependencies"
    elif key.kind == "OCIRepository" and source:
        found = [_in_oci_repository(item, source)]
    elif key.kind in CHART_SOURCES:
        found = [_in_template(item, source)]
        if source is None or key.kind == "HelmChart":
            skip = (
                f"its version is set in {key}; name the chart in spec.chart"
                if source
                else f"there is no {key}"
            )
    else:
        return []
    if dig(item, "spec", "suspend") is not True and dig(source, "spec", "suspend") is True:
        skip = f"{key} is suspended"
    if condition(item, "Ready").get("reason") == "AccessDenied" or not _attempted(item):
        skip = skip or "Flux has not installed it"
    return [each._replace(source=replace(each.source, skip=each.source.skip or skip)) for each in found]


def why_unfinished(item: Object, source: Object | None) -> str:
    installed, ready = str(dig(_installed(item), "chartVersion") or ""), condition(item, "Ready")
    is_from_git = source_of("HelmRelease", item).kind == GIT_REPOSITORIES.kind
    # The version of a chart from Git ends in its commit.
    if is_from_git and _commit(source)[:12] not in installed:
        return f"Flux has yet to install commit {_commit(source)[:12]}"
    is_behind = installed != _attempted(item) and not _is_remediated(item)
    is_pending = str(dig(_installed(item), "status")).startswith("pending")
    return "Flux is upgrading it" if is_behind or is_pending or ready.get("status") == "Unknown" else ""


def inventory(item: Object) -> list[Key] | None:
    """Its workloads. None before Flux 2.8, which lists none."""
    if dig(item, "status", "inventory") is None:
        return None
    keys = map(inventory_key, listed_at(item, "status", "inventory", "entries"))
    return [each for each in keys if each.kind in JUDGED_KINDS]


def _installed(item: Object) -> Any:
    return dig(item, "status", "history", "0")


def _attempted(item: Object) -> str:
    return str(dig(item, "status", "lastAttemptedRevision") or dig(_installed(item), "chartVersion") or "")


def _is_remediated(item: Object) -> bool:
    return condition(item, "Remediated").get("status") == "True" and _installed(item) is not None


def deployed_chart(item: Object) -> tuple[str, str]:
    """The version and the digest."""
    if _is_remediated(item):
        version, digest = dig(_installed(item), "chartVersion"), dig(_installed(item), "ociDigest")
    else:
        version, digest = _attempted(item), dig(item, "status", "lastAttemptedRevisionDigest")
    return str(version or ""), digest if DIGEST.fullmatch(str(digest)) else ""


def _commit(repository: Object | None) -> str:
    found = re.search(r"[0-9a-f]{40}$", str(dig(repository, "status", "artifact", "revision")))
    return found[0] if found else ""


def _in_template(item: Object, repository: Object | None) -> FoundChart:
    template = dig(item, "spec", "chart", "spec")
    name = str(
        dig(template, "chart") or dig(repository, "spec", "chart") or dig(item, "spec", "chartRef", "name")
    )
    chart = ChartSource(
        address=ChartAddress(str(dig(repository, "spec", "url") or ""), name),
        version=str(dig(template, "version") or ""),
        at=("spec", "chart", "spec", "version"),
        beside=(("chart", name),),
        holder=key_of(item, "HelmRelease"),
        manager=manager_of(item),
    )
    # With `valuesFiles`, Flux adds its HelmChart's generation to the version.
    deployed = (
        re.sub(r"\+\d+$", "", deployed_chart(item)[0])
        if dig(template, "valuesFiles")
        else deployed_chart(item)[0]
    )
    return FoundChart(chart, deployed or chart.version)


def _in_oci_repository(item: Object, repository: Object) -> FoundChart:
    folder, _, name = str(dig(repository, "spec", "url")).rstrip("/").rpartition("/")
    tag, semver, pinned = (
        str(dig(repository, "spec", "ref", key) or "") for key in ("tag", "semver", "digest")
    )
    chart = ChartSource(
        address=ChartAddress(folder, name),
        version=tag,
        digest=pinned,
        is_tag=True,
        at=("spec", "ref", "tag"),
        holder=key_of(repository, "OCIRepository"),
        manager=manager_of(repository),
        skip="its version is a range in ref.semver, so Flux chooses one; set ref.tag instead"
        if semver
        else "",
    )
    version, digest = deployed_chart(item)
    # Flux adds the start of the digest to the version.
    version = re.sub(r"[+_][0-9a-f]{12}$", "", version) or tag
    is_pinned = DIGEST.fullmatch(pinned) and (not tag or is_same_version(tag, version))
    return FoundChart(chart, version, digest or (pinned if is_pinned else ""))
