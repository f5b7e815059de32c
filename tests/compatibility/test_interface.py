"""`released.txt` is the interface of release 0.2.0. Lines may be added to it, and never changed."""

from pathlib import Path

from tests.compatibility.interface import interface

RELEASED = set(Path(__file__).with_name("released.txt").read_text().splitlines())


def test_all_that_was_released_is_still_there():
    assert {line.split()[0] for line in RELEASED} == {
        "library",
        "command",
        "config",
        "chart",
        "metric",
        "audit",
        "cluster",
        "history",
        "releases",
    }
    assert sorted(RELEASED - interface()) == []
