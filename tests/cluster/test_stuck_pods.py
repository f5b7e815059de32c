import pytest

from tests.support.proxy import channel
from tests.support.scene import closed, tagged
from updater.sandbox.processes import until


async def jam(scene, *, fixed_by_hand=True, **spec):
    """Three pods, of which the last crash-loops on a broken release. Gives their UIDs."""
    await scene.running("StatefulSet", "db", replicas=3, **spec)
    broken = scene.release("db", "1.1.0", signed=False, fault="CrashLoopBackOff")
    scene.kubectl("set", "image", "sts/db", f"app={tagged(broken)}")
    await until(lambda: has_fault(scene, "db-2"))
    fix = scene.release("db", "1.1.1")
    if fixed_by_hand:
        scene.kubectl("set", "image", "sts/db", f"app={fix}")
        await until(lambda: is_observed(scene))
    return await uids(scene)


async def uids(scene):
    return {pod.name: pod.uid for pod in await scene.pods("StatefulSet", "db")}


async def has_fault(scene, name):
    return any(pod.name == name and pod.fault for pod in await scene.pods("StatefulSet", "db"))


async def is_observed(scene):
    return (await scene.workload("StatefulSet", "db")).status.observed


@pytest.mark.story
async def test_one_run_patches_and_then_frees_the_stuck_pod_alone(scene):
    await jam(scene, fixed_by_hand=False)
    scene.configure()

    run = await scene.once()

    assert [(each["outcome"], each.get("pod")) for each in run.records()] == [
        ("Updated", None),
        ("PodDeleted", "db-2"),
    ]
    await scene.settled("StatefulSet", "db")


async def test_a_set_that_a_person_fixed_is_freed_too(scene):
    await jam(scene)
    scene.configure()

    run = await scene.once()

    assert {each["outcome"] for each in run.records()} == {"NoNewVersion", "PodDeleted"}
    await scene.settled("StatefulSet", "db")


async def test_no_pod_is_deleted_unless_maintenance_is_certainly_open(scene):
    before = await jam(scene)
    async with channel() as broken:
        unsure = {"triggers": [{"critical": {"url": broken.url, "onError": "open"}}]}
        for fields, flags, status in [
            ({"maintenance": closed()}, [], 0),
            ({"maintenance": unsure}, [], 0),
            ({"mode": "notify"}, [], 0),
            ({"source": {"channel": {"url": broken.url}}}, [], 1),
            ({}, ["--dry-run"], 0),
        ]:
            scene.configure(**fields)
            assert not (await scene.once(*flags, status=status)).records("PodDeleted")
    scene.kubectl("annotate", "sts/db", "image-updater/skip=true")
    await scene.once()

    assert await uids(scene) == before


@pytest.mark.parametrize(
    "strategy", ['{"type": "OnDelete", "rollingUpdate": null}', '{"rollingUpdate": {"partition": 3}}']
)
async def test_a_pod_that_would_not_come_back_on_the_new_revision_stays(scene, strategy):
    before = await jam(scene)
    scene.kubectl("patch", "sts/db", "--type=merge", "-p", f'{{"spec": {{"updateStrategy": {strategy}}}}}')
    await until(lambda: is_observed(scene))
    scene.configure()

    await scene.once()

    assert await uids(scene) == before


async def test_a_missing_rolling_update_block_gets_a_partition_first(scene):
    broken = scene.release("db", "1.0.0", signed=False, fault="CrashLoopBackOff")
    await scene.deploy(
        "StatefulSet", "db", tagged(broken), replicas=2, updateStrategy={"type": "RollingUpdate"}
    )
    await until(lambda: has_fault(scene, "db-0"))
    new = scene.release("db", "1.1.0")
    scene.configure()

    [record] = (await scene.once()).records("PodDeleted")

    assert "partition: 0" in record["reason"]
    await scene.settled("StatefulSet", "db")
    assert {pod.images for pod in await scene.pods("StatefulSet", "db")} == {frozenset([str(new)])}


async def test_a_pod_that_is_unhealthy_on_the_current_revision_is_not_deleted_again(scene):
    await jam(scene, fixed_by_hand=False)
    scene.release("db", "1.1.2", fault="CrashLoopBackOff")
    scene.configure(rollout={"rollback": False})
    assert (await scene.once()).records("PodDeleted")
    await until(lambda: has_fault(scene, "db-2"))
    before = await uids(scene)

    assert not (await scene.once()).records("PodDeleted")
    assert await uids(scene) == before
