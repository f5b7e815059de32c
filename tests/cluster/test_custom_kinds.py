"""Operators' resources, on the real API server. Their statuses are scripted."""

import csv
import json
import secrets

import pytest

from tests.cluster.test_chart import install
from tests.support.custom_kinds import CACHE, HEALTHY, ROLLOUT, Custom, kind_of, serve, template
from tests.support.scene import tagged
from updater.kube.resources import EVENTS, JOBS
from updater.sandbox.definitions import define, definition
from updater.sandbox.processes import until

READY, FAILED = {"phase": "Ready", "message": None}, {"phase": "Failed", "message": "the cache won't warm"}
DOUBLING = "[spec.image]" + ".map(each, each + each + each + each)" * 16 + ".size() == 0"
POSTGRES = "Cluster.postgresql.cnpg.io"


def old_release(scene, repository="cache", tag="1.0.0"):
    return tagged(scene.release(repository, tag, signed=False))


async def cache(scene, name="main", declared=CACHE, *, image=None, observed=True, **metadata):
    spec = {"image": image or old_release(scene), "version": "v1.0.0", "size": 3}
    made = await Custom.create(scene, declared, name, spec, **metadata)
    await made.roll_out(READY, observed=observed)
    return made


def configure(scene, *declared, kinds=("Cache",), **fields):
    scene.configure(select={"kinds": list(kinds)}, top={"kinds": list(declared or [CACHE])}, **fields)


def control(scene, *arguments, **options):
    return scene.command(*arguments, f"--updater-namespace={scene.namespace}", **options)


def is_judged(state):
    """Whether the daemon has looked at its rollout, and started the timeout."""
    return state.rollout and state.rollout.clocks.deadline


@pytest.mark.story
async def test_a_declared_kind_is_patched_followed_and_taken_back_with_the_charts_rights(scene):
    main = await cache(scene)
    good = scene.release("cache", "1.1.0")
    configure(scene, rollout={"canary": {}})
    install(scene)
    daemon = scene.daemon()

    updated = await daemon.says("Updated")
    assert (updated["kind"], updated["api_group"], "no canary" in updated["reason"]) == (
        "Cache",
        "example.com",
        True,
    )
    assert (await main.get())["spec"] == {"image": str(good), "version": "1.1.0", "size": 3}
    await main.roll_out(READY)
    await daemon.says("RolledOut")

    await main.takes(scene.release("cache", "1.2.0"))
    pods = await main.pods()
    await main.report(FAILED)
    failed = await daemon.says("RolloutFailed")
    await daemon.says("RolledBack")

    assert (failed["reason_code"], "the cache won't warm" in failed["reason"]) == ("ControllerFailed", True)
    assert ((await main.get())["spec"], await main.pods()) == (
        {"image": str(good), "version": "1.1.0", "size": 3},
        pods,
    )

    async def subjects():
        events = await scene.api.items(EVENTS, scene.namespace)
        return {
            (each["involvedObject"]["apiVersion"], each["involvedObject"]["kind"])
            for each in events
            if each["reason"] == "Updated"
        }

    assert await until(subjects) == {("example.com/v1", "Cache")}


@pytest.mark.parametrize("version", ["v1.0.0", None])
async def test_a_crashing_pod_fails_the_release_and_the_spec_is_restored_exactly(scene, version):
    main = await cache(scene)
    await main.patch({"spec": {"version": version}})
    await main.report(READY)
    before, bad = (await main.get())["spec"], scene.release("cache", "1.1.0", fault="CrashLoopBackOff")
    configure(scene)
    daemon = scene.daemon()
    await main.takes(bad)

    # The operator calls the container something else, and sees nothing wrong.
    await main.roll_out(READY, container="redis")

    assert (await daemon.says("RolloutFailed"))["reason_code"] == "Crashed"
    await daemon.says("RolledBack")
    assert ((await main.get())["spec"], daemon.records("RolledOut")) == (before, [])


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("behind", "has yet to see the change"),
        ("old pods", "0 of 1 pods are updated"),
        ("unchanged", "has not changed since the update"),
        ("missing", "has no status"),
        ("unknown", "doesn't meet its kind's `current`: Mysterious"),
        ("wrong type", "`failed` can't be evaluated"),
    ],
)
async def test_a_status_that_is_stale_missing_or_not_understood_is_no_success(scene, case, why):
    declared = CACHE | {
        "unchanged": {"pods": "none={name}"},
        "missing": {"current": "!has(status.error)"},
        "wrong type": {"failed": "status.errors > 1"},
    }.get(case, {})
    main = await cache(scene, observed=case != "unchanged")
    if case == "missing":
        await main.report({"phase": None, "observedGeneration": None}, observed=False)
    new = scene.release("cache", "1.1.0")
    configure(scene, declared, rollout={"timeout": "4s"})
    daemon = scene.daemon()
    await main.takes(new)

    if case == "old pods":
        await main.report(READY)
    elif case in {"unknown", "wrong type"}:
        await main.roll_out({"phase": "Mysterious"} if case == "unknown" else READY | {"errors": "none"})

    assert why in (await daemon.says("RolloutStalled"))["reason"]
    assert daemon.records("RolledOut") + daemon.records("RolloutFailed") == []


@pytest.mark.parametrize(
    ("mistake", "outcome", "why"),
    [
        ({"current": "status.phase"}, "Skipped", "it gives neither true nor false"),
        ({"failed": DOUBLING}, "Skipped", "more than the limit"),
        ({"images": {"cache": "spec.imag"}}, "Skipped", "it names no image in spec.imag"),
        ({"current": "status.phse == 'Ready'"}, "WouldUpdate", "finds no field phse"),
        ({"pods": "ap={name}"}, "WouldUpdate", "no pod matches ap=main"),
    ],
)
async def test_plan_shows_a_mistake_in_a_declaration(scene, mistake, outcome, why):
    await cache(scene)
    scene.release("cache", "1.1.0")
    configure(scene, CACHE | mistake)

    [record] = json.loads(await scene.command("plan", "--config", scene.config, "-o", "json"))

    assert (record["outcome"], why in record["reason"]) == (outcome, True)


async def test_a_failure_from_before_the_update_is_not_the_releases(scene):
    main = await cache(scene, observed=False)
    await main.report(FAILED, observed=False)
    fix = scene.release("cache", "1.1.0")
    configure(scene)
    daemon = scene.daemon()
    await scene.ledger_says(is_judged)

    await main.roll_out(READY, observed=False)

    await daemon.says("RolledOut")
    assert (await main.image(), daemon.records("RolloutFailed")) == (str(fix), [])


async def test_pods_with_a_volume_keep_a_failed_release(scene):
    main = await Custom.create(scene, CACHE, "main", {"image": old_release(scene)})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    await main.roll_out(READY, volumes=volumes)
    bad = scene.release("cache", "1.1.0", fault="CrashLoopBackOff")
    configure(scene)
    daemon = scene.daemon()
    await main.takes(bad)

    await main.roll_out(READY, volumes=volumes)

    assert ((await daemon.says("RolloutFailed"))["unresolved"], await main.image()) == (
        "not-rolled-back",
        str(bad),
    )


async def test_a_stateful_kind_takes_a_new_major_version_only_on_approval_and_keeps_it(scene):
    def healthy(image):
        return {"phase": "Cluster in healthy state", "image": str(image), "instances": 1, "readyInstances": 1}

    old = old_release(scene, "postgres", "16.1")
    db = await Custom.create(scene, POSTGRES, "db", {"imageName": old})
    await db.roll_out(healthy(old), observed=False)
    minor, major = (scene.release("postgres", each) for each in ("16.2", "17.0"))
    scene.configure(select={"kinds": "Cluster"}, source={"registry": {"allow": "major"}})
    daemon = scene.daemon()
    await db.takes(minor)
    await db.roll_out(healthy(minor), observed=False)
    await daemon.says("RolledOut")
    await scene.ledger_says(
        lambda state: "NewMajorVersion" in [each.code for each in state.entry.offered.values()]
    )
    assert (await daemon.says("Held", hold="approval"))["next_version"] == "17.0"

    await scene.ask("approve", "cluster/db")
    await db.takes(major)
    await db.report(
        {"image": str(major), "phase": "Cluster is unrecoverable and needs manual intervention"},
        observed=False,
    )

    assert ("a stateful kind" in (await daemon.says("RolloutFailed"))["reason"], await db.image()) == (
        True,
        str(major),
    )


async def test_the_commands_need_no_config_and_two_kinds_of_one_name_stay_apart(scene):
    other = CACHE | {"apiVersion": "other.example.com/v1", "pods": "other={name}"}
    old = old_release(scene)
    ours, theirs = await cache(scene, image=old), await Custom.create(scene, other, "main", {"image": old})
    await theirs.report(READY)
    new = scene.release("cache", "1.1.0")
    configure(
        scene,
        CACHE,
        other,
        kinds=["Cache.example.com", "caches.other.example.com"],
        rollout={"approval": True},
    )
    daemon = scene.daemon()
    for group in ("example.com", "other.example.com"):
        await scene.ledger_says(
            lambda state, group=group: state.key.kind == f"Cache.{group}" and state.entry.offered
        )

    assert "add the group" in await scene.ask("approve", "cache/main", status=2)
    await scene.ask("approve", "cache.example.com/main")
    await ours.takes(new)
    await ours.roll_out(READY)
    await scene.ledger_says(lambda state: state.latest and state.latest.verdict == "passed")
    await scene.ask("rollback", "caches.example.com/main")
    await ours.takes(old)
    await ours.roll_out(READY)
    await scene.ledger_says(lambda state: state.key.kind == "Cache.example.com" and not state.rollouts)

    assert (await theirs.image(), daemon.records("Updated", api_group="other.example.com")) == (old, [])
    rows = json.loads(await control(scene, "status", "-o", "json"))
    assert {(each["kind"], each["api_group"], each["hold"]) for each in rows} == {
        ("Cache", "example.com", "reverted"),
        ("Cache", "other.example.com", "approval"),
    }
    history = csv.DictReader(
        (await control(scene, "history", "cache.example.com/main", "-o", "csv")).splitlines()
    )
    assert ("Cache", "example.com", "RolledBack") in {
        (each["kind"], each["api_group"], each["outcome"]) for each in history
    }
    assert "updater approve cache.other.example.com/main" in await control(scene, "status")
    assert "Held (approval)" in await control(
        scene, "explain", "cache.other.example.com/main", "--config", scene.config
    )
    await control(scene, "approve", "--image", tagged(new), "--yes")
    await theirs.takes(new)


async def test_a_group_and_a_later_wave_wait_for_a_custom_kind(scene):
    old = await scene.running("Deployment", "web", repository="shop")
    await scene.deploy("Deployment", "later", old)
    scene.kubectl("label", "deploy/web", "part-of=shop")
    main = await cache(scene, image=old, labels={"part-of": "shop"})
    new = scene.release("shop", "1.1.0")
    first = scene.policy(
        select={"kinds": ["Cache", "deploy"], "labels": "part-of"}, group={"by": "part-of", "order": ["main"]}
    )
    later = scene.policy(name="later", select={"names": "later"}, rollout={"after": "test"})
    scene.configure(first, later, top={"kinds": [CACHE]})
    daemon = scene.daemon()
    await scene.ledger_says(is_judged, "main")
    assert [each["name"] for each in daemon.records("Updated")] == ["main"]

    await main.roll_out(READY)

    await daemon.says("RolledOut", name="later")
    assert [(each["name"], each["image"]) for each in daemon.records("Updated")] == [
        (each, str(new)) for each in ("main", "web", "later")
    ]


async def test_a_group_waits_for_a_member_that_may_no_longer_be_listed(scene):
    old = await scene.running("Deployment", "web", repository="shop")
    scene.kubectl("label", "deploy/web", "part-of=shop")
    await cache(scene, image=old, labels={"part-of": "shop"})
    configure(scene, kinds=["Cache", "deploy"], group={"by": "part-of"})
    await scene.once()
    scene.configure()
    install(scene)
    configure(scene, kinds=["Cache", "deploy"], group={"by": "part-of"})
    scene.release("shop", "1.1.0")

    held = await scene.daemon().says("Held", name="web")

    assert ("main may be in its group" in held["reason"], await scene.image("Deployment", "web")) == (
        True,
        old,
    )


async def test_a_scaled_job_is_judged_by_its_first_job(scene):
    old = old_release(scene, "mail")
    spec = {"jobTargetRef": {"template": template("mail", old)}}
    mail = await Custom.create(scene, "ScaledJob.keda.sh", "mail", spec)
    await mail.report({"conditions": [{"type": "Ready", "status": "True"}]}, observed=False)
    bad = scene.release("mail", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(select={"kinds": "ScaledJob"})
    daemon = scene.daemon()
    assert (await daemon.says("RolledOut"))["reason_code"] == "NoPods"

    item, pod = await mail.get(), template("mail", str(bad))
    pod["spec"]["restartPolicy"] = "Never"
    owner = {
        "apiVersion": item["apiVersion"],
        "kind": "ScaledJob",
        "name": "mail",
        "uid": item["metadata"]["uid"],
        "controller": True,
    }
    job = {
        "metadata": {"name": "mail-1", "ownerReferences": [owner]},
        "spec": {"backoffLimit": 0, "template": pod},
    }
    await scene.api.create(JOBS, scene.namespace, job)

    assert (await daemon.says("RolloutFailed"))["reason_code"] == "JobFailed"
    await mail.takes(old)


async def test_a_crd_that_is_absent_comes_and_goes_disturbs_nothing_else(scene):
    # Its plural is not the one that would be guessed.
    declared = CACHE | {"apiVersion": f"x{secrets.token_hex(4)}.example.com/v1", "kind": "Redis"}
    served = declared | {"plural": "redis"}
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    configure(scene, declared, kinds=["Deployment", "Redis"])
    daemon = scene.daemon()
    await daemon.says("RolledOut", name="web")

    async def is_missed():
        return "the cluster has no Redis" in await control(scene, "status")

    await until(is_missed)
    main = await cache(scene, declared=served)
    await main.takes(scene.release("cache", "1.1.0"))
    assert not await is_missed()

    scene.kubectl("delete", "crd", definition(kind_of(served).resource)["metadata"]["name"])

    assert (await daemon.says("Skipped", kind="Redis"))["reason_code"] == "WorkloadDeleted"
    await until(is_missed)
    assert "Updated" in await control(scene, "history", "redis/main")
    scene.release("web", "1.2.0")
    await daemon.says("RolledOut", next_version="1.2.0")


@pytest.mark.parametrize("once", [False, True])
async def test_a_kind_that_may_not_be_listed_disturbs_nothing_else(scene, once):
    serve(scene, CACHE)
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    install(scene)
    configure(scene, kinds=["Deployment", "Cache"])

    run = await scene.once(status=1) if once else scene.daemon()

    await run.says("Updated", name="web")

    async def is_shown():
        return "no Cache.example.com is updated" in await control(
            scene, "status", KUBECONFIG=str(scene.box.cluster.kubeconfig)
        )

    await until(is_shown)


async def test_an_object_that_does_not_fit_its_declaration_is_skipped_alone(scene):
    await cache(scene)
    await Custom.create(scene, CACHE, "odd", {"image": {"repository": "cache"}})
    await Custom.create(scene, CACHE, "bare", {})
    scene.release("cache", "1.1.0")
    configure(scene)

    run = await scene.once()

    assert [each["name"] for each in run.records("Updated")] == ["main"]
    assert {each["name"]: each["reason"].split(" doesn't")[0] for each in run.records("Skipped")} == {
        "odd": "spec.image or spec.version",
        "bare": "it names no image in spec.image",
    }


async def test_plan_names_a_workload_that_only_its_kind_keeps_from_a_policy(scene):
    define(scene.box.cluster, definition(kind_of(ROLLOUT).resource, has_status_subresource=True))
    old = await scene.running("Deployment", "web")
    for name in ("front", "other"):
        await (await Custom.create(scene, ROLLOUT, name, {"template": template(name, old)})).report(HEALTHY)
    scene.configure(select={"names": ["web", "front"]})

    text = " ".join((await scene.command("plan", "--config", scene.config)).split())

    assert (
        f"Policy test would select {ROLLOUT} {scene.namespace}/front if select.kinds had {ROLLOUT}." in text
    )
