import json
import shlex


async def test_the_explain_command_from_status_runs_as_it_is_printed(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0", signed=False)
    scene.configure()
    await scene.once(status=1)

    shown = await scene.command("status", f"--updater-namespace={scene.namespace}")
    [command] = [shlex.split(each)[2:] for each in shown.splitlines() if each.startswith("    $ ")]

    assert "ImageNotTrusted" in await scene.command(*command, UPDATER_CONFIG=str(scene.config))
    assert "add --config FILE, or set UPDATER_CONFIG" in await scene.command(*command, status=2)


async def test_the_next_step_ends_the_pause_that_holds_it_in_the_same_cluster(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure()
    await scene.command(
        "pause", "--instance=updater", f"--updater-namespace={scene.namespace}", "--policy=test"
    )

    shown = await scene.ask(
        "explain", "deploy/web", "--config", scene.config, "-o", "json", "--kubeconfig", scene.kubeconfig
    )

    [step] = json.loads(shown)["containers"][0]["next"]
    flags = f"--kubeconfig {scene.kubeconfig} --updater-namespace {scene.namespace}"
    assert f"`updater resume --policy test {flags}`" in step["what"]
