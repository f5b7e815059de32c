"""A release for a whole fleet, against the floor of one bare patch for each workload; then the idle cost."""

import asyncio
import secrets
import sys
import time
from collections import Counter, defaultdict
from typing import NamedTuple

from aiohttp import web

from benchmarks.rig import Rig, cpu_seconds, for_each, memory, rigged, seconds_until, spread, summary
from tests.support.keyless import IDENTITY, ISSUER, Sigstore
from tests.support.proxy import proxy
from updater.ledger.ledger import Ledger
from updater.sandbox.namespace import UpdaterProcess
from updater.sandbox.processes import environment, free_port, until
from updater.sandbox.processes import run as run_program

_TAGS = [f"1.{minor}.0" for minor in range(10)]
_MEAN_INTERVAL = 285
_DEBOUNCE_SECONDS = 5
_SHORT_INTERVAL = 20
_POLLS = 3
_COMMAND_RUNS = 5
_WRITES = {"POST", "PUT", "PATCH", "DELETE"}


class Fleet(NamedTuple):
    workloads: int
    repositories: int
    policies: int
    """Each has a namespace."""
    also_with_features: bool = False


async def measure(fleet: Fleet, rounds: int, *, idle: bool = True) -> dict[str, str]:
    # Each container has a name of its own, so that no two workloads are alike.
    names = [f"app-{number}" for number in range(fleet.workloads)]
    taken: dict[str, list[float]] = defaultdict(list)
    async with rigged() as rig:
        rig.repositories = fleet.repositories
        await rig.add_teams(fleet.policies)
        await rig.publish_all(_TAGS)
        await for_each(range(len(names)), lambda number: rig.add_deployment(number, "0.9.0", names[number]))
        for number in range(1, rounds + 1):
            server = rig.box.cluster.api_server
            started, before_floor = time.monotonic(), cpu_seconds(server)
            await rig.set_images(names, _TAGS[0])
            floor, floor_cpu = time.monotonic() - started, cpu_seconds(server) - before_floor
            rig.front.seen.clear()
            requests, before_run = rig.api_requests(), cpu_seconds(server)
            run = rig.run()
            seconds = await seconds_until(run, "Updated", len(names))
            taken["Floor, s"].append(floor)
            taken["Until all are updated, s"].append(seconds)
            taken["Over the floor"].append(seconds / floor)
            taken["The API server's CPU for the floor, s"].append(floor_cpu)
            taken["The API server's CPU until the last patch, s"].append(cpu_seconds(server) - before_run)
            taken["The updater's CPU until the last patch, s"].append(cpu_seconds(run))
            taken["That over the API server's for the floor"].append(cpu_seconds(run) / floor_cpu)
            await _until_quiet(run)
            taken["The updater's CPU until it is quiet, s"].append(cpu_seconds(run))
            taken["The API server's CPU until then, s"].append(cpu_seconds(server) - before_run)
            requests = rig.api_requests() - requests
            taken["Writes of the ledger"].append(sum(requests[each, "configmaps"] for each in _WRITES))
            taken["Registry requests for the update, per repository"].append(_most_requests(rig))
            resting = await _idle(rig, run) if idle and number == rounds else {}
            taken["Peak resident memory, MiB"].append(memory(run))
            taken["The ledger's fullest ConfigMap, kB"].append(await _fullest_config_map(rig) / 1000)
            await rig.stop(run, keep_ledger=number == rounds)
        commands = {f"updater {each}, s": _time_command(rig, each) for each in ("status", "--help")}
        figures = summary(taken) | resting | commands | await _restart(rig, len(names))
        return figures | (await _with_features(rig, names) if fleet.also_with_features else {})


def _most_requests(rig: Rig) -> int:
    return max(Counter(each.path.split("/")[3] for each in rig.front.seen).values(), default=0)


async def _fullest_config_map(rig: Rig) -> int:
    await (ledger := Ledger(rig.api, rig.namespace, "updater", read_only=True)).refresh()
    return max(each.size for each in (*ledger.workloads.shards, *ledger.releases.shards))


async def _until_quiet(run: UpdaterProcess) -> None:
    """Events and the last decisions follow the patches."""
    while True:
        before = cpu_seconds(run)
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        if cpu_seconds(run) - before < _DEBOUNCE_SECONDS / 100:
            return


async def _idle(rig: Rig, run: UpdaterProcess) -> dict[str, str]:
    """Polls come every 270 to 300 seconds. This starts 15 to 250 seconds into the run, and so holds exactly one."""
    rig.front.seen.clear()
    before, used = rig.api_requests(), cpu_seconds(run)
    await asyncio.sleep(_MEAN_INTERVAL)
    requests = (rig.api_requests() - before).items()
    return {
        "Idle CPU, millicores": f"{(cpu_seconds(run) - used) / _MEAN_INTERVAL * 1000:.1f}",
        "Registry requests per idle poll, per repository": str(_most_requests(rig)),
        "Writes to the API server while idle": str(
            sum(count for (verb, _), count in requests if verb in _WRITES)
        ),
    }


def _time_command(rig: Rig, argument: str) -> str:
    times, variables = [], environment(rig.directory, KUBECONFIG=str(rig.kubeconfig))
    for _ in range(_COMMAND_RUNS):
        started = time.monotonic()
        run_program([sys.executable, "-m", "updater", argument], variables)
        times.append(time.monotonic() - started)
    return spread(times, 2)


async def _restart(rig: Rig, workloads: int) -> dict[str, str]:
    """With the ledger of the last round, and nothing to update."""
    run = rig.run(interval=f"{_SHORT_INTERVAL}s")
    await seconds_until(run, "NoNewVersion", workloads)
    first_pass, used = cpu_seconds(run), []
    for _ in range(_POLLS + 2):
        await rig.until_next_poll()
        used.append(cpu_seconds(run))
    peak = memory(run)
    await rig.stop(run)
    return {
        "CPU for the first pass after a restart, s": f"{first_pass:.1f}",
        "CPU for a poll, s": f"{(used[-1] - used[1]) / _POLLS:.2f}",
        "Peak resident memory after a restart, MiB": f"{peak:.1f}",
    }


async def _with_features(rig: Rig, names: list[str]) -> dict[str, str]:
    """One more release, with keyless signatures, notifications, webhooks and teamStatus on."""
    sigstore, root = Sigstore(), rig.directory / "root.json"
    sigstore.write_root(root)
    for number in range(rig.repositories):
        image = await rig.publish(number, "1.10.0", signed=False)
        await asyncio.to_thread(sigstore.sign, rig.box.registry, image)
    (rig.directory / "token").write_text(secrets.token_hex())

    async def accept(_request: web.Request) -> web.Response:
        return web.Response()

    async with proxy("", accept) as receiver:
        run = rig.run(
            policy={
                "verify": [{"keyless": {"issuer": ISSUER, "identity": IDENTITY, "trustedRoot": str(root)}}]
            },
            notifications=[{"url": f"json://{receiver.host}", "outcomes": ["Updated"]}],
            server={"listen": f"127.0.0.1:{free_port()}", "hookTokenFile": "token"},
            teamStatus=True,
        )
        await seconds_until(run, "Updated", len(names))
        await _until_quiet(run)
        await until(lambda: receiver.seen, "a notification")
        return {"Peak resident memory with the features on, MiB": f"{memory(run):.1f}"}
