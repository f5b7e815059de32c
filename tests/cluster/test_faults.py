import json

import pytest
from aiohttp import web

from tests.support.probes import metric, probe
from tests.support.proxy import api_proxy, hang_up, never, proxy
from tests.support.scene import Scene, tagged
from updater.kube.api import ApiError
from updater.kube.kinds import KINDS
from updater.sandbox.processes import free_port, until
from updater.sandbox.sandbox import sandbox

DEPLOYMENTS = KINDS["Deployment"].resource


def before_the_first_patch(action):
    pending = [action]

    async def hook(request):
        if request.method == "PATCH" and "/deployments/" in request.path and pending:
            return await pending.pop()(request)
        return None

    return hook


async def test_a_persons_concurrent_edit_is_neither_lost_nor_overwritten(scene):
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    scene.configure()

    async def edit(request):
        scene.kubectl("set", "env", "deploy/web", "MODE=fast")

    async with api_proxy(scene, before_the_first_patch(edit)):
        run = await scene.once()

    [container] = (await scene.get("Deployment", "web"))["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["env"]) == (str(new), [{"name": "MODE", "value": "fast"}])
    assert [each["outcome"] for each in run.records()] == ["Updated"]


async def test_an_image_that_a_person_sets_at_the_last_moment_stays(scene):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    theirs = old.replace(":1.0.0", ":2.0.0")

    async def edit(request):
        scene.kubectl("set", "image", "deploy/web", f"app={theirs}")

    async with api_proxy(scene, before_the_first_patch(edit)):
        assert (await scene.once()).records("NoNewVersion", current_version="2.0.0")

    assert await scene.image("Deployment", "web") == theirs


async def test_a_workload_that_is_deleted_in_mid_update_leaves_nothing(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()

    async def delete(request):
        scene.kubectl("delete", "deploy/web")

    async with api_proxy(scene, before_the_first_patch(delete)):
        assert not (await scene.once()).records()

    assert not list((await scene.ledger()).workloads)


async def test_a_patch_whose_answer_is_lost_is_still_told_and_followed(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()

    async def lose_the_answer(request):
        await front.fetch(request)
        return hang_up(request)

    async with api_proxy(scene, before_the_first_patch(lose_the_answer)) as front:
        daemon = scene.daemon()
        await daemon.says("RolledOut")

    assert len(daemon.records("Updated")) == 1


async def test_the_api_servers_429_is_waited_out(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()

    async def throttle(request):
        return web.Response(status=429, headers={"Retry-After": "1"})

    async with api_proxy(scene, before_the_first_patch(throttle)):
        assert [each["outcome"] for each in (await scene.once()).records()] == ["Updated"]


async def test_an_admission_policy_that_refuses_is_reported_once(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["deployments"],
    }
    check = {
        "expression": f"object.metadata.namespace != '{scene.namespace}'",
        "message": "frozen by the audit",
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": scene.namespace}}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    binding = {"policyName": scene.namespace, "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        scene.kubectl("create", "-f", "-", stdin=json.dumps(head | {"kind": kind, "spec": spec}))

    async def is_enforced():
        try:
            await scene.api.patch(DEPLOYMENTS, scene.namespace, "web", {})
        except ApiError:
            return True

    await until(is_enforced)
    scene.configure()
    async with api_proxy(scene) as front:
        daemon = scene.daemon()
        await until(
            lambda: sum(each.method == "PATCH" and "/deployments/" in each.path for each in front.seen) >= 3
        )
        [refusal] = daemon.records()
        assert (refusal["outcome"], "frozen by the audit" in refusal["reason"]) == ("CheckFailed", True)

        scene.kubectl("delete", "validatingadmissionpolicybinding", scene.namespace)
        await daemon.says("RolledOut")


async def test_a_registry_that_hangs_or_fails_holds_up_no_other_and_is_caught_up_with(scene):
    await scene.running("Deployment", "web")
    new, address = scene.release("web", "1.1.0"), f"127.0.0.1:{free_port()}"

    async def hang(request):
        await never()

    async def fail(request):
        return web.Response(status=503)

    upstream = f"http://{scene.box.registry.host}"
    async with proxy(upstream, hang) as slow, proxy(upstream, fail) as down:
        for number in range(20):
            await scene.deploy("Deployment", f"slow-{number}", f"{slow.host}/{new.path}:1.0.0", replicas=0)
        await scene.deploy("Deployment", "down", f"{down.host}/{new.path}:1.0.0")
        hosts = [
            {"host": each, "plainHttp": True} for each in (slow.host, down.host, scene.box.registry.host)
        ]
        scene.configure(top={"registries": hosts})
        daemon = scene.daemon("--listen", address)

        await daemon.says("RolledOut", name="web")
        await until(lambda: len(down.seen) >= 3)
        assert len(daemon.records("CheckFailed", name="down")) == 1
        assert await probe(address, "/healthz") == 200
        assert await metric(address, "updater_registry_requests_total", code="503") >= 2

        down.hook = None
        await daemon.says("Updated", name="down")


@pytest.mark.exclusive
async def test_it_catches_up_after_the_api_server_restarts():
    """In a sandbox of its own, since the real controllers take a minute to come back."""
    with sandbox(controllers=False) as box:
        async with Scene.open(box) as scene:
            old = tagged(scene.release("web", "1.0.0", signed=False))
            await scene.deploy("Deployment", "web", old)
            scene.configure()
            daemon = scene.daemon()
            await daemon.says("NoNewVersion")

            box.cluster.api_server.kill()
            scene.release("web", "1.1.0")
            await daemon.says("CheckFailed")
            box.cluster.start_api_server()
            await scene.deploy("Deployment", "later", old)

            for name in ("web", "later"):
                await daemon.says("Updated", name=name)
            assert any(each["event"] == "recovered" for each in daemon.lines)
