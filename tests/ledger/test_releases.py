from datetime import UTC, datetime, timedelta

import pytest

from updater.ledger.releases import Releases
from updater.ledger.shard import LARGEST_SHARD
from updater.model.image import ImageRef

NOW, WEB = datetime(2027, 1, 1, tzinfo=UTC), "r.example/web"


def digest(number):
    return f"sha256:{number:064}"


def note(releases, number, repository=WEB, **learnt):
    releases.note("p", ImageRef(repository, "main", digest(number)), NOW + timedelta(hours=number), **learnt)


def kept(releases, repository=WEB):
    return [int(each.digest.removeprefix("sha256:")) for each in releases.of("p", repository)]


def test_releases_are_bounded_and_go_with_their_repository():
    releases = Releases("updater")
    for number in range(250):
        note(releases, number)
    assert kept(releases) == list(range(249, 49, -1))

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

    assert kept(releases) == [*range(249, 49, -1), 0]


def test_many_busy_repositories_never_fill_a_config_map():
    releases, busy = Releases("updater"), [f"r.example/{'long' * 50}-{number}" for number in range(500)]
    note(releases, 0, busy[0], failed="Deployment shop/web")
    note(releases, 1)
    note(releases, 2)

    for number in range(500, 20_500):
        note(releases, number, busy[number % 500])

    assert max(each.size for each in releases.shards) < LARGEST_SHARD
    assert kept(releases) == [2, 1]
    assert kept(releases, busy[0])[:20] == list(range(20_000, 10_000, -500))
    assert releases.get("p", digest(0)).failed
