import asyncio
import contextlib
import os

import pytest
from yarl import URL

from tests.support.certificates import Authority
from tests.support.proxy import proxy
from tests.support.registries import always, encoded
from updater.model.errors import CheckError
from updater.net.http import Http, proxy_for


@pytest.fixture(autouse=True)
def _no_proxy_variables(monkeypatch):
    for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize(
    ("no_proxy", "host", "proxied"),
    [
        ("", "r.example.com", True),
        ("", "localhost:5000", False),
        ("", "127.0.0.2", False),
        ("", "[::1]:5000", False),
        ("*", "r.example.com", False),
        ("a.test, Example.com", "r.example.com", False),
        (".example.com", "r.example.com", False),
        ("*.example.com", "r.example.com", False),
        ("ample.com", "r.example.com", True),
        ("r.example.com:5000", "r.example.com:5000", False),
        ("r.example.com:5000", "r.example.com", True),
        ("192.0.2.0/24", "192.0.2.7:5000", False),
        ("192.0.2.0/24", "198.51.100.7", True),
        ("192.0.2.7:5000", "192.0.2.7:5000", False),
        ("2001:db8::/32", "[2001:db8::1]", False),
    ],
)
def test_what_no_proxy_exempts(monkeypatch, no_proxy, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example.com:3128")
    monkeypatch.setenv("no_proxy", no_proxy)
    assert proxy_for(URL(f"https://{host}")) == ("http://proxy.example.com:3128" if proxied else None)


async def test_plain_http_goes_through_its_proxy(monkeypatch):
    async with proxy("", always(text="hello")) as forward, Http() as http:
        monkeypatch.setenv("http_proxy", forward.url)
        assert (await http.request("GET", URL("http://registry.test/v2/"), limit=9)).body == b"hello"
    assert forward.seen[0].headers["Host"] == "registry.test"


@contextlib.asynccontextmanager
async def tunnel_to(server):
    """A CONNECT proxy that wants a login, and leads to `server` whatever is asked for."""

    async def pump(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while chunk := await reader.read(65536):
                writer.write(chunk)

    async def connect(reader, writer):
        if encoded(password="s3cret").encode() not in await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 407 Log in\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection(*server.host.split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async with await asyncio.start_server(connect, "127.0.0.1", 0) as listener:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"


async def test_https_is_tunnelled_with_the_proxys_login_and_the_private_ca(monkeypatch, tmp_path):
    ca, url = Authority(), URL("https://registry.test/v2/")
    async with (
        proxy("", always(text="hello"), tls=ca.server(tmp_path, "registry.test")) as server,
        tunnel_to(server) as address,
        Http() as http,
        Http() as refused,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"http://robot:s3cret@{address}")
        assert (await http.request("GET", url, limit=9, extra_ca=ca.pem)).body == b"hello"
        monkeypatch.setenv("HTTPS_PROXY", f"http://robot:wr0ng@{address}")
        with pytest.raises(CheckError, match=r"v2/ gave no answer: the proxy answered 407$"):
            await refused.request("GET", url, limit=9, extra_ca=ca.pem)
    assert "Proxy-Authorization" not in server.seen[0].headers
