from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.releases import Releases
from updater.ledger.shard import LARGEST_SHARD
from updater.model.image import ImageRef
from updater.model.workload import Key
from updater.reconcile.gates import LedgerGates

NOW, WEB = datetime(2027, 1, 1, tzinfo=UTC), "r.example/web"


def digest(number):
    return f"sha256:{number:064}"


def note(releases, number, repository=WEB, **learnt):
    image, now = ImageRef(repository, "main", digest(number)), NOW + timedelta(hours=number)
    releases.note("p", image, now)
    if learnt:
        releases.note("p", image, now, **learnt)


def kept(releases, repository=WEB):
    return [int(each.digest.removeprefix("sha256:")) for each in releases.of("p", repository)]


def test_releases_are_bounded_and_go_with_their_repository():
    releases = Releases("updater")
    for number in range(250):
        note(releases, number)
    assert kept(releases)[:100] == list(range(249, 149, -1))

    releases.prune({WEB}, NOW + timedelta(days=99))
    assert len(kept(releases)) == 200

    releases.prune(set(), NOW + timedelta(days=99))
    assert not any(each.values for each in releases.shards)


@pytest.mark.parametrize("learnt", [{"failed": "Deployment shop/web"}, {"taken_back": True}])
def test_good_releases_never_push_out_one_that_went_wrong(learnt):
    releases = Releases("updater")
    note(releases, 0, **learnt)

    for number in range(1, 250):
        note(releases, number)

    assert len(kept(releases)) == 201
    assert kept(releases)[-1] == 0


@pytest.mark.parametrize("hours", [1, 72, 150, 300, 720])
def test_builds_ripen_though_more_come_within_min_age_than_are_kept(hours):
    releases = Releases("updater")

    for number in range(1000):
        note(releases, number)
        if number >= hours:
            youngest_ripe = min(age for each in kept(releases) if (age := number - each) >= hours)
            assert youngest_ripe <= hours * 1.1


def test_the_latest_release_that_passed_stays_for_the_next_wave():
    releases = Releases("updater")

    for number in range(1000):
        note(releases, number, **({"passed": NOW} if number < 10 else {}))

    assert releases.get("p", digest(9)).passed


@pytest.mark.parametrize("learnt", [{"passed": NOW}, {"taken_back": True}])
def test_a_late_lesson_about_a_forgotten_digest_does_not_make_it_a_stand_in(learnt):
    ledger = Ledger(None, "", "updater")
    for number in (2, 3):
        note(ledger.releases, number)
    ledger.releases.note("p", ImageRef(WEB, "main", digest(1)), NOW + timedelta(hours=4), **learnt)
    gates = LedgerGates(
        ledger=ledger,
        policy=SimpleNamespace(name="p", min_age=timedelta(hours=1), rollout=SimpleNamespace(after=None)),
        entry=Entry(key=Key("Deployment", "shop", "web"), uid="u"),
        now=NOW + timedelta(hours=9),
        waive_age=False,
        waive_wave=False,
    )

    assert gates.ripe(WEB, ImageRef(WEB, "main", digest(2)))["main"] == [digest(3)]


def test_many_busy_repositories_never_fill_a_config_map():
    releases, busy = Releases("updater"), [f"r.example/{'long' * 50}-{number}" for number in range(500)]
    note(releases, 0, busy[0], failed="Deployment shop/web")
    note(releases, 1)
    note(releases, 2)

    for number in range(500, 20_500):
        note(releases, number, busy[number % 500])

    assert max(each.size for each in releases.shards) < LARGEST_SHARD
    assert kept(releases) == [2, 1]
    assert kept(releases, busy[0])[:10] == list(range(20_000, 15_000, -500))
    assert kept(releases, busy[0])[-2:] == [500, 0]
    assert releases.get("p", digest(0)).failed
