"""`updater pause` and `updater block`."""

import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from tests.cluster.test_chart import install
from tests.cluster.test_stuck_pods import jam
from tests.cluster.test_verdicts import NO_POLL, is_soaking
from tests.support.probes import metric
from tests.support.proxy import api_proxy, never
from tests.support.scene import VOLUME, tagged
from updater.daemon.controls import ControlsWatcher
from updater.kube.api import Api
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.resources import CONFIG_MAPS
from updater.ledger.ledger import Ledger
from updater.model.errors import CheckError
from updater.model.time import system_clock
from updater.sandbox.processes import free_port, until
from updater.sandbox.registry import MANIFEST_TYPE


def control(scene, *arguments, status=0):
    return scene.command(*arguments, f"--updater-namespace={scene.namespace}", status=status)


async def installed(scene, **fields):
    await scene.running("Deployment", "web")
    scene.configure(**fields)
    await scene.once()


async def test_a_pause_is_set_while_the_daemon_is_down_and_nothing_passes_it(scene):
    await installed(scene, rollout={"approval": True}, top=NO_POLL)
    scene.release("web", "1.1.0")
    await control(scene, "pause", "--reason", "incident 42")
    assert "no daemon is running" in scene.runs[-1].errors.read_text()
    address = f"127.0.0.1:{free_port()}"
    daemon = scene.daemon("--listen", address)

    paused = await daemon.says("Paused")
    await scene.ledger_says(lambda state: state.entry.offered["app"].hold == "paused")
    await scene.ask("approve", "deploy/web", "--reason", "it is fine")
    await scene.ask("now", "deploy/web", "--force", "--wait", status=1)

    assert (paused["request_reason"], bool(paused["requested_by"]), daemon.records("Updated")) == (
        "incident 42",
        True,
        [],
    )
    assert "paused" in (await control(scene, "status")).splitlines()[0]
    assert await metric(address, "updater_paused") == 1
    await control(scene, "resume")
    assert (await daemon.says("Updated"))["requested_by"] == paused["requested_by"]
    await daemon.says("Resumed")
    daemon.kill()
    assert not (await scene.once()).records("Paused")


def is_watch_of_config_maps(request):
    return request.path.endswith("/configmaps") and "watch" in request.query


def forbidden():
    return web.json_response({"kind": "Status", "message": "configmaps is forbidden"}, status=403)


def watch_complaints(run):
    return [each for each in run.lines if "can't watch configmaps" in each["event"]]


async def test_a_single_pass_says_when_it_cannot_watch_for_a_pause(scene):
    async def refuse_watch(request):
        if request.method == "PATCH" and "/deployments/" in request.path:
            await until(lambda: watch_complaints(scene.runs[-1]))
        return forbidden() if is_watch_of_config_maps(request) else None

    await installed(scene)
    scene.release("web", "1.1.0")
    async with api_proxy(scene, refuse_watch):
        await scene.once()

    assert [each["level"] for each in watch_complaints(scene.runs[-1])] == ["error"]


@pytest.mark.story
async def test_a_pause_is_seen_without_a_poll_while_its_watch_is_refused(scene):
    async def refuse_watch(request):
        return forbidden() if is_watch_of_config_maps(request) else None

    await installed(scene, top=NO_POLL)
    async with api_proxy(scene, refuse_watch):
        daemon = scene.daemon()
        await until(lambda: watch_complaints(daemon))
        await control(scene, "pause", "--reason", "incident 42")
        assert (await daemon.says("Paused"))["request_reason"] == "incident 42"
        await control(scene, "resume")
        await daemon.says("Resumed")


@pytest.mark.parametrize("reads", ["answered", "refused"])
async def test_no_update_follows_a_pause_while_its_watch_is_silent(scene, reads):
    async def stall_watch(request):
        if is_watch_of_config_maps(request):
            await never()
        is_read = "updater-controls" in request.query.get("fieldSelector", "")
        return forbidden() if is_read and is_refused else None

    await installed(scene, top=NO_POLL)
    is_refused, admin = False, ["--kubeconfig", scene.box.cluster.kubeconfig]
    scene.release("api", "1.1.0")
    old = tagged(scene.release("api", "1.0.0"))
    async with api_proxy(scene, stall_watch) as front:
        daemon = scene.daemon()
        await until(lambda: any(map(is_watch_of_config_maps, front.seen)))
        await control(scene, "pause", *admin)
        is_refused = reads == "refused"
        await asyncio.sleep(2)  # The stated limit itself.
        await scene.deploy("Deployment", "api", old)

        said = await (daemon.says("CheckFailed") if is_refused else daemon.says("Held", hold="paused"))

    assert ("pause" in said["reason"], await scene.image("Deployment", "api")) == (True, old)


async def test_a_block_that_comes_between_the_decision_and_the_write_stops_it(scene):
    is_listing, is_blocked = asyncio.Event(), asyncio.Event()

    async def hold_pod_lists(request):
        if request.path.endswith("/pods"):
            is_listing.set()
            await is_blocked.wait()

    await installed(scene)
    old, new = await scene.image("Deployment", "web"), scene.release("web", "1.1.0")
    admin = ["--kubeconfig", scene.box.cluster.kubeconfig]
    async with api_proxy(scene, hold_pod_lists):
        daemon = scene.daemon()
        await is_listing.wait()
        await control(scene, "block", tagged(new), *admin)
        await daemon.says("Blocked")
        is_blocked.set()

        await daemon.says("Held", hold="blocked")

    assert await scene.image("Deployment", "web") == old


@pytest.mark.parametrize("how", ["delete", "replace", "edit"])
async def test_deleted_pauses_and_blocks_are_written_again(scene, how):
    await installed(scene, top=NO_POLL)
    install(scene, admissionPolicy={"enabled": True})
    admin = ["--kubeconfig", scene.box.cluster.kubeconfig]
    await control(scene, "pause", "--reason", "incident 42", *admin)
    await control(scene, "block", tagged(scene.release("web", "1.1.0")), *admin)
    daemon = scene.daemon()
    await daemon.says("Blocked")

    async def stored():
        return (await scene.api.get(CONFIG_MAPS, scene.namespace, "updater-controls") or {}).get("data")

    before = await stored()
    if how == "edit":
        await scene.api.patch(CONFIG_MAPS, scene.namespace, "updater-controls", {"data": {"pause": None}})
    else:
        empty = json.dumps(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "updater-controls"}}
        )
        scene.kubectl("delete", "--filename=-", stdin=empty)
        with contextlib.suppress(CheckError):
            scene.kubectl("create", "--filename=-", *["--dry-run=client"] * (how == "delete"), stdin=empty)

    async def is_restored():
        return await stored() == before

    await until(is_restored)
    said = {each["level"] for each in daemon.lines if "written again from memory" in each["event"]}
    assert (said, daemon.records("Resumed"), len(daemon.records("Paused"))) == ({"error"}, [], 1)
    await control(scene, "resume", *admin)
    await daemon.says("Resumed")
    assert not daemon.records("Updated")


async def test_the_documented_backup_brings_a_pause_back(scene):
    await installed(scene)
    install(scene, admissionPolicy={"enabled": True})
    await control(scene, "pause", "--kubeconfig", scene.box.cluster.kubeconfig)
    scene.release("web", "1.1.0")
    for part in ("ledger", "controls"):
        selected = ["configmaps", f"--selector=image-updater/{part}=updater"]
        saved = scene.kubectl("get", *selected, "--output=yaml")
        scene.kubectl("delete", *selected)
        scene.kubectl(
            "create", "--filename=-", f"--as=system:serviceaccount:{scene.namespace}:u", stdin=saved
        )

    assert (await scene.once()).records("Held", hold="paused")


async def test_a_watch_that_catches_up_does_not_lift_a_pause_for_a_moment(scene):
    is_refused, errors, was_paused = True, [], []

    async def refuse_watch(request):
        return forbidden() if is_refused and is_watch_of_config_maps(request) else None

    def before_each_event(error):
        if error:
            errors.append(error)
        else:
            was_paused.append(is_paused())

    def is_paused():
        return bool(ledger.controls.pauses(system_clock()))

    await installed(scene)
    async with (
        api_proxy(scene, refuse_watch),
        Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api,
    ):
        ledger = Ledger(api, scene.namespace, "updater")
        watching = asyncio.create_task(ControlsWatcher(api, ledger, None).watch(before_each_event))
        await until(lambda: errors)
        await control(scene, "block", tagged(scene.release("web", "1.1.0")))
        await control(scene, "pause")
        await until(is_paused)
        is_refused = False
        await until(lambda: was_paused)
        await control(scene, "resume")
        await until(lambda: not is_paused())
        watching.cancel()
        await asyncio.wait([watching])

    assert was_paused[:3] == [True, True, True]


async def test_a_pause_of_one_policy_ends_by_its_time(scene):
    for name in ("one", "two"):
        await scene.running("Deployment", name, repository="web")
    scene.configure(
        *(scene.policy(name=each, select={"names": [each]}) for each in ("one", "two")), top=NO_POLL
    )
    await scene.once()
    scene.release("web", "1.1.0")
    assert "did you mean 'one'" in await control(scene, "pause", "--policy", "onee", status=1)
    await control(scene, "pause", "--policy", "one", "--for", "8s")

    daemon = scene.daemon()

    await daemon.says("Updated", name="one")
    assert [each["name"] for each in daemon.records("Updated")] == ["two", "one"]
    assert "has run out" in (await daemon.says("Resumed"))["reason"]


async def test_a_pause_stops_a_promotion_and_a_pod_deletion_but_no_rollback(scene):
    await jam(scene)
    await scene.running("Deployment", "web")
    await scene.running("StatefulSet", "cache", replicas=2)
    for name in ("web", "cache"):
        scene.release(name, "1.1.0")
    canary = scene.policy(name="web", select={"names": ["web"]}, rollout={"canary": {}})
    cache = scene.policy(name="cache", select={"names": ["cache"]}, rollout={"soak": "1h"})
    scene.configure(canary, cache)
    await scene.once()
    await control(scene, "pause")
    scene.configure(canary, cache, scene.policy(name="db", select={"names": ["db"]}))
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking, "cache")

    await scene.break_pod("cache-1")

    await daemon.says("PodDeleted", name="cache")
    assert daemon.records("Held", name="web", hold="paused")
    assert not daemon.records("Updated") + daemon.records("PodDeleted", name="db")


async def test_a_freeze_at_the_top_holds_every_policy(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(top={"freezes": [{"from": "2020-01-01", "to": "2200-01-01", "reason": "for all"}]})

    assert "for all" in (await scene.once()).records("MaintenanceNotTriggered")[0]["reason"]


async def test_a_block_removes_canaries_and_covers_the_digest_under_another_tag(scene):
    old = await scene.running("Deployment", "web")
    await scene.deploy("Deployment", "edge", tagged(scene.release("web", "latest")))
    new, registry = scene.release("web", "1.1.0"), scene.box.registry
    canary = scene.policy(select={"names": ["web"]}, rollout={"canary": {"promote": "manual"}})
    scene.configure(canary, top=NO_POLL)
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking)

    assert "its canary is removed" in await control(scene, "block", tagged(new), "--reason", "leaks")

    assert (await daemon.says("RolledBack"))["request_reason"] == "leaks"
    registry.request(
        "PUT",
        f"{new.path}/manifests/latest",
        registry.request("GET", f"{new.path}/manifests/1.1.0"),
        MANIFEST_TYPE,
    )
    scene.configure(canary, scene.policy(name="edge", source="digest"), top=NO_POLL)
    for name in ("web", "edge"):
        await daemon.says("Held", name=name, hold="blocked")
    assert (await scene.names("Deployment"), await scene.image("Deployment", "web")) == (["edge", "web"], old)
    await control(scene, "unblock", tagged(new))
    await daemon.says("Updated", name="edge")


@pytest.mark.parametrize("by", ["tag", "digest"])
async def test_a_block_rolls_back_all_but_those_that_may_have_migrated(scene, by):
    old = await scene.running("Deployment", "web")
    await scene.deploy("Deployment", "worker", old)
    await scene.deploy("StatefulSet", "db", old, volumeClaimTemplates=[VOLUME])
    await scene.settled("StatefulSet", "db")
    new = scene.release("web", "1.1.0")
    scene.configure(top=NO_POLL)
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"), "db")
    hint = await scene.ask("rollback", "deploy/worker", "--wait")
    assert f"{scene.namespace}/db" in hint
    assert f"updater block {new.repository}@{new.digest} --rollback" in hint

    said = await control(
        scene, "block", tagged(new) if by == "tag" else f"{new.repository}@{new.digest}", "--rollback"
    )

    await daemon.says("RolledBack", name="web")
    await daemon.says("Held", name="db", hold="blocked")
    assert "db: keeps it, because rollback is auto" in said
    assert (await scene.image("Deployment", "web"), await scene.image("StatefulSet", "db")) == (old, str(new))


async def test_a_bulk_request_shows_what_it_touches_asks_first_and_waits(scene):
    for name in ("good", "bad", "current"):
        await scene.running("Deployment", name)
    good = scene.release("good", "1.1.0")
    scene.release("bad", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"approval": True})
    daemon = scene.daemon()
    for name in ("good", "bad"):
        await scene.ledger_says(lambda state: state.entry.offered, name)

    listed = await control(scene, "approve", "--all", "--dry-run")
    assert [name in listed for name in ("/good", "/bad", "/current")] == [True, True, False]
    assert "--yes" in await control(scene, "approve", "--policy", "test", status=2)
    assert not daemon.records("Updated")

    assert "RolledOut" in await control(scene, "approve", "--image", tagged(good), "--yes", "--wait")
    assert not scene.runs[-1].errors.read_text()
    await control(scene, "approve", "-l", "app=bad", "-A", "--yes", "--wait", "--reason", "try it", status=1)
    assert "RolloutFailed" in scene.runs[-1].log.read_text()
    assert "is current" in await scene.ask("now", "deploy/current", "--wait")
    history = json.loads(await scene.ask("history", "deploy/bad", "-o", "json"))
    assert [each.get("request_reason") for each in history if each["outcome"] == "Updated"] == ["try it"]
    await until(lambda: "(try it)" in scene.kubectl("get", "events"))

    daemon.process.terminate()
    await daemon.exit_status()
    await scene.ask("rollback", "deploy/good")
    assert "no daemon is running" in scene.runs[-1].errors.read_text()


async def test_a_second_pause_or_block_does_not_weaken_the_first(scene):
    new = scene.release("web", "1.1.0")
    await installed(scene)
    await scene.settled("Deployment", "web")
    await scene.once()

    await control(scene, "pause", "--reason=incident")
    assert "lasts longer and stays" in await control(scene, "pause", "--for=1s")
    await control(scene, "block", tagged(new), "--rollback", "--reason=one")
    await control(scene, "block", tagged(new), "--reason=two")
    daemon = await scene.once()

    assert [each["request_reason"] for each in daemon.records("Paused")] == ["incident"]
    assert [each["request_reason"] for each in daemon.records("Blocked")] == ["one", "two"]
    assert "1.0.0" in await scene.image("Deployment", "web")
    assert not (await scene.once()).records("Blocked")


async def test_a_pause_of_one_policy_names_the_command_that_ends_it(scene):
    await installed(scene)
    scene.release("web", "1.1.0")

    assert "`updater resume --policy test`" in await control(scene, "pause", "--policy=test")
    assert "`updater resume --policy test`" in (await scene.once()).records("Held")[0]["reason"]
