"""Runs the user's commands with a timeout and retries, and counts their errors."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from time import monotonic

from updater.model.errors import UpdaterError
from updater.model.time import format_duration
from updater.observe.console import Console, OutputHandler
from updater.observe.processes import Process, Processes
from updater.observe.settings import Limits
from updater.observe.shutdown import Shutdown
from updater.observe.templates.values import quoted

NAMES = "names"
"""The event type recorded for a run of the `--names` command."""

_NO_STATUS = -1


class ScriptError(UpdaterError):
    def __init__(self, command: str, what: str, status: int = _NO_STATUS) -> None:
        super().__init__(f"command {quoted(command)} {what}")
        self.status = status


@dataclass(slots=True)
class Stats:
    """Events by type; runs and their milliseconds by type and exit status."""

    events: Counter[str] = field(default_factory=Counter)
    runs: Counter[tuple[str, int]] = field(default_factory=Counter)
    milliseconds: defaultdict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))


@dataclass(frozen=True, slots=True)
class Call:
    event_type: str
    words: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    stdin: bytes | None = None


class Scripts:
    def __init__(self, limits: Limits, console: Console, shutdown: Shutdown, *, parallel: bool) -> None:
        self.processes = Processes()
        self.stats = Stats()
        self._limits = limits
        self._console = console
        self._shutdown = shutdown
        self._parallel = parallel
        self._errors = 0

    async def run(self, call: Call) -> None:
        """Runs a command. A failure is printed and counted, not raised."""
        try:
            await self._with_retries(call, None)
        except ScriptError as error:
            self.count_error(error)

    async def output_of(self, call: Call) -> bytes:
        """Runs a command and returns its stdout. Raises ScriptError."""
        chunks: list[bytes] = []
        await self._with_retries(call, chunks)
        return b"".join(chunks)

    def count_error(self, error: UpdaterError) -> None:
        self._console.print_stderr(f"error: {error}")
        self._errors += 1
        limit = self._limits.errors
        if limit != -1 and self._errors >= limit:
            self._shutdown.begin(UpdaterError(f"reached maximum error limit of {limit}, exiting"))

    def start(self, call: Call, output: OutputHandler | None = None) -> Process:
        console = self._console
        output = output or console.relay(console.output, whole_lines=self._parallel)
        errors = console.relay(console.errors, whole_lines=self._parallel)
        try:
            return self.processes.start(
                call.words, call.variables, output, errors, pipe_stdin=call.stdin is not None
            )
        except OSError as error:
            raise ScriptError(call.words[0], f"can't be started: {error.strerror}") from None
        except ValueError:
            raise ScriptError(call.words[0], "can't be started: an argument holds a NUL byte") from None

    async def finish(self, call: Call, process: Process) -> None:
        """Writes the call's input, closes stdin and waits for the process to exit. Raises ScriptError."""
        try:
            async with asyncio.timeout(self._limits.timeout or None):
                await process.send(call.stdin or b"")
                process.close_input()
                status = await process.wait()
        except TimeoutError:
            raise await self.time_out(call, process) from None
        if status < 0:
            raise ScriptError(call.words[0], f"was ended by signal {-status}")
        if status:
            raise ScriptError(call.words[0], f"exited with status code {status}", status)

    async def time_out(self, call: Call, process: Process) -> ScriptError:
        await process.terminate()
        process.close_input()
        allowed = format_duration(timedelta(seconds=self._limits.timeout))
        return ScriptError(call.words[0], f"timed out after {allowed}")

    async def _with_retries(self, call: Call, chunks: list[bytes] | None) -> None:
        for retries_left in range(max(self._limits.retries, 0), -1, -1):
            started, status = monotonic(), 0
            try:
                await self.finish(call, self.start(call, None if chunks is None else chunks.append))
            except ScriptError as error:
                status = error.status
                if not retries_left or status != self._limits.retry_status:
                    raise
                if chunks:
                    chunks.clear()
            else:
                return
            finally:
                self.stats.runs[call.event_type, status] += 1
                self.stats.milliseconds[call.event_type, status] += (monotonic() - started) * 1000
