import asyncio

from tests.support.in_process import components_of
from tests.support.proxy import never, proxy
from tests.support.scene import tagged
from updater.ledger.changes import Change
from updater.ledger.rollouts import Rollout
from updater.model.time import system_clock
from updater.sandbox.processes import until
from updater.targets.target import Write


def write_of(workload, previous, image):
    changes = {"app": Change(previous=previous, image=str(image), verified_by="key")}
    rollout = Rollout(
        key=workload.key,
        uid=workload.uid,
        policy="test",
        phase="starting",
        changes=changes,
        started=system_clock(),
    )
    return Write([rollout], {workload.key: workload}, "", {}, None, None)


async def test_a_dry_run_writes_nothing_and_stays_pending(scene):
    old = await scene.running("Deployment", "web", replicas=0)
    new = scene.release("web", "1.1.0", signed=False)
    scene.configure()

    async with components_of(scene, dry_run=True) as components:
        target, [workload] = (
            components.reconciler.rollouts.writes.targets.by_name["patch"],
            components.workloads,
        )

        assert (await target.apply(write_of(workload, old, new), None)).state == "unknown"
    assert await scene.image("Deployment", "web") == old


async def test_updates_that_wait_for_a_hanging_critical_endpoint_do_not_delay_a_rollback(scene):
    old, new = (
        tagged(scene.release("web", "1.0.0", signed=False)),
        scene.release("web", "1.1.0", signed=False),
    )
    await scene.deploy("Deployment", "failed", new, replicas=0)

    async with proxy("", lambda request: never()) as hanging:
        scene.configure(maintenance={"triggers": [{"critical": {"url": hanging.url}}]})
        async with components_of(scene) as components:
            writes, [workload] = components.reconciler.rollouts.writes, components.workloads
            target, write = writes.targets.by_name["patch"], write_of(workload, old, new)
            guard = writes.rechecker.guard(
                components.ledger.state_of(workload), *components.policies.in_order, ["app"], None
            )
            waiting = [asyncio.create_task(target.apply(write, guard)) for _ in range(40)]
            await until(lambda: hanging.seen)

            await target.revert(write)

            assert not any(each.done() for each in waiting)
            for each in waiting:
                each.cancel()
    assert await scene.image("Deployment", "failed") == old
