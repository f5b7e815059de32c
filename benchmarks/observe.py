"""`updater observe` against the real `oc observe`: one pass over ConfigMaps on a throwaway cluster.

Run it as `python -m benchmarks.observe`. The contenders take turns, so that a busy spell hits them all.
"""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter

from updater.sandbox.processes import environment
from updater.sandbox.programs import program
from updater.sandbox.sandbox import sandbox

_PASS = ["observe", "configmaps", "--once", "--listen-addr="]
_SCRIPTS = {"50 ms": ["sh", "-c", "exec sleep 0.05"], "no time": ["true"]}


def _measure(command: list[str | Path], env: Mapping[str, str], objects: int) -> tuple[float, float]:
    """Seconds in all, and from `Sync started` to `Sync ended`."""
    started = perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:  # noqa: S603 - ours and oc
        lines = [(perf_counter(), line) for line in run.stdout or () if line.strip()]
    whole = perf_counter() - started
    if run.returncode or len(lines) != objects + 2:
        sys.exit(f"{command} didn't run once for each object: {[line for _, line in lines[-3:]]}")
    return whole, lines[-1][0] - lines[0][0]


def _cells(seconds: list[float], of_oc: list[float]) -> str:
    median = statistics.median(seconds)
    return (
        f"{median:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}) | {statistics.median(of_oc) / median:.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=400)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ours: list[str | Path] = [sys.executable, "-m", "updater", *_PASS]
    contenders = {"oc": [program("oc"), *_PASS], "1 worker": ours, "8 workers": [*ours, "--workers=8"]}
    times: dict[tuple[str, str], list[tuple[float, float]]] = {}
    with sandbox(controllers=False) as box:
        items = [
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"c{number}"}}
            for number in range(options.objects)
        ]
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        box.cluster.kubectl("create", "--validate=false", "-f", "-", stdin=listing)
        env = environment(box.directory, KUBECONFIG=str(box.cluster.kubeconfig))
        for command in contenders.values():
            # Fills oc's discovery cache and the page cache.
            _measure(command, env, options.objects)
        for _ in range(options.rounds):
            for script, words in _SCRIPTS.items():
                for name, command in contenders.items():
                    taken = _measure([*command, "--", *words], env, options.objects)
                    times.setdefault((script, name), []).append(taken)
    table = [
        f"{options.objects} objects; median of {options.rounds} rounds (least to most)\n",
        "| Script takes | Run by | Whole command | Times oc's speed | Without start-up | Times oc's speed |",
        "|---|---|---|---|---|---|",
    ]
    for (script, name), rounds in times.items():
        cells = [
            _cells([each[part] for each in rounds], [each[part] for each in times[script, "oc"]])
            for part in (0, 1)
        ]
        table.append(f"| {script} | {name} | {' | '.join(cells)} |")
    sys.stdout.write("\n".join(table) + "\n")


if __name__ == "__main__":
    main()
