"""The flags and arguments that several commands share."""

import contextlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from updater.model.errors import ConfigError
from updater.model.time import YEARS, parse_duration, parse_instant, system_clock


def option(usage: str, help_text: str) -> Any:
    """An option from its names and its value's placeholder, such as `--namespace -n NAME`."""
    names = [word for word in usage.split() if word.startswith("-")]
    placeholder = next((word for word in usage.split() if word not in names), None)
    return typer.Option(*names, metavar=placeholder, help=help_text)


At = Annotated[str | None, option("--at RFC3339", "Use this as the current time.")]


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


ConfigFile = Annotated[Path, option("--config FILE", "The config file.")]
Kubeconfig = Annotated[Path | None, option("--kubeconfig FILE", "As for kubectl.")]
Context = Annotated[str | None, option("--context NAME", "As for kubectl.")]
Namespace = Annotated[str | None, option("--namespace -n NAME", "The namespace; by default the context's.")]
Instance = Annotated[str | None, option("--instance NAME", "Which install, if there are several.")]
UpdaterNamespace = Annotated[
    str | None, option("--updater-namespace NAME", "The namespace that the install runs in.")
]
OutputFormat = Annotated[Output, option("--output -o", "How to print it.")]
Reason = Annotated[str, option("--reason TEXT", "Why. It is recorded with your name.")]
WorkloadName = Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as deploy/web or sts/db.")]


@contextlib.contextmanager
def as_config_error(flag: str = "") -> Iterator[None]:
    """Reports a ValueError as a mistake in the command line, and names `flag` if it is given."""
    try:
        yield
    except ValueError as error:
        raise ConfigError(f"{flag}: {error}" if flag else str(error)) from None


def duration_of(flag: str, text: str) -> timedelta:
    with as_config_error(flag):
        return parse_duration(text)


def parse_at(text: str | None) -> datetime:
    with as_config_error("--at"):
        now = system_clock() if text is None else parse_instant(text)
    if now.year not in YEARS:
        raise ConfigError(f"--at: the year must be from {YEARS[0]} to {YEARS[-1]}")
    return now
