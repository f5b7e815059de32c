"""UpdatePolicies as their teams see them: with kubectl, the commands, the chart's rights and Argo CD."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from deploy.render import CHART
from tests.cluster.test_chart import install, rendered
from tests.cluster.test_teams import user
from tests.support.proxy import api_proxy
from tests.support.scene import ALWAYS, closed
from tests.support.update_policies import CRD, OPEN, Team, manifest, parent
from updater.model.errors import CheckError
from updater.sandbox.definitions import as_list
from updater.sandbox.processes import environment, until
from updater.sandbox.programs import program


@pytest.fixture
def team(scene):
    return Team(scene)


@pytest.mark.story
async def test_a_team_refines_its_policy_and_reads_it_with_kubectl(scene, team):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "api", repository="web")
    patch, minor = scene.release("web", "1.0.1"), scene.release("web", "1.1.0")
    scene.configure(parent(scene, source={"registry": {"allow": "patch"}}))
    install(scene)
    daemon = scene.daemon()
    await daemon.says("MaintenanceNotTriggered", name="web", policy="teams", next_version=patch.tag)

    wanted = manifest(source={"registry": {"allow": "minor"}}, rollout={"approval": True}, **OPEN)
    scene.kubectl("apply", "--filename=-", stdin=json.dumps(wanted))

    scene.kubectl("wait", "--for=condition=Ready", "updatepolicy/web")
    await team.is_("Accepted", waiting=1)
    head, row = (each.split() for each in scene.kubectl("get", "updatepolicies").splitlines())
    assert head == ["NAME", "READY", "REASON", "WORKLOADS", "WAITING", "PROBLEMS", "NEXT", "WINDOW", "AGE"]
    assert row[:-1] == ["web", "True", "Accepted", "1", "1", "0", "open"]
    await team.change(rollout=None)
    await daemon.says("RolledOut", name="web", policy=team.name(), parent_policy="teams")
    assert (await scene.image("Deployment", "web"), await scene.image("Deployment", "api")) == (
        str(minor),
        old,
    )
    assert len(daemon.records(name="api")) == 1
    assert (await scene.get("Deployment", "web"))["metadata"]["annotations"][
        "kubernetes.io/change-cause"
    ].endswith(f"(policy {team.name()})")
    assert not [each for each in daemon.lines if each.get("level") in {"warning", "error"}]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"verify": [{"unsigned": {}}]}, 'unknown field "spec.verify"'),
        ({"select": {}}, "at least 1 properties"),
        ({"source": {"registry": {"allow": "all"}}}, "Unsupported value"),
        ({"source": {"registry": {}, "digest": {}}}, "exactly one of registry, static, digest"),
        ({"source": {"static": {"version": 1.1}}}, "must be of type string"),
        ({"minAge": "soon"}, "should match"),
        ({"minAge": 5}, "needs a unit"),
        ({"maintenance": {"triggers": [{"window": {"start": "02:00"}}]}}, "either start and end"),
        ({"maintenance": {"triggers": [{"window": {"start": "25:00", "end": "1:00"}}]}}, "should match"),
        ({"rollout": {"rollback": "never"}}, "Unsupported value"),
        ({"rollout": {"maxConcurrent": 0}}, "greater than or equal to 1"),
        ({"rollout": {"checks": [{"name": "a"}]}}, "exactly one of http, job"),
        ({"select": {"labels": {"a": {"b": "c"}}}}, "unknown field"),
        ({"rollout": {"after": ["a"]}}, "must be of type string"),
        ({"select": {"names": ["a"] * 51}}, "at most 50"),
    ],
)
def test_the_api_server_refuses_it(scene, team, spec, words):
    with pytest.raises(CheckError, match=words):
        scene.kubectl("create", "--filename=-", stdin=json.dumps(manifest(**spec)))


async def test_every_form_that_the_server_takes_is_read_and_explained(scene, team):
    forms = {
        "a": {
            "select": {"labels": "tier=web"},
            "minAge": 0,
            "rollout": {"rollback": True, "maxConcurrent": 2, "after": "b"},
        },
        "b": {
            "select": {"labels": {"tier": "web"}},
            "rollout": {"rollback": "auto", "maxConcurrent": "unlimited"},
        },
        "c": {"select": {"labels": ["tier=web"]}, "rollout": {"after": "teams"}},
    }
    scene.kubectl(
        "create", "--filename=-", stdin=as_list(*(manifest(name, **each) for name, each in forms.items()))
    )
    scene.configure(parent(scene))

    await scene.once()

    for name in forms:
        await team.is_("NoWorkloads", name)

    def explained():
        try:
            return scene.kubectl("explain", "updatepolicy.spec.rollout.soak")
        except CheckError:
            return ""

    assert "must stay healthy" in await until(explained)


async def test_plan_and_explain_read_them_from_files_and_from_the_cluster(scene, team):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(parent(scene))
    await team.create(**OPEN)
    await team.create("other")
    file = scene.directory / "all.json"
    file.write_text(scene.kubectl("get", "deployment/web", "-o", "json"))
    (scene.directory / "policy.json").write_text(json.dumps(manifest(**OPEN)))
    jo = user(
        scene, "jo", resources="deployments,statefulsets,daemonsets,cronjobs,serviceaccounts,updatepolicies"
    )

    for flags in ([], ["-f", file, "-f", scene.directory / "policy.json", "-n", scene.namespace]):
        (record,) = json.loads(await scene.command("plan", "--config", scene.config, "-o", "json", *flags))
        assert (record["outcome"], record["policy"]) == ("WouldUpdate", team.name())
    scene.configure(parent(scene, select={"namespaces": [scene.namespace]}), top={"namespaces": None})
    shown = json.loads(
        await scene.command("explain", "deploy/web", "--config", scene.config, "-o", "json", **jo)
    )
    assert {
        each["policy"]: (each["owns"], each["reason"]) for each in shown["containers"][0]["policies"]
    } == {
        "teams": (True, "is the first that selects it, and delegates"),
        team.name(): (True, "refines teams"),
        team.name("other"): (False, "select.names [other] doesn't match web"),
    }
    assert (await team.get())["status"] == {"observedGeneration": -1}


async def test_an_idle_daemon_writes_no_status_even_beside_another_install(scene, team):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    await team.create(maintenance=closed())
    other = scene.directory / "other.yaml"
    scene.configure(select={"names": ["nothing"]}, top={"instance": "other"}).rename(other)
    scene.configure(parent(scene))
    async with api_proxy(scene) as front:
        scene.start("run", "--config", other)
        await team.is_("NotDelegated")
        daemon = scene.daemon()
        await team.is_("Accepted", waiting=1, install=f"{scene.namespace}/updater")
        before = await team.get()
        await scene.ledger_says(lambda state: state.entry.offered)
        daemon.kill()
        front.seen.clear()
        await scene.daemon().says("MaintenanceNotTriggered")

        await until(lambda: sum("labelSelector" in each.query for each in front.seen) > 12, "some polls")

        assert [each.path for each in front.seen if each.path.endswith("/status")] == []
    assert before["status"]["nextWindow"] == daemon.records("MaintenanceNotTriggered")[0]["next_window"]


async def test_while_they_cannot_be_listed_no_delegated_workload_is_updated(scene, team):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "api", repository="web")
    await scene.running("Deployment", "own", repository="web")
    scene.release("web", "1.1.0")
    await team.create(maintenance=closed())
    scene.configure(scene.policy(select={"names": ["own"]}), parent(scene, maintenance=ALWAYS))
    is_down = True

    async def refuse(request):
        return (
            web.json_response({"message": "no"}, status=403)
            if is_down and "updatepolicies" in request.path
            else None
        )

    async with api_proxy(scene, refuse):
        daemon = scene.daemon()
        await daemon.says("RolledOut", name="own")
        assert "can't be read" in (await daemon.says("Held", name="api", hold="policy"))["reason"]

        is_down = False

        await daemon.says("RolledOut", name="api")
        await daemon.says("MaintenanceNotTriggered", name="web", policy=team.name())
    assert await scene.image("Deployment", "web") == old


@pytest.mark.exclusive
async def test_without_the_definition_it_works_as_before_and_takes_it_up_later(scene):
    scene.box.cluster.kubectl("delete", "--ignore-not-found", "--filename", str(CRD))
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    scene.configure(parent(scene, maintenance=ALWAYS))
    daemon = scene.daemon()
    await daemon.says("RolledOut", policy="teams")

    team = Team(scene)
    await team.create()

    await team.is_("Accepted")
    assert not [each for each in daemon.lines if each.get("level") in {"warning", "error"}]


def test_the_chart_has_roles_for_viewers_and_editors_but_not_for_the_status(tmp_path):
    def aggregated(**values):
        roles = (each for each in rendered(tmp_path, **values) if each["kind"] == "ClusterRole")
        return {
            label.rpartition("-")[2]: (each["rules"][0]["resources"], "patch" in each["rules"][0]["verbs"])
            for each in roles
            for label in each["metadata"]["labels"]
            if label.endswith(("to-view", "to-edit"))
        }

    assert aggregated() == {"view": (["updatepolicies"], False), "edit": (["updatepolicies"], True)}
    assert aggregated(config={"namespaces": ["a"]}) == aggregated(rbac={"aggregateRoles": False}) == {}


async def test_argo_cd_shows_its_health(scene, team, repo, argocd):
    repo.publish(
        {"apps/web.yaml": repo.workload("web", repo.old()), "apps/policy.yaml": yaml.safe_dump(manifest())}
    )
    app = await repo.application("web", {"path": "apps"})
    health = CHART.with_name("argocd-health.yaml")
    scene.box.cluster.kubectl("patch", "--namespace=argocd", "configmap/argocd-cm", f"--patch-file={health}")
    scene.configure(parent(scene))

    async def is_shown(wanted):
        async def shown():
            return (await app.refresh())["status"]["health"]["status"] == wanted

        await until(shown, wanted)

    await is_shown("Progressing")
    scene.daemon()
    await is_shown("Healthy")
    repo.push("apps/policy.yaml", yaml.safe_dump(manifest(rollout={"after": "nothing"})))
    await is_shown("Degraded")


async def test_kubectl_runs_it_as_a_plugin(scene):
    await scene.running("CronJob", "report")
    scene.configure()
    await scene.once()
    variables = environment(
        scene.directory, KUBECONFIG=str(scene.kubeconfig), PATH=str(Path(sys.executable).parent)
    )

    def kubectl(*arguments):
        command = [program("kubectl"), "updater", *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    assert "1 workload" in kubectl("status", f"--updater-namespace={scene.namespace}").stdout
    assert kubectl("status", "--help").stdout.startswith("Usage: kubectl updater status")
    assert (kubectl("approve").returncode, "completion" in kubectl("--help").stdout) == (2, False)


async def test_deeply_nested_metadata_on_one_object_fails_no_list(scene, team):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    await team.create(**OPEN)
    fields = json.dumps(
        {
            "manager": 'a"}[',
            "operation": "Update",
            "apiVersion": "apps/v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": "DEEP",
        }
    )
    patch = (
        '{"metadata": {"managedFields": ['
        + fields.replace('"DEEP"', '{"f:a":' * 3000 + "{}" + "}" * 3000)
        + "]}}"
    )
    for name in ("updatepolicy/web", "deployment/web"):
        scene.kubectl("patch", name, "--type=merge", "--patch", patch)
    scene.configure(parent(scene))

    await scene.daemon().says("RolledOut", policy=team.name())


async def test_losing_the_right_to_list_them_holds_the_workloads(scene, team):
    await scene.running("Deployment", "web")
    scene.configure(parent(scene, maintenance=ALWAYS))
    is_refused = asyncio.Event()

    async def refuse(request):
        if "updatepolicies" in request.path and ("watch" in request.query or is_refused.is_set()):
            await is_refused.wait()
            return web.json_response({"message": "no"}, status=403)
        return None

    async with api_proxy(scene, refuse):
        daemon = scene.daemon()
        await daemon.says("NoNewVersion")

        is_refused.set()

        await daemon.says("Held", hold="policy")
