"""The page's buttons, with the real daemon."""

import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web
from selenium.webdriver import Keys

from tests.cluster.test_chart import install
from tests.cluster.test_teams import user
from tests.support.fleet import held, store
from tests.support.page import Page
from tests.support.proxy import proxy
from tests.support.releases import COMPARE, NEW, OLD, SOURCE, built
from tests.support.scene import closed, tagged
from updater.sandbox.processes import until

ASKED = {"request_reason": "incident 42"}
MARKUP = '<img src="x" onerror="document.title = 1">'


@pytest.fixture
def start(scene, open_page):
    async def daemon_and_page(*flags, **env):
        daemon = scene.daemon()
        await scene.ledger_says(lambda state: state.entry.offered)
        return daemon, await open_page(*flags, to_act=True, **env)

    return daemon_and_page


def path(scene, name="web"):
    return f"/workloads/{scene.namespace}/deployment/{name}"


async def test_the_keyboard_approves_a_whole_row_and_sees_what_comes_of_it(scene, start, browser):
    for name in ("web", "api"):
        await scene.running("Deployment", name, repository="web")
    await scene.running("Deployment", "other")
    new = scene.release("web", "1.1.0")
    scene.release("other", "1.1.0")
    scene.configure(rollout={"approval": True})
    daemon, page = await start()
    await page.shows("3\nWaiting")

    before, after = await page.act(f"Approve {new.repository}", reason="a/b testing")

    assert ("touches 2 workloads" in before, before.count(str(new)), "other" in before) == (True, 2, False)
    assert f"Approved {new}" in after
    await until(lambda: page.texts("dialog")[0].count("RolledOut") == 2)
    assert {(each["name"], each["request_reason"]) for each in daemon.records("Updated")} == {
        ("web", "a/b testing"),
        ("api", "a/b testing"),
    }
    page.press(Keys.ESCAPE)
    await until(lambda: page.run("document.getElementById('main').contains(document.activeElement)"))
    assert ("secret" in browser.current_url, browser.get_log("browser")) == (False, [])


async def test_one_workload_is_updated_now_rolled_back_and_retried(scene, start):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "api", repository="web")
    new = scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())
    daemon, page = await start()

    await page.has(path(scene), "Update now")
    await page.act("Update now")
    await daemon.says("Updated", name="web", image=str(new), trigger="now", **ASKED)
    await page.has(path(scene), "Up to date", "Roll back")
    assert str(new) in (await page.act("Roll back"))[0]
    await page.shows("RolledBack: ")
    assert (await scene.image("Deployment", "web")).startswith(old)
    await page.has(path(scene), "Retry")
    await page.act("Retry")

    await scene.ledger_says(lambda state: state.entry.requests.retried == (new.digest,), "web")
    assert await scene.image("Deployment", "api") == old


async def test_it_pauses_blocks_and_ends_both(scene, start):
    old = await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    scene.configure()
    daemon, page = await start()
    await daemon.says("RolledOut")

    await page.has(path(scene), "Up to date")
    before, after = await page.act("Pause policy test", Keys.TAB, "2h")
    assert ("touches 1 workload" in before, "Policy test is paused until" in after) == (True, True)
    await daemon.says("Paused", policy="test", **ASKED)
    await page.has(path(scene), "Block")
    await page.act("Block", Keys.TAB, Keys.SPACE, Keys.TAB, reason=MARKUP)
    await daemon.says("RolledBack", request_reason=MARKUP)
    assert ((await scene.image("Deployment", "web")).startswith(old), page.texts("img")) == (True, [])
    for button, outcome in [
        (f"Unblock {tagged(new)}", "Unblocked"),
        ("Resume policy test", "Resumed"),
        ("Pause all", "Paused"),
    ]:
        await page.has("/", "daemon running")
        await page.act(button, reason=button)
        await daemon.says(outcome, request_reason=button)


async def test_nothing_is_sent_without_a_reason_after_a_cancel_or_for_a_newer_release(scene, start):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True})
    _, page = await start()
    page.tab_to("Approve")
    page.press(Keys.ENTER)
    await page.shows("Reason")
    page.press(Keys.ESCAPE)
    await until(lambda: page.focused.startswith("Approve"))
    page.press(Keys.ENTER)
    await page.shows("Reason")

    page.press(" ", Keys.ENTER)
    await page.shows("give a reason")
    scene.release("web", "1.2.0")
    await scene.ledger_says(lambda state: state.entry.offered["app"].next_version == "1.2.0")
    page.press("fine", Keys.ENTER)

    await page.shows("nothing was sent")
    assert "image-updater/approve" not in (await scene.get("Deployment", "web"))["metadata"]["annotations"]


async def test_a_refusal_is_in_plain_words(scene, start, open_page):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True})
    install(scene, admissionPolicy={"approveGroups": ["leads"]})
    viewer, editor = user(scene, "viewer"), user(scene, "editor")
    scene.kubectl(
        "patch",
        "role/viewer",
        "--type=json",
        '-p=[{"op":"replace","path":"/rules/0/verbs","value":["get","list"]},{"op":"replace","path":"/rules/1/verbs","value":["get","list"]}]',
    )
    _, page = await start(**viewer)

    assert "You are not allowed to do this" in (await page.act("Approve"))[1]
    page.press(Keys.ESCAPE)
    assert "You are not allowed to do this" in (await page.act("Pause policy"))[1]
    page = await open_page(to_act=True, **editor)
    assert (
        "don't allow this: only these groups may approve an update: leads." in (await page.act("Approve"))[1]
    )


async def test_without_the_secret_there_is_no_button_and_another_site_sends_nothing(
    scene, open_page, browser
):
    await store(scene, [held("web", "web", "approval")])
    page = await open_page()
    assert "To act, open the address" in page.texts("header")[0]
    assert (
        page.run("[...document.querySelectorAll('[data-action]')].some(each => each.checkVisibility())")
        is False
    )
    page = await open_page(to_act=True)

    async def site(_request):
        return web.Response(text="<p>another site", content_type="text/html")

    async with proxy("", site) as other:
        elsewhere = Page(browser, other.url)
        await asyncio.to_thread(elsewhere.open, "/")
        secret = scene.runs[-1].log.read_text().split("secret=")[1].split()[0]
        assert elsewhere.run("localStorage.length + document.cookie") == "0"
        # Not even with the secret.
        request = {
            "method": "POST",
            "headers": {"Authorization": f"Bearer {secret}"},
            "body": '{"verb": "pause"}',
        }
        assert (
            elsewhere.run(
                f"fetch('{page.url}/actions', {json.dumps(request)}).then(() => 'sent', () => 'refused')"
            )
            == "refused"
        )


async def test_the_browser_that_it_opens_can_act_and_gets_no_secret_as_an_argument(scene, browser):
    await store(scene, [held("web", "web", "approval")])
    opened, opener = scene.directory / "opened", scene.directory / "browser"
    opener.write_text(f'#!/bin/sh\necho "$1" > {opened}\n')
    opener.chmod(0o755)
    scene.start("ui", f"--updater-namespace={scene.namespace}", BROWSER=str(opener))
    argument = await until(lambda: opened.exists() and opened.read_text().strip())

    browser.get(argument)

    await Page(browser, "").shows("Pause all")
    assert ("secret" in argument, Path(argument.removeprefix("file://")).parent.stat().st_mode & 0o077) == (
        False,
        0,
    )
    browser.get("about:blank")


async def test_a_dialog_names_the_others_on_its_line_and_every_block_that_it_lifts(scene, start, repo):
    await repo.shared(web=("Deployment", {}), worker=("Deployment", {}))
    new = scene.release("web", "1.1.0")
    repo.configure()
    daemon, page = await start()
    async with repo.deployer.syncing():
        await until(lambda: len(daemon.records("RolledOut")) == 2)

    await page.has(path(scene), "Up to date")
    assert f"{scene.namespace}/worker goes back too" in (await page.act("Roll back"))[0]
    releases = [tagged(new), f"{new.repository}@{new.digest}"]
    for each in releases:
        await scene.ask("block", each)
    await page.has("/", *releases)
    before, after = await page.act(f"Unblock {tagged(new)}")

    assert [(each in before, f"{each} is no longer blocked" in after) for each in releases] == [
        (True, True)
    ] * 2


async def test_what_a_release_changes_stands_beside_its_approval(scene, start, browser):
    await scene.deploy("Deployment", "web", tagged(scene.release("web", "1.0.0", **built(OLD))))
    scene.release("web", "1.1.0", **built(NEW, User=MARKUP))
    scene.configure(rollout={"approval": True})
    daemon, page = await start()
    links = "[...document.querySelectorAll('main .changes a')].map(each => each.href)"

    await page.has("/", "changes the user", "Approve")
    assert page.run(links) == [COMPARE]
    await page.has(path(scene), f"user: root → {MARKUP}")
    assert page.run(links) == [SOURCE, COMPARE]
    before, _ = await page.act("Approve")

    assert (f"user: root → {MARKUP}" in before, COMPARE in before) == (True, True)
    await daemon.says("Updated", changes_url=COMPARE)
    assert (page.texts("img"), browser.get_log("browser")) == ([], [])
