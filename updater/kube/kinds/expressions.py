"""Has CEL expressions compiled and evaluated by `cel_process.py`, which starts when the first is met."""

import asyncio
import atexit
import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from updater.kube.resources import Object
from updater.model.text import excerpt

MAX_LENGTH = 4000

Answer = bool | str
"""A string says why there is no answer. A missing field gives False."""

_ENDED = "it takes more than the limit of 1 s or 192 MiB"


class _Process:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def ask(self, texts: Sequence[str], item: Object | None) -> list[Answer]:
        request = json.dumps([texts, item]).encode() + b"\n"
        with self._lock:
            if self._child is None or self._child.poll() is not None:
                self.close()
                self._child = subprocess.Popen(  # noqa: S603 - our own file
                    [sys.executable, "-P", Path(__file__).with_name("cel_process.py")],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
                atexit.register(self.close)
            with contextlib.suppress(OSError, ValueError):
                if self._child.stdin and self._child.stdout:
                    self._child.stdin.write(request)
                    self._child.stdin.flush()
                    answers = json.loads(self._child.stdout.readline())
                    return [each if isinstance(each, bool) else excerpt(each) for each in answers]
            self.close()
            return [_ENDED] * len(texts)

    def close(self) -> None:
        atexit.unregister(self.close)
        if child := self._child:
            with contextlib.suppress(OSError), child:
                child.kill()
        self._child = None


_process = _Process()
# Its own thread, so that requests which wait for the process take none from other work.
_thread = ThreadPoolExecutor(1)


def check_expression(text: str) -> None:
    """Raises ValueError."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_LENGTH:,} characters")
    if isinstance(problem := _process.ask([text], None)[0], str):
        raise ValueError(f"is not a valid CEL condition: {problem}")  # noqa: TRY004 - the text is wrong


async def evaluate(texts: Sequence[str], item: Object) -> list[Answer]:
    metadata = {key: each for key, each in item["metadata"].items() if key != "managedFields"}
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(_thread, _process.ask, texts, item | {"metadata": metadata})
