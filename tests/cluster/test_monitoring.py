import json
import re

import aiohttp
import pytest
import yaml

from deploy.render import CHART
from tests.support.probes import probe, sample_names
from tests.support.scene import closed
from updater.sandbox.processes import Child, free_port, until
from updater.sandbox.programs import program

ALERTS, DASHBOARD = CHART / "files" / "alerts.yaml", CHART / "files" / "dashboard.json"


@pytest.fixture
async def watched(scene):
    """The address of a daemon that has one update waiting, and one that it doesn't trust."""
    for name in ("web", "db"):
        await scene.running("Deployment", name)
        scene.release(name, "1.1.0", signed=name == "web")
    scene.configure(maintenance=closed())
    address = f"127.0.0.1:{free_port()}"
    daemon = scene.daemon("--listen", address)
    await until(lambda: len(daemon.records()) == 2)
    return address


async def test_each_metric_in_the_alerts_and_the_dashboard_exists(scene, watched):
    used = set(re.findall(r"updater_[a-z_]+", ALERTS.read_text() + DASHBOARD.read_text()))

    await scene.ledger_says(lambda state: state.entry.offered)
    await scene.command("pause", f"--updater-namespace={scene.namespace}")
    await scene.runs[0].says("Paused")

    assert used <= await sample_names(watched)


async def test_prometheus_raises_the_right_alert_and_fills_each_panel(scene, watched):
    config, address = scene.directory / "prometheus.yaml", f"127.0.0.1:{free_port()}"
    scrape = {"job_name": "updater", "static_configs": [{"targets": [watched]}]}
    every = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config.write_text(json.dumps({"global": every, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
    flags = [
        f"--config.file={config}",
        f"--web.listen-address={address}",
        f"--storage.tsdb.path={scene.directory}/data",
    ]
    scene.runs.append(Child([program("prometheus"), *flags], scene.directory / "prometheus.log", {}))

    async def query(expression):
        if await probe(address, "/-/ready") != 200:
            return []
        async with aiohttp.request(
            "GET", f"http://{address}/api/v1/query", params={"query": expression}
        ) as answer:
            return (await answer.json())["data"]["result"]

    async def raises_the_one_alert():
        return [each["metric"]["alertname"] for each in await query("ALERTS")] == ["UpdaterImageNotTrusted"]

    await until(raises_the_one_alert)
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        expression = panel["targets"][0]["expr"].replace("$job", "updater")
        await until(lambda expression=expression: query(expression), panel["title"])


def test_each_alert_names_its_section_of_the_runbook():
    runbook = (CHART.parents[1] / "docs" / "operations.md").read_text()
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    assert {each["annotations"]["runbook"] for each in rules} == {
        f"docs/operations.md#{name.lower()}"
        for name in re.findall(r"^### (Updater\w+)$", runbook, re.MULTILINE)
    }
