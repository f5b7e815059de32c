"""The real SDKs log in to mocks, and their tokens are renewed and kept to their host and namespaces."""

import asyncio
import socket
import time

import pytest
from aiohttp import web

from tests.support.clouds import Aks, Gke, Irsa, PodIdentity, port_of
from tests.support.proxy import never, proxy
from tests.support.registries import always, auths, basic_login, only, refusal
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import PullIdentity
from updater.registry.clouds import identity, sdk

every_cloud = pytest.mark.parametrize("cloud", [Irsa, PodIdentity, Gke, Aks])


@pytest.fixture
def advance(monkeypatch):
    """Moves the clock by which tokens age."""
    moves = []
    monkeypatch.setattr(identity, "monotonic", lambda: time.monotonic() + sum(moves))
    return moves.append


async def poll(site, namespace="shop"):
    site.client.invalidate()
    return await site.tags(namespace)


@every_cloud
async def test_one_login_serves_every_repository_and_poll(pod_in, cloud):
    site = await pod_in(cloud)
    names = [f"{site.name}-{number}" for number in range(5)]
    for name in names:
        site.registry.push(name, "2.0.0")
    repositories = [await site.client.repository(ImageRef(f"{site.front.host}/{name}")) for name in names]

    assert await asyncio.gather(*(each.tags() for each in repositories)) == [["2.0.0"]] * 5
    assert await poll(site) == ["1.0.0"]
    assert len(site.cloud.issued) == 1


@pytest.mark.parametrize(
    ("host", "region", "service", "arguments"),
    [
        (
            "210987654321.dkr.ecr.eu-west-1.amazonaws.com",
            "eu-west-1",
            "ecr",
            {"registryIds": ["210987654321"]},
        ),
        ("210987654321.dkr-ecr.us-west-2.on.aws:443", "us-west-2", "ecr", {"registryIds": ["210987654321"]}),
        ("public.ecr.aws", "us-east-1", "ecr-public", {}),
        ("ecr-public.aws.com", "us-east-1", "ecr-public", {}),
        ("registry.example.com", "eu-north-1", "ecr", {}),
    ],
)
async def test_the_region_and_account_of_ecr_come_from_the_host(pod_in, host, region, service, arguments):
    site = await pod_in(Irsa)

    token = await asyncio.wrap_future(sdk.start_login("aws", host))

    assert site.cloud.calls == [(region, service, arguments)]
    assert [token.credential.password] == site.cloud.issued


@every_cloud
async def test_a_token_is_renewed_before_it_expires_and_the_caches_stay(pod_in, cloud, advance):
    site = await pod_in(cloud)
    repository, digest = await site.open(), await site.resolve()
    advance(site.cloud.lifetime * 0.7)
    await poll(site)
    assert len(site.cloud.issued) == 1

    advance(site.cloud.lifetime * 0.1)
    site.front.seen.clear()
    while site.cloud.used[-1] == site.cloud.issued[0]:
        site.client.invalidate()
        assert await site.resolve() == digest

    assert len(site.cloud.issued) == 2
    assert await site.open() is repository
    assert {each.method for each in site.front.seen if "/manifests/" in each.path} == {"HEAD"}


@every_cloud
async def test_an_expired_token_is_not_sent(pod_in, cloud, advance):
    site = await pod_in(cloud)
    await site.tags()
    advance(site.cloud.lifetime)

    await poll(site)

    assert site.cloud.used == site.cloud.issued
    assert len(site.cloud.issued) == 2


async def test_a_rate_limit_outlasts_the_token(pod_in, advance):
    site = await pod_in(Irsa)
    await site.tags()
    site.front.hook = always(429, headers={"Retry-After": "200"})
    with pytest.raises(CheckError, match="limiting our requests"):
        await poll(site)
    site.front.seen.clear()
    advance(site.cloud.lifetime)

    with pytest.raises(CheckError, match="limiting our requests"):
        await poll(site)

    assert (len(site.cloud.issued), site.front.seen) == (2, [])


async def test_a_valid_token_serves_while_its_renewal_fails(pod_in, advance):
    site = await pod_in(Gke)
    await site.tags()
    site.cloud.fault = only("/token", always(403))
    advance(site.cloud.lifetime * 0.8)
    assert await poll(site) == ["1.0.0"]

    advance(site.cloud.lifetime * 0.2)
    with pytest.raises(CheckError, match="the metadata server gave no token"):
        await poll(site)

    site.cloud.fault = None
    advance(30)
    assert await poll(site) == ["1.0.0"]


async def test_a_token_that_our_clock_calls_expired_is_used_for_a_while(pod_in):
    site = await pod_in(Irsa)
    site.cloud.lifetime = -100

    assert await poll(site) == await poll(site) == ["1.0.0"]
    assert len(site.cloud.issued) == 1


@every_cloud
async def test_a_revoked_token_is_replaced(pod_in, cloud):
    site = await pod_in(cloud)
    await site.tags()
    site.cloud.valid.clear()

    assert await poll(site) == ["1.0.0"]


async def test_refusals_lead_to_one_new_login_a_minute(pod_in, advance):
    site = await pod_in(Gke)
    site.cloud.has_permission = False
    logins = []
    for seconds in (0, 0, 0, 60):
        advance(seconds)
        with pytest.raises(CheckError, match="403"):
            await poll(site)
        logins.append(len(site.cloud.issued))

    assert logins == [2, 2, 2, 3]


async def test_a_stuck_sdk_times_out_and_is_not_called_again_meanwhile(pod_in, advance, monkeypatch):
    site = await pod_in(Irsa)
    asked, may_answer, calls = asyncio.Event(), asyncio.Event(), []

    async def hold(_request):
        asked.set()
        await may_answer.wait()

    site.cloud.fault = hold
    monkeypatch.setattr(identity, "_LOGIN_SECONDS", 0)
    monkeypatch.setattr(
        identity, "start_login", lambda *each: calls.append(sdk.start_login(*each)) or calls[-1]
    )
    for _ in range(2):
        with pytest.raises(CheckError, match="its SDK gave no answer"):
            await poll(site)
        await asked.wait()
        advance(30)
    may_answer.set()

    assert len(calls) == 1
    assert (await asyncio.wrap_future(calls[0])).credential.username == "AWS"


async def test_a_silent_service_ends_the_sdks_call(pod_in, monkeypatch):
    site = await pod_in(Irsa)
    site.cloud.fault = lambda _request: never()
    monkeypatch.setattr("updater.registry.clouds.aws.REQUEST_SECONDS", 0.2)

    with pytest.raises(CheckError, match="STS or ECR's API gave no answer"):
        await site.tags()


async def test_the_cloud_is_not_asked_while_the_registry_wants_no_login(pod_in):
    site = await pod_in(Irsa)
    site.front.hook = None

    assert await site.tags() == ["1.0.0"]
    assert site.services.seen == []


async def test_a_pull_secret_comes_before_the_cloud(pod_in):
    site = await pod_in(Irsa)
    site.front.hook = basic_login
    site.secrets["shop"] = [auths(site.front.host)]

    assert await site.tags() == ["1.0.0"]
    assert site.services.seen == []


async def test_the_cloud_comes_after_a_stale_pull_secret(pod_in):
    site = await pod_in(Irsa)
    site.log_in_with("stale")

    assert await site.tags() == ["1.0.0"]


@every_cloud
async def test_another_namespace_gets_neither_the_identity_nor_its_answers(pod_in, cloud):
    site = await pod_in(cloud, namespaces=["shop", "team-*", "!team-guest"])
    digest = await site.resolve()
    assert await site.tags("team-a") == ["1.0.0"]
    site.front.seen.clear()

    for namespace in ("other", "team-guest", "shop-2", None):
        workload = namespace and PullIdentity(namespace, "default", ())
        repository = await site.client.for_identity(workload)(f"{site.front.host}/{site.name}")
        for question in (repository.tags(), repository.resolve("1.0.0"), repository.manifest(digest)):
            with pytest.raises(CheckError, match="this namespace is not among them"):
                await question

    assert site.authorizations() == set()


@every_cloud
async def test_a_token_follows_no_redirect_to_another_host(pod_in, cloud):
    site = await pod_in(cloud)
    async with proxy("", always(401, headers={"WWW-Authenticate": "Basic"})) as other:
        site.ports.add(port_of(other))

        async def redirect(request):
            own = await site.cloud.registry(request)
            return web.Response(status=307, headers={"Location": other.url}) if own is None else own

        site.front.hook = redirect
        with pytest.raises(CheckError, match="401"):
            await site.tags()

    assert {each.headers.get("Authorization") for each in other.seen} == {None}
    assert len(site.cloud.issued) == 1


async def test_the_entra_token_follows_no_redirect_of_the_exchange(pod_in):
    site, bodies = await pod_in(Aks), []

    async def record(request):
        bodies.append(await request.read())
        return refusal()

    async with proxy("", record) as other:
        site.ports.add(port_of(other))

        async def redirect(request):
            if request.path == "/oauth2/exchange":
                return web.Response(status=307, headers={"Location": other.url})
            return await site.cloud.registry(request)

        site.front.hook = redirect
        with pytest.raises(CheckError, match="401"):
            await site.tags()

    assert bodies == [b""]


async def test_the_guard_refuses_and_records_a_server_that_is_not_listed(pod_in):
    site = await pod_in(Irsa)
    async with proxy("", always()) as unlisted:
        address = ("127.0.0.1", port_of(unlisted))
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(address)
        with socket.socket() as client, pytest.raises(ConnectionRefusedError):
            client.connect(address)

    assert site.refused == [address, address]
    site.refused.clear()
