"""Which version an Application has deployed, what can't be updated, and what an archive holds."""

import io
import tarfile

import pytest

from tests.manifests.repository import URL, Repository
from updater.charts.application import application_charts
from updater.charts.found import ChartsInGit, by_name
from updater.charts.values import defaults_of, dropped, own_images
from updater.manifests.render.archive import is_self_contained, read_archive
from updater.registry.errors import UnreadableError

CHARTS = "https://charts.example.com/stable"


def source(version="1.1.0", **fields):
    return {"repoURL": CHARTS, "chart": "web", "targetRevision": version} | fields


def compared(state, version):
    return {"sync": {"status": state, "revision": version, "comparedTo": {"source": source(version)}}}


def operation(phase, version, **asked):
    result = {"revision": version, "source": source(version)}
    return {"operationState": {"phase": phase, "syncResult": result, "operation": {"sync": asked}}}


async def charts_of(sources, status=None, files=None):
    spec = {"sources": sources} if isinstance(sources, list) else {"source": sources}
    item = {"metadata": {"name": "web", "namespace": "argocd"}, "spec": spec, "status": status}
    return by_name(
        await application_charts(item, ChartsInGit(Repository({}, others={URL: files or {}}), [URL]))
    )


HISTORY = {"history": [{"revision": "0.9.0"}, {"revision": "1.0.0"}]}
WAITS = compared("OutOfSync", "1.1.0") | HISTORY | {"resources": [{"status": "OutOfSync"}]}
BEFORE, AFTER = "2027-01-01T00:00:00Z", "2027-01-01T00:00:09Z"


def automated(version):
    status = operation("Succeeded", version)
    status["operationState"] |= {"startedAt": BEFORE, "operation": {"initiatedBy": {"automated": True}}}
    return status


@pytest.mark.parametrize(
    ("status", "deployed"),
    [
        (compared("Synced", "1.0.0"), "1.0.0"),
        (compared("Synced", "1.1.0") | operation("Succeeded", "1.0.0"), "1.1.0"),
        (WAITS, "1.0.0"),
        (WAITS | operation("Running", "1.1.0"), "1.1.0"),
        (WAITS | operation("Failed", "1.1.0"), "1.1.0"),
        (WAITS | operation("Succeeded", "1.1.0", dryRun=True), "1.0.0"),
        (WAITS | operation("Succeeded", "1.1.0", resources=[{"name": "one"}]), "1.0.0"),
        (WAITS | {"resources": [{"status": "OutOfSync", "requiresPruning": True}]}, "1.1.0"),
        (compared("Unknown", "1.1.0") | HISTORY, "1.0.0"),
        (compared("Synced", "1.0.0") | operation("Running", "1.1.0"), "1.1.0"),
        (compared("Synced", "1.0.0") | {"reconciledAt": BEFORE} | automated("1.1.0"), "1.1.0"),
        (compared("Synced", "1.0.0") | {"reconciledAt": AFTER} | automated("1.1.0"), "1.0.0"),
        (compared("Synced", "1.1.0") | {"reconciledAt": BEFORE} | automated("1.2.0"), "1.1.0"),
        (None, "1.1.0"),
    ],
)
async def test_the_deployed_version_is_not_the_one_that_the_spec_asks_for(status, deployed):
    [container], charts = await charts_of(source(), status)

    assert (container.image, charts["web"].version) == (f"charts.example.com/stable/web:{deployed}", "1.1.0")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        *(
            ({"targetRevision": each}, "range")
            for each in ("1.x", "1.2", "^1.2.3", "*", ">=1.0.0 <2.0.0", "HEAD")
        ),
        ({"targetRevision": ""}, "not set"),
        ({"repoURL": "https://user:hunter2@charts.example.com"}, "without a login"),
        ({"repoURL": "s3://bucket"}, "no HTTP or OCI"),
    ],
)
async def test_what_cannot_be_updated_says_why(fields, words):
    [container], charts = await charts_of(source(**fields))

    assert (words in charts["web"].skip, "hunter2" in container.image + charts["web"].skip) == (True, False)


async def test_a_chart_that_is_there_twice_has_two_names():
    _, charts = await charts_of([source(helm={"releaseName": "a"}), {"ref": "values"}, source(), source()])

    assert {name: each.at[2] for name, each in charts.items()} == {"web#a": 0, "web": 2, "web#2": 3}


async def test_only_a_dependency_from_a_repository_is_a_chart_to_update():
    needs = f"""
dependencies:
  - {{name: local, version: 1.0.0, repository: "file://../local"}}
  - {{name: copied, version: 1.0.0, repository: "{CHARTS}"}}
  - {{name: web, version: 1.0.0, repository: "{CHARTS}"}}
"""
    files = {"all/Chart.yaml": needs, "all/charts/copied-1.0.0.tgz": ""}
    synced = {"sync": {"status": "Synced", "revision": "a" * 40}}

    _, charts = await charts_of({"repoURL": URL, "path": "all"}, synced, files)

    assert {name: bool(each.skip) for name, each in charts.items()} == {"copied": True, "web": False}
    assert await charts_of({"repoURL": "https://other.example.com/a.git", "path": "all"}, synced, files) == (
        (),
        {},
    )


def archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, content in files.items():
            info, data = (
                tarfile.TarInfo(f"chart/{path}"),
                content.encode() if isinstance(content, str) else content,
            )
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def with_subchart(own, inner):
    subchart = archive({"Chart.yaml": "{name: redis, appVersion: 7.2.0}", "values.yaml": inner})
    declared = "{name: web, dependencies: [{name: redis, alias: cache}]}"
    return read_archive(
        archive({"Chart.yaml": declared, "values.yaml": own, "charts/redis.tgz": subchart}), "web"
    )


@pytest.mark.parametrize(
    ("key", "gone"),
    [
        ("legacy.mode", "legacy"),
        ("server.old", "server.old"),
        ("server.port", ""),
        ("resources.limits.cpu", ""),
        ("never.known", ""),
        ("cache.auth.enabled", "cache.auth"),
    ],
)
def test_a_value_is_gone_only_if_the_old_chart_had_it(key, gone):
    old = with_subchart(
        "{legacy: {mode: a}, server: {port: 1, old: 1}, resources: {limits: {cpu: 1}}}",
        "{auth: {enabled: true}, a: 1}",
    )
    new = with_subchart("{server: {port: 1}, resources: {}}", "{a: 1}")

    assert dropped(tuple(key.split(".")), defaults_of(old), defaults_of(new)) == gone


def test_a_subcharts_own_image_has_its_app_version():
    assert list(own_images(with_subchart("{}", "image: {repository: redis, tag: ''}"))) == [
        ("redis", "7.2.0")
    ]


def test_archives_within_each_other_have_a_limit():
    content = archive({"Chart.yaml": ""})
    for _ in range(7):
        content = archive({"Chart.yaml": "", "charts/inner.tgz": content})

    with pytest.raises(UnreadableError, match="archives within each other"):
        read_archive(content, "web")


@pytest.mark.parametrize(
    ("schema", "is_safe"),
    [
        ('{"$schema": "http://json-schema.org/draft-07/schema#", "items": {"$ref": "#/$defs/a"}}', True),
        ('{"properties": {"$ref": {"type": "string"}}}', True),
        ('{"$schema": "https://example.com/schema"}', False),
        ('{"allOf": [{"\\u0024ref": "file:///etc/hostname"}]}', False),
        ('{"$dynamicRef": "other.json"}', False),
        ("not JSON", False),
    ],
)
def test_a_schema_is_used_only_if_it_refers_to_nothing_else(schema, is_safe):
    assert is_self_contained(schema.encode()) == is_safe
