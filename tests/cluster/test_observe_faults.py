"""Scripts that hang, signals, and an API server that goes away."""

import os
import signal

import pytest
from aiohttp import web

from tests.observe.support import is_alive, lines, observe, prints, put, remove, shell
from tests.support.proxy import api_proxy
from tests.support.scene import Scene
from updater.sandbox.processes import until
from updater.sandbox.sandbox import sandbox

ECHO = 'echo "$T $2 $3"'
TELL = ["cm", "-q", "--type-env-var=T", "-a={.data.v}", "-d=sh", "-d=-c", f"-d={ECHO}", "-d=sh", *shell(ECHO)]
CAUGHT_UP = {"Updated changed 2", "Deleted deleted 1", "Deleted reborn 1", "Added reborn 2", "Added new 2"}


def pids(run):
    return [int(word) for line in lines(run) for word in line.split()[1:]]


async def test_a_timeout_ends_the_whole_group_and_the_next_object_runs(scene):
    await put(scene, "a")
    await put(scene, "b")
    script = '[ $2 = b ] && exec echo next; trap "" TERM; sleep 600 & echo pids $$ $!; wait'

    run = observe(scene, "cm", "--once", "-q", "--timeout=1s", *shell(script))

    assert (await run.exit_status(), lines(run)[-1]) == (0, "next")
    assert run.errors.read_text() == 'error: command "sh" timed out after 1s\n'
    assert [is_alive(each) for each in pids(run)] == [False, False]


@pytest.mark.parametrize(
    ("number", "way", "runs"),
    [(signal.SIGTERM, "--workers=2", 2), (signal.SIGINT, "--pipe", 1), (signal.SIGHUP, "--bulk", 1)],
)
async def test_no_child_outlives_a_signal(scene, number, way, runs, request):
    # Under nohup, the command would inherit an ignored SIGHUP.
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, before))
    await put(scene, "a")
    await put(scene, "b")
    script = 'trap "echo bye; exit" TERM; sleep 600 & echo pids $$ $!; wait'
    run = observe(scene, "cm", "-q", way, *shell(script))
    await prints(run, "pids", times=runs)

    run.process.send_signal(number)

    assert await run.exit_status() == -number
    assert [is_alive(each) for each in pids(run)] == [False, False] * runs
    assert (lines(run).count("bye"), run.errors.read_text()) == (runs, "")


async def test_a_signal_also_ends_what_a_finished_script_left_behind(scene):
    await put(scene, "a")
    await put(scene, "b")
    script = "[ $2 = b ] && exec echo next; sleep 600 >/dev/null 2>&1 & echo pids $!"
    run = observe(scene, "cm", "-q", *shell(script))
    await prints(run, "next")

    os.kill(run.process.pid, signal.SIGTERM)

    assert await run.exit_status() == -signal.SIGTERM
    assert [is_alive(each) for each in pids(run)] == [False]


async def test_exit_after_lets_the_running_script_finish_and_starts_no_other(scene):
    await put(scene, "a")
    await put(scene, "b")
    gate = scene.directory / "gate"
    run = observe(
        scene, "cm", "-q", "--exit-after=2s", *shell(f"until [ -e {gate} ]; do sleep 0.02; done; echo $2")
    )

    await until(lambda: "Shutting down" in run.errors.read_text())
    gate.touch()

    assert (await run.exit_status(), lines(run)) == (0, ["a"])


async def populate(scene):
    for name in ("kept", "changed", "deleted", "reborn"):
        await put(scene, name, v="1")


async def change_everything(scene):
    await remove(scene, "deleted")
    await remove(scene, "reborn")
    for name in ("changed", "reborn", "new"):
        await put(scene, name, v="2")


async def assert_caught_up(run):
    for each in CAUGHT_UP:
        await prints(run, each)
    assert sorted(lines(run)[4:]) == sorted(CAUGHT_UP)
    assert lines(run).index("Deleted reborn 1") < lines(run).index("Added reborn 2")


async def test_nothing_is_lost_when_the_watch_expires(scene):
    await populate(scene)

    async def expire(request):
        if "watch" not in request.query:
            return None
        front.hook = None
        await change_everything(scene)
        return web.json_response({"message": "too old resource version"}, status=410)

    async with api_proxy(scene, expire) as front:
        await assert_caught_up(observe(scene, *TELL))


@pytest.mark.exclusive
async def test_nothing_is_lost_when_the_api_server_restarts():
    with sandbox(controllers=False) as box:
        async with Scene.open(box) as scene:
            await populate(scene)
            run = observe(scene, *TELL)
            await prints(run, "Sync", times=4)

            box.cluster.api_server.kill()
            await until(lambda: "trying again" in run.errors.read_text())
            # So that the changes come before it can be back.
            run.process.send_signal(signal.SIGSTOP)
            box.cluster.start_api_server()
            await change_everything(scene)
            run.process.send_signal(signal.SIGCONT)

            await assert_caught_up(run)


async def test_a_watch_that_is_refused_uses_up_the_errors(scene):
    async def refuse(request):
        return web.json_response({"message": "forbidden"}, status=403) if "watch" in request.query else None

    async with api_proxy(scene, refuse):
        said = await scene.command("observe", "cm", "--listen-addr=", "--maximum-errors=2", status=1)

    assert said.count("can't watch configmaps") == 2
