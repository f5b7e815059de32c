"""The audit log: one line for each record and for each operational message."""

import json
import logging
from collections.abc import Callable
from typing import Literal, TextIO

from updater.model.kinds import kind_name
from updater.model.record import ACTION_OUTCOMES, Record
from updater.model.text import printable
from updater.model.time import Clock, system_clock

Level = Literal["info", "warning", "error"]


def audit_entry(record: Record, clock: Clock) -> dict[str, str]:
    event = "action" if record.outcome in ACTION_OUTCOMES else "decision"
    return _common_fields(clock, record.level) | {"event": event} | record.fields()


def _common_fields(clock: Clock, level: str) -> dict[str, str]:
    return {"timestamp": clock().isoformat(timespec="milliseconds").replace("+00:00", "Z"), "level": level}


def _text_renderer(*, colors: bool) -> Callable[[dict[str, str]], str]:
    # It loads a syntax highlighter, which a daemon that logs JSON has no use for.
    from structlog.dev import ConsoleRenderer  # noqa: PLC0415

    console = ConsoleRenderer(colors=colors, sort_keys=False)

    def render(fields: dict[str, str]) -> str:
        line = {key: printable(str(value)) for key, value in fields.items()}
        if "outcome" in line:
            outcome, kind, namespace, name = map(line.pop, ("outcome", "kind", "namespace", "name"))
            kind = kind_name(line.pop("api_group", ""), kind)
            line["event"] = f"{outcome} {kind} {namespace}/{name}: {line.pop('reason')}"
        return console(None, "", line)

    return render


class AuditLog:
    def __init__(
        self, stream: TextIO, *, as_json: bool, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        self.failure: OSError | None = None
        """Why a line could not be written."""
        self._on_failure = on_failure
        self._stream = stream
        self._render = json.dumps if as_json else _text_renderer(colors=stream.isatty())

    def record(self, record: Record) -> None:
        self._write(audit_entry(record, system_clock))

    def message(self, level: Level, text: str, **details: str) -> None:
        self._write(_common_fields(system_clock, level) | {"event": text} | details)

    def _write(self, fields: dict[str, str]) -> None:
        try:
            self._stream.write(self._render(fields) + "\n")
            self._stream.flush()
        except OSError as error:
            if self.failure is None:
                self.failure = error
                self._on_failure()

    def capture_library_warnings(self) -> None:
        """Routes Python logging through the audit log, so that the stream stays one JSON object per line."""
        log = self
        seen: set[tuple[str, str]] = set()

        class Forward(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                if record.name.partition(".")[0] in {"updater", "asyncio"}:
                    log.message("warning", record.getMessage(), logger=record.name)
                    return
                # An HTTP library's message can quote a URL that contains a token. Without it a repeat says
                # nothing new, and any malformed request to a listener causes one.
                error = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else ""
                if (record.name, error) not in seen:
                    seen.add((record.name, error))
                    details = {"error": error} if error else {}
                    log.message("warning", "a library warned", logger=record.name, **details)

        logging.basicConfig(level=logging.WARNING, handlers=[Forward()], force=True)
