import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.proxy import channel
from tests.support.scene import ALWAYS, closed, tagged

FROZEN = {"freezes": [{"from": "2000-01-01", "to": "2999-01-01", "reason": "sale"}]}


@pytest.mark.story
async def test_status_and_history_tell_where_things_stand(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()
    await scene.settled("Deployment", "web")
    scene.release("web", "1.2.0")
    scene.configure(maintenance=closed())
    await scene.once()
    here = f"--updater-namespace={scene.namespace}"

    [row] = json.loads(await scene.command("status", "-o", "json", here))
    history = json.loads(await scene.ask("history", "deployments.apps/web", "-o", "json"))

    assert (row["name"], row["current_version"], row["next_version"]) == ("web", "1.1.0", "1.2.0")
    assert f"For the window at {row['next_window']}" in await scene.command("status", here)
    assert [each["outcome"] for each in history] == ["Updated", "RolledOut"]
    assert "RolledOut" in await scene.ask("history", "deploy/web")


async def test_an_install_is_found_by_its_name_and_mistakes_are_explained(scene):
    await scene.running("Deployment", "web")
    for instance in (scene.namespace, "other"):
        scene.configure(top={"instance": instance})
        await scene.once()
    mine = f"--instance={scene.namespace}"

    assert "Deployment/web" in await scene.command("status", "--all", mine)
    assert "several installs" in await scene.command("status", status=2)
    assert "found no install" in await scene.command("status", "--instance=nobody", status=1)
    assert "KIND/NAME" in await scene.command("now", "web", mine, status=2)
    assert "there is no Deployment" in await scene.command("now", "deploy/nothing", mine, status=1)
    for verb in ("approve", "retry", "rollback"):
        assert "Deployment" in await scene.command(verb, "deploy/web", mine, status=1)


@pytest.mark.story
async def test_now_opens_maintenance_for_one_update_even_if_an_undo_brings_it_back(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())
    await scene.once()

    await scene.ask("now", "deploy/web")

    assert (await scene.once()).records("Updated", trigger="now")
    await scene.settled("Deployment", "web")
    scene.kubectl("rollout", "undo", "deploy/web")
    scene.release("web", "1.2.0")
    assert (await scene.once()).records("MaintenanceNotTriggered", next_version="1.2.0")


@pytest.mark.parametrize("target", [["deploy/web"], ["--all", "--yes"]])
async def test_now_for_one_release_opens_nothing_for_one_that_the_daemon_has_yet_to_see(scene, target):
    old = await scene.running("Deployment", "web")
    named = scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())
    await scene.once()
    scene.release("web", "1.2.0")

    await scene.ask("now", *target, "--force", "--image", tagged(named))

    [waiting] = (await scene.once()).records("MaintenanceNotTriggered")
    assert "`updater now` was for another release" in waiting["reason"]
    assert await scene.image("Deployment", "web") == old


@pytest.mark.parametrize("target", [["deploy/web"], ["--all", "--yes"]])
async def test_an_approval_of_one_release_is_none_of_another_containers(scene, target):
    images = {name: tagged(scene.release(name, "1.0.0")) for name in ("app", "side")}
    containers = [{"name": name, "image": each} for name, each in images.items()]
    await scene.deploy("Deployment", "web", "", pod={"containers": containers})
    await scene.settled("Deployment", "web")
    app, side = (scene.release(name, "1.1.0") for name in images)
    scene.configure(rollout={"approval": True})
    await scene.once()

    await scene.ask("approve", *target, "--image", tagged(app))
    assert not (await scene.once()).records("Updated")

    await scene.ask("approve", "deploy/web", "--image", tagged(side))
    assert len((await scene.once()).records("Updated")) == 2


async def test_only_force_passes_a_freeze_and_min_age_and_nothing_passes_verification(scene):
    await scene.running("Deployment", "web")
    unsigned = scene.release("web", "1.1.0", signed=False)
    scene.configure(maintenance=ALWAYS | FROZEN, minAge="7d")
    await scene.once()

    await scene.ask("now", "deploy/web")
    assert "sale" in (await scene.once()).records("MaintenanceNotTriggered")[0]["reason"]

    await scene.ask("now", "deploy/web", "--force")
    assert (await scene.once(status=1)).records("ImageNotTrusted")
    scene.box.signer.sign(unsigned)
    assert (await scene.once()).records("Updated")


async def test_an_approval_can_come_early_and_is_for_one_digest(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True}, maintenance=closed())
    assert (await scene.once()).records("MaintenanceNotTriggered", pending="Held", hold="approval")
    await scene.ask("approve", "deploy/web")
    assert (await scene.once()).records("MaintenanceNotTriggered", pending="Updated")

    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True})
    assert (await scene.once()).records("Held", hold="approval")

    await scene.ask("approve", "deploy/web")
    assert (await scene.once()).records("Updated")


async def test_rollback_goes_back_outside_the_window_and_stays_back(scene):
    old = await scene.running("StatefulSet", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()
    await scene.settled("StatefulSet", "web")
    scene.configure(maintenance=closed())
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.finished("app"))

    await scene.ask("rollback", "sts/web")

    await daemon.says("RolledBack", image=old, trigger="rollback")
    await daemon.says("MaintenanceNotTriggered", hold="reverted")
    assert await scene.image("StatefulSet", "web") == old


async def test_retry_lifts_a_failure_for_one_workload_alone(scene):
    old = await scene.running("Deployment", "one", repository="web")
    flaky = scene.release("web", "1.1.0", fault="ImagePullBackOff")
    scene.configure(rollout={"timeout": "5s", "maxConcurrent": 1})
    daemon = scene.daemon()
    await daemon.says("Updated", name="one")
    await scene.deploy("Deployment", "two", old)
    for name in ("one", "two"):
        await scene.ledger_says(
            lambda state: state.entry.offered["app"].hold == "failed" if state.entry.offered else None, name
        )
    del scene.box.registry.faults[flaky.digest]

    await scene.ask("retry", "deploy/two")

    await daemon.says("RolledOut", name="two")
    assert await scene.image("Deployment", "one") != str(flaky)


async def plan(scene, at):
    [record] = json.loads(
        await scene.command("plan", "--config", scene.config, "-o", "json", "--at", at.isoformat())
    )
    return record


async def test_min_age_counts_from_first_sight_across_runs_and_takes_the_newest_eligible_digest(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0", signed=False)
    scene.configure(minAge="7d", verify=[{"unsigned": {}}])
    assert (await scene.once()).records("Held", hold="age")
    old_enough = datetime.now(UTC) + timedelta(days=7)

    for minor in range(2, 10):
        scene.release("web", f"1.{minor}.0", signed=False)
    await scene.once()

    record = await plan(scene, old_enough)
    assert (record["outcome"], record["next_version"]) == ("WouldUpdate", "1.1.0")
    assert (await plan(scene, old_enough + timedelta(hours=1)))["next_version"] == "1.9.0"


async def test_min_age_does_not_starve_a_tag_that_keeps_moving(scene):
    await scene.deploy("Deployment", "web", scene.release("web", "main", signed=False))
    scene.configure(minAge="7d", source={"digest": {}})
    earlier = scene.release("web", "main")
    await scene.once()
    old_enough = datetime.now(UTC) + timedelta(days=7)
    scene.release("web", "main")

    assert (await plan(scene, old_enough))["image"] == str(earlier)


async def test_a_critical_release_waives_min_age_and_passes_a_freeze_that_allows_it(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    async with channel(critical="yes") as releases:
        freeze = FROZEN["freezes"][0] | {"allowCritical": True}
        scene.configure(
            minAge="7d", maintenance={"triggers": [{"critical": {"url": releases.url}}], "freezes": [freeze]}
        )

        assert (await scene.once()).records("Updated", trigger="critical")
