"""A rollback goes back to what ran, and is followed until the workload is healthy."""

import json

import pytest
from aiohttp import web

from tests.cluster.test_verdicts import QUICK, is_soaking, soaking
from tests.support.proxy import api_proxy
from tests.support.scene import closed, tagged


async def test_a_tag_that_has_moved_goes_back_to_the_digest_that_ran(scene):
    good = scene.release("web", "latest")
    await scene.deploy("Deployment", "web", tagged(good), replicas=2)
    await scene.settled("Deployment", "web")
    scene.release("web", "latest", fault="CrashLoopBackOff")
    scene.configure(source={"digest": {}})
    daemon = scene.daemon()

    assert (await daemon.says("RolledBack"))["image"] == str(good)
    await daemon.says("Held", hold="failed")
    assert (await scene.settled("Deployment", "web")).image_of("app") == str(good)


@pytest.mark.parametrize("moves_on", [False, True])
async def test_a_rollback_that_cannot_name_the_old_build_is_not_reported_as_one(scene, moves_on):
    await scene.deploy("Deployment", "web", tagged(scene.release("web", "latest")), replicas=0)
    new = scene.release("web", "latest")
    scene.configure(source={"digest": {}})
    daemon = scene.daemon()
    await daemon.says("RolledOut")
    if moves_on:
        scene.release("web", "latest", signed=False)
        await daemon.says("ImageNotTrusted")

    assert "set the image yourself" in await scene.ask("rollback", "deploy/web", status=1)
    await scene.ask("block", f"{new.repository}@{new.digest}", "--rollback")

    assert "no pod showed which build ran before" in (await daemon.says("RolloutFailed"))["reason"]
    assert (await scene.image("Deployment", "web"), daemon.records("RolledBack")) == (str(new), [])


async def test_a_rollback_on_request_pins_a_version_tag_that_was_pushed_again(scene):
    first = scene.release("web", "1.0.0", signed=False)
    await scene.deploy("Deployment", "web", tagged(first))
    await scene.settled("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"))
    scene.release("web", "1.0.0", signed=False)

    await scene.ask("rollback", "deploy/web")

    assert (await daemon.says("RolledBack"))["image"] == str(first)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
async def test_a_rollback_whose_image_cannot_be_pulled_is_an_error(scene, kind):
    daemon, _, pod = await soaking(scene, kind, QUICK)
    registry = scene.box.registry
    registry.faults[registry.digests[f"{scene.namespace}/web", "1.0.0"]] = "ImagePullBackOff"

    await scene.break_pod(pod.name)

    await daemon.says("RolledBack")
    await scene.ledger_says(lambda state: not state.rollout)
    last = daemon.records("RolloutFailed")[-1]
    assert (last["level"], "still unhealthy after the rollback" in last["reason"]) == ("error", True)
    assert "ImagePullBackOff" in last["reason"]


def rewriting_to_a_mirror(scene):
    """As a mutating webhook would: each patch of a workload leaves all of its images on the mirror's host."""
    host = scene.box.registry.host

    async def rewrite(request):
        if request.method != "PATCH" or "/apis/apps/" not in request.path:
            return None
        *_, plural, name = request.path.split("/")
        kind = {"deployments": "Deployment", "statefulsets": "StatefulSet"}[plural]
        images = {each.name: each.image for each in (await scene.workload(kind, name)).containers}
        body = await request.json()
        pod = body["spec"].setdefault("template", {"spec": {}})["spec"]
        images |= {each["name"]: each["image"] for each in pod.get("containers", ())}
        mirror = host.replace("127.0.0.1", "localhost")
        pod["containers"] = [
            {"name": name, "image": each.replace(host, mirror)} for name, each in images.items()
        ]
        front = scene.front
        async with front.session.patch(
            front.upstream + request.path,
            data=json.dumps(body),
            headers={name: request.headers[name] for name in ("Authorization", "Content-Type")},
            ssl=front.upstream_tls,
        ) as answer:
            return web.json_response(await answer.json(), status=answer.status)

    return rewrite


async def test_a_stuck_pod_is_deleted_after_a_rollback_that_a_webhook_rewrites(scene):
    await scene.running("StatefulSet", "web", replicas=2)
    scene.release("web", "1.1.0", fault="NeverReady")
    scene.configure(rollout=QUICK)
    async with api_proxy(scene, rewriting_to_a_mirror(scene)) as scene.front:
        await scene.once()
        scene.configure(select={"kinds": ["CronJob"]}, maintenance=closed())

        await scene.daemon().says("PodDeleted")

    assert (await scene.settled("StatefulSet", "web")).image_of("app").startswith("localhost:")


async def test_a_promotion_is_followed_although_a_webhook_rewrites_the_sidecar(scene):
    old = {name: tagged(scene.release(name, "1.0.0", signed=False)) for name in ("web", "side")}
    containers = [{"name": "app", "image": old["web"]}, {"name": "side", "image": old["side"]}]
    await scene.running("Deployment", "web", pod={"containers": containers})
    scene.release("web", "1.1.0")
    scene.configure(rollout={"canary": {}})

    async with api_proxy(scene, rewriting_to_a_mirror(scene)) as scene.front:
        await scene.daemon().says("RolledOut")


async def test_a_renamed_policy_keeps_its_failed_digests(scene):
    for name in ("one", "two"):
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"maxConcurrent": 1})
    daemon = scene.daemon()
    for name in ("one", "two"):
        await daemon.says("Held", name=name, hold="failed")

    scene.configure(name="renamed")

    for name in ("one", "two"):
        await daemon.says("Held", name=name, hold="failed", policy="renamed")
    assert len(daemon.records("Updated")) == 1


async def test_a_renamed_policy_keeps_its_slots_and_its_canaries(scene):
    for name in ("one", "two"):
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    rollout = {"maxConcurrent": 1, "soak": "1h", "canary": {}}
    scene.configure(rollout=rollout)
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking)
    daemon.kill()

    scene.configure(name="renamed", rollout=rollout)

    assert sorted(each["hold"] for each in (await scene.once()).records()) == ["concurrency", "rollout"]
