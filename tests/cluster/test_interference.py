"""People, tools and accidents, at the awkward moments of a rollout."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web

from tests.cluster.test_canary import MANUAL, canary_is_healthy, is_clean, pods_by_image
from tests.support.proxy import api_proxy
from tests.support.scene import VOLUME, closed, tagged
from updater.sandbox.processes import until
from updater.sandbox.registry import MANIFEST_TYPE, Signer


async def waiting_canary(scene, kind, **spec):
    old = await scene.running(kind, "web", replicas=3, **spec)
    new = scene.release("web", "1.1.0")
    scene.configure(rollout=MANUAL)
    daemon = scene.daemon()
    await scene.ledger_says(canary_is_healthy)
    return old, new, daemon


@pytest.mark.parametrize("canary", [{}, {"canary": {}}])
async def test_a_second_bad_release_is_rolled_back_like_the_first(scene, canary):
    old = await scene.running("StatefulSet", "web", replicas=3)
    scene.configure(rollout={"timeout": "3s"} | canary)
    daemon = scene.daemon()

    for tag in ("1.1.0", "1.2.0"):
        scene.release("web", tag, fault="CrashLoopBackOff")
        await daemon.says("RolledBack", current_version=tag)

    assert (await scene.settled("StatefulSet", "web")).image_of("app") == old
    assert len(daemon.records("CanaryStarted")) == 2 * len(canary)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_another_image_under_a_canary_holds_its_release(scene, kind):
    old, _, daemon = await waiting_canary(scene, kind)

    scene.kubectl("set", "image", f"{kind}/web", f"app={old}@{scene.release('web', '1.0.0').digest}")

    await daemon.says("Held", hold="reverted")
    assert await is_clean(scene, kind)


async def test_taking_one_container_back_does_not_send_the_other_to_every_pod(scene):
    old = {name: tagged(scene.release(name, "1.0.0", signed=False)) for name in ("web", "side")}
    containers = [{"name": "app", "image": old["web"]}, {"name": "side", "image": old["side"]}]
    scene.release("side", "1.1.0")
    _, _, daemon = await waiting_canary(scene, "StatefulSet", pod={"containers": containers})

    scene.kubectl("set", "image", "sts/web", f"side={old['side']}")

    await daemon.says("Held", container="app", hold="reverted")
    assert [each.image for each in (await scene.settled("StatefulSet", "web")).containers] == list(
        old.values()
    )


async def test_raising_the_partition_stops_the_canary(scene):
    old, _, daemon = await waiting_canary(scene, "StatefulSet")

    scene.kubectl(
        "patch", "sts/web", "-p", '{"spec": {"updateStrategy": {"rollingUpdate": {"partition": 3}}}}'
    )

    await daemon.says("Held", hold="reverted")
    assert await scene.image("StatefulSet", "web") == old
    assert await is_clean(scene, "StatefulSet", partition=3)


async def test_an_old_pods_trouble_is_not_laid_on_the_canary(scene):
    _, new, daemon = await waiting_canary(scene, "StatefulSet")
    await scene.break_pod("web-0")
    await until(lambda: "2/3" in scene.kubectl("get", "sts/web"))

    await scene.ask("approve", "sts/web")

    await daemon.says("RolledOut")
    assert (await pods_by_image(scene)).keys() == {str(new)}


@pytest.mark.parametrize("withdrawal", ["source", "tag", "push", "key"])
async def test_a_release_that_is_withdrawn_under_its_canary_is_not_promoted(scene, withdrawal):
    old, new, daemon = await waiting_canary(scene, "Deployment")

    if withdrawal == "tag":
        scene.box.registry.request("DELETE", f"{new.path}/manifests/{new.tag}")
    elif withdrawal == "push":
        scene.release("web", "1.1.0", signed=False)
    elif withdrawal == "source":
        scene.configure(rollout=MANUAL, source={"static": {"version": "1.0.0"}})
    else:
        scene.configure(
            rollout=MANUAL, verify=[{"cosign": {"keyFile": str(Signer(scene.directory).public_key)}}]
        )

    assert "no longer" in (await daemon.says("RolledBack"))["reason"]
    assert await scene.image("Deployment", "web") == old
    assert await is_clean(scene, "Deployment")


@pytest.mark.parametrize("status", [403, 503])
async def test_a_canary_is_judged_again_if_its_promotion_did_not_land(scene, status):
    old, _, daemon = await waiting_canary(scene, "Deployment")
    daemon.kill()
    await scene.ask("approve", "deploy/web")

    async def refuse(request):
        return (
            web.Response(status=status)
            if request.method == "PATCH" and "/deployments/" in request.path
            else None
        )

    async with api_proxy(scene, refuse):
        await scene.once(status=1)
    [_, canary] = await scene.names("Deployment")
    await scene.break_pod((await scene.pods("Deployment", canary))[0].name)
    await until(lambda: "0/1" in scene.kubectl("get", "deploy", canary))

    assert (await scene.once()).records("RolloutFailed")
    assert await scene.image("Deployment", "web") == old


async def test_the_now_that_promotes_is_named_and_used_up(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"canary": {}})
    await scene.once()
    scene.release("web", "1.2.0")
    scene.configure(rollout={"canary": {}}, maintenance=closed())

    await scene.ask("now", "deploy/web")

    daemon = scene.daemon()
    await daemon.says("Updated", trigger="now")
    await daemon.says("MaintenanceNotTriggered", next_version="1.2.0", pending="Updated")


async def test_a_persons_new_sidecar_image_is_not_rolled_back_or_blamed_on_ours(scene):
    side = tagged(scene.release("side", "1.0.0", signed=False))
    old = tagged(scene.release("web", "1.0.0", signed=False))
    await scene.deploy(
        "Deployment",
        "web",
        "",
        pod={"containers": [{"name": "app", "image": old}, {"name": "side", "image": side}]},
    )
    new = scene.release("web", "1.1.0")
    scene.configure(select={"containers": ["app"]}, rollout={"soak": "1h"})
    await scene.once()

    scene.kubectl("set", "image", "deploy/web", f"side={side}-broken")

    assert "stopped following" in (await scene.once()).records("Skipped")[0]["reason"]
    assert await scene.image("Deployment", "web") == str(new)


async def test_a_digest_from_before_a_persons_deployment_does_not_replace_it(scene):
    await scene.deploy("Deployment", "web", scene.release("web", "main"))
    scene.configure(minAge="7d", source={"digest": {}})
    scene.release("web", "main")
    await scene.once()
    old_enough = datetime.now(UTC) + timedelta(days=7)
    scene.kubectl("set", "image", "deploy/web", f"app={scene.release('web', 'main')}")
    scene.release("web", "main")
    await scene.once()

    [record] = json.loads(
        await scene.command("plan", "--config", scene.config, "-o", "json", "--at", old_enough.isoformat())
    )

    assert record["hold"] == "age"


def staging_then_prod(scene, **prod):
    staging = scene.policy(name="staging", select={"names": ["staging*"]}, rollout={"maxConcurrent": 1})
    scene.configure(
        staging, scene.policy(name="prod", select={"names": ["prod"]}, rollout={"after": "staging"}, **prod)
    )


async def test_prod_waits_for_all_of_staging_and_not_for_what_was_undone_there(scene):
    for name in ("staging-1", "staging-2", "prod"):
        await scene.running("Deployment", name, repository="web", replicas=1)
    scene.release("web", "1.1.0")
    staging_then_prod(scene, maintenance=closed())
    for expected in ("Held", "Held", "Updated"):
        assert (await scene.once()).records(name="prod")[0]["pending"] == expected
        for name in ("staging-1", "staging-2"):
            await scene.settled("Deployment", name)

    scene.kubectl("rollout", "undo", "deploy/staging-1")
    await scene.once()
    staging_then_prod(scene)

    assert (await scene.once()).records("Held", name="prod", hold="wave")


async def test_status_shows_a_failed_release_that_still_runs(scene):
    await scene.running("StatefulSet", "web", volumeClaimTemplates=[VOLUME])
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"timeout": "2s"})
    scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"))

    [row] = json.loads(await scene.command("status", "-o", "json", f"--updater-namespace={scene.namespace}"))

    assert (row["rollout"], "updater rollback" in row["reason"]) == ("failed", True)


async def test_retry_reaches_a_hold_behind_an_untrusted_release(scene):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()
    scene.kubectl("set", "image", "deploy/web", f"app={old}")
    scene.release("web", "1.2.0", signed=False)
    await scene.once(status=1)

    await scene.ask("retry", "deploy/web")

    assert (await scene.once()).records("Updated", next_version="1.1.0")


async def test_a_cron_jobs_first_failed_job_is_reported(scene):
    await scene.running("CronJob", "job")
    new = scene.release("job", "1.1.0")
    scene.configure()
    await scene.once()

    ran = '{"status": {"lastScheduleTime": "2999-01-01T00:00:00Z"}}'
    scene.kubectl("patch", "cronjob/job", "--subresource=status", "--type=merge", "-p", ran)

    assert (await scene.once()).records("RolloutFailed", image=str(new))
    assert not (await scene.once()).records("RolloutFailed")


async def test_a_new_tag_on_the_running_digest_is_promoted_and_its_undo_is_not_fought(scene):
    old = scene.release("web", "1.0.0")
    await scene.deploy("Deployment", "web", old)
    manifest = scene.box.registry.request("GET", f"{old.path}/manifests/1.0.0")
    scene.box.registry.request("PUT", f"{old.path}/manifests/1.0.1", manifest, MANIFEST_TYPE)
    scene.configure(rollout={"canary": {}})
    daemon = scene.daemon()
    await daemon.says("RolledOut")
    assert await scene.image("Deployment", "web") == f"{old.repository}:1.0.1@{old.digest}"

    scene.kubectl("rollout", "undo", "deploy/web")

    await daemon.says("Held", hold="reverted")


async def test_a_rollback_after_a_promotion_that_did_not_land_never_promotes(scene):
    _, _, daemon = await waiting_canary(scene, "Deployment")
    daemon.kill()
    await scene.ask("approve", "deploy/web")

    async def refuse(request):
        is_patch = request.method == "PATCH" and "/deployments/" in request.path
        return web.Response(status=503) if is_patch else None

    async with api_proxy(scene, refuse):
        await scene.once(status=1)
    await scene.ask("rollback", "deploy/web")

    assert [each["outcome"] for each in (await scene.once()).records(event="action")] == ["RolledBack"]
