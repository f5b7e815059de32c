"""Rollouts and reverts through the real Argo CD, which polls Git only every few minutes and gets no webhook."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cluster.test_chart import install
from tests.support.applications import (
    LATER_WAVE,
    NO_RETRIES,
    hook,
    operation,
    overlay,
    running_hook,
    status_shows,
)
from tests.support.gitops import actions
from updater.sandbox.argocd import NAMESPACE, PROJECTS
from updater.sandbox.processes import until

CRASH = "CrashLoopBackOff"


async def deployed(scene, repo, files, kind="Deployment", **spec):
    repo.publish(files)
    app = await repo.application("web", {"path": "apps"}, **spec)
    await scene.settled(kind, "web")
    return app


async def is_healthy_on(scene, image, kind="Deployment"):
    async def is_back():
        return await scene.image(kind, "web") == image

    await until(is_back, "the old image")
    return (await scene.settled(kind, "web")).image_of("app") == image


@pytest.mark.parametrize(
    ("kind", "later"),
    [
        pytest.param("Deployment", "wave", marks=pytest.mark.story),
        ("StatefulSet", "wave"),
        ("Deployment", "hook"),
    ],
)
async def test_a_revert_does_not_wait_behind_the_sync_that_the_release_has_jammed(scene, repo, kind, later):
    old = repo.old()
    later = LATER_WAVE if later == "wave" else hook("PostSync", repo.old("smoke"))
    policy = {"automated": {"selfHeal": True, "prune": True}}
    await deployed(scene, repo, overlay(old, kind, later=later), kind, syncPolicy=policy)
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure(top={"interval": "1h"})
    install(scene)
    daemon = scene.daemon()

    await daemon.says("RolledBack")

    assert await is_healthy_on(scene, old, kind)
    assert actions(daemon)[:6] == [
        "Committed",
        "Updated",
        "RolloutFailed",
        "Committed",
        "SyncTerminated",
        "RolledBack",
    ]
    assert repo.is_as_created()


async def test_without_the_right_to_patch_a_person_gets_the_command(scene, repo):
    old = repo.old()
    app = await deployed(scene, repo, overlay(old, later=LATER_WAVE))
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    install(scene, rbac={"argocdNamespace": ""})
    daemon = scene.daemon()
    await daemon.says("Committed")
    await app.refresh()

    stalled = await daemon.says("RolloutStalled", reason_code="RevertWaits")

    assert stalled["command"] == f"argocd app terminate-op {app.name} && argocd app get {app.name} --refresh"
    _, text = await status_shows(scene, stalled["command"])
    assert "Can't be rolled back at present" in text
    await app.patch({"status": {"operationState": {"phase": "Terminating"}}})
    await app.refresh()
    await daemon.says("RolledBack")


async def test_a_sync_is_not_ended_while_a_hook_runs(scene, repo):
    old, tool = repo.old(), repo.old("tool")
    app = await deployed(scene, repo, overlay(old, later=LATER_WAVE, job=hook("Sync", tool)))
    repo.push("base/job.yaml", hook("Sync", tool, "NeverReady"))
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    daemon = scene.daemon()

    stalled = await daemon.says("RolloutStalled", reason_code="RevertWaits")

    assert ("would delete its hook hook" in stalled["reason"], operation(await app.get())["phase"]) == (
        True,
        "Running",
    )
    await scene.break_pod(await running_hook(scene), None)
    await daemon.says("SyncTerminated")
    await daemon.says("RolledBack")


async def test_a_failed_migration_is_reverted_and_the_fix_goes_ahead(scene, repo):
    old = repo.old()
    await deployed(
        scene, repo, overlay(old, job=hook("PreSync", old.rpartition(":")[0])), syncPolicy=NO_RETRIES
    )
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    daemon = scene.daemon()

    failed = await daemon.says("RolloutFailed")
    await daemon.says("RolledBack")

    assert (failed["reason_code"], "PreSync hook Job hook" in failed["reason"]) == ("HookFailed", True)
    assert (repo.is_as_created(), await scene.image("Deployment", "web")) == (True, old)
    scene.release("web", "1.2.0")
    await daemon.says("RolledOut", next_version="1.2.0")


async def test_a_retry_is_not_failed_for_the_sync_of_its_first_try(scene, repo, box):
    old = repo.old()
    await deployed(
        scene, repo, overlay(old, job=hook("PreSync", old.rpartition(":")[0])), syncPolicy=NO_RETRIES
    )
    new = scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    daemon = scene.daemon()
    await daemon.says("Held", hold="failed")
    del box.registry.faults[new.digest]

    await scene.ask("retry", "deploy/web")

    await daemon.says("RolledOut")
    assert len(daemon.records("RolloutFailed")) == 1


async def test_a_failed_smoke_test_fails_the_release_and_production_never_gets_it(scene, repo, box):
    old, smoke = repo.old(), repo.old("smoke")
    await deployed(scene, repo, overlay(old, job=hook("PostSync", smoke)), syncPolicy=NO_RETRIES)
    await scene.deploy("Deployment", "prod", old)
    repo.push("base/job.yaml", hook("PostSync", smoke, CRASH))
    scene.release("web", "1.1.0")
    repo.configure(policies=[{"name": "staging", "select": {"names": ["web"]}}])
    config = json.loads(scene.config.read_text())
    config["policies"].append(scene.policy(name="prod", rollout={"after": "staging"}))
    scene.config.write_text(json.dumps(config))
    daemon = scene.daemon()

    await daemon.says("RolledBack")
    await daemon.says("Held", name="prod", reason_code="WaveFailed")

    assert actions(daemon) == ["Committed", "Updated", "RolloutFailed", "Committed", "RolledBack"]
    assert await scene.image("Deployment", "prod") == old


@pytest.mark.parametrize(("phase", "rollback"), [("PreSync", "auto"), ("Sync", "auto"), ("PreSync", True)])
async def test_a_release_stays_once_its_migration_has_run(scene, repo, phase, rollback):
    old = repo.old()
    await deployed(scene, repo, overlay(old, job=hook(phase, old.rpartition(":")[0], wave="-1")))
    scene.release("web", "1.1.0")
    repo.configure(rollout={"rollback": rollback, "soak": "1h"})
    daemon = scene.daemon()
    await daemon.says("Updated")
    await scene.settled("Deployment", "web")

    await scene.break_pod(
        next(each.name for each in await scene.pods("Deployment", "web") if not each.terminating)
    )

    failed = await daemon.says("RolloutFailed")
    if rollback == "auto":
        assert (failed["unresolved"], "a hook with the new image" in failed["reason"]) == (
            "not-rolled-back",
            True,
        )
        assert len(repo.commits()) == 1
    else:
        await daemon.says("RolledBack")


@pytest.mark.parametrize("fault", ["a backup", "a later wave"])
async def test_a_sync_that_fails_for_another_reason_is_a_stall_in_argo_cds_words(scene, repo, fault):
    old, tool = repo.old(), repo.old("tool")
    good = hook("PreSync", tool) if fault == "a backup" else LATER_WAVE
    app = await deployed(scene, repo, overlay(old, more=good), syncPolicy=NO_RETRIES)
    bad = (
        hook("PreSync", tool, CRASH)
        if fault == "a backup"
        else LATER_WAVE.replace("name: later", "name: Not_Valid")
    )
    repo.push("base/more.yaml", bad)
    scene.release("web", "1.1.0")
    repo.configure()
    daemon = scene.daemon()

    stalled = await daemon.says("RolloutStalled", reason_code="SyncFailed")

    assert operation(await app.get())["message"][:40] in stalled["reason"]
    _, text = await status_shows(scene, "Its sync has failed")
    assert ("1 problem" in text, daemon.records("RolledOut")) == (True, [])
    repo.push("base/more.yaml", good.replace("name: later", "name: other"))
    await app.refresh()
    await daemon.says("RolledOut")
    assert not daemon.records("RolloutFailed")


async def test_an_update_waits_for_the_projects_sync_window(scene, repo):
    name, old = scene.namespace, repo.old()
    project = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]}
    await repo.create_in_argocd({"kind": "AppProject", "metadata": {"name": name}, "spec": project})
    await deployed(scene, repo, overlay(old), project=name)
    now = datetime.now(UTC)
    start = (now - timedelta(minutes=1)).replace(second=0, microsecond=0)
    seconds = int((now - start).total_seconds()) + 15
    window = {
        "kind": "deny",
        "schedule": f"{start.minute} * * * *",
        "duration": f"{seconds}s",
        "applications": ["*"],
    }
    await scene.api.patch(PROJECTS, NAMESPACE, name, {"spec": {"syncWindows": [window]}})
    scene.release("web", "1.1.0")
    repo.configure(top={"interval": "1h"})
    install(scene)
    daemon = scene.daemon()

    held = await daemon.says("Held", reason_code="SyncWindow")

    assert (f"project {name}" in held["reason"], repo.commits()) == (True, [])
    await daemon.says("RolledOut")
    assert actions(daemon) == ["Committed", "Updated", "RolledOut"]


async def test_without_automated_sync_a_person_is_needed_and_the_commit_takes_no_slot(scene, repo):
    old = repo.old()
    repo.publish({f"{each}/web.yaml": repo.workload(each, old) for each in ("one", "two")})
    apps = {each: await repo.application(each, {"path": each}) for each in ("one", "two")}
    for name, each in apps.items():
        await each.patch({"spec": {"syncPolicy": None}})
        await scene.settled("Deployment", name)
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure(rollout={"maxConcurrent": 1})
    assert "updates and reverts will need a person" in " ".join(
        (await scene.command("plan", "--config", scene.config)).split()
    )
    daemon, command = scene.daemon(), f"argocd app sync {apps['one'].name}"

    await until(lambda: len(daemon.records("Committed")) == 2)
    _, text = await status_shows(scene, command)
    assert "0 problems" in text
    await apps["one"].sync_by_hand()

    assert (await daemon.says("RolloutStalled", name="one", reason_code="RevertWaits"))["command"] == command
    await apps["one"].sync_by_hand()
    await daemon.says("RolledBack", name="one")


async def test_a_persons_sync_is_never_ended(scene, repo):
    app = await deployed(scene, repo, overlay(repo.old(), later=LATER_WAVE))
    await app.patch({"spec": {"syncPolicy": None}})
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    daemon = scene.daemon()
    await daemon.says("Committed")

    await app.sync_by_hand()

    stalled = await daemon.says("RolloutStalled", reason_code="RevertWaits")
    assert stalled["command"] == f"argocd app terminate-op {app.name} && argocd app sync {app.name}"
    assert operation(await app.get())["phase"] == "Running"


async def test_argo_cd_does_not_get_to_retry_a_release_that_was_taken_back(scene, repo):
    old = repo.old()
    app = await deployed(scene, repo, overlay(old, job=hook("PreSync", old.rpartition(":")[0])))
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure()
    install(scene)
    daemon = scene.daemon()

    await daemon.says("RolledBack")

    assert "waited to try the release again" in daemon.records("SyncTerminated")[0]["reason"]
    assert (repo.is_as_created(), await scene.image("Deployment", "web")) == (True, old)
    assert operation(await app.get())["phase"] != "Running"
    await daemon.says("Held", hold="failed")
    _, text = await status_shows(scene, "PreSync hook")
    assert "terminate-op" not in text


async def test_a_fix_behind_the_sync_of_a_release_that_stayed_gets_the_command(scene, repo):
    app = await deployed(scene, repo, overlay(repo.old(), later=LATER_WAVE))
    scene.release("web", "1.1.0", fault=CRASH)
    repo.configure(rollout={"rollback": False})
    daemon = scene.daemon()
    await daemon.says("RolloutFailed")

    scene.release("web", "1.2.0")

    stalled = await daemon.says("RolloutStalled", reason_code="SyncBlocked")
    assert stalled["command"] == f"argocd app terminate-op {app.name}"
    await app.patch({"status": {"operationState": {"phase": "Terminating"}}})
    await daemon.says("RolledOut", next_version="1.2.0")
