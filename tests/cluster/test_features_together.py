"""Where two features meet: pull requests and waves, reverts and slow servers, pauses and reloads."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.gitops import AUTO, MANUAL, actions
from tests.support.proxy import never, proxy
from tests.support.scene import VOLUME, closed, tagged
from updater.sandbox.processes import until
from updater.status.containers import containers_of

WAVES = [
    {"name": "staging", "select": {"names": ["staging"]}},
    {"name": "prod", "select": {"names": ["prod"]}, "rollout": {"after": "staging"}},
]


def states(repo):
    return ["merged" if each["merged"] else each["state"] for each in repo.pulls()]


async def shows(scene, name, state):
    """Waits until the ledger has the state, and returns what `updater status` then prints."""
    await scene.ledger_says(lambda each: [one.state.name for one in containers_of(each)] == [state], name)
    return " ".join((await scene.command("status", f"--updater-namespace={scene.namespace}")).split())


async def crash(scene, name):
    for pod in await scene.pods("Deployment", name):
        await scene.break_pod(pod.name)


def through(repo, front, git=None):
    """With `paths`, since the Application names Gitea's own address."""
    repo.configure((git or {}) | {"paths": ["apps"]}, url=repo.url.replace(repo.gitea.url, front.url))


def is_push(request):
    return request.path.endswith("git-receive-pack")


@pytest.mark.parametrize(
    ("fault", "goes_back"), [("ImagePullBackOff", True), ("StartError", True), ("CrashLoopBackOff", False)]
)
async def test_a_volume_keeps_only_a_release_that_has_run(scene, fault, goes_back):
    old = await scene.running("StatefulSet", "db", volumeClaimTemplates=[VOLUME])
    new = scene.release("db", "1.1.0", fault=fault)
    scene.configure(rollout={"timeout": "3s"})
    daemon = scene.daemon()

    if goes_back:
        await daemon.says("RolledBack")
        await scene.settled("StatefulSet", "db")
    else:
        assert "may have migrated" in (await daemon.says("RolloutFailed"))["reason"]
    assert await scene.image("StatefulSet", "db") == (old if goes_back else str(new))


@pytest.mark.parametrize("mishap", ["rollback", "crash"])
async def test_productions_pull_request_is_closed_when_the_release_goes_wrong_in_staging(scene, repo, mishap):
    await repo.plain("staging", "prod")
    scene.release("web", "1.1.0")
    repo.configure(AUTO, policies=[WAVES[0], WAVES[1] | {"maintenance": closed()}])
    daemon = scene.daemon()

    async with repo.deployer.syncing():
        url = (await daemon.says("Proposed", name="prod"))["pull_request"]
        await (crash(scene, "staging") if mishap == "crash" else scene.ask("rollback", "deploy/staging"))

        await until(
            lambda: [each for each in repo.pulls() if (each["html_url"], each["state"]) == (url, "closed")]
        )
        await shows(scene, "prod", "WaveFailed")
    assert repo.read("apps/prod.yaml") == repo.files["apps/prod.yaml"]


async def test_a_pull_request_stays_ours_when_its_workload_is_made_anew(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0")
    repo.configure(MANUAL)
    daemon = scene.daemon()
    await daemon.says("Proposed")

    scene.kubectl(
        "replace", "--force", "--filename=-", stdin=json.dumps(await scene.get("Deployment", "web"))
    )

    newer = scene.release("web", "1.2.0")
    await daemon.says("Proposed", next_version="1.2.0")
    [pull] = repo.pulls()
    assert "1.2.0" in pull["title"]
    await scene.ask("block", tagged(newer))
    await until(lambda: states(repo) == ["closed"])
    assert "someone else" not in daemon.log.read_text()


async def test_the_pull_request_of_a_deleted_workload_is_closed_once_the_forge_answers(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0")

    async def unavailable(request):
        return web.Response(status=503)

    async with proxy(repo.gitea.url) as front:
        through(repo, front, MANUAL)
        daemon = scene.daemon()
        await daemon.says("Proposed")
        front.hook = unavailable

        scene.kubectl("delete", "deploy/web")

        await until(lambda: "can't be closed" in daemon.log.read_text())
        daemon.kill()
        assert states(repo) == ["open"]
        front.hook = None
        await scene.once()

    assert (states(repo), (await scene.ledger()).states()) == (["closed"], [])


async def test_a_merge_that_overtakes_the_closing_of_its_pull_request_is_no_warning(scene, repo):
    await repo.plain()
    release = scene.release("web", "1.1.0")

    async def merge_first(request):
        if request.method == "PATCH":
            await repo.merge(1)

    async with proxy(repo.gitea.url, merge_first) as front:
        through(repo, front, MANUAL)
        daemon = scene.daemon()
        await daemon.says("Proposed")

        await scene.ask("block", tagged(release))

        await daemon.says("Committed")
    assert "can't be closed" not in daemon.log.read_text()


async def test_a_merge_that_crashes_before_a_slow_forge_confirms_it_has_failed(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")

    async def slow(request):
        await asyncio.sleep(6 * ("/pulls" in request.path and request.method == "GET"))

    async with proxy(repo.gitea.url) as front:
        through(repo, front, MANUAL)
        daemon = scene.daemon()
        await daemon.says("Proposed")
        front.hook = slow

        await repo.merge(1)
        repo.deployer.sync()

        failed = await daemon.says("RolloutFailed")
    assert (failed["reason_code"], "before the update" in failed["reason"]) == ("Crashed", False)
    assert "RolloutStalled" not in actions(daemon)


async def test_a_later_crash_loop_in_staging_holds_an_approved_production(scene):
    for name in ("staging", "prod"):
        old = await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    staging, prod = (scene.policy(**each) for each in WAVES)
    scene.configure(staging, prod | {"rollout": prod["rollout"] | {"approval": True}})
    daemon = scene.daemon()
    await daemon.says("Held", name="prod", hold="approval")

    await crash(scene, "staging")
    assert "1 problem" in await shows(scene, "staging", "Crashing")
    await scene.ask("approve", "deploy/prod")

    await scene.ledger_says(lambda each: each.entry.requests.approved, "prod")
    await shows(scene, "prod", "WaveFailed")
    daemon.kill()
    await scene.once()
    assert await scene.image("Deployment", "prod") == old


async def test_status_shows_a_failed_release_however_long_the_reason_of_the_next_one(scene):
    repository = "a-long-name/" * 12 + "web"
    for name in ("first", "other"):
        await scene.running("Deployment", name, repository=repository)
    bad = scene.release(repository, "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"maxConcurrent": 1})
    daemon = scene.daemon()
    failed_on = (await daemon.says("RolledBack"))["name"]
    [name] = {"first", "other"} - {failed_on}

    scene.box.registry.faults.pop(bad.digest)
    scene.kubectl("set", "image", f"deploy/{name}", f"app={bad}")
    for tag in ("1.2.0", "1.3.0"):
        scene.release(repository, tag, signed=False)

    assert len((await daemon.says("ImageNotTrusted", name=name, next_version="1.3.0"))["reason"]) > 400
    await scene.ledger_says(lambda each: each.entry.offered["app"].next_version == "1.3.0", name)
    assert "Runs a failed release" in await shows(scene, name, "RunsFailedRelease")


async def test_status_has_the_servers_words_for_a_revert_that_it_refuses(scene, repo):
    await repo.plain()
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    repo.configure()
    daemon = scene.daemon()
    await daemon.says("Committed")
    repo.gitea.protect(repo.name)

    repo.deployer.sync()

    status = await shows(scene, "web", "RevertFailed")
    assert ("1 problem" in status, "protected" in status) == (True, True)
    [row] = json.loads(await scene.command("status", f"--updater-namespace={scene.namespace}", "-o", "json"))
    assert "protected" in row["rollout_error"]


async def test_a_revert_does_not_wait_behind_a_push_that_hangs(scene, repo):
    images = {name: repo.old(name) for name in ("web", "worker")}
    await repo.create({f"apps/{name}.yaml": repo.workload(name, each) for name, each in images.items()})
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    hanging = []

    async def hang_once(request):
        if is_push(request) and not hanging:
            hanging.append(request)
            await never()

    async with proxy(repo.gitea.url) as front:
        through(repo, front)
        daemon = scene.daemon()
        await daemon.says("Committed", name="web")
        front.hook = hang_once
        scene.release("worker", "1.1.0")
        await until(lambda: hanging)

        async with repo.deployer.syncing():
            await daemon.says("RolledBack", name="web")

        assert not hanging[0].transport.is_closing()
        assert repo.is_as_created()


async def test_a_pause_outlasts_the_name_of_its_policy(scene):
    old = await scene.running("Deployment", "web")
    scene.configure(name="a")
    daemon = scene.daemon()
    await scene.ledger_says(lambda each: each.entry.offered)
    await scene.ask("pause", "--policy=a")
    new = scene.release("web", "1.1.0")
    await daemon.says("Held", hold="paused")

    scene.configure(name="b")

    await daemon.says("Held", hold="paused", policy="b")
    assert "updater resume --policy a" in await shows(scene, "web", "Paused")
    assert await scene.image("Deployment", "web") == old
    await scene.ask("resume", "--policy=a")
    await daemon.says("Updated", image=str(new))


async def test_a_signature_repository_is_asked_again_before_an_automatic_merge(scene, repo):
    await repo.plain()
    registry, signer, signatures = scene.box.registry, scene.box.signer, f"{scene.namespace}/signatures"
    where = f"{registry.host}/{signatures}"
    new = signer.sign(scene.release("web", "1.1.0", signed=False), old_layout=True, COSIGN_REPOSITORY=where)
    verify = [{"cosign": {"keyFile": str(signer.public_key), "signatureRepository": where}}]
    repo.gitea.protect(repo.name, required_checks=["ci"])
    # No poll comes in between, so only the check before the merge can find the signature gone.
    repo.configure(AUTO, verify=verify, top={"interval": "1h"})
    daemon = scene.daemon()
    await daemon.says("Held", hold="review")

    registry.request("DELETE", f"{signatures}/manifests/{new.digest.replace(':', '-')}.sig")
    repo.gitea.set_status(repo.name, repo.pulls()[0]["head"]["sha"], "ci", "success")

    assert "no longer trusted" in (await daemon.says("CheckFailed"))["reason"]
    assert repo.is_as_created()
