"""The flags and arguments that several commands share."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from updater.model.errors import ConfigError
from updater.model.time import YEARS, parse_instant, system_clock

At = Annotated[str | None, typer.Option("--at", metavar="RFC3339", help="Use this as the current time.")]


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


ConfigFile = Annotated[Path, typer.Option("--config", metavar="FILE", help="The config file.")]
Kubeconfig = Annotated[Path | None, typer.Option("--kubeconfig", metavar="FILE", help="As for kubectl.")]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="As for kubectl.")]
Namespace = Annotated[
    str | None,
    typer.Option("--namespace", "-n", metavar="NAME", help="The namespace; by default the context's."),
]
Instance = Annotated[
    str | None, typer.Option("--instance", metavar="NAME", help="Which install, if there are several.")
]
UpdaterNamespace = Annotated[
    str | None,
    typer.Option("--updater-namespace", metavar="NAME", help="The namespace that the install runs in."),
]
OutputFormat = Annotated[Output, typer.Option("--output", "-o", help="How to print it.")]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="Why. It is recorded with your name.")]
WorkloadName = Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as deploy/web or sts/db.")]


def parse_at(text: str | None) -> datetime:
    try:
        now = system_clock() if text is None else parse_instant(text)
    except ValueError as error:
        raise ConfigError(f"--at: {error}") from None
    if now.year not in YEARS:
        raise ConfigError(f"--at: the year must be from {YEARS[0]} to {YEARS[-1]}")
    return now
