"""What the page shows of what the real daemon does."""

import pytest

from tests.cluster.test_custom_kinds import cache, configure
from tests.cluster.test_teams import user
from tests.support.gitops import MANUAL
from tests.support.keyless import IDENTITY, ISSUER, Sigstore
from tests.support.scene import VOLUME, Scene, closed, tagged
from updater.sandbox.processes import free_port, until


@pytest.fixture
def start(scene, open_page):
    async def daemon_and_page(**env):
        daemon = scene.daemon()
        await scene.ledger_says(lambda state: state.entry.offered)
        return daemon, await open_page(**env)

    return daemon_and_page


def path(scene, name="web", kind="deployment"):
    return f"/workloads/{scene.namespace}/{kind}/{name}"


def control(scene, *arguments):
    return scene.command(*arguments, f"--updater-namespace={scene.namespace}")


def card(page, release):
    return next(each for each in page.texts("section.card") if each.startswith(release))


async def test_a_blocked_release_is_a_problem_for_as_long_as_it_runs(scene, start):
    await scene.running("Deployment", "web")
    blocked = scene.release("web", "1.5.0")
    scene.configure()
    daemon, page = await start()
    await daemon.says("RolledOut")

    await control(scene, "block", tagged(blocked))
    await control(scene, "pause")
    newer = scene.release("web", "1.6.0")

    await page.has("/releases", tagged(newer))
    assert (
        "Runs a blocked release" in card(page, tagged(blocked)),
        "pause" in card(page, tagged(newer)),
    ) == (True, True)
    assert "1 of 1 container on it" in card(page, tagged(blocked))
    await page.has("/", "Runs a blocked release")
    assert page.run("document.title").startswith("1 problem · paused · 1 blocked")
    assert "1 problem" in await control(scene, "status")


async def test_what_runs_is_apart_from_what_is_offered_and_explain_says_what_it_needs(
    scene, start, open_page
):
    old = await scene.running("Deployment", "web")
    refused = scene.release("web", "1.3.0", signed=False)
    scene.configure()
    _, page = await start()

    await page.has(path(scene), "Release not trusted", "add --config FILE, or set UPDATER_CONFIG")

    assert (page.facts()["Runs"], page.facts()["Offered"]) == (old, str(refused))
    assert "add --config FILE" in await control(scene, "status")
    page = await open_page(UPDATER_CONFIG=str(scene.config))
    assert "add --config" not in await page.has(path(scene), "updater explain")
    assert "ImageNotTrusted" in await scene.command(*page.command("explain"))


async def test_who_approved_and_who_signed_stay_for_as_long_as_it_runs(scene, start):
    sigstore = Sigstore()
    sigstore.write_root(scene.directory / "root.json")
    await scene.running("Deployment", "web")
    new = sigstore.sign(scene.box.registry, scene.release("web", "1.1.0", signed=False))
    keyless = {"issuer": ISSUER, "identity": IDENTITY, "trustedRoot": "root.json"}
    scene.configure(
        verify=[{"keyless": keyless}],
        rollout={"approval": True},
        maintenance=closed(),
        top={"teamStatus": True},
    )
    daemon, page = await start()
    await daemon.says("MaintenanceNotTriggered", hold="approval")
    await until(lambda: "team-status" in scene.kubectl("get", "configmaps"))
    await scene.command("approve", "deploy/web", "--reason=looks fine", **user(scene, "lead"))
    await scene.command("now", "deploy/web", **user(scene, "dev"))
    await daemon.says("RolledOut")

    for minor in range(2, 14):
        scene.release("web", f"1.{minor}.0", signed=False)
        await daemon.says("MaintenanceNotTriggered", next_version=f"1.{minor}.0")

    await page.has(path(scene), "1.13.0")
    facts = page.facts()
    assert (facts["Runs"], facts["Approved by"], facts["Requested by"]) == (
        str(new),
        "lead (looks fine)",
        "dev",
    )
    assert facts["Verified by"] == f"keyless {IDENTITY} (issuer {ISSUER})"


async def test_after_a_persons_rollback_it_shows_the_present_state_and_the_whole_reason(scene, start):
    old = await scene.running("StatefulSet", "web", volumeClaimTemplates=[VOLUME])
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure()
    daemon, page = await start()
    reason = (await daemon.says("RolloutFailed"))["reason"]
    await page.has(path(scene, kind="sts"), "Failed, not rolled back")
    assert page.facts()["Why"] == reason

    await scene.command(*page.command("rollback"))

    await page.has(path(scene, kind="sts"), "stays on the old version")
    why = page.facts()["Why"]
    assert (why.startswith(reason.partition("; it is not")[0]), "not rolled back" in why) == (True, False)
    await page.has("/releases", old)
    assert "1 of 1 container on it" in card(page, old)


@pytest.mark.parametrize(("verb", "tag"), [("approve", "1.14.0"), ("approve", "1.13.0"), ("now", "1.14.0")])
async def test_a_suggested_command_refuses_a_newer_release(scene, start, verb, tag):
    await scene.running("Deployment", "web")
    scene.release("web", "1.13.0")
    scene.configure(**{"rollout": {"approval": True}} if verb == "approve" else {"maintenance": closed()})
    daemon, page = await start()
    await page.has("/", "1.13.0")
    copied = page.command(verb)
    new = scene.release("web", tag)
    await page.has(path(scene), new.digest)

    assert "nothing was sent" in await scene.command(*copied, status=1)

    await scene.command(*page.command(verb))
    assert (await daemon.says("Updated"))["image"] == str(new)


async def test_a_custom_kind_has_its_page_and_its_command(scene, start):
    main = await cache(scene)
    new = scene.release("cache", "1.1.0")
    configure(scene, rollout={"approval": True})
    _, page = await start()
    await page.has(path(scene, "main", "cache.example.com"), new.digest)

    await scene.command(*page.command("approve"))

    await main.takes(new)
    await main.report({"phase": "Paused", "message": "warming <b>up</b>"})
    await page.has("/", "Cache main waits: Paused: warming <b>up</b>")


async def test_the_notices_and_the_title_follow_while_text_is_selected(scene, start):
    await scene.running("Deployment", "web")
    scene.configure()
    daemon, page = await start()
    await page.has("/", "daemon running")
    page.run("getSelection().selectAllChildren(document.querySelector('h1'))")

    await control(scene, "pause", "--reason=incident")
    daemon.process.terminate()

    await page.shows("no daemon is running")
    await page.shows("updates are paused")
    assert "no daemon · paused" in page.run("document.title")
    assert page.run("getSelection().toString()").strip() == "1 workload"


async def test_a_group_of_two_images_is_in_one_place_with_a_member_that_waits(scene, start, browser):
    for name in ("web", "worker"):
        await scene.running("Deployment", name)
        scene.kubectl("label", f"deploy/{name}", "part-of=store")
    new, _ = (scene.release(each, "1.1.0") for each in ("web", "worker"))
    scene.configure(group={"by": "part-of", "order": ["web", "*"]}, rollout={"soak": "1h"})
    _, page = await start()

    await page.has("/releases", "Replacing pods", "for the rest of the group")

    assert "/worker Waits for the rest of the group worker:1.0.0" in card(page, tagged(new))
    browser.find_element("partial link text", "Group ").click()
    await page.shows(f"Only: group {scene.namespace}/store")
    assert [each.split()[0].partition("/")[2] for each in page.texts("tbody tr")] == ["web", "worker"]


async def test_a_rollback_and_a_failure_in_staging_are_called_what_they_are(scene, start):
    for name in ("staging", "prod"):
        await scene.running("Deployment", name, repository="web")
    bad = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    staging = scene.policy(name="staging", select={"names": ["staging"]})
    scene.configure(staging, scene.policy(name="prod", rollout={"after": "staging"}))
    daemon, page = await start()
    await page.has(path(scene, "prod"), "where it failed", "1.1.0 failed under policy staging")
    blocked = scene.release("web", "1.2.0")
    await daemon.says("RolledOut", name="prod")
    # So that going back takes long enough to be seen.
    scene.box.registry.faults[scene.box.registry.digests[bad.path, "1.0.0"]] = "NeverReady"

    await control(scene, "block", tagged(blocked), "--rollback")

    await daemon.says("RolledBack", name="prod")
    assert "Replacing pods" not in await page.has(path(scene, "prod"), "Rolling back")
    assert "Replacing pods" not in await page.has("/releases", "Rolling back")


async def test_a_release_on_its_way_through_git(scene, repo, start):
    await repo.plain()
    new = scene.release("web", "1.1.0")
    repo.configure(MANUAL)
    daemon, page = await start()
    url = (await daemon.says("Proposed"))["pull_request"]
    await page.has(path(scene), "for a pull request to be merged")
    assert [page.facts()[each] for each in ("Runs", "Offered", "Pull request")] == [repo.image, str(new), url]

    await repo.merge(1)
    commit = (await daemon.says("Committed"))["commit"]
    repo.deployer.sync()

    await page.has(path(scene), "Up to date")
    assert (page.facts()["Runs"], page.facts()["Commit"]) == (
        str(new),
        f"{commit[:12]} on main of repository deploy",
    )


async def test_a_wave_in_another_install_that_gives_no_answer(scene, start):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"after": {"policy": "staging", "url": f"http://127.0.0.1:{free_port()}"}})
    _, page = await start()

    await page.has("/releases", "after another install", "Waits for the earlier wave")
    await page.has(path(scene), "waits for an answer from policy staging")


async def test_a_team_sees_its_own_workloads_and_no_others_name(scene, box, open_page):
    async with Scene.open(box) as team:
        old = await scene.running("Deployment", "theirs", repository="web")
        scene.release("web", "1.1.0", fault="CrashLoopBackOff")
        scene.configure(top={"namespaces": [team.namespace, scene.namespace], "teamStatus": True})
        daemon = scene.daemon()
        await daemon.says("RolledBack")
        await team.deploy("Deployment", "ours", old)
        await until(lambda: "team-status" in team.kubectl("get", "configmaps"))
        page = await open_page(**user(team, "jo"))

        for address in ("/", "/workloads", "/releases", path(team, "ours")):
            assert "theirs" not in await page.has(
                address, f"you see namespace {team.namespace} only", "Release failed"
            )

        assert page.facts()["Runs"] == old
        await team.clear()


async def test_a_blocked_digest_is_a_problem_under_a_tag_that_is_not_pinned(scene, start):
    blocked = scene.release("web", "1.0.0")
    await scene.deploy("Deployment", "web", tagged(blocked))
    await scene.settled("Deployment", "web")
    scene.configure()
    _, page = await start()

    await control(scene, "block", f"{blocked.repository}@{blocked.digest}")

    await page.has("/", "Runs a blocked release")


async def test_a_release_that_a_rollback_brings_back_has_its_signer(scene, start):
    await scene.running("Deployment", "web")
    scene.configure()
    daemon, page = await start()
    for tag in ("1.1.0", "1.2.0"):
        scene.release("web", tag)
        await daemon.says("RolledOut", next_version=tag)

    await scene.ask("rollback", "deploy/web", "--wait")

    await page.has(path(scene) + "/", "someone reverted")
    assert (":1.1.0@" in page.facts()["Runs"], "cosign" in page.facts()["Verified by"]) == (True, True)


async def test_a_rollout_that_waits_for_a_metric_is_a_problem(scene, start):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    check = {
        "name": "errors",
        "prometheus": {"url": f"http://127.0.0.1:{free_port()}", "query": "up"},
        "max": 1,
    }
    scene.configure(rollout={"timeout": "3s", "soak": "1s", "checks": [check]})
    _, page = await start()

    await page.has("/", "a check has no data", "check errors has no data")
    assert "1 problem" in await control(scene, "status")
