import json
import shlex

import pytest

from tests.support.command import on_a_terminal
from tests.support.fleet import CRASH, entry, held, rolling, store, updated, waiting_for_window
from tests.support.scene import closed, tagged


@pytest.fixture
def status(scene):
    return "status", f"--updater-namespace={scene.namespace}", f"--kubeconfig={scene.kubeconfig}"


@pytest.mark.parametrize("columns", [80, 120])
async def test_a_large_fleet_fits_on_a_screen_and_no_word_is_broken(scene, status, columns, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(scene.kubeconfig))
    fleet = [updated("db", "db", "failed", kind="StatefulSet"), rolling("api", "api")]
    fleet += [held(f"web-{n}", "web", "approval") for n in range(20)]
    fleet += [waiting_for_window(f"tenant-{n}", "agent") for n in range(100)]
    await store(scene, [*fleet, *(entry(f"idle-{n}") for n in range(200))])

    lines = on_a_terminal(columns, *status[:2])

    assert lines[0].startswith("322 workloads: 1 problem, 1 rolling, 120 waiting")
    assert lines[0].endswith("no daemon is running")
    assert [each for each in lines if each.isupper()] == ["PROBLEMS", "ROLLING OUT", "WAITING"]
    assert max(map(len, lines)) <= columns
    assert len(lines) < 35
    assert CRASH in " ".join(" ".join(lines).split())
    assert not [each for each in lines if "idle" in each]


async def test_all_and_policy_choose_the_rows_and_json_keeps_every_one(scene, status):
    await store(scene, [entry("idle", reason="\x1b[2J[bold]"), held("web", "web", "age", policy="slow")])

    everything = await scene.command(*status, "--all")
    one_policy = await scene.command(*status, "--all", "--policy=slow")

    assert "Deployment/idle  NoNewVersion  \\x1b[2J[bold]" in everything
    assert ("Deployment/web" in one_policy, "idle" in one_policy) == (True, False)
    assert "did you mean 'slow'" in await scene.command(*status, "--policy=slo")
    assert [each["name"] for each in json.loads(await scene.command(*status, "-o", "json"))] == [
        "idle",
        "web",
    ]


async def test_the_command_that_it_gives_takes_a_failed_release_back(scene, status):
    old = await scene.running("Deployment", "db")
    scene.release("db", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"rollback": False})
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.entry.offered and state.entry.offered["app"].hold == "failed")

    shown = await scene.command(*status)
    [command] = [each.removeprefix("    $ ") for each in shown.splitlines() if each.startswith("    $ ")]

    assert shown.startswith("1 workload: 1 problem; daemon running\n\nPROBLEMS\nFailed, not rolled back\n")
    assert "Failed, not rolled back" in await scene.command("plan", "--config", scene.config)
    await scene.command(*shlex.split(command)[1:])
    await daemon.says("RolledBack", image=old)


async def test_status_and_plan_show_both_digests_of_a_followed_tag(scene, status):
    old = scene.release("web", "main")
    await scene.deploy("Deployment", "web", old)
    await scene.deploy("CronJob", "report", tagged(old))
    new = scene.release("web", "main")
    scene.configure(select={"names": ["web"]}, source={"digest": {}}, maintenance=closed())
    await scene.once()

    plan = await scene.command("plan", "--config", scene.config)

    for shown in (plan, await scene.command(*status)):
        assert f"main@{old.digest[:19]} -> main@{new.digest[:19]}" in shown
    assert "1 workload not selected by any policy, such as CronJob" in plan
