"""Crosses every target with every way of moving and every ending, and asserts the same of each cell."""

from itertools import combinations, count

import pytest

from tests.matrix.cells import CELLS, SAMPLE, Cell
from tests.matrix.sandbox import Sandbox
from updater.model.image import ImageRef
from updater.status.containers import containers_of

STORY = Cell("manual-merge", "group", "crash")
ACTS = {"block": "block", "undo": "undo", "deleted": "delete", "made-anew": "make_anew", "killed": "kill"}


def tag_of(image):
    return ImageRef.parse(image).tag


async def ends_of(world):
    """For each workload that the ledger knows: the version that it runs, and the state that `status` shows."""
    images, states = await world.images(), (await world.ledger()).states()
    return {
        each.key.name: (tag_of(images.get(each.key.name, "deleted")), view.state.name)
        for each in states
        for view in containers_of(each)
    }


async def violations(world):
    images, states = await world.images(), (await world.ledger()).states()
    found = [f"{each} has outlived its release" for each in await world.open_pull_requests()]
    if world.cell.target != "patch":
        in_git = await world.images_in_git()
        found += [
            f"{name} runs {each}, and Git has {in_git[name]}"
            for name, each in images.items()
            if each != in_git[name]
        ]
    recorded = {
        each
        for record in world.records()
        for each in {
            "Updated": [("patch", record["name"], record.get("image"))],
            "RolledBack": [("patch", record["name"], record.get("image"))],
            "Committed": [("commit", record.get("commit")), ("commit", record["name"], record.get("image"))],
            "Proposed": [("pull request", record.get("pull_request"))],
        }.get(record["outcome"], ())
    }
    found += [f"{each} has no record" for each in await world.writes() if each not in recorded]
    found += [
        f"status lacks or invents {each}" for each in {each.key.name for each in states} ^ images.keys()
    ]
    for state in (each for each in states if each.key.name in images):
        image, views = images[state.key.name], list(containers_of(state))
        is_bad = world.cell.fault and ImageRef.parse(image).digest == world.release.digest
        found += [f"{state.key} is still under way"] * bool(state.rollout or state.proposal or not views)
        for view in views:
            shown = view.new if view.state.name.startswith("Left") else view.old
            found += [f"{state.key} runs {image}, and status says {shown}"] * (shown != tag_of(image))
            found += [f"status hides that {state.key} is down"] * bool(
                is_bad and view.state.section != "problem"
            )
    return found


async def ends_well(world, expected=None):
    async def is_over():
        return not await violations(world) and expected in (None, await ends_of(world))

    await world.until(is_over)
    log = "\n".join(f"{each['name']} {each['outcome']}: {each['reason']}" for each in world.records())
    assert await is_over(), f"{await violations(world)}\n{await ends_of(world)}\n{log}"


async def until_logged(world, outcome, name):
    async def is_logged():
        return any((each["outcome"], each["name"]) == (outcome, name) for each in world.records())

    assert await world.until(is_logged)


async def play(world):
    """What a person does, they do while the subject soaks."""
    if act := ACTS.get(world.cell.ending):
        await until_logged(world, "Updated", world.cell.subject)
        await getattr(world, act)()
    await ends_well(world, world.cell.expected())
    assert await world.stays_quiet()
    assert not await violations(world)


@pytest.mark.parametrize("cell", CELLS, ids=str)
async def test_on_the_state_machine(model, cell):
    await play(model(cell))


@pytest.mark.parametrize(
    "cell",
    [pytest.param(each, marks=[pytest.mark.story] * (each == STORY)) for each in sorted({*SAMPLE, STORY})],
    ids=str,
)
async def test_on_the_real_parts(scene, repo, cell):
    await (world := Sandbox(cell, scene, repo)).start()
    await play(world)


def test_every_two_values_meet_in_the_sample():
    assert {pair for each in SAMPLE for pair in combinations(each, 2)} == {
        pair for each in CELLS for pair in combinations(each, 2)
    }


@pytest.mark.parametrize("cell", [each for each in CELLS if each.ending in {"healthy", "crash"}], ids=str)
async def test_a_kill_before_and_after_every_write_changes_no_end(model, cell):
    for step in count(1):
        await ends_well(world := model(cell, kill_at=step), cell.expected())
        if world.steps < step:
            break
    assert step > 4


@pytest.mark.parametrize("cell", [each for each in CELLS if each.ending in ACTS.keys() - {"killed"}], ids=str)
async def test_a_person_may_act_at_any_moment(model, cell):
    await ends_well(undisturbed := model(cell), cell._replace(ending="healthy").expected())
    for moment in range(undisturbed.ticks):
        world = model(cell)
        for _ in range(moment):
            await world.tick()
        await getattr(world, ACTS[cell.ending])()
        await world.stays_quiet()
        await ends_well(world)
