"""A small proxy in front of a real server, through which a test adds TLS, logins and faults."""

import asyncio
import contextlib
import ssl
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

from updater.net.tls import lenient

_HOP_BY_HOP = {"host", "connection", "transfer-encoding", "content-encoding"}


@dataclass
class Proxy:
    upstream: str
    session: aiohttp.ClientSession
    upstream_tls: ssl.SSLContext | bool = True
    hook: object = None
    """`async hook(request)` gives an answer of its own, or None to let the request through."""
    seen: list = field(default_factory=list)
    host: str = ""
    url: str = ""

    async def fetch(self, request, method=None):
        """The upstream's whole answer, for a hook to change."""
        async with await self._send(request, method) as answer:
            headers = {
                key: value
                for key, value in _passed_on(answer.headers).items()
                if key.lower() != "content-length"
            }
            return web.Response(status=answer.status, headers=headers, body=await answer.read())

    async def handle(self, request):
        self.seen.append(request)
        if self.hook and (own := await self.hook(request)) is not None:
            return own
        try:
            async with await self._send(request) as answer:
                response = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
                return response
        except (aiohttp.ClientError, ConnectionError):
            return hang_up(request)

    async def _send(self, request, method=None):
        return await self.session.request(
            method or request.method,
            URL(self.upstream + request.raw_path, encoded=True),
            headers=_passed_on(request.headers) | {"Accept-Encoding": "identity"},
            data=await request.read() or None,
            ssl=self.upstream_tls,
            allow_redirects=False,
        )


def hang_up(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def never():
    await asyncio.Future()


def _passed_on(headers):
    return {key: value for key, value in headers.items() if key.lower() not in _HOP_BY_HOP}


@contextlib.asynccontextmanager
async def proxy(upstream, hook=None, *, tls=None, upstream_tls=True):
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        front = Proxy(upstream, session, upstream_tls, hook)
        server = web.Server(front.handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        front.host = f"127.0.0.1:{runner.addresses[0][1]}"
        front.url = f"{'https' if tls else 'http'}://{front.host}"
        try:
            yield front
        finally:
            await runner.cleanup()


@contextlib.asynccontextmanager
async def api_proxy(scene, hook=None):
    """From now on, the scene's commands reach the real API server through this."""
    cluster = scene.box.cluster
    trust = lenient(ssl.create_default_context(cafile=cluster.ca_file))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(cluster.ca_file, cluster.ca_file.with_suffix(".key"))
    async with proxy(f"https://127.0.0.1:{cluster.port}", hook, tls=tls, upstream_tls=trust) as front:
        cluster.write_kubeconfig(scene.kubeconfig, scene.namespace, server=front.url)
        yield front
        cluster.write_kubeconfig(scene.kubeconfig, scene.namespace)


@contextlib.asynccontextmanager
async def channel(**answers):
    """A release channel. Change `answers`, by leaf, to change what it says; a number is a status."""

    async def answer(request):
        said = answers.get(request.path.rpartition("/")[2], 404)
        return web.Response(status=said) if isinstance(said, int) else web.Response(text=said)

    async with proxy("", answer) as front:
        front.answers = answers
        yield front
