"""Which platforms a release must have."""

import pytest
from aiohttp import web

from tests.support.proxy import api_proxy
from tests.support.scene import tagged
from updater.kube.resources import NODES

AMD, ARM = "linux/amd64", "linux/arm64"


@pytest.fixture
async def add_nodes(scene):
    """Other tests' pods don't land on them, because of their taint."""
    names = []

    async def add(*platforms):
        for each in platforms:
            system, architecture = each.split("/")
            names.append(f"{scene.namespace}-{architecture}")
            labels = {"kubernetes.io/os": system, "kubernetes.io/arch": architecture}
            taints = [{"key": "test", "effect": "NoSchedule"}]
            await scene.api.create(
                NODES, None, {"metadata": {"name": names[-1], "labels": labels}, "spec": {"taints": taints}}
            )

    yield add
    for name in names:
        await scene.api.delete(NODES, None, name, {})


@pytest.mark.story
@pytest.mark.exclusive
async def test_the_policy_comes_before_the_config_the_nodes_and_the_running_image(scene, add_nodes):
    async def held(**config):
        scene.configure(verify=["unsigned"], **config)
        [record] = (await scene.once("--dry-run")).records()
        return "" if record["outcome"] == "WouldUpdate" else f"{record['hold']}: {record['reason']}"

    async def forbid(request):
        return web.Response(status=403) if request.path.endswith("/nodes") else None

    await add_nodes(AMD, ARM)
    old = tagged(scene.release("web", "1.0.0", signed=False, platforms=[AMD, ARM]))
    await scene.deploy("Deployment", "web", old, replicas=0)
    scene.release("web", "1.1.0", signed=False, platforms=[AMD])

    assert await held() == "platform: 1.1.0 lacks linux/arm64, which some of the pod's nodes have"
    assert await held(top={"platforms": [AMD]}) == ""
    assert "which `platforms` lists" in await held(top={"platforms": [AMD]}, platforms=[AMD, ARM])
    async with api_proxy(scene, forbid):
        assert "which the running image has" in await held()
