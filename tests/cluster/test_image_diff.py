"""What a release changes, in each place where a person meets it."""

import json

import pytest

from tests.support.gitops import MANUAL
from tests.support.proxy import proxy
from tests.support.registries import always, only, through
from tests.support.releases import COMPARE, ENV_VALUE, NEW, OLD, SOURCE, attest, built, spdx
from tests.support.scene import tagged
from updater.model.errors import CheckError
from updater.sandbox.processes import until

LINKS = {"source_url": SOURCE, "changes_url": COMPARE}


def releases(scene, **config):
    return scene.release("web", "1.0.0", signed=False, **built(OLD)), scene.release(
        "web", "1.1.0", **built(NEW, **config)
    )


@pytest.mark.story
async def test_it_is_in_the_notification_in_explain_and_in_the_records(scene):
    old, new = releases(scene, User="1000")
    for image, version in ((old, "3.0.1"), (new, "3.0.2")):
        attest(scene.box.signer, scene.directory, image, "spdxjson", spdx(openssl=version))
    await scene.deploy("Deployment", "web", tagged(old))
    await scene.settled("Deployment", "web")
    messages = []

    async def receive(request):
        messages.append((await request.json())["message"])
        return await always()(request)

    async with proxy("", receive) as chat:
        notify = [{"url": f"json://{chat.host}/", "holds": ["approval"]}]
        scene.configure(rollout={"approval": True}, top={"notifications": notify})
        daemon = scene.daemon()
        await until(lambda: messages)
    explained = await scene.ask("explain", "deployment/web", "--config", scene.config)
    await scene.ask("approve", "deployment/web")

    brief = "changes the user; built 2024-01-02T00:00:00Z; packages: 1 changed"
    assert f"\nNew image: {brief}\n{COMPARE}\nTo let it go ahead" in messages[0]
    assert all(each in explained for each in (COMPARE, "user: root → 1000", "openssl 3.0.1 → 3.0.2"))
    await daemon.says("Updated", image_changes=brief, **LINKS)
    assert "changes_url" not in await daemon.says("RolledOut")
    done = await scene.ledger_says(
        lambda state: state.latest and not state.rollout and not state.entry.offered["app"].image
    )
    assert COMPARE not in done.entry.encode() + done.latest.encode()
    assert ENV_VALUE not in explained + messages[0] + daemon.log.read_text()


async def test_a_current_workload_costs_no_request_and_a_failure_holds_no_update(scene):
    old, new = releases(scene)
    async with proxy(f"http://{scene.box.registry.host}", only(".att", always(500))) as front:
        await scene.deploy("Deployment", "web", through(front, old), replicas=0)
        scene.configure(top={"registries": [{"host": front.host, "plainHttp": True}]})
        [planned] = json.loads(await scene.command("plan", "--config", scene.config, "-o", "json"))
        assert LINKS.items() <= planned.items()
        assert (await scene.once()).records("Updated", image=str(through(front, new)), **LINKS)

        front.seen.clear()
        await scene.once()
        assert [each.path.partition("/web/")[2] for each in front.seen] == ["tags/list"]


async def test_a_pull_request_has_it_and_a_label_closes_and_mentions_nothing(scene, repo):
    text = "fixes #1 @person ```\n/close https://example.com"
    old, new = releases(scene, User=text, Entrypoint=[text], labels={"base.name": "closes #1"})
    await repo.create({"apps/web.yaml": repo.workload("web", tagged(old))})
    issues = f"repos/person/{repo.name}/issues"
    assert repo.gitea.api("POST", issues, {"title": "Stays open"})["number"] == 1
    repo.configure(MANUAL)
    daemon = scene.daemon()
    await daemon.says("Proposed", **LINKS)
    [pull] = repo.pulls()
    repo.git("fetch", "origin", pull["head"]["ref"])
    commit = repo.git("log", "-1", "--format=%B", "FETCH_HEAD")

    # As a squash does that takes its message from the pull request.
    def merge():
        try:
            repo.gitea.api(
                "POST",
                f"repos/person/{repo.name}/pulls/2/merge",
                {"Do": "squash", "MergeMessageField": pull["body"]},
            )
        except CheckError:
            return False
        return True

    await until(merge)
    async with repo.deployer.syncing():
        await daemon.says("Committed", **LINKS)
        await daemon.says("Updated", image=str(new), **LINKS)

    assert commit.endswith(
        f"Changes:\n    {COMPARE}\n    changes the base image, user, entrypoint; built 2024-01-02T00:00:00Z"
    )
    block, _, rest = pull["body"].removeprefix("```").partition("```")
    assert "user: root → fixes # 1 (at)person ''' /close https[:]//example.com" in block
    assert f"source <{SOURCE}>, compare <{COMPARE}>" in rest
    assert repo.gitea.api("GET", f"{issues}/1")["state"] == "open"
    assert repo.gitea.api("GET", f"{issues}/1/timeline") in (None, [])


async def test_a_canary_that_waits_for_promotion_shows_an_attestation_that_came_later(scene):
    old, new = releases(scene)
    await scene.deploy("Deployment", "web", tagged(old))
    await scene.settled("Deployment", "web")
    scene.configure(rollout={"canary": {"replicas": 1, "promote": "manual"}})
    await scene.daemon().says("Held", hold="approval", **LINKS)

    for image, version in ((old, "1"), (new, "2")):
        attest(scene.box.signer, scene.directory, image, "spdxjson", spdx(openssl=version))

    await scene.ledger_says(lambda state: "  openssl 1 → 2" in state.entry.encode())
