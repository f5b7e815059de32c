"""What a thousand UpdatePolicies cost: the same fleet and release without them, and with one for each workload."""

import asyncio
import time

from benchmarks.rig import Rig, cpu_seconds, for_each, logged, memory, rigged, seconds_until, time_of
from tests.support.update_policies import EVERYTHING, manifest, serve
from updater.kube.resources import UPDATE_POLICIES
from updater.sandbox.namespace import UpdaterProcess

_WORKLOADS, _NAMESPACES = 1000, 50
_IDLE_SECONDS = 60
_DELEGATING = {"delegate": EVERYTHING}


async def measure() -> dict[str, str]:
    async with rigged() as rig:
        serve(rig.box.cluster)
        await rig.add_teams(_NAMESPACES)
        await rig.publish_all(["1.0.0", "1.1.0"])
        await for_each(range(_WORKLOADS), lambda number: rig.add_deployment(number, "1.0.0"))
        run, without = await _update(rig)
        await rig.stop(run)
        await rig.set_images(["app"] * _WORKLOADS, "1.0.0")
        await for_each(range(_WORKLOADS), lambda number: _add_policy(rig, number))
        run, with_them = await _update(rig)
        figures = {
            f"{name}, without and with them": f"{without[name]:.1f}, {each:.1f}"
            for name, each in with_them.items()
        }
        figures |= await _idle(rig, run) | await _change_one(rig, run)
        await rig.stop(run)
        return figures


async def _add_policy(rig: Rig, number: int) -> None:
    """No two are alike."""
    window = {"start": f"03:{number % 60:02}", "end": "05:00", "days": ["sat"], "timezone": "Europe/Berlin"}
    spec = {
        "source": {"registry": {"allow": "minor", "pattern": rf"1\.\d+\.\d+|x{number}"}},
        "maintenance": {"triggers": [{"always": {}}, {"window": window}]},
        "rollout": {
            "soak": f"{number + 1}s",
            "checks": [{"name": "smoke", "job": {"cronJob": "smoke", "optional": True}}],
        },
    }
    await rig.api.create(UPDATE_POLICIES, rig.namespace_of(number), manifest(f"web-{number}", **spec))


async def _update(rig: Rig) -> tuple[UpdaterProcess, dict[str, float]]:
    run = rig.run(interval="20s", policy=_DELEGATING)
    seconds = await seconds_until(run, "Updated", _WORKLOADS)
    await logged(run, "NoNewVersion", _WORKLOADS)
    for _ in range(2):
        await rig.until_next_poll()
    return run, {"Until all are updated, s": seconds, "Peak resident memory, MiB": memory(run)}


async def _idle(rig: Rig, run: UpdaterProcess) -> dict[str, str]:
    async def versions() -> set[str]:
        return {each["metadata"]["resourceVersion"] for each in await rig.api.items(UPDATE_POLICIES, None)}

    before, used = await versions(), cpu_seconds(run)
    await asyncio.sleep(_IDLE_SECONDS)
    return {
        "Statuses written in three idle polls": str(len(await versions() - before)),
        "CPU for those polls, s": f"{cpu_seconds(run) - used:.1f}",
    }


async def _change_one(rig: Rig, run: UpdaterProcess) -> dict[str, str]:
    known, started = len(run.records()), time.time()
    await rig.api.patch(
        UPDATE_POLICIES, rig.namespace_of(0), "web-0", {"spec": {"rollout": {"after": "nothing"}}}
    )
    held = await logged(run, "Held", 1)
    await rig.until_next_poll()
    return {
        "From a change to its workload's record, s": f"{time_of(held) - started:.2f}",
        "Workloads with a new record": str(len({each["name"] for each in run.records()[known:]})),
    }
