"""The Jobs of `rollout.before`, under the real job controller."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp.web import Response

from tests.cluster.test_chart import install
from tests.cluster.test_crashes import kill_after_each_write
from tests.support.jobs import (
    BACKUP,
    BOTH,
    CRASH,
    MIGRATE,
    RUNS_ON,
    backup_template,
    finish,
    jobs,
    reloaded,
    set_fault,
    status,
    step,
    story,
)
from tests.support.proxy import api_proxy, proxy
from tests.support.scene import ALWAYS, VOLUME, closed, window
from updater.sandbox.processes import until

SELECT = {"kinds": ["Deployment", "StatefulSet"]}
NO_POLL = {"interval": "1h"}


def configure(scene, *before, top=None, rollout=None, **fields):
    scene.configure(select=SELECT, rollout={"before": list(before)} | (rollout or {}), top=top, **fields)


async def web(scene, kind="Deployment", *, backup="None", migrate="None", release=None, **spec):
    """Returns the old image and the new one."""
    old = await scene.running(kind, "web", **spec)
    await backup_template(scene, fault=backup, message="dump-42.sql")
    await scene.job_template("web-migrate", old, fault=migrate, message="relation users is locked")
    return old, scene.release("web", "1.1.0", fault=release)


def pause(scene, verb="pause"):
    return scene.command(verb, f"--updater-namespace={scene.namespace}")


@pytest.mark.story
async def test_a_backup_and_a_migration_come_in_order_before_the_write(scene):
    old, new = await web(scene, backup=RUNS_ON)
    configure(scene, BACKUP, step(MIGRATE, timeout="5m"), top=NO_POLL)
    daemon = scene.daemon()

    started = await daemon.says("JobStarted")
    assert started["job"] in (await daemon.says("Held", hold="job"))["reason"]
    await status(scene, "Runs its Jobs before the update", f"Job {started['job']} of step backup")
    assert started["job"] in await scene.ask("explain", "deploy/web", "--config", scene.config)
    assert (await scene.image("Deployment", "web"), list(await jobs(scene))) == (old, [started["job"]])
    await finish(scene, started)
    await daemon.says("RolledOut")

    assert story(daemon) == [*BOTH, "Updated", "RolledOut"]
    made = await jobs(scene)
    backup, migration = (made[each["job"]] for each in daemon.records("JobStarted"))
    [container] = migration["spec"]["template"]["spec"]["containers"]
    assert container["image"] == str(new)
    assert {each["name"]: each["value"] for each in container["env"]} == {
        "UPDATER_WORKLOAD": "Deployment/web",
        "UPDATER_IMAGE": str(new),
        "UPDATER_PREVIOUS_IMAGE": old,
    }
    assert backup["spec"]["template"]["spec"]["containers"][0]["image"].endswith("/tools:1.0.0")
    assert [each["spec"]["activeDeadlineSeconds"] for each in (backup, migration)] == [1800, 300]
    assert backup["spec"]["ttlSecondsAfterFinished"] == 86400
    assert "ownerReferences" not in backup["metadata"]


async def test_the_jobs_come_before_a_canary_and_after_an_approval(scene):
    await web(scene, replicas=2)
    configure(scene, BACKUP, MIGRATE, rollout={"canary": {}, "approval": True})
    daemon = scene.daemon()
    await scene.ledger_says(
        lambda state: any(each.hold == "approval" for each in state.entry.offered.values())
    )
    assert not await jobs(scene)

    assert "RolledOut" in await scene.ask("approve", "deploy/web", "--wait")

    assert story(daemon) == [*BOTH, "CanaryStarted", "Updated", "RolledOut"]


async def test_single_passes_follow_the_jobs_and_a_dry_run_makes_none(scene):
    _, new = await web(scene)
    configure(scene, BACKUP, MIGRATE)
    [planned] = (await scene.once("--dry-run")).records("WouldUpdate")
    assert "after the Jobs for backup, migrate" in planned["reason"]
    assert not await jobs(scene)

    async def is_written():
        await scene.once()
        return await scene.image("Deployment", "web") == str(new)

    await until(is_written)

    assert story(*scene.runs)[:5] == [*BOTH, "Updated"]


async def test_a_backup_from_an_earlier_window_is_made_again(scene):
    old, _ = await web(scene, backup=RUNS_ON)
    configure(scene, BACKUP, MIGRATE)
    daemon = scene.daemon()
    first = await daemon.says("JobStarted")
    configure(scene, BACKUP, MIGRATE, maintenance=closed())
    await reloaded(daemon)

    await finish(scene, first)

    assert "its Jobs run again" in (await daemon.says("Held", reason_code="JobsInterrupted"))["reason"]
    assert (await scene.image("Deployment", "web"), len(await jobs(scene))) == (old, 1)
    set_fault(scene, "web-backup", "None")
    configure(scene, BACKUP, MIGRATE)
    await daemon.says("RolledOut")
    assert [each["step"] for each in daemon.records("JobStarted")] == ["backup", "backup", "migrate"]


async def test_so_is_one_whose_window_ended_while_no_daemon_ran(scene):
    await web(scene, backup=RUNS_ON)
    configure(scene, BACKUP, maintenance=window(-1, lasts=10))
    first = (await scene.once()).records("JobStarted")[0]
    await finish(scene, first)
    set_fault(scene, "web-backup", "None")
    state = await scene.ledger_says(lambda state: state.rollout)
    await until(lambda: datetime.now(UTC) > state.rollout.jobs_before[0].expires)
    configure(scene, BACKUP, maintenance=window(-1))

    await scene.daemon().says("Updated")

    assert len(await jobs(scene)) == 2


async def test_a_pause_after_a_backup_holds_the_migration(scene):
    await web(scene, backup=RUNS_ON)
    configure(scene, BACKUP, MIGRATE)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")
    await pause(scene)

    await finish(scene, started)

    await daemon.says("Held", reason_code="JobsInterrupted")
    await status(scene, "For the pause to end")
    assert len(await jobs(scene)) == 1


@pytest.mark.parametrize("rollout", [{}, {"canary": {}}])
async def test_a_closing_window_does_not_stop_the_write_after_a_migration(scene, rollout):
    _, new = await web(scene, migrate=RUNS_ON, replicas=2)
    configure(scene, MIGRATE, rollout=rollout)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")
    configure(scene, MIGRATE, rollout=rollout, maintenance=closed())
    scene.release("web", "1.2.0")
    await reloaded(daemon)

    await finish(scene, started)

    assert (await daemon.says("Updated"))["trigger"] == "migration"
    await daemon.says("MaintenanceNotTriggered", next_version="1.2.0")
    assert await scene.image("Deployment", "web") == str(new)


@pytest.mark.parametrize("by", ["pause", "freeze"])
async def test_what_stops_the_write_after_a_migration_is_a_problem(scene, by):
    old, _ = await web(scene, migrate=RUNS_ON)
    configure(scene, BACKUP, MIGRATE)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted", step="migrate")
    if by == "pause":
        await pause(scene)
    else:
        now = datetime.now(UTC)
        freeze = {"from": f"{now - timedelta(days=1):%Y-%m-%d}", "to": f"{now + timedelta(days=2):%Y-%m-%d}"}
        configure(scene, BACKUP, MIGRATE, maintenance=ALWAYS | {"freezes": [freeze]})
        await reloaded(daemon)

    await finish(scene, started)

    assert by in (await daemon.says("RolloutStalled", reason_code="MigrationWaits"))["reason"]
    await status(scene, "1 problem", "Its migration has run, and its update can't follow")
    assert await scene.image("Deployment", "web") == old
    configure(scene, BACKUP, MIGRATE, maintenance=closed())
    if by == "pause":
        await pause(scene, "resume")
    await daemon.says("RolledOut")
    assert len(await jobs(scene)) == 2


async def test_a_failed_backup_holds_its_workload_alone_until_the_next_try(scene):
    old, new = await web(scene, backup=CRASH)
    await scene.running("Deployment", "other", repository="web")
    configure(scene, step(BACKUP, optional=True), step(MIGRATE, optional=True), top=NO_POLL)
    daemon = scene.daemon()

    failed = await daemon.says("JobFailed")

    assert all(each in failed["reason"] for each in (failed["job"], "exit code 1", "dump-42.sql"))
    assert "is tried again from" in (await daemon.says("Held", hold="job", reason_code="JobFailed"))["reason"]
    await daemon.says("RolledOut", name="other")
    await status(scene, "1 problem", "A Job before the update failed", "updater retry")
    assert await scene.image("Deployment", "web") == old
    assert not (await scene.stored_release("test", new.digest)).is_bad
    set_fault(scene, "web-backup", "None")
    assert "RolledOut" in await scene.ask("retry", "deploy/web", "--wait")
    assert story(daemon, name="web") == [
        "JobStarted backup",
        "JobFailed backup",
        *BOTH,
        "Updated",
        "RolledOut",
    ]


async def test_a_failed_migration_fails_the_release(scene):
    old, _ = await web(scene, migrate=CRASH)
    configure(scene, BACKUP, MIGRATE, top=NO_POLL)
    daemon = scene.daemon()

    failed = await daemon.says("RolloutFailed")

    job = (await daemon.says("JobFailed"))["job"]
    assert all(
        each in failed["reason"] for each in (job, "exit code 1", "relation users is locked", "dump-42.sql")
    )
    await daemon.says("Held", hold="failed")
    await scene.running("Deployment", "other", repository="web")
    await daemon.says("Held", hold="failed", name="other")
    assert await scene.image("Deployment", "web") == old


@pytest.mark.parametrize(
    ("fault", "is_release", "words"),
    [("Unschedulable", False, "Insufficient memory"), (RUNS_ON, True, "it reached its timeout")],
)
async def test_at_its_timeout_a_migration_is_blamed_only_if_it_ran(scene, fault, is_release, words):
    await web(scene, migrate=fault)
    configure(scene, step(MIGRATE, timeout="4s"), top=NO_POLL)
    daemon = scene.daemon()

    record = await daemon.says("RolloutFailed" if is_release else "RolloutStalled")

    assert words in record["reason"]
    await daemon.says("Held", reason_code="ReleaseFailed" if is_release else "JobFailed")


async def test_a_migration_that_is_deleted_is_not_run_again_by_itself(scene):
    await web(scene, migrate=RUNS_ON)
    configure(scene, MIGRATE)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")

    scene.kubectl("delete", "job", started["job"])

    held = await daemon.says("Held", reason_code="JobFailed")
    assert "deleted before its result was read, and may have succeeded; `updater retry`" in held["reason"]
    assert not await jobs(scene)


async def test_after_a_migration_a_failed_release_stays_and_every_view_names_the_backup(scene):
    _, new = await web(scene, release=CRASH)
    messages = []

    async def receive(request):
        messages.append((await request.json())["message"])
        return Response()

    async with proxy("", receive) as chat:
        configure(scene, BACKUP, MIGRATE, top={"notifications": [{"url": f"json://{chat.host}/"}]})
        daemon = scene.daemon()
        failed = await daemon.says("RolloutFailed", unresolved="not-rolled-back")
        await until(lambda: any("RolloutFailed" in each for each in messages))

    backup = daemon.records("JobStarted")[0]["job"]
    assert re.fullmatch(rf"Job {backup} of step backup at \S+ \(dump-42.sql\)", failed["backup"])
    assert "a Job with the new image may have migrated data" in failed["reason"]
    assert await scene.image("Deployment", "web") == str(new)
    await status(scene, "Failed, not rolled back", failed["backup"])
    explained = await scene.ask("explain", "deploy/web", "--config", scene.config)
    history = await scene.ask("history", "deploy/web")
    assert all(
        f"backed up by Job {backup}" in " ".join(each.split())
        for each in (explained, history, *messages[-1:])
    )
    assert all(each in "".join(messages) for each in ("step migrate", "(dump-42.sql)"))


async def test_a_failed_canary_says_that_the_old_version_runs_on_migrated_data(scene):
    await web(scene, release=CRASH, replicas=2)
    configure(scene, BACKUP, MIGRATE, rollout={"canary": {}})

    record = await scene.daemon().says("RolledBack")

    assert "its migration is not undone; backed up by Job web-backup-" in record["reason"]
    await status(scene, "1 problem", "a migration has run, and this is still the old version", "dump-42.sql")
    assert "runs on migrated data" in " ".join(
        (await scene.ask("explain", "deploy/web", "--config", scene.config)).split()
    )


async def test_a_canary_that_waits_for_long_after_a_migration_is_a_problem(scene):
    _, new = await web(scene, "StatefulSet", replicas=2)
    configure(scene, MIGRATE, rollout={"canary": {"promote": "manual"}, "timeout": "4s"})
    daemon = scene.daemon()
    stalled = await daemon.says("RolloutStalled", reason_code="MigrationWaits")
    assert "its canary waits for `updater approve`" in stalled["reason"]

    await scene.ask("block", str(new))

    await daemon.says("RolledBack")
    await status(scene, "1 problem", "a migration has run, and this is still the old version")


async def test_a_canary_that_cannot_be_created_is_reported_and_never_skipped(scene):
    old, _ = await web(scene, replicas=2)
    configure(scene, BACKUP, MIGRATE, rollout={"canary": {"promote": "manual"}})

    async def fail(request):
        return (
            Response(status=503)
            if request.method == "POST" and request.path.endswith("/deployments")
            else None
        )

    async with api_proxy(scene, fail) as front:
        daemon = scene.daemon()
        assert "503" in (await daemon.says("CheckFailed"))["reason"]
        front.hook = None
        await daemon.says("CanaryStarted")

    assert (await scene.image("Deployment", "web"), len(await jobs(scene))) == (old, 2)


async def test_a_canary_is_not_skipped_when_no_job_is_left_to_run(scene):
    old, _ = await web(scene, replicas=2, release=CRASH)
    configure(scene, MIGRATE, rollout={"canary": {}})

    async def fail_once(request):
        if request.method == "POST" and request.path.endswith("/deployments"):
            front.hook = None
            return Response(status=503)
        return None

    async with api_proxy(scene) as front:
        daemon = scene.daemon()
        await daemon.says("RolledBack")
        await scene.ledger_says(
            lambda state: not state.rollout and state.entry.offered["app"].hold == "failed"
        )
        front.hook = fail_once
        await scene.ask("retry", "deploy/web")
        await until(lambda: len(daemon.records("RolledBack")) == 2)

    assert (front.hook, daemon.records("Updated"), await scene.image("Deployment", "web")) == (None, [], old)


async def test_a_migration_never_runs_again_for_its_release_and_a_backup_does(scene):
    await web(scene, release=CRASH)
    configure(scene, BACKUP, MIGRATE, rollout={"rollback": True})
    daemon = scene.daemon()
    await daemon.says("RolledBack")
    await scene.ledger_says(lambda state: not state.rollout and state.entry.offered["app"].hold == "failed")
    configure(scene, BACKUP, MIGRATE)
    await reloaded(daemon)

    await scene.ask("retry", "deploy/web")

    failed = await daemon.says("RolloutFailed", unresolved="not-rolled-back")
    started = daemon.records("JobStarted")
    assert [each["step"] for each in started] == ["backup", "migrate", "backup"]
    assert all(each["job"] in failed["backup"] for each in started[::2])


async def test_a_stateful_release_that_fails_names_its_backup(scene):
    await web(scene, "StatefulSet", release=CRASH, volumeClaimTemplates=[VOLUME])
    configure(scene, BACKUP)

    failed = await scene.daemon().says("RolloutFailed")

    assert "persistent volume; backed up by Job web-backup-" in failed["reason"]


@pytest.mark.parametrize("verb", ["rollback", "block"])
async def test_a_person_can_stop_an_update_while_its_backup_runs(scene, verb):
    old, new = await web(scene, backup=RUNS_ON)
    configure(scene, BACKUP, MIGRATE)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")
    await scene.ledger_says(lambda state: state.rollout)

    await scene.ask(verb, "deploy/web" if verb == "rollback" else str(new))
    await scene.ledger_says(lambda state: state.rollout.before.stopped)
    await finish(scene, started)

    await daemon.says("Held", hold="reverted" if verb == "rollback" else "blocked")
    assert (await scene.image("Deployment", "web"), len(await jobs(scene))) == (old, 1)


async def test_plan_shows_a_missing_or_useless_cron_job_before_the_window(scene):
    await scene.running("Deployment", "web")
    configure(scene, BACKUP, MIGRATE, maintenance=closed())

    async def plan():
        run = scene.start("plan", "--config", scene.config, "-o", "json")
        await run.exit_status()
        return json.loads(run.log.read_text())[0], run.errors.read_text()

    assert f"backup needs CronJob {scene.namespace}/web-backup, which doesn't exist" in (await plan())[1]
    scene.release("web", "1.1.0")
    record, _ = await plan()
    assert (record["pending"], "web-backup, which doesn't exist" in record["reason"]) == ("CheckFailed", True)
    await backup_template(scene)
    await backup_template(scene, "web-migrate")
    assert "migrate has useRelease, but no container" in (await plan())[0]["reason"]


async def test_the_chart_grants_the_right_to_create_jobs_only_with_one(scene):
    await web(scene)
    configure(scene)
    install(scene)
    configure(scene, BACKUP)
    run = await scene.once()
    assert "it can't be created" in run.records("JobFailed")[0]["reason"]

    install(scene)
    scene.release("web", "1.2.0")

    await scene.daemon().says("RolledOut")
    assert len(await jobs(scene)) == 1


async def test_a_kill_after_every_write_runs_each_job_once(scene):
    _, new = await web(scene)
    await scene.job_template("web-smoke", new)
    smoke = {"name": "smoke", "job": {"cronJob": "{name}-smoke"}}
    configure(scene, BACKUP, MIGRATE, rollout={"checks": [smoke]})

    await kill_after_each_write(scene, lambda offered: offered.current_version == "1.1.0")

    assert [name.split("-")[1] for name in sorted(await jobs(scene))] == ["backup", "migrate", "smoke"]
    assert set(story(*scene.runs)) >= {*BOTH, "Updated", "RolledOut"}
    assert len(scene.runs) > 6


async def group(scene, *, backup="None", migrate="None", order=()):
    """`db` has a volume and a backup. `web` and `worker` share an image, whose migration all three name."""
    await scene.running("StatefulSet", "db", volumeClaimTemplates=[VOLUME])
    for name in ("web", "worker"):
        old = await scene.running("Deployment", name, repository="app")
    scene.kubectl("label", "statefulset/db", "deploy/web", "deploy/worker", "part-of=shop")
    await backup_template(scene, "db-backup", fault=backup)
    await scene.job_template("shop-migrate", old, fault=migrate)
    for name in ("db", "app"):
        scene.release(name, "1.1.0")
    steps = step(BACKUP, optional=True), step(MIGRATE, cronJob="shop-migrate")
    by = {"by": "part-of"} | ({"order": order} if order else {})
    return lambda **fields: configure(scene, *steps, group=by, **fields)


async def test_a_group_runs_a_shared_job_once_and_writes_nothing_before_its_last_job(scene):
    (await group(scene, backup=RUNS_ON))(top=NO_POLL)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")
    for name in ("web", "worker"):
        assert started["job"] in (await daemon.says("Held", name=name, hold="job"))["reason"]

    await finish(scene, started)

    await until(lambda: len(daemon.records("RolledOut")) == 3)
    assert [name.rpartition("-")[0] for name in sorted(await jobs(scene))] == ["db-backup", "shop-migrate"]
    told = list(dict.fromkeys(story(daemon)))
    assert told == [*BOTH, "Updated", "RolledOut"]
    assert story(daemon).index("Updated") == 8


async def test_one_members_failed_backup_stops_its_group(scene):
    (await group(scene, backup=CRASH))()
    daemon = scene.daemon()

    await daemon.says("Held", name="db", reason_code="JobFailed")

    for name in ("web", "worker"):
        assert "db-backup" in (await daemon.says("Held", name=name, hold="group"))["reason"]
    assert story(daemon) == ["JobStarted backup", "JobFailed backup"]


async def test_later_steps_follow_a_migration_outside_the_window_without_running_it_again(scene):
    set_config = await group(scene, migrate=RUNS_ON, order=["web", "worker"])
    set_config()
    daemon = scene.daemon()
    started = await daemon.says("JobStarted", step="migrate")
    set_config(maintenance=closed())
    await reloaded(daemon)

    await finish(scene, started)

    await daemon.says("RolledOut", name="db")
    assert [(each["name"], each["step"]) for each in daemon.records("JobStarted")] == [
        ("web", "migrate"),
        ("db", "backup"),
    ]
    scene.release("db", "1.2.0")
    scene.release("app", "1.2.0")
    for name in ("db", "web", "worker"):
        await daemon.says(
            "MaintenanceNotTriggered",
            name=name,
            next_version="1.2.0",
            pending="Updated" if name == "web" else "Held",
        )
    assert len(daemon.records("Updated")) == 3
