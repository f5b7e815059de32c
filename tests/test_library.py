import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import updater
from updater import (
    AlwaysTrigger,
    CheckError,
    CheckFailed,
    ImageNotTrusted,
    MaintenanceNotTriggered,
    NoNewVersion,
    Offer,
    Outcome,
    RegistryGetter,
    Updated,
    Verdict,
    VersionUpdater,
    WindowTrigger,
    Workload,
)
from updater.model.time import parse_instant

WEB = Workload("Deployment", "shop", "web")


def python(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


class Own:
    """A getter, a validator or a trigger that gives a fixed answer, or raises it."""

    name = "own"

    def __init__(self, answer):
        self.answer = answer

    async def offer(self, *_):
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer

    verify = is_open = offer


OFFER, TRUSTED, DOWN = Offer(("1.1.0",)), Verdict(trusted=True, detail="me"), CheckError("it is down")


@pytest.fixture(scope="module")
def release(registry):
    registry.push("library-own", "1.0.0")
    return registry.push("library-own", "1.1.0")


async def decide(release, getter, validator, trigger, **options):
    decider = VersionUpdater(
        getter, [validator], [trigger], release.repository, plain_http=[release.host], **options
    )
    return await decider.get_version(WEB, "1.0.0")


def test_importing_the_package_loads_nothing_else():
    loaded = python("-c", "import sys, updater; print(*sys.modules)").split()
    assert [each for each in loaded if each.startswith(("updater.", "aiohttp", "pydantic", "sigstore"))] == []


def test_every_public_name_is_there():
    assert all(getattr(updater, name) for name in updater.__all__)
    assert not hasattr(updater, "Missing")


def test_outcomes_are_public_and_frozen():
    for kind in get_args(Outcome):
        assert getattr(updater, kind.__name__) is kind
        assert kind.__match_args__ == ("reason", "current_version", "next_version")
    with pytest.raises(dataclasses.FrozenInstanceError):
        NoNewVersion("why", "1.0.0", "1.0.0").reason = ""


async def test_parts_of_ones_own_give_a_pinned_image(release):
    match await decide(release, Own(OFFER), Own(TRUSTED), Own(answer=True)):
        case Updated(_, "1.0.0", "1.1.0", image=image, verified_by="me", trigger="own"):
            assert image == release
        case other:
            pytest.fail(str(other))


@pytest.mark.parametrize(
    ("offer", "verdict", "is_open", "kind", "words"),
    [
        (Offer(note="nothing yet"), TRUSTED, True, NoNewVersion, "nothing yet"),
        (DOWN, TRUSTED, True, CheckFailed, "it is down"),
        (OFFER, DOWN, True, CheckFailed, "it is down"),
        (OFFER, Verdict(trusted=False, detail="not scanned"), True, ImageNotTrusted, "not scanned"),
        (OFFER, TRUSTED, False, MaintenanceNotTriggered, "no trigger is open"),
        (OFFER, TRUSTED, DOWN, MaintenanceNotTriggered, "it is down"),
    ],
)
async def test_the_first_part_that_stops_gives_the_outcome(release, offer, verdict, is_open, kind, words):
    outcome = await decide(release, Own(offer), Own(verdict), Own(is_open))
    assert type(outcome) is kind
    assert words in outcome.reason


async def test_a_bug_in_a_part_reaches_the_caller(release):
    with pytest.raises(KeyError):
        await decide(release, Own(OFFER), Own(KeyError()), AlwaysTrigger())


async def test_a_window_that_closes_during_the_check_gives_no_update(release):
    times = [parse_instant("2026-06-01T03:59:59Z")]

    class Slow:
        async def verify(self, image, repositories):
            times.append(parse_instant("2026-06-01T04:00:00Z"))
            return TRUSTED

    outcome = await decide(
        release, RegistryGetter(), Slow(), WindowTrigger("22:00", "04:00"), clock=lambda: times[-1]
    )
    assert (type(outcome), outcome.pending.image) == (MaintenanceNotTriggered, release)
    assert outcome.next_window == parse_instant("2026-06-01T22:00:00Z")


def test_a_wrong_argument_is_refused_at_once():
    with pytest.raises(ValueError, match="patch, minor or major"):
        RegistryGetter("Minor")


def test_the_example_in_the_docs_runs(registry, signer, tmp_path):
    page = (Path(__file__).parents[1] / "docs/observe.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    running, newer = (
        registry.push("library-docs", "1.0.0"),
        signer.sign(registry.push("library-docs", "1.1.0")),
    )
    shutil.copy(signer.public_key, tmp_path / "cosign.pub")

    assert python("-c", example, str(running), cwd=tmp_path) == "1.1.0 is waiting\n"
    (tmp_path / "web.go").touch()
    assert python("-c", example, str(running), cwd=tmp_path) == f"write {newer}\n"
