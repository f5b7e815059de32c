import pytest

from tests.support.proxy import api_proxy, hang_up
from tests.support.scene import tagged
from updater.kube.resources import SERVICES
from updater.sandbox.processes import until


def configure(scene):
    alias = {"namespace": scene.namespace, "name": "ui", "follow": "flink-app=orders,flink-app-hash"}
    scene.configure(top={"policies": [], "aliases": [alias]})


async def service(scene, name, port=80, **spec):
    metadata = {"name": name, "labels": {"flink-app": "orders", "flink-app-hash": name}}
    spec = {"selector": {"app": name}, "ports": [{"name": "http", "port": port}]} | spec
    await scene.api.create(SERVICES, scene.namespace, {"metadata": metadata, "spec": spec})


async def alias(scene):
    return (await scene.api.get(SERVICES, scene.namespace, "ui"))["spec"]


async def switches(daemon, count):
    await until(lambda: len(daemon.records("AliasSwitched")) >= count)
    return daemon.records("AliasSwitched")[count - 1]["reason"]


@pytest.mark.story
async def test_an_alias_follows_a_series_of_releases(scene):
    good = await scene.running("Deployment", "blue", repository="web")
    await service(scene, "blue", type="NodePort")
    configure(scene)
    daemon = scene.daemon()
    assert await switches(daemon, 1) == "it follows Service blue"
    address = (await alias(scene))["clusterIP"]

    await scene.deploy(
        "Deployment", "green", tagged(scene.release("web", "2", signed=False, fault="NeverReady"))
    )
    await service(scene, "green", 8081, publishNotReadyAddresses=True)
    await until(
        lambda: "10." in scene.kubectl("get", "endpointslices", "-l", "kubernetes.io/service-name=green")
    )
    scene.kubectl("patch", "service/blue", "-p", '{"spec": {"selector": {"extra": "x"}}}')
    assert "selector and ports of Service blue" in await switches(daemon, 2)
    assert (await alias(scene))["selector"] == {"app": "blue", "extra": "x"}

    scene.kubectl("set", "image", "deploy/green", f"app={good}")
    assert await switches(daemon, 3) == "it follows Service green, in place of blue"
    spec = await alias(scene)
    assert (spec["selector"], [each["port"] for each in spec["ports"]]) == ({"app": "green"}, [8081])

    scene.kubectl("patch", "service/blue", "-p", '{"spec": {"selector": {"extra": null}}}')
    scene.kubectl("delete", "service/green")
    assert await switches(daemon, 4) == "it follows Service blue, in place of green"

    scene.kubectl("delete", "service/blue")
    await until(lambda: daemon.records()[-1]["outcome"] == "Skipped")
    spec = await alias(scene)
    assert (spec["selector"], spec["clusterIP"], spec["type"]) == ({"app": "blue"}, address, "ClusterIP")


async def both_ready(scene):
    for name in ("zulu", "alpha"):
        await scene.running("Deployment", name, repository="web")
    for name in ("zulu", "alpha"):
        await service(scene, name)
    await until(lambda: scene.kubectl("get", "endpointslices").count(" 10.") == 2)
    configure(scene)


async def test_of_two_made_in_one_second_the_later_wins_even_after_an_edit_or_a_hiccup(scene):
    await both_ready(scene)
    assert (await scene.once("--dry-run")).records("WouldUpdate")
    assert (await scene.once()).records("AliasSwitched")

    scene.kubectl("annotate", "service/zulu", "edited=yes")
    scene.kubectl("scale", "deploy/alpha", "--replicas=0")
    await until(lambda: scene.kubectl("get", "endpointslices").count(" 10.") == 1)

    assert not (await scene.once()).records()
    assert (await alias(scene))["selector"] == {"app": "alpha"}


async def test_a_service_that_we_did_not_make_is_left_alone(scene):
    await both_ready(scene)
    scene.kubectl("create", "service", "clusterip", "ui", "--tcp=5:5")
    before = await alias(scene)

    assert "didn't make" in (await scene.once()).records("Skipped")[0]["reason"]
    assert await alias(scene) == before


async def test_a_switch_whose_answer_is_lost_is_still_told(scene):
    await both_ready(scene)

    async def lose_the_answer(request):
        if request.method != "POST" or not request.path.endswith("/services"):
            return None
        front.hook = None
        await front.fetch(request)
        return hang_up(request)

    async with api_proxy(scene, lose_the_answer) as front:
        assert await switches(scene.daemon(), 1) == "it follows Service alpha"
