"""Releases and replaced workloads, far faster than in life, to see whether memory levels off."""

import asyncio
import time
from collections import Counter
from pathlib import Path

from benchmarks.plot import memory_plot
from benchmarks.rig import REPOSITORIES, Rig, for_each, memory, rigged
from updater.kube.kinds import KINDS

_QUIET_WORKLOADS = 500
# Few, so that each passes the number of digests that the ledger keeps of it.
_BUSY_REPOSITORIES = 5
# Enough to fill the registry client's caches, and to go on for a while after.
_STEPS = 7200
_SECONDS_A_STEP = 0.4
_CRASHES_EVERY = 23
_UNSIGNED_EVERY = 29
_COUNTED = ("Updated", "RolledOut", "RolledBack", "ImageNotTrusted", "CheckFailed")


async def measure(plot: Path) -> dict[str, str]:
    """With the real controllers, so that each rollout ends."""
    samples = []
    async with rigged(controllers=True) as rig:
        await _set_up(rig)
        run = rig.run(interval="1s", rollout={"soak": "0s", "timeout": "2s"})
        started = time.monotonic()
        for step in range(_STEPS):
            await asyncio.gather(asyncio.to_thread(_release, rig, step), _replace(rig, step))
            await asyncio.sleep(started + (step + 1) * _SECONDS_A_STEP - time.monotonic())
            # The kernel may take back the pages of files at any time, and that would hide a leak.
            samples.append((time.monotonic() - started, memory(run, "RssAnon")))
        outcomes = Counter(each["outcome"] for each in run.records())
    await asyncio.to_thread(plot.write_text, memory_plot("Anonymous memory under churn", samples))
    eighths = [samples[_STEPS * eighth // 8 - 1][1] for eighth in range(1, 9)]
    return {
        "Seconds": f"{samples[-1][0]:.0f}",
        "Records": ", ".join(f"{outcomes[name]} {name}" for name in _COUNTED),
        "Anonymous memory after each eighth, MiB": ", ".join(f"{each:.1f}" for each in eighths),
    }


async def _set_up(rig: Rig) -> None:
    await for_each(range(REPOSITORIES), lambda number: rig.publish(number, "1.0.0"), at_once=2)
    await for_each(range(_QUIET_WORKLOADS), lambda number: rig.add_deployment(number, "1.0.0"))
    for number in range(_BUSY_REPOSITORIES):
        image = f"{rig.front.host}/{rig.release(f'busy-{number}', '1.0.0').path}:1.0.0"
        for kind in ("Deployment", "StatefulSet"):
            await rig.deploy(kind, f"busy-{number}-{kind.lower()}", image, replicas=1)


def _release(rig: Rig, step: int) -> None:
    rig.release(
        f"busy-{step % _BUSY_REPOSITORIES}",
        f"1.0.{step // _BUSY_REPOSITORIES + 1}",
        signed=step % _UNSIGNED_EVERY != 0,
        fault=None if step % _CRASHES_EVERY else "CrashLoopBackOff",
    )


async def _replace(rig: Rig, oldest: int) -> None:
    await rig.api.delete(KINDS["Deployment"].resource, rig.namespace, f"web-{oldest}", {})
    await rig.add_deployment(oldest + _QUIET_WORKLOADS, "1.0.0")
