"""Releases and replaced workloads, far faster than in life, to see whether memory levels off."""

import asyncio
import time
from pathlib import Path

from benchmarks.rig import REPOSITORIES, for_each, memory, rigged
from updater.kube.kinds import KINDS

_WORKLOADS = 500
_SECONDS = 360
_REPLACED_EACH_SECOND = 3
_POLL_SECONDS = 5


async def measure(plot: Path) -> dict[str, str]:
    """With the real controllers, so that each rollout ends."""
    samples = []
    async with rigged(controllers=True) as rig:
        await for_each(range(REPOSITORIES), lambda number: rig.publish(number, "1.0.0"), at_once=2)
        await for_each(range(_WORKLOADS), lambda number: rig.add_deployment(number, "1.0.0"))
        started, run = time.monotonic(), rig.run(interval=f"{_POLL_SECONDS}s")
        for second in range(1, _SECONDS + 1):
            await rig.publish(second, f"1.{second}.0")
            for oldest in range((second - 1) * _REPLACED_EACH_SECOND, second * _REPLACED_EACH_SECOND):
                await rig.api.delete(KINDS["Deployment"].resource, rig.namespace, f"web-{oldest}", {})
                await rig.add_deployment(oldest + _WORKLOADS, "1.0.0")
            await asyncio.sleep(started + second - time.monotonic())
            samples.append((time.monotonic() - started, memory(run, "VmRSS")))
        figures = {
            "Seconds": f"{samples[-1][0]:.0f}",
            "Rollouts finished": str(len(run.records("RolledOut"))),
        }
    _draw(samples, plot)
    sixths = [samples[len(samples) * sixth // 6 - 1][1] for sixth in range(1, 7)]
    return figures | {"Resident memory after each sixth, MiB": ", ".join(f"{each:.1f}" for each in sixths)}


def _draw(samples: list[tuple[float, float]], path: Path) -> None:
    def place(seconds: float, mib: float) -> tuple[int, int]:
        return round(60 + seconds / samples[-1][0] * 560), round(240 - mib * 1.6)

    parts = [
        '<rect width="640" height="270" fill="white"/>',
        '<text x="60" y="20">Resident memory under churn</text>',
    ]
    for mib in range(0, 129, 32):
        y = place(0, mib)[1]
        parts += [
            f'<path d="M60 {y}H620" stroke="#ddd"/>',
            f'<text x="54" y="{y + 4}" text-anchor="end">{mib} MiB</text>',
        ]
    for seconds in range(0, int(samples[-1][0]) + 1, 60):
        parts.append(
            f'<text x="{place(seconds, 0)[0]}" y="258" text-anchor="middle">{seconds // 60} min</text>'
        )
    points = " ".join("{},{}".format(*place(*each)) for each in samples[::3])
    parts.append(f'<polyline points="{points}" fill="none" stroke="#1f6feb" stroke-width="2"/>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 270" font-family="sans-serif" font-size="12">'
    path.write_text("\n".join([head, *parts, "</svg>\n"]))
