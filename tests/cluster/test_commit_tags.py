"""The daemon on images that are tagged only by commit."""

import pytest

from tests.sources.test_newest import day
from tests.support.scene import closed, tagged
from updater.model.image import ImageRef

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


@pytest.mark.parametrize("worker", ["same digest", "same date"])
async def test_a_group_goes_on_when_the_build_cache_left_a_member_as_it_was(scene, worker):
    for name in ("api", "web"):
        await running(scene, name, "main-aaaaaaa")
        scene.kubectl("label", f"deployment/{name}", "part-of=shop")
    scene.box.signer.sign(old := ImageRef.parse(await pinned(scene, "api")))
    for number, tag in enumerate(("main-bbbbbbb", "main-0000001"), 2):
        scene.release("web", tag, created=day(number))
        if worker == "same digest":
            scene.box.registry.tag(old, tag)
        else:
            scene.release("api", tag, created=day(1))
    scene.configure(source=NEWEST, group={"by": "part-of", "order": ["api", "web"]})
    daemon = scene.daemon()
    await daemon.says("RolledOut", name="web")

    # A newer commit that only one has must not send the group back and forth between the equal ones.
    scene.release("web", "main-ccccccc", created=day(9))
    await daemon.says("Held", name="web", next_version="main-ccccccc")
    updates = daemon.records("Updated")

    assert [(each["name"], each["next_version"]) for each in updates] == [
        ("api", "main-0000001"),
        ("web", "main-0000001"),
    ]


async def test_members_on_different_commits_stay_there_if_no_date_says_which_is_later(scene):
    for name, tag, other in (
        ("api", "main-aaaaaaa", "main-ccccccc"),
        ("web", "main-ccccccc", "main-aaaaaaa"),
    ):
        await running(scene, name, tag)
        scene.kubectl("label", f"deployment/{name}", "part-of=shop")
        scene.release(name, other, created=day(1))
    scene.configure(source=NEWEST, group={"by": "part-of"})

    records = (await scene.once()).records()

    assert [(each["outcome"], "runs different versions" in each["reason"]) for each in records] == [
        ("Skipped", True)
    ] * 2


async def test_a_later_step_without_a_date_of_its_own_follows_after_a_pause(scene):
    for name in ("api", "web"):
        await running(scene, name, "main-aaaaaaa")
        scene.kubectl("label", f"deployment/{name}", "part-of=shop")
    scene.release("api", "main-bbbbbbb", created=day(1))
    scene.release("web", "main-bbbbbbb", created=day(2))
    settings = {"source": NEWEST, "group": {"by": "part-of", "order": ["web", "api"]}}
    scene.configure(**settings)
    assert [each["name"] for each in (await scene.once()).records("Updated")] == ["web"]
    scene.configure(**settings, maintenance=closed())
    await scene.settled("Deployment", "web")
    assert (await scene.once()).records("RolledOut", name="web")
    scene.configure(**settings)

    assert (await scene.once()).records("Updated", name="api", next_version="main-bbbbbbb")


async def test_one_image_under_several_commits_does_not_choose_the_groups_commit(scene):
    for name in ("api", "web"):
        await running(scene, name, "main-aaaaaaa")
        scene.kubectl("label", f"deployment/{name}", "part-of=shop")
    api = scene.release("api", None, created=day(2))
    for number, tag in enumerate(("main-bbbbbbb", "main-ccccccc", "main-ddddddd"), 2):
        scene.box.registry.tag(api, tag)
        scene.release("web", tag, created=day(number))
    scene.configure(source=NEWEST, group={"by": "part-of"})

    assert [each["next_version"] for each in (await scene.once()).records("Updated")] == ["main-ddddddd"] * 2


async def pinned(scene, name):
    image = ImageRef.parse(await scene.image("Deployment", name))
    return f"{image}@{scene.box.registry.digests[image.path, image.tag]}"


async def test_a_pipeline_that_deploys_an_earlier_commit_is_warned_of(scene):
    await running(scene, "web", "main-aaaaaaa")
    earlier = scene.release("web", "main-bbbbbbb", created=day(2))
    scene.configure(source=NEWEST)
    daemon = scene.daemon()
    for number, tag in enumerate(("main-bbbbbbb", "main-ccccccc", "main-ddddddd"), 2):
        if tag != earlier.tag:
            scene.release("web", tag, created=day(number))
        await daemon.says("RolledOut", next_version=tag)

    scene.kubectl("set", "image", "deployment/web", f"app={tagged(earlier)}", "--field-manager=helm")

    assert (await daemon.says("Held", redeployed_by="helm"))["previous_image"] == tagged(earlier)
