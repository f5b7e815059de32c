"""Who is to blame for a rollout that goes wrong, and how soon we say so."""

import json

import pytest

from tests.support.proxy import never, proxy
from tests.support.scene import VOLUME, tagged
from updater.kube.pods import read_pod
from updater.kube.resources import EVENTS, PODS, Resource
from updater.model.time import system_clock
from updater.sandbox.pod_status import terminated
from updater.sandbox.processes import until

QUICK = {"timeout": "3s"}
NO_POLL = {"interval": "1h"}
QUOTAS = Resource("v1", "resourcequotas", "ResourceQuota")


def is_soaking(state):
    return state.rollout and state.rollout.clocks.healthy_since


async def soaking(scene, kind="Deployment", rollout=None, fields=None, **spec):
    """A daemon whose good release is in a soak that doesn't end. Returns the daemon, the release and a pod."""
    await scene.running(kind, "web", **spec)
    new = scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h"} | (rollout or {}), top=NO_POLL, **fields or {})
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking)
    return daemon, new, next(pod for pod in await scene.pods(kind, "web") if not pod.terminating)


async def is_blameless(scene, daemon, release):
    await scene.ledger_says(lambda state: state.entry.holds.stalled)
    return (
        not daemon.records("RolloutFailed")
        and not (await scene.stored_release("test", release.digest)).failed
    )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("CrashesAfterReady", "terminated with OOMKilled (exit code 137) after it had been ready"),
        ("ExitsAtOnce", "terminated with Error (exit code 1), "),
        ("StartError", "terminated with StartError (exit code 128) and can never start"),
    ],
)
async def test_a_crash_fails_the_rollout_without_waiting_for_the_timeout(scene, fault, words):
    old = await scene.running("Deployment", "web", replicas=3)
    scene.release("web", "1.1.0", fault=fault)
    scene.configure(rollout={"timeout": "1h", "soak": "1h"}, top=NO_POLL)
    daemon = scene.daemon()

    reason = (await daemon.says("RolloutFailed"))["reason"]

    assert reason.startswith("container app of pod web-")
    assert words in reason
    assert (await daemon.says("RolledBack"))["image"] == old


@pytest.mark.parametrize(("resource", "is_crash"), [("memory", False), ("cpu", True)])
async def test_a_restart_for_a_resize_is_no_crash(scene, resource, is_crash):
    await scene.running("Deployment", "web")
    policy = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]
    container = {
        "name": "app",
        "resources": {"requests": {"cpu": "1", "memory": "1Gi"}},
        "resizePolicy": policy,
    }
    scene.kubectl(
        "patch", "deploy/web", "-p", json.dumps({"spec": {"template": {"spec": {"containers": [container]}}}})
    )
    await scene.settled("Deployment", "web")
    pod = next(each for each in await scene.pods("Deployment", "web") if not each.terminating)

    # This is how the API server knows that the pod's kubelet can resize.
    reported = [
        {"op": "add", "path": "/status/containerStatuses/0/resources", "value": container["resources"]}
    ]
    scene.kubectl("patch", "pod", pod.name, "--subresource=status", "--type=json", "-p", json.dumps(reported))
    resized = {"name": "app", "resources": {"requests": {resource: "2Gi" if resource == "memory" else "2"}}}
    scene.kubectl(
        "patch",
        "pod",
        pod.name,
        "--subresource=resize",
        "-p",
        json.dumps({"spec": {"containers": [resized]}}),
    )
    item = await scene.api.get(PODS, scene.namespace, pod.name)
    item["status"]["containerStatuses"][0]["lastState"] = terminated(
        "Error", 143, pod.created, system_clock()
    )

    assert bool(read_pod(item).containers[0].crash) is is_crash


@pytest.mark.parametrize(
    ("cause", "outcome"),
    [("503 Service Unavailable", "RolloutStalled"), ("manifest unknown", "RolloutFailed")],
)
async def test_an_event_tells_an_outage_from_a_missing_image(scene, cause, outcome):
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0", fault="ImagePullBackOff")
    scene.configure(rollout={"timeout": "5s"}, top=NO_POLL)
    daemon = scene.daemon()

    async def pulling():
        return next((each for each in await scene.pods("Deployment", "web") if str(new) in each.images), None)

    pod = await until(pulling)
    for number, message in enumerate([f'Failed to pull image "{new}": {cause}', "Error: ImagePullBackOff"]):
        involved = {"kind": "Pod", "namespace": scene.namespace, "name": pod.name, "uid": pod.uid}
        event = {"involvedObject": involved, "reason": "Failed", "message": message}
        await scene.api.create(EVENTS, scene.namespace, event | {"metadata": {"name": f"pull-{number}"}})

    assert cause in (await daemon.says(outcome))["reason"]


async def test_a_restart_that_no_status_shows_is_seen_without_a_poll(scene):
    daemon, _, pod = await soaking(scene)

    await scene.restart_container(pod.name, "app", 0)

    assert "Completed (exit code 0) after it had been ready" in (await daemon.says("RolloutFailed"))["reason"]


@pytest.mark.parametrize("canary", [{}, {"canary": {}}])
async def test_a_registry_that_hangs_does_not_keep_a_crash_from_being_seen(scene, canary):
    async with proxy(f"http://{scene.box.registry.host}") as front:
        old = f"{front.host}/{scene.release('web', '1.0.0', signed=False).path}:1.0.0"
        await scene.deploy("Deployment", "web", old)
        await scene.settled("Deployment", "web")
        scene.release("web", "1.1.0")
        scene.configure(
            rollout={"soak": "1h"} | canary, top={"registries": [{"host": front.host, "plainHttp": True}]}
        )
        daemon = scene.daemon()
        await scene.ledger_says(is_soaking)
        front.hook, asked = lambda request: never(), len(front.seen)
        await until(lambda: len(front.seen) > asked)

        [pod] = await scene.pods("Deployment", (await scene.names("Deployment"))[-1])
        await scene.restart_container(pod.name, "app", 1)

        await daemon.says("RolledBack")
        assert not daemon.records("CheckFailed")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("canary", [{}, {"canary": {}}])
async def test_no_room_stalls_the_rollout_and_a_retry_goes_ahead(scene, kind, canary):
    old = await scene.running(kind, "web", replicas=2)
    new = scene.release("web", "1.1.0", fault="Unschedulable")
    scene.configure(rollout=QUICK | canary)
    daemon = scene.daemon()

    assert "Insufficient memory" in (await daemon.says("RolloutStalled"))["reason"]
    await daemon.says("Held", hold="stalled")
    assert (await scene.settled(kind, "web")).image_of("app") == old
    assert await is_blameless(scene, daemon, new)

    del scene.box.registry.faults[new.digest]
    await scene.ledger_says(lambda state: state.entry.offered["app"].hold == "stalled")
    await scene.ask("retry", f"{kind}/web")
    await daemon.says("RolledOut")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_a_quota_is_named_and_the_next_workload_gets_the_slot(scene, kind):
    await scene.running(kind, "web", replicas=1)
    await scene.api.create(
        QUOTAS, scene.namespace, {"metadata": {"name": "small"}, "spec": {"hard": {"pods": "0"}}}
    )
    # The sandbox runs no quota controller.
    status = {"status": {"hard": {"pods": "0"}, "used": {"pods": "1"}}}
    await scene.api.patch(QUOTAS, scene.namespace, "small", status, subresource="status")
    await scene.running("Deployment", "idle", repository="web", replicas=0)
    new = scene.release("web", "1.1.0")
    scene.configure(rollout=QUICK | {"maxConcurrent": 1}, top=NO_POLL)
    daemon = scene.daemon()

    assert "exceeded quota: small" in (await daemon.says("RolloutStalled"))["reason"]
    await daemon.says("Updated", name="idle")
    assert await is_blameless(scene, daemon, new)


async def test_a_stalled_release_is_tried_again_after_its_back_off(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0", fault="Unschedulable")
    scene.configure(rollout=QUICK)
    scene.daemon()
    state = await scene.ledger_says(lambda state: state.entry.holds.stalled and not state.rollout)
    [stall] = state.entry.holds.stalled.values()

    plan = await scene.command(
        "plan", "--config", scene.config, "-o", "json", "--at", stall.retry_at.isoformat()
    )

    assert json.loads(plan)[0]["outcome"] == "WouldUpdate"


async def test_a_scale_up_that_finds_no_room_leaves_the_release_in_place(scene):
    daemon, new, _ = await soaking(scene, rollout=QUICK)
    scene.box.registry.faults[new.digest] = "Unschedulable"

    scene.kubectl("scale", "deploy/web", "--replicas=3")

    assert "the release stays" in (await daemon.says("RolloutStalled"))["reason"]
    assert await is_blameless(scene, daemon, new)
    assert await scene.image("Deployment", "web") == str(new)
    assert not (await scene.stored_release("test", new.digest)).passed


@pytest.mark.parametrize("then", ["crashes", "completes"])
async def test_a_stalled_release_that_stays_is_still_judged(scene, then):
    daemon, new, pod = await soaking(scene, rollout=QUICK | {"soak": "4s"})
    scene.box.registry.faults[new.digest] = "Unschedulable"
    scene.kubectl("scale", "deploy/web", "--replicas=3")
    await daemon.says("RolloutStalled")

    if then == "crashes":
        await scene.break_pod(pod.name)
        assert (await daemon.says("RolloutFailed"))["reason_code"] == "Crashed"
        await daemon.says("RolledBack")
    else:
        del scene.box.registry.faults[new.digest]
        await daemon.says("RolledOut")
    assert bool(
        (await scene.ledger_says(lambda state: not state.entry.holds.stalled)).entry.holds.failed
    ) is (then == "crashes")


async def test_a_lost_node_is_not_held_against_the_release(scene):
    daemon, new, pod = await soaking(scene, rollout=QUICK)

    await scene.break_pod(pod.name, "NodeLost")

    assert "node may be lost" in (await daemon.says("RolloutStalled"))["reason"]
    assert await is_blameless(scene, daemon, new)
    assert await scene.image("Deployment", "web") == str(new)


async def test_a_sidecar_that_we_did_not_change_may_restart(scene):
    old = {name: tagged(scene.release(name, "1.0.0", signed=False)) for name in ("web", "side")}
    containers = [{"name": "app", "image": old["web"]}, {"name": "side", "image": old["side"]}]
    daemon, _, pod = await soaking(scene, rollout={"soak": "8s"}, pod={"containers": containers})

    await scene.restart_container(pod.name, "side", 1)

    await daemon.says("RolledOut")


async def test_an_update_that_does_not_fix_a_failing_workload_is_held_there_alone(scene):
    broken = tagged(scene.release("web", "1.0.0", signed=False, fault="CrashLoopBackOff"))
    await scene.deploy("Deployment", "web", broken)

    async def is_failing():
        return any(pod.fault for pod in await scene.pods("Deployment", "web"))

    await until(is_failing)
    new = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure()
    daemon = scene.daemon()

    assert "was failing before the update" in (await daemon.says("RolloutStalled"))["reason"]
    assert "failing already" in (await daemon.says("Held", hold="stalled"))["reason"]
    assert await is_blameless(scene, daemon, new)


async def test_min_ready_seconds_may_be_longer_than_the_timeout(scene):
    await scene.running("Deployment", "web", replicas=1)
    scene.kubectl("patch", "deploy/web", "-p", '{"spec": {"minReadySeconds": 8}}')
    scene.release("web", "1.1.0")
    scene.configure(rollout=QUICK)

    await scene.daemon().says("RolledOut")


@pytest.mark.parametrize(("more", "goes_back"), [({"restartPolicy": "Always"}, True), ({}, False)])
async def test_a_native_sidecar_is_rolled_back_and_an_init_container_is_not(scene, more, goes_back):
    old = tagged(scene.release("init", "1.0.0", signed=False))
    await scene.running("Deployment", "web", pod={"initContainers": [{"name": "init", "image": old} | more]})
    scene.release("init", "1.1.0", fault="CrashLoopBackOff")
    scene.configure()

    await scene.daemon().says("Held", container="init", hold="failed")

    assert (await scene.image("Deployment", "web", "init") == old) == goes_back


async def test_a_workload_that_is_left_on_a_failed_release_is_not_shown_as_current(scene):
    await scene.running("StatefulSet", "web", volumeClaimTemplates=[VOLUME])
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure()

    held = await scene.daemon().says("Held", hold="failed", current_version="1.1.0")

    assert "`updater rollback` takes it back" in held["reason"]


async def test_a_workload_that_is_made_anew_in_mid_rollout_gets_a_record(scene):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h"})
    await scene.once()

    scene.kubectl("delete", "deploy/web")
    await scene.deploy("Deployment", "web", old)

    assert "was deleted" in (await scene.once()).records("Skipped")[0]["reason"]
    scene.kubectl("delete", "deploy/web")
    assert "was deleted" in (await scene.once()).records("Skipped")[0]["reason"]
    assert not (await scene.once()).records()
