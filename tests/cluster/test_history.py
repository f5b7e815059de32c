import csv
import io
import json

import pytest


@pytest.mark.story
async def test_it_covers_the_fleet_with_pauses_and_a_deleted_workload(scene):
    here = f"--updater-namespace={scene.namespace}"
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout={"rollback": False})
    daemon = scene.daemon()
    assert (await daemon.says("RolloutFailed"))["unresolved"] == "not-rolled-back"
    scene.kubectl("delete", "deploy/web")
    await scene.command("pause", here, "--reason", "=1+1")
    await scene.command("resume", here)
    await daemon.says("Resumed")
    daemon.process.terminate()
    await daemon.exit_status()

    one = json.loads(await scene.ask("history", "deploy/web", "-o", "json"))
    fleet = list(csv.DictReader(io.StringIO(await scene.command("history", here, "--since=1h", "-o", "csv"))))

    assert (one[0]["outcome"], one[0]["digest"]) == ("Updated", new.digest)
    assert one[0]["verified_by"].startswith("cosign key")
    assert one[0]["deleted_at"] >= one[0]["timestamp"]
    assert len(fleet) == len(one) + 2
    assert [(each["outcome"], each["request_reason"]) for each in fleet if each["kind"] == "ConfigMap"] == [
        ("Paused", "'=1+1"),
        ("Resumed", ""),
    ]
    assert json.loads(await scene.command("status", here, "-o", "json")) == []
