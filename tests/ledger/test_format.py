import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from updater.ledger.entries import Entry, HistoryItem, Holds
from updater.ledger.keys import entry_name
from updater.ledger.ledger import Ledger
from updater.ledger.rollouts import Settings
from updater.ledger.shard import UnreadableError
from updater.model.image import ImageRef
from updater.model.request import LIFETIME
from updater.model.workload import Key

STORED = Path(__file__).with_name("format-1.json").read_text()
DB, DIGEST, NOW = Key("StatefulSet", "shop", "db"), f"sha256:{'a' * 64}", datetime(2027, 1, 1, tzinfo=UTC)


def opened(text="{}"):
    ledger = Ledger(None, "", "updater")
    shards = {each.name: each for each in ledger.workloads.shards + ledger.releases.shards}
    for name, data in json.loads(text).items():
        shards[name].adopt({"metadata": {"name": name, "resourceVersion": "1"}, "data": data})
    return ledger


def leaves(value):
    if isinstance(value, dict | list):
        return {
            leaf for each in (value.values() if isinstance(value, dict) else value) for leaf in leaves(each)
        }
    return {value}


def stored_in(ledger):
    shards = ledger.workloads.shards + ledger.releases.shards
    return {
        each.name: {key: json.loads(text) for key, text in each.values.items()}
        for each in shards
        if each.values
    }


def test_what_format_1_stored_opens_whole():
    ledger = opened(STORED)
    old, release = (json.loads(next(iter(data.values()))) for data in json.loads(STORED).values())
    [state] = ledger.states()
    entry, rollout, finished = state.entry, state.rollout, state.finished("side")

    assert json.loads(ledger.releases.get("shop", DIGEST).encode()) == release
    for name in ("policy", "phase", "changes", "started", "generation", "canary", "clocks"):
        assert rollout.as_json()[name] == old["rollout"][name]
    assert rollout.permission.as_json() == {name: old["rollout"][name] for name in ("trigger", "request")}
    assert rollout.settings == Settings(timeout=600, soak=60, no_rollback="volume", on_delete=True)
    assert (finished.changes["side"].as_json(), finished.verdict) == (
        old["applied"]["side"]["change"],
        "passed",
    )
    assert entry.holds.reverted == entry.requests.approved == entry.requests.retried == (DIGEST,)
    assert all(entry.requests.has_used(verb, rollout.permission.request) for verb in LIFETIME)
    assert entry.deleted_pods.as_json() == {
        "revision": "db-1",
        "uids": old["freed"],
        "unconfirmed": old["deleting"],
    }
    assert entry.offered["app"].as_json() == old["decisions"]["app"]
    assert [entry.as_json()[name] for name in ("history", "runs_since")] == [
        old["history"],
        old["runs_since"],
    ]
    # Two defaults, a checksum that format 2 takes differently, and the reason for a rollback that isn't under way.
    assert leaves(old) - leaves(stored_in(ledger)) == {600, 60, 7, "why"}


def with_a_new_field_in_each_model(value):
    if isinstance(value, list):
        return list(map(with_a_new_field_in_each_model, value))
    if not isinstance(value, dict):
        return value
    is_a_model = value.keys() & {
        "policy",
        "uid",
        "previous",
        "replicas",
        "progress",
        "batches",
        "members",
        "reverted",
        "on_delete",
    }
    inner = {key: with_a_new_field_in_each_model(each) for key, each in value.items()}
    return inner | ({"later": {"a": [1, None]}} if is_a_model else {})


def test_fields_from_a_later_release_survive_a_change_at_every_level():
    expected = with_a_new_field_in_each_model(stored_in(opened(STORED)))
    shards = {
        name: {key: json.dumps(each) for key, each in data.items()} | {"format": "3"}
        for name, data in expected.items()
    }
    ledger, name = opened(json.dumps(shards)), "set.StatefulSet_shop_db.1"
    update = ledger.sets.find(name)
    [rollout] = update.rollouts()

    ledger.workloads.put(ledger.workloads.find(DB).replace(uid="changed"))
    ledger.sets.put(
        name, update.with_batch("0", update.batches["0"].replace(members=(rollout.replace(error="changed"),)))
    )
    ledger.releases.note("shop", ImageRef("ghcr.io/acme/db", None, DIGEST), NOW, taken_back=False)

    workloads, [release] = expected["updater-workloads-41"], expected["updater-releases-2"].values()
    workloads["StatefulSet_shop_db"]["uid"] = workloads[name]["batches"]["0"]["members"][0]["error"] = (
        "changed"
    )
    del release["taken_back"]
    assert stored_in(ledger) == expected


def test_a_later_format_is_refused():
    with pytest.raises(UnreadableError, match="has format 4"):
        opened(STORED.replace('"format": "1"', '"format": "4"'))


def test_the_longest_names_make_distinct_keys_that_a_config_map_accepts():
    names = {entry_name(Key("StatefulSet", "n" * 63, "w" * 252 + last)) for last in "ab"}

    assert [len(each) <= 253 for each in names] == [True, True]


def test_a_full_shard_gives_up_its_histories_and_keeps_its_holds():
    ledger = opened()
    history = (HistoryItem(at=NOW, outcome="Updated", policy="p", reason="x" * 1_100_000),)

    ledger.workloads.put(Entry(key=DB, uid="u", holds=Holds(reverted=(DIGEST,)), history=history))

    assert ledger.workloads.find(DB) == Entry(
        key=DB, uid="u", holds=Holds(reverted=(DIGEST,)), is_history_cut=True
    )
