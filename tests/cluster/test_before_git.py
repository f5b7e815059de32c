"""The Jobs of `rollout.before` beside Git, pull requests, charts and the real Argo CD."""

from itertools import groupby

import pytest
import yaml

from tests.cluster.test_git_gates import written
from tests.support.forges import GATES
from tests.support.gitops import AUTO, MANUAL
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
    step,
    story,
)
from tests.support.scene import closed
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import until

SELECT = {"kinds": ["Deployment"]}


def configure(repo, git, *before, rollout=None, **fields):
    repo.configure(git, select=SELECT, rollout={"before": list(before)} | (rollout or {}), **fields)


async def web(scene, repo, *, backup="None", migrate="None", release=None, **spec):
    await repo.plain(**spec)
    await backup_template(scene, fault=backup)
    await scene.job_template("web-migrate", repo.image, fault=migrate)
    return scene.release("web", "1.1.0", fault=release)


async def gates_are(repo, state):
    await until(lambda: written(repo)[-1:] == [state], f"the status {state}")


@pytest.mark.parametrize(
    ("git", "rollout", "expected"),
    [
        ({}, {}, [*BOTH, "Committed"]),
        (AUTO, {}, ["Proposed", *BOTH, "Committed"]),
        (AUTO, {"canary": {}}, ["Proposed", *BOTH, "CanaryStarted", "Committed"]),
    ],
)
async def test_they_come_before_a_commit_or_a_merge(scene, repo, git, rollout, expected):
    await web(scene, repo, migrate=RUNS_ON, replicas=2)
    if git:
        repo.gitea.protect(repo.name, required_checks=[GATES])
    configure(repo, git, BACKUP, MIGRATE, rollout=rollout)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted", step="migrate")
    configure(repo, git, BACKUP, MIGRATE, rollout=rollout, maintenance=closed())
    await reloaded(daemon)
    assert "success" not in written(repo)

    await finish(scene, started)

    await daemon.says("Committed")
    assert story(daemon) == expected


async def test_under_a_manual_merge_a_migration_waits_for_an_approval_and_the_gates_for_it(scene, repo):
    await web(scene, repo, migrate=RUNS_ON, release=CRASH)
    configure(repo, MANUAL, BACKUP, MIGRATE)
    daemon = scene.daemon()
    await daemon.says("Proposed")
    await scene.ledger_says(
        lambda state: any(each.hold == "approval" for each in state.entry.offered.values())
    )
    assert not await jobs(scene)

    await scene.ask("approve", "deploy/web")
    started = await daemon.says("JobStarted", step="migrate")
    configure(repo, MANUAL, BACKUP, MIGRATE, maintenance=closed())
    scene.release("web", "1.2.0")
    await reloaded(daemon)
    assert set(written(repo)) == {"pending"}
    await finish(scene, started)

    await gates_are(repo, "success")
    await repo.merge(1)
    await daemon.says("Committed", next_version="1.1.0")
    repo.deployer.sync()
    failed = await daemon.says("RolloutFailed", unresolved="not-rolled-back")
    assert "web-backup-" in failed["backup"]


async def test_under_a_manual_merge_each_window_has_its_own_backup(scene, repo):
    await web(scene, repo, backup=RUNS_ON)
    configure(repo, MANUAL, BACKUP)
    daemon = scene.daemon()
    started = await daemon.says("JobStarted")
    await gates_are(repo, "pending")
    await finish(scene, started)
    await gates_are(repo, "success")
    await daemon.says("Held", hold="review")
    set_fault(scene, "web-backup", "None")
    configure(repo, MANUAL, BACKUP, maintenance=closed())
    await gates_are(repo, "pending")
    await daemon.says("MaintenanceNotTriggered")

    configure(repo, MANUAL, BACKUP)

    await gates_are(repo, "success")
    assert [state for state, _ in groupby(written(repo))] == ["pending", "success"] * 2
    assert len(daemon.records("JobSucceeded")) == len(await jobs(scene)) == 2
    assert len(repo.pulls()) == 1


async def test_a_merge_that_skips_the_jobs_is_recorded_as_that(scene, repo):
    await web(scene, repo)
    configure(repo, MANUAL, BACKUP, MIGRATE)
    daemon = scene.daemon()
    await daemon.says("Held", hold="approval")

    await repo.merge(1)
    await daemon.says("Committed")
    repo.deployer.sync()

    assert (
        "merged before these steps had succeeded: backup, migrate" in (await daemon.says("Updated"))["reason"]
    )
    assert not await jobs(scene)


@pytest.mark.parametrize(("fault", "state"), [({"backup": CRASH}, "open"), ({"migrate": CRASH}, "closed")])
async def test_only_a_failed_migration_closes_the_pull_request(scene, repo, fault, state):
    await web(scene, repo, **fault)
    configure(repo, AUTO, BACKUP, MIGRATE)
    daemon = scene.daemon()

    await daemon.says("Held", reason_code="JobFailed" if state == "open" else "ReleaseFailed")

    await until(lambda: [(each["state"], each["merged"]) for each in repo.pulls()] == [(state, False)])
    assert "success" not in written(repo)


async def test_those_on_one_line_share_a_job(scene, repo):
    await repo.shared(web=("Deployment", {}), worker=("Deployment", {}))
    await scene.job_template("migrate", repo.image)
    scene.release("web", "1.1.0")
    configure(repo, {}, step(MIGRATE, cronJob="migrate"))
    daemon = scene.daemon()

    await daemon.says("Committed", name="worker")

    assert len(await jobs(scene)) == 1


async def test_argo_cd_does_not_prune_a_job_whose_template_has_its_marks(scene, repo):
    old, app_name = repo.old(), f"{scene.namespace}-web"
    cron_job = manifest("CronJob", "web-backup", scene.release("tools", "1.0.0"), None, {"suspend": True})
    cron_job["spec"]["jobTemplate"]["metadata"] = {
        "labels": {"app.kubernetes.io/instance": app_name, "team": "shop"},
        "annotations": {
            "argocd.argoproj.io/tracking-id": f"{app_name}:batch/Job:{scene.namespace}/web-backup"
        },
    }
    repo.publish({"apps/web.yaml": repo.workload("web", old), "apps/backup.yaml": yaml.safe_dump(cron_job)})
    app = await repo.application(
        "web", {"path": "apps"}, syncPolicy={"automated": {"prune": True, "selfHeal": True}}
    )
    await scene.settled("Deployment", "web")
    scene.release("web", "1.1.0")
    configure(repo, {}, BACKUP)

    await scene.daemon().says("RolledOut")

    await app.refresh()
    resources = (await app.synced())["status"]["resources"]
    assert sorted(each["kind"] for each in resources) == ["CronJob", "Deployment"]
    [job] = (await jobs(scene)).values()
    assert job["metadata"]["labels"]["team"] == "shop"


async def test_a_chart_runs_its_jobs_where_its_workloads_are_and_on_its_images(scene, repo, shop):
    shop.publish("1.0.0")
    app = await repo.application("shop", shop.source())
    old = (await scene.settled("Deployment", "web")).image_of("app")
    await scene.job_template("migrate", old)
    await scene.job_template("smoke", old)
    shop.publish("1.1.0")
    smoke = {"name": "smoke", "job": {"cronJob": "smoke"}}
    shop.configure(rollout={"before": [step(MIGRATE, cronJob="migrate")], "checks": [smoke]})
    daemon = scene.daemon()

    await daemon.says("RolledOut")

    assert story(daemon) == [*BOTH[2:], "Updated", "JobStarted smoke", "JobSucceeded smoke", "RolledOut"]
    migration = (await jobs(scene))[daemon.records("JobStarted")[0]["job"]]
    assert "/web:1.1.0@sha256:" in migration["spec"]["template"]["spec"]["containers"][0]["image"]
    assert (await app.get())["spec"]["source"]["targetRevision"] == "1.1.0"
