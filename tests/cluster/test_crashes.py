"""Kills the daemon after each of its writes in turn. Every story must reach the same end."""

import re

import pytest

from tests.support.proxy import api_proxy, hang_up
from updater.sandbox.processes import until

STORIES = {
    "update": ({}, None),
    "canary": ({"canary": {}}, None),
    "rollback": ({"timeout": "2s"}, "CrashLoopBackOff"),
    "failed canary": ({"canary": {}, "timeout": "2s"}, "CrashLoopBackOff"),
}


async def kill_after_each_write(scene, is_the_end):
    survived = set()

    async def kill_once_it_has_landed(request):
        """A restart repeats some writes, such as an intent that led to nothing. Those pass the second time."""
        if request.method == "GET" or request.path.endswith("/events"):
            return None
        write = (request.method, request.path, meaning(await request.text()))
        if write in survived:
            return None
        survived.add(write)
        await front.fetch(request)
        scene.runs[-1].kill()
        return hang_up(request)

    async def has_ended():
        if not scene.runs or scene.runs[-1].process.poll() is not None:
            scene.daemon()
        state = next(iter((await scene.ledger()).states()), None)
        decision = state and not state.rollout and state.entry.offered.get("app")
        return decision and is_the_end(decision)

    async with api_proxy(scene, kill_once_it_has_landed) as front:
        await until(has_ended, "the end of the story", seconds=240)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
@pytest.mark.parametrize("story", STORIES)
async def test_a_kill_after_every_write_changes_no_ending(scene, kind, story):
    rollout, fault = STORIES[story]
    old = await scene.running(kind, "web", replicas=2)
    spec, new = (await scene.get(kind, "web"))["spec"], scene.release("web", "1.1.0", fault=fault)
    scene.configure(rollout=rollout)

    await kill_after_each_write(
        scene, lambda offered: offered.hold == "failed" if fault else offered.current_version == "1.1.0"
    )

    await scene.settled(kind, "web")
    spec["template"]["spec"]["containers"][0]["image"] = old if fault else str(new)
    assert (await scene.get(kind, "web"))["spec"] == spec
    assert await scene.names(kind) == ["web"]
    assert len(scene.runs) > 3
    told = {each["outcome"] for run in scene.runs for each in run.records()}
    assert told >= ({"RolloutFailed", "RolledBack"} if fault else {"Updated", "RolledOut"})
    assert ("PodDeleted" in told) == bool(fault and kind == "StatefulSet")
    assert not next(iter((await scene.ledger()).workloads)).holds.reverted


def meaning(body):
    """Without what differs from one try to the next."""
    return re.sub(r"[-\d:.T]+Z|\"resourceVersion\":\"\d+\"|\\\"clock\\\":\[.*?\]", "", body)
