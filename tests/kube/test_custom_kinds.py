"""Reading custom resources and their statuses. The objects are written from the controllers' documentation."""

import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.custom_kinds import CACHE, HEALTHY, ROLLOUT, kind_of, manifest, template
from updater.kube.controller_status import read_status
from updater.kube.kinds import Kinds, shipped_kinds
from updater.kube.kinds.expressions import Answer, evaluate
from updater.kube.manifests import read_workloads
from updater.kube.pods import belongs_to, read_pod
from updater.model.workload import without_other_namespaces

CLONE_SET, KRUISE = "CloneSet.apps.kruise.io", "StatefulSet.apps.kruise.io"
KNATIVE, POSTGRES = "Service.serving.knative.dev", "Cluster.postgresql.cnpg.io"
PROMETHEUS, ALERTMANAGER = (f"{each}.monitoring.coreos.com" for each in ("Prometheus", "Alertmanager"))
SEEN, THREE = {"observedGeneration": 2}, {"replicas": 3}
DATABASE = {"image": "pg:2", "phase": "Cluster in healthy state", "instances": 3, "readyInstances": 3}


def conditions(generation=2, **states):
    return {
        "conditions": [
            {"type": name, "status": each, "observedGeneration": generation} for name, each in states.items()
        ]
    }


def rollout(**status):
    return HEALTHY | {"observedGeneration": "2"} | status


def counts(ready, **more):
    return SEEN | THREE | {"updatedReadyReplicas": ready, "updatedAvailableReplicas": ready} | more


@pytest.mark.parametrize(
    ("kind", "spec", "status", "expected"),
    [
        (ROLLOUT, {}, rollout(), "current"),
        (ROLLOUT, {}, rollout(observedGeneration="1"), "not yet"),
        (ROLLOUT, {}, rollout(observedGeneration=None), "not yet"),
        (ROLLOUT, {}, rollout(currentPodHash="b"), "not yet"),
        (ROLLOUT, {}, rollout(phase="Degraded"), "failed"),
        (ROLLOUT, {}, rollout(phase="Degraded", observedGeneration="1"), "not yet"),
        (ROLLOUT, {}, rollout(phase="Paused"), "paused"),
        (ROLLOUT, {}, rollout(phase="Progressing", canary={}), "not yet"),
        (ROLLOUT, {}, rollout(phase="Progressing", canary={"currentExperiment": "e"}), "paused"),
        (
            ROLLOUT,
            {},
            rollout(phase="Progressing", blueGreen={"postPromotionAnalysisRunStatus": {"status": "Running"}}),
            "paused",
        ),
        # A full promotion leaves this entry as it was.
        (ROLLOUT, {}, rollout(canary={"stepPluginStatuses": [{"phase": "Running"}]}), "current"),
        (
            ROLLOUT,
            {},
            rollout(blueGreen={"postPromotionAnalysisRunStatus": {"status": "Successful"}}),
            "current",
        ),
        (CLONE_SET, THREE, counts(3), "current"),
        (CLONE_SET, THREE, counts(2), "not yet"),
        (CLONE_SET, {"replicas": 4}, counts(3), "not yet"),
        (
            CLONE_SET,
            THREE | {"updateStrategy": {"partition": "60%"}},
            counts(1, expectedUpdatedReplicas=1),
            "paused",
        ),
        (
            CLONE_SET,
            THREE | {"updateStrategy": {"partition": 0}},
            counts(1, expectedUpdatedReplicas=3),
            "not yet",
        ),
        (KRUISE, THREE | {"updateStrategy": {"rollingUpdate": {"partition": 0}}}, counts(3), "current"),
        (KRUISE, THREE | {"updateStrategy": {"rollingUpdate": {"partition": 0}}}, counts(2), "not yet"),
        (KRUISE, THREE | {"updateStrategy": {"rollingUpdate": {"partition": 2}}}, counts(1), "paused"),
        (KRUISE, THREE | {"updateStrategy": {"type": "OnDelete"}}, counts(0), "paused"),
        (KNATIVE, {}, SEEN | conditions(Ready="True"), "current"),
        (KNATIVE, {}, SEEN | conditions(Ready="Unknown"), "not yet"),
        (KNATIVE, {}, SEEN | conditions(Ready="False", ConfigurationsReady="False"), "failed"),
        (KNATIVE, {}, SEEN | conditions(Ready="False", ConfigurationsReady="True"), "not yet"),
        ("ScaledJob.keda.sh", {}, conditions(Ready="True", Paused="False"), "current"),
        ("ScaledJob.keda.sh", {}, conditions(Ready="True", Paused="True"), "paused"),
        (POSTGRES, {"imageName": "pg:2"}, DATABASE, "current"),
        (POSTGRES, {"imageName": "pg:3"}, DATABASE, "not yet"),
        (POSTGRES, {"imageName": "pg:2"}, DATABASE | {"readyInstances": 2}, "not yet"),
        (POSTGRES, {"imageName": "pg:2"}, DATABASE | {"phase": "Waiting for user action"}, "paused"),
        (
            POSTGRES,
            {"imageName": "pg:2"},
            DATABASE | {"phase": "Upgrading Postgres major version"},
            "not yet",
        ),
        (PROMETHEUS, {}, conditions(Available="True", Reconciled="True"), "current"),
        (PROMETHEUS, {}, conditions(1, Available="True", Reconciled="True"), "not yet"),
        (PROMETHEUS, {}, conditions(Reconciled="True"), "not yet"),
        (ALERTMANAGER, {}, conditions(Available="Degraded", Reconciled="True"), "not yet"),
        (ALERTMANAGER, {}, conditions(Available="True", Reconciled="False"), "failed"),
        *((name, {}, status, "not yet") for name in shipped_kinds() for status in (None, {}, SEEN, "Ready")),
    ],
)
async def test_what_a_shipped_kinds_status_means(kind, spec, status, expected):
    said = await read_status(manifest(kind, "web", spec, generation=2) | {"status": status}, kind_of(kind))

    found = (
        "failed" if said.failure else "paused" if said.pause else "not yet" if said.unfinished else "current"
    )
    assert (found, "can't be evaluated" in said.unfinished) == (expected, False)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("status.absent != 'Failed'", False),
        ("!(status.absent == 'Failed')", False),
        ("spec.absent == 1", False),
        ("status.conditions[4].status == 'True'", False),
        ("status.absent == 1 || true", True),
        ("status.?absent.orValue(1) == 1", True),
        ("status.conditions.filter(e, e.type == 'Ready').all(e, e.status == 'True')", True),
        ("status.conditions.filter(e, e.type == 'Absent').all(e, e.status == 'False')", False),
        ("status.text", "it gives neither true nor false"),
        ("status.many.all(a, status.many.all(b, true))", "Iteration budget exceeded"),
        (
            "status.many.all(a, status.many != [] && !status.text.matches('(a|b)*c'))",
            "it takes more than the limit",
        ),
    ],
)
def test_an_expression_is_never_true_of_what_is_missing_and_always_ends(expression, expected):
    status = conditions(Ready="True") | {"many": list(range(9000)), "text": "ab" * 500_000}

    [answer] = evaluate([expression], {"metadata": {}, "status": status})

    assert (
        (answer.is_true, answer.error) == (expected, "")
        if isinstance(expected, bool)
        else answer.error.startswith(expected)
    )
    assert evaluate(["true"], {"metadata": {}}) == [Answer(is_true=True)]


KEYS = st.sampled_from(
    [
        "spec",
        "template",
        "containers",
        "name",
        "image",
        "version",
        "metadata",
        "labels",
        "volumes",
        "nodeSelector",
        "imagePullSecrets",
        "affinity",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
)


@given(st.sampled_from([CACHE, ROLLOUT]), VALUES, st.dictionaries(KEYS, VALUES, max_size=2))
def test_no_object_makes_reading_fail(declared, spec, more):
    whole = template("web", "web:1")
    for each in (spec, more | {"image": "web:1", "template": whole | {"spec": whole["spec"] | more}}):
        workload = kind_of(declared).read(manifest(declared, "web", each, namespace="shop"))
        assert all(isinstance(text, str) for container in workload.containers for text in container[:2])


@pytest.mark.parametrize(
    ("kind", "owner", "name", "is_its_own"),
    [
        (ROLLOUT, "ReplicaSet", "web-6d4f", True),
        (ROLLOUT, "ReplicaSet", "web-worker-5f", False),
        (ROLLOUT, "Job", "web-1", False),
        (CLONE_SET, "CloneSet", "web", True),
        (CLONE_SET, "CloneSet", "web-worker", False),
        (CLONE_SET, "StatefulSet", "other", False),
    ],
)
def test_a_neighbours_pod_with_the_same_labels_is_not_its_own(kind, owner, name, is_its_own):
    workload = kind_of(kind).read(
        manifest(kind, "web", {"template": template("web", "web:1")}, namespace="shop")
    )
    pod = {"metadata": {"ownerReferences": [{"kind": owner, "name": name, "controller": True}]}}

    assert belongs_to(pod, workload) == is_its_own


@pytest.mark.parametrize(
    ("state", "started", "restarts"),
    [
        ({"updateTimestamp": "2026-01-01T12:00:00Z", "lastContainerStatuses": {"app": {}}}, "11", 0),
        ({"updateTimestamp": "2026-01-01T12:00:00Z", "lastContainerStatuses": {"app": {}}}, "13", 4),
        ({"updateTimestamp": "2026-01-01T12:00:00Z", "lastContainerStatuses": {"side": {}}}, "11", 4),
        ({"updateTimestamp": 1, "lastContainerStatuses": {"app": {}}}, "11", 4),
        ([], "11", 4),
    ],
)
def test_the_exit_for_an_update_in_place_is_no_crash(state, started, restarts):
    metadata = {"name": "p", "uid": "u", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    end = {"terminated": {"exitCode": 143, "startedAt": f"2026-01-01T{started}:00:00Z"}}
    pod = template("web", "web:2") | {
        "metadata": metadata | {"annotations": {"apps.kruise.io/inplace-update-state": json.dumps(state)}},
        "status": {"containerStatuses": [{"name": "app", "restartCount": 4, "lastState": end}]},
    }

    [container] = read_pod(pod).containers

    assert (container.restarts, bool(container.crash)) == (restarts, bool(restarts))


def test_a_patch_tests_what_it_replaces():
    pod = {
        "initContainers": [{"name": "init", "image": "i:1"}],
        "containers": [{"name": "a", "image": "a:1"}, {"name": "b", "image": "b:1"}],
    }
    kind = kind_of(ROLLOUT)
    workload = kind.read(manifest(ROLLOUT, "web", {"template": {"spec": pod}}, namespace="shop"))

    assert kind.json_patch(workload, {"b": "b:2"}, "2") == [
        {"op": "test", "path": "/spec/template/spec/containers/1/image", "value": "b:1"},
        {"op": "replace", "path": "/spec/template/spec/containers/1/image", "value": "b:2"},
    ]


def test_manifests_keep_two_kinds_of_one_name_apart(tmp_path):
    spec = {"template": template("db", "db:1")}
    items = [
        manifest(KRUISE, "db", spec),
        manifest(KRUISE, "db", spec) | {"apiVersion": "apps/v1"},
        manifest(KNATIVE, "db", {"template": {"spec": {"containers": [{"image": "db:1"}]}}}),
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": {}},
        manifest(CACHE, "db", {"image": "db:1"}),
        manifest(ROLLOUT, "db", {"workloadRef": {"name": "db"}}),
    ]
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all(items))

    found = read_workloads([tmp_path], kinds=Kinds([kind_of(CACHE)]))

    assert [(each.kind, each.containers[0].name) for each in found] == [
        (KRUISE, "app"),
        ("StatefulSet", "app"),
        (KNATIVE, "user-container"),
        ("Cache.example.com", "cache"),
    ]


def test_a_team_reads_no_name_of_another_namespaces_custom_resource():
    text = without_other_namespaces(f"failed on {POSTGRES} bank/db and {ROLLOUT} shop/web", "shop")

    assert text == f"failed on a workload of another namespace and {ROLLOUT} shop/web"


def test_a_config_without_custom_kinds_loads_no_cel_and_no_shipped_kind():
    script = """
import sys, pathlib, updater.daemon.manager
from updater.config.load import load_config
from updater.kube.kinds import expressions, shipped_kinds
load_config(pathlib.Path("config/weekend.yaml")).scopes
print(expressions._process._child, shipped_kinds.cache_info().currsize, "cel_expr_python" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None 0 False\n"
