"""Hostile answers, many at once, against a process that is capped at the chart's memory limit."""

import asyncio
import gzip
import json
import random
import sys
from contextlib import AsyncExitStack

import pytest
from aiohttp import web

from tests.support.proxy import never, proxy
from tests.support.registries import always, only, refusal, unique_name
from updater.net.http import MIB

# The daemon takes about this much more than the client alone, with 10,000 workloads.
DAEMON_MIB = 60
CHILD = f"""
import asyncio, json, resource, sys
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.host import HostSettings

resource.setrlimit(resource.RLIMIT_DATA, ({(256 - DAEMON_MIB) * MIB},) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
images = [ImageRef.parse(each) for each in sys.argv[1:]]

async def ask(registry, image):
    repository = await registry.repository(image)
    try:
        if image.tag:
            return await repository.resolve(image.tag)
        if image.digest:
            return len(await repository.referrers(image.digest))
        return len(await repository.tags())
    except CheckError as error:
        return str(error)

async def main():
    hosts = dict.fromkeys((each.host for each in images), HostSettings(plain_http=True))
    async with Registry(hosts, SingleFlightCache()) as registry:
        for answer in asyncio.as_completed([ask(registry, each) for each in images]):
            print(json.dumps(await answer), flush=True)

asyncio.run(main())
"""


async def start(*images):
    return await asyncio.create_subprocess_exec(
        sys.executable, "-c", CHILD, *images, stdout=asyncio.subprocess.PIPE
    )


async def answers(hook, *, hosts=1, suffix=""):
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(proxy("", hook)) for _ in range(hosts)]
        child = await start(*(f"{each.host}/app{number}{suffix}" for each in servers for number in range(16)))
        output, _ = await child.communicate()
    assert child.returncode == 0
    found = [json.loads(line) for line in output.splitlines()]
    assert len(found) == 16 * hosts
    return found


def bomb(start, item, size):
    body = start + item * ((size - 100) // len(item)) + b"0]}"
    return always(body=gzip.compress(body), headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    ("start", "item", "hosts"),
    [
        (b'{"tags":[', b"{},", 1),
        (b'{"tags":[', b"{},", 8),
        (b'{"tags":[', b'"ab",', 1),
        (b'{"tags":["\xf0\x9f\x98\x80', b"a", 1),
        (b'{"name":"a","other":[', b"[],", 1),
    ],
)
@pytest.mark.slow
async def test_tag_lists_that_expand_a_thousandfold(start, item, hosts):
    for each in await answers(bomb(start, item, 32 * MIB), hosts=hosts):
        assert "limit of" in each or "other than a tag list" in each


@pytest.mark.parametrize("suffix", [":1.0.0", "@sha256:" + "0" * 64], ids=["manifests", "referrers"])
@pytest.mark.parametrize("size", [4 * MIB, 370_000], ids=["over the limit", "just under it"])
async def test_manifests_that_expand(suffix, size):
    for each in await answers(bomb(b'{"manifests":[', b"{},", size), hosts=2, suffix=suffix):
        assert "more than the limit of" in each


async def test_tokens_that_expand():
    token = only("/token", bomb(b'{"token":[', b"{},", MIB))

    async def hook(request):
        return await token(request) or refusal(challenge='Bearer realm="/token"')

    assert all("JSON values" in each for each in await answers(hook))


async def test_many_lists_of_tags_that_do_not_compress():
    seeded = random.Random(0)
    hook = always(text=json.dumps({"tags": [seeded.randbytes(64).hex() for _ in range(100_000)]}))
    assert await answers(hook) == [100_000] * 16


async def test_huge_answers_that_stall_do_not_starve_another_registry():
    stalled = asyncio.Event()

    async def stall(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b" " * (3 * MIB))
        if len(slow.seen) > 16:
            stalled.set()
        await never()

    async def large(request):
        await stalled.wait()
        return web.json_response({"tags": [f"1.{number}.0-{'x' * 60}" for number in range(100_000)]})

    async with proxy("", stall) as slow, proxy("", large) as other:
        child = await start(*(f"{each.host}/{unique_name()}" for each in [*[slow] * 16, other]))
        try:
            while isinstance(answer := json.loads(await child.stdout.readline()), str):
                assert answer.startswith(f"{slow.host} sent the most")
        finally:
            child.kill()
            await child.wait()
    assert answer == 100_000
