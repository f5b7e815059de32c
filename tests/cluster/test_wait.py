import pytest
from aiohttp import web

from tests.observe.support import define, put
from tests.support.proxy import api_proxy
from tests.support.scene import tagged
from updater.kube.resources import SECRETS, SERVICES, Resource
from updater.sandbox.processes import until

INGRESSES = Resource("networking.k8s.io/v1", "ingresses", "Ingress")
GATEWAYS = Resource("gateway.networking.k8s.io/v1", "gateways", "Gateway")
BACKEND = {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}
BALANCER = {"type": "LoadBalancer", "ports": [{"port": 80}]}
NAMED = {"type": "NamedAddress", "value": "pool"}


async def watching(front):
    await until(lambda: any("watch" in each.query for each in front.seen), "the watch")


@pytest.mark.parametrize(
    ("word", "resource", "spec", "status", "address"),
    [
        (
            "ing",
            INGRESSES,
            BACKEND,
            {"loadBalancer": {"ingress": [{"hostname": "lb.example"}]}},
            "lb.example",
        ),
        ("svc", SERVICES, BALANCER, {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}, "192.0.2.1"),
        ("gateway", GATEWAYS, {}, {"addresses": [NAMED, {"value": "2001:db8::1"}]}, "2001:db8::1"),
    ],
)
async def test_it_watches_for_the_address_of_an_object_to_come(scene, word, resource, spec, status, address):
    if resource == GATEWAYS:
        define(scene.box.cluster, GATEWAYS)
    async with api_proxy(scene) as front:
        run = scene.start("wait", f"{word}/shop", "--for", "address")
        await watching(front)

        await scene.api.create(resource, scene.namespace, {"metadata": {"name": "shop"}, "spec": spec})
        part = "" if resource == GATEWAYS else "status"
        await scene.api.patch(resource, scene.namespace, "shop", {"status": status}, subresource=part)

        assert await run.exit_status() == 0
    assert (run.log.read_text(), run.errors.read_text()) == (f"{address}\n", "")
    assert sum(each.path.endswith(resource.plural) and "watch" not in each.query for each in front.seen) == 1


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
@pytest.mark.story
async def test_it_waits_for_a_rollout(scene, kind):
    async with api_proxy(scene) as front:
        run = scene.start("wait", f"{kind}/web", "--for=rollout")
        await watching(front)

        await scene.deploy(kind, "web", tagged(scene.release("web", "1.0.0", signed=False)))

        assert (await run.exit_status(), run.log.read_text()) == (0, "")
    status = (await scene.workload(kind, "web")).status
    assert status.ready == status.wanted > 0


async def test_a_rollout_past_its_deadline_fails_at_once(scene):
    image = scene.release("web", "1.0.0", signed=False, fault="CrashLoopBackOff")
    await scene.deploy("Deployment", "web", tagged(image), progressDeadlineSeconds=1)

    said = await scene.command("wait", "deploy/web", "--for=rollout", "--timeout=1h", status=1)

    assert "exceeded its progress deadline: 0 of 1 updated pods are available" in said


async def test_a_value_that_holds_for_a_moment_counts(scene):
    await put(scene, "a", v="starting")
    async with api_proxy(scene) as front:
        run = scene.start("wait", "cm/a", "--for=jsonpath={.data.v}=ready")
        await watching(front)

        await put(scene, "other", v="ready")
        await put(scene, "a", v="ready")
        await put(scene, "a", v="over")

        assert (await run.exit_status(), run.log.read_text()) == (0, "ready\n")


async def test_a_value_keeps_its_lines_and_steers_no_terminal(scene):
    await put(scene, "a", v="one\n\ttwo\x1b[2J")

    assert await scene.command("wait", "cm/a", "--for=jsonpath=.data.v") == "one\n\ttwo\\x1b[2J\n"


@pytest.mark.parametrize(
    ("target", "goal", "seen"),
    [
        ("ingress/web", "address", "it doesn't exist"),
        ("svc/web", "address", "its type is ClusterIP, not LoadBalancer"),
        ("svc/web", "jsonpath={.spec.ports[0].port}=443", '{.spec.ports[0].port} is "80"'),
        ("secret/web", "jsonpath={.data.key}=x", "{.data.key} has a value"),
    ],
)
async def test_a_timeout_says_what_it_last_saw(scene, target, goal, seen):
    named = {"metadata": {"name": "web"}}
    await scene.api.create(SERVICES, scene.namespace, named | {"spec": {"ports": [{"port": 80}]}})
    await scene.api.create(SECRETS, scene.namespace, named | {"stringData": {"key": "hunter2"}})

    run = scene.start("wait", target, "--for", goal, "--timeout=100ms")

    assert (await run.exit_status(), run.log.read_text()) == (1, "")
    assert run.errors.read_text().endswith(f" {scene.namespace}/web: {seen}\n")


async def test_a_timeout_tells_of_a_watch_that_failed(scene):
    async def refuse(request):
        return web.json_response({"message": "forbidden"}, status=403) if "watch" in request.query else None

    async with api_proxy(scene, refuse):
        said = await scene.command("wait", "svc/web", "--for=address", "--timeout=2s", status=1)

    assert "can't watch services" in said


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["cm/a", "--for=address"], "needs an Ingress"),
        (["cronjob/a", "--for=rollout"], "needs a Deployment"),
        (["ingres/a", "--for=address"], "did you mean 'ingresses'"),
        (["web", "--for=address"], "is not KIND/NAME"),
        (["svc/a", "--for=adress"], "did you mean 'address'"),
        (["svc/a", "--for=address", "--timeout=5"], "is not a duration"),
    ],
)
async def test_a_mistake_is_named(scene, arguments, said):
    assert said in await scene.command("wait", *arguments, status=2)
