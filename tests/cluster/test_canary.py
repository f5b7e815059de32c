import json

import pytest

from tests.support.scene import closed
from updater.kube.resources import PODS
from updater.sandbox.processes import until

MANUAL = {"canary": {"replicas": 1, "promote": "manual"}}
KINDS = ["Deployment", "StatefulSet"]


async def pods_by_image(scene):
    """Of the pods that a Service with the workload's selector would send traffic to."""
    found = {}
    for pod in await scene.api.items(PODS, scene.namespace, "app=web"):
        found.setdefault(pod["spec"]["containers"][0]["image"], set()).add(pod["metadata"]["uid"])
    return found


async def is_clean(scene, kind, partition=0):
    workload = await scene.workload(kind, "web")
    return await scene.names(kind) == ["web"] and (workload.strategy.partition or 0) == partition


def canary_is_healthy(state):
    return state.rollout and state.rollout.phase == "canary" and state.rollout.clocks.healthy_since


@pytest.mark.parametrize("kind", KINDS)
async def test_one_pod_goes_first_until_a_person_promotes_it(scene, kind):
    old = await scene.running(kind, "web", replicas=3)
    before, new = await pods_by_image(scene), str(scene.release("web", "1.1.0"))
    scene.configure(rollout=MANUAL)
    daemon = scene.daemon()
    await daemon.says("Held", hold="approval")
    await scene.ledger_says(canary_is_healthy)

    during = await pods_by_image(scene)
    assert len(during[new]) == 1
    assert during[old] <= before[old]
    assert len(during[old]) == (3 if kind == "Deployment" else 2)

    await scene.ask("approve", f"{kind}/web")
    await daemon.says("RolledOut")
    assert [each["outcome"] for each in daemon.records(event="action")] == [
        "CanaryStarted",
        "Updated",
        "RolledOut",
    ]
    assert await is_clean(scene, kind)
    assert await scene.image(kind, "web") == new


@pytest.mark.story
async def test_the_owners_partition_is_restored(scene):
    await scene.running("StatefulSet", "web", replicas=4, updateStrategy={"rollingUpdate": {"partition": 1}})
    new = str(scene.release("web", "1.1.0"))
    scene.configure(rollout={"canary": {}})

    await scene.daemon().says("RolledOut")

    assert await is_clean(scene, "StatefulSet", partition=1)
    assert len((await pods_by_image(scene))[new]) == 3


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.story
async def test_a_failed_canary_leaves_the_workload_as_it_was(scene, kind):
    old = await scene.running(kind, "web", replicas=3)
    spec, before = (await scene.get(kind, "web"))["spec"], await pods_by_image(scene)
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"canary": {}, "timeout": "3s", "rollback": False})

    await scene.daemon().says("RolledBack")

    await scene.settled(kind, "web")
    assert (await scene.get(kind, "web"))["spec"] == spec
    assert await is_clean(scene, kind)
    assert len((await pods_by_image(scene))[old] & before[old]) == (3 if kind == "Deployment" else 2)


async def test_a_canary_carries_no_gitops_mark_and_goes_with_its_workload(scene):
    await scene.running("Deployment", "web")
    scene.kubectl("label", "deploy/web", "argocd.argoproj.io/instance=shop")
    scene.release("web", "1.1.0")
    scene.configure(select={"names": ["*"], "managed": True}, rollout=MANUAL)
    await scene.once()
    run = await scene.once()
    [_, canary] = await scene.names("Deployment")

    assert "argocd" not in json.dumps(await scene.get("Deployment", canary))
    assert not run.records(name=canary)

    scene.kubectl("delete", "deploy/web", "--wait=false")

    async def both_are_gone():
        return not await scene.names("Deployment")

    await until(both_are_gone)


async def test_a_canary_that_a_person_deletes_is_not_made_again(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout=MANUAL)
    await scene.once()

    scene.kubectl("delete", "deploy", "-l", "image-updater/canary")

    assert (await scene.once()).records("Held", hold="reverted")
    assert await is_clean(scene, "Deployment")


@pytest.mark.parametrize("kind", KINDS)
async def test_the_canary_of_a_workload_that_is_skipped_meanwhile_is_withdrawn(scene, kind):
    old = await scene.running(kind, "web", replicas=2)
    scene.release("web", "1.1.0")
    scene.configure(rollout=MANUAL)
    await scene.once()

    scene.kubectl("annotate", f"{kind}/web", "image-updater/skip=true")

    assert (await scene.once()).records("RolledBack")
    assert await is_clean(scene, kind)
    assert await scene.image(kind, "web") == old


async def test_promotion_waits_for_maintenance(scene):
    old = await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    scene.configure(rollout={"canary": {}})
    await scene.once()
    scene.configure(rollout={"canary": {}}, maintenance=closed())
    daemon = scene.daemon()
    await scene.ledger_says(canary_is_healthy)
    assert await scene.image("Deployment", "web") == old

    await scene.ask("now", "deploy/web")

    await daemon.says("RolledOut", image=str(new))


async def test_a_canary_whose_ledger_was_lost_is_removed(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout=MANUAL)
    await scene.once()
    scene.kubectl("delete", "configmaps", "-l", "image-updater/ledger")
    scene.configure(maintenance=closed())

    scene.daemon()

    await until(lambda: is_clean(scene, "Deployment"))


async def test_a_second_pod_that_could_do_harm_is_not_started(scene):
    image = await scene.running("Deployment", "recreate", repository="web", strategy={"type": "Recreate"})
    ports = {
        "containers": [{"name": "app", "image": image, "ports": [{"containerPort": 80, "hostPort": 80}]}]
    }
    await scene.deploy("Deployment", "port", image, pod=ports)
    await scene.deploy(
        "Deployment",
        "volume",
        image,
        pod={"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}]},
    )
    scene.release("web", "1.1.0")
    scene.configure(rollout=MANUAL)

    assert len((await scene.once()).records("Skipped")) == 3
    assert await scene.names("Deployment") == ["port", "recreate", "volume"]


async def test_a_canary_is_withdrawn_when_the_policy_ahead_takes_its_release_back(scene):
    for name in ("staging", "web"):
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    prod = scene.policy(name="prod", select={"names": ["web"]}, rollout=MANUAL | {"after": "staging"})
    scene.configure(scene.policy(name="staging", select={"names": ["staging"]}), prod)
    daemon = scene.daemon()
    await daemon.says("CanaryStarted")

    scene.kubectl("rollout", "undo", "deploy/staging")

    assert "policy staging" in (await daemon.says("RolledBack", name="web"))["reason"]
