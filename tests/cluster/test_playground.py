import asyncio
import subprocess
from unittest.mock import Mock

import pytest

from updater.sandbox.playground import keep_running
from updater.sandbox.processes import until


@pytest.mark.story
async def test_a_second_shell_can_push_a_crashing_release_by_copying_the_printed_commands(scene):
    await scene.running("Deployment", "web")
    scene.configure(select={"names": ["web"]})
    daemon, output = scene.daemon(), Mock()
    kept = asyncio.create_task(keep_running(scene, daemon, output))
    await until(lambda: output.command.called)
    setup, *commands = (each.args[0] for each in output.command.call_args_list)
    [crash] = (each for each in commands if "--crash" in each)

    await asyncio.to_thread(subprocess.run, ["/bin/sh", "-c", f"{setup} && {crash}"], check=True)

    await until(lambda: any(each.args[0]["outcome"] == "RolledBack" for each in output.show.call_args_list))
    assert not daemon.records("ImageNotTrusted")
    kept.cancel()
    assert await kept is None
