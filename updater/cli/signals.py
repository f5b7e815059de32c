"""Runs a coroutine until it ends or the process is told to stop."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


def run_until_stopped(work: Coroutine[Any, Any, T]) -> T | None:
    """None after a signal. The work is cancelled once, so that its clean-up can finish."""

    async def supervise() -> T | None:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
                asyncio.get_running_loop().add_signal_handler(
                    number, lambda: task.cancelling() or task.cancel()
                )
        await asyncio.wait([task])
        return None if task.cancelled() else task.result()

    return asyncio.run(supervise())
