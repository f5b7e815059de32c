import re

import aiohttp
import pytest

from tests.cluster.test_teams import user
from tests.support.fleet import AT, entry, held, image, store, with_entry
from tests.support.scene import Scene
from updater.ledger.entries import HistoryItem
from updater.net.address import is_loopback
from updater.sandbox.processes import until

MARKUP = '<script>alert("x")</script>'


async def get(url, method="GET", **headers):
    async with aiohttp.ClientSession() as session, session.request(method, url, headers=headers) as response:
        return response.status, await response.text(), response.headers


async def test_it_answers_only_reads_and_only_under_a_loopback_name(scene, serve):
    await store(scene, [held("web", "web", "approval")])
    url = await serve("--listen=:0")

    status, text, headers = await get(url)

    assert url.startswith("http://127.0.0.1:")
    assert (status, "updater approve" in text) == (200, True)
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert (await get(url, **{"If-None-Match": headers["ETag"]}))[0] == 304
    assert (await get(url, "POST"))[0] == 405
    for host, expected in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("example.com", 403),
        ("localhost.example.com:1", 403),
    ]:
        assert (await get(url, Host=host))[0] == expected
    for path in ("/static/base.html", "/workloads/shop/Deployment/nothing"):
        assert (await get(url + path))[0] == 404
    scene.runs[-1].process.terminate()
    assert (await scene.runs[-1].exit_status(), scene.runs[-1].errors.read_text()) == (0, "")


async def post(url, body, **headers):
    async with aiohttp.ClientSession() as session, session.post(url, json=body, headers=headers) as response:
        return response.status, await response.text()


async def test_only_the_secret_sends_an_action_and_only_once(scene, serve):
    await store(scene, [held("web", "web", "approval")])
    url, secret = (await serve(as_printed=True)).split("/#secret=")
    login = {"Authorization": f"Bearer {secret}"}
    dialog = (
        url + re.search(r"/actions/\w+", (await post(f"{url}/actions", {"verb": "pause"}, **login))[1])[0]
    )

    for headers in (
        {},
        {"Authorization": "Bearer é"},
        {"Cookie": f"secret={secret}"},
        login | {"Origin": "http://example.com"},
        login | {"Host": "example.com"},
    ):
        assert [(await post(each, {"reason": "x"}, **headers))[0] for each in (f"{url}/actions", dialog)] == [
            403,
            403,
        ]
    assert not (await scene.ledger()).controls.all
    assert secret not in (await get(url))[1]
    assert (await post(f"{url}/actions", {"verb": "delete"}, **login))[0] == 400
    for reason in ("first", "second"):
        assert "Updates are paused" in (await post(dialog, {"reason": reason}, **login))[1]
    assert (await scene.ledger()).controls.all["pause"].reason == "first"


async def test_read_only_has_no_secret_no_button_and_no_route(scene, serve):
    await store(scene, [held("web", "web", "approval")])

    url = await serve("--read-only", as_printed=True)

    assert ("#" in url, "data-action" in (await get(url))[1]) == (False, False)
    assert (await post(f"{url}actions", {"verb": "pause"}, Authorization="Bearer None"))[0] == 404


@pytest.mark.parametrize(
    ("host", "can_act"),
    [
        ("localhost", True),
        ("127.0.0.2", True),
        ("::1", True),
        ("0.0.0.0", False),
        ("::", False),
        ("192.0.2.1", False),
        ("localhost.example.com", False),
    ],
)
def test_it_acts_only_on_loopback(host, can_act):
    assert is_loopback(host) == can_act


@pytest.mark.story
async def test_every_page_escapes_the_clusters_text_and_the_search(scene, serve):
    await store(scene, [held("web", "web", "failed", reason=MARKUP, policy=MARKUP)])
    url = await serve()

    for path in (
        "/",
        "/releases",
        "/workloads?page=x",
        "/workloads/shop/Deployment/web",
        f"/week?q={MARKUP}",
    ):
        status, text, _ = await get(url + path)
        assert (status, MARKUP in text, "&lt;script&gt;" in text) == (200, False, True), path


async def test_a_workloads_history_has_the_digest_the_signer_and_the_commit(scene, serve):
    release = image("web", "1.1.0")
    facts = {"image": release, "verified_by": MARKUP, "commit": "c" * 40}
    item = HistoryItem(at=AT, outcome="Updated", policy="prod", reason="updated", **facts)
    await store(scene, [with_entry(entry("web"), history=(item,))])

    _, text, _ = await get(await serve() + "/workloads/shop/Deployment/web")

    assert f"{release.partition('@')[2][:19]}, &lt;script&gt;" in text
    assert f"commit {'c' * 12}<" in text


async def test_a_long_list_is_paged(scene, serve):
    await store(scene, [entry(f"idle-{n:03}") for n in range(450)])
    url = await serve()

    text = (await get(f"{url}/workloads?page=3"))[1]

    assert (text.count("<tr>") - 1, "Page 3 of 3" in text, "idle-449" in text) == (50, True, True)


async def test_it_says_when_the_ledger_can_no_longer_be_read(scene, serve):
    await store(scene, [held("web", "web", "approval")])
    url = await serve()
    await get(url)

    scene.kubectl("create", "configmap", "updater-workloads-99")
    scene.kubectl("label", "configmap", "updater-workloads-99", "image-updater/ledger=updater")

    async def warned():
        text = (await get(url))[1]
        return "This is out of date" in text and text

    assert "updater approve" in await until(warned)


async def test_a_team_sees_its_own_namespace_alone(scene, box, serve):
    async with Scene.open(box) as team:
        await team.running("CronJob", "ours")
        await scene.running("CronJob", "theirs")
        scene.configure(top={"namespaces": [team.namespace, scene.namespace], "teamStatus": True})
        await scene.once()
        url = await serve(**user(team, "jo"))

        text = (await get(f"{url}/workloads"))[1]

        assert ("ours" in text, "theirs" in text, "daemon health unknown" in text) == (True, False, True)
        assert "you may not read it" in (await get(f"{url}/week"))[1]
        await team.clear()
