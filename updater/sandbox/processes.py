"""Starts child processes that exit with their parent, and polls for conditions."""

import asyncio
import ctypes
import inspect
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from updater.model.errors import CheckError

T = TypeVar("T")

_SET_PARENT_DEATH_SIGNAL = 1
_POLL_SECONDS = 0.05
_libc = ctypes.CDLL(None)


def free_port() -> int:
    """Leaves the port in TIME_WAIT. For a minute the kernel gives it to nobody else, but a server may name it."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def connect(port: int, address: str = "127.0.0.1") -> None:
    """A probe: raises OSError until something listens there."""
    socket.create_connection((address, port)).close()


def environment(home: Path, **more: str) -> dict[str, str]:
    """A minimal environment, without the user's kubeconfig, Docker config or proxy."""
    passed_on = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return passed_on | {"HOME": str(home), "TMPDIR": str(home)} | more


def die_with_parent() -> None:
    if sys.platform == "linux":
        _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class Child:
    """A background process. Its stdout goes to `log`, and its stderr to a `.err` file next to it."""

    def __init__(self, command: list[str | Path], log: Path, env: Mapping[str, str]) -> None:
        self.log, self.errors = log, log.with_suffix(".err")
        with log.open("wb") as output, self.errors.open("wb") as errors:
            self.process = subprocess.Popen(  # noqa: S603 - programs that we fetched
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env=env,
                start_new_session=True,
                preexec_fn=die_with_parent,  # noqa: PLW1509 - one system call, which takes no lock
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def wait_until_ready(self, probe: Callable[[], object], seconds: float = 90) -> None:
        """Calls `probe` until it stops raising OSError.

        Raises CheckError if the process exits or time runs out.
        """
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                probe()
            except OSError:
                time.sleep(_POLL_SECONDS)
            else:
                return
        self.kill()
        raise CheckError(f"{self.log.stem} didn't start: {self.errors.read_text(errors='replace')[-1000:]}")


def run(command: list[str | Path], env: Mapping[str, str], stdin: str = "") -> str:
    # In its own session, so that Ctrl-C stops the demo in order, and doesn't show as a failure of this program.
    done = subprocess.run(  # noqa: S603 - as above
        command, env=env, input=stdin, capture_output=True, text=True, check=False, start_new_session=True
    )
    if done.returncode:
        raise CheckError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout


async def until(
    condition: Callable[[], Awaitable[T | None] | T | None], what: str = "", seconds: float = 60
) -> T:
    """Polls `condition` and returns its first truthy value."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        value = condition()
        if found := await value if inspect.isawaitable(value) else value:
            return found
        await asyncio.sleep(_POLL_SECONDS)
    raise CheckError(f"waited {seconds:g}s in vain for {what or 'a condition'}")
