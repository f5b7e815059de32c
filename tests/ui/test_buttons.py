from tests.support.fleet import entry, held, image, running
from updater.status.containers import containers_of
from updater.ui.buttons import releases_in


def test_a_row_that_does_not_know_its_release_offers_no_block_of_the_one_that_runs():
    failed = running(entry("web", "CheckFailed", next_version="1.1.0"), "web")
    invalid = running(entry("web", "Held", hold="policy"), "web")

    assert [releases_in(list(containers_of(each))) for each in (failed, invalid)] == [[], []]


def test_block_names_the_digest_of_a_tag_that_other_builds_may_have():
    current, waiting = running(entry("web"), "web"), running(held("api", "api", "approval"), "api")

    found = [releases_in(list(containers_of(each))) for each in (current, waiting)]

    assert found == [[image("web", "1.0.0").replace(":1.0.0", "")], [image("api", "1.1.0").partition("@")[0]]]
