"""People with rights in one namespace: their commands, their annotations, and the admission policy."""

import json

import pytest

from tests.cluster.test_chart import helm, install
from tests.support.scene import Scene, closed
from updater.kube.kinds import KINDS
from updater.model.errors import CheckError
from updater.sandbox.processes import until


def user(scene, name, *groups, resources="deployments,configmaps,replicasets"):
    """The environment of a user who has rights in the scene's namespace alone."""
    scene.kubectl("create", "role", name, "--verb=get,list,patch,create", f"--resource={resources}")
    scene.kubectl("create", "rolebinding", name, f"--role={name}", f"--user={name}")
    path = scene.box.cluster.write_kubeconfig(scene.directory / f"kubeconfig-{name}", scene.namespace)
    document = json.loads(path.read_text())
    document["users"][0]["user"] |= {"as": name, "as-groups": [*groups, "system:authenticated"]}
    path.write_text(json.dumps(document))
    return {"KUBECONFIG": str(path)}


@pytest.mark.story
async def test_a_team_uses_the_commands_and_sees_nothing_of_another_namespace(scene, box):
    async with Scene.open(box) as team, Scene.open(box) as other:
        old = await scene.running("Deployment", "secret-project", repository="web")
        await team.running("Deployment", "app")
        await other.deploy("Deployment", "secret-project", old)
        team.release("app", "1.1.0")
        scene.release("web", "1.1.0", fault="CrashLoopBackOff")
        top = {"namespaces": [team.namespace, other.namespace], "teamStatus": True}
        gated = scene.policy(name="gated", select={"names": ["app"]}, rollout={"approval": True})
        scene.configure(gated, scene.policy(), top=top)
        install(scene)
        daemon, jo = scene.daemon(), user(team, "jo")
        await daemon.says("RolledBack")
        await team.deploy("Deployment", "web", old)
        await daemon.says("Held", name="web", hold="failed")

        async def status():
            run = team.start("status", "-o", "json", **jo)
            rows = json.loads(run.log.read_text()) if await run.exit_status() == 0 else []
            return len(rows) == 2 and run.log.read_text()

        shown = await until(status)
        assert ("another namespace" in shown, "secret-project" in shown, other.namespace in shown) == (
            True,
            False,
            False,
        )
        assert "RolledOut" in await team.command("approve", "deploy/app", "--wait", **jo)
        assert "RolledBack" in await team.command("rollback", "deploy/app", "--wait", **jo)
        assert "jo" in await team.command("history", "deploy/app", **jo)
        await team.command("retry", "deploy/web", **jo)
        assert "ConfigMaps in namespace" in await team.command(
            "status", status=1, **user(team, "max", resources="deployments")
        )
        assert not [each for each in daemon.lines if "forbidden" in json.dumps(each)]
        for each in (team, other):
            await each.clear()


@pytest.mark.parametrize(
    ("where", "settings", "expected"),
    [
        ("annotations", {"allow": "patch"}, "1.0.1"),
        ("template", {"range": "~1.1"}, "1.1.0"),
        ("annotations", {"allow": "major"}, "1.2.0"),
        ("annotations", {"range.app": "1.0.1"}, "1.0.1"),
        ("annotations", {"range": "2.x"}, None),
        ("annotations", {"allow": "pacth"}, None),
        ("template", {"skip.app": "true"}, None),
        ("labels", {"skip": "true"}, None),
    ],
)
async def test_a_teams_own_keys_only_narrow_the_policy(scene, where, settings, expected):
    await scene.running("Deployment", "web", replicas=0)
    for version in ("1.0.1", "1.1.0", "1.2.0", "2.0.0"):
        scene.release("web", version, signed=False)
    keys = {f"image-updater/{key}": value for key, value in settings.items()}
    patch = (
        {"spec": {"template": {"metadata": {"annotations": keys}}}}
        if where == "template"
        else {"metadata": {where: keys}}
    )
    await scene.api.patch(KINDS["Deployment"].resource, scene.namespace, "web", patch)
    scene.configure(verify="unsigned")

    updated = (await scene.once()).records("Updated")

    assert [each["next_version"] for each in updated] == ([expected] if expected else [])


async def test_a_misspelt_key_gets_an_event_with_a_suggestion(scene):
    await scene.running("Deployment", "web", replicas=0)
    scene.kubectl("annotate", "deploy/web", "image-updater/alow=patch")
    scene.configure()

    await scene.once()

    assert "did you mean 'image-updater/allow'" in scene.kubectl("get", "events")


async def test_the_admission_policy_ties_a_request_to_its_user_and_lets_an_undo_through(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"approval": True}, maintenance=closed())
    policy = {"enabled": True, "approveGroups": ["leads"], "forceGroups": ["leads"]}
    config = json.loads(scene.config.read_text())
    text = helm(
        scene.directory,
        "template",
        "u",
        f"--namespace={scene.namespace}",
        "--show-only=templates/admission-policy.yaml",
        config=config,
        admissionPolicy=policy,
    )
    scene.kubectl("create", "--filename=-", stdin=text)
    lead, dev = user(scene, "lead", "leads"), user(scene, "dev")
    daemon = scene.daemon("--admission-policy")
    await scene.ledger_says(lambda state: state.entry.offered)

    def forge(*arguments):
        try:
            scene.kubectl("--as=dev", *arguments, "--dry-run=server")
        except CheckError as error:
            return "must name the user" in str(error)
        return False

    await until(lambda: forge("annotate", "deploy/web", 'image-updater/now={"id":"x","by":"lead"}'))
    await until(
        lambda: forge(
            "create", "configmap", "updater-controls", '--from-literal=pause={"id":"x","by":"lead"}'
        )
    )
    assert "may approve" in await scene.command("approve", "deploy/web", status=1, **dev)
    assert "may use --force" in await scene.command("now", "deploy/web", "--force", status=1, **dev)
    await scene.command("approve", "deploy/web", **lead)
    await scene.ledger_says(lambda state: state.entry.requests.approved)
    await scene.command("now", "deploy/web", "--force", "--wait", **lead)
    assert daemon.records("Updated", requested_by="lead")
    await scene.command("now", "deploy/web", **dev)
    await scene.command("pause", **dev)
    await daemon.says("Paused", requested_by="dev")

    scene.kubectl("--as=dev", "rollout", "undo", "deploy/web")
    assert '"by":"lead"' in (await scene.workload("Deployment", "web")).annotations["image-updater/now"]

    # An approval that is smuggled in with a new template is admitted as an undo, and the daemon ignores it.
    approval = json.loads(
        (await scene.workload("Deployment", "web")).annotations["image-updater/approve"]
    ) | {"id": "new"}
    patch = {
        "metadata": {"annotations": {"image-updater/approve": json.dumps(approval, separators=(",", ":"))}},
        "spec": {"template": {"metadata": {"annotations": {"changed": "yes"}}}},
    }
    scene.kubectl("--as=dev", "patch", "deploy/web", "--patch", json.dumps(patch))
    await until(lambda: "`updater approve` is ignored" in daemon.log.read_text())
    scene.kubectl("delete", "--filename=-", stdin=text)


async def test_status_counts_an_annotation_that_cannot_be_read_as_a_problem(scene):
    await scene.running("Deployment", "web")
    scene.kubectl("annotate", "deploy/web", "image-updater/allow=pach")
    scene.configure()
    await scene.once()

    shown = await scene.command("status", f"--updater-namespace={scene.namespace}")

    assert "1 problem" in shown
    assert "image-updater/allow" in shown
