"""What a comparison by the real Helm finds."""

import base64
import json

import pytest
import yaml

from tests.charts.test_reading import archive
from tests.manifests.repository import Repository
from tests.support.charts import crd, index_repository, job, templates, workload
from updater.charts.application import application_charts
from updater.charts.comparer import ChartComparer
from updater.charts.found import by_name
from updater.charts.helm_release import helm_release_charts
from updater.kube.kinds import Kinds
from updater.model.image import ImageRef
from updater.model.workload import ChartRelease, Workload
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.errors import UnreadableError
from updater.registry.host import HostSettings
from updater.sandbox.programs import path_with_renderers

WEB, TOOL = "ghcr.io/acme/web:1", "ghcr.io/acme/tool:2"
METADATA = {"name": "web", "namespace": "shop"}


@pytest.fixture(autouse=True)
def _helm(monkeypatch):
    monkeypatch.setenv("PATH", path_with_renderers())


async def compared(new, old=None, *, kind="HelmRelease", secret="", **spec):
    """`spec` is the HelmRelease's, or the source's `helm`. `secret` goes to the value `given`."""
    async with (
        index_repository() as index,
        Registry({index.host: HostSettings(plain_http=True)}, SingleFlightCache()) as registry,
    ):
        for version, files in (("1.0.0", old), ("1.1.0", new)):
            own = {"Chart.yaml": f"{{apiVersion: v2, name: web, version: {version}}}"} | templates(
                web=workload("web", WEB)
            )
            index.add("web", version, archive(own | (files or {})))
        source = {"kind": "HelmRepository", "metadata": METADATA, "spec": {"url": index.url}}
        given = {
            "kind": "Secret",
            "metadata": METADATA,
            "data": {"a": base64.b64encode(secret.encode()).decode()},
        }
        if kind == "HelmRelease":
            spec["chart"] = {
                "spec": {
                    "chart": "web",
                    "version": "1.0.0",
                    "sourceRef": {"kind": "HelmRepository", "name": "web"},
                }
            }
            spec["valuesFrom"] = [
                {"kind": "Secret", "name": "web", "valuesKey": "a", "targetPath": "given"}
            ] * bool(secret)
            item = {"kind": kind, "metadata": METADATA, "spec": spec}
            containers, charts = by_name(await helm_release_charts(item, source, None))
        else:
            chart = {"repoURL": index.url, "chart": "web", "targetRevision": "1.0.0", "helm": spec}
            item = {"kind": kind, "metadata": METADATA, "spec": {"source": chart}}
            containers, charts = by_name(await application_charts(item, None))
        cluster = Repository({}, item, source, given)
        release = Workload(kind, "shop", "web", containers=containers, release=ChartRelease(charts))
        versions = (ImageRef(charts["web"].address.reference, each) for each in ("1.0.0", "1.1.0"))
        return await ChartComparer(cluster.prover.differ, cluster.objects, registry, Kinds()).compare(
            release, charts["web"], *versions
        )


def only_if(condition, text):
    return f"{{{{ if {condition} }}}}\n{text}{{{{ end }}}}"


def pods(*images):
    groups = [{"template": {"spec": {"containers": [{"name": "same", "image": each}]}}} for each in images]
    return yaml.safe_dump(
        {"apiVersion": "example.com/v1", "kind": "Cluster", "metadata": METADATA, "spec": {"groups": groups}}
    )


@pytest.mark.parametrize(
    ("files", "options", "images", "hooks"),
    [
        (templates(a=only_if(".Release.IsUpgrade", job(TOOL, "pre-upgrade"))), {}, [TOOL], ("before",)),
        (templates(a=only_if(".Release.IsUpgrade", '{{ fail "give the old password" }}')), {}, [], ()),
        (templates(a=job(TOOL, "post-upgrade,test")), {}, [TOOL], ("after",)),
        (templates(a=job(TOOL, "test")), {}, [], ()),
        (templates(a=job(TOOL, "test")), {"test": {"enable": True}}, [TOOL], ()),
        (templates(a=job(TOOL, "post-install")), {}, [TOOL], ()),
        (templates(a=job(TOOL, "post-install")), {"kind": "Application"}, [TOOL], ("after",)),
        (templates(a=job(TOOL, "pre-upgrade"), b=job(WEB, "pre-delete")), {}, [TOOL], ("before",)),
        (templates(a=pods(TOOL, WEB)), {}, [TOOL], ()),
        (templates(a=only_if("not .Values.given", pods(TOOL))), {"secret": "false"}, [TOOL], ()),
        (templates(a=only_if("not .Values.given", pods(TOOL))), {"secret": "'false'"}, [], ()),
        (
            templates(a=only_if(".Values.more", pods(TOOL))) | {"values-prod.yaml": "more: true"},
            {"kind": "Application", "valueFiles": ["values-prod.yaml"], "ignoreMissingValueFiles": True},
            [TOOL],
            (),
        ),
    ],
)
async def test_every_image_and_hook_that_would_be_deployed_is_found(files, options, images, hooks):
    diff = await compared(files, **options)

    assert ([each.image for each in diff.new_images], diff.hooks) == (images, hooks)


@pytest.mark.parametrize(
    "files",
    [
        {"values.schema.json": json.dumps({"properties": {"given": {"pattern": "^[a-z]+$"}}})},
        templates(a='{{ fail (printf "given (%s) has moved" .Values.given) }}'),
    ],
)
async def test_helms_message_has_nothing_of_a_secret(files):
    held = await compared(files, secret="Hunter2Secret")

    assert (held.code, "given" in held.reason, "Hunter2" in held.reason) == ("DoesNotRender", True, False)


@pytest.mark.parametrize(
    ("addition", "is_changed"),
    [("subresources: {status: {}}", True), ("caBundle: '{{ randAlpha 9 }}'", False)],
)
async def test_a_crd_is_changed_by_anything_but_a_certificate(addition, is_changed):
    old = crd("example.com")

    diff = await compared(
        templates(crd=old.replace("served: true", f"served: true\n    {addition}")), templates(crd=old)
    )

    assert diff.changes_crds == is_changed


async def test_everything_is_new_if_the_old_version_does_not_render():
    diff = await compared({}, templates(a='{{ fail "broken" }}'))

    assert ([each.image for each in diff.new_images], "everything counts as new" in diff.lines[0]) == (
        [WEB],
        True,
    )


async def test_a_render_past_its_limit_is_that_versions_fault_alone():
    with pytest.raises(UnreadableError, match="16 MiB"):
        await compared(templates(a='{{ range until 17 }}# {{ repeat 1048576 "a" }}\n{{ end }}a: b'))
