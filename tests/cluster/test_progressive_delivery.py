"""Argo Rollouts and Flagger, on the real API server. Their statuses are scripted."""

import json

import pytest
import yaml

from tests.cluster.test_chart import install
from tests.cluster.test_custom_kinds import FAILED, READY, control, is_judged, old_release
from tests.support.custom_kinds import (
    ABORTED,
    CACHE,
    CANARY,
    HEALTHY,
    PAUSED,
    ROLLOUT,
    Custom,
    manifest,
    serve,
    template,
)
from tests.support.gitops import MANUAL
from tests.support.scene import KINDS
from updater.sandbox.processes import until

WEB = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
POD = {"labels": {"app": "web"}, "container": "app"}
ANALYSING = {
    "phase": "Progressing",
    "currentPodHash": "b",
    "canary": {"currentStepAnalysisRunStatus": {"status": "Running"}},
}


def is_paused(state):
    return state.rollout and state.rollout.clocks.pause


async def rollout(scene):
    web = await Custom.create(scene, ROLLOUT, "web", {"template": template("web", old_release(scene, "web"))})
    await web.roll_out(HEALTHY)
    return web


@pytest.mark.parametrize("waiting", [PAUSED, ANALYSING])
async def test_a_rollouts_own_steps_are_neither_a_timeout_nor_a_success(scene, waiting):
    web = await rollout(scene)
    await scene.running("Deployment", "clock")
    new = scene.release("web", "1.1.0")
    scene.configure(select={"kinds": ["Rollout", "Deployment"]}, rollout={"timeout": "4s"})
    daemon = scene.daemon()
    await web.takes(new)
    await web.add_pod()
    await web.report(waiting)
    await scene.ledger_says(is_paused)

    # A rollout that starts later and runs out of time shows that the timeout has passed.
    scene.release("clock", "1.1.0", fault="Unschedulable")
    await daemon.says("RolloutStalled", name="clock")
    assert [each["outcome"] for each in daemon.records(name="web", event="action")] == ["Updated"]
    for command in (["status"], ["explain", "rollout/web", "--config", scene.config]):
        assert f"Rollout web waits: {waiting['phase']}" in " ".join((await control(scene, *command)).split())

    # The old pod stays for a while, as after a blue-green switch.
    await web.report(HEALTHY | {"canary": None})
    assert (await daemon.says("RolledOut", name="web"))["reason_code"] == "RolledOut"


@pytest.mark.parametrize(
    ("status", "exit_status", "said"),
    [(HEALTHY, 0, ""), (ABORTED, 1, "errors is failed"), (PAUSED, 1, "timed out")],
)
async def test_wait_goes_by_a_rollouts_status(scene, status, exit_status, said):
    await (await rollout(scene)).report(status)

    assert said in await scene.command(
        "wait", "rollout/web", "--for=rollout", "--timeout=0", status=exit_status
    )


async def test_a_rollout_that_someone_else_has_paused_is_left_to_them(scene):
    web = await rollout(scene)
    await web.report(PAUSED)
    old, _ = await web.image(), scene.release("web", "1.1.0")
    scene.configure(select={"kinds": "Rollout"})

    run = await scene.once()

    assert ("CanaryPauseStep" in run.records("Skipped")[0]["reason"], await web.image()) == (True, old)


@pytest.mark.parametrize("tool", ["argo", "flux"])
async def test_an_aborted_rollout_is_reverted_in_git(scene, repo, tool):
    serve(scene, ROLLOUT)
    old = repo.old()
    spec = {"template": template("web", old.rpartition(":")[0])}
    overlay = {"resources": ["web.yaml"], "images": [{"name": old.rpartition(":")[0], "newTag": "1.0.0"}]}
    files = {"apps/web.yaml": manifest(ROLLOUT, "web", spec), "apps/kustomization.yaml": overlay}
    await repo.create({path: yaml.safe_dump(each) for path, each in files.items()}, tool=tool)
    web = Custom(scene, ROLLOUT, "web")
    await web.roll_out(HEALTHY)
    bad = scene.release("web", "1.1.0")
    repo.configure(select={"kinds": "Rollout"})
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await web.takes(bad)
        await web.report(ABORTED)
        failed = await daemon.says("RolloutFailed")
        await daemon.says("RolledBack")

    assert "metric errors is failed" in failed["reason"]
    assert (repo.is_as_created(), len(repo.commits()), await web.image()) == (True, 2, old)


async def cache_in_git(scene, repo, version):
    serve(scene, CACHE)
    item = manifest(CACHE, "main", {"image": repo.old("cache"), "version": version})
    await repo.create({"apps/main.yaml": yaml.safe_dump(item)})
    main = Custom(scene, CACHE, "main")
    await main.roll_out(READY)
    return main


async def test_an_operators_image_and_version_change_in_one_commit(scene, repo):
    main = await cache_in_git(scene, repo, "1.0.0")
    new = scene.release("cache", "1.1.0")
    repo.configure(select={"kinds": "Cache"}, top={"kinds": [CACHE]})
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await main.takes(new)
        await main.roll_out(READY)
        await daemon.says("RolledOut")

    assert yaml.safe_load(repo.read("apps/main.yaml"))["spec"] == {"image": str(new), "version": "1.1.0"}


async def test_a_persons_merge_for_an_operators_resource_is_followed_and_its_revert_is_proposed(scene, repo):
    main = await cache_in_git(scene, repo, "v1.0.0")
    before, bad = (await main.get())["spec"], scene.release("cache", "1.1.0")
    repo.configure(MANUAL, select={"kinds": "Cache"}, top={"kinds": [CACHE]})
    daemon = scene.daemon()
    await daemon.says("Proposed")

    async with repo.deployer.syncing():
        await repo.merge(1)
        await main.takes(bad)
        await main.report(FAILED)
        await daemon.says("RolloutFailed")
        await until(lambda: repo.pulls()[1:])
        await repo.merge(2)
        await daemon.says("RolledBack")

    assert (repo.is_as_created(), (await main.get())["spec"]) == (True, before)


async def takes(scene, image, name="web"):
    async def has_it():
        return await scene.image("Deployment", name) == str(image)

    await until(has_it)


async def referring_rollout(scene):
    old = await scene.running("Deployment", "web", replicas=0)
    front = await Custom.create(scene, ROLLOUT, "front", {"workloadRef": WEB})
    await front.add_pod(old, **POD)
    await report_on_workload(front, HEALTHY)
    return old, front


async def report_on_workload(front, status):
    generation = str((await front.scene.workload("Deployment", "web")).generation)
    await front.patch({"metadata": {"annotations": {"rollout.argoproj.io/workload-generation": generation}}})
    await front.report(status | {"workloadObservedGeneration": generation})


@pytest.mark.story
async def test_a_deployment_is_followed_through_the_rollout_that_refers_to_it(scene):
    _, front = await referring_rollout(scene)
    good = scene.release("web", "1.1.0")
    scene.configure(rollout={"canary": {}})
    install(scene)
    daemon = scene.daemon()
    await scene.ledger_says(is_judged)
    assert (daemon.records("RolledOut"), await scene.names("Deployment")) == ([], ["u", "web"])

    await front.add_pod(good, **POD)
    await report_on_workload(front, HEALTHY)
    assert (await daemon.says("RolledOut"))["reason_code"] == "RolledOut"

    await takes(scene, scene.release("web", "1.2.0"))
    await report_on_workload(front, ABORTED)
    assert "metric errors is failed" in (await daemon.says("RolloutFailed"))["reason"]
    await daemon.says("RolledBack")
    assert await scene.image("Deployment", "web") == str(good)


async def test_a_deployment_whose_rollout_cannot_be_read_is_skipped(scene):
    old, _ = await referring_rollout(scene)
    await scene.running("Deployment", "plain", repository="web")
    scene.release("web", "1.1.0")
    scene.configure()
    install(scene)
    name = f"role/{scene.namespace}:u:workloads"
    role = json.loads(scene.kubectl("get", name, "-o", "json"))
    role["rules"] = [each for each in role["rules"] if "rollouts" not in each["resources"]]
    scene.kubectl("replace", "--filename=-", stdin=json.dumps(role))

    run = await scene.once()

    assert [(each["name"], each["reason_code"]) for each in run.records("Skipped")] == [
        ("web", "RunByAnotherController")
    ]
    assert ([each["name"] for each in run.records("Updated")], await scene.image("Deployment", "web")) == (
        ["plain"],
        old,
    )


async def flagger(scene):
    old = await scene.running("Deployment", "web", replicas=0)
    canary = await Custom.create(scene, CANARY, "web", {"targetRef": WEB})
    owner = {"apiVersion": "flagger.app/v1beta1", "kind": "Canary", "name": "web", "controller": True}
    await scene.deploy("Deployment", "web-primary", old)
    owners = [owner | {"uid": (await canary.get())["metadata"]["uid"]}]
    await scene.api.patch(
        KINDS["Deployment"].resource,
        scene.namespace,
        "web-primary",
        {"metadata": {"ownerReferences": owners}},
    )
    await scene.settled("Deployment", "web-primary")
    await canary.report(phase("Initialized", "a", 0), observed=False)
    return old, canary


def phase(name, spec, minute):
    message = "Canary analysis failed, Deployment scaled to zero." if name == "Failed" else "Fine."
    state = {"Failed": "False", "Progressing": "Unknown"}.get(name, "True")
    promoted = {
        "type": "Promoted",
        "status": state,
        "message": message,
        "lastUpdateTime": f"2026-01-01T00:0{minute}:00Z",
    }
    return {"phase": name, "lastAppliedSpec": spec, "conditions": [promoted]}


async def test_flagger_fails_one_release_and_promotes_the_next(scene):
    old, canary = await flagger(scene)
    scene.release("web", "1.1.0")
    scene.configure(select={"names": "*", "managed": True}, rollout={"canary": {}})
    install(scene)
    daemon = scene.daemon()
    await scene.ledger_says(is_judged, "web")
    await canary.report(phase("Progressing", "b", 1), observed=False)
    await scene.ledger_says(is_paused, "web")

    await canary.report(phase("Failed", "b", 2), observed=False)
    assert "Canary analysis failed" in (await daemon.says("RolloutFailed"))["reason"]
    await takes(scene, old)
    await scene.ledger_says(lambda state: not state.rollouts, "web")

    # Flagger notes the next spec before it leaves `Failed`.
    good = scene.release("web", "1.2.0")
    await takes(scene, good)
    await canary.report(phase("Failed", "c", 2), observed=False)
    await scene.ledger_says(is_judged, "web")
    await canary.report(phase("Progressing", "c", 3), observed=False)
    await scene.ledger_says(is_paused, "web")
    assert (await scene.image("Deployment", "web-primary"), daemon.records("RolledOut")) == (old, [])
    scene.kubectl("set", "image", "deploy/web-primary", f"app={good}")
    await canary.report(phase("Succeeded", "c", 4), observed=False)

    assert (await daemon.says("RolledOut"))["reason_code"] == "RolledOut"
    assert len(daemon.records("RolloutFailed")) == 1
    assert {each["outcome"] for each in daemon.records(name="web-primary")} == {"Skipped"}


async def test_a_deployment_waits_until_flagger_has_made_its_primary(scene):
    old = await scene.running("Deployment", "web")
    await Custom.create(scene, CANARY, "web", {"targetRef": WEB})
    scene.release("web", "1.1.0")
    scene.configure()

    [skipped] = (await scene.once()).records("Skipped")

    assert ("yet to make its primary" in skipped["reason"], await scene.image("Deployment", "web")) == (
        True,
        old,
    )


async def test_a_crash_in_flaggers_canary_pods_is_seen(scene):
    old, canary = await flagger(scene)
    bad = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure()
    daemon = scene.daemon()
    await takes(scene, bad)

    scene.kubectl("scale", "deploy/web", "--replicas=1")
    await canary.report(phase("Progressing", "b", 1), observed=False)

    assert (await daemon.says("RolloutFailed"))["reason_code"] == "Crashed"
    await takes(scene, old)
