"""A failed cloud login says what is missing, and quotes no secret."""

import logging
import os
import sys

import pytest
from aiohttp import web
from pydantic import ValidationError

from tests.support.clouds import (
    POD_TOKEN,
    ROLE,
    SECRET,
    Aks,
    Gke,
    Irsa,
    PodIdentity,
    ecr_error,
    entra_error,
    port_of,
    sts_error,
)
from tests.support.proxy import hang_up, proxy
from tests.support.registries import always, auths, basic_login, client, only, write_docker_config
from updater.config.schema import RegistryBlock
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.registry.clouds.hosts import cloud_of
from updater.registry.errors import UnreadableError


@pytest.fixture
def failure(caplog):
    caplog.set_level(logging.INFO)

    async def of(site):
        with pytest.raises(CheckError) as raised:
            await site.tags()
        assert SECRET not in str(raised.value) + caplog.text
        return str(raised.value)

    return of


@pytest.mark.parametrize(
    ("cloud", "variable", "value", "advice"),
    [
        (
            Irsa,
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            None,
            "eks.amazonaws.com/role-arn, or give it an EKS Pod Identity",
        ),
        (Irsa, "AWS_WEB_IDENTITY_TOKEN_FILE", POD_TOKEN, "can't read the file"),
        (Irsa, "AWS_ROLE_ARN", None, "eks.amazonaws.com/role-arn"),
        (Irsa, "AWS_REGION", None, "no region"),
        (Irsa, "AWS_PROFILE", "other", "doesn't exist"),
        (PodIdentity, "AWS_CONTAINER_CREDENTIALS_FULL_URI", None, "Pod Identity association"),
        (PodIdentity, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", POD_TOKEN, "can't read the file"),
        (Gke, "GOOGLE_APPLICATION_CREDENTIALS", POD_TOKEN, "can't read the file"),
        (Gke, "GOOGLE_APPLICATION_CREDENTIALS", os.devnull, "holds no credentials"),
        (Aks, "AZURE_FEDERATED_TOKEN_FILE", None, "azure.workload.identity/use"),
        (Aks, "AZURE_FEDERATED_TOKEN_FILE", POD_TOKEN, "can't read the file"),
        (Aks, "AZURE_CLIENT_ID", "", "azure.workload.identity/client-id"),
        (Aks, "AZURE_CLIENT_ID", "other", "AADSTS700016"),
        (Aks, "AZURE_TENANT_ID", None, "azure.workload.identity/tenant-id"),
        (Aks, "AZURE_TENANT_ID", "other", "AADSTS90002"),
    ],
)
async def test_a_missing_or_wrong_variable_is_named(
    pod_in, failure, monkeypatch, cloud, variable, value, advice
):
    site = await pod_in(cloud)
    if value is None:
        monkeypatch.delenv(variable)
    else:
        monkeypatch.setenv(variable, value)

    message = await failure(site)

    assert message.startswith(f"`login: {cloud.login}` failed for {site.front.host}: ")
    assert variable in message
    assert advice in message


def _echo(status):
    return lambda _request: web.Response(status=status, text=POD_TOKEN)


@pytest.mark.parametrize(
    ("cloud", "path", "answer", "advice"),
    [
        (Irsa, "", lambda _: sts_error("AccessDenied"), f"{ROLE} must exist, and its trust policy"),
        (Irsa, "", lambda _: sts_error("InvalidIdentityToken"), "IAM needs an OIDC provider"),
        (Irsa, "", lambda _: sts_error(POD_TOKEN), "AWS answered an error"),
        (Irsa, "", _echo(200), "its SDK raised"),
        (
            Irsa,
            "",
            lambda request: ecr_error("AccessDeniedException") if "X-Amz-Target" in request.headers else None,
            f"{ROLE} needs ecr:GetAuthorizationToken",
        ),
        (PodIdentity, "/v1/credentials", _echo(400), "eks-pod-identity-agent"),
        (Gke, "/token", _echo(403), "roles/iam.workloadIdentityUser"),
        (Gke, "/token", _echo(200), "its SDK raised"),
        (Aks, "", lambda _: entra_error(700213), "AADSTS700213; the identity needs a federated credential"),
        (Aks, "", _echo(200), "Microsoft Entra ID answered an error"),
        (Aks, "", hang_up, "at AZURE_AUTHORITY_HOST, gave no usable answer"),
    ],
)
async def test_a_clouds_refusal_says_what_to_fix(pod_in, failure, cloud, path, answer, advice):
    site = await pod_in(cloud)

    async def fault(request):
        return answer(request)

    site.cloud.fault = only(path, fault)

    assert advice in await failure(site)


async def test_outside_google_cloud_the_error_names_workload_identity(pod_in, failure, monkeypatch):
    site = await pod_in(Gke)
    site.cloud.fault = always(404)
    # The test itself may run on a machine of Google's, which the SDK recognises by its hardware.
    monkeypatch.setattr("google.auth.compute_engine._metadata.detect_gce_residency_linux", lambda: False)

    assert "turn on Workload Identity Federation" in await failure(site)


@pytest.mark.parametrize(
    ("answer", "advice"),
    [
        (always(401, text=POD_TOKEN), "answered 401; the identity of `login: azure` needs the role AcrPull"),
        (always(text="{}"), "gave no token"),
        (always(text=POD_TOKEN), "broken or incomplete JSON"),
    ],
)
async def test_a_failed_exchange_at_acr(pod_in, failure, answer, advice):
    site = await pod_in(Aks)
    site.front.hook = lambda request: (answer if "exchange" in request.path else site.cloud.registry)(request)

    assert advice in await failure(site)


@pytest.mark.parametrize(
    ("cloud", "permission"),
    [(Irsa, "ecr:ListImages"), (Gke, "roles/artifactregistry.reader"), (Aks, "AcrPull")],
)
async def test_a_registrys_refusal_names_the_permission(pod_in, failure, cloud, permission):
    site = await pod_in(cloud)
    site.cloud.has_permission = False

    assert permission in await failure(site)


@pytest.mark.parametrize(
    ("cloud", "module"), [(Irsa, "botocore"), (Gke, "google.auth"), (Aks, "azure.identity")]
)
async def test_a_missing_extra_is_named(pod_in, failure, monkeypatch, cloud, module):
    site = await pod_in(cloud)
    monkeypatch.delitem(sys.modules, f"updater.registry.clouds.{cloud.login}", raising=False)
    monkeypatch.setitem(sys.modules, module, None)

    assert f"pip install '.[{cloud.login}]'" in await failure(site)


async def test_a_failed_login_is_not_repeated_at_once(pod_in, failure, monkeypatch):
    site = await pod_in(Aks)
    monkeypatch.setenv("AZURE_CLIENT_ID", "other")
    monkeypatch.setattr("updater.registry.clouds.identity.monotonic", lambda: 1)

    first = await failure(site)
    site.client.invalidate()

    assert await failure(site) == first
    assert len(site.services.seen) == 1


async def test_the_docker_config_serves_when_the_cloud_login_fails(pod_in, monkeypatch, tmp_path):
    site = await pod_in(Irsa)
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE")
    site.front.hook = basic_login
    write_docker_config(tmp_path / "docker", auths=auths(site.front.host))

    assert await site.resolve("2.0.0") is None
    assert await site.tags() == ["1.0.0"]


async def test_a_failed_login_is_an_outage_even_beside_a_refused_secret(pod_in, monkeypatch):
    site = await pod_in(Irsa)
    monkeypatch.delenv("AWS_WEB_IDENTITY_TOKEN_FILE")
    site.log_in_with("stale")

    with pytest.raises(CheckError, match="no AWS identity") as raised:
        await site.resolve()

    assert not isinstance(raised.value, UnreadableError)


@pytest.mark.parametrize(
    ("host", "cloud"),
    [
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", "aws"),
        ("123456789012.dkr.ecr-fips.us-gov-west-1.amazonaws.com", "aws"),
        ("123456789012.dkr.ecr.cn-north-1.amazonaws.com.cn", "aws"),
        ("europe-west1-docker.pkg.dev", "gcp"),
        ("gcr.io", "gcp"),
        ("eu.gcr.io:443", "gcp"),
        ("acme.azurecr.io", "azure"),
        ("acme.azurecr.io.example.com", None),
        ("notgcr.io", None),
        ("ghcr.io", None),
    ],
)
def test_which_hosts_are_a_clouds(host, cloud):
    assert cloud_of(host) == cloud


@pytest.mark.parametrize(("host", "hint"), [("acme.azurecr.io", True), ("registry.example.com", False)])
async def test_a_refusal_from_a_clouds_host_suggests_login(pod_in, monkeypatch, host, hint):
    site = await pod_in(Aks)
    # The name only ever goes to this proxy, which answers by itself.
    async with proxy("", always(401)) as stand_in, client(host) as registry:
        site.ports.add(port_of(stand_in))
        monkeypatch.setenv("HTTP_PROXY", stand_in.url)
        with pytest.raises(CheckError, match="answered 401") as raised:
            await (await registry.repository(ImageRef(f"{host}/web"))).tags()

    assert (f"add {{host: {host}, login: azure}} to `registries`" in str(raised.value)) is hint
    assert site.services.seen == []


@pytest.mark.parametrize(
    ("block", "problem"),
    [
        ({"host": "GCR.io", "login": "aws"}, "takes `login: gcp`"),
        ({"host": "gcr.io", "login": "google"}, "'aws', 'gcp' or 'azure'"),
        ({"host": "gcr.io", "login": "gcp", "namespaces": []}, "is empty"),
    ],
)
def test_a_login_that_cannot_be_meant_is_refused(block, problem):
    with pytest.raises(ValidationError, match=problem):
        RegistryBlock.model_validate(block)
