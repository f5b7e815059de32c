import asyncio
import contextlib
import hmac

import aiohttp
import pytest
from aiohttp import web

from updater.hooks.receiver import MAX_BODY_BYTES, HookReceiver
from updater.net.listener import listening
from updater.sandbox.processes import until

BODY = b'{"repository": "acme/web"}'
SIGNED = {"X-Gitea-Signature": hmac.digest(b"s3cret", BODY, "sha256").hex()}


@pytest.fixture
def statuses():
    return []


@pytest.fixture
async def port(tmp_path, statuses):
    (tmp_path / "token").write_text("s3cret")
    receiver = HookReceiver(lambda _names: None, statuses.append)

    async def handle(request):
        return await receiver.handle(request, str(tmp_path / "token"))

    app = web.Application()
    app.add_routes([web.post("/", handle)])
    async with listening("127.0.0.1:0", app) as port:
        yield port


async def post(port, body):
    async with (
        asyncio.timeout(5),
        aiohttp.request("POST", f"http://127.0.0.1:{port}/", data=body, headers=SIGNED) as answer,
    ):
        return answer.status


@pytest.mark.parametrize(("senders", "sent", "evicted"), [(64, 0, 0), (20, MAX_BODY_BYTES - 1, 4)])
async def test_stalled_senders_are_bounded_and_delay_no_signed_hook(port, statuses, senders, sent, evicted):
    head = f"POST / HTTP/1.1\r\nHost: x\r\nX-Gitea-Signature: 0\r\nContent-Length: {MAX_BODY_BYTES}\r\n\r\n"
    with contextlib.ExitStack() as stack:
        for _ in range(senders):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            stack.callback(writer.close)
            writer.write(head.encode() + b" " * sent)
            await writer.drain()

        await until(lambda: statuses.count(429) >= evicted)

        assert await post(port, BODY) == 202


async def test_a_chunked_body_has_the_same_limit(port):
    async def chunks():
        for _ in range(2):
            yield b" " * (MAX_BODY_BYTES // 2 + 1)

    assert await post(port, chunks()) == 413
