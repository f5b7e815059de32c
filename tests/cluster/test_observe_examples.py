"""Each example runs by the command in its own heading."""

import os
import re
import shlex
from pathlib import Path

import pytest

from tests.observe.support import observe, prints, put
from updater.kube.resources import CONFIG_MAPS, SERVICES
from updater.sandbox.processes import until
from updater.sandbox.programs import program

EXAMPLES = Path(__file__).parents[2] / "config" / "observe"


def start(scene, name, *flags, **env):
    heading = "".join(re.findall(r"(?m)^#   (.*?)\\?$", (EXAMPLES / name).read_text()))
    words = shlex.split(heading.partition("updater observe")[2])
    split = words.index("--")
    words = [each.replace("./", f"{EXAMPLES}/") for each in (*words[:split], *flags, *words[split:])]
    path = os.pathsep.join([str(scene.directory), str(program("kubectl").parent), os.environ["PATH"]])
    return observe(scene, *words, PATH=path, **env)


async def service(scene, name, **labels):
    body = {"metadata": {"name": name, "labels": labels}, "spec": {"ports": [{"port": 80}]}}
    return await scene.api.create(SERVICES, scene.namespace, body)


@pytest.mark.story
async def test_every_service_gets_an_owner_and_keeps_its_own(scene):
    await service(scene, "mine", owner="ada")
    await service(scene, "stray")
    run = start(scene, "default-owner.sh")

    async def owners_are_set():
        items = await scene.api.items(SERVICES, scene.namespace)
        return [each["metadata"].get("labels") for each in items] == [{"owner": "ada"}, {"owner": "platform"}]

    await until(owners_are_set)
    scene.kubectl("label", "service", "stray", "owner-")
    await until(owners_are_set)
    assert "error" not in run.errors.read_text()


async def test_a_config_map_expires_without_an_event(scene):
    clock, date = scene.directory / "clock", scene.directory / "date"
    clock.write_text("100")
    date.write_text(f"#!/bin/sh\ncat {clock}\n")
    date.chmod(0o755)
    for name, expires in {"soon": "200", "later": "900", "odd": "never"}.items():
        await put(scene, name, {"expires": expires})
    run = start(scene, "expire.sh", "--resync-period=200ms")
    await prints(run, " soon ", times=2)
    assert len(await scene.api.items(CONFIG_MAPS, scene.namespace)) == 3

    clock.write_text("300")
    await prints(run, "deleted")

    assert [each["metadata"]["name"] for each in await scene.api.items(CONFIG_MAPS, scene.namespace)] == [
        "later",
        "odd",
    ]


async def test_the_inventory_loses_a_service_also_if_it_went_while_nothing_ran(scene):
    inventory = scene.directory / "inventory"
    inventory.mkdir()
    addresses = {
        name: (await service(scene, name))["spec"]["clusterIP"] for name in ("kept", "seen", "unseen")
    }

    def names():
        return {each.name for each in inventory.glob(f"{scene.namespace}/*")}

    run = start(scene, "inventory.sh", "--workers=4", INVENTORY=str(inventory))
    await until(lambda: names() == set(addresses))
    await scene.api.delete(SERVICES, scene.namespace, "seen", {})
    await until(lambda: names() == {"kept", "unseen"})
    run.kill()
    await scene.api.delete(SERVICES, scene.namespace, "unseen", {})

    assert await start(scene, "inventory.sh", "--once", INVENTORY=str(inventory)).exit_status() == 0
    assert names() == {"kept"}
    assert (inventory / scene.namespace / "kept").read_text() == f"{addresses['kept']}\n"
