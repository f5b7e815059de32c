"""Where a chart's versions come from, with which login, and what a broken repository does."""

import base64
import gzip
import json
import secrets

import pytest
from aiohttp import web

from tests.cluster.test_chart import install
from tests.support.charts import index_repository, templates, workload
from tests.support.helm_releases import (
    HELM_RELEASES,
    OCI_REPOSITORIES,
    HelmController,
    from_registry,
    from_repository,
)
from tests.support.in_process import components_of
from tests.support.scene import Scene, closed
from updater.daemon.once import run_once
from updater.kube.api import Api, ApiError
from updater.kube.login import KubeconfigFlags, Login
from updater.sandbox.argocd import APPLICATIONS, NAMESPACE
from updater.sandbox.charts import package_chart
from updater.sandbox.processes import until
from updater.sandbox.programs import path_with_renderers

PASSWORD = "correct-horse"


async def needs_login(request):
    is_known = (
        request.headers.get("Authorization") == "Basic " + base64.b64encode(f"u:{PASSWORD}".encode()).decode()
    )
    return None if is_known else web.Response(status=401)


async def plan(scene):
    text = await scene.command("plan", "--config", scene.config, "-o", "json")
    assert PASSWORD not in text
    return {each["name"]: each for each in json.loads(text)}


async def test_helms_order_and_the_versions_that_are_passed_over(scene, shop):
    files = templates(web=workload("web", shop.image("1")))
    shop.publish("1.9.0", files)
    await HelmController(shop).install(from_repository(shop, version="1.9.0"))
    shop.publish("1.12.0", files, {"deprecated": True})
    shop.publish("1.11.0", files, {"kubeVersion": ">=1.99.0-0"})
    shop.publish("1.10.0+build.7", files, {"kubeVersion": ">=1.20.0-0"})
    shop.publish("1.13.0-rc.1", files)
    shop.publish("1.9.1", files)
    shop.configure()

    [record] = (await scene.once()).records("Updated")

    assert (
        "1.12.0 is deprecated; 1.11.0 has kubeVersion >=1.99.0-0, which excludes this cluster's"
        in record["reason"]
    )
    item = await scene.api.get(HELM_RELEASES, scene.namespace, "shop")
    assert item["spec"]["chart"]["spec"]["version"] == "1.10.0+build.7"


async def test_one_request_a_poll_serves_all_releases_and_nothing_is_fetched_twice(scene, shop, monkeypatch):
    monkeypatch.setenv("PATH", path_with_renderers())
    shop.publish("1.0.0")
    await HelmController(shop).install(
        [each for n in range(4) for each in from_repository(shop, f"shop-{n}")]
    )
    shop.publish("1.1.0")
    shop.configure(maintenance=closed())
    async with components_of(scene) as components:
        await run_once(components)
        assert sorted(each.path for each in shop.index.seen) == [
            "/index.yaml",
            "/shop-1.0.0.tgz",
            "/shop-1.1.0.tgz",
        ]
        shop.index.seen.clear()
        components.registry.invalidate()

        await run_once(components)

        assert [(each.path, "If-None-Match" in each.headers) for each in shop.index.seen] == [
            ("/index.yaml", True)
        ]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("no YAML", "is not valid YAML"),
        ("a page", "is no index of charts"),
        ("no archive", "is damaged"),
        ("other bytes", "doesn't match its digest"),
        ("large archive", "limit of 8,388,608 bytes"),
        ("bomb", "32 MiB unpacked"),
    ],
)
async def test_a_broken_repository_fails_its_own_releases_alone(scene, shop, fault, words):
    shop.publish("1.0.0")
    async with index_repository() as broken:
        objects = from_repository(shop, "shop-broken", repository={"url": broken.url})
        await HelmController(shop).install([*objects, *from_repository(shop)])
        shop.publish("1.1.0")
        archives = {"large archive": bytes(9 << 20), "bomb": gzip.compress(bytes(40 << 20))}
        broken.add("shop", "1.1.0", archives.get(fault, b"text"))
        broken.index = {"no YAML": b"entries: {a: [", "a page": b"<html>Sign in</html>"}.get(fault)
        if fault == "other bytes":
            broken.files["shop-1.1.0.tgz"] = package_chart("shop", "1.1.0", {})
        hosts = (broken.host, shop.index.host, scene.box.registry.host)
        shop.configure(top={"registries": [{"host": each, "plainHttp": True} for each in hosts]})

        run = await scene.once(status=1)

    [failed] = run.records("CheckFailed")
    assert (failed["name"], words in failed["reason"]) == ("shop-broken", True), failed["reason"]
    assert run.records("Updated", name="shop")


async def test_flux_lends_its_login_only_to_the_release_that_has_it(scene, shop):
    shop.publish("1.0.0")
    scene.kubectl(
        "create",
        "secret",
        "generic",
        "login",
        "--from-literal=username=u",
        f"--from-literal=password={PASSWORD}",
    )
    with_login = from_repository(shop, repository={"secretRef": {"name": "login"}})
    await HelmController(shop).install([*with_login, *from_repository(shop, "shop-other")])
    shop.publish("1.1.0")
    shop.index.hook = needs_login
    shop.configure()

    records = await plan(scene)

    assert (records["shop"]["outcome"], records["shop-other"]["outcome"]) == ("WouldUpdate", "CheckFailed")
    assert "has no login" in records["shop-other"]["reason"]


async def test_a_login_in_another_namespace_is_used_only_once_flux_has_accepted_the_source(scene, shop, box):
    shop.publish("1.0.0")
    await (flux := HelmController(shop)).install(from_repository(shop))
    shop.publish("1.1.0")
    shop.index.hook = needs_login
    shop.configure()
    async with Scene.open(box) as other:
        login = ["--from-literal=username=u", f"--from-literal=password={PASSWORD}"]
        other.kubectl("create", "secret", "generic", "login", *login)
        source, _ = from_repository(shop, repository={"secretRef": {"name": "login"}})
        other.kubectl("create", "--filename=-", stdin=json.dumps(source))
        moved = {"spec": {"chart": {"spec": {"sourceRef": {"namespace": other.namespace}}}}}
        await scene.api.patch(HELM_RELEASES, scene.namespace, "shop", moved)

        assert "Flux has yet to accept its source" in (await plan(scene))["shop"]["reason"]
        await flux.upgrade()
        assert (await plan(scene))["shop"]["outcome"] == "WouldUpdate"


async def test_values_that_the_schema_refuses_are_held_and_not_shown(scene, shop):
    shop.publish("1.0.0")
    await HelmController(shop).install(from_repository(shop, values={"password": PASSWORD}))
    schema = {"properties": {"password": {"type": "string", "pattern": "^[0-9]+$"}}}
    shop.publish("1.1.0", {"values.schema.json": json.dumps(schema)})
    shop.configure()

    record = (await plan(scene))["shop"]
    assert (record["hold"], "/password" in record["reason"]) == ("render", True)

    # A schema that refers to a URL is left out, so that Helm fetches nothing.
    shop.publish("1.2.0", {"values.schema.json": json.dumps({"$ref": f"{shop.index.url}/schema.json"})})
    assert (await plan(scene))["shop"]["outcome"] == "WouldUpdate"
    assert "/schema.json" not in {each.path for each in shop.index.seen}


async def allows(scene, resource, namespace, name, patch):
    async with Api(await Login.find(KubeconfigFlags(scene.kubeconfig))) as api:
        try:
            await api.patch(resource, namespace, name, patch)
        except ApiError as error:
            if "the image updater may" not in str(error):
                raise
            return False
    return True


async def is_confined(scene, *target):
    async def is_in_force():
        return not await allows(scene, *target, {"metadata": {"labels": {"probe": secrets.token_hex(4)}}})

    return await until(is_in_force, "the admission policy")


async def test_the_installs_rights_cover_an_application_and_its_login_on_request(scene, repo, shop):
    shop.publish("1.0.0")
    shop.index.hook = needs_login
    await shop.register(repo, username="u", password=PASSWORD)
    app = await repo.application("shop", shop.source())
    shop.publish("1.1.0")
    shop.configure()
    install(scene)
    [failed] = (await scene.once(status=1)).records()
    assert "`list` on Secrets in namespace argocd" in failed["reason"]
    shop.configure()
    install(scene, rbac={"readArgocdLogins": True})
    target = APPLICATIONS, NAMESPACE, app.name
    assert await is_confined(scene, *target)

    await scene.daemon().says("RolledOut")

    others = [{"repoURL": "http://other"}, {"chart": "other"}, {"helm": {"values": "a: b"}}, None]
    changes = [{"project": "other"}, {"sources": [shop.source()]}, *({"source": each} for each in others)]
    assert [each for each in changes if await allows(scene, *target, {"spec": each})] == []
    await app.patch({"spec": {"source": {"chart": None, "path": "apps"}}})
    assert not await allows(scene, *target, {"spec": {"source": {"targetRevision": "a-branch"}}})


async def test_the_installs_rights_cover_a_helm_release_and_no_more_than_its_version(scene, shop):
    shop.publish("1.0.0")
    shop.push("1.0.0", templates(web=workload("other", shop.image("1"))))
    await HelmController(shop).install([*from_repository(shop, "shop-index"), *from_registry(shop)])
    shop.publish("1.1.0")
    shop.push("1.1.0", templates(web=workload("other", shop.image("2"))))
    shop.configure()
    install(scene)
    assert await is_confined(scene, HELM_RELEASES, scene.namespace, "shop")

    assert {each["name"] for each in (await scene.once()).records("Updated")} == {"shop", "shop-index"}

    never = [
        (HELM_RELEASES, "shop-index", {"values": {"a": "b"}}),
        (HELM_RELEASES, "shop-index", {"chart": {"spec": {"chart": "other"}}}),
        (OCI_REPOSITORIES, "shop", {"url": "oci://other"}),
        (OCI_REPOSITORIES, "shop", {"ref": {"semver": "*"}}),
    ]
    assert [
        each for kind, name, each in never if await allows(scene, kind, scene.namespace, name, {"spec": each})
    ] == []
