"""Runs an HTTP server for the length of a block."""

import contextlib
import os
from collections.abc import AsyncIterator

from aiohttp import web

from updater.model.errors import ConfigError, UpdaterError
from updater.net.address import read_address


@contextlib.asynccontextmanager
async def listening(address: str, app: web.Application) -> AsyncIterator[int]:
    """Gives the port. There is no access log, since a URL may hold a token."""
    try:
        host, port = read_address(address)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1, auto_decompress=False)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            number = error.errno or 0
            cause = os.strerror(number) if number > 0 else "the name doesn't resolve"
            raise UpdaterError(f"can't listen on {address}: {cause.lower()}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
