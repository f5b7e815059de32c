"""Runs the benchmarks that are named, or all, and prints their figures."""

import argparse
import asyncio
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks import applications, argocd, charts, churn, fleet, git, hooks, rollouts, single, teams

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument(
    "names",
    nargs="*",
    metavar="NAME",
    help="1000, 10000, 50000, git, git-growth, argocd, applications, charts, rollouts, "
    "rollouts-in-one, teams, verify, tags, hooks, churn or observe",
)
parser.add_argument("--rounds", type=int, default=3, help="how often the floor and the updater alternate")
parser.add_argument("--no-idle", action="store_true", help="leave out the five idle minutes")
options = parser.parse_args()

FLEETS = {
    "1000": fleet.Fleet(1000, repositories=50, policies=10, also_with_features=True),
    "10000": fleet.Fleet(10_000, repositories=500, policies=100, also_with_features=True),
    "50000": fleet.Fleet(50_000, repositories=500, policies=100),
}
BENCHMARKS = {
    **{
        name: partial(fleet.measure, each, options.rounds, idle=not options.no_idle)
        for name, each in FLEETS.items()
    },
    "git": lambda: git.measure(options.rounds),
    "git-growth": lambda: git.growth(options.rounds),
    "argocd": lambda: argocd.measure(options.rounds),
    "applications": lambda: applications.measure(options.rounds),
    "charts": charts.measure,
    "rollouts": partial(rollouts.measure, namespaces=50),
    "rollouts-in-one": partial(rollouts.measure, namespaces=1),
    "teams": teams.measure,
    "verify": single.verification,
    "tags": single.many_tags,
    "hooks": hooks.latency,
    "churn": lambda: churn.measure(Path(__file__).parent.parent / "docs" / "churn.svg"),
}

if unknown := set(options.names) - {*BENCHMARKS, "observe"}:
    parser.error(f"there is no benchmark {min(unknown)}")
for name in options.names or [*BENCHMARKS, "observe"]:
    print(f"\n{name}", flush=True)
    if name == "observe":
        subprocess.run([sys.executable, "-m", "benchmarks.observe"], check=True)
        continue
    for figure, value in asyncio.run(BENCHMARKS[name]()).items():
        print(f"  {figure}: {value}", flush=True)
