"""`job` and `http` checks on a canary and a rollout."""

import pytest
from aiohttp import web

from tests.support.jobs import CRASH, RUNS_ON, finish, jobs, set_fault, status, story
from tests.support.proxy import proxy
from updater.sandbox.processes import free_port

SMOKE = {"name": "smoke", "job": {"cronJob": "{name}-smoke"}}
RAN = ["JobStarted smoke", "JobSucceeded smoke"]
FAILED = ["JobStarted smoke", "JobFailed smoke"]


async def start(scene, *checks, fault="None", **rollout):
    old = await scene.running("Deployment", "web", replicas=2)
    await scene.job_template("web-smoke", old, fault=fault, message="checkout answered 500")
    scene.release("web", "1.1.0")
    scene.configure(select={"kinds": ["Deployment"]}, rollout={"checks": list(checks)} | rollout)
    return old, scene.daemon()


async def test_a_job_runs_once_for_the_canary_and_once_for_the_rollout(scene):
    _, daemon = await start(scene, SMOKE | {"every": "1s"}, fault=RUNS_ON, canary={}, soak="4s")
    started = await daemon.says("JobStarted")
    await status(scene, f"Job {started['job']} of check smoke is running")
    set_fault(scene, "web-smoke", "None")

    await finish(scene, started)

    await daemon.says("RolledOut")
    assert story(daemon) == ["CanaryStarted", *RAN, "Updated", *RAN, "RolledOut"]
    assert len(await jobs(scene)) == 2


@pytest.mark.parametrize(("check", "runs"), [({}, 1), ({"failures": 2, "every": "1s"}, 2)])
async def test_a_job_that_fails_takes_the_release_back(scene, check, runs):
    old, daemon = await start(scene, SMOKE | check, fault=CRASH)

    await daemon.says("RolledBack")

    assert story(daemon) == ["Updated", *FAILED * runs, "RolloutFailed", "RolledBack"]
    assert "(exit code 1): checkout answered 500" in daemon.records("RolloutFailed")[0]["reason"]
    assert await scene.image("Deployment", "web") == old


async def test_a_job_that_cannot_be_scheduled_is_a_stall_and_is_tried_again(scene):
    check = {"name": "smoke", "job": {"cronJob": "web-smoke", "timeout": "3s"}, "every": "1s"}
    _, daemon = await start(scene, check, fault="Unschedulable")

    assert "Insufficient memory" in (await daemon.says("RolloutStalled"))["reason"]

    set_fault(scene, "web-smoke", "None")
    await daemon.says("RolledOut")
    assert not daemon.records("RolloutFailed") + daemon.records("JobFailed")


@pytest.mark.parametrize(("optional", "outcome"), [(True, "RolledOut"), (False, "CheckFailed")])
async def test_a_missing_cron_job(scene, optional, outcome):
    _, daemon = await start(scene, {"name": "smoke", "job": {"cronJob": "absent", "optional": optional}})

    await daemon.says(outcome)

    assert story(daemon) == ["Updated", "RolledOut"] * optional


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ([200], ["CanaryStarted", "Updated", "RolledOut"]),
        ([503, 200], ["CanaryStarted", "Updated", "RolledOut"]),
        ([503], ["CanaryStarted", "RolloutFailed", "RolledBack"]),
    ],
)
async def test_a_request_judges_the_canary_and_the_rollout(scene, answers, expected):
    paths = []

    async def answer(request):
        paths.append(request.path)
        return web.Response(status=answers[min(len(paths), len(answers)) - 1])

    async with proxy("", answer) as server:
        check = {"name": "home", "http": {"url": server.url + "/{namespace}/{name}"}, "every": "1s"}
        _, daemon = await start(scene, check, canary={})
        await daemon.says(expected[-1])

    assert story(daemon) == expected
    assert set(paths) == {f"/{scene.namespace}/web"}
    assert len(paths) >= 2


@pytest.mark.parametrize(("no_data", "outcome"), [("wait", "RolloutStalled"), ("fail", "RolloutFailed")])
async def test_no_answer_counts_as_no_data(scene, no_data, outcome):
    http = {"url": f"http://127.0.0.1:{free_port()}/"}
    _, daemon = await start(
        scene, {"name": "home", "http": http, "every": "1s", "noData": no_data}, timeout="4s"
    )

    assert "connection refused" in (await daemon.says(outcome))["reason"]
