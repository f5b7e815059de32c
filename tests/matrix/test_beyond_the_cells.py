"""Update sets beside what the cells lack: moving tags, slots, volumes, reloads and a restart at a bad moment."""

import secrets
from itertools import count

import pytest

from tests.matrix.cells import NEW, OLD, Cell
from tests.matrix.model import ROLLOUT
from tests.matrix.test_matrix import ends_of, tag_of, until_logged, violations
from tests.support.scene import tagged
from updater.model.image import digest_of
from updater.model.workload import Key, PodTraits

VOLUME = PodTraits(claims=("data",))
UNORDERED = {"group": {"by": "part-of"}}
CRASH = "CrashLoopBackOff"


def configure(world, *names, policy=None, **rollout):
    [usual] = world.cell.policies(**ROLLOUT | rollout)
    world.configure([usual | {"select": {"names": names}} | (policy or {})])


async def tags(world):
    return {name: tag_of(image) for name, image in (await world.images()).items()}


@pytest.mark.parametrize("crashes", ["web", "worker"])
@pytest.mark.parametrize(
    "builds",
    [["web worker", "web worker"], ["web worker", "web worker", "web worker"], ["web worker", "web", "web"]],
    ids=str,
)
async def test_a_group_on_a_moving_tag_goes_back_by_one_build(model, registry, client, builds, crashes):
    world, folder = model(Cell("patch", "group", "healthy")), secrets.token_hex(4)
    for name in ("web", "worker"):
        world.add(name, registry.push(f"{folder}/{name}", "stable"))
    configure(world, "web", "worker", policy={"source": {"digest": {}}})

    async def build(names, fails=None):
        built = {name: registry.push(f"{folder}/{name}", "stable").digest for name in names.split()}
        world.faults[built.get(fails, built["web"])] = fails and CRASH
        client.invalidate()
        await world.run(16)
        return built

    good = {}
    for names in builds[:-1]:
        good |= await build(names)
    await build(builds[-1], crashes)

    assert {name: digest_of(image) for name, image in (await world.images()).items()} == good


async def test_a_build_that_overtakes_another_fails_without_it(model, registry, client):
    world, folder, names = model(Cell("patch", "group", "healthy")), secrets.token_hex(4), ["a", "b", "c"]
    for name in names:
        world.add(name, registry.push(f"{folder}/{name}", "stable"))
    configure(world, *names, policy={"source": {"digest": {}}, "group": {"by": "part-of", "order": names}})
    first = digest_of((await world.images())["c"])
    second = {name: registry.push(f"{folder}/{name}", "stable").digest for name in names}
    await until_logged(world, "Updated", "b")
    third = {name: registry.push(f"{folder}/{name}", "stable").digest for name in "ac"}
    world.faults[third["c"]] = CRASH
    client.invalidate()

    await world.run(20)

    images = await world.images()
    assert {name: digest_of(images[name]) for name in names} == second | {"c": first}


@pytest.mark.parametrize("target", ["patch", "commit"])
async def test_a_group_frees_its_slot_for_the_workload_that_it_waits_for(model, releases, target):
    world = model(Cell(target, "group", "healthy"))
    world.add("worker", tagged(releases["web", OLD]), pod=VOLUME)
    world.add("zone", tagged(releases["web", OLD]), labels={})
    configure(world, "web", "worker", "zone", policy=UNORDERED, maxConcurrent=1)

    await world.run(20)

    assert await tags(world) == dict.fromkeys(["web", "worker", "zone"], NEW)
    assert (await world.ledger()).sets.slots_taken("prod") == 0


async def test_a_group_that_was_paused_between_two_steps_needs_a_free_slot(model, releases):
    world, members = model(Cell("patch", "group", "healthy")), ["web", "worker", "worker-2"]
    world.add("worker-2", tagged(releases["worker", OLD]))
    world.add("api", tagged(releases["web", OLD]), labels={})
    configure(world, *members, maxConcurrent=1)
    await until_logged(world, "Updated", "web")
    world.set_control(policy="prod")
    await until_logged(world, "RolledOut", "web")
    world.lift_controls()
    configure(world, "api", *members, maxConcurrent=1)

    await world.tick()

    assert await tags(world) == {"api": NEW, "web": NEW, "worker": OLD, "worker-2": OLD}
    await world.run(10)
    assert set((await tags(world)).values()) == {NEW}


@pytest.mark.parametrize("cause", ["block", "failure elsewhere"])
async def test_a_volume_keeps_a_release_that_was_deployed_and_ran_between_two_reconciles(
    model, releases, cause
):
    world = model(Cell("commit", "alone", "healthy"))
    world.add("web", tagged(releases["web", OLD]), pod=VOLUME)
    await until_logged(world, "Committed", "web")
    if cause == "block":
        await world.block()
    else:
        world.daemon.ledger.releases.note("prod", world.release, world.now, failed="Deployment shop/api")

    await world.run(6)

    assert await tags(world) == {"web": NEW}


async def test_a_failure_outside_a_finished_group_takes_back_only_the_member_that_never_ran(model, releases):
    world = model(Cell("patch", "group", "healthy"))
    world.cluster.scaled_to_zero.add("worker")
    world.add("worker", tagged(releases["worker", OLD]))
    await until_logged(world, "RolledOut", "worker")
    world.add("zone", tagged(releases["worker", OLD]), labels={})
    world.faults[world.release.digest] = CRASH
    configure(world, "web", "worker", "zone")

    await world.run(10)

    assert await tags(world) == {"web": NEW, "worker": OLD, "zone": OLD}


@pytest.mark.parametrize(
    "reloaded",
    [{"name": "other", "select": {"names": ["none"]}}, {"group": None}, {"rollout": {"rollback": False}}],
    ids=["no policy", "no group", "no rollback"],
)
async def test_a_member_goes_back_with_its_group_only_while_the_config_says_so(model, reloaded):
    world = model(Cell("patch", "group", "healthy"))
    configure(world, "web", "worker", policy=UNORDERED, soak="200s")
    await world.run(3)
    [policy] = world.cell.policies()
    world.configure([{name: each for name, each in (policy | reloaded).items() if each}])
    world.faults[world.release.digest] = CRASH
    worker = world.cluster.get(Key("Deployment", "shop", "worker"))
    world.cluster.set_image(worker, worker.image_of("app"))

    await world.run(6)
    configure(world, "web", "worker", policy=UNORDERED)
    await world.run(6)

    assert [(name, tag_of(image)) for _, name, image in world.written[2:]] == [("worker", OLD)]


async def test_a_pause_outlasts_a_rename_whose_first_reconcile_fails(model):
    world = model(Cell("patch", "alone", "healthy"))
    world.set_control(policy="prod")
    await world.tick()
    configure(world, "web", policy={"name": "renamed"})

    world.start().reconciler.fail(Key("Deployment", "shop", "web"), "the API server is too slow")
    await world.run(3)

    assert await ends_of(world) == {"web": (OLD, "Paused")}


@pytest.mark.parametrize("target", ["commit", "auto-merge"])
async def test_a_write_has_its_record_if_the_daemon_is_killed_and_the_workload_deleted(model, target):
    for step in count(1):
        world = model(Cell(target, "alone", "healthy"), kill_at=step)
        while world.steps < step and world.ticks < 10:
            await world.tick()
        await world.delete()
        await world.run(4)

        assert not await violations(world)
        if world.steps < step:
            break
    assert step > 4
