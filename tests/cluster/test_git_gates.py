"""The commit status `updater/gates`, and the pull requests of reverts, on a real Gitea."""

import json
from datetime import UTC, datetime, timedelta
from operator import itemgetter

import pytest

from tests.support.applications import overlay
from tests.support.forges import GATES
from tests.support.gitops import AUTO, MANUAL, actions
from tests.support.scene import closed, window
from updater.model.errors import CheckError
from updater.sandbox.argocd import NAMESPACE, PROJECTS
from updater.sandbox.processes import until
from updater.sandbox.registry import Signer

NO_POLL = {"interval": "1h"}


def written(repo, number=1):
    """Each state that the pull request's head was given."""
    if not (pulls := repo.pulls()[number - 1 :]):
        return []
    statuses = repo.gitea.api("GET", f"repos/person/{repo.name}/commits/{pulls[0]['head']['sha']}/statuses")
    return [
        each["status"] for each in sorted(statuses or (), key=itemgetter("id")) if each["context"] == GATES
    ]


async def shows(repo, *states):
    await until(lambda: written(repo) == list(states), f"the statuses {states}")


def report(repo, number, state):
    head = repo.pulls()[number - 1]["head"]["sha"]
    repo.gitea.set_status(repo.name, head, "ci", state)
    return head


async def test_it_keeps_a_manual_merge_to_the_window_and_to_a_pause_without_a_poll(scene, repo):
    await repo.plain()
    repo.gitea.protect(repo.name, required_checks=[GATES])
    scene.release("web", "1.1.0")
    repo.configure(MANUAL, maintenance=window(12, lasts=15), top=NO_POLL)
    scene.daemon()
    await shows(repo, "pending", "success")

    await scene.command("pause", f"--updater-namespace={scene.namespace}")
    await shows(repo, "pending", "success", "pending")
    await scene.command("resume", f"--updater-namespace={scene.namespace}")
    await shows(repo, "pending", "success", "pending", "success", "pending")

    with pytest.raises(CheckError):
        repo.gitea.api("POST", f"repos/person/{repo.name}/pulls/1/merge", {"Do": "squash"})


async def test_a_dry_run_writes_none_and_an_automatic_merge_works_where_it_is_required(scene, repo):
    await repo.plain()
    repo.gitea.protect(repo.name, required_checks=[GATES])
    scene.release("web", "1.1.0")
    repo.configure(AUTO, maintenance=closed())
    await scene.once()
    await scene.once()
    repo.configure(AUTO)
    await scene.once("--dry-run")
    assert written(repo) == ["pending"]

    await scene.daemon().says("Committed")

    assert written(repo) == ["pending", "success"]


async def test_it_is_pending_while_a_sync_window_denies(scene, repo):
    name, project = (
        scene.namespace,
        {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]},
    )
    await repo.create_in_argocd({"kind": "AppProject", "metadata": {"name": name}, "spec": project})
    repo.publish(overlay(repo.old()))
    await repo.application("web", {"path": "apps"}, project=name)
    await scene.settled("Deployment", "web")
    scene.release("web", "1.1.0")
    start = (datetime.now(UTC) - timedelta(minutes=1)).replace(second=0, microsecond=0)
    seconds = int((datetime.now(UTC) - start).total_seconds()) + 20
    deny = {
        "kind": "deny",
        "schedule": f"{start.minute} * * * *",
        "duration": f"{seconds}s",
        "applications": ["*"],
    }
    await scene.api.patch(PROJECTS, NAMESPACE, name, {"spec": {"syncWindows": [deny]}})
    repo.configure(MANUAL, top=NO_POLL)

    scene.daemon()

    await shows(repo, "pending", "success")


async def test_it_is_pending_until_the_canary_is_promoted(scene, repo):
    await repo.plain(replicas=2)
    repo.gitea.protect(repo.name, required_checks=[GATES])
    scene.release("web", "1.1.0")
    repo.configure(AUTO, rollout={"canary": {"promote": "manual"}})
    daemon = scene.daemon()
    await daemon.says("Held", hold="approval")
    assert set(written(repo)) == {"pending"}

    await scene.ask("approve", "deploy/web")

    await daemon.says("Committed")
    assert written(repo)[-1] == "success"


@pytest.mark.parametrize("was_away", [False, True])
async def test_a_replaced_key_is_no_longer_named(scene, repo, tmp_path, was_away):
    await repo.plain()
    scene.release("web", "1.1.0")
    key = scene.directory / "trusted.pub"
    key.write_bytes(scene.box.signer.public_key.read_bytes())
    repo.configure(MANUAL, verify=[{"cosign": {"keyFile": str(key)}}], top=NO_POLL)
    await scene.once()
    assert "Verified by" in repo.pulls()[0]["body"]
    daemon = None if was_away else scene.daemon()
    if daemon:
        await daemon.says("Held")

    key.write_bytes(Signer(tmp_path).public_key.read_bytes())
    if daemon:
        await shows(repo, "success", "failure")
        await until(lambda: "Verified by" not in repo.pulls()[0]["body"])
    await repo.merge(1)
    repo.deployer.sync()

    daemon = daemon or scene.daemon()
    await daemon.says("RolledOut")
    assert actions(daemon) == ["Committed", "Updated", "RolledOut"]
    assert not any("verified_by" in each for each in daemon.records(event="action"))


async def test_a_revert_names_its_failed_check_and_is_refreshed_and_merged_once_it_is_behind(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    repo.configure({"pullRequest": {"merge": "manual", "revert": "auto"}}, top=NO_POLL)
    await scene.once()
    await repo.merge(1)
    repo.gitea.protect(repo.name, required_checks=["ci", GATES])
    repo.gitea.api(
        "PATCH", f"repos/person/{repo.name}/branch_protections/main", {"block_on_outdated_branch": True}
    )
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await until(lambda: written(repo, 2) == ["success"])
        report(repo, 2, "failure")
        await scene.ledger_says(
            lambda state: state.rollout and state.rollout.error == "the check ci has failed"
        )
        status = scene.start("status", f"--updater-namespace={scene.namespace}", "-o", "json")
        await status.exit_status()
        assert "the check ci has failed" in json.dumps(json.loads(status.log.read_text()))

        repo.push("notes.txt", "mine")
        first = report(repo, 2, "success")
        await until(lambda: repo.pulls()[1]["head"]["sha"] != first, "a refresh")
        # It may be refreshed once more, and CI runs on each head.
        await until(lambda: report(repo, 2, "success") and repo.pulls()[1]["merged"], "the merge")
        await daemon.says("RolledBack")

    assert repo.is_as_created()
