from collections import Counter

import pytest

from tests.matrix.cells import NEW, OLD, Cell
from tests.matrix.test_matrix import tag_of
from tests.support.scene import tagged
from updater.decide.decider import Decider

NAMES = ["web", "worker", *(f"worker-{n}" for n in range(48))]


@pytest.mark.parametrize("target", ["patch", "commit", "auto-merge"])
async def test_a_group_of_50_is_one_set_in_one_slot_and_costs_50_decisions(
    model, releases, monkeypatch, target
):
    world = model(cell := Cell(target, "group", "healthy"))
    for name in NAMES[2:]:
        world.add(name, tagged(releases["worker", OLD]))
    [policy] = cell.policies(maxConcurrent=1)
    world.configure([policy | {"select": {"names": NAMES}, "group": {"by": "part-of"}}])
    decide, decided = Decider.decide, Counter()

    async def counting(self, state, *arguments):
        decided[state.key.name] += 1
        return await decide(self, state, *arguments)

    monkeypatch.setattr(Decider, "decide", counting)

    await world.tick()

    assert decided == Counter(NAMES)
    sets = (await world.ledger()).sets
    assert ([len(list(each.rollouts())) for _, each in sets], sets.slots_taken("prod")) == ([50], 1)
    await world.tick()
    assert {tag_of(each) for each in (await world.images()).values()} == {NEW}
