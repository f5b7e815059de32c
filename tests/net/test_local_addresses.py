"""The rule is tested on addresses alone. The only connections are to this test's own server."""

import socket

import pytest
from aiohttp import web

from tests.support.proxy import proxy
from tests.support.registries import always
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.net.address import LocalAddressError, is_local, remote_socket
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.host import HostSettings

LOCAL = (
    "127.0.0.1 127.9.9.9 ::1 169.254.7.7 fe80::1 fe80::1%eth0 ::ffff:127.0.0.1 ::ffff:169.254.7.7 0.0.0.0 ::"
)


@pytest.mark.parametrize("address", LOCAL.split())
def test_no_socket_is_made_for_a_local_address(address):
    with pytest.raises(LocalAddressError):
        remote_socket((socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, 443)))


@pytest.mark.parametrize(
    "address", ["10.0.0.1", "192.0.2.1", "fd00::1", "2001:db8::1", "registry.example.com"]
)
def test_a_private_network_is_not_local(address):
    assert not is_local(address)


async def tags(host, *listed):
    hosts = dict.fromkeys(listed, HostSettings(plain_http=True))
    async with Registry(hosts, SingleFlightCache(), refuses_local=True) as registry:
        return await (await registry.repository(ImageRef(f"{host}/web"))).tags()


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("how", ["named", "redirect", "token service"])
async def test_only_a_listed_host_may_be_on_this_machine(name, how):
    async def lead_on(request):
        if how == "redirect":
            return web.Response(status=307, headers={"Location": f"http://{host}{request.path}"})
        if request.headers.get("Authorization"):
            return web.json_response({"tags": ["1"]})
        return web.Response(status=401, headers={"WWW-Authenticate": f'Bearer realm="http://{host}/token"'})

    async with proxy("", always(text='{"tags": ["1"], "token": "t"}')) as local, proxy("", lead_on) as front:
        host = local.host.replace("127.0.0.1", name)
        first = host if how == "named" else front.host

        with pytest.raises(CheckError, match="loopback or link-local address; to allow that, list its host"):
            await tags(first, front.host)

        assert local.seen == []
        assert await tags(first, front.host, host) == ["1"]
