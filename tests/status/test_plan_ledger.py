import json

import pytest

from tests.support.scene import Scene


@pytest.fixture
async def laptop(box):
    """Its context is neither the workloads' namespace nor the install's."""
    async with Scene.open(box) as elsewhere:
        yield elsewhere


async def paused_install(scene, *flags):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    # The cluster is shared, so only a name of its own makes it the only install.
    scene.configure(top={"instance": scene.namespace}, rollout={"approval": True})
    await scene.once()
    await scene.command("pause", f"--instance={scene.namespace}", *flags)


async def test_it_sees_the_pause_of_an_install_in_another_namespace(scene, laptop):
    await paused_install(scene, "--policy=test")

    shown = await laptop.command("plan", "--config", scene.config)

    assert "Held (paused)" in shown
    assert f"$ updater resume --policy test --instance {scene.namespace}\n" in shown
    assert not laptop.runs[-1].errors.read_text()


async def test_another_teams_install_counts_only_when_it_is_named(scene, laptop):
    await paused_install(scene)
    await laptop.running("Deployment", "web")
    laptop.release("web", "1.1.0")
    plan = "plan", "-o", "json", "--config", laptop.configure(top={"instance": scene.namespace})

    [alone] = json.loads(await laptop.command(*plan))
    assert (alone["outcome"], laptop.runs[-1].errors.read_text()) == ("WouldUpdate", "")
    [named] = json.loads(await laptop.command(*plan, f"--updater-namespace={scene.namespace}"))
    assert named["hold"] == "paused"


async def test_it_warns_when_it_cannot_tell_which_install_is_meant(scene, laptop, box):
    await paused_install(scene)
    async with Scene.open(box) as other:
        await other.running("Deployment", "web")
        other.configure(top={"instance": scene.namespace})
        await other.once()

        await laptop.command("plan", "--config", scene.config)

    warning = laptop.runs[-1].errors.read_text()
    assert "earlier failures are left out" in warning
    assert warning.endswith("choose with --updater-namespace\n")


async def test_a_rollout_in_flight_is_not_shown_as_current(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "10m", "timeout": "20m"})
    await scene.once()

    shown = await scene.command("plan", "--config", scene.config)

    assert shown.startswith("1 workload: 0 problems, 1 rolling\n")
