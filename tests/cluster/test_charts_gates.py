"""A chart's version meets the checks, the promotion and the verdict on a CronJob that an image's does."""

import json

import pytest

from tests.support.charts import templates, workload
from tests.support.helm_releases import HELM_RELEASES, HelmController, from_repository
from tests.support.prometheus import prometheus
from updater.sandbox.processes import until


@pytest.mark.parametrize(("errors", "outcome"), [(0, "RolledOut"), (9, "RolloutFailed")])
async def test_a_metric_check_is_asked_for_each_workload_of_the_chart(scene, shop, errors, outcome):
    def files(version):
        return templates(**{name: workload(name, shop.image(version, name)) for name in ("web", "api")})

    flux = HelmController(shop)
    shop.publish("1.0.0", files("1.0.0"))
    await flux.install(from_repository(shop))
    shop.publish("1.1.0", files("1.1.0"))
    async with prometheus(scene.directory) as server:
        server.page = f'errors{{app="web"}} 0\nerrors{{app="api"}} {errors}\n'
        source = {"url": server.url, "query": 'errors{app="{name}"}'}
        shop.configure(
            rollout={"checks": [{"name": "errors", "prometheus": source, "max": 1, "every": "1s"}]}
        )
        daemon = scene.daemon()
        await daemon.says("Updated")

        await flux.upgrade()

        assert ('app="api"' in (await daemon.says(outcome)).get("reason", "")) == bool(errors)


@pytest.mark.parametrize("is_staged_by_a_person", [False, True])
async def test_production_takes_a_chart_only_after_staging(scene, shop, is_staged_by_a_person):
    def publish(version):
        shop.publish(version, templates(web=workload("{{ .Release.Name }}", shop.image(version))))

    flux = HelmController(shop)
    publish("1.0.0")
    await flux.install([*from_repository(shop, "staging"), *from_repository(shop, "production")])
    publish("1.1.0")
    mode = "notify" if is_staged_by_a_person else "update"
    staging = shop.policy(select={"names": ["staging"]}, mode=mode) | {"name": "staging"}
    shop.configure(staging, select={"names": ["production"]}, rollout={"after": "staging"})
    daemon = scene.daemon()
    await daemon.says("Held", name="production")
    if is_staged_by_a_person:
        change = {"spec": {"chart": {"spec": {"version": "1.1.0"}}}}
        await scene.api.patch(HELM_RELEASES, scene.namespace, "staging", change)
    else:
        await daemon.says("Updated", name="staging")
    assert daemon.records("Updated", name="production") == []

    await flux.upgrade("staging")

    await until(lambda: daemon.records("Updated", name="production", next_version="1.1.0"))


@pytest.mark.parametrize(("has_deployment", "succeeds"), [(True, False), (False, False), (False, True)])
async def test_a_charts_cron_job_is_judged_by_its_first_job(scene, shop, has_deployment, succeeds):
    def files(version):
        web = templates(web=workload("web", shop.image(version))) if has_deployment else {}
        return web | templates(nightly=workload("nightly", shop.image(version, "tool"), "CronJob"))

    flux = HelmController(shop)
    shop.publish("1.0.0", files("1.0.0"))
    await flux.install(from_repository(shop))
    shop.publish("1.1.0", files("1.1.0"))
    shop.configure()
    daemon = scene.daemon()
    await daemon.says("Updated")
    await flux.upgrade()
    await daemon.says("RolledOut")

    status = {"lastScheduleTime": "2999-01-01T00:00:00Z"}
    status |= {"lastSuccessfulTime": "2999-01-01T00:01:00Z"} if succeeds else {}
    scene.kubectl(
        "patch",
        "cronjob/nightly",
        "--subresource=status",
        "--type=merge",
        "-p",
        json.dumps({"status": status}),
    )

    if succeeds:
        await scene.ledger_says(lambda state: any(each.verdict == "passed" for each in state.rollouts))
    else:
        await daemon.says("RolloutFailed", reason_code="JobFailed")
        await until(lambda: is_reverted(flux))


async def is_reverted(flux):
    return (await flux.get())["spec"]["chart"]["spec"]["version"] == "1.0.0"
