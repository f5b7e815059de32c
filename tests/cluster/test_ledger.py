import json

import pytest

from tests.support.scene import closed
from updater.kube.api import ConflictError
from updater.kube.resources import CONFIG_MAPS
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.shard import LEDGER_LABEL, LedgerError
from updater.ledger.workloads import entry_name, shard_number
from updater.model.workload import Key
from updater.sandbox.processes import until


async def shards(scene):
    return await scene.api.items(CONFIG_MAPS, scene.namespace, LEDGER_LABEL)


@pytest.mark.parametrize("damage", [{"format": "2"}, {"format": None}, {"junk": "{not json"}])
async def test_a_ledger_that_cannot_be_read_holds_updates_and_is_left_alone(scene, damage):
    await scene.running("Deployment", "web")
    scene.configure()
    await scene.once()
    [shard] = await shards(scene)
    await scene.api.patch(CONFIG_MAPS, scene.namespace, shard["metadata"]["name"], {"data": damage})
    scene.release("web", "1.1.0")
    before = await scene.versions()

    assert shard["metadata"]["name"] in (await scene.once()).records("Held", hold="state")[0]["reason"]
    assert await scene.versions() == before

    daemon = scene.daemon()
    await daemon.says("Held", hold="state")
    await scene.api.delete(CONFIG_MAPS, scene.namespace, shard["metadata"]["name"], {})
    await daemon.says("Updated")


async def test_a_deleted_workload_is_forgotten_and_a_new_one_of_its_name_starts_clean(scene):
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


def neighbours(count):
    keys = (Key("Deployment", "shop", f"web-{number}") for number in range(100_000))
    return [key for key in keys if shard_number(key) == 0][:count]


async def test_two_writers_lose_nothing_and_the_second_on_one_entry_is_told(scene):
    first, second = await two_writers(scene)
    one, other = neighbours(2)
    for ledger, key in ((first, one), (second, other)):
        ledger.workloads.put(Entry(key=key, uid="u"))
        await ledger.commit(key)

    second.workloads.put(Entry(key=one, uid="u", reverted=("theirs",)))
    await second.commit(one)
    first.workloads.put(Entry(key=one, uid="u", reverted=("ours",)))

    with pytest.raises(ConflictError):
        await first.commit(one)
    assert {each.key: each.reverted for each in (await scene.ledger()).workloads} == {
        one: ("theirs",),
        other: (),
    }


async def test_a_full_shard_says_so_instead_of_forgetting(scene):
    ledger, _ = await two_writers(scene)
    for key in neighbours(10):
        ledger.workloads.put(Entry(key=key, uid="u", reverted=("x" * 100_000,)))

    with pytest.raises(LedgerError, match="is full"):
        await ledger.flush()


async def test_a_full_shard_keeps_no_other_from_being_saved(scene):
    ledger, _ = await two_writers(scene)
    ledger.workloads.put(Entry(key=neighbours(1)[0], uid="u", reverted=("x" * 1_000_000,)))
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


async def test_a_refresh_tells_another_writers_change_from_our_own(scene):
    ours, theirs = (Ledger(scene.api, scene.namespace, "updater") for _ in range(2))
    key = Key("Deployment", "shop", "web")
    await ours.refresh()
    ours.workloads.put(Entry(key=key, uid="u"))
    await ours.flush()
    assert not await ours.workloads.shard_of(key).reload(scene.api, scene.namespace)

    await theirs.refresh()
    theirs.workloads.forget(key)
    await theirs.flush()

    assert await ours.refresh()
    assert key not in ours.workloads
