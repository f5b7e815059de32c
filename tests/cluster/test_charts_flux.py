"""Charts of HelmReleases. The API server and Helm are real, and the tests play Flux's controllers."""

import pytest
import yaml

from tests.support.charts import CRASH, crd, job, templates, workload
from tests.support.gitops import actions
from tests.support.helm_releases import (
    HELM_RELEASES,
    OCI_REPOSITORIES,
    HelmController,
    from_registry,
    from_repository,
)
from updater.sandbox.definitions import as_list
from updater.sandbox.processes import until


@pytest.fixture
def flux(shop):
    return HelmController(shop)


async def names_version(flux, version):
    async def is_named():
        return (await flux.get())["spec"]["chart"]["spec"]["version"] == version

    return await until(is_named, f"version {version} in the HelmRelease")


async def test_a_helm_release_is_patched_and_its_owner_can_still_apply_it(scene, shop, flux):
    shop.publish("1.0.0")
    await flux.install(objects := from_repository(shop))
    shop.publish("1.1.0")
    shop.configure()
    daemon = scene.daemon()
    await names_version(flux, "1.1.0")

    await flux.upgrade()

    await daemon.says("RolledOut", kind="HelmRelease", chart="shop")
    assert actions(daemon) == ["Updated", "RolledOut"]
    scene.kubectl("apply", "--server-side", "--filename=-", stdin=as_list(*objects))


@pytest.mark.parametrize("is_seen_failing", [False, True])
async def test_an_upgrade_that_flux_undoes_is_reverted_whatever_it_changed(
    scene, shop, flux, is_seen_failing
):
    def files(version):
        return templates(
            web=workload("web", shop.image(version)), crd=crd(f"{scene.namespace}.example.com", version)
        )

    shop.publish("1.0.0", files("1.0.0"))
    await flux.install(from_repository(shop))
    shop.publish("1.1.0", files("1.1.0"))
    shop.configure()
    await scene.once()
    await flux.upgrade(failure="context deadline exceeded")
    if is_seen_failing:
        assert "changed a CRD" in (await scene.once()).records("RolloutFailed")[0]["reason"]

    await flux.remediate()

    daemon = scene.daemon()
    await daemon.says("RolloutFailed", reason_code="Remediated")
    await daemon.says("Held", hold="failed")
    assert await names_version(flux, "1.0.0")


async def test_a_post_upgrade_hook_that_has_run_keeps_the_version(scene, shop, flux):
    shop.publish("1.0.0")
    await flux.install(from_repository(shop))
    image = shop.image("1.1.0")
    shop.publish("1.1.0", templates(web=workload("web", image), job=job(image, "post-upgrade")))
    shop.configure()
    await scene.once()

    await flux.upgrade(failure="post-upgrade hooks failed: BackoffLimitExceeded")

    failed = await scene.daemon().says("RolloutFailed", reason_code="HookFailed")
    assert (failed["unresolved"], "a hook of the new version ran" in failed["reason"]) == (
        "not-rolled-back",
        True,
    )


@pytest.mark.parametrize("fields", [("tag",), ("tag", "digest"), ("digest",)])
async def test_an_oci_repository_is_pinned_and_goes_back_as_it_was(scene, shop, flux, fields):
    old = shop.push("1.0.0")
    await flux.install(from_registry(shop, **(before := {each: getattr(old, each) for each in fields})))
    new = shop.push("1.1.0", fault=CRASH)
    shop.configure(verify=scene.policy()["verify"])
    await scene.once()
    assert (await flux.get(OCI_REPOSITORIES))["spec"]["ref"] == {
        each: getattr(new, each) for each in {*fields, "digest"}
    }
    await flux.upgrade()
    daemon = scene.daemon()

    async def is_reverted():
        return (await flux.get(OCI_REPOSITORIES))["spec"]["ref"] == before

    await until(is_reverted)

    await flux.upgrade()
    await daemon.says("RolledBack")


async def test_releases_that_share_an_oci_repository_move_together_or_not_at_all(scene, shop, flux):
    for version in ("1.0.0", "1.1.0"):
        shop.push(version, templates(web=workload("{{ .Release.Name }}", shop.image(version))))
    await flux.install(from_registry(shop, "shop", "other"))
    shop.configure()
    [held] = (await scene.once()).records()
    assert (held["hold"], "other" in held["reason"]) == ("group", True)

    shop.configure(select={"names": ["shop", "other"]})
    daemon = scene.daemon()
    for name in ("shop", "other"):
        await daemon.says("Updated", name=name)
    for name in ("shop", "other"):
        await flux.upgrade(name)
        await daemon.says("RolledOut", name=name)


@pytest.mark.parametrize("holder", ["HelmRelease", "OCIRepository"])
async def test_in_git_only_the_version_changes_where_the_overlay_sets_it(scene, repo, shop, flux, holder):
    if holder == "HelmRelease":
        shop.publish("1.0.0")
        shop.publish("1.1.0")
        objects, path, after = from_repository(shop, version="0.1.0"), "/spec/chart/spec/version", "1.1.0"
        patch = {"target": {"kind": holder}, "path": "version.yaml"}
        files = {"apps/version.yaml": f"- {{op: replace, path: {path}, value: 1.0.0}}  # ours\n"}
    else:
        shop.push("1.0.0")
        objects, patch, files = from_registry(shop), None, {}
        after = f"1.1.0\n    digest: {shop.push('1.1.0').digest}"
    files |= {
        "base/shop.yaml": yaml.safe_dump_all(objects),
        "base/kustomization.yaml": "resources: [shop.yaml]\n",
        "apps/kustomization.yaml": yaml.safe_dump(
            {"resources": ["../base"], "patches": [patch] if patch else []}
        ),
    }
    await repo.create(files, tool="flux")
    await flux.upgrade()
    shop.configure(repo=repo)
    daemon = scene.daemon()

    file = (await daemon.says("Committed"))["file"]

    assert (file, repo.read(file)) == (
        "apps/version.yaml" if patch else "base/shop.yaml",
        files[file].replace("1.0.0", after),
    )
    repo.deployer.sync()
    await flux.upgrade()
    await daemon.says("RolledOut")


async def test_a_suspended_release_and_a_range_are_skipped(scene, shop, flux):
    shop.publish("1.0.0")
    await flux.install([*from_repository(shop, suspend=True), *from_repository(shop, "shop-range")])
    shop.publish("1.1.0")
    ranged = {"spec": {"chart": {"spec": {"version": ">=1.0.0"}}}}
    await scene.api.patch(HELM_RELEASES, scene.namespace, "shop-range", ranged)
    shop.configure()

    reasons = {each["name"]: each["reason"] for each in (await scene.once()).records("Skipped")}

    assert ("suspended" in reasons["shop"], ">=1.0.0" in reasons["shop-range"]) == (True, True)
