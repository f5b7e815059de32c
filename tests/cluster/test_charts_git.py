"""Charts whose versions are in Git, and that the real Argo CD deploys."""

import asyncio
import json

import pytest
import yaml

from tests.support.charts import CRASH, templates, workload
from tests.support.gitops import AUTO, MANUAL, actions
from updater.sandbox.application import Application, application_manifest
from updater.sandbox.processes import environment, run, until
from updater.sandbox.programs import program

THERE_AND_BACK = [
    "Committed",
    "Updated",
    "RolledOut",
    "Committed",
    "Updated",
    "RolloutFailed",
    "Committed",
    "RolledBack",
]


def child(scene, sources, url=""):
    item = application_manifest(f"{scene.namespace}-shop", url, sources, scene.namespace)
    return "# Kept as it is.\n" + yaml.safe_dump(item)


async def app_of_apps(scene, repo, files):
    repo.publish(files)
    await repo.application("root", {"path": "apps"}, "argocd")
    app = Application(scene.api, f"{scene.namespace}-shop")
    await app.synced()
    await scene.settled("Deployment", "web")
    return app


async def helm(folder, *arguments):
    """In a thread, since this process serves the charts."""
    return await asyncio.to_thread(run, [program("helm"), *arguments], environment(folder))


async def there_and_back(scene, repo, shop, *paths):
    """Returns the files as the good version left them."""
    shop.publish("1.1.0")
    daemon = scene.daemon()
    await daemon.says("RolledOut")
    good = [repo.read(each) for each in paths]
    shop.publish("1.2.0", fault=CRASH)
    await daemon.says("RolledBack")
    assert [each for each in actions(daemon) if each != "Proposed"] == THERE_AND_BACK
    assert [repo.read(each) for each in paths] == good
    return good


async def test_an_application_with_its_values_in_another_source(scene, repo, shop, gitea):
    shop.publish("1.0.0")
    repo.publish({"values/shop.yaml": "a: b\n"})
    sources = [{"ref": "values"}, shop.source(valueFiles=["$values/values/shop.yaml"])]
    (repo.clone / "apps").mkdir()
    repo.push("apps/shop.yaml", text := child(scene, sources, repo.url))
    await repo.application("root", {"path": "apps"}, "argocd")
    await scene.settled("Deployment", "web")
    shop.configure(repo=repo, writeTo={"git": AUTO})

    assert await there_and_back(scene, repo, shop, "apps/shop.yaml") == [text.replace("1.0.0", "1.1.0")]

    first = min(repo.pulls(), key=lambda each: each["number"])
    assert ("Update chart shop to 1.1.0" in first["title"], "/web: 1.0.0 → 1.1.0" in first["body"]) == (
        True,
        True,
    )


async def test_a_persons_merge_is_followed(scene, repo, shop):
    shop.publish("1.0.0")
    await app_of_apps(scene, repo, {"apps/shop.yaml": child(scene, shop.source())})
    shop.publish("1.1.0", fault=CRASH)
    shop.configure(repo=repo, writeTo={"git": MANUAL | {"paths": "apps"}})
    assert (await scene.once()).records("Proposed")
    await repo.merge(1)
    await Application(scene.api, f"{scene.namespace}-root").refresh()

    async def has_arrived():
        return (await scene.image("Deployment", "web")).endswith(":1.1.0")

    await until(has_arrived)
    daemon = scene.daemon()

    await daemon.says("RolloutFailed", reason_code="Crashed")
    await daemon.says("Proposed", current_version="1.1.0")
    await repo.merge(2)
    await daemon.says("RolledBack")
    assert repo.is_as_created()


async def test_a_dependency_with_a_lock_that_helm_accepts(scene, repo, shop, tmp_path):
    """Argo CD builds a locked dependency only from HTTPS."""
    shop.publish("1.0.0")
    shop.publish("1.0.0", templates(db=workload("db", shop.image("1", "db"))), name="db")
    async with shop.with_tls(shop.index.url) as front:
        needs = [
            {"name": "db", "version": ">=1.0.0 <2", "repository": front.url, "tags": ["störage"]},
            {
                "name": "shop",
                "alias": "front",
                "version": "1.0.0",
                "repository": front.url,
                "condition": "front.on",
            },
        ]
        chart = yaml.safe_dump({"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs})
        (tmp_path / "all").mkdir()
        (tmp_path / "all/Chart.yaml").write_text(chart)
        await helm(tmp_path, "repo", "add", "shop", front.url, f"--ca-file={shop.ca_file}")
        await helm(tmp_path, "dependency", "update", tmp_path / "all")
        repo.publish({"all/Chart.yaml": chart, "all/Chart.lock": (tmp_path / "all/Chart.lock").read_text()})
        await shop.register(repo, front.url, insecure="true")
        await repo.application("shop", {"path": "all"})
        await scene.settled("Deployment", "web")
        shop.configure(repo=repo)

        edited, _ = await there_and_back(scene, repo, shop, "all/Chart.yaml", "all/Chart.lock")

        await helm(tmp_path, "dependency", "build", repo.clone / "all")
    assert edited == chart.replace("  version: 1.0.0", "  version: 1.1.0")
    assert sorted(each.name for each in (repo.clone / "all/charts").iterdir()) == [
        "db-1.0.0.tgz",
        "shop-1.1.0.tgz",
    ]
    assert "range" in scene.runs[0].records("Skipped", chart="db")[0]["reason"]


async def test_helm_charts_of_a_kustomization_with_the_overlays_own_changes(scene, repo, shop):
    shop.publish("1.0.0")
    entry = {
        "name": "shop",
        "repo": shop.index.url,
        "version": "1.0.0",
        "releaseName": "a",
        "valuesFile": "values.yaml",
    }
    base = yaml.safe_dump({"helmCharts": [entry]})
    repo.publish(
        {
            "base/kustomization.yaml": base,
            "base/values.yaml": "a: b\n",
            "prod/kustomization.yaml": "resources: [../base]\n",
        }
    )
    await repo.application("shop", {"path": "prod"})
    await scene.settled("Deployment", "web")
    shop.configure(repo=repo)

    assert await there_and_back(scene, repo, shop, "base/kustomization.yaml") == [
        base.replace("1.0.0", "1.1.0")
    ]

    shop.publish("1.3.0")
    other = shop.image("1", "other", signed=False)
    images = [{"name": other.replace("other:1", "web"), "newName": other.rpartition(":")[0]}]
    shop.image("1.3.0", "other", signed=False)
    repo.push("prod/kustomization.yaml", yaml.safe_dump({"resources": ["../base"], "images": images}))
    assert "other:1.3.0" in (await scene.runs[0].says("ImageNotTrusted"))["reason"]


@pytest.mark.parametrize("reader", ["overlay", "values"])
async def test_a_version_that_something_else_deploys_too_is_held(scene, repo, shop, reader):
    shop.publish("1.0.0")
    if reader == "overlay":
        overlays = {f"{each}/kustomization.yaml": "resources: [../base]\n" for each in ("apps", "elsewhere")}
        base = {
            "base/shop.yaml": child(scene, shop.source()),
            "base/kustomization.yaml": "resources: [shop.yaml]\n",
        }
        await app_of_apps(scene, repo, base | overlays)
    else:
        needs = [{"name": "shop", "version": "1.0.0", "repository": shop.index.url}]
        chart = json.dumps({"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": needs})
        repo.publish({"all/Chart.yaml": chart, "all/values-elsewhere.yaml": "a: b\n"})
        await repo.application("shop", {"path": "all"})
    shop.publish("1.1.0")
    shop.configure(repo=repo)

    run = scene.daemon("--once")
    await run.exit_status()

    [record] = run.records()
    assert (record["reason_code"], "elsewhere" in record["reason"], repo.commits()) == (
        "SharedFile",
        True,
        [],
    )


async def test_a_version_in_the_values_of_a_parent_chart_is_named_by_its_key(scene, repo, shop):
    shop.publish("1.0.0")
    values = "versions:\n  shop: 1.0.0\n  other: 1.0.0\n"
    files = {
        "apps/Chart.yaml": "{apiVersion: v2, name: root, version: 1.0.0}",
        "apps/values.yaml": values,
        "apps/templates/shop.yaml": child(scene, shop.source("{{ .Values.versions.shop }}")),
    }
    await app_of_apps(scene, repo, files)
    shop.publish("1.1.0")
    for paths, words in (([], "writeTo.git.paths"), (["apps/values.yaml#versions.other"], "doesn't change")):
        shop.configure(repo=repo, writeTo={"git": {"paths": paths} if paths else {}})
        assert words in (await scene.once(status=1)).records("CheckFailed")[0]["reason"]
    shop.configure(repo=repo, writeTo={"git": {"paths": "apps/values.yaml#versions.{container}"}})

    await scene.daemon().says("RolledOut")

    assert repo.read("apps/values.yaml") == values.replace("1.0.0", "1.1.0", 1)
