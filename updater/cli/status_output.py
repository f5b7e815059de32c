"""Prints `updater status` for people."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import typer

from updater.cli.install import InstallFlags
from updater.cli.lines import wrap
from updater.kube.heartbeat import DaemonHealth
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.policy_ids import close_name
from updater.model.text import printable
from updater.model.time import system_clock
from updater.status.containers import containers_of
from updater.status.overview import (
    Overview,
    Row,
    StateRows,
    counted,
    health_text,
    notices_of,
    overview_of,
    totals_text,
)
from updater.status.remedies import Command, Remedies, flag_words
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
_SELF_EXPLAINING = {"AwaitingApproval", "AwaitingWindow", "AwaitingRollout", "AwaitingSlot"}
_NO_BREAK = "\N{NO-BREAK SPACE}"

_ACTIVE: tuple[Section, ...] = ("problem", "rolling", "available", "waiting")
_MAX_NOTICES = 8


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
        is_obvious = state.name in _SELF_EXPLAINING and not any(each.has_note for each in row.containers)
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
        for note in filter(None, dict.fromkeys(map(self.remedies.note_on, shown))):
            yield from (typer.style(each, dim=True) for each in self._wrapped(note, 6, 6))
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
        width = self.width or sys.maxsize
        lines = wrap(text, width, initial_indent=" " * first, subsequent_indent=" " * later)
        return [each.replace(_NO_BREAK, " ") for each in lines]


def remedies_for(flags: InstallFlags, paused_policies: Sequence[str] = ()) -> Remedies:
    return Remedies(
        flag_words(kubeconfig=flags.kubeconfig, context=flags.context, updater_namespace=flags.namespace),
        flag_words(instance=flags.instance),
        os.environ.get("UPDATER_CONFIG", "") and str(Path(os.environ["UPDATER_CONFIG"]).absolute()),
        paused_policies,
    )


def print_status(
    ledger: Ledger,
    health: DaemonHealth,
    states: Sequence[WorkloadState],
    flags: InstallFlags,
    policy: str | None,
    *,
    everything: bool,
    problems: Sequence[str] = (),
) -> None:
    now, width = system_clock(), terminal_width()
    containers = [each for state in states for each in containers_of(state)]
    overview = overview_of(each for each in containers if each.is_under(policy))
    totals, paused = overview.totals, [each.policy for each in ledger.controls.pauses(now)]
    printer = OverviewPrinter(remedies_for(flags, paused), width, everything)

    pause = ""
    if "" in paused or policy in paused:
        pause = "paused; "
    elif paused:
        pause = "partly paused; "
    # The current and the skipped are counted at the end too, so they give way if the line is too long.
    lines = [
        f"{pause}{totals_text(totals, each)}; {health_text(health)}"
        for each in (SECTIONS, (*_ACTIVE, "current"), _ACTIVE, _ACTIVE[:1])
    ]
    headline = next((each for each in lines if not width or len(each) <= width), lines[-1])
    printer.print_line(headline, bold=True)
    notices = notices_of(ledger, health, now, problems)
    for notice in notices if everything else notices[:_MAX_NOTICES]:
        printer.print_line(f"! {notice}", "yellow")
    if notices[_MAX_NOTICES:] and not everything:
        printer.print_line(f"! and {len(notices) - _MAX_NOTICES} more; --all shows them", "yellow")

    printer.print(overview, list(SECTIONS) if everything else _ACTIVE)
    hidden = [
        f"{totals[each]:,} {each}" for each in reversed(SECTIONS) if each not in _ACTIVE and totals[each]
    ]
    if not totals and policy:
        hint = close_name(policy, {each.policy for each in containers}) or "."
        printer.print_line(f"No container is selected by policy {policy}{hint}")
    elif not totals:
        printer.print_line("No container is selected.")
    elif hidden and not everything:
        printer.print_line("")
        printer.print_line(f"Not shown without --all: {' and '.join(hidden)}.")
