"""Prints text, JSON and progress bars. Text is never interpreted as markup."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

from updater.model.text import printable

_COLOURS = {
    "green": {
        "Updated",
        "WouldUpdate",
        "RolledOut",
        "JobStarted",
        "JobSucceeded",
        "CanaryStarted",
        "Proposed",
        "Committed",
    },
    "yellow": {
        "Held",
        "MaintenanceNotTriggered",
        "RolloutStalled",
        "RolledBack",
        "PodDeleted",
        "SyncTerminated",
    },
    "red": {"CheckFailed", "ImageNotTrusted", "RolloutFailed", "JobFailed"},
}


def console() -> Console:
    """A console that doesn't wrap piped output, so that `grep` finds a workload together with its reason."""
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 10_000)


def colour_of(outcome: str) -> str:
    return next((colour for colour, names in _COLOURS.items() if outcome.partition(" ")[0] in names), "")


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2) + "\n")


@contextlib.contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar that appears only on a terminal and is erased when the block exits."""
    label = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), label, BarColumn(), MofNCompleteColumn())
    errors = Console(stderr=True)
    is_hidden = not sys.stderr.isatty()
    with Progress(*columns, console=errors, transient=True, disable=is_hidden, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
