"""Updates through the real distribution registry, as a pull-through cache of the sandbox's."""

from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.cluster.test_credentials import pulling_with, secret
from tests.cluster.test_hooks import Hooks
from tests.sources.test_newest import day
from tests.support.distribution import cache_of, distribution
from tests.support.helm_releases import OCI_REPOSITORIES, HelmController, from_registry
from tests.support.proxy import proxy
from tests.support.registries import (
    always,
    auths,
    basic_login,
    encoded,
    only,
    refusal,
    through,
    write_docker_config,
)
from tests.support.scene import tagged


@pytest.fixture
async def mirrored(scene):
    """We reach each registry through a proxy. The cache's lists only what was pulled, as Harbor's does."""
    registry = f"http://{scene.box.registry.host}"
    with distribution(scene.directory, cache_of(registry, scene.directory)) as host:
        async with (
            proxy(registry) as upstream,
            proxy(f"http://{host}", only("tags/list", only_old)) as mirror,
        ):
            top = {
                "registries": [{"host": each.host, "plainHttp": True} for each in (upstream, mirror)],
                "mirrors": [{"prefix": mirror.host, "of": upstream.host}],
            }
            scene.configure(top=top)
            yield SimpleNamespace(upstream=upstream, mirror=mirror, top=top)


async def only_old(request):
    return web.json_response({"name": "web", "tags": ["1.0.0"]})


async def deploy(scene, mirrored, name="web", tag="1.0.0", pod=None, **release):
    old = through(mirrored.mirror, scene.release(name, tag, signed=False, **release))
    await scene.deploy("Deployment", name, tagged(old), pod=pod, replicas=0)
    return old


def paths(front):
    return [each.path.partition("/web/")[2] for each in front.seen]


@pytest.mark.story
@pytest.mark.parametrize("old_layout", [False, True], ids=["bundle", "old layout"])
async def test_tags_come_from_upstream_and_all_that_is_written_from_the_mirror(scene, mirrored, old_layout):
    await deploy(scene, mirrored, created=day(1))
    new = scene.release(
        "web", "1.1.0", signed=False, created=day(2), platforms=["linux/amd64", "linux/arm64"]
    )
    scene.box.signer.sign(new, old_layout=old_layout)
    scene.release("web", "1.2.0", signed=False)
    scene.configure(top=mirrored.top | {"mirrors": []})
    assert [each["outcome"] for each in (await scene.once()).records()] == ["NoNewVersion"]
    scene.configure(top=mirrored.top)
    mirrored.mirror.seen.clear()

    await scene.once()

    assert await scene.image("Deployment", "web") == str(through(mirrored.mirror, new))
    assert set(paths(mirrored.upstream)) == {"tags/list"}
    assert "tags/list" not in paths(mirrored.mirror)
    assert list((scene.directory / "cache").rglob(new.digest.partition(":")[2]))


async def test_the_digest_is_the_mirrors_where_the_two_differ(scene, mirrored):
    await deploy(scene, mirrored)
    served, other = scene.release("web", "1.1.0"), scene.release("web", None)
    manifest = scene.box.registry.request("GET", f"{other.path}/manifests/{other.digest}")
    mirrored.upstream.hook = only("manifests/1.1.0", always(body=manifest))

    await scene.once()

    assert await scene.image("Deployment", "web") == str(through(mirrored.mirror, served))


@pytest.mark.parametrize(
    ("side", "part", "status", "outcome", "reason"),
    [
        ("mirror", "1.1.0", 404, "CheckFailed", "lists it, and its mirror doesn't serve it"),
        ("mirror", "1.1.0", 502, "CheckFailed", "answered 502"),
        ("mirror", "manifests/sha256-", 404, "ImageNotTrusted", "set signatureRepository: "),
        ("upstream", "tags/list", 503, "CheckFailed", "answered 503; by `mirrors`, that is the upstream of"),
    ],
)
async def test_nothing_is_written_that_the_mirror_does_not_bear_out(
    scene, mirrored, side, part, status, outcome, reason
):
    old = await deploy(scene, mirrored)
    scene.release("web", "1.1.0")
    getattr(mirrored, side).hook = only(part, always(status))

    [record] = (await scene.once(status=1)).records()

    assert (record["outcome"], reason in record["reason"]) == (outcome, True), record
    assert await scene.image("Deployment", "web") == tagged(old)


@pytest.mark.parametrize("holder", ["pull secret", "docker config"])
async def test_each_registry_gets_only_its_own_login(scene, mirrored, holder):
    async def mirror_login(request):
        is_known = request.headers.get("Authorization") == f"Basic {encoded(password='cache')}"
        return None if is_known else refusal(challenge='Basic realm="cache"')

    mirrored.upstream.hook, mirrored.mirror.hook = basic_login, mirror_login
    logins = auths(mirrored.upstream.host) | auths(mirrored.mirror.host, "cache")
    await secret(scene, "logins", logins if holder == "pull secret" else {})
    write_docker_config(scene.directory / "docker", auths=logins if holder == "docker config" else {})
    old = await deploy(scene, mirrored, pod=pulling_with("logins"))
    new = scene.release("web", "1.1.0")
    await scene.deploy("Deployment", "direct", tagged(through(mirrored.upstream, old)), replicas=0)

    run = await scene.once(status=1, DOCKER_CONFIG=str(scene.directory / "docker"))

    assert await scene.image("Deployment", "web") == str(through(mirrored.mirror, new))
    sent = [
        {each.headers.get("Authorization") for each in front.seen} - {None}
        for front in (mirrored.upstream, mirrored.mirror)
    ]
    assert sent == [{f"Basic {encoded()}"}, {f"Basic {encoded(password='cache')}"}]
    # `of` doesn't open the upstream to a workload that names it itself.
    assert [each["outcome"] for each in run.records(name="direct")] == ["CheckFailed"]


async def test_a_search_by_build_date_pulls_only_its_result_into_the_cache(scene, mirrored):
    await deploy(scene, mirrored, tag="main-aaaaaaa", created=day(1))
    for number in range(10):
        scene.release("web", f"main-b{number:06}", signed=False, created=day(2 + number))
    new = scene.release("web", "main-ccccccc", created=day(20))
    scene.configure(top=mirrored.top, source={"registry": {"scheme": "newest", "pattern": "main-.*"}})

    await scene.once()

    assert await scene.image("Deployment", "web") == str(through(mirrored.mirror, new))
    assert not [each for each in paths(mirrored.mirror) if "main-b" in each]


async def test_a_hook_from_the_upstream_brings_the_update_under_another_path(scene, mirrored):
    old, hooks = await deploy(scene, mirrored), Hooks(scene)
    mirrors = [{"prefix": old.repository, "of": f"{mirrored.upstream.host}/{scene.namespace}/origin"}]
    scene.release("origin", "1.0.0", signed=False)
    hooks.configure(top=mirrored.top | {"mirrors": mirrors})
    daemon = await hooks.daemon()
    new = scene.release("web", "1.1.0")
    scene.release("origin", "1.1.0", signed=False)

    await hooks.post("origin")

    await daemon.says("Updated", image=str(through(mirrored.mirror, new)))


async def test_a_chart_in_a_mirror(scene, shop, mirrored):
    flux = HelmController(shop)
    shop.push("1.0.0")
    await flux.install(from_registry(shop))
    url = shop.oci_url.replace(scene.box.registry.host, mirrored.mirror.host)
    await scene.api.patch(OCI_REPOSITORIES, scene.namespace, "shop", {"spec": {"url": url}})
    new = shop.push("1.1.0")
    registries = [*mirrored.top["registries"], {"host": scene.box.registry.host, "plainHttp": True}]
    shop.configure(top=mirrored.top | {"registries": registries}, verify=scene.policy()["verify"])

    await scene.once()

    assert (await flux.get(OCI_REPOSITORIES))["spec"]["ref"] == {"tag": "1.1.0", "digest": new.digest}
