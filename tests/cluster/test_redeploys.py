"""Workloads that we patch, and that the real Helm or `kubectl apply` deploys too."""

import json

import pytest
from aiohttp import web

from tests.support.proxy import api_proxy, proxy
from tests.support.scene import closed, tagged
from updater.kube.api import STRATEGIC
from updater.kube.kinds import KINDS
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import environment, run, until
from updater.sandbox.programs import program


def helm(scene, *arguments):
    return run(
        [program("helm"), f"--kubeconfig={scene.kubeconfig}", *arguments], environment(scene.directory)
    )


def deploy(scene, tool, image):
    text = json.dumps(manifest("Deployment", "web", image, None, {}))
    if tool != "helm":
        return scene.kubectl(
            "apply", f"--server-side={tool == 'kubectl'}".lower(), "--filename=-", stdin=text
        )
    chart = scene.directory / "chart"
    (chart / "templates").mkdir(parents=True, exist_ok=True)
    (chart / "Chart.yaml").write_text("apiVersion: v2\nname: web\nversion: 1.0.0\n")
    (chart / "templates/web.yaml").write_text(text.replace("}}", "} }"))
    return helm(scene, "upgrade", "--install", "web", chart)


async def updated(scene, tool, **fields):
    old = tagged(scene.release("web", "1.0.0", signed=False))
    deploy(scene, tool, old)
    scene.release("web", "1.1.0")
    scene.configure(**fields)
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"))
    return daemon, old


@pytest.mark.parametrize("tool", ["helm", "kubectl", "kubectl-client-side-apply"])
async def test_the_next_deploy_works_and_its_downgrade_is_a_warning(scene, tool):
    daemon, old = await updated(scene, tool)

    deploy(scene, tool, old)

    held = await daemon.says("Held", hold="reverted")
    assert (held["level"], held["redeployed_by"]) == ("warning", tool)
    assert await scene.image("Deployment", "web") == old
    state = await scene.ledger_says(lambda state: state.entry.holds.reverted)
    assert not (await scene.stored_release("test", state.entry.holds.reverted[0])).taken_back


async def test_helm_rollback_works_on_a_workload_that_an_earlier_release_patched(scene):
    old, new = tagged(scene.release("web", "1.0.0", signed=False)), scene.release("web", "1.1.0")
    deploy(scene, "helm", old)
    deploy(scene, "helm", old)
    patch = KINDS["Deployment"].image_patch(await scene.workload("Deployment", "web"), {"app": str(new)})
    await scene.api.patch(KINDS["Deployment"].resource, scene.namespace, "web", patch, strategy=STRATEGIC)
    scene.configure(maintenance=closed())

    await scene.once()

    assert (await scene.workload("Deployment", "web")).generation == 2
    helm(scene, "rollback", "web", "1")
    assert await scene.image("Deployment", "web") == old


async def test_no_extra_write_is_spent_where_nobody_applies_on_the_server(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()

    async with api_proxy(scene) as front:
        await scene.once()

    assert len([each for each in front.seen if each.method == "PATCH" and "/deployments/" in each.path]) == 1


@pytest.mark.story
async def test_reapply_updates_again_and_stops_when_a_controller_fights_it(scene):
    daemon, old = await updated(scene, "helm", rollout={"onRedeploy": "reapply"})

    deploy(scene, "helm", old)
    await until(lambda: len(daemon.records("RolledOut")) == 2)
    deploy(scene, "helm", old)

    await scene.ledger_says(lambda state: state.entry.holds.reverted)
    assert "a controller may be reverting it" in daemon.records("Held")[-1]["reason"]
    assert len(daemon.records("Updated")) == 2


@pytest.mark.parametrize("veto", ["undo", "set image", "updater rollback"])
async def test_a_persons_veto_holds_under_reapply(scene, veto):
    daemon, old = await updated(scene, "helm", rollout={"onRedeploy": "reapply"})

    if veto == "updater rollback":
        await scene.ask("rollback", "deploy/web")
    else:
        scene.kubectl(
            *["rollout", "undo", "deploy/web"]
            if veto == "undo"
            else ["set", "image", "deploy/web", f"app={old}"]
        )

    assert (await daemon.says("Held", hold="reverted"))["level"] == "info"


async def test_a_redeploy_is_notified_by_default_even_in_a_closed_window(scene):
    daemon, old = await updated(scene, "kubectl")
    daemon.kill()
    deploy(scene, "kubectl", old)
    bodies = []

    async def receive(request):
        bodies.append(await request.text())
        return web.Response()

    async with proxy("", receive) as chat:
        scene.configure(maintenance=closed(), top={"notifications": [{"url": f"json://{chat.host}/"}]})
        await scene.once()

    assert ["a redeploy by kubectl undid the update to 1.1.0" in each for each in bodies] == [True]


async def test_plan_warns_of_a_workload_that_helm_will_overwrite(scene):
    deploy(scene, "helm", tagged(scene.release("web", "1.0.0", signed=False)))
    scene.configure()

    await scene.command("plan", "--config", scene.config)

    assert "web: Helm deploys it" in scene.runs[-1].errors.read_text()
