"""Updates that are committed to a branch of a real Gitea, and followed into the cluster."""

import json

import pytest
import yaml
from aiohttp import web

from tests.support.applications import overlay
from tests.support.gitops import actions
from tests.support.proxy import hang_up, proxy
from tests.support.scene import closed, tagged
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import until

PATHS = {"paths": ["apps"]}
CHART = {
    "apps/Chart.yaml": "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    "apps/templates/web.yaml": """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {version: {{ .Values.image.tag | quote }}}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: app
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
""",
}


@pytest.mark.parametrize(
    ("tool", "git"),
    [("argo", {}), ("flux", {}), ("argo", {"paths": ["apps/{name}.yaml"]}), ("pipeline", PATHS)],
)
async def test_an_update_is_committed_and_followed_to_healthy_pods(scene, repo, tool, git):
    await repo.plain(tool=tool)
    new = scene.release("web", "1.1.0")
    repo.configure(git)
    daemon = scene.daemon()

    committed = await daemon.says("Committed")
    await daemon.says("Held", hold="sync")
    assert await scene.image("Deployment", "web") == repo.image
    repo.deployer.sync()
    await daemon.says("RolledOut")

    assert actions(daemon) == ["Committed", "Updated", "RolledOut"]
    assert repo.read() == repo.files["apps/web.yaml"].replace(repo.image, str(new))
    assert (committed["commit"], committed["file"]) == (repo.git("rev-parse", "HEAD"), "apps/web.yaml")
    [message] = repo.commits()
    assert all(each in message for each in ("1.0.0", str(new), committed["verified_by"]))
    assert repo.gitea.token_file.read_text() not in daemon.log.read_text()


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_a_failed_rollout_is_reverted_in_git_in_a_closed_window(scene, repo, kind):
    await repo.plain(kind=kind, replicas=2)
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    repo.configure()
    await scene.once()
    repo.push("apps/web.yaml", repo.read() + "# A person's line.\n")
    repo.configure(maintenance=closed())
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await daemon.says("RolledBack")
        await scene.ledger_says(lambda state: not state.rollout)

    assert repo.read() == repo.files["apps/web.yaml"] + "# A person's line.\n"
    assert actions(daemon)[:4] == ["Updated", "RolloutFailed", "Committed", "RolledBack"]
    assert bool(daemon.records("PodDeleted")) == (kind == "StatefulSet")
    assert (await scene.settled(kind, "web")).image_of("app") == repo.image


@pytest.mark.story
async def test_updater_rollback_reverts_a_finished_update(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0")
    repo.configure()
    daemon = scene.daemon()
    async with repo.deployer.syncing():
        await scene.ledger_says(lambda state: state.finished("app"))

        await scene.ask("rollback", "deploy/web")

        await daemon.says("RolledBack")
        await daemon.says("Held", hold="reverted")
    assert repo.is_as_created()


@pytest.mark.parametrize("is_deployed", [False, True])
async def test_a_persons_git_revert_is_a_hold(scene, repo, is_deployed):
    await repo.plain()
    scene.release("web", "1.1.0")
    repo.configure()
    daemon = scene.daemon()
    await daemon.says("Committed")
    if is_deployed:
        repo.deployer.sync()
        await daemon.says("RolledOut")

    repo.push("apps/web.yaml", repo.files["apps/web.yaml"])
    repo.deployer.sync()

    assert (await daemon.says("Held", hold="reverted"))["level"] == "info"
    assert len(repo.commits()) == 2


async def test_a_late_commit_is_reported_keeps_its_slot_and_is_judged_when_it_arrives(scene, repo):
    await repo.plain("one", "two")
    scene.release("web", "1.1.0")
    repo.configure({"syncTimeout": "2s"}, rollout={"maxConcurrent": 1}, top={"interval": "1h"})
    daemon = scene.daemon()

    stalled = await daemon.says("RolloutStalled")
    assert f"{repo.deployer.name} is Synced" in stalled["reason"]
    assert len(repo.commits()) == 1

    async with repo.deployer.syncing():
        await until(lambda: len(daemon.records("RolledOut")) == 2)


async def test_changes_that_are_due_together_share_a_commit_and_an_idle_poll_asks_git_nothing(scene, repo):
    await repo.plain("a", "b", "c", "d")
    scene.release("web", "1.1.0")
    async with proxy(repo.gitea.url) as front:
        repo.configure(PATHS, url=repo.url.replace(repo.gitea.url, front.url))
        daemon = scene.daemon()
        await until(lambda: len(daemon.records("Committed")) == 4)
        assert len(repo.commits()) == 1
        repo.deployer.sync()
        await until(lambda: len(daemon.records("RolledOut")) == 4)
        for name in "abcd":
            await scene.ledger_says(lambda each: each.finished("app"), name)
        daemon.kill()
        front.seen.clear()

        await scene.once()

        assert not front.seen


async def test_a_push_that_loses_a_race_is_made_again_on_the_new_head(scene, repo):
    await repo.plain()
    new = scene.release("web", "1.1.0")
    raced = []

    async def race(request):
        if request.path.endswith("git-receive-pack") and not raced:
            raced.append(repo.push("apps/web.yaml", "# First.\n" + repo.read()))

    async with proxy(repo.gitea.url, race) as front:
        repo.configure(PATHS, url=repo.url.replace(repo.gitea.url, front.url))
        await scene.once()

    assert repo.read() == "# First.\n" + repo.files["apps/web.yaml"].replace(repo.image, str(new))


@pytest.mark.parametrize("fault", [None, "CrashLoopBackOff"])
async def test_a_kill_right_after_each_push_makes_no_second_commit(scene, repo, fault):
    await repo.plain()
    scene.release("web", "1.1.0", fault=fault)

    async def kill_once_it_has_landed(request):
        if not request.path.endswith("git-receive-pack"):
            return None
        await front.fetch(request)
        scene.runs[-1].kill()
        return hang_up(request)

    def has_ended():
        if not scene.runs or scene.runs[-1].process.poll() is not None:
            scene.daemon()
        return ("RolledBack" if fault else "RolledOut") in actions(*scene.runs)

    async with proxy(repo.gitea.url, kill_once_it_has_landed) as front, repo.deployer.syncing():
        repo.configure(PATHS, url=repo.url.replace(repo.gitea.url, front.url))
        await until(has_ended)

    assert len(repo.commits()) == len(scene.runs) - 1 == (2 if fault else 1)


async def test_a_forge_that_is_down_is_reported_once_and_holds_up_no_other(scene, repo):
    await repo.plain("one", "two")
    scene.release("web", "1.1.0")

    async def unavailable(request):
        return web.Response(status=503)

    async with proxy(repo.gitea.url, unavailable) as front:
        token = {"tokenFile": str(repo.gitea.token_file), "branch": "main"}
        remotes = [
            token | {"name": "one", "url": f"{front.url}/a/b.git"},
            token | {"name": "two", "url": repo.url},
        ]
        policies = [
            scene.policy(name=each, select={"names": [each]}, writeTo={"git": PATHS | {"repository": each}})
            for each in ("one", "two")
        ]
        scene.configure(*policies, top={"git": remotes})
        daemon = scene.daemon()

        await daemon.says("Committed", name="two")
        await until(lambda: len(front.seen) > 3)

    assert [each["outcome"] for each in daemon.records(name="one")] == ["CheckFailed"]


async def test_a_protected_branch_is_reported_and_takes_no_slot(scene, repo):
    await repo.plain()
    repo.gitea.protect(repo.name)
    scene.release("web", "1.1.0")
    repo.configure()

    [record] = (await scene.once(status=1)).records()

    assert (record["outcome"], "pullRequest" in record["reason"]) == ("CheckFailed", True)
    assert not any(each.rollout for each in (await scene.ledger()).states())


async def test_a_repository_that_is_not_in_the_config_is_never_written(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0")
    repo.configure(url=repo.gitea.create_repository(f"{repo.name}-other", repo.files))

    [record] = (await scene.once(status=1)).records()

    assert "which this policy may not write to" in record["reason"]
    assert not repo.commits()


async def test_a_version_in_git_that_is_not_deployed_yet_is_waited_for(scene, repo):
    await repo.plain()
    scene.release("web", "1.2.0")
    repo.push("apps/web.yaml", repo.read().replace(":1.0.0", ":1.1.0"))
    repo.configure()

    assert [each["hold"] for each in (await scene.once()).records()] == ["sync"]


@pytest.mark.parametrize("fault", [None, "CrashLoopBackOff"])
async def test_a_canary_runs_before_the_commit(scene, repo, fault):
    await repo.plain(replicas=2)
    scene.release("web", "1.1.0", fault=fault)
    repo.configure(rollout={"canary": {}})
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await daemon.says("RolledBack" if fault else "RolledOut")

    ending = ["RolloutFailed", "RolledBack"] if fault else ["Committed", "Updated", "RolledOut"]
    assert actions(daemon) == ["CanaryStarted", *ending]
    assert (len(repo.commits()), await scene.names("Deployment")) == (0 if fault else 1, ["web"])


async def test_a_stateful_set_gets_no_canary_and_the_record_says_so(scene, repo):
    await repo.plain(kind="StatefulSet", replicas=3)
    scene.release("web", "1.1.0")
    repo.configure(rollout={"canary": {}})

    assert "no canary is used" in (await scene.once()).records("Committed")[0]["reason"]


@pytest.mark.parametrize("is_moved", [False, True])
async def test_a_tag_that_is_written_alone_is_checked_on_the_pods(scene, repo, is_moved):
    repository = repo.old().rpartition(":")[0]
    await repo.create(CHART | {"apps/values.yaml": f"image:\n  repository: {repository}\n  tag: 1.0.0\n"})
    scene.release("web", "1.1.0")
    repo.configure()
    assert "the tag is written alone" in (await scene.once()).records("Committed")[0]["reason"]
    if is_moved:
        scene.release("web", "1.1.0", signed=False)
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await daemon.says("RolledBack" if is_moved else "RolledOut")

    assert repo.read("apps/values.yaml").endswith("tag: 1.0.0\n" if is_moved else "tag: 1.1.0\n")
    assert [
        "not the digest that was verified" in each["reason"] for each in daemon.records("RolloutFailed")
    ] == [True] * is_moved


async def test_plan_shows_a_diff_that_git_can_apply_and_writes_nothing(scene, repo):
    await repo.plain()
    new = scene.release("web", "1.1.0")
    repo.configure(maintenance=closed())

    diff = await scene.command("plan", "--config", scene.config, "-o", "diff")
    elsewhere = await scene.command("plan", "--config", scene.config, "-o", "json", "-n", "elsewhere")

    assert (repo.commits(), json.loads(elsewhere)) == ([], [])
    (scene.directory / "plan.diff").write_text(diff)
    repo.git("apply", scene.directory / "plan.diff")
    assert str(new) in (repo.clone / "apps/web.yaml").read_text()


@pytest.mark.parametrize("change", ["the file", "the repository's name"])
async def test_a_revert_that_cannot_be_made_is_an_error_and_blocks_nothing(scene, repo, change):
    await repo.plain()
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    repo.configure()
    await scene.once()
    if change == "the file":
        repo.move()
    else:
        scene.config.write_text(scene.config.read_text().replace('"name": "deploy"', '"name": "renamed"'))
    earlier = await scene.once()
    repo.deployer.sync()
    daemon = scene.daemon()

    def is_reported():
        # Argo CD sometimes deploys a commit although it is held back, and then the earlier run sees the crash.
        failures = earlier.records("RolloutFailed") + daemon.records("RolloutFailed")
        return any("it is not rolled back" in each["reason"] for each in failures)

    await until(is_reported)

    scene.release("web", "1.2.0")
    await daemon.says("Committed", next_version="1.2.0")


async def test_the_container_that_arrives_is_judged_although_a_person_took_the_other_back(scene, repo):
    old = {name: repo.old(name) for name in ("app", "side")}
    item = manifest(
        "Deployment",
        "web",
        "",
        {"containers": [{"name": name, "image": each} for name, each in old.items()]},
        {},
    )
    await repo.create({"apps/web.yaml": yaml.safe_dump(item)})
    scene.release("app", "1.1.0", fault="CrashLoopBackOff")
    side = scene.release("side", "1.1.0")
    repo.configure()
    await scene.once()
    repo.push("apps/web.yaml", repo.read().replace(str(side), old["side"]))
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        await daemon.says("RolledBack")

    assert (repo.is_as_created(), [each["container"] for each in daemon.records("Updated")]) == (
        True,
        ["app"],
    )


@pytest.mark.parametrize("soak", ["1h", "0s"])
async def test_an_undo_in_the_cluster_that_a_sync_overrides_can_still_be_rolled_back(scene, repo, soak):
    await repo.plain()
    scene.release("web", "1.1.0")
    repo.configure(rollout={"soak": soak})
    daemon = scene.daemon()
    await daemon.says("Committed")
    repo.deployer.sync()
    await daemon.says("Updated" if soak == "1h" else "RolledOut")
    scene.kubectl("rollout", "undo", "deploy/web")
    await scene.ledger_says(
        lambda state: (
            state.entry.holds.reverted
            or (state.rollout and state.rollout.phase == "pending" and daemon.records("RolloutStalled"))
        )
    )
    repo.push("apps/notes.txt", "This starts a sync.")
    repo.deployer.sync()
    await scene.ledger_says(
        lambda state: state.finished("app") or (state.rollout and state.rollout.phase == "rolling")
    )

    await scene.ask("rollback", "deploy/web")

    await until(repo.is_as_created)


@pytest.mark.parametrize("layout", ["manifest", "overlay", "shared"])
async def test_a_revert_pins_a_tag_that_has_moved(scene, repo, layout):
    old = scene.release("web", "stable")
    bare = tagged(old)
    files = {"apps/web.yaml": repo.workload("web", bare)} if layout == "manifest" else overlay(bare)
    if layout == "shared":
        files = overlay(bare, job=repo.workload("job", old.repository, "CronJob"))
    repo.publish(files)
    await repo.application("web", {"path": "apps"})
    await scene.settled("Deployment", "web")
    scene.release("web", "stable", fault="CrashLoopBackOff")
    repo.configure(source={"digest": {}}, select={"kinds": ["Deployment", "CronJob"]})
    daemon = scene.daemon()

    assert (await daemon.says("RolledBack", name="web"))["image"] == str(old)

    assert (await scene.settled("Deployment", "web")).image_of("app") == str(old)
    if layout == "shared":
        assert (
            (await daemon.says("RolledBack", name="job"))["image"]
            == await scene.image("CronJob", "job")
            == str(old)
        )
    await daemon.says("Held", hold="failed")
    assert len(repo.commits()) == 2


async def test_a_revert_that_would_bring_the_failed_build_is_not_made(scene, repo):
    old = scene.release("web", "latest")
    await repo.create(
        CHART | {"apps/values.yaml": f"image:\n  repository: {old.repository}\n  tag: latest\n"}
    )
    new = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.box.registry.tag(new, "latest")
    repo.configure(source={"static": {"version": "1.1.0"}})
    daemon = scene.daemon()
    await daemon.says("Committed")
    repo.deployer.sync()

    failed = await daemon.says("RolloutFailed", reason_code="RevertFailed")

    assert ("no room" in failed["reason"], len(repo.commits()), daemon.records("RolledBack")) == (True, 1, [])
