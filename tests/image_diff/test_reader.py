"""Comparisons of images in the real registry, with attestations by the real cosign."""

import json

import pytest

from tests.support.keyless import IDENTITY, ISSUER, Sigstore, store_bundles
from tests.support.proxy import never
from tests.support.registries import always, only, open_site, through
from tests.support.releases import (
    COMPARE,
    ENV_VALUE,
    NEW,
    OCI,
    OLD,
    SOURCE,
    attest,
    built,
    cyclonedx,
    spdx,
    trivy,
)
from updater.image_diff import reader
from updater.image_diff.predicates import SBOM_TYPES, SCAN_TYPES
from updater.model.image import ImageRef
from updater.registry.manifest import INDEX_TYPE
from updater.sandbox.registry import Signer
from updater.trust.cosign_key import CosignValidator
from updater.trust.keyless import KeylessValidator
from updater.trust.validator import AllValidator


@pytest.fixture
async def site(registry, signer):
    async with open_site(registry) as opened:
        opened.validators = [CosignValidator(signer.public_key.read_text())]
        yield opened


@pytest.fixture
def pair(site):
    return site.push("1.4.1", **built(OLD)), site.push("1.5.0", **built(NEW))


async def diff(site, *images):
    site.client.invalidate()
    site.front.seen.clear()
    old, new = (through(site.front, each) for each in images)
    return await reader.compare(old, new, site.client.for_workload(None), site.validators)


async def test_it_says_all_that_differs_in_the_images_themselves(site):
    before = {"User": "1000", "Entrypoint": ["/web"], "ExposedPorts": {"8080/tcp": {}, "53/udp": {}}}
    after = {"Entrypoint": ["/init", "/web"], "Cmd": ["serve"], "ExposedPorts": {"8080": {}, "9090/tcp": {}}}
    bases = [
        {"base.name": f"docker.io/alpine:3.{n}", "base.digest": "sha256:" + str(n)[0] * 64} for n in (19, 20)
    ]
    old = site.push(
        "1.4.1",
        layer=b"a" * 1_000_000,
        platforms=["linux/arm64", "linux/s390x"],
        **built(OLD, bases[0], **before),
    )
    new = site.push(
        "1.5.0",
        layer=b"b" * 1_500_000,
        platforms=["linux/amd64", "linux/arm64"],
        **built(NEW, bases[1], **after),
    )

    found = await diff(site, old, new)

    assert (found.source_url, found.changes_url) == (SOURCE, COMPARE)
    assert found.lines == (
        "revision: 1a1a1a1a1a1a → 2b2b2b2b2b2b",
        "built: 2024-01-01T00:00:00Z → 2024-01-02T00:00:00Z",
        "size: 1.0 MB → 1.5 MB (+0.5 MB)",
        "base image: docker.io/alpine:3.19@sha256:111111111111 → docker.io/alpine:3.20@sha256:222222222222",
        "user: 1000 → root",
        "entrypoint: /web → /init /web",
        "command: none → serve",
        "ports: adds 9090/tcp; drops 53/udp",
        "platforms: adds linux/amd64; drops linux/s390x",
    )
    assert found.brief == (
        "changes the base image, user, entrypoint, command, ports, platforms; built 2024-01-02T00:00:00Z; size +0.5 MB"
    )
    assert ENV_VALUE not in found.encode()


async def test_an_annotation_wins_over_the_label_that_a_base_image_left(site):
    def annotated(tag, revision):
        image = site.push(None, **built("0" * 40, {"source": "https://github.com/distro/base"}))
        entry = {"digest": image.digest, "platform": {"os": "linux", "architecture": "amd64"}}
        index = {"manifests": [entry], "annotations": {f"{OCI}source": SOURCE, f"{OCI}revision": revision}}
        return ImageRef(
            image.repository, tag, site.registry.put_manifest(site.name, tag, index, INDEX_TYPE)["digest"]
        )

    assert (await diff(site, annotated("1", OLD), annotated("2", NEW))).changes_url == COMPARE


async def test_revisions_of_two_repositories_are_not_compared(site, pair):
    found = await diff(
        site, pair[0], site.push("2", **built(NEW, {"source": "https://github.com/other/web"}))
    )
    assert (found.changes_url, found.lines[0]) == ("", "source: github.com/acme/web → github.com/other/web")


async def test_there_is_nothing_to_say_of_bare_images_or_of_a_first_pin(site, pair):
    assert await diff(site, site.push("1"), site.push("2")) is None
    assert await diff(site, ImageRef(pair[1].repository, pair[1].tag), pair[1]) is None


@pytest.mark.parametrize("old_layout", [False, True], ids=["bundle", "old layout"])
@pytest.mark.parametrize("sbom", [("spdxjson", spdx), ("cyclonedx", cyclonedx)], ids=["spdx", "cyclonedx"])
async def test_packages_and_vulnerabilities_come_from_verified_attestations(
    site, pair, signer, tmp_path, old_layout, sbom
):
    (old, new), (kind, document) = pair, sbom
    for image, type_name, predicate in [
        (old, kind, document(openssl="3.0.1", zlib="1.3", curl="8.1")),
        (new, kind, document(openssl="3.0.2", zlib="1.3", jq="1.7")),
        (old, "vuln", trivy({"CVE-2024-1": "CRITICAL", "CVE-2024-2": "LOW"})),
        (new, "vuln", trivy({"CVE-2024-2": "LOW", "CVE-2024-3": "HIGH"}, "2024-01-05T00:00:00Z")),
        (new, "vuln", trivy({}, "2024-01-04T00:00:00Z")),
    ]:
        attest(signer, tmp_path, image, type_name, predicate, old_layout=old_layout)

    found = await diff(site, old, new)

    assert found.lines[2:] == (
        "packages: 1 changed, 1 added, 1 removed",
        "  openssl 3.0.1 → 3.0.2",
        "  added jq 1.7",
        "  removed curl 8.1",
        "vulnerabilities: 1 added (1 high), 1 fixed (1 critical), 1 in both; scanned 2024-01-03 and 2024-01-05",
        "  CVE-2024-3 (high, openssl) is added",
        "  CVE-2024-1 (critical, openssl) is fixed",
    )
    assert await diff(site, old, new) == found
    assert not [each.path for each in site.front.seen if "/blobs/" in each.path]


async def test_an_attestation_counts_only_if_both_have_one_by_a_signer_of_the_policy(
    site, pair, signer, tmp_path
):
    (old, new), scanner = pair, Signer(tmp_path, "scanner")
    attest(signer, tmp_path, old, "spdxjson", spdx(openssl="1"))
    assert "packages" not in (await diff(site, old, new)).brief

    attest(scanner, tmp_path, new, "spdxjson", spdx(openssl="2"))
    assert "packages" not in (await diff(site, old, new)).brief

    site.validators = [AllValidator([*site.validators, CosignValidator(scanner.public_key.read_text())])]
    assert "packages: 1 changed" in (await diff(site, old, new)).brief


async def test_a_keyless_signer_and_a_repository_of_signatures(site, pair, signer, tmp_path):
    sigstore, elsewhere = Sigstore(), f"{site.name}-signatures"
    for image, version in zip(pair, "12", strict=True):
        sigstore.attest(site.registry, image, "https://spdx.dev/Document", spdx(openssl=version))
        scan = trivy({f"CVE-{version}": "LOW"})
        attest(signer, tmp_path, image, "vuln", scan, COSIGN_REPOSITORY=f"{image.host}/{elsewhere}")
    site.validators = [
        KeylessValidator(ISSUER, identity=IDENTITY, trusted_root=sigstore.write_root(tmp_path / "root.json")),
        CosignValidator(signer.public_key.read_text(), signature_repository=f"{site.front.host}/{elsewhere}"),
    ]

    assert (await diff(site, *pair)).brief.endswith("packages: 1 changed; vulnerabilities: 1 added, 1 fixed")


async def test_an_attestation_that_comes_late_is_found_and_another_images_is_not_believed(
    site, pair, signer, tmp_path
):
    old, new = pair
    attest(signer, tmp_path, old, "spdxjson", spdx(openssl="1"), old_layout=True)
    site.registry.tag(
        ImageRef(old.repository, f"sha256-{old.digest[7:]}.att"), f"sha256-{new.digest[7:]}.att"
    )
    assert "packages" not in (await diff(site, old, new)).brief

    attest(signer, tmp_path, new, "spdxjson", spdx(openssl="2"))
    assert "packages: 1 changed" in (await diff(site, old, new)).brief


@pytest.mark.parametrize("hook", [always(500), always(403), always(body=b"<html>"), lambda _request: never()])
@pytest.mark.parametrize(
    ("broken", "what", "link"),
    [("old", "the running image", ""), ("new", "the new image", ""), (".att", "the attestations", COMPARE)],
)
async def test_a_failure_is_said_and_the_rest_is_kept(site, pair, monkeypatch, hook, broken, what, link):
    monkeypatch.setattr(reader, "TIMEOUT_SECONDS", 1)
    site.front.hook = only({"old": pair[0].digest, "new": pair[1].digest}.get(broken, broken), hook)

    found = await diff(site, *pair)

    assert (found.brief.endswith("not all could be compared"), found.changes_url) == (True, link)
    assert [each for each in found.lines if each.startswith(f"{what} can't be compared: ")]


@pytest.mark.parametrize(
    "value", [None, 7, "text", ["a", 1, None], {"a": {"b": []}}, "x" * 100_000, ["a="] * 20_000]
)
async def test_a_config_of_any_shape_gives_a_short_summary(site, pair, value):
    config = dict.fromkeys(["User", "Entrypoint", "Cmd", "Env", "ExposedPorts"], value)
    labels = dict.fromkeys(["source", "revision", "base.name", "base.digest"], value)

    found = await diff(site, pair[0], site.push("2", **built(NEW, labels, **config)))

    assert (found.is_incomplete, found.changes_url, len(found.encode()) < 1500) == (False, "", True)


async def test_a_rate_limit_on_its_own_requests_pauses_no_decision(site, pair):
    site.front.hook = only(".att", always(429, headers={"Retry-After": "120"}))
    assert (await diff(site, *pair)).is_incomplete

    assert (await diff(site, *pair)).is_incomplete
    assert not site.front.seen
    assert (
        "1.5.0"
        in await (await site.client.for_workload(None)(through(site.front, pair[1]).repository)).tags()
    )


async def test_no_decision_gets_the_failure_of_one_of_its_requests(site, pair):
    old = through(site.front, ImageRef(pair[0].repository, pair[0].tag))
    site.front.hook = only(old.tag, always(429))
    assert (await diff(site, old, pair[1])).is_incomplete

    site.front.hook = None
    assert await (await site.client.for_workload(None)(old.repository)).resolve(old.tag) == pair[0].digest


async def test_many_scans_hide_no_sbom_and_the_running_image_may_be_attested_last(site, pair):
    (old, new), sigstore = pair, Sigstore()
    root = sigstore.write_root(site.registry.directory / f"{old.digest[7:]}.json")
    site.validators = [KeylessValidator(ISSUER, identity=IDENTITY, trusted_root=root)]

    def store(image, version):
        scans = [trivy({f"CVE-{version}-{n}": "LOW"}, f"2024-02-{n:02}T00:00:00Z") for n in range(1, 26)]
        statements = [(SBOM_TYPES[0], spdx(openssl=version)), *((SCAN_TYPES[0], each) for each in scans)]
        bundles = [
            sigstore.bundle(image.digest, predicate=kind, fields={"predicate": each})
            for kind, each in statements
        ]
        store_bundles(site.registry, image, *(json.dumps(each).encode() for each in bundles))

    store(new, "2")
    assert "packages: only the new image has a verified SBOM" in (await diff(site, old, new)).lines

    store(old, "1")
    assert {"  openssl 1 → 2", "  CVE-2-25 (low, openssl) is added"} <= set(
        (await diff(site, old, new)).lines
    )
