"""What the benchmarks share: a slow registry behind TLS, a fleet, and the meters on a process."""

import asyncio
import contextlib
import json
import os
import re
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TypeVar

import aiohttp

from tests.support.certificates import Authority
from tests.support.proxy import Proxy, proxy
from updater.kube.api import STRATEGIC
from updater.kube.kinds import KINDS
from updater.kube.resources import Object
from updater.model.image import ImageRef
from updater.sandbox.namespace import NAMESPACES, SandboxNamespace, UpdaterProcess, manifest
from updater.sandbox.processes import Child, free_port, until
from updater.sandbox.sandbox import sandbox

T = TypeVar("T")

REPOSITORIES = 50
_ROUND_TRIP = 0.02
_STARTED: dict[UpdaterProcess, float] = {}
_ENVIRONMENT = [
    {"name": f"SETTING_{number}", "value": f"the value of setting {number}"} for number in range(20)
]


class Rig(SandboxNamespace):
    front: Proxy
    repositories = REPOSITORIES
    teams: tuple[str, ...] = ()
    """Namespaces with a policy each. Without any, the workloads are in the updater's own."""

    async def add_teams(self, count: int) -> None:
        self.teams = tuple(f"team-{number}" for number in range(count))
        for name in self.teams:
            await self.api.create(NAMESPACES, None, {"metadata": {"name": name}})

    def namespace_of(self, number: int) -> str:
        """Each repository is used in many namespaces."""
        return self.teams[number // 7 % len(self.teams)] if self.teams else self.namespace

    def repository(self, number: int) -> str:
        return f"{self.front.host}/{self.namespace}/app-{number % self.repositories}"

    async def publish(self, number: int, tag: str, *, signed: bool = True) -> ImageRef:
        return await asyncio.to_thread(self.release, f"app-{number % self.repositories}", tag, signed=signed)

    async def publish_all(self, tags: Sequence[str]) -> None:
        """Only the last is signed, since no other is ever verified and signing takes long."""
        releases = [(number, tag) for number in range(self.repositories) for tag in tags]
        await for_each(releases, lambda each: self.publish(*each, signed=each[1] == tags[-1]), at_once=3)

    def deployment(self, number: int, tag: str, name: str = "app", replicas: int = 0) -> Object:
        container = {"name": name, "image": f"{self.repository(number)}:{tag}", "env": _ENVIRONMENT}
        body = manifest(
            "Deployment", f"web-{number}", "", {"containers": [container]}, {"replicas": replicas}
        )
        # A copy without shared parts, which YAML would write as aliases.
        return json.loads(json.dumps(body))

    async def add_deployment(self, number: int, tag: str, name: str = "app", replicas: int = 0) -> None:
        body = self.deployment(number, tag, name, replicas)
        await self.api.create(KINDS["Deployment"].resource, self.namespace_of(number), body)

    async def set_images(self, containers: Sequence[str], tag: str) -> None:
        """One bare patch for each workload."""
        login = self.api.login
        headers = {"Authorization": await login.authorization(), "Content-Type": STRATEGIC}

        async def patch(number: int) -> None:
            pod = {"containers": [{"name": containers[number], "image": f"{self.repository(number)}:{tag}"}]}
            path = KINDS["Deployment"].resource.path(self.namespace_of(number), f"web-{number}")
            async with session.patch(
                path, json={"spec": {"template": {"spec": pod}}}, ssl=login.tls
            ) as answer:
                await answer.read()

        async with aiohttp.ClientSession(login.server, headers=headers, raise_for_status=True) as session:
            await for_each(range(len(containers)), patch)

    def run(
        self, interval: str = "5m", rollout: Object | None = None, policy: Object | None = None, **top: object
    ) -> UpdaterProcess:
        policy = {
            "source": {"registry": {}},
            "maintenance": {"triggers": [{"always": {}}]},
            "verify": [{"cosign": {"keyFile": str(self.box.signer.public_key)}}],
            "rollout": {"maxConcurrent": "unlimited"} | (rollout or {}),
        } | (policy or {})
        policies = [
            {"name": each, "select": {"namespaces": [each]}} | policy
            for each in self.teams or [self.namespace]
        ]
        registries = [{"host": self.front.host, "caFile": "ca.pem"}]
        self.config.write_text(
            json.dumps(
                {"version": 1, "registries": registries, "interval": interval, "policies": policies} | top
            )
        )
        as_the_chart_does = ["--leader-elect", f"--listen=127.0.0.1:{free_port()}"]
        started, run = time.time(), self.start("run", "--config", self.config, *as_the_chart_does)
        _STARTED[run] = started
        return run

    async def stop(self, run: UpdaterProcess, *, keep_ledger: bool = False) -> None:
        run.process.terminate()
        await run.exit_status()
        if not keep_ledger:
            self.kubectl("delete", "--raw", f"/api/v1/namespaces/{self.namespace}/configmaps")

    async def until_next_poll(self) -> None:
        """Returns when the registry is asked again after a silence."""
        while self.front.seen:
            self.front.seen.clear()
            await asyncio.sleep(2)
        await until(lambda: self.front.seen, "a poll")

    def api_requests(self) -> Counter[tuple[str, str]]:
        """By verb and resource, as the API server counts them."""
        counted = r'^apiserver_request_total.*,resource="(configmaps|events|deployments|pods)".*verb="(\w+)".* (\S+)$'
        counts: Counter[tuple[str, str]] = Counter()
        for resource, verb, count in re.findall(
            counted, self.kubectl("get", "--raw", "/metrics"), re.MULTILINE
        ):
            counts[verb, resource] += int(float(count))
        return counts


@contextlib.asynccontextmanager
async def rigged(*, controllers: bool = False) -> AsyncIterator[Rig]:
    async def delay(_request: object) -> None:
        await asyncio.sleep(_ROUND_TRIP)

    with sandbox(controllers=controllers) as box:
        async with Rig.open(box, "fleet") as rig:
            authority = Authority()
            (rig.directory / "ca.pem").write_text(authority.pem)
            async with proxy(
                f"http://{box.registry.host}", delay, tls=authority.server(rig.directory)
            ) as rig.front:
                yield rig


async def for_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int = 16) -> None:
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(worker() for _ in range(at_once)))


def memory(run: UpdaterProcess, measure: str = "VmHWM") -> float:
    """MiB: the peak, or another line of the process's status."""
    lines = Path(f"/proc/{run.process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(measure))


def cpu_seconds(run: Child, *, with_children: bool = False) -> float:
    fields = Path(f"/proc/{run.process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if with_children else 13])) / os.sysconf("SC_CLK_TCK")


async def logged(run: UpdaterProcess, outcome: str, count: int) -> dict[str, str]:
    """The record that completes the count. Only new bytes are read, so that waiting costs the run no CPU."""
    mark = f'"outcome": "{outcome}"'
    with run.log.open() as log:
        unfinished = ""
        while run.process.poll() is None:
            *lines, unfinished = (unfinished + log.read()).split("\n")
            found = [line for line in lines if mark in line]
            if len(found) >= count:
                return json.loads(found[count - 1])
            count -= len(found)
            await asyncio.sleep(0.25)
    raise RuntimeError(run.errors.read_text())


def time_of(record: dict[str, str]) -> float:
    return datetime.fromisoformat(record["timestamp"]).timestamp()


async def seconds_until(run: UpdaterProcess, outcome: str, count: int) -> float:
    """From the start of the process."""
    return time_of(await logged(run, outcome, count)) - _STARTED[run]


def summary(taken: dict[str, list[float]]) -> dict[str, str]:
    return {name: spread(values, 2 if "over" in name.lower() else 1) for name, values in taken.items()}


def spread(values: list[float], digits: int = 1) -> str:
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
