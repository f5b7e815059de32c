"""`rollout.checks`, against a real Prometheus."""

import pytest
from aiohttp import web

from tests.cluster.test_custom_kinds import READY, cache, configure
from tests.cluster.test_verdicts import NO_POLL, is_soaking
from tests.support.custom_kinds import CACHE
from tests.support.prometheus import prometheus
from tests.support.proxy import never
from updater.kube.cluster import Cluster
from updater.sandbox.processes import until

ERRORS = 'errors{namespace="{namespace}",pod=~"{pods}"}'


@pytest.fixture
async def server(scene):
    async with prometheus(scene.directory) as running:
        yield running


def checks(server, query=ERRORS, connection=None, **fields):
    source = {"url": server.url, "query": query} | (connection or {})
    return {"checks": [{"name": "errors", "prometheus": source, "max": 0.5, "every": "1s"} | fields]}


async def unavailable(request):
    return web.Response(status=503)


@pytest.mark.parametrize(("errors", "outcome"), [(0.25, "RolledOut"), (7.5, "RolledBack")])
async def test_a_canary_is_judged_by_its_own_pods_metrics(scene, server, errors, outcome):
    old = await scene.running("Deployment", "web.v1", repository="web", replicas=1, pod={"hostname": "web"})
    [old_pod] = await scene.pods("Deployment", "web.v1")
    new = scene.release("web", "1.1.0")
    scene.configure(rollout={"canary": {}} | checks(server), top=NO_POLL)
    daemon = scene.daemon()

    async def export_until_judged():
        pods = [pod for name in await scene.names("Deployment") for pod in await pods_of(name)]
        values = {pod.name: 99 if pod.name == old_pod.name else errors for pod in pods}
        values |= {name.replace(".", "x"): 99 for name in values}
        lines = [
            f'errors{{namespace="{scene.namespace}",pod="{name}"}} {each}\n' for name, each in values.items()
        ]
        server.page = "".join(lines)
        return daemon.records(outcome)

    async def pods_of(name):
        workload = await Cluster(scene.api).workload("Deployment", scene.namespace, name)
        return await Cluster(scene.api).pods(workload) if workload else []

    await until(export_until_judged)

    assert await scene.image("Deployment", "web.v1") == (str(new) if outcome == "RolledOut" else old)
    for failed in daemon.records("RolloutFailed"):
        assert "check errors failed 2 times in a row: the value 7.5 is above max 0.5" in failed["reason"]
        assert f'errors{{namespace="{scene.namespace}",pod=~"(web[.]v1-canary-' in failed["reason"]


async def test_an_outage_keeps_the_slot_and_the_canary_until_prometheus_is_back(scene, server):
    for name in ("one", "two"):
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    server.front.hook = unavailable
    rollout = {"canary": {}, "timeout": "3s", "maxConcurrent": 1} | checks(server, "vector(0)")
    scene.configure(rollout=rollout, top=NO_POLL)
    daemon = scene.daemon()

    stalled = await daemon.says("RolloutStalled")
    await scene.ask("approve", f"deploy/{stalled['name']}")
    asked = len(server.front.seen)
    await until(lambda: len(server.front.seen) > asked + 1)
    assert "answered 503" in stalled["reason"]
    assert [each["outcome"] for each in daemon.records(event="action")] == ["CanaryStarted", "RolloutStalled"]

    server.front.hook = None
    await until(lambda: len(daemon.records("RolledOut")) == 2)


@pytest.mark.story
async def test_a_prometheus_that_hangs_does_not_keep_a_crash_from_being_seen(scene, server):
    await scene.running("StatefulSet", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h"} | checks(server, "vector(0)"), top=NO_POLL)
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking)
    server.front.hook, asked = lambda request: never(), len(server.front.seen)
    await until(lambda: len(server.front.seen) > asked)

    await scene.restart_container("web-0", "app", 1)

    await daemon.says("RolledBack")


@pytest.mark.story
async def test_a_query_that_is_rejected_is_reported_before_anything_is_written(scene, server):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    connection = {"headers": {"X-Api-Key": "s3cret"}}
    scene.configure(rollout=checks(server, "sum(errors", connection))

    run = await scene.once(status=1)

    assert "parse error" in run.records("CheckFailed")[0]["reason"]
    assert await scene.image("Deployment", "web") == old
    assert server.front.seen[0].headers["X-Api-Key"] == "s3cret"
    assert "s3cret" not in run.log.read_text()


@pytest.mark.parametrize(("query", "code"), [("vector(1)", "CheckBreached"), (ERRORS, "NoData")])
async def test_a_custom_kind_without_pods_is_checked_or_said_to_have_no_data(scene, server, query, code):
    main = await cache(scene)
    new = scene.release("cache", "1.1.0")
    configure(scene, CACHE | {"pods": "none={name}"}, rollout={"timeout": "4s"} | checks(server, query))
    daemon = scene.daemon()
    await main.takes(new)

    await main.report(READY)

    await daemon.says("RolloutStalled" if code == "NoData" else "RolloutFailed", reason_code=code)
    assert daemon.records("RolledOut") == []
