"""Writes the observer's status lines, in the format of `oc observe`, and relays the scripts' output."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

from updater.model.errors import UpdaterError
from updater.model.text import printable
from updater.observe.shutdown import Shutdown
from updater.observe.templates.values import quoted

_MAX_BUFFERED_LINE = 1 << 20

OutputHandler = Callable[[bytes], None]
"""Called with each chunk of a stream, and with empty bytes at EOF."""


@dataclass(slots=True)
class Console:
    output: BinaryIO
    errors: BinaryIO
    shutdown: Shutdown
    quiet: bool
    _syncing: bool = False

    def set_phase(self, *, syncing: bool) -> None:
        if syncing != self._syncing:
            self._syncing = syncing
            self._comment("Sync started" if syncing else "Sync ended")

    def print_event(self, event_type: str, version: str, words: Sequence[str]) -> None:
        if not self.quiet:
            self._comment(f"{event_type} {printable(version)}\t{' '.join(map(_quote_if_needed, words))}")

    def print_stderr(self, text: str) -> None:
        self._write(self.errors, f"{printable(text)}\n".encode())

    def relay(self, stream: BinaryIO, *, whole_lines: bool) -> OutputHandler:
        """A handler that copies script output to `stream`, adding a final newline if it is missing.

        `whole_lines` buffers partial lines so that the output of parallel scripts doesn't interleave.
        """
        buffered, unfinished = b"", False

        def sink(chunk: bytes) -> None:
            nonlocal buffered, unfinished
            if chunk:
                unfinished = not chunk.endswith(b"\n")
            buffered += chunk or (b"\n" if unfinished else b"")
            keeps_partial_line = whole_lines and len(buffered) < _MAX_BUFFERED_LINE
            cut = buffered.rfind(b"\n") + 1 if keeps_partial_line else len(buffered)
            if cut:
                self._write(stream, buffered[:cut])
                buffered = buffered[cut:]

        return sink

    def _comment(self, text: str) -> None:
        if not self.quiet:
            now = datetime.now().astimezone().isoformat(timespec="seconds").replace("+00:00", "Z")
            self._write(self.output, f"# {now} {text}\n".encode())

    def _write(self, stream: BinaryIO, data: bytes) -> None:
        try:
            stream.write(data)
            stream.flush()
        except BrokenPipeError as error:
            self.shutdown.begin(error)
        except OSError as error:
            self.shutdown.begin(UpdaterError(f"can't write the output: {error.strerror}"))


def _quote_if_needed(word: str) -> str:
    return word if word.isprintable() and re.fullmatch(r'[^"\\ ]+', word) else quoted(word)
