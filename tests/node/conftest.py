import json
import os
import subprocess
from datetime import datetime
from pathlib import Path

import pytest

from deploy.render import CHART
from tests.node.node import push_app, real_node
from tests.support.scene import ALWAYS, Scene, tagged
from updater.sandbox.processes import environment, run, until
from updater.sandbox.programs import program

PROBE = {"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2}}
# A workload chooses its policy with the label `policy`.
ROLLOUTS = {
    "default": {},
    "impatient": {"timeout": "20s", "soak": "10s"},
    "canary": {"canary": {}, "soak": "10s"},
    "backup": {"before": [{"name": "backup", "job": {"cronJob": "{name}-backup"}}]},
    "migrate": {"before": [{"name": "migrate", "job": {"cronJob": "{name}-migrate", "useRelease": True}}]},
    "long-soak": {"timeout": "10s", "soak": "10m"},
}
TIMES = []


def install(box):
    common = {"maintenance": ALWAYS, "verify": [{"cosign": {"keyFile": "cosign.pub"}}]}
    policies = [
        common
        | {"name": name, "select": {"labels": f"policy={name}"}, "source": {"registry": {}}, "rollout": each}
        for name, each in ROLLOUTS.items()
    ]
    policies.append(
        common | {"name": "digest", "select": {"labels": "policy=digest"}, "source": {"digest": {}}}
    )
    registries = [{"host": box.registry.host, "plainHttp": True}]
    values = {
        "image": {"repository": f"{box.registry.host}/updater", "tag": "test"},
        "files": {"cosign.pub": box.signer.public_key.read_text()},
        "config": {"version": 1, "interval": "5s", "registries": registries, "policies": policies},
    }
    (box.directory / "values.json").write_text(json.dumps(values))
    target = [
        f"--kubeconfig={box.cluster.kubeconfig}",
        "--namespace=updater",
        "--create-namespace",
        "--wait",
        "--timeout=2m",
    ]
    command = [program("helm"), "install", "updater", CHART, f"--values={box.directory}/values.json", *target]
    run(command, environment(box.directory))


@pytest.fixture(scope="session")
def node():
    if "NODE_DIRECTORY" not in os.environ:
        pytest.exit("run `make test-node`")
    with real_node() as (box, kubelet):
        install(box)
        yield box, kubelet


class NodeScene(Scene):
    """The updater is the chart's pod, and the workloads' containers really run."""

    def release(self, name, tag, *arguments, **options):
        image = push_app(self.box.registry, f"{self.namespace}/{name}", tag, *arguments, **options)
        return self.box.signer.sign(image)

    async def serving(self, kind, policy, *, tag="1.0.0", container=PROBE, sidecars=(), pod=None, **spec):
        """A healthy workload `web`, with three replicas unless told otherwise. Returns its image."""
        image = self.release("web", tag, "serve")
        containers = [{"name": "app", "image": tagged(image)} | container, *sidecars]
        await self.deploy(
            kind, "web", "", pod={"containers": containers} | (pod or {}), **{"replicas": 3} | spec
        )
        await self.settled(kind, "web")
        if policy:
            self.select(kind, policy)
        return image

    def select(self, kind, policy):
        self.kubectl("label", f"{kind}/web", f"policy={policy}")

    def records(self, outcome):
        logs = sorted(Path("/var/log/pods").glob("updater_*/updater/*.log"))
        lines = [line.split(" ", 3) for each in logs for line in each.read_text().split("\n")[:-1]]
        entries = [json.loads(text) for _, stream, _, text in lines if stream == "stdout"]
        return [
            each
            for each in entries
            if each.get("namespace") == self.namespace and each.get("outcome") == outcome
        ]

    async def says(self, outcome, seconds=120, **fields):
        def find():
            return next((each for each in self.records(outcome) if fields.items() <= each.items()), None)

        return await until(find, f"{outcome} with {fields}", seconds)

    def measure(self, what, start, record):
        seconds = (
            datetime.fromisoformat(record["timestamp"]) - datetime.fromisoformat(start)
        ).total_seconds()
        TIMES.append(f"{seconds:5.1f} s  {what}")
        return seconds


@pytest.fixture
async def scene(node):
    async with NodeScene.open(node[0]) as opened:
        yield opened
        # pytest shows these only after a failure.
        print(opened.kubectl("get", "pods", "-o", "jsonpath={range .items[*]}{.status}{'\\n'}{end}"))  # noqa: T201
        subprocess.run(
            f"grep -h {opened.namespace} /var/log/pods/updater_*/updater/*.log", shell=True, check=False
        )
        await opened.clear()


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("times to rollback")
    for line in TIMES:
        terminalreporter.write_line(line)
