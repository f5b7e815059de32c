import json

import pytest

from tests.support.scene import closed


async def explain(scene, name, *flags):
    output = await scene.ask("explain", f"deploy/{name}", "--config", scene.config, "-o", "json", *flags)
    [container] = json.loads(output)["containers"]
    return container


def answers(gates):
    return {each["gate"]: each["answer"] for each in gates}


@pytest.mark.story
async def test_it_shows_each_gate_and_what_follows_and_writes_nothing(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.release("web", "1.2.0", signed=False)
    scene.configure(minAge="1h", maintenance=closed(), rollout={"approval": True})
    before = await scene.versions()

    web = await explain(scene, "web")

    unsigned, signed = (answers(each["gates"]) for each in web["tags"])
    assert unsigned == {"signature": "hold"}
    assert (signed["signature"], signed["age"], signed["wave"]) == ("pass", "hold", "pass")
    assert answers(web["gates"])["maintenance"] == answers(web["gates"])["approval"] == "hold"
    assert web["next"][-1]["at"] == web["status"]["next_window"]
    assert "updater approve deployment/web" in web["next"][-1]["what"]
    assert await scene.versions() == before


async def test_it_names_the_selector_that_failed_and_sees_a_pause(scene):
    for name in ("web", "other"):
        await scene.running("Deployment", name)
    scene.release("web", "1.1.0")
    scene.configure(select={"names": ["web"]})
    await scene.command("pause", "--instance=updater", f"--updater-namespace={scene.namespace}")

    other, web = await explain(scene, "other"), await explain(scene, "web")

    assert (other["policy"], other["policies"][0]["reason"]) == (
        None,
        "select.names [web] doesn't match other",
    )
    assert (web["status"]["hold"], answers(web["gates"])["pause"]) == ("paused", "hold")
