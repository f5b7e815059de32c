import signal

import pytest
from aiohttp import web

from tests.support.probes import metric, probe
from tests.support.proxy import api_proxy, never, proxy
from tests.support.scene import closed
from updater.kube.resources import EVENTS
from updater.sandbox.processes import free_port, until
from updater.sandbox.registry import Signer


def messages(run, words):
    return [each for each in run.lines if "outcome" not in each and words in each["event"]]


@pytest.mark.story
async def test_it_says_a_standing_outcome_once_and_stops_cleanly(scene):
    await scene.running("Deployment", "web")
    scene.configure()
    address = f"127.0.0.1:{free_port()}"
    daemon = scene.daemon("--listen", address)

    async def has_polled_a_few_times():
        return (await metric(address, "updater_registry_requests_total") or 0) >= 4

    await until(has_polled_a_few_times)
    assert [await probe(address, path) for path in ("/healthz", "/readyz")] == [200, 200]
    daemon.process.send_signal(signal.SIGTERM)

    assert await daemon.exit_status() == 0
    assert [each["outcome"] for each in daemon.records()] == ["NoNewVersion"]
    assert not daemon.errors.read_text()


async def test_it_is_healthy_but_not_ready_until_it_can_list(scene):
    await scene.running("Deployment", "web")
    scene.configure()
    address = f"127.0.0.1:{free_port()}"

    async def refuse(request):
        return web.Response(status=503)

    async with api_proxy(scene, refuse) as front:
        daemon = scene.daemon("--listen", address)
        await until(lambda: messages(daemon, "can't list deployments"))
        assert [await probe(address, path) for path in ("/healthz", "/readyz")] == [200, 503]

        front.hook = None
        await daemon.says("NoNewVersion")

        async def is_ready():
            return await probe(address, "/readyz") == 200

        await until(is_ready)


async def test_a_later_release_reaches_each_of_several_workloads_on_one_image(scene):
    for number in range(4):
        await scene.running("Deployment", f"web-{number}", repository="web", replicas=0)
    scene.kubectl("annotate", "deploy/web-0", "image-updater/skip=true")
    scene.configure()
    daemon = scene.daemon()
    await until(lambda: len(daemon.records()) == 4)

    scene.release("web", "1.1.0")

    for number in (1, 2, 3):
        await daemon.says("Updated", name=f"web-{number}")


@pytest.mark.story
async def test_metrics_count_outcomes_and_waiting_updates(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())
    address = f"127.0.0.1:{free_port()}"
    daemon = scene.daemon("--listen", address)
    await daemon.says("MaintenanceNotTriggered")

    assert await metric(address, "updater_updates_waiting", policy="test", reason="maintenance") == 1
    assert await metric(address, "updater_source_last_success_timestamp_seconds", policy="test") > 0
    assert await metric(address, "updater_leader") == 1

    scene.configure()
    await daemon.says("RolledOut")
    await daemon.says("NoNewVersion")
    assert await metric(address, "updater_updates_waiting") == 0
    assert await metric(address, "updater_outcomes_total", outcome="Updated") == 1


async def test_files_swapped_as_the_kubelet_does_take_effect_and_a_broken_config_does_not(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    mount, address = scene.directory / "mount", f"127.0.0.1:{free_port()}"
    good = scene.configure(verify=[{"cosign": {"keyFile": "cosign.pub"}}]).read_text()

    def project(version, config, signer):
        (mount / version).mkdir(parents=True)
        (mount / version / "config.yaml").write_text(config)
        (mount / version / "cosign.pub").write_bytes(signer.public_key.read_bytes())
        (mount / "..next").symlink_to(version)
        (mount / "..next").replace(mount / "..data")

    project("..1", good, Signer(scene.directory, "stranger"))
    for name in ("config.yaml", "cosign.pub"):
        (mount / name).symlink_to(f"..data/{name}")
    daemon = scene.start("run", "--config", mount / "config.yaml", "--listen", address)
    await daemon.says("ImageNotTrusted")

    project("..2", good, scene.box.signer)
    await daemon.says("RolledOut", next_version="1.1.0")

    project("..3", good.replace("interval", "intervall"), scene.box.signer)
    await until(lambda: messages(daemon, "did you mean 'interval'"))
    assert await metric(address, "updater_config_valid") == 0
    scene.release("web", "1.2.0")
    await daemon.says("Updated", next_version="1.2.0")


async def test_events_and_rollout_history_name_the_new_tag_once(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())
    for _ in range(2):
        await scene.once()
    scene.configure()
    await scene.once()
    await scene.settled("Deployment", "web")

    events = [each for each in await scene.api.items(EVENTS, scene.namespace) if "1.1.0" in each["message"]]

    ours = [each["reason"] for each in events if each["source"]["component"] == "kube-image-updater"]
    assert ours == ["MaintenanceNotTriggered", "Updated"]
    assert "updated from 1.0.0 to 1.1.0" in scene.kubectl("describe", "deploy/web")
    assert "update app to 1.1.0" in scene.kubectl("rollout", "history", "deploy/web")


async def test_a_release_in_several_waves_is_one_notification(scene):
    for number in range(7):
        await scene.running("Deployment", f"web-{number}", repository="web", replicas=0)
    scene.release("web", "1.1.0")
    received = []

    async def receive(request):
        received.append(await request.json())
        return web.Response()

    async with proxy("", receive) as chat:
        scene.configure(rollout={"maxConcurrent": 2}, top={"notifications": [{"urlEnv": "CHAT"}]})
        daemon = scene.daemon(CHAT=f"json://{chat.host}/hook-secret")
        await until(lambda: received)
        daemon.process.terminate()
        await daemon.exit_status()

    [message] = received
    assert "Updated 1.1.0 (policy test, 7 workloads)" in message["message"]
    assert "hook-secret" not in daemon.log.read_text()


async def test_a_chat_server_that_fails_stops_no_update_and_is_reported(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")

    async def refuse(request):
        return web.Response(status=500, text=request.path)

    async with proxy("", refuse) as chat:
        scene.configure(top={"notifications": [{"url": f"json://{chat.host}/hook-secret"}]})
        run = await scene.once()

    assert run.records("Updated")
    assert messages(run, "notifications[0] can't be delivered")
    assert "hook-secret" not in run.log.read_text()


async def test_a_message_outlasts_an_outage_and_a_reload_that_changes_its_destination(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    received = []

    async def refuse(request):
        return web.Response(status=503)

    async def receive(request):
        received.append(await request.json())
        return web.Response()

    async with proxy("", refuse) as chat:
        url = f"json://{chat.host}/hook"
        scene.configure(top={"notifications": [{"url": url}]})
        daemon = scene.daemon()
        await until(lambda: len(chat.seen) >= 4)
        chat.hook = receive
        scene.configure(top={"notifications": [{"url": url, "outcomes": ["RolledBack"]}]})

        assert "Updated 1.1.0" in (await until(lambda: received))[0]["message"]
        await until(lambda: messages(daemon, "config reloaded"))


async def test_a_librarys_warning_does_not_quote_a_webhooks_secret(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")

    async def answer_with_a_broken_header(request):
        request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nno colon here\r\n\r\n")
        await never()

    async with proxy("", answer_with_a_broken_header) as chat:
        scene.configure(top={"notifications": [{"url": f"json://{chat.host}/hook-secret"}]})
        run = await scene.once()

    assert messages(run, "a library warned")
    assert "hook-secret" not in run.log.read_text()


async def test_a_mistake_at_the_start_is_one_line_and_status_two(scene):
    async def fails(*flags, **env):
        return await scene.command("run", "--config", scene.config, *flags, status=2, **env)

    assert "can't read" in await fails()
    scene.configure(top={"notifications": [{"urlEnv": "CHAT"}]})
    assert "CHAT is not set" in await fails()
    assert "s3cret" not in await fails(CHAT="s3cret")
    scene.configure()
    assert "not an address" in await fails("--listen", "8080")
    assert "found no cluster" in await fails(KUBECONFIG=str(scene.directory / "nothing"))
    assert "nowhere" in await fails("--context", "nowhere")
    assert not await scene.versions()
