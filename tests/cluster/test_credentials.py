"""Pull secrets and keyless signatures, through the real command on the real cluster."""

import json

import pytest

from tests.support.keyless import IDENTITY, ISSUER, Sigstore
from tests.support.proxy import proxy
from tests.support.registries import PASSWORD, TokenLogin, auths, encoded, through, write_docker_config
from tests.support.scene import Scene
from updater.kube.resources import SECRETS, SERVICE_ACCOUNTS
from updater.sandbox.namespace import manifest
from updater.sandbox.node import FAULT_ANNOTATION
from updater.sandbox.processes import until


@pytest.fixture
async def private(scene):
    """A registry that wants a login. `running` is the image to deploy, and `newer` a signed release."""
    async with proxy(f"http://{scene.box.registry.host}", TokenLogin()) as front:
        front.running = f"{front.host}/{scene.release('web', '1.0.0', signed=False).path}:1.0.0"
        front.newer = str(through(front, scene.release("web", "1.1.0")))
        front.config = {"registries": [{"host": front.host, "plainHttp": True}]}
        scene.configure(top=front.config)
        yield front


async def secret(scene, name, entries, *, old_format=False):
    kind = "dockercfg" if old_format else "dockerconfigjson"
    data = {f".{kind}": json.dumps(entries if old_format else {"auths": entries})}
    item = {"metadata": {"name": name}, "type": f"kubernetes.io/{kind}", "stringData": data}
    await scene.api.create(SECRETS, scene.namespace, item)


def pulling_with(*names):
    return {"imagePullSecrets": [{"name": each} for each in names]}


def outcomes(run):
    assert not any(each in run.log.read_text() for each in ("s3cret", encoded(), "t0ken"))
    return {(each["namespace"], each["name"]): each["outcome"] for each in run.records()}


@pytest.mark.story
async def test_credentials_are_found_where_the_kubelet_finds_them(scene, private):
    await secret(scene, "good", auths(private.host))
    await secret(scene, "stale", auths(private.host, "stale"))
    by_name = {f"https://{private.host}/v1/": {"username": "robot", "password": PASSWORD}}
    await secret(scene, "old", by_name, old_format=True)
    broken = {"metadata": {"name": "broken"}, "stringData": {".dockerconfigjson": "{"}}
    await scene.api.create(SECRETS, scene.namespace, broken)
    await scene.api.create(
        SERVICE_ACCOUNTS, scene.namespace, {"metadata": {"name": "puller"}} | pulling_with("good")
    )
    pods = {
        "own": pulling_with("good"),
        "account": {"serviceAccountName": "puller"},
        "stale-first": pulling_with("stale", "good"),
        "stale-then-account": pulling_with("stale") | {"serviceAccountName": "puller"},
        "dockercfg": pulling_with("old"),
        "missing-first": pulling_with("missing", "broken", "good"),
        "missing-account": pulling_with("good") | {"serviceAccountName": "missing"},
    }
    for name, pod in pods.items():
        await scene.deploy("Deployment", name, private.running, pod=pod, replicas=0)
    assert set(outcomes(await scene.once()).values()) == {"Updated"}
    assert {name: await scene.image("Deployment", name) for name in pods} == dict.fromkeys(
        pods, private.newer
    )


async def test_a_missing_secret_and_account_mean_no_credentials(scene, private):
    private.hook.public = True
    pod = pulling_with("missing") | {"serviceAccountName": "missing"}
    await scene.deploy("Deployment", "web", private.running, pod=pod, replicas=0)
    await scene.once()
    assert await scene.image("Deployment", "web") == private.newer


async def test_one_namespaces_credentials_never_serve_another(scene, private):
    await secret(scene, "pull", auths(private.host))
    async with Scene.open(scene.box) as rival:
        for each in (scene, rival):
            await each.deploy("Deployment", "web", private.running, pod=pulling_with("pull"), replicas=0)
        scene.configure(top=private.config | {"namespaces": [scene.namespace, rival.namespace]})
        run = await scene.once(status=1)
        assert outcomes(run) == {(scene.namespace, "web"): "Updated", (rival.namespace, "web"): "CheckFailed"}
        assert "1.1.0" not in json.dumps(run.records(namespace=rival.namespace))
        assert await rival.image("Deployment", "web") == private.running
        await rival.clear()


@pytest.fixture
def own_login(scene, private):
    write_docker_config(scene.directory / ".docker", auths=auths(private.host))


@pytest.mark.parametrize("kind", ["Deployment", "CronJob"])
@pytest.mark.usefixtures("own_login")
async def test_our_own_login_serves_only_a_repository_that_the_pods_have_pulled_from(scene, private, kind):
    await scene.deploy(kind, "owner", private.running)
    tenant = manifest("Deployment", "tenant", private.running, None, {})
    tenant["spec"]["template"]["metadata"]["annotations"] = {FAULT_ANNOTATION: "ImagePullBackOff"}
    scene.kubectl("create", "--filename=-", stdin=json.dumps(tenant))
    if kind == "CronJob":
        scene.kubectl("create", "job", "first", "--from=cronjob/owner")
    await until(lambda: scene.kubectl("get", "pods", "-o", "jsonpath={..imageID}").strip())
    scene.configure(top=private.config, mode="notify")

    run = await scene.once(status=1)

    assert outcomes(run) == {
        (scene.namespace, "owner"): "WouldUpdate",
        (scene.namespace, "tenant"): "CheckFailed",
    }
    [failed] = run.records("CheckFailed")
    assert f'{{host: "{private.host}", namespaces: [{scene.namespace}]}}' in failed["reason"]
    assert "1.1.0" not in json.dumps(failed)
    plan = scene.start("plan", "--config", scene.config, "--output=json")
    assert await plan.exit_status() == 0
    assert {each["outcome"] for each in json.loads(plan.log.read_text())} == {"WouldUpdate"}
    [warning] = [each for each in plan.errors.read_text().splitlines() if "under `registries`" in each]
    assert "tenant" in warning
    scene.kubectl(
        *(["delete", "job/first"] if kind == "CronJob" else ["scale", "deploy/owner", "--replicas=0"])
    )
    await until(lambda: not scene.kubectl("get", "pods", "-o", "jsonpath={..imageID}").strip())
    assert (await scene.once(status=1)).records("WouldUpdate", name="owner")


@pytest.mark.parametrize("how", ["images", "baseImage", "namespaces", "any image", "other namespaces"])
@pytest.mark.usefixtures("own_login")
async def test_our_own_login_serves_what_the_config_names(scene, private, how):
    await scene.deploy("Deployment", "web", private.running, replicas=0)
    fields = {
        "images": {"select": {"images": [f"{private.host}/*"]}},
        "any image": {"select": {"images": ["*", "!other"]}},
        "baseImage": {"baseImage": private.running.rpartition(":")[0]},
    }
    if "namespaces" in how:
        private.config["registries"][0]["namespaces"] = [scene.namespace if how == "namespaces" else "other"]
    scene.configure(top=private.config, **fields.get(how, {}))
    is_named = " " not in how

    await scene.once(status=int(not is_named))

    assert await scene.image("Deployment", "web") == (private.newer if is_named else private.running)


async def test_a_keyless_policy_takes_the_release_that_its_identity_signed(scene):
    sigstore, registry = Sigstore(), scene.box.registry
    sigstore.write_root(scene.directory / "root.json")
    await scene.running("Deployment", "web")
    ours = sigstore.sign(registry, scene.release("web", "1.1.0", signed=False))
    sigstore.sign(registry, scene.release("web", "1.2.0", signed=False), identity="someone@example.com")
    keyless = {
        "issuer": ISSUER,
        "identityRegexp": r"https://git\.example\.com/acme/.*",
        "trustedRoot": "root.json",
    }
    scene.configure(verify=[{"keyless": keyless}])
    (record,) = (await scene.once()).records("Updated")
    assert record["verified_by"] == f"keyless {IDENTITY} (issuer {ISSUER})"
    assert await scene.image("Deployment", "web") == str(ours)
