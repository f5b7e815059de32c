"""What the chart lets the updater do to Argo CD's and Flux's objects."""

import json

import pytest
import yaml

from tests.cluster.test_chart import POLICY, helm, install, rules
from tests.support.applications import hook, operation
from tests.support.deployers import GIT_REPOSITORIES, KUSTOMIZATIONS
from updater.kube.api import JSON_PATCH, MERGE, Api, ApiError
from updater.kube.login import KubeconfigFlags, Login
from updater.model.errors import CheckError
from updater.sandbox.application import REFRESH_ANNOTATION
from updater.sandbox.argocd import APPLICATIONS, NAMESPACE
from updater.sandbox.processes import until

ARGO_CD, FLUX = "argoproj.io/v1alpha1/Application", "source.toolkit.fluxcd.io/v1/GitRepository"
POLICIES = "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy"
ALL = (ARGO_CD, FLUX, POLICIES)
TO_GIT = {"git": [{"name": "deploy"}], "policies": [POLICY | {"writeTo": {"git": {"paths": "apps"}}}]}
REQUESTED_AT = "reconcile.fluxcd.io/requestedAt"
TERMINATE = [
    {"op": "test", "path": "/status/operationState/phase", "value": "Running"},
    {"op": "replace", "path": "/status/operationState/phase", "value": "Terminating"},
]


def annotate(key, value):
    return {"metadata": {"annotations": {key: value}}}


def state(**fields):
    return {"status": {"operationState": fields}}


NEVER = [
    {"spec": {"project": "other", "path": "other"}},
    {"spec": None},
    {"operation": {"sync": {"revision": "other"}}},
    {"metadata": {"labels": {"a": "b"}}},
    {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}},
    {"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"}]}},
    annotate("other", "a"),
    annotate("kept", "changed"),
    annotate("kept", None),
]
NEVER_ON_AN_APPLICATION = [
    annotate(REFRESH_ANNOTATION, "hard"),
    annotate(REFRESH_ANNOTATION, "normal") | {"spec": {"project": "other"}},
    {"operation": None},
    {"status": None},
    {"status": {"sync": {"revision": "other"}}},
    {"status": {"operationState": None}},
    state(phase="Succeeded"),
    state(phase=None),
    state(phase="Terminating", message="other"),
    state(phase="Terminating", operation={"sync": {"revision": "other"}}),
]


@pytest.mark.parametrize(
    ("apis", "values", "granted"),
    [
        (ALL, {}, {"argocd": "argocd", "flux": "flux-system"}),
        (ALL, {"rbac": {"argocdNamespace": "cd", "fluxNamespace": ""}}, {"argocd": "cd"}),
        (ALL, {"rbac": {"argocdNamespace": ""}}, {"flux": "flux-system"}),
        (ALL, {"config": TO_GIT | {"argocd": {"kubeconfigFile": "hub"}}}, {"flux": "flux-system"}),
        (ALL, {"config": {"policies": [POLICY]}}, {}),
        ((ARGO_CD, POLICIES), {}, {"argocd": "argocd"}),
        (("argoproj.io/v1alpha1", "argoproj.io/v1alpha1/Rollout", POLICIES), {}, {}),
        ((ARGO_CD, FLUX), {}, {}),
    ],
)
def test_a_patch_is_granted_only_where_it_is_needed_and_can_be_confined(tmp_path, apis, values, granted):
    text = helm(tmp_path, "template", "u", f"--api-versions={','.join(apis)}", **{"config": TO_GIT} | values)
    objects = [each for each in yaml.safe_load_all(text) if each]

    def patches(item):
        return any(
            "patch" in each["verbs"] and each["apiGroups"][0].endswith(("argoproj.io", "fluxcd.io"))
            for each in rules([item])
        )

    roles = [each["metadata"] for each in objects if patches(each)]
    assert {each["name"].rpartition(":")[2]: each["namespace"] for each in roles} == granted
    for kind in ("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"):
        assert {each["metadata"]["name"].rpartition(".")[2] for each in objects if each["kind"] == kind} == {
            *granted,
            "requests",
            "controls",
        }


async def confined(scene, repo, resource, namespace, name, **rbac):
    """Installs the chart, and returns what sends a patch with its token and says whether the policy allowed it."""
    await scene.api.patch(resource, namespace, name, annotate("kept", "as it is"))
    repo.configure()
    install(scene, rbac=rbac)
    login = await Login.find(KubeconfigFlags(scene.kubeconfig))

    def is_in_force():
        flags = [
            f"--kubeconfig={scene.kubeconfig}",
            f"--namespace={namespace}",
            "--dry-run=server",
            "--type=merge",
        ]
        try:
            scene.kubectl("patch", f"{resource.plural}/{name}", *flags, f"--patch={json.dumps(NEVER[0])}")
        except CheckError as error:
            return "the image updater may" in str(error)
        return False

    async def allows(patch, resource=resource):
        async with Api(login) as api:
            try:
                await api.patch(
                    resource,
                    namespace,
                    name,
                    patch,
                    strategy=JSON_PATCH if isinstance(patch, list) else MERGE,
                )
            except ApiError as error:
                if "the image updater may" not in str(error):
                    raise
                return False
        return True

    await until(is_in_force, "the admission policy")
    return allows


async def stuck_in_a_hook(repo, **spec):
    repo.publish(
        {
            "apps/web.yaml": repo.workload("web", repo.old()),
            "apps/hook.yaml": hook("PreSync", "web:1", "NeverReady"),
        }
    )
    app = await repo.application("web", {"path": "apps"}, wait=False, **spec)
    if spec["syncPolicy"] is None:
        await app.sync_by_hand()
    await app.reaches(lambda item: "waiting for completion of hook" in operation(item).get("message", ""))
    return app


async def test_it_may_refresh_an_application_and_terminate_its_automated_sync_and_no_more(scene, repo):
    app = await stuck_in_a_hook(repo, syncPolicy={"automated": {}, "retry": {"limit": 0}})
    allows = await confined(scene, repo, APPLICATIONS, NAMESPACE, app.name)

    assert [each for each in NEVER + NEVER_ON_AN_APPLICATION if await allows(each)] == []
    assert await allows(annotate(REFRESH_ANNOTATION, "normal"))
    assert await allows(TERMINATE)

    await app.reaches(lambda item: operation(item)["phase"] == "Failed" and "operation" not in item)
    assert [each for each in ("Running", "Terminating") if await allows(state(phase=each))] == []


async def test_it_may_not_terminate_a_persons_sync(scene, repo):
    app = await stuck_in_a_hook(repo, syncPolicy=None)
    allows = await confined(scene, repo, APPLICATIONS, NAMESPACE, app.name)

    assert not await allows(TERMINATE)
    assert not await allows(state(phase="Terminating", operation={"initiatedBy": {"automated": True}}))
    assert operation(await app.get())["phase"] == "Running"


async def test_it_may_ask_flux_to_reconcile_and_no_more(scene, repo):
    await repo.plain(tool="flux")
    name = repo.deployer.name
    await scene.api.patch(KUSTOMIZATIONS, scene.namespace, name, annotate("kept", "as it is"))
    allows = await confined(
        scene, repo, GIT_REPOSITORIES, scene.namespace, name, fluxNamespace=scene.namespace
    )

    for resource in (GIT_REPOSITORIES, KUSTOMIZATIONS):
        for moment in ("2030-01-01T00:00:00Z", "2030-01-01T00:00:01Z"):
            assert await allows(annotate(REQUESTED_AT, moment), resource)
        assert [each for each in [*NEVER, annotate(REQUESTED_AT, None)] if await allows(each, resource)] == []


async def test_it_installs_without_the_grant_if_the_tools_namespace_is_missing(scene, repo):
    await repo.plain(tool="flux")
    repo.configure()

    install(scene, rbac={"fluxNamespace": "missing", "argocdNamespace": "missing"})

    assert scene.namespace not in scene.kubectl("get", "validatingadmissionpolicies", "--output=name")
