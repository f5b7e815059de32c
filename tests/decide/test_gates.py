from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from updater.decide.finder import Candidate
from updater.decide.gates import LedgerGates
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave
from updater.model.image import ImageRef
from updater.model.workload import Key

WEB = "r.example/web"


def build(number):
    return ImageRef(WEB, "main", f"sha256:{number:064}")


def hour(number):
    return datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=number)


def gates(ledger, now, name="staging", after=None, min_age=1):
    return LedgerGates(
        ledger=ledger,
        policy=SimpleNamespace(
            id=name, min_age=timedelta(hours=min_age), rollout=SimpleNamespace(after=after)
        ),
        entry=Entry(key=Key("Deployment", "shop", "web"), uid="u"),
        repositories=None,
        waves=[LocalWave(ledger, after, after)] if after else [],
        now=hour(now),
        waive_age=False,
        waive_wave=False,
    )


async def any_platform(_candidate):
    return None


async def hold_on(gates, image):
    holds = [await gate(Candidate(image)) for gate in gates.in_order(platform=any_platform).values()]
    return next((each.rule.hold for each in holds if each), None)


@pytest.mark.parametrize("verdict", [{"passed": hour(4)}, {"taken_back": True}, {}])
def test_a_forgotten_digest_that_is_recorded_again_does_not_pass_for_a_newer_build(verdict):
    ledger = Ledger(None, "", "updater")
    for number in (2, 3):
        ledger.releases.note("staging", build(number), hour(number))

    ledger.releases.note("staging", build(1) if verdict else replace(build(1), tag=None), hour(4), **verdict)

    assert gates(ledger, 9).eligible(WEB, build(2))["main"] == [build(3).digest]


async def test_a_wave_with_a_min_age_of_its_own_is_offered_the_latest_build_that_meets_both():
    ledger = Ledger(None, "", "updater")
    for number in range(1, 10):
        for policy in ("staging", "production"):
            ledger.releases.note(policy, build(number), hour(number))
        ledger.releases.note("staging", build(number), hour(number), passed=hour(number))
        production = gates(ledger, number, "production", after="staging", min_age=3)
        assert await hold_on(production, build(number)) == "age"

    assert production.eligible(WEB, build(1))["main"][0] == build(6).digest
    assert await hold_on(production, build(6)) is None


async def test_the_gates_leave_the_ledger_as_it_was():
    ledger = Ledger(None, "", "updater")

    assert await hold_on(gates(ledger, 1), build(1)) == "age"
    assert len(ledger.releases) == 0
