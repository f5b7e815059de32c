"""`after`, for a release that staging's own pipeline deployed, and between two clusters."""

import pytest

from tests.support.probes import probe
from tests.support.scene import Scene, closed, tagged
from updater.sandbox.control_plane import ControlPlane
from updater.sandbox.processes import free_port, until
from updater.sandbox.sandbox import Sandbox


def waits(daemon, words):
    return until(
        lambda: [each for each in daemon.records("Held", hold="wave")[-1:] if words in each["reason"]], words
    )


@pytest.mark.parametrize("fault", [None, "CrashLoopBackOff"])
@pytest.mark.story
async def test_what_stagings_own_pipeline_deployed_counts_once_it_has_soaked(scene, fault):
    for name in ("staging", "prod"):
        await scene.running("Deployment", name, repository="web")
    new = scene.release("web", "1.1.0", fault=fault)
    staging = scene.policy(
        name="staging", select={"names": ["staging"]}, maintenance=closed(), rollout={"soak": "3s"}
    )
    scene.configure(staging, scene.policy(name="prod", rollout={"after": "staging"}))
    daemon = scene.daemon()
    await waits(daemon, "has never run under policy staging")

    scene.kubectl("set", "image", "deploy/staging", f"app={new if fault else tagged(new)}")

    if fault:
        await waits(daemon, "failed under policy staging")
    else:
        await waits(daemon, "is still rolling out under policy staging")
        assert (await daemon.says("Updated"))["image"] == str(new)


@pytest.mark.exclusive
async def test_production_in_another_cluster_follows_stagings_verdicts(scene, box):
    old, address = await scene.running("Deployment", "web"), f"127.0.0.1:{free_port()}"
    new = scene.release("web", "1.1.0")
    (scene.directory / "token").write_text("read-token")
    (scene.directory / "second").mkdir()
    scene.configure(name="staging", top={"server": {"listen": address, "readTokenFile": "token"}})
    with ControlPlane(scene.directory / "second", controllers=False) as cluster:
        async with Scene.open(Sandbox(scene.directory / "second", cluster, box.registry, box.signer)) as prod:
            await prod.deploy("Deployment", "web", old)
            after = {
                "policy": "staging",
                "url": f"http://{address}",
                "tokenFile": str(scene.directory / "token"),
            }
            prod.configure(name="staging", rollout={"after": after, "approval": True})
            daemon = prod.daemon()
            await waits(daemon, "waits for an answer")

            await scene.daemon().says("RolledOut")
            await daemon.says("Held", hold="approval")
            assert await probe(address, "/releases/staging") == 401
            await scene.command("block", tagged(new), f"--updater-namespace={scene.namespace}")
            await waits(daemon, "is blocked under policy staging at")
            await scene.command("unblock", tagged(new), f"--updater-namespace={scene.namespace}")
            await prod.ask("approve", "deploy/web")

            assert (await daemon.says("Updated"))["verified_by"].startswith("cosign key")


async def test_a_crash_in_staging_still_holds_production_after_staging_goes_back(scene):
    for name in ("staging", "prod"):
        await scene.running("Deployment", name, repository="web")
    new = scene.release("web", "1.1.0")
    staging = scene.policy(
        name="staging", select={"names": ["staging"]}, maintenance=closed(), rollout={"soak": "1s"}
    )
    scene.configure(staging, scene.policy(name="prod", rollout={"after": "staging", "approval": True}))
    scene.kubectl("set", "image", "deploy/staging", f"app={new}")
    await scene.settled("Deployment", "staging")
    daemon = scene.daemon()
    await daemon.says("Held", hold="approval")
    for pod in await scene.pods("Deployment", "staging"):
        if not pod.terminating:
            await scene.break_pod(pod.name)
    await waits(daemon, "failed under policy staging")
    await scene.ask("approve", "deploy/prod")

    scene.kubectl("rollout", "undo", "deploy/staging")
    await scene.ledger_says(
        lambda state: all(
            not each.soak or each.soak.digest != new.digest for each in state.entry.running.values()
        ),
        "staging",
    )
    assert "failed under policy staging" in await scene.command(
        "plan", "--config", scene.config, "--output=json"
    )
    assert not daemon.records("Updated")

    await scene.settled("Deployment", "staging")
    scene.kubectl("set", "image", "deploy/staging", f"app={new}")
    await daemon.says("Updated", name="prod")


@pytest.mark.parametrize(
    ("tag", "first", "is_withdrawn"),
    [
        ("1.0.0", None, True),
        ("2.0.0", None, False),
        ("1.0.0", "scale down", True),
        ("1.0.0", "bad tag", True),
    ],
)
async def test_a_pass_is_withdrawn_when_stagings_pipeline_goes_back(scene, tag, first, is_withdrawn):
    for name in ("staging", "prod"):
        old = await scene.running("Deployment", name, repository="web")
    new = scene.release("web", "1.1.0")
    scene.release("web", "2.0.0")
    staging = scene.policy(
        name="staging", select={"names": ["staging"]}, mode="notify", rollout={"soak": "1s"}
    )
    scene.configure(staging, scene.policy(name="prod", rollout={"after": "staging", "approval": True}))
    daemon = scene.daemon()
    scene.kubectl("set", "image", "deploy/staging", f"app={tagged(new)}")
    await daemon.says("Held", hold="approval")
    if first == "scale down":
        scene.kubectl("scale", "deploy/staging", "--replicas=0")
    elif first:
        scene.kubectl("set", "image", "deploy/staging", f"app={old.replace('1.0.0', '9.9.9')}")
    await scene.ledger_says(lambda state: not first or not state.entry.running["app"].soak, "staging")

    scene.kubectl("set", "image", "deploy/staging", f"app={old.replace('1.0.0', tag)}")

    await scene.ledger_says(lambda state: state.entry.running["app"].image.endswith(tag), "staging")
    if is_withdrawn:
        await waits(daemon, "was taken back under policy staging")
    await scene.ask("approve", "deploy/prod")
    if is_withdrawn:
        assert not daemon.records("Updated")
        scene.kubectl("scale", "deploy/staging", "--replicas=1")
        scene.kubectl("set", "image", "deploy/staging", f"app={tagged(new)}")
    assert (await daemon.says("Updated"))["image"] == str(new)
