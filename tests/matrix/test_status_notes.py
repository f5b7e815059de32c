import secrets

import pytest

from tests.matrix.cells import Cell
from tests.support.scene import ALWAYS, closed
from updater.cli.status_output import OverviewPrinter
from updater.model.time import system_clock
from updater.status.containers import containers_of
from updater.status.overview import overview_of
from updater.status.remedies import Remedies

SALE = {"freezes": [{"from": "2000-01-01", "to": "2999-01-01", "reason": "sale"}]}


@pytest.mark.parametrize(
    ("policy", "newest", "shown"),
    [
        ({"maintenance": closed()}, "1.1.0", ""),
        ({"maintenance": closed()}, "2.0.0", "2.0.0"),
        ({"maintenance": ALWAYS | SALE}, "1.1.0", "sale"),
        ({"rollout": {"approval": True}}, "1.1.0", ""),
    ],
)
async def test_status_prints_a_reason_only_if_it_says_more_than_the_heading(
    model, registry, capsys, policy, newest, shown
):
    world, name = model(Cell("patch", "alone", "healthy")), f"notes/{secrets.token_hex(4)}"
    world.add("web", registry.push(name, "1.0.0"))
    for tag in {"1.1.0", newest}:
        registry.push(name, tag)
    world.configure([each | policy for each in world.cell.policies()])
    world.now = system_clock()
    await world.tick()
    [view] = (each for state in (await world.ledger()).states() for each in containers_of(state))

    OverviewPrinter(Remedies(), None, is_complete=False).print(overview_of([view]), ["waiting"])

    printed = capsys.readouterr().out
    assert "1.0.0 -> 1.1.0" in printed
    assert (view.reason in printed) == bool(shown)
    assert shown in view.reason
