"""Many rollouts at once share their lists of pods, and hear of a change from a watch."""

import asyncio

import pytest
from aiohttp import web

from tests.support.in_process import controller_of
from tests.support.proxy import api_proxy
from tests.support.scene import tagged
from updater.kube.api import Api, ApiError
from updater.kube.cluster import Cluster
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.resources import PODS
from updater.sandbox.processes import until


def pod_requests(front, *, watch):
    return [each for each in front.seen if each.path.endswith("/pods") and ("watch" in each.query) == watch]


def refusal():
    return web.json_response({"kind": "Status", "message": "pods is forbidden"}, status=403)


async def test_workloads_that_ask_together_share_a_list_and_get_their_own_pods(scene):
    image = tagged(scene.release("web", "1.0.0", signed=False))
    selectors = {
        "a-1": ({"app": "a", "tier": "1"}, None),
        "b-2": ({"tier": "2", "app": "b"}, None),
        "c-3": ({"app": "c", "tier": "3"}, None),
        "b-3": ({"app": "b", "tier": "3"}, None),
        "twin": ({"app": "c", "tier": "3"}, None),
        "empty": ({"app": ""}, None),
        "range": (
            {"app": "r"},
            {"matchExpressions": [{"key": "app", "operator": "In", "values": ["r", "s"]}]},
        ),
    }
    for name, (labels, selector) in selectors.items():
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": image}]}}
        await scene.deploy(
            "Deployment", name, image, selector=selector or {"matchLabels": labels}, template=template
        )
    asking = [await scene.settled("Deployment", name) for name in selectors if name != "b-3"]

    async with api_proxy(scene) as front, Cluster.connect(scene.kubeconfig) as cluster:
        found = await asyncio.gather(*map(cluster.pods, asking))

    assert [[pod.name.rsplit("-", 2)[0] for pod in pods] for pods in found] == [
        [each.name] for each in asking
    ]
    assert sorted(each.query["labelSelector"] for each in pod_requests(front, watch=False)) == [
        "app in (b,c),tier in (2,3)",
        "app in (r,s)",
        "app=",
        "app=a,tier=1",
    ]


async def test_a_shared_list_that_fails_is_sent_once_and_outlives_a_cancelled_caller(scene):
    async def refuse(_request):
        return refusal()

    await scene.running("Deployment", "web")
    workload = await scene.workload("Deployment", "web")
    async with api_proxy(scene) as front, Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api:
        cluster = Cluster(api)
        callers = [asyncio.create_task(cluster.pods(workload)) for _ in range(4)]
        await callers[0]
        callers[1].cancel()
        assert [len(await each) for each in callers[2:]] == [1, 1]

        front.hook, front.seen = refuse, []
        errors = await asyncio.gather(*(cluster.pods(workload) for _ in range(10)), return_exceptions=True)

    assert [(type(each), each.status) for each in errors] == [(ApiError, 403)] * 10
    assert len(front.seen) == 2


@pytest.fixture
def as_if_many(monkeypatch):
    """One rollout counts as many, and with a healthy watch its timer never fires."""
    monkeypatch.setattr("updater.daemon.pod_watcher._RECONCILES_PER_SECOND", 0)
    monkeypatch.setattr("updater.daemon.pod_watcher._INTERVALS", (2, 10**12))


async def release(scene, kind, **rollout):
    await scene.running(kind, "web", replicas=2)
    scene.configure(rollout={"soak": "1h"} | rollout, top={"interval": "1h"})
    return scene.release("web", "1.1.0")


async def restart_is_seen(scene, new, log):
    await scene.ledger_says(lambda state: state.rollout and state.rollout.clocks.healthy_since)
    pods = await scene.api.items(PODS, scene.namespace)
    name = next(
        each["metadata"]["name"] for each in pods if each["spec"]["containers"][0]["image"] == str(new)
    )
    await scene.restart_container(name, "app", 1)
    return name in (await until(lambda: log.find("RolloutFailed")))[0].reason


@pytest.mark.parametrize(
    ("kind", "rollout"), [("Deployment", {}), ("Deployment", {"canary": {}}), ("StatefulSet", {})]
)
async def test_a_watch_brings_a_restart_that_no_status_shows(scene, as_if_many, kind, rollout):
    new = await release(scene, kind, **rollout)
    async with api_proxy(scene) as front, controller_of(scene) as (_, log):
        assert await restart_is_seen(scene, new, log)

        watch = pod_requests(front, watch=True)[-1]
        assert "PartialObjectMetadata" in watch.headers["Accept"]


async def test_without_the_right_to_watch_pods_the_timer_finds_a_restart(scene, as_if_many):
    async def refuse_watch(request):
        return refusal() if request.path.endswith("/pods") and "watch" in request.query else None

    new = await release(scene, "Deployment")
    async with api_proxy(scene, refuse_watch), controller_of(scene) as (_, log):
        assert await restart_is_seen(scene, new, log)

    [warning] = [each for each in log.messages if "can't watch pods" in each]
    assert warning.endswith("(403); each rollout's pods are listed every two seconds instead")


async def test_a_namespace_beyond_the_limit_of_watches_keeps_the_short_timer(scene, as_if_many, monkeypatch):
    monkeypatch.setattr("updater.daemon.pod_watcher._MAX_WATCHES", 0)
    new = await release(scene, "Deployment")
    async with api_proxy(scene) as front, controller_of(scene) as (_, log):
        assert await restart_is_seen(scene, new, log)

    assert pod_requests(front, watch=True) == []
