import asyncio
import contextlib
import json

import pytest
from aiohttp import web

from tests.cluster.test_verdicts import is_soaking
from tests.compatibility.stored import config_maps
from tests.ledger.test_history import noise
from tests.ledger.test_migration import APPLIED, FIRST
from tests.support.proxy import api_proxy, never
from tests.support.scene import closed
from updater.kube.api import Api, ConflictError
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.resources import CONFIG_MAPS
from updater.ledger.entries import Entry, Holds
from updater.ledger.keys import entry_name, shard_number
from updater.ledger.ledger import Ledger
from updater.ledger.shard import LEDGER_LABEL, LedgerError
from updater.model.image import ImageRef
from updater.model.time import system_clock
from updater.model.workload import Key
from updater.sandbox.processes import until

WEB = ImageRef("r.example/web", "1.0.0", "sha256:" + "1" * 64)


async def shards(scene):
    return await scene.api.items(CONFIG_MAPS, scene.namespace, LEDGER_LABEL)


@pytest.mark.parametrize("damage", [{"format": "4"}, {"format": None}])
async def test_a_ledger_that_cannot_be_read_holds_updates_and_is_left_alone(scene, damage):
    await scene.running("Deployment", "web")
    scene.configure()
    await scene.once()
    [shard] = await shards(scene)
    await scene.api.patch(CONFIG_MAPS, scene.namespace, shard["metadata"]["name"], {"data": damage})
    scene.release("web", "1.1.0")
    before = await scene.versions()

    assert (
        shard["metadata"]["name"] in (await scene.once(status=1)).records("Held", hold="state")[0]["reason"]
    )
    assert await scene.versions() == before

    daemon = scene.daemon()
    await daemon.says("Held", hold="state")
    await scene.api.delete(CONFIG_MAPS, scene.namespace, shard["metadata"]["name"], {})
    await daemon.says("Updated")


@pytest.mark.story
async def test_a_damaged_entry_holds_only_its_workload_until_its_config_map_is_deleted(scene):
    damaged, healthy = (key.name for key in neighbours(2, scene.namespace))
    for name in (damaged, healthy):
        await scene.running("Deployment", name, repository="web")
    scene.configure()
    await scene.once()
    name, key = "updater-workloads-0", entry_name(Key("Deployment", scene.namespace, damaged))
    await scene.api.patch(CONFIG_MAPS, scene.namespace, name, {"data": {key: "{not json"}})
    scene.release("web", "1.1.0")
    daemon = scene.daemon()

    assert name in (await daemon.says("Held", name=damaged, hold="state"))["reason"]
    await scene.ledger_says(lambda state: state.finished("app"), healthy)
    assert (await scene.api.get(CONFIG_MAPS, scene.namespace, name))["data"][key] == "{not json"

    await scene.api.delete(CONFIG_MAPS, scene.namespace, name, {})
    await daemon.says("Updated", name=damaged)


async def test_a_ledger_that_is_deleted_under_the_daemon_is_written_again(scene):
    await scene.running("StatefulSet", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h", "rollback": True})
    daemon = scene.daemon()
    await scene.ledger_says(is_soaking)

    scene.kubectl("delete", "configmaps", "-l", LEDGER_LABEL)

    await scene.ledger_says(is_soaking)
    assert [each for each in daemon.lines if each["level"] == "error" and "written again" in each["event"]]
    await scene.restart_container("web-0", "app", 1)
    await daemon.says("RolledBack")


@pytest.mark.parametrize("refused", ["new ConfigMaps", "every write"])
async def test_a_rollback_waits_for_no_state(scene, refused):
    await scene.running("StatefulSet", "web")
    other = await scene.running("Deployment", "other")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h"})
    refusals = []

    async def quota(request):
        if "configmaps" in request.path and request.method in {
            "POST",
            "PATCH" if refused == "every write" else "",
        }:
            refusals.append(request)
            return web.Response(status=403)
        return None

    async with api_proxy(scene) as front:
        daemon = scene.daemon()
        await scene.ledger_says(is_soaking, "web")
        front.hook = quota
        for number in range(6):
            await scene.deploy("Deployment", f"other-{number}", other, replicas=0)
        scene.release("other", "1.1.0")
        await until(lambda: refusals)

        await scene.restart_container("web-0", "app", 1)

        await daemon.says("RolledBack", name="web")


async def test_a_deleted_workload_leaves_only_its_history_and_a_new_one_of_its_name_starts_clean(scene):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "doomed")
    scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()
    scene.kubectl("set", "image", "deploy/web", f"app={old}")
    assert (await scene.once()).records("Held", hold="reverted")

    scene.kubectl("delete", "deploy/web", "deploy/doomed")
    await scene.deploy("Deployment", "web", old)

    assert (await scene.once()).records("Updated", name="web")
    assert "doomed" not in json.dumps(await shards(scene))
    stored = (await scene.ledger()).workloads
    assert [each.key.name for each in stored] == ["web"]
    assert [(each.key.name, each.holds.reverted, each.offered) for each in stored.deleted()] == [
        ("web", (), {})
    ]


async def test_the_daemon_forgets_what_is_deleted_before_and_after_it_starts(scene):
    for name in ("before", "after"):
        await scene.running("Deployment", name)
    scene.configure(maintenance=closed(), top={"interval": "1h"})
    await scene.once()
    scene.kubectl("delete", "deploy/before")
    await scene.daemon().says("MaintenanceNotTriggered")

    scene.kubectl("delete", "deploy/after")

    async def is_empty():
        return not list((await scene.ledger()).workloads)

    await until(is_empty)


async def two_writers(scene):
    ledgers = [Ledger(scene.api, scene.namespace, "updater") for _ in range(2)]
    for ledger in ledgers:
        await ledger.refresh()
    return ledgers


def neighbours(count, namespace="shop"):
    keys = (Key("Deployment", namespace, f"web-{number}") for number in range(100_000))
    return [key for key in keys if shard_number(key) == 0][:count]


async def test_two_writers_lose_nothing_and_the_second_on_one_entry_is_told(scene):
    first, second = await two_writers(scene)
    one, other = neighbours(2)
    for ledger, key in ((first, one), (second, other)):
        ledger.workloads.put(Entry(key=key, uid="u"))
        await ledger.commit(key)

    second.workloads.put(Entry(key=one, uid="u", holds=Holds(reverted=("theirs",))))
    await second.commit(one)
    first.workloads.put(Entry(key=one, uid="u", holds=Holds(reverted=("ours",))))

    with pytest.raises(ConflictError):
        await first.commit(one)
    assert {each.key: each.holds.reverted for each in (await scene.ledger()).workloads} == {
        one: ("theirs",),
        other: (),
    }


async def test_a_full_shard_says_so_instead_of_forgetting(scene):
    ledger, _ = await two_writers(scene)
    for key in neighbours(21):
        ledger.workloads.put(Entry(key=key, uid="u", holds=Holds(reverted=(noise(100_000),))))

    with pytest.raises(LedgerError, match="is full"):
        await ledger.flush()


async def test_a_full_shard_of_format_2_is_migrated_and_saved_with_all_its_history(scene):
    alone = {name: each for name, each in APPLIED.items() if name != "group"}
    entry = FIRST | {"applied": {"app": alone}, "history": FIRST["history"] * 2}
    keys = neighbours(900_000 // len(json.dumps(entry, separators=",:")))
    [item] = config_maps(2, [entry | {"key": key} for key in keys])
    item["data"] = {
        name: text.replace('": ', '":').replace(', "', ',"') for name, text in item["data"].items()
    }
    await scene.api.create(CONFIG_MAPS, scene.namespace, item)

    await (ledger := Ledger(scene.api, scene.namespace, "updater")).refresh()
    await ledger.flush()

    [stored] = await shards(scene)
    assert stored["data"]["format"] == "3"
    states = (await scene.ledger()).states()
    assert {each.key: (len(each.entry.history), len(each.rollouts)) for each in states} == dict.fromkeys(
        keys, (4, 1)
    )


async def test_a_full_shard_keeps_no_other_from_being_saved(scene):
    ledger, _ = await two_writers(scene)
    ledger.workloads.put(Entry(key=neighbours(1)[0], uid="u", holds=Holds(reverted=("x" * 1_100_000,))))
    others = [key for number in range(20) if shard_number(key := Key("CronJob", "shop", f"job-{number}"))]
    for key in others:
        ledger.workloads.put(Entry(key=key, uid="u"))

    with pytest.raises(LedgerError):
        await ledger.flush()

    assert {each.key for each in (await scene.ledger()).workloads} == set(others)


async def test_a_remembered_workload_outside_the_configs_namespaces_is_not_updated(scene):
    old = await scene.running("Deployment", "web")
    scene.configure()
    await scene.once()
    scene.release("web", "1.1.0")
    scene.configure(top={"namespaces": ["elsewhere"]})

    assert not (await scene.once()).records()
    assert await scene.image("Deployment", "web") == old


async def test_a_save_changes_only_its_own_keys_and_leaves_no_record_of_owners(scene):
    ledger = Ledger(scene.api, scene.namespace, "updater")
    await ledger.refresh()
    names = (Key("Deployment", "shop", f"web-{number}") for number in range(1000))
    kept, gone, new, *_ = (key for key in names if shard_number(key) == 0)
    for key in (kept, gone):
        ledger.workloads.put(Entry(key=key, uid="u"))
    await ledger.flush()

    ledger.workloads.forget(gone)
    ledger.workloads.put(Entry(key=new, uid="u"))
    await ledger.flush()

    [shard] = await shards(scene)
    assert shard["data"].keys() == {"format", entry_name(kept), entry_name(new)}
    assert "managedFields" not in shard["metadata"]


@pytest.mark.story
async def test_a_large_shard_is_stored_compressed_and_an_entry_moves_between_the_two_forms(scene):
    ledger, reader = await two_writers(scene)
    first, *others = keys = neighbours(40)

    async def store(keys, uid):
        for key in keys:
            ledger.workloads.put(Entry(key=key, uid=uid, holds=Holds(reverted=("x" * 1000,))))
        await ledger.flush()
        await reader.refresh()
        assert [reader.workloads.find(key) for key in keys] == [ledger.workloads.find(key) for key in keys]
        [shard] = await shards(scene)
        assert reader.workloads.shards[0].size == ledger.workloads.shards[0].size < 20_000
        return {field for field in ("data", "binaryData") if entry_name(first) in shard.get(field, ())}

    assert await store(keys, "one") == {"data"}
    assert await store([first], "two") == {"binaryData"}
    for key in others:
        ledger.workloads.forget(key)
    assert await store([first], "three") == {"data"}
    assert [each.key for each in reader.workloads] == [first]


async def test_compressed_bytes_that_are_damaged_hold_only_their_workload(scene):
    ledger, _ = await two_writers(scene)
    damaged, healthy = neighbours(2)
    ledger.workloads.put(Entry(key=healthy, uid="u"))
    await ledger.flush()
    body = {"binaryData": {entry_name(damaged): "/////w=="}}
    await scene.api.patch(CONFIG_MAPS, scene.namespace, "updater-workloads-0", body)

    await ledger.refresh()

    assert [bool(ledger.problem_for(each)) for each in (damaged, healthy)] == [True, False]


async def test_changes_that_keep_coming_share_a_write(scene):
    async def start(key):
        ledger.workloads.put(Entry(key=key, uid="u"))
        await ledger.commit(key)

    keys = neighbours(20)
    async with behind_a_proxy(scene) as (ledger, front), asyncio.TaskGroup() as tasks:
        front.seen.clear()
        for key in keys:
            tasks.create_task(start(key))
            # One in each turn of the event loop, as the work queue starts them.
            await asyncio.sleep(0)
        await until(lambda: ledger.workloads.shards[0].version and not ledger.workloads.shards[0].dirty)

    assert [each.method for each in front.seen] == ["POST"]
    assert {each.key for each in (await scene.ledger()).workloads} == set(keys)


@pytest.mark.parametrize("met_by", ["refresh", "save"])
async def test_another_writers_change_is_news_and_our_own_is_not(scene, met_by):
    ours, theirs = (Ledger(scene.api, scene.namespace, "updater") for _ in range(2))
    key, neighbour = neighbours(2)
    await ours.refresh()
    ours.workloads.put(Entry(key=key, uid="u"))
    await ours.flush()
    await ours.workloads.shard_of(key).reload(scene.api, scene.namespace)
    assert not ours.pop_external_change()

    await theirs.refresh()
    theirs.workloads.forget(key)
    await theirs.flush()

    ours.workloads.put(Entry(key=neighbour, uid="u"))
    await (ours.refresh() if met_by == "refresh" else ours.flush())

    assert key not in ours.workloads
    assert [ours.pop_external_change(), ours.pop_external_change()] == [True, False]


@contextlib.asynccontextmanager
async def behind_a_proxy(scene):
    async with api_proxy(scene) as front, Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api:
        ledger = Ledger(api, scene.namespace, "updater")
        await ledger.refresh()
        yield ledger, front


@pytest.mark.parametrize("exists", [True, False])
async def test_a_write_whose_answer_was_lost_does_not_undo_a_later_change(scene, exists):
    async def lose_the_answer(request):
        front.hook = None
        await front.fetch(request)
        return web.Response(status=504)

    async with behind_a_proxy(scene) as (ledger, front):
        ledger.releases.note("p", WEB, system_clock())
        if exists:
            await ledger.flush()
        front.hook = lose_the_answer
        ledger.releases.note("p", WEB, system_clock(), passed=system_clock())
        with pytest.raises(LedgerError):
            await ledger.flush(hurry=True)

        ledger.releases.note("p", WEB, system_clock(), failed="Deployment shop/web")
        await ledger.flush()

    assert (await scene.ledger()).releases.get("p", WEB.digest).failed


@pytest.mark.parametrize(
    ("ignores_age", "verdict", "is_stored"),
    [(False, {}, True), (True, {}, False), (True, {"failed": "Deployment shop/web"}, True)],
)
async def test_a_release_is_stored_before_a_write_if_a_decision_depends_on_it(
    scene, ignores_age, verdict, is_stored
):
    ledger, key = Ledger(scene.api, scene.namespace, "updater"), Key("Deployment", "shop", "web")
    await ledger.refresh()
    ledger.releases.policies_ignoring_age = {"p"} if ignores_age else ()
    ledger.releases.note("p", WEB, system_clock(), **verdict)
    ledger.workloads.put(Entry(key=key, uid="u"))

    await ledger.commit(key, [("p", WEB.digest)])

    stored = await scene.ledger()
    assert key in stored.workloads
    assert bool(stored.releases.get("p", WEB.digest)) == is_stored

    await ledger.flush()
    assert (await scene.ledger()).releases.get("p", WEB.digest)


async def test_a_flush_does_not_keep_trying_a_server_that_refuses(scene):
    async def refuse(_request):
        return web.Response(status=403)

    async with behind_a_proxy(scene) as (ledger, front):
        ledger.releases.note("p", WEB, system_clock())
        front.hook, front.seen = refuse, []

        with pytest.raises(LedgerError):
            await ledger.flush()

    assert len(front.seen) <= 2


async def test_a_hurried_flush_sends_every_write_before_any_is_answered(scene):
    keys = [Key("Deployment", "shop", f"web-{number}") for number in range(20)]
    all_are_sent = asyncio.Barrier(len(set(map(shard_number, keys))))

    async def hold(_request):
        await all_are_sent.wait()

    async with behind_a_proxy(scene) as (ledger, front):
        front.hook = hold
        for key in keys:
            ledger.workloads.put(Entry(key=key, uid="u"))
        await ledger.flush(hurry=True)

    assert {each.key for each in (await scene.ledger()).workloads} == set(keys)


async def test_a_stop_says_so_when_the_last_save_runs_out_of_time(scene):
    async def hang_on_saves(request):
        if request.method != "GET" and "configmaps" in request.path:
            await never()

    await scene.running("Deployment", "web")
    scene.configure()
    async with api_proxy(scene, hang_on_saves):
        daemon = scene.daemon()
        await daemon.says("NoNewVersion")
        daemon.process.terminate()

        assert await daemon.exit_status() == 0

    assert "last save ran out of time" in daemon.log.read_text()


@pytest.mark.parametrize(("name", "is_readable"), [("updater-later", True), ("updater-workloads-64", False)])
async def test_a_later_releases_config_map_is_left_alone_unless_it_is_a_shard(scene, name, is_readable):
    metadata = {"name": name, "labels": {LEDGER_LABEL: "updater"}}
    await scene.api.create(CONFIG_MAPS, scene.namespace, {"metadata": metadata})

    assert (not (await scene.ledger()).problem) == is_readable
