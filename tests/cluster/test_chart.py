import json

import pytest
import yaml

from deploy.render import CHART, render
from tests.cluster.test_aliases import service
from tests.support.scene import Scene
from updater.config.schema import Config
from updater.model.errors import CheckError
from updater.sandbox.processes import environment, run, until
from updater.sandbox.programs import program

POLICY = {"name": "p", "select": {"names": "*"}, "source": {"digest": {}}, "verify": [{"unsigned": {}}]}


def helm(directory, *arguments, **values):
    (directory / "values.json").write_text(json.dumps(values))
    return run(
        [program("helm"), *arguments, CHART, "--values", directory / "values.json"], environment(directory)
    )


def rendered(directory, **values):
    return [each for each in yaml.safe_load_all(helm(directory, "template", "u", **values)) if each]


def rules(objects):
    return [rule for each in objects for rule in each.get("rules", ())]


def install(scene, **values):
    """From now on, the scene's commands have the chart's config and its service account's token."""
    config = json.loads(scene.config.read_text())
    target = [f"--kubeconfig={scene.box.cluster.kubeconfig}", f"--namespace={scene.namespace}"]
    helm(scene.directory, "upgrade", "--install", *target, "u", config=config, **values)
    scene.config.write_text(scene.kubectl("get", "configmap/u", "-o", r"jsonpath={.data.config\.yaml}"))
    token = scene.kubectl("create", "token", "u").strip()
    scene.box.cluster.write_kubeconfig(scene.kubeconfig, scene.namespace, token)


def test_the_chart_takes_every_key_of_the_config():
    schema = json.loads((CHART / "values.schema.json").read_text())

    assert (
        schema["properties"]["config"]["properties"].keys() == Config.model_json_schema()["properties"].keys()
    )


def test_the_plain_manifest_is_the_chart_rendered():
    assert CHART.with_name("install.yaml").read_text() == render(), "run `make manifests`"


@pytest.mark.parametrize(
    ("version", "values", "is_on"),
    [
        ("1.30.2-eks-1", {}, True),
        ("1.29.9", {}, False),
        ("1.34.0", {"admissionPolicy": {"enabled": False}}, False),
        ("1.34.0", {"config": {"namespaces": ["shop"]}}, False),
        (
            "1.34.0",
            {"config": {"namespaces": ["shop"]}, "admissionPolicy": {"approveGroups": ["leads"]}},
            True,
        ),
    ],
)
def test_a_cluster_wide_install_has_the_admission_policy(tmp_path, version, values, is_on):
    text = helm(tmp_path, "template", f"--kube-version={version}", "u", **values)

    assert ("kind: ValidatingAdmissionPolicy" in text, "--admission-policy" in text) == (is_on, is_on)


@pytest.mark.story
@pytest.mark.exclusive
async def test_it_installs_with_nothing_set_and_its_pods_are_restricted(scene):
    scene.box.cluster.kubectl(
        "label", "namespace", scene.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    target = [f"--kubeconfig={scene.box.cluster.kubeconfig}", f"--namespace={scene.namespace}"]

    helm(scene.directory, "install", *target, "u")

    assert (await scene.settled("Deployment", "u")).status.ready == 1
    scene.config.write_text(scene.kubectl("get", "configmap/u", "-o", r"jsonpath={.data.config\.yaml}"))
    assert "is valid" in await scene.command("check", "--config", scene.config)

    def is_forgery_refused():
        try:
            scene.kubectl(
                "annotate", "deploy/web", 'image-updater/now={"id":"x","by":"lead"}', "--dry-run=server"
            )
        except CheckError as error:
            return "must name the user" in str(error)
        return False

    await scene.deploy("Deployment", "web", "web:1")
    try:
        await until(is_forgery_refused)
    finally:
        # The policy covers the other tests' namespaces too.
        run([program("helm"), "uninstall", *target, "u"], environment(scene.directory))
    await until(lambda: not is_forgery_refused())


async def test_every_value_makes_objects_that_the_server_accepts(scene):
    values = {
        "files": {"cosign.pub": "line\nline\n"},
        "secretFiles": ["tokens"],
        "dockerConfigSecret": "login",
        "env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
        "envFrom": [{"secretRef": {"name": "chat"}}],
        "image": {"repository": "r.example/u", "tag": "1", "digest": f"sha256:{'a' * 64}"},
        "imagePullSecrets": [{"name": "login"}],
        "replicas": 2,
        "podDisruptionBudget": {"enabled": True},
        "rbac": {"secretNames": ["pull"]},
        "serviceAccount": {"annotations": {"a": "b"}},
        "monitoring": {"podMonitor": True, "alerts": True, "dashboard": True, "labels": {"release": "prom"}},
        "podAnnotations": {"a": "b"},
        "podLabels": {"a": "b"},
        "nodeSelector": {"a": "b"},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"nodeAffinity": {}},
        "priorityClassName": "high",
        "gitCacheSize": "2Gi",
        "podSecurityContext": {"runAsUser": 1000},
        "securityContext": {"runAsGroup": 1000},
        "service": {"enabled": True, "annotations": {"a": "b"}},
        "networkPolicy": {
            "enabled": True,
            "from": [{"podSelector": {}}],
            "metricsFrom": [{"podSelector": {}}],
        },
        "admissionPolicy": {"enabled": True, "approveGroups": ["leads"], "forceGroups": ["on-call"]},
        "config": {"server": {"hookTokenFile": "token"}, "git": [{"name": "deploy"}], "teamStatus": True},
    }
    assert values.keys() | {"resources"} == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    objects = rendered(scene.directory, **values)
    built_in = [each for each in objects if "coreos" not in each["apiVersion"]]

    scene.box.cluster.kubectl(
        "create", "--dry-run=server", "--validate=strict", "-f", "-", stdin=yaml.dump_all(built_in)
    )

    assert {"PodDisruptionBudget", "PodMonitor", "PrometheusRule"} < {each["kind"] for each in objects}


@pytest.mark.parametrize(
    "values",
    [
        {"replica": 2},
        {"config": {"polices": []}},
        {"config": {"policies": [POLICY | {"source": {"static": {"version": 1.10}}}]}},
        {"config": {"policies": [POLICY | {"verify": [{"cosign": {"annotations": {"v": 1.10}}}]}]}},
        {"config": {"policies": [{"name": "p"}]}},
    ],
)
def test_a_slip_in_the_values_is_refused(tmp_path, values):
    with pytest.raises(CheckError, match="schema"):
        rendered(tmp_path, **values)


@pytest.mark.parametrize("namespaces", [None, "shop", ["shop", "staging"]])
def test_it_is_granted_no_more_than_it_needs(tmp_path, namespaces):
    objects = rendered(tmp_path, config={"namespaces": namespaces} if namespaces else {})

    assert ("ClusterRole" in {each["kind"] for each in objects}) == (namespaces is None)
    assert {verb for rule in rules(objects) if "secrets" in rule["resources"] for verb in rule["verbs"]} == {
        "get"
    }
    assert any("nodes" in rule["resources"] for rule in rules(objects)) == (namespaces is None)
    assert "runAsUser" not in json.dumps(objects)
    assert not {"*", "services", "endpointslices"} & {
        word for rule in rules(objects) for words in rule.values() for word in words
    }


@pytest.mark.parametrize(
    ("write_to", "is_granted"),
    [
        (None, False),
        ({"git": {"paths": "apps"}}, True),
        ({"git": {}}, True),
        ({"git": None}, True),
        ("git", True),
    ],
)
def test_it_may_read_argo_cds_and_fluxs_objects_only_if_it_writes_to_git(tmp_path, write_to, is_granted):
    config = {"git": [{"name": "deploy"}], "policies": [POLICY | ({"writeTo": write_to} if write_to else {})]}

    assert (
        any("applications" in rule["resources"] for rule in rules(rendered(tmp_path, config=config)))
        == is_granted
    )


@pytest.mark.parametrize("tool", ["argo", "flux"])
async def test_its_token_is_enough_to_trace_a_workload_to_git(scene, repo, tool):
    await repo.plain(tool=tool)
    scene.release("web", "1.1.0")
    repo.configure()
    install(scene)

    await scene.daemon().says("Committed")


@pytest.mark.parametrize("cluster_wide", [True, False])
async def test_its_token_is_enough_for_an_update_a_pod_deletion_a_canary_and_a_rollback(scene, cluster_wide):
    await scene.running("Deployment", "web")
    old = await scene.running("StatefulSet", "db", replicas=2)
    scene.release("web", "1.1.0")
    scene.release("db", "1.1.0", fault="CrashLoopBackOff")
    top = {"instance": "night-shift"} | ({"namespaces": None} if cluster_wide else {})
    scene.configure(
        select={"namespaces": [scene.namespace]}, rollout={"canary": {}, "timeout": "4s"}, top=top
    )
    install(scene, admissionPolicy={"enabled": False})

    daemon = scene.daemon("--leader-elect")

    await daemon.says("RolledOut", name="web")
    await daemon.says("RolledBack", name="db")
    await daemon.says("PodDeleted", name="db")
    assert (await scene.settled("StatefulSet", "db")).image_of("app") == old
    await until(lambda: "PodDeleted" in scene.kubectl("get", "events"))
    assert not [each for each in daemon.lines if "forbidden" in json.dumps(each)]
    assert not daemon.records(name="u")


async def test_it_may_write_each_part_of_its_ledger(scene):
    scene.configure()
    install(scene)
    ledger = await scene.ledger()
    role = json.loads(scene.kubectl("get", f"role/{scene.namespace}:u:state", "-o", "json"))

    assert role["rules"][1]["resourceNames"] == [
        each.name for each in ledger.workloads.shards + ledger.releases.shards
    ]


@pytest.mark.story
async def test_its_token_is_enough_to_switch_an_alias(scene):
    for name in ("blue", "green"):
        await scene.running("Deployment", name, repository="web")
    await service(scene, "blue")
    scene.configure(
        top={"policies": [], "aliases": {"namespace": scene.namespace, "name": "ui", "follow": "flink-app"}}
    )
    install(scene)
    daemon = scene.daemon()
    await daemon.says("AliasSwitched")

    assert ":workloads" not in scene.kubectl("get", "roles")

    await service(scene, "green")

    await daemon.says("AliasSwitched", reason="it follows Service green, in place of blue")


async def test_a_missing_permission_is_named(scene):
    await scene.deploy(
        "Deployment", "web", f"{scene.box.registry.host}/web:1", pod={"imagePullSecrets": [{"name": "pull"}]}
    )
    scene.configure()
    install(scene, rbac={"secretNames": ["other"]})

    [record] = (await scene.once(status=1)).records("CheckFailed")

    assert record["reason"].startswith(f"can't get secrets in namespace {scene.namespace}")


async def test_a_namespace_that_leaves_the_config_with_our_rights_is_forgotten(scene):
    async with Scene.open(scene.box) as other:
        await other.running("Deployment", "web")
        scene.configure(top={"namespaces": [scene.namespace, other.namespace]})
        install(scene)
        assert (await scene.once()).records(name="web")

        scene.configure()
        install(scene)
        run = await scene.once()

    assert {each["level"] for each in run.lines} == {"info"}
    assert not list((await scene.ledger()).workloads)
