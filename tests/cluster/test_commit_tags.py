"""The daemon on images that are tagged only by commit."""

import pytest

from tests.sources.test_newest import day
from tests.support.scene import tagged

NEWEST = {"registry": {"scheme": "newest", "pattern": r"(1\.0\.0|main)-[0-9a-f]{7}"}}


async def running(scene, name, tag):
    await scene.deploy("Deployment", name, tagged(scene.release(name, tag, signed=False, created=day(1))))
    await scene.settled("Deployment", name)


@pytest.mark.story
async def test_the_next_push_ends_a_skip_and_a_build_that_crashes_goes_back(scene):
    await running(scene, "web", "main-aaaaaaa")
    scene.release("web", "main-bbbbbbb", created=day(1))
    scene.configure(source=NEWEST)
    daemon = scene.daemon()
    await daemon.says("Skipped", reason_code="UnorderedBuilds")

    good = scene.release("web", "main-0000001", created=day(2))
    await daemon.says("RolledOut", image=str(good))
    scene.release("web", "main-ccccccc", created=day(3), fault="CrashLoopBackOff")

    await daemon.says("RolledBack", image=str(good))
    await daemon.says("Held", hold="failed")
    assert await scene.image("Deployment", "web") == str(good)


@pytest.mark.parametrize("prefix", ["main", "1.0.0"])
async def test_a_group_takes_the_newest_commit_that_all_have(scene, prefix):
    for name in ("web", "worker"):
        await running(scene, name, f"{prefix}-aaaaaaa")
        scene.kubectl("label", f"deployment/{name}", "part-of=shop")
        scene.release(name, f"{prefix}-bbbbbbb", created=day(2))
    # After its update, web is `Skipped` for this one, which must not keep worker waiting.
    scene.release("web", f"{prefix}-ddddddd")
    scene.release("worker", f"{prefix}-ccccccc", created=day(3))
    scene.configure(source=NEWEST, group={"by": "part-of", "order": ["web", "worker"]})
    daemon = scene.daemon()

    await daemon.says("RolledOut", name="worker")

    assert [(each["name"], each["next_version"]) for each in daemon.records("Updated")] == [
        ("web", f"{prefix}-bbbbbbb"),
        ("worker", f"{prefix}-bbbbbbb"),
    ]
