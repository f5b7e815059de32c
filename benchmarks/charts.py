"""What a poll costs that finds nothing new for 500 charts from 50 repositories."""

import asyncio
import contextlib
import json
from collections import Counter

from benchmarks.rig import Rig, cpu_seconds, for_each, logged, memory, rigged
from tests.support.charts import IndexRepository, index_repository, templates, workload
from tests.support.scene import closed
from updater.sandbox.application import application_manifest
from updater.sandbox.argocd import APPLICATIONS, NAMESPACE
from updater.sandbox.charts import package_chart
from updater.sandbox.definitions import define, definition
from updater.sandbox.namespace import NAMESPACES, UpdaterProcess
from updater.sandbox.processes import until

_CHARTS, _REPOSITORIES = 500, 50
_INTERVAL, _POLLS = 20, 3
_QUIET_CPU_SECONDS = 0.05


async def measure() -> dict[str, str]:
    """One chart in each repository has a newer version, which was rendered once and waits for its window."""
    async with rigged() as rig, contextlib.AsyncExitStack() as stack:
        indexes = [await stack.enter_async_context(index_repository()) for _ in range(_REPOSITORIES)]
        define(rig.box.cluster, definition(APPLICATIONS))
        await rig.api.create(NAMESPACES, None, {"metadata": {"name": NAMESPACE}})
        image = rig.release("web", "1.0.0")
        await for_each(range(_CHARTS), lambda number: _add(rig, indexes, number, str(image)), at_once=2)
        hosts = [rig.box.registry.host, *(each.host for each in indexes)]
        run = rig.run(
            f"{_INTERVAL}s",
            policy={
                "select": {"charts": ["*"]},
                "verify": [{"unsigned": {}}],
                "verifyImages": [{"unsigned": {}}],
                "maintenance": closed(),
            },
            registries=[{"host": each, "plainHttp": True} for each in hosts],
        )
        await logged(run, "MaintenanceNotTriggered", _CHARTS)
        if len(waiting := run.records(pending="Updated")) != _REPOSITORIES:
            raise RuntimeError(json.dumps((waiting or run.records(event="decision"))[0]))
        await _until_a_poll_has_ended(run, indexes)
        for each in indexes:
            each.seen.clear()
        own, in_helm, records = cpu_seconds(run), _cpu_of_children(run), len(run.records())
        for _ in range(_POLLS):
            await _until_a_poll_has_ended(run, indexes)
        requests = Counter("If-None-Match" in one.headers for each in indexes for one in each.seen)
        return {
            "Conditional requests, per poll and repository": f"{requests[True] / _POLLS / _REPOSITORIES:g}",
            "Other requests to the repositories": str(requests[False]),
            "Helm's CPU in the first pass, s": f"{in_helm:.1f}",
            "Helm's CPU in the polls, s": f"{_cpu_of_children(run) - in_helm:z.2f}",
            "The updater's CPU for a poll, s": f"{(cpu_seconds(run) - own) / _POLLS:.2f}",
            "New records": str(len(run.records()) - records),
            "Peak resident memory, MiB": f"{memory(run):.1f}",
        }


async def _add(rig: Rig, indexes: list[IndexRepository], number: int, image: str) -> None:
    name, index = f"chart-{number}", indexes[number % _REPOSITORIES]
    for version in ("1.0.0", "1.1.0") if number < _REPOSITORIES else ("1.0.0",):
        archive = await asyncio.to_thread(package_chart, name, version, templates(web=workload(name, image)))
        index.add(name, version, archive)
    source = {"chart": name, "targetRevision": "1.0.0"}
    await rig.api.create(
        APPLICATIONS, NAMESPACE, application_manifest(name, index.url, source, rig.namespace)
    )


def _cpu_of_children(run: UpdaterProcess) -> float:
    return cpu_seconds(run, with_children=True) - cpu_seconds(run)


async def _until_a_poll_has_ended(run: UpdaterProcess, indexes: list[IndexRepository]) -> None:
    before = [len(each.seen) for each in indexes]
    await until(
        lambda: all(len(each.seen) > count for each, count in zip(indexes, before, strict=True)), "a poll"
    )
    while True:
        used = cpu_seconds(run)
        await asyncio.sleep(2)
        if cpu_seconds(run) - used < _QUIET_CPU_SECONDS:
            return
