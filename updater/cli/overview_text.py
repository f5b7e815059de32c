"""Prints an overview, for `status` and `plan`. A pipe gets each row on one line, so that `grep` finds all of it."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import typer

from updater.model.text import printable
from updater.status.overview import Overview, Row, StateRows, counted
from updater.status.remedies import Command, Remedies
from updater.status.states import SECTIONS, WINDOW, Section

_COLOURS = {
    "problem": "red",
    "rolling": "cyan",
    "available": "green",
    "waiting": "yellow",
    "current": "green",
}
_MAX_ROWS = 20
_MAX_NAMES = 3
_MAX_NAMES_OF_A_PROBLEM = 8
_MAX_COMMANDS = 3
# The heading says all that these states' reasons do.
_SELF_EXPLAINING = {"AwaitingApproval", "Paused", "AwaitingWindow", "AwaitingRollout", "AwaitingSlot"}
_NO_BREAK = "\N{NO-BREAK SPACE}"


def terminal_width() -> int | None:
    """None if the output goes to a pipe or a file."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


@dataclass(frozen=True, slots=True)
class OverviewPrinter:
    remedies: Remedies
    width: int | None
    """None for a pipe."""
    is_complete: bool
    """Whether to show every row, workload and reason."""

    def print(self, overview: Overview, sections: Sequence[Section]) -> None:
        lines = []
        for section in filter(overview.sections.__contains__, sections):
            lines += ["", typer.style(SECTIONS[section].upper(), bold=True)]
            lines += [line for each in overview.sections[section] for line in self._state(each)]
        if lines:
            typer.echo("\n".join(lines))

    def print_line(self, text: str, colour: str | None = None, *, bold: bool = False) -> None:
        typer.secho("\n".join(self._wrapped(printable(text), 0, 2)), fg=colour, bold=bold or None)

    def _state(self, rows: StateRows) -> Iterator[str]:
        heading = printable(rows.label + f"  [{rows.outcomes}]" * bool(rows.outcomes))
        if self.width and len(heading) > self.width:
            heading = printable(rows.label)
        for line in self._wrapped(heading, 0, 2):
            yield typer.style(line, fg=_COLOURS.get(rows.state.section))
        shown = rows.rows if self.is_complete else rows.rows[:_MAX_ROWS]
        for row in shown:
            yield from self._row(row)
        if rest := rows.rows[len(shown) :]:
            workloads = counted(len({key for row in rest for key in row.keys}), "workload")
            yield from self._wrapped(f"and {len(rest):,} more, for {workloads}; --all shows them", 2, 4)

    def _row(self, row: Row) -> Iterator[str]:
        state = row.first.state
        policies = f"({'policies' if row.policies[1:] else 'policy'} {', '.join(row.policies)})"
        title = printable("  ".join(filter(None, [row.name, row.versions, policies])))
        is_obvious = state.name in _SELF_EXPLAINING and "freeze" not in row.reason and "; " not in row.reason
        reason = "" if is_obvious and not self.is_complete else printable(row.reason)
        names = self._names(row)
        if self.width is None:
            yield "  " + "  ".join(filter(None, [title, names, row.first.outcome or state.phrase, reason]))
        elif len(f"  {title}  {names}") <= self.width:
            yield f"  {typer.style(title, bold=True)}  {names.replace(_NO_BREAK, ' ')}"
        else:
            yield from (typer.style(each, bold=True) for each in self._wrapped(title, 2, 6))
            yield from self._wrapped(names, 4, 6)
        if self.width:
            yield from (typer.style(each, dim=True) for each in self._wrapped(reason, 4, 4))
        # A window needs nobody, so `updater now` is left to the web page.
        commands = [] if state is WINDOW else self.remedies.for_row(row)
        shown = commands if self.is_complete else commands[:_MAX_COMMANDS]
        yield from map(self._command, shown)
        if rest := len(commands) - len(shown):
            yield f"    and {counted(rest, 'more command')}; --all shows them"

    def _names(self, row: Row) -> str:
        keys, space = row.keys, _NO_BREAK if self.width else " "
        limit = _MAX_NAMES_OF_A_PROBLEM if row.first.state.section == "problem" else _MAX_NAMES
        shown = keys if self.is_complete or len(keys) == limit + 1 else keys[:limit]
        namespaces = [
            f"{printable(namespace)}:{space}"
            + ", ".join(printable(f"{key.kind}/{key.name}") for key in members)
            for namespace, members in groupby(shown, lambda key: key.namespace)
        ]
        more = f" and{space}{len(keys) - len(shown):,}{space}more" * (len(keys) > len(shown))
        return "; ".join(namespaces) + more

    def _command(self, command: Command) -> str:
        """A long one goes on after a backslash, so that it can still be pasted."""
        lines = [f"    $ {command[0]}"]
        for word in command[1:]:
            if self.width and len(f"{lines[-1]} {word} \\") > self.width:
                lines.append(f"        {word}")
            else:
                lines[-1] += f" {word}"
        return " \\\n".join(lines)

    def _wrapped(self, text: str, first: int, later: int) -> list[str]:
        lines = textwrap.wrap(
            text,
            self.width or sys.maxsize,
            initial_indent=" " * first,
            subsequent_indent=" " * later,
            break_long_words=False,
            break_on_hyphens=False,
        )
        return [each.replace(_NO_BREAK, " ") for each in lines]
