"""Has CEL expressions compiled and evaluated by `cel_process.py`, which starts when the first is met."""

import atexit
import contextlib
import json
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from updater.kube.resources import Object
from updater.model.text import excerpt

MAX_LENGTH = 4000


class Answer(NamedTuple):
    is_true: bool = False
    missing: str = ""
    """The field that it met and the object lacks, if CEL names it."""
    error: str = ""


_ENDED = Answer(error="it takes more than the limit of 1 s or 192 MiB")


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
                    return [Answer(**each) for each in json.loads(self._child.stdout.readline())]
            self.close()
            return [_ENDED] * len(texts)

    def close(self) -> None:
        atexit.unregister(self.close)
        if child := self._child:
            with contextlib.suppress(OSError), child:
                child.kill()
        self._child = None


_process = _Process()


def check_expression(text: str) -> None:
    """Raises ValueError."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_LENGTH:,} characters")
    if problem := _process.ask([text], None)[0].error:
        raise ValueError(f"is not a valid CEL condition: {excerpt(problem)}")


def evaluate(texts: Sequence[str], item: Object) -> list[Answer]:
    """It blocks."""
    metadata = {key: each for key, each in item["metadata"].items() if key != "managedFields"}
    return _process.ask(texts, item | {"metadata": metadata})
