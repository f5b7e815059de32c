"""Charts that deploy a Rollout or an operator's resource. The tests play Flux and those controllers."""

import pytest
import yaml

from tests.cluster.test_charts_flux import names_version
from tests.cluster.test_custom_kinds import POSTGRES
from tests.cluster.test_progressive_delivery import is_paused
from tests.support.charts import templates
from tests.support.custom_kinds import ABORTED, HEALTHY, PAUSED, ROLLOUT, Custom, manifest, serve, template
from tests.support.helm_releases import HelmController, from_repository


@pytest.fixture
def flux(shop):
    return HelmController(shop)


async def test_a_charts_rollout_pauses_passes_and_aborts(scene, shop, flux):
    def publish(version):
        spec = {"template": template("web", shop.image(version))}
        shop.publish(version, templates(web=yaml.safe_dump(manifest(ROLLOUT, "web", spec))))

    serve(scene, ROLLOUT)
    publish("1.0.0")
    await flux.install(from_repository(shop))
    web = Custom(scene, ROLLOUT, "web")
    await web.roll_out(HEALTHY)
    publish("1.1.0")
    shop.configure()
    daemon = scene.daemon()
    await names_version(flux, "1.1.0")
    await flux.upgrade()
    await web.report(PAUSED)
    await scene.ledger_says(is_paused)
    assert daemon.records("RolledOut") == []
    await web.roll_out(HEALTHY)
    assert (await daemon.says("RolledOut"))["reason_code"] == "RolledOut"

    publish("1.2.0")
    await names_version(flux, "1.2.0")
    await flux.upgrade()
    await web.report(ABORTED)

    assert "metric errors is failed" in (await daemon.says("RolloutFailed"))["reason"]
    assert await names_version(flux, "1.1.0")


async def test_a_charts_database_is_verified_and_its_new_major_version_waits_and_stays(scene, shop, flux):
    def publish(version, postgres, **options):
        spec = {"imageName": shop.image(postgres, "postgres", **options)}
        shop.publish(version, templates(db=yaml.safe_dump(manifest(POSTGRES, "db", spec))))

    serve(scene, POSTGRES)
    publish("1.0.0", "16.1")
    await flux.install(from_repository(shop))
    publish("1.1.0", "16.2", signed=False)
    shop.configure()
    daemon = scene.daemon()
    assert "postgres:16.2, which is not trusted" in (await daemon.says("ImageNotTrusted"))["reason"]

    publish("1.2.0", "17.0")
    assert "db 17.0, which is another major" in (await daemon.says("Held", hold="approval"))["reason"]
    await scene.ledger_says(
        lambda state: "NewMajorVersion" in [each.code for each in state.entry.offered.values()]
    )
    await scene.ask("approve", "helmrelease/shop")
    await names_version(flux, "1.2.0")
    await flux.upgrade(failure="context deadline exceeded")

    failed = await daemon.says("RolloutFailed")
    assert (failed["unresolved"], "a stateful kind" in failed["reason"]) == ("not-rolled-back", True)
