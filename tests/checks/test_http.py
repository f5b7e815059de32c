"""An `http` check, against servers on loopback."""

import socket
from dataclasses import replace

import pytest
from aiohttp import web

from tests.support.certificates import Authority
from tests.support.proxy import never, proxy
from updater.checks import http
from updater.checks.http import check_url, render_url
from updater.config.checks import CheckBlock
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache

WEB = Workload("Deployment", "shop", "web", "uid")


def check(url, no_data="wait", **fields):
    block = CheckBlock.model_validate({"name": "home", "http": {"url": url} | fields, "noData": no_data})
    return block.build(SingleFlightCache())


@pytest.mark.parametrize(
    ("template", "name", "url"),
    [
        ("http://{name}.{namespace}:8080/ready", "web", "http://web.shop.svc:8080/ready"),
        ("http://{name}.dev:80/", "web", "http://web.dev.svc/"),
        ("https://{name}.{namespace}.svc.cluster.local", "web", "https://web.shop.svc.cluster.local"),
        ("https://{name}-{namespace}.apps.example.com/", "web", "https://web-shop.apps.example.com/"),
        ("http://gateway/{namespace}/{name}?app={name}", "a.b", "http://gateway/shop/a.b?app=a.b"),
        ("http://[::1]:80/{name}", "a/b?c#d", "http://[::1]/a%2Fb%3Fc%23d"),
    ],
)
def test_a_url_is_filled_in(template, name, url):
    check_url(template)

    assert str(render_url(template, "shop", name)) == url


@pytest.mark.parametrize("name", ["evil.example", "169.254.169.254", "a@b", "a/", "a:1", "a#", "", "a" * 64])
async def test_a_name_cannot_change_the_host(name):
    reason = await check("http://{name}.{namespace}/").why_rejected(replace(WEB, name=name))

    assert "can't be part of a host" in reason


@pytest.mark.parametrize(
    ("template", "words"),
    [
        ("http://{name}:8080/", "choose the host"),
        ("http://{namespace}/", "choose the host"),
        ("http://api.{name}./", "choose the host"),
        ("http://api.{name}/", "choose the host"),
        ("http://10.0.0.{name}/", "choose the host"),
        ("http://web:{name}/", "choose the host"),
        ("http://me:secret@web/", "can't hold a login"),
        ("http://web/{pods}", "{pods} is neither"),
        ("{name}.{namespace}:8080", "starts with https://"),
        ("http://web:99999/", "can't be read"),
    ],
)
def test_a_url_is_refused(template, words):
    with pytest.raises(ValueError, match=words) as error:
        check_url(template)

    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("answer", "fields", "result", "words"),
    [
        ({"text": "all ok"}, {"contains": "ok"}, "pass", "answered 200"),
        ({"text": "secret"}, {"contains": "ok"}, "breach", "without the text"),
        ({"status": 500, "text": "secret"}, {}, "breach", "500 instead of 200"),
        ({"status": 401, "text": "log in"}, {"status": 401, "contains": "log in"}, "pass", "answered 401"),
        ({"status": 302, "headers": {"Location": "/other"}}, {}, "breach", "no redirect is followed"),
        ({"status": 302, "headers": {"Location": "/other"}}, {"status": 302}, "pass", "answered 302"),
        ({"body": b"x" * (http.MIB + 1)}, {"no_data": "pass"}, "no data", "more than the limit"),
    ],
)
async def test_an_answer_is_judged(answer, fields, result, words):
    async def serve(_request):
        return web.Response(**answer)

    async with proxy("", serve) as server:
        found = await check(f"{server.url}/?token=secret", **fields).measure(WEB, 1)

    assert (found.result, words in found.detail, "secret" in found.detail) == (result, True, False)
    assert len(server.seen) == 1


async def test_it_sends_its_token_and_headers_to_a_server_with_its_own_ca(tmp_path):
    authority, seen = Authority(), []
    (tmp_path / "token").write_text("abc\n")

    async def serve(request):
        seen.append((request.headers["Authorization"], request.headers["X-Team"]))
        return web.Response()

    async with proxy("", serve, tls=authority.server(tmp_path)) as server:
        plain = check(server.url, headers={"X-Team": "shop"})
        trusting = replace(plain, ca=authority.pem, token_file=str(tmp_path / "token"))
        results = [(await each.measure(WEB, 1)).result for each in (plain, trusting)]

    assert (results, seen) == (["no data", "pass"], [("Bearer abc", "shop")])


@pytest.mark.parametrize(("no_data", "result"), [("wait", "no data"), ("fail", "breach"), ("pass", "pass")])
async def test_a_server_that_never_answers_is_given_up(monkeypatch, no_data, result):
    monkeypatch.setattr(http, "_TIMEOUT_SECONDS", 0.05)

    async with proxy("", lambda _request: never()) as server:
        found = await check(server.url, no_data).measure(WEB, 1)

    assert (found.result, "gave no answer within" in found.detail) == (result, True)


async def test_a_service_is_asked_through_no_proxy_and_never_on_loopback(monkeypatch):
    def resolve(_host, port, *_arguments, **_options):
        return [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", ("127.0.0.1", port))]

    async def serve(_request):
        return web.Response()

    async with proxy("", serve) as server:
        monkeypatch.setenv("http_proxy", server.url)
        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        found = await check("http://{name}.{namespace}:" + server.host.rpartition(":")[2], "pass").measure(
            WEB, 1
        )

    assert (found.result, "is at a loopback" in found.detail, server.seen) == ("no data", True, [])
