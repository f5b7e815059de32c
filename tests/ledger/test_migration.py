"""Format 2 becomes format 3. `tests/compatibility` shows that the daemon then goes on with it."""

import base64
import hashlib
import json
import zlib

import pytest

from tests.compatibility.stored import config_maps
from tests.compatibility.test_format_2 import STORED
from tests.ledger.test_format import leaves, stored_in
from updater.ledger import team_status
from updater.ledger.ledger import Ledger
from updater.ledger.migration import join
from updater.model.workload import Key

VALUES = {name: name for name in STORED.get_identifiers()} | {
    name: f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"
    for name in STORED.get_identifiers()
    if name.startswith("digest_")
}
TIMES = {"minute": "2027-01-01T00:00", "later": "2027-01-01T00:15:00Z"}
ENTRIES = json.loads(STORED.substitute(VALUES | TIMES, registry="r.example"))["entries"]


def opened(entries=ENTRIES):
    ledger = Ledger(None, "", "updater")
    shards = {each.name: each for each in ledger.workloads.shards}
    for item in config_maps(2, entries):
        shards[item["metadata"]["name"]].adopt(
            item | {"metadata": item["metadata"] | {"resourceVersion": "1"}}
        )
    return ledger


def writes_of_the_join(ledger):
    marked = {name: each for name, each in ledger.sets if each.model_extra}
    return [write for changes in join(marked) for write in changes.items()]


def joined(ledger):
    for name, update in writes_of_the_join(ledger):
        ledger.sets.put(name, update)
    return dict(ledger.sets)


def test_those_that_moved_together_become_one_set():
    sets = joined(opened()).values()

    assert sorted(
        [
            (batch.target, *(f"{each.key.name} {each.phase}" for each in batch.members))
            for batch in one.batches.values()
        ]
        for one in sets
    ) == [
        [("commit", "shared-a pending", "shared-b pending")],
        [("commit", "undeployed pending")],
        [("patch", "canary canary")],
        [("patch", "first done")],
        [("pull_request", "line-a proposed", "line-b proposed")],
        [("pull_request", "proposed proposed")],
        [("pull_request", "reverting revert-pending")],
    ]
    [group] = (each for each in sets if each.versions)
    assert (group.versions, [key.name for key, _ in group.order]) == (
        {"namespace/shop": "1.1.0"},
        ["first", "second"],
    )
    assert not any(each.model_extra for one in sets for each in (one, *one.batches.values(), *one.rollouts()))


def test_no_image_commit_or_pull_request_is_lost():
    ledger = opened()
    joined(ledger)

    lost = leaves(ENTRIES) - leaves(stored_in(ledger)) - {"Group"}

    assert not [
        each for each in lost if isinstance(each, str) and " " not in each and not each.startswith("2027")
    ]


@pytest.mark.parametrize("stored", range(len(writes_of_the_join(opened()))))
def test_a_crash_during_the_join_changes_nothing(stored):
    ledger = opened()
    for name, update in writes_of_the_join(ledger)[:stored]:
        ledger.sets.put(name, update)

    assert joined(ledger) == joined(opened())


[FIRST] = (each for each in ENTRIES if each["key"][2] == "first")
APPLIED, SECOND = FIRST["applied"]["app"], {"key": [*FIRST["key"][:2], "second"], "uid": "2"}
REBUILD = APPLIED["change"] | {
    "previous": APPLIED["change"]["image"],
    "image": "r.example/a:1.1.0@sha256:" + "b" * 64,
}


def failed(change, **rollout):
    """The entry of the group's second member, whose release has failed."""
    failure = {"failed": [change["image"].partition("@")[2]], "failed_group": APPLIED["group"]}
    if not rollout:
        return SECOND | failure
    common = {
        "policy": "group",
        "started": APPLIED["at"],
        "changes": {"app": change},
        "group": APPLIED["group"],
    }
    return SECOND | failure | {"rollout": common | rollout}


@pytest.mark.parametrize(
    ("second", "going_back"),
    [
        (failed(APPLIED["change"], phase="reverting"), ["first done", "second reverting"]),
        (failed(APPLIED["change"]), []),
        (failed(REBUILD) | {"applied": FIRST["applied"]}, []),
        (failed(REBUILD, phase="reverting") | {"applied": FIRST["applied"]}, ["second reverting"]),
    ],
    ids=["under way", "over", "an earlier build stays", "a later build goes back"],
)
def test_an_upgrade_takes_back_only_what_a_failure_under_way_is_about(second, going_back):
    sets = [each for each in joined(opened([FIRST, second])).values() if each.failure]

    assert sorted(f"{each.key.name} {each.phase}" for one in sets for each in one.rollouts()) == going_back


@pytest.mark.parametrize(("decision", "is_with_it"), [({}, True), ({"next_version": "1.1.0"}, False)])
def test_a_finished_build_of_a_moving_tag_is_with_the_one_in_flight_unless_it_awaits_that(
    decision, is_with_it
):
    decisions = {"app": {"outcome": "Held", "policy": "group", "reason": "it waits"} | decision}
    first = FIRST | {"applied": {"app": APPLIED | {"change": REBUILD}}, "decisions": decisions}

    sets = joined(opened([first, failed(REBUILD, phase="reverting")]))

    assert len(sets) == (1 if is_with_it else 2)


def test_an_entry_that_cannot_be_migrated_is_damaged_and_holds_its_workload():
    [entry] = (each for each in ENTRIES if each["key"][2] == "canary")

    ledger = opened([entry | {"rollout": {"phase": "canary"}}])

    assert "has a damaged entry" in ledger.problem_for(Key(*entry["key"]))


def test_a_teams_copy_in_format_2_is_read_until_the_daemon_replaces_it():
    document = json.dumps({"namespace": "ops", "controls": {}, "entries": ENTRIES})
    data = {"status.json.gz": base64.b64encode(zlib.compress(document.encode(), wbits=31)).decode()}

    copy = team_status.decode(
        {"metadata": {"labels": {team_status.TEAM_LABEL: "updater"}}, "binaryData": data}
    )

    assert {each.key: each.rollout for each in copy.states()} == {
        each.key: each.rollout for each in opened().states()
    }
