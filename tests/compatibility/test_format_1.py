"""Starts the daemon on what the first release left behind: a format 1 ledger, with a rollout in each phase."""

import json
from datetime import UTC, datetime

import pytest

from tests.compatibility.stored import store_ledger
from tests.support.scene import tagged
from updater.kube.resources import CONFIG_MAPS
from updater.sandbox.processes import until

NOW = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def release(image, **more):
    names = {"repository": image.repository, "tag": image.tag, "digest": image.digest}
    return {"policy": "test", "seen": NOW} | names | more


async def entry(scene, kind, name, phase, old, new, **more):
    workload = await scene.workload(kind, name)
    rollout = {
        "policy": "test",
        "phase": phase,
        "changes": {"app": {"previous": old, "image": str(new), "verified_by": "cosign key"}},
        "trigger": "always",
        "started": NOW,
        "generation": 1,
        "timeout": 60.0,
        "soak": 0.0,
    }
    return {"key": [kind, scene.namespace, name], "uid": workload.uid, "rollout": rollout | more}


def set_partition(scene, name, partition):
    patch = {"spec": {"updateStrategy": {"rollingUpdate": {"partition": partition}}}}
    scene.kubectl("patch", f"sts/{name}", "-p", json.dumps(patch))


@pytest.mark.story
async def test_rollouts_in_flight_are_finished_and_holds_are_kept(scene):
    old = {name: tagged(scene.release(name, "1.0.0", signed=False)) for name in ("good", "bad")}
    good, bad = scene.release("good", "1.1.0"), scene.release("bad", "1.1.0", fault="CrashLoopBackOff")
    canary = {"replicas": 1, "partition": 1, "owners_partition": 0}
    failed = {"why": "its rollout failed"}
    in_flight = {
        # name: kind, phase, the new image, whether the workload names it, more of the rollout
        "unpatched": ("Deployment", "starting", good, False, {}),
        "patched": ("Deployment", "starting", good, True, {}),
        "rolling": ("Deployment", "rolling", good, True, {}),
        "canary": ("StatefulSet", "canary", good, True, {"canary": canary}),
        "promoting": ("StatefulSet", "promoting", good, True, {"canary": canary}),
        "reverting": ("Deployment", "reverting", bad, True, failed),
        "recovering": ("StatefulSet", "recovering", bad, False, failed),
        "leaving": ("Deployment", "leaving", bad, False, {}),
    }
    entries = []
    for name, (kind, phase, new, is_patched, more) in in_flight.items():
        previous = old["good" if new == good else "bad"]
        await scene.deploy(kind, name, previous, replicas=2)
        await scene.settled(kind, name)
        if "canary" in more:
            set_partition(scene, name, 1)
        if is_patched:
            scene.kubectl("set", "image", f"{kind}/{name}", f"app={new}")
        entries.append(await entry(scene, kind, name, phase, previous, new, **more))
    vetoed = await scene.deploy("Deployment", "vetoed", old["good"])
    key = ["Deployment", scene.namespace, "vetoed"]
    entries.append({"key": key, "uid": vetoed["metadata"]["uid"], "reverted": [good.digest]})
    await store_ledger(scene, 1, entries, [release(good), release(bad, failed="Deployment shop/reverting")])
    scene.configure()

    daemon = scene.daemon()

    for name, (kind, _, new, *_) in in_flight.items():
        await (
            daemon.says("RolledOut", name=name)
            if new == good
            else daemon.says("Held", name=name, hold="failed")
        )
        workload = await scene.settled(kind, name)
        assert workload.image_of("app") == (str(good) if new == good else old["bad"])
        assert not workload.strategy.partition
    await daemon.says("Held", name="vetoed", hold="reverted")
    assert [each["name"] for each in daemon.records("RolledBack")] == ["reverting"]

    async def all_have_ended():
        return not any(each.rollout for each in (await scene.ledger()).states())

    await until(all_have_ended)
    written = await scene.api.items(CONFIG_MAPS, scene.namespace, "image-updater/ledger")
    assert {each["data"]["format"] for each in written if "workloads" in each["metadata"]["name"]} == {"3"}
