"""Workloads that can't be judged or rolled back go last, and go back if the release fails elsewhere."""

import json

import pytest

from tests.cluster.test_verdicts import NO_POLL
from tests.support.scene import VOLUME, tagged
from updater.kube.resources import JOBS
from updater.sandbox.processes import until

RISKY = {
    "idle": ("Deployment", {"replicas": 0}),
    "job": ("CronJob", {}),
    "db": ("StatefulSet", {"volumeClaimTemplates": [VOLUME]}),
}


async def deploy_risky(scene, *names):
    for name in names:
        kind, spec = RISKY[name]
        old = await scene.running(kind, name, repository="web", **spec)
    return old


async def test_a_bad_release_reaches_only_the_workload_that_can_be_taken_back(scene):
    await deploy_risky(scene, *RISKY)
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"maxConcurrent": 1}, top=NO_POLL)
    daemon = scene.daemon()

    for name in RISKY:
        await daemon.says("Held", name=name, hold="unproven")
        await daemon.says("Held", name=name, hold="failed")
    assert [each["name"] for each in daemon.records("Updated")] == ["web"]


@pytest.mark.story
async def test_a_good_release_goes_from_the_safest_to_the_riskiest_without_a_poll(scene):
    await deploy_risky(scene, "idle", "db")
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(top=NO_POLL)
    daemon = scene.daemon()

    await daemon.says("RolledOut", name="idle")

    assert [each["name"] for each in daemon.records(event="action")] == [
        "web",
        "web",
        "db",
        "db",
        "idle",
        "idle",
    ]


async def test_of_two_workloads_with_volumes_one_goes_first(scene):
    for name in ("one", "two"):
        await scene.running("StatefulSet", name, repository="web", volumeClaimTemplates=[VOLUME])
    scene.release("web", "1.1.0")
    scene.configure(top=NO_POLL)
    daemon = scene.daemon()

    await until(lambda: len(daemon.records("RolledOut")) == 2)

    assert [each["outcome"] for each in daemon.records(event="action")] == ["Updated", "RolledOut"] * 2


async def test_a_workload_that_waits_for_something_else_holds_up_no_other(scene):
    await deploy_risky(scene, "idle")
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True})
    await scene.once()

    await scene.ask("approve", "deploy/idle")

    assert [each["name"] for each in (await scene.once()).records("Updated")] == ["idle"]


@pytest.mark.parametrize("rollback", ["auto", False])
async def test_a_failed_release_is_taken_back_from_those_that_have_not_run_it(scene, rollback):
    old = await deploy_risky(scene, "idle", "job")
    new = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"rollback": rollback}, top=NO_POLL)
    daemon = scene.daemon()
    await until(lambda: len(daemon.records("NoNewVersion")) == 2 and len(daemon.records("RolledOut")) == 2)
    await scene.deploy("Deployment", "web", old)

    for name in ("idle", "job"):
        await daemon.says("Held", name=name, hold="failed")
        assert await scene.image(RISKY[name][0], name) == (old if rollback else str(new))
    assert not any(each.holds.reverted for each in (await scene.ledger()).workloads)


async def finish_job(scene, name, image, result):
    cron_job = await scene.get("CronJob", "job")
    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "job", "uid": cron_job["metadata"]["uid"]}
    # The job controller leaves it alone, so that its status is ours to write.
    spec = cron_job["spec"]["jobTemplate"]["spec"] | {"managedBy": "example.com/test"}
    spec["template"]["spec"]["containers"][0]["image"] = str(image)
    metadata = {"name": name, "ownerReferences": [owner | {"controller": True}]}
    created = (await scene.api.create(JOBS, scene.namespace, {"metadata": metadata, "spec": spec}))[
        "metadata"
    ]
    at = created["creationTimestamp"]
    types = {"Failed": ["FailureTarget", "Failed"], "Complete": ["SuccessCriteriaMet", "Complete"]}[result]
    conditions = [{"type": each, "status": "True", "reason": "BackoffLimitExceeded"} for each in types]
    status = {"startTime": at, "conditions": conditions} | (
        {"completionTime": at} if result == "Complete" else {}
    )
    await scene.api.patch(JOBS, scene.namespace, name, {"status": status}, subresource="status")
    overlapping = {"status": {"lastScheduleTime": at, "active": [{"name": f"after-{name}"}]}}
    scene.kubectl(
        "patch", "cronjob/job", "--subresource=status", "--type=merge", "-p", json.dumps(overlapping)
    )


@pytest.mark.parametrize(("before", "outcome"), [("Complete", "RolloutFailed"), ("Failed", "RolloutStalled")])
async def test_a_cron_job_whose_jobs_overlap_is_judged_by_the_first_that_finishes(scene, before, outcome):
    old = await deploy_risky(scene, "job")
    await finish_job(scene, "job-1", old, before)
    new = scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()

    await finish_job(scene, "job-2", new, "Failed")

    record, back = (await scene.once()).records(event="action")
    assert (back["outcome"], await scene.image("CronJob", "job")) == ("RolledBack", old)
    assert (record["outcome"], "job-2, failed: BackoffLimitExceeded" in record["reason"]) == (outcome, True)


async def test_a_workload_whose_init_container_changes_too_does_not_wait_for_itself(scene):
    old = tagged(scene.release("web", "1.0.0", signed=False))
    await scene.running("Deployment", "web", pod={"initContainers": [{"name": "migrate", "image": old}]})
    scene.release("web", "1.1.0")
    scene.configure()

    assert len((await scene.once()).records("Updated")) == 2


async def test_a_workload_without_pods_goes_back_to_the_build_that_the_failed_one_ran(scene):
    good = scene.release("web", "latest")
    await scene.deploy("Deployment", "idle", tagged(good), replicas=0)
    await scene.deploy("Deployment", "web", tagged(good))
    await scene.settled("Deployment", "web")
    scene.release("web", "latest", fault="CrashLoopBackOff")
    scene.configure(source={"digest": {}}, select={"names": ["idle"]})
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"))

    scene.configure(source={"digest": {}})

    assert (await daemon.says("RolledBack", name="idle"))["image"] == str(good)


async def test_a_sidecar_that_was_updated_beside_a_bad_release_does_not_fail_for_the_policy(scene):
    old = {name: tagged(scene.release(name, "1.0.0", signed=False)) for name in ("web", "side")}
    containers = [{"name": "app", "image": old["web"]}, {"name": "side", "image": old["side"]}]
    await scene.running("Deployment", "web", pod={"containers": containers})
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.release("side", "1.1.0")
    scene.configure()
    daemon = scene.daemon()
    await daemon.says("RolledBack")

    await scene.deploy("Deployment", "other", old["side"])

    await daemon.says("RolledOut", name="other")
