import random
from datetime import UTC, datetime, timedelta

import pytest

from updater.cli.history_output import as_text_cell
from updater.ledger import team_status
from updater.ledger.changes import Change
from updater.ledger.controls import Control
from updater.ledger.entries import Entry, Holds, Offered
from updater.ledger.image_diff import ImageDiff
from updater.ledger.keys import shard_number
from updater.ledger.ledger import Ledger
from updater.ledger.rollouts import Rollout
from updater.ledger.shard import MAX_SHARD_BYTES
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.record import Record
from updater.model.workload import Key
from updater.status.history import complete_since, control_rows

NOW = datetime(2027, 1, 1, tzinfo=UTC)
WEB = Key("Deployment", "shop", "web")


def noise(length, seed=0):
    """Text that compresses to no less than half."""
    return random.Random(seed).randbytes(length // 2).hex()


def entry(key=WEB, records=1):
    made = Entry(key=key, uid="u", holds=Holds(failed=("sha256:0",)))
    for number in range(records):
        made = made.with_history(
            Record.about(key, "Updated", "p", noise(200, f"{key}{number}")), NOW + timedelta(hours=number)
        )
    return made


def delete(stored, key, at=NOW):
    stored.put(entry(key))
    stored.keep_history(entry(key), at)
    stored.forget(key)


def neighbours(count):
    keys = (Key("Deployment", "shop", f"web-{number}") for number in range(count * 100))
    return [key for key in keys if shard_number(key) == 0][:count]


def test_a_deleted_workload_is_seen_only_by_the_history_and_for_thirty_days():
    stored = Ledger(None, "ops", "updater").workloads
    delete(stored, WEB)

    assert (WEB in stored, list(stored), stored.keys_except(set())) == (False, [], set())
    stored.expire_deleted(NOW + timedelta(days=29))
    assert (len(stored.find_deleted(WEB).history), stored.find_deleted(WEB).holds.failed) == (1, ())
    stored.expire_deleted(NOW + timedelta(days=31))
    assert not list(stored.deleted())


def test_under_churn_only_the_latest_deleted_workloads_are_kept():
    stored, keys = Ledger(None, "ops", "updater").workloads, neighbours(30)
    for number, key in enumerate(keys):
        delete(stored, key, NOW + timedelta(seconds=number))

    assert [each.key for each in stored.deleted()] == keys[-10:]


def test_a_team_sees_its_deleted_workload_only_in_the_history():
    ledger = Ledger(None, "ops", "updater")
    delete(ledger.workloads, WEB)
    data = team_status.encode(ledger, "shop", list(ledger.workloads.in_namespaces({"shop"})), [])

    copy = team_status.decode(
        {"metadata": {"labels": {team_status.TEAM_LABEL: "updater"}}, "binaryData": data}
    )

    assert (list(copy.workloads), [each.key for each in copy.workloads.deleted()]) == ([], [WEB])


def test_a_full_shard_gives_up_its_oldest_records_and_says_from_when_it_is_complete():
    stored, keys = Ledger(None, "ops", "updater").workloads, neighbours(750)
    for key in keys:
        stored.put(entry(key, 11))

    assert stored.shard_of(keys[0]).size <= MAX_SHARD_BYTES
    assert complete_since([entry(records=11)]) is None
    assert complete_since(stored) == NOW + timedelta(hours=5)


def test_what_releases_change_never_takes_the_room_of_a_record_or_a_proposal():
    stored, keys, diff = (
        Ledger(None, "ops", "updater").workloads,
        neighbours(150),
        ImageDiff(lines=(noise(7000),)),
    )
    offered = Offered(outcome="Held", policy="p", reason="r", diff=diff)
    changes = {"app": Change(previous="a:1", image="a:2", verified_by="", diff=diff)}
    names, rounds = {key: stored.sets.new_name(key, ()) for key in keys}, []
    for _ in range(2):
        for key, name in names.items():
            stored.put(entry(key, 3).replace(offered={"app": offered}))
            rollout = Rollout(key=key, uid="u", policy="p", phase="proposed", changes=changes, started=NOW)
            stored.sets.put(
                name, stored.sets.fitted(name, UpdateSet(batches={"0": Batch(members=(rollout,))}))
            )
        rounds.append(dict(stored.shard_of(keys[0]).values))

    assert rounds[0] == rounds[1]
    assert stored.shard_of(keys[0]).size <= MAX_SHARD_BYTES
    assert (stored.find(keys[-1]).offered, complete_since(stored)) == (
        {"app": offered.replace(diff=None)},
        None,
    )


def test_a_pause_that_was_replaced_has_not_run_out():
    hour = timedelta(hours=1)
    first = Control(id="a", at=NOW, until=NOW + 2 * hour, by="jo")
    second = Control(id="b", at=NOW + hour, until=NOW + 3 * hour, earlier=(first,))
    ledger = Ledger(None, "ops", "updater")
    ledger.controls.adopt({"data": {"pause": second.encode()}})

    items = [each.item for each in control_rows(ledger, NOW + 4 * hour)]

    assert [(each.outcome, each.at, each.requested_by) for each in items] == [
        ("Paused", NOW, "jo"),
        ("Paused", NOW + hour, None),
        ("Resumed", NOW + 3 * hour, None),
    ]


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t-1", "\\t-1"),
        ("a;=1", "a;'=1"),
        ("1.0-rc", "1.0-rc"),
    ],
)
def test_a_csv_cell_is_never_a_formula(value, cell):
    assert as_text_cell(value) == cell
