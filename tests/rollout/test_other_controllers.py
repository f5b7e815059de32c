"""The verdict on a sequence of another controller's statuses."""

from dataclasses import replace

import pytest

from tests.rollout.test_machine import NEW, OLD, at, pod, restarted, rollout, waiting
from tests.support.custom_kinds import CACHE, kind_of, manifest
from updater.kube.controller_status import read_status, with_pods
from updater.ledger.changes import Change, ChartChange
from updater.model.workload import ChartRelease, Container, ControllerStatus, Status, Workload
from updater.rollout.health import judge
from updater.rollout.other_controllers import with_controller_baseline
from updater.rollout.step import Observation

KIND = kind_of(CACHE | {"images": {"app": "spec.image"}})
READY, FAILED, BUSY, PAUSED = ({"phase": each} for each in ("Ready", "Failed", "Busy", "Paused"))
OLD_POD = pod({"image": OLD})
THROTTLED = pod(waiting("ErrImagePull", "429 Too Many Requests"))
LATE = 3 * 86400


async def cache(image, status, pods):
    item = manifest(CACHE, "web", {"image": image}, namespace="shop") | {"status": status}
    return with_pods(KIND.read(item), await read_status(item, KIND), pods)


async def verdict(before, *after, **fields):
    """Each observation is a status and its pods. The last is repeated three days later."""
    workload = await cache(OLD, *before)
    member = with_controller_baseline(rollout().replace(key=workload.key), workload).replace(**fields)
    for second, (status, pods) in [*enumerate(after), (LATE, after[-1])]:
        workload = await cache(NEW, status, pods)
        seen = Observation(workload=workload, now=at(second), pods=pods)
        health = judge(with_controller_baseline(member, workload), seen)
        member = health.rollout
        if health.code or health.soaked:
            return health.code or "passed"
    return "waits"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ((READY, [OLD_POD]), [(READY, [pod()])], "passed"),
        ((READY, [OLD_POD]), [(READY, [])], "NoProgress"),
        ((READY, [OLD_POD]), [(READY | {"at": 2}, [])], "NoProgress"),
        ((READY, []), [(READY, [])], "NoProgress"),
        ((READY, []), [(READY | {"at": 2}, [])], "passed"),
        # A status that is behind for a moment doesn't end an earlier failure.
        ((FAILED, []), [(BUSY, []), (FAILED, [])], "NoProgress"),
        ((FAILED, []), [(PAUSED, []), (FAILED, [])], "ControllerFailed"),
        ((FAILED, []), [(FAILED | {"message": "new"}, [])], "ControllerFailed"),
        ((READY, [OLD_POD]), [(FAILED, [THROTTLED])], "NoProgress"),
        ((READY, [OLD_POD]), [(PAUSED, [THROTTLED]), (FAILED, [])], "NoProgress"),
        ((READY, [OLD_POD]), [(PAUSED, [THROTTLED]), (PAUSED, [pod()]), (FAILED, [])], "ControllerFailed"),
        ((READY, [OLD_POD]), [(FAILED, [pod(waiting("ContainerCreating"))])], "ControllerFailed"),
        ((READY, [OLD_POD]), [(FAILED, [pod(waiting("ErrImagePull", "not found"))])], "ControllerFailed"),
    ],
)
async def test_what_comes_of_it(before, after, expected):
    assert await verdict(before, *after) == expected


async def test_an_abort_days_after_a_stall_fails_the_release():
    stalled = {"phase": "done", "verdict": "stalled", "finished": at(-LATE)}

    assert await verdict((READY, [OLD_POD]), (FAILED, [pod()]), **stalled) == "ControllerFailed"


async def test_a_crash_is_seen_where_each_image_has_pods_of_its_own():
    changes = rollout().changes | {
        "db": Change(previous="db:1", image=f"db:2@sha256:{'b' * 64}", verified_by="")
    }

    assert await verdict((READY, []), (BUSY, [pod(restarted(5))]), changes=changes) == "Crashed"


def test_each_of_a_charts_canaries_has_its_own_earlier_failure():
    def release(image, **failures):
        said = {name: ControllerStatus(failure=each, failure_id=each) for name, each in failures.items()}
        owners = (
            Workload("Deployment", "shop", name, status=Status(controller=each))
            for name, each in said.items()
        )
        found = ChartRelease(workloads=tuple(owners))
        containers = (Container("app", image),)
        return Workload(
            "Application", "shop", "web", containers=containers, release=found, status=found.status
        )

    change = rollout().changes["app"].replace(chart=ChartChange())
    member = with_controller_baseline(rollout().replace(changes={"app": change}), release(OLD, a="1", b="2"))
    seen = Observation(workload=release(NEW, a="", b="2"), now=at(1))

    assert judge(member, seen).failure == ""
    assert judge(member, replace(seen, workload=release(NEW, a="3", b="2"))).failure == "3"
