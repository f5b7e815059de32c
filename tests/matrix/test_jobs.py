"""Jobs before an update where they meet other features, over hours and days of the model's time."""

from dataclasses import replace
from datetime import timedelta
from itertools import count

import pytest

from tests.matrix.cells import NEW, OLD, Cell
from tests.matrix.model import ROLLOUT, ModelCronJob
from tests.matrix.model_targets import PullRequestModel
from tests.matrix.test_matrix import tag_of
from tests.support.jobs import BACKUP, MIGRATE, step
from tests.support.scene import tagged
from updater.decide.finder import ReleaseFinder
from updater.model.errors import CheckError
from updater.model.image import repository_of
from updater.model.workload import Container
from updater.status.containers import containers_of

STEPS = [step(BACKUP, optional=True), step(MIGRATE, optional=True)]
ONE_MINUTE = {"maintenance": {"triggers": [{"window": {"start": "00:00", "end": "00:01"}}]}}


def configure(world, before=STEPS, **fields):
    [policy] = world.cell.policies(**ROLLOUT, before=before)
    world.configure([policy | fields])


@pytest.fixture
def start(model, releases):
    def make(target="patch", way="alone", ending="healthy", policy=None, kill_at=None, **cron_jobs):
        """Each of `cron_jobs`, such as `web_migrate`, has the fields of its `ModelCronJob`."""
        world = model(Cell(target, way, ending), kill_at=kill_at)
        for name, fields in cron_jobs.items():
            workload, job = name.split("_")
            own = (
                repository_of(str(releases[world.cell.workloads[workload], OLD]))
                if job == "migrate"
                else "tools"
            )
            world.cluster.cron_jobs[f"{workload}-{job}"] = ModelCronJob(own, **fields)
        configure(world, **policy or {})
        return world

    return make


def ran(world):
    return [each.cron_job for each in world.cluster.jobs.values()]


async def until_started(world, cron_job):
    async def has_started():
        return cron_job in ran(world)

    assert await world.until(has_started)


async def tags(world):
    return {name: tag_of(image) for name, image in (await world.images()).items()}


async def views(world):
    states = (await world.ledger()).states()
    return {
        state.key.name: view for state in states for view in containers_of(state) if view.container == "app"
    }


def told(world, outcome):
    return [each for each in world.records() if each["outcome"] == outcome]


@pytest.mark.parametrize("way", ["alone", "group", "shared-line"])
@pytest.mark.parametrize("target", ["patch", "commit", "auto-merge"])
async def test_a_kill_at_any_moment_runs_each_job_once_and_before_the_write(start, target, way):
    for moment in count(1):
        world = start(target, way, kill_at=moment, web_backup={}, web_migrate={})
        await world.run(26)
        assert ran(world) == ["web-backup", "web-migrate"], moment
        assert set((await tags(world)).values()) == {NEW}, moment
        own = [each[0] for each in world.written if "web" in str(each[1]) and each[0] in {"job", "patch"}]
        assert own[:2] == ["job", "job"], moment
        if world.steps < moment:
            break


async def test_a_pause_between_a_groups_steps_is_a_problem_and_its_end_needs_no_window(start):
    world = start(way="group", policy=ONE_MINUTE, web_migrate={})
    await world.run(4)
    world.set_control()
    await world.run(12)
    assert await tags(world) == {"web": NEW, "worker": OLD}
    assert (await views(world))["worker"].state.name == "MigrationWaits"

    world.lift_controls()
    await world.run(8)

    assert (await views(world))["worker"].state.name == "NoNewVersion"
    assert told(world, "Updated")[-1]["trigger"] == "migration"


async def test_a_migration_opens_no_window_for_another_release(start, registry, client):
    world = start(way="group", policy=ONE_MINUTE, web_migrate={"seconds": 100})
    proxy = Container("proxy", tagged(registry.push("matrix/proxy", "1.0.0")))
    worker = next(each for each in world.cluster if each.name == "worker")
    world.cluster.from_files[worker.key] = replace(worker, containers=(*worker.containers, proxy))
    await world.run(8)
    registry.push("matrix/proxy", NEW)
    client.invalidate()

    await world.run(20)

    assert [(each["name"], each["container"]) for each in told(world, "Updated")] == [
        ("web", "app"),
        ("worker", "app"),
    ]


async def test_a_block_after_a_migration_is_a_problem_and_its_end_needs_no_window(start):
    world = start(policy=ONE_MINUTE, web_backup={}, web_migrate={"seconds": 90})
    await until_started(world, "web-migrate")
    await world.block()
    await world.run(14)
    view = (await views(world))["web"]
    assert (view.state.section, "backed up by Job web-backup-" in view.reason) == ("problem", True)

    world.lift_controls()
    await world.run(10)

    assert (await tags(world), ran(world).count("web-migrate")) == ({"web": NEW}, 1)


async def test_a_workload_that_is_made_anew_waits_for_its_migration(start):
    world = start(web_migrate={"seconds": 120})
    await until_started(world, "web-migrate")

    await world.make_anew()
    await world.run(25)

    assert (await tags(world), ran(world)) == ({"web": NEW}, ["web-migrate"])


async def test_a_group_waits_for_the_migration_of_a_member_that_is_deleted(start):
    policy = {"group": {"by": "part-of"}}
    world = start(way="group", policy=policy, worker_migrate={"seconds": 100, "fails": True})
    await until_started(world, "worker-migrate")

    await world.delete()
    await world.run(8)
    assert await tags(world) == {"web": OLD}
    await world.run(4)

    assert len(told(world, "JobFailed")) == 1


@pytest.mark.parametrize("cause", ["registry", "pull request"])
async def test_a_long_wait_after_a_migration_is_a_problem(start, monkeypatch, cause):
    world = start("auto-merge", web_migrate={})
    await until_started(world, "web-migrate")

    async def fail(*_arguments, **_options):
        raise CheckError("no answer")

    if cause == "registry":
        monkeypatch.setattr(ReleaseFinder, "why_withdrawn", fail)
    else:
        monkeypatch.setattr(PullRequestModel, "propose", PullRequestModel.status)
    await world.run(6)
    assert not told(world, "RolloutStalled")
    await world.run(10)

    assert [each["reason_code"] for each in told(world, "RolloutStalled")] == ["MigrationWaits"]
    assert (await views(world))["web"].state.name == "MigrationWaits"


@pytest.mark.parametrize(("fails", "web"), [(False, NEW), (True, OLD)])
async def test_an_earlier_step_stays_once_a_later_one_has_migrated(start, fails, web):
    world = start(way="group", ending="crash", worker_migrate={"fails": fails})

    await world.run(25)

    assert await tags(world) == {"web": web, "worker": web}


async def test_a_backup_that_outlasts_each_window_is_reported(start):
    world = start(policy=ONE_MINUTE, web_backup={"seconds": 80})
    for _ in range(3):
        await world.run(12)
        world.now += timedelta(days=1, seconds=-120)

    assert (await tags(world), len(ran(world))) == ({"web": OLD}, 3)
    assert [each["reason_code"] for each in told(world, "RolloutStalled")] == ["JobsInterrupted"] * 2


async def test_a_backup_is_made_again_after_hours_without_a_daemon(start):
    world = start(web_backup={})
    await until_started(world, "web-backup")

    world.now += timedelta(hours=7)
    await world.run(8)

    assert (await tags(world), len(ran(world))) == ({"web": NEW}, 2)


@pytest.mark.parametrize(("first", "then"), [(STEPS[:1], STEPS), (STEPS, STEPS[:1])])
async def test_a_change_to_the_steps_during_a_backup_counts(start, first, then):
    world = start(policy={"before": first}, web_backup={"seconds": 40}, web_migrate={})
    await until_started(world, "web-backup")

    configure(world, then)
    await world.run(20)

    assert (await tags(world), "web-migrate" in ran(world)) == ({"web": NEW}, then == STEPS)


async def test_on_one_line_every_policys_backup_comes_before_a_migration(start):
    world = start("commit", "shared-line", web_migrate={}, worker_backup={"seconds": 60})
    [policy] = world.cell.policies()
    steps = {"web": STEPS[1:], "worker": STEPS[:1]}
    world.configure(
        [
            policy | {"name": name, "select": {"names": [name]}, "rollout": {"before": each}}
            for name, each in steps.items()
        ]
    )

    await world.run(12)

    backup, migration = world.cluster.jobs.values()
    assert (backup.cron_job, migration.started >= backup.ends) == ("worker-backup", True)


async def test_a_merge_during_a_migration_fails_with_it(start):
    world = start("auto-merge", web_migrate={"seconds": 200, "fails": True})
    await until_started(world, "web-migrate")

    world.branch.merge_all()
    await world.run(25)

    assert not told(world, "RolledOut")
    assert (await views(world))["web"].state.name == "LeftFailed"


async def test_a_merge_after_a_failed_backup_says_so(start):
    world = start("auto-merge", web_backup={"fails": True})
    await world.run(5)

    world.branch.merge_all()
    await world.run(4)

    assert "merged before these steps had succeeded: backup" in told(world, "Updated")[0]["reason"]


async def test_the_backup_from_before_a_failed_migration_is_still_named_after_a_fix_fails(
    start, registry, client
):
    world = start(way="alone", web_backup={}, web_migrate={"fails": True})
    own = tagged(registry.push("matrix/fixed", OLD))
    world.cluster.cron_jobs["web-migrate"] = ModelCronJob(repository_of(own), fails=True)
    world.add("web", own)
    for tag in (NEW, "1.2.0"):
        registry.push("matrix/fixed", tag)
        client.invalidate()
        await world.run(8)

    backups = [name for name, each in world.cluster.jobs.items() if each.cron_job == "web-backup"]
    assert len(backups) == 2
    assert all(each in told(world, "RolloutFailed")[-1]["backup"] for each in backups)


async def test_a_migration_opens_no_window_for_a_later_build(start, registry, client):
    world = start(way="group", policy=ONE_MINUTE, web_migrate={})
    world.add("worker", tagged(registry.push("matrix/rebuilt", OLD)))
    registry.push("matrix/rebuilt", NEW)
    await world.run(4)
    world.set_control()
    await world.run(8)
    registry.push("matrix/rebuilt", NEW)
    client.invalidate()

    world.lift_controls()
    await world.run(8)

    assert await tags(world) == {"web": NEW, "worker": OLD}
    assert (await views(world))["worker"].state.section == "problem"


async def test_a_member_that_someone_updates_during_the_migration_is_no_problem(start, releases):
    world = start(way="group", web_migrate={"seconds": 60})
    await until_started(world, "web-migrate")

    worker = next(each for each in world.cluster if each.name == "worker")
    world.cluster.set_image(worker, str(releases["worker", NEW]))
    await world.run(16)

    assert {each.state.name for each in (await views(world)).values()} == {"NoNewVersion"}
