"""Registry webhooks. No poll comes in these tests, so only a hook can bring an update."""

import asyncio

import aiohttp
import pytest
from aiohttp import web

from tests.cluster.test_chart import install
from tests.cluster.test_failover import said
from tests.support.distribution import distribution, hooks_to
from tests.support.probes import probe
from tests.support.proxy import proxy
from updater.sandbox.processes import environment, free_port, run, until
from updater.sandbox.programs import program

TOKEN = "a-long-random-token"


class Hooks:
    def __init__(self, scene):
        self.scene, self.address = scene, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}/hooks/registry"
        (scene.directory / "hook-token").write_text(f"{TOKEN}\n")

    def configure(self, host=None, top=None, **fields):
        server = {"server": {"listen": self.address, "hookTokenFile": "hook-token"}, "interval": "1h"}
        registries = {"registries": [{"host": host, "plainHttp": True}]} if host else {}
        self.scene.configure(top=server | registries | (top or {}), **fields)

    async def daemon(self, *flags):
        daemon = self.scene.daemon(*flags)
        await daemon.says("NoNewVersion")
        return daemon

    async def post(self, repository="web", token=TOKEN, **options):
        options = options or {"json": {"repository": f"{self.scene.namespace}/{repository}"}}
        async with aiohttp.request("POST", self.url, params={"token": token}, **options) as response:
            return response.status


@pytest.fixture
def hooks(scene):
    return Hooks(scene)


@pytest.mark.story
async def test_a_hook_scans_that_repository_alone_and_a_flood_becomes_a_few_scans(scene, hooks):
    async with proxy(f"http://{scene.box.registry.host}") as front:
        for name in ("web", "other"):
            await scene.deploy(
                "Deployment", name, f"{front.host}/{scene.release(name, '1.0.0', signed=False).path}:1.0.0"
            )
        hooks.configure(front.host, verify=["unsigned"])
        daemon = scene.daemon()
        await until(lambda: len(daemon.records("NoNewVersion")) == 2)
        for name in ("web", "other"):
            scene.release(name, "1.1.0", signed=False)
        front.seen.clear()

        assert set(await asyncio.gather(*(hooks.post() for _ in range(200)))) == {202}

        await daemon.says("RolledOut", name="web")
    assert not [each for each in front.seen if "/other/" in each.path]
    assert len([each for each in front.seen if each.path.endswith("/tags/list")]) < 8


async def test_bad_hooks_are_refused_and_the_token_is_not_logged(scene, hooks):
    await scene.running("Deployment", "web")
    hooks.configure()
    daemon = await hooks.daemon()
    scene.release("web", "1.1.0")

    async with proxy("") as stranger:
        statuses = [
            await hooks.post(token="wrong"),
            await hooks.post(token="", data=b"{}", headers={"X-Hub-Signature-256": "sha256=00"}),
            await hooks.post(data=b"not json"),
            await hooks.post(data=b" " * ((1 << 20) + 1)),
            await hooks.post(json={"repository": f"{stranger.host}/other"}),
        ]
        assert not daemon.records("Updated")
        await hooks.post()
        await daemon.says("Updated")

    assert (statuses, stranger.seen) == ([401, 401, 400, 413, 202], [])
    assert TOKEN not in daemon.log.read_text() + daemon.errors.read_text()


async def test_a_signature_that_follows_its_image_is_found_and_nobody_is_alarmed(scene, hooks):
    await scene.running("Deployment", "web")
    bodies = []

    async def receive(request):
        bodies.append(await request.text())
        return web.Response()

    async with proxy("", receive) as chat:
        hooks.configure(top={"notifications": [{"url": f"json://{chat.host}/"}]})
        daemon = await hooks.daemon()
        new = scene.release("web", "1.1.0", signed=False)
        await hooks.post()
        await daemon.says("ImageNotTrusted")

        scene.box.signer.sign(new)

        await daemon.says("Updated")
        daemon.process.terminate()
        await daemon.exit_status()
    assert [("Updated" in each, "ImageNotTrusted" in each) for each in bodies] == [(True, False)]


async def test_a_late_signature_is_found_in_a_signature_repository(scene, hooks):
    await scene.running("Deployment", "web")
    signatures = f"{scene.box.registry.host}/{scene.namespace}/signatures"
    signer = scene.box.signer
    hooks.configure(
        verify=[{"all": [{"cosign": {"keyFile": str(signer.public_key), "signatureRepository": signatures}}]}]
    )
    daemon = await hooks.daemon()
    new = scene.release("web", "1.1.0", signed=False)
    await hooks.post()
    await daemon.says("ImageNotTrusted")

    signer.sign(new, old_layout=True, COSIGN_REPOSITORY=signatures)

    await daemon.says("Updated")


async def test_malformed_requests_are_logged_once(scene, hooks):
    await scene.running("Deployment", "web")
    hooks.configure()
    daemon = await hooks.daemon()

    for _ in range(3):
        reader, writer = await asyncio.open_connection(*hooks.address.split(":"))
        writer.write(f"POST /hooks/registry?token={TOKEN} b HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        await reader.read()
        writer.close()

    log = daemon.log.read_text()
    assert (log.count("a library warned"), TOKEN in log) == (1, False)


async def test_a_standby_passes_a_hook_on_to_the_leader_with_the_charts_rights(scene, hooks):
    await scene.running("Deployment", "web")
    hooks.configure()
    install(scene, service={"enabled": True}, networkPolicy={"enabled": True, "from": [{"podSelector": {}}]})
    leader = await hooks.daemon("--leader-elect")
    other, own = Hooks(scene), scene.config
    scene.config = scene.directory / "standby.yaml"
    scene.config.write_text(own.read_text().replace(hooks.address, other.address))
    standby = scene.daemon("--leader-elect")
    await until(lambda: probe(other.address, "/"))

    for version in ("1.1.0", "1.2.0"):
        scene.release("web", version)
        await other.post()
        await leader.says("RolledOut", next_version=version)

    assert not said(standby, "leading")


async def test_the_hooks_of_a_real_distribution_registry(scene, hooks):
    def push(tag):
        source = scene.release("web", tag, signed=False)
        run(
            [program("crane"), "copy", "--insecure", str(source), f"{host}/acme/web:{tag}"],
            environment(scene.directory),
        )

    with distribution(scene.directory, hooks_to(hooks.url, TOKEN)) as host:
        push("1.0.0")
        await scene.deploy("Deployment", "web", f"{host}/acme/web:1.0.0")
        hooks.configure(host, verify=["unsigned"])
        daemon = await hooks.daemon()

        push("1.1.0")

        await daemon.says("Updated", next_version="1.1.0")


async def test_the_hooks_of_a_real_gitea(scene, hooks, gitea):
    host, name = gitea.url.removeprefix("http://"), scene.namespace
    gitea.push_image(scene.release("web", "1.0.0", signed=False), name, "1.0.0")
    settings = {"url": hooks.url, "content_type": "json", "secret": TOKEN}
    hook = gitea.api(
        "POST", "user/hooks", {"type": "gitea", "active": True, "events": ["package"], "config": settings}
    )
    await scene.deploy("Deployment", "web", f"{host}/person/{name}:1.0.0")
    hooks.configure(host, verify=["unsigned"])
    daemon = await hooks.daemon()

    gitea.push_image(scene.release("web", "1.1.0", signed=False), name, "1.1.0")

    await daemon.says("Updated", next_version="1.1.0")
    gitea.api("DELETE", f"user/hooks/{hook['id']}")
