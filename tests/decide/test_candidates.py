"""Which tags become candidates: only container images that can be read, at the least cost in pulls."""

import json
from dataclasses import replace

import pytest
from aiohttp import web

from tests.support.proxy import channel, hang_up
from tests.support.registries import always, only, open_site, through
from updater.decide.finder import ReleaseFinder
from updater.model.outcomes import CheckFailed, NoNewVersion, Updated
from updater.policy.policy import ReleaseSource
from updater.registry.manifest import INDEX_TYPE
from updater.sources.named import ChannelGetter, DigestGetter, StaticGetter
from updater.sources.registry_tags import RegistryGetter
from updater.trust.cosign_key import CosignValidator
from updater.trust.validator import UnsignedValidator

IMAGE_CONFIG = "application/vnd.oci.image.config.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
AMD64 = {"os": "linux", "architecture": "amd64"}
SCHEMA_1 = always(text='{"schemaVersion": 1, "fsLayers": []}')
ARTIFACTS = {
    "a Helm chart": ("application/vnd.cncf.helm.config.v1+json", "application/tar+gzip", {}),
    "a signature": (IMAGE_CONFIG, "application/vnd.dev.cosign.simplesigning.v1+json", {}),
    "an attestation": (IMAGE_CONFIG, "application/vnd.in-toto+json", {}),
    "an SBOM": ("application/vnd.oci.empty.v1+json", LAYER, {"artifactType": "application/spdx+json"}),
    "a WebAssembly module": ("application/vnd.wasm.config.v0+json", "application/wasm", {}),
    "an artifact of type application/x.flux": ("application/x.flux", LAYER, {}),
}


@pytest.fixture
async def site(registry):
    async with open_site(registry) as opened:
        opened.running = through(opened.front, opened.push("2.0.0", created="2024-01-01T00:00:00Z"))
        yield opened


async def find(site, getter=None, validator=None, running=None):
    source = ReleaseSource(getter or RegistryGetter("major"), (validator or UnsignedValidator(),))
    return (
        await ReleaseFinder(source, running or site.running, site.client.for_workload(None)).find()
    ).outcome


def put(site, tag, config_type, layer_type, fields, config=AMD64):
    parts = {
        "config": site.registry.put_blob(site.name, json.dumps(config).encode(), config_type),
        "layers": [site.registry.put_blob(site.name, b"content", layer_type)],
    }
    return site.registry.put_manifest(site.name, tag, parts | fields)


def put_index(site, tag, *entries, **fields):
    return site.registry.put_manifest(site.name, tag, {"manifests": entries, **fields}, INDEX_TYPE)


@pytest.mark.parametrize("in_index", [None, {}, {"platform": AMD64}], ids=["alone", "index", "as amd64"])
@pytest.mark.parametrize("kind", ARTIFACTS)
async def test_an_artifact_is_passed_over_and_named(site, kind, in_index):
    image, artifact = site.push("2.0.1"), put(site, "2.0.2", *ARTIFACTS[kind])
    if in_index is not None:
        put_index(site, "2.0.2", artifact | in_index)
    outcome = await find(site)
    assert outcome.image.digest == image.digest
    assert f"{kind}, not a container image" in outcome.reason.partition("2.0.2 is ")[2]


async def test_other_things_that_are_no_images(site):
    image = put(site, None, IMAGE_CONFIG, LAYER, {})
    put(site, "2.0.1", IMAGE_CONFIG, LAYER, {}, config={})
    put_index(site, "2.0.2")
    put_index(site, "2.0.3", image | {"platform": {"os": "unknown", "architecture": "unknown"}})
    put_index(site, "2.0.4", image, artifactType="application/x.bundle")
    put_index(site, "2.0.5", put_index(site, None, put(site, None, *ARTIFACTS["a Helm chart"])))
    outcome = await find(site)
    assert isinstance(outcome, NoNewVersion)
    assert all(f"2.0.{patch}" in outcome.reason for patch in range(6))


async def test_images_of_each_shape_are_taken(site):
    docker = (
        "application/vnd.docker.container.image.v1+json",
        "application/vnd.docker.image.rootfs.diff.tar.gzip",
    )
    image = put(site, "2.0.1", *docker, {})
    put_index(site, "2.0.2", put(site, None, *ARTIFACTS["an SBOM"]), image)
    put_index(site, "2.0.3", put_index(site, None, image))
    partial = put(site, None, IMAGE_CONFIG, "application/vnd.oci.image.layer.v1.tar+zstd", {})
    put_index(site, "2.0.4", partial | {"platform": AMD64})
    site.front.hook = only(partial["digest"], always(404))
    for patch in range(1, 5):
        assert isinstance(await find(site, StaticGetter(f"2.0.{patch}")), Updated)


async def test_a_source_that_names_a_chart_fails(site):
    for tag in ("2.0.0", "2.0.2"):
        put(site, tag, *ARTIFACTS["a Helm chart"])
    async with channel(version="2.0.2") as server:
        for getter in (StaticGetter("2.0.2"), ChannelGetter(server.url), DigestGetter()):
            outcome = await find(site, getter)
            assert isinstance(outcome, CheckFailed)
            assert "is a Helm chart, not a container image" in outcome.reason


@pytest.mark.parametrize(("charts", "expected"), [(49, Updated), (50, CheckFailed)])
async def test_many_charts_hide_no_image_up_to_a_limit(site, charts, expected):
    site.push("2.0.1")
    for number in range(charts):
        put(site, f"2.1.{number}", *ARTIFACTS["a Helm chart"])
    outcome = await find(site)
    assert isinstance(outcome, expected)
    assert ("limit of 50" in outcome.reason) == (expected is CheckFailed)


@pytest.mark.parametrize("tag", ["2.0.2", "3.0.0"], ids=["patch", "with a build date lookup"])
@pytest.mark.parametrize("answer", [SCHEMA_1, always(403), always(412), always(body=bytes(5 << 20))])
async def test_an_unreadable_candidate_is_passed_over_and_named(site, tag, answer):
    image, _ = site.push("2.0.1"), site.push(tag)
    site.front.hook = only(f"/manifests/{tag}", answer)
    outcome = await find(site)
    assert outcome.image.digest == image.digest
    assert f"{tag} can't be read" in outcome.reason

    outcome = await find(site, running=through(site.front, image))
    assert isinstance(outcome, CheckFailed)
    assert f"{tag} can't be read" in outcome.reason


async def test_an_index_whose_images_are_refused_is_passed_over(site):
    image, index = site.push("2.0.1"), site.push("2.0.2", platforms=["linux/amd64", "linux/arm64"])
    child = json.loads(site.registry.request("GET", f"{site.name}/manifests/{index.digest}"))["manifests"][0]
    site.front.hook = only(child["digest"], always(412))
    assert (await find(site)).image.digest == image.digest


async def test_a_403_for_a_missing_signature_tag(site, signer):
    signed, _ = signer.sign(site.push("2.0.1"), old_layout=True), site.push("2.0.2")

    async def hook(request):
        answer = await site.front.fetch(request)
        return web.Response(status=403) if answer.status == 404 else answer

    site.front.hook = hook
    outcome = await find(site, validator=CosignValidator(signer.public_key.read_text()))
    assert outcome.image.digest == signed.digest
    assert "2.0.2 can't be read" in outcome.reason


async def drop(request):
    return hang_up(request)


@pytest.mark.parametrize("tag", ["2.0.2", "3.0.0"])
@pytest.mark.parametrize(
    "answer", [always(503), always(408), always(401), always(429, headers={"Retry-After": "99"}), drop]
)
async def test_an_outage_never_leads_to_an_older_candidate(site, tag, answer):
    site.push("2.0.1")
    site.push(tag)
    site.front.hook = only(f"/manifests/{tag}", answer)
    assert isinstance(await find(site), CheckFailed)


@pytest.mark.parametrize("answer", [SCHEMA_1, always(403), always(412)])
async def test_a_refused_running_image_does_not_block_its_fix(site, answer):
    site.front.hook = only(site.running.digest, answer)
    fix = site.push("3.0.0", created="2025-01-01T00:00:00Z")
    assert (await find(site)).image.digest == fix.digest
    rebuilt = site.push("2.0.0")
    assert (await find(site, DigestGetter())).image.digest == rebuilt.digest


async def test_a_new_process_sends_only_heads_for_pinned_tags_that_have_not_moved(site):
    for image in [site.push(f"tag-{number}") for number in range(100)]:
        assert isinstance(await find(site, DigestGetter(), running=through(site.front, image)), NoNewVersion)
    assert [each.method for each in site.front.seen] == ["HEAD"] * 100


@pytest.mark.parametrize("pinned", ["to one platform", "not at all"])
async def test_tags_whose_manifests_overflow_the_cache_cost_heads_from_the_second_poll(site, pinned):
    child = put(site, None, IMAGE_CONFIG, LAYER, {}) | {"platform": AMD64}
    for number in range(450):
        put_index(site, f"tag-{number}", child, annotations={"padding": f"{number:12000}"})
    running = replace(site.running, digest=child["digest"] if pinned == "to one platform" else None)
    for _ in range(2):
        site.client.invalidate()
        site.front.seen.clear()
        for number in range(450):
            outcome = await find(site, DigestGetter(), running=replace(running, tag=f"tag-{number}"))
            assert isinstance(outcome, NoNewVersion if running.digest else Updated)
    assert [each.method for each in site.front.seen] == ["HEAD"] * 450


@pytest.mark.parametrize(
    "head", [always(405), always(), always(headers={"Docker-Content-Digest": "sha256:" + "0" * 64})]
)
async def test_the_digest_that_is_written_never_comes_from_a_head(site, head):
    async def hook(request):
        return await head(request) if request.method == "HEAD" else None

    site.front.hook, moved = hook, site.push("2.0.0")
    assert (await find(site, DigestGetter())).image.digest == moved.digest
