"""Mocks of each cloud's identity services and of its registry's login, for the real SDKs to talk to."""

import base64
import contextlib
import json
import os
import re
import secrets
import time
from datetime import UTC, datetime, timedelta

from aiohttp import web

from tests.support.certificates import Authority
from tests.support.connection_guard import guard
from tests.support.proxy import proxy
from tests.support.registries import Site, encoded, refusal
from updater.config.schema import RegistryBlock
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry

SECRET = "s3cret"
"""Every token holds this, so a test can look for all of them at once."""
POD_TOKEN = f"{SECRET}-of-the-pod"
ROLE = "arn:aws:iam::123456789012:role/updater"
TENANT, CLIENT = "11111111-1111-1111-1111-111111111111", "22222222-2222-2222-2222-222222222222"

_ACCESS_KEY, _SESSION_TOKEN = "ASIAMOCK", f"{SECRET}-session"
_SDK_VARIABLES = re.compile(r"(?i)(aws|boto|azure|google|gce|gcloud|cloudsdk|no_gce)_.*|.*_proxy")


def _new_secret():
    return f"{SECRET}-{secrets.token_hex(8)}"


class MockCloud:
    """`identity` plays the cloud's own services, and `registry` is a hook in front of the real registry."""

    login = ""
    username = ""
    token_path = "/v2/token"
    has_tls = False

    def __init__(self):
        self.lifetime = 3600
        self.issued = []
        """The registry passwords, oldest first."""
        self.valid = set()
        self.used = []
        """The password behind each request that the registry let in."""
        self.has_permission = True
        self.fault = None
        """A hook that may answer in place of `identity`."""
        self._passwords_by_token = {}

    def issue(self, password=None):
        self.issued.append(password or _new_secret())
        self.valid.add(self.issued[-1])
        return self.issued[-1]

    def password_in(self, request):
        sent = request.headers.get("Authorization")
        return next((each for each in self.valid if sent == f"Basic {encoded(self.username, each)}"), None)

    async def serve(self, request):
        own = await self.fault(request) if self.fault else None
        return await self.identity(request) if own is None else own

    async def registry(self, request):
        if request.path == self.token_path:
            if not (password := self.password_in(request)):
                return refusal()
            self._passwords_by_token[token := _new_secret()] = password
            return web.json_response({"access_token": token, "expires_in": 43200})
        password = self._passwords_by_token.get(
            request.headers.get("Authorization", "").removeprefix("Bearer ")
        )
        if password not in self.valid:
            realm = f"{request.url.origin()}{self.token_path}"
            return refusal(challenge=f'Bearer realm="{realm}",service="{request.host}"')
        return self.admit(password)

    def admit(self, password):
        if not self.has_permission:
            return refusal(403)
        self.used.append(password)
        return None


class _Ecr(MockCloud):
    login, username = "aws", "AWS"

    def __init__(self):
        super().__init__()
        self.calls = []
        """The region, the service and the arguments of each GetAuthorizationToken."""

    def keys(self):
        expiry = (datetime.now(UTC) + timedelta(hours=1)).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {"AccessKeyId": _ACCESS_KEY, "SecretAccessKey": _new_secret(), "Expiration": expiry}

    async def identity(self, request):
        if not request.headers.get("X-Amz-Target", "").endswith(".GetAuthorizationToken"):
            return await self.credentials(request)
        signed = re.search(
            rf"Credential={_ACCESS_KEY}/\d+/([^/]+)/([^/]+)/", request.headers["Authorization"]
        )
        if not signed or request.headers.get("X-Amz-Security-Token") != _SESSION_TOKEN:
            return ecr_error("UnrecognizedClientException")
        self.calls.append((*signed.groups(), await request.json()))
        data = {"authorizationToken": encoded("AWS", self.issue()), "expiresAt": time.time() + self.lifetime}
        return web.json_response({"authorizationData": data if signed[2] == "ecr-public" else [data]})

    async def registry(self, request):
        if "Authorization" not in request.headers:
            return refusal(challenge=f'Basic realm="{request.url.origin()}/",service="ecr.amazonaws.com"')
        # ECR answers an expired token with 403, and no challenge.
        return self.admit(password) if (password := self.password_in(request)) else refusal(403)


def ecr_error(code):
    return web.json_response({"__type": code, "message": POD_TOKEN}, status=400)


def sts_error(code):
    error = f"<Error><Type>Sender</Type><Code>{code}</Code><Message>{POD_TOKEN}</Message></Error>"
    return web.Response(status=403, text=f"<ErrorResponse>{error}</ErrorResponse>")


def entra_error(code):
    body = {
        "error": "invalid_client",
        "error_description": f"AADSTS{code}: {POD_TOKEN}",
        "error_codes": [code],
    }
    return web.json_response(body, status=401)


class Irsa(_Ecr):
    def variables(self, _url, token_file):
        return {"AWS_REGION": "eu-north-1", "AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": token_file}

    async def credentials(self, request):
        form = await request.post()
        sent = [form.get(name) for name in ("Action", "RoleArn", "WebIdentityToken")]
        if sent != ["AssumeRoleWithWebIdentity", ROLE, POD_TOKEN]:
            return sts_error("AccessDenied")
        keys = self.keys() | {"SessionToken": _SESSION_TOKEN}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        result = f"<{sent[0]}Result><Credentials>{fields}</Credentials></{sent[0]}Result>"
        return web.Response(text=f"<{sent[0]}Response>{result}</{sent[0]}Response>")


class PodIdentity(_Ecr):
    def variables(self, url, token_file):
        return {
            "AWS_DEFAULT_REGION": "eu-north-1",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/v1/credentials",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token_file,
        }

    async def credentials(self, request):
        if (request.path, request.headers.get("Authorization")) != ("/v1/credentials", POD_TOKEN):
            return web.Response(status=400)
        return web.json_response(self.keys() | {"Token": _SESSION_TOKEN, "AccountId": "123456789012"})


class Gke(MockCloud):
    login, username = "gcp", "oauth2accesstoken"

    def variables(self, _url, _token_file):
        return {}

    async def identity(self, request):
        if request.headers.get("Metadata-Flavor") != "Google":
            return web.Response(status=403)
        match request.path.removeprefix("/computeMetadata/v1"):
            case "/":
                return web.Response(headers={"Metadata-Flavor": "Google"})
            case "/project/project-id":
                return web.Response(text="acme")
            case "/instance/service-accounts/default/":
                return web.json_response({"aliases": ["default"], "email": "acme.svc.id.goog", "scopes": []})
            case "/instance/service-accounts/default/token":
                return web.json_response({"access_token": self.issue(), "expires_in": self.lifetime})
        return web.Response(status=404)


class Aks(MockCloud):
    login, username = "azure", "00000000-0000-0000-0000-000000000000"
    token_path = "/oauth2/token"
    has_tls = True
    _entra_token = f"{SECRET}-of-entra"

    def variables(self, _url, token_file):
        return {
            "AZURE_CLIENT_ID": CLIENT,
            "AZURE_TENANT_ID": TENANT,
            "AZURE_FEDERATED_TOKEN_FILE": token_file,
        }

    async def identity(self, request):
        form = await request.post()
        if request.path != f"/{TENANT}/oauth2/v2.0/token":
            return entra_error(90002)
        if form["client_id"] != CLIENT:
            return entra_error(700016)
        if (form["client_assertion"], form["scope"]) != (
            POD_TOKEN,
            "https://containerregistry.azure.net/.default",
        ):
            return entra_error(700213)
        return web.json_response(
            {"token_type": "Bearer", "expires_in": 86399, "access_token": self._entra_token}
        )

    async def registry(self, request):
        if request.path != "/oauth2/exchange":
            return await super().registry(request)
        form = await request.post()
        sent = [form.get(name) for name in ("grant_type", "service", "tenant", "access_token")]
        if sent != ["access_token", request.host, TENANT, self._entra_token]:
            return refusal()
        claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + self.lifetime}).encode())
        return web.json_response(
            {"refresh_token": self.issue(f"e30.{claims.decode().rstrip('=')}.{_new_secret()}")}
        )


def port_of(server):
    return int(server.host.rpartition(":")[2])


def _point_sdks_at(services, directory, monkeypatch):
    """Every SDK's every endpoint is the mock or is turned off, whichever cloud the test is about."""
    for name in filter(_SDK_VARIABLES.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    nothing = str(directory / "nothing")
    variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": services.url,
        "AWS_CONFIG_FILE": nothing,
        "AWS_SHARED_CREDENTIALS_FILE": nothing,
        "BOTO_CONFIG": nothing,
        "GCE_METADATA_HOST": services.host,
        "GCE_METADATA_IP": services.host,
        "GCE_METADATA_MTLS_MODE": "none",
        "CLOUDSDK_CONFIG": nothing,
        "AZURE_AUTHORITY_HOST": services.url,
        "REQUESTS_CA_BUNDLE": str(directory / "ca.pem"),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    # google-auth reads this variable only when it is imported.
    monkeypatch.setattr("google.auth.compute_engine._metadata._GCE_METADATA_HOST", services.host)


@contextlib.asynccontextmanager
async def in_cloud(cloud, registry, directory, monkeypatch, **settings):
    """A `Site` whose client runs as in a pod of that cloud. Any connection to another server fails the test."""
    authority = Authority()
    (directory / "ca.pem").write_text(authority.pem)
    (directory / "pod-token").write_text(POD_TOKEN)
    async with (
        proxy("", cloud.serve, tls=authority.server(directory) if cloud.has_tls else None) as services,
        proxy(f"http://{registry.host}", cloud.registry) as front,
    ):
        site = Site(registry, front)
        site.cloud, site.services = cloud, services
        site.ports = {port_of(each) for each in (services, front, registry)}
        site.refused = guard(site.ports, monkeypatch.setattr)
        _point_sdks_at(services, directory, monkeypatch)
        for name, value in cloud.variables(services.url, str(directory / "pod-token")).items():
            monkeypatch.setenv(name, value)

        async def pull_secrets(workload):
            return site.secrets.get(workload.namespace, [])

        block = RegistryBlock(host=front.host, plainHttp=True, login=cloud.login, **settings)
        async with Registry({front.host: block.build()}, SingleFlightCache(), pull_secrets) as site.client:
            site.push("1.0.0")
            yield site
        assert site.refused == []
