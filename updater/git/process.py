"""Runs a program so that neither it nor any process that it starts can outlive us.

`git push` leaves the transfer to helper processes, which would finish it even after `git` itself was killed.
A parent-death signal reaches only the direct child. So each command runs in a process group of its own, with a
watchdog shell that kills the whole group when its pipe from us closes.
"""

import asyncio
import contextlib
import os
import signal
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

_WATCHDOG = ("/bin/sh", "-c", "read _; kill -s KILL 0")
_REAP_TRIES, _REAP_SECONDS = 100, 0.01


class Finished(NamedTuple):
    code: int
    output: bytes
    errors: str


async def run(command: Sequence[str], env: Mapping[str, str], stdin: bytes, seconds: float) -> Finished:
    """Raises TimeoutError, or OSError if the program can't be started."""
    group = _ProcessGroup(command, env)
    # A thread of its own, so that a slow remote can't fill the event loop's shared pool.
    pool = ThreadPoolExecutor(1, "git")
    try:
        finished = asyncio.wrap_future(pool.submit(group.communicate, stdin))
        async with asyncio.timeout(seconds):
            return await asyncio.shield(finished)
    finally:
        group.kill()
        pool.shutdown(wait=False)


class _ProcessGroup:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._lock, self._killed = threading.Lock(), False
        self._watchdog = Popen(_WATCHDOG, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, env={}, process_group=0)  # noqa: S603 - a constant
        self._id = self._watchdog.pid
        try:
            self._process = Popen(  # noqa: S603 - no shell, and the callers check their arguments
                command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=env, cwd="/", process_group=self._id
            )
        except BaseException:
            self._watchdog.communicate()
            raise

    def communicate(self, stdin: bytes) -> Finished:
        try:
            output, errors = self._process.communicate(stdin)
        finally:
            self.kill()
            self._watchdog.communicate()
            self._reap_orphans()
        return Finished(self._process.returncode, output, errors.decode(errors="replace"))

    def kill(self) -> None:
        # Only once, and before the watchdog is reaped: after that, the group's id could be someone else's.
        with self._lock, contextlib.suppress(ProcessLookupError):
            if not self._killed:
                self._killed = True
                os.killpg(self._id, signal.SIGKILL)

    def _reap_orphans(self) -> None:
        """In a container we are process 1, so killed helpers become our children and would stay as zombies."""
        with contextlib.suppress(ChildProcessError):
            for _ in range(_REAP_TRIES):
                if os.waitpid(-self._id, os.WNOHANG)[0] == 0:
                    time.sleep(_REAP_SECONDS)
