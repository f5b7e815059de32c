"""`updater plan`."""

from pathlib import Path
from typing import Annotated

import typer

from updater.cli.options import ConfigFile, Context, Kubeconfig, Output, OutputFormat
from updater.model.errors import ConfigError
from updater.model.record import Record
from updater.model.text import printable
from updater.model.time import parse_instant, system_clock


class _Collector:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self.messages: list[str] = []

    def record(self, record: Record) -> None:
        self.records.append(record)

    def message(self, level: str, text: str, **details: str) -> None:
        if level != "info":
            self.messages.append(
                f"{details['namespace']}/{details['name']}: {text}" if "name" in details else text
            )


def plan(
    config: ConfigFile,
    at: Annotated[str | None, typer.Option(metavar="RFC3339", help="Decide as if it were this time.")] = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename", "-f", metavar="MANIFESTS", help="Files, folders or - in place of a cluster."
        ),
    ] = None,
    output: OutputFormat = Output.TABLE,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what a pass would do, and why. Writes nothing."""
    import asyncio
    import contextlib

    from updater.cli.terminal import print_json, progress
    from updater.config.load import load_config
    from updater.daemon.engine import assemble
    from updater.daemon.once import run_once
    from updater.kube.api import Api
    from updater.kube.login import Login, Target
    from updater.kube.manifests import read_workloads
    from updater.report.audit import audit_entry
    from updater.report.reporter import Reporter

    try:
        now = parse_instant(at) if at is not None else system_clock()
    except ValueError as error:
        raise ConfigError(f"--at: {error}") from None
    loaded, found = load_config(config), _Collector()
    given = [
        each
        for each in read_workloads(filename or [])
        if each.namespace in (loaded.namespaces or [each.namespace])
    ]

    async def decide() -> bool:
        connect = (
            contextlib.nullcontext()
            if filename
            else Api(await Login.find(Target(kubeconfig, context)), lambda: False)
        )
        async with (
            connect as api,
            assemble(loaded, api, Reporter(found), dry_run=True, clock=lambda: now) as engine,
        ):
            engine.fleet.given = {each.key: each for each in given}
            with progress("Asking the sources") as advance:
                return await run_once(engine, advance)

    complete = asyncio.run(decide())
    records = sorted(found.records, key=lambda each: (each.namespace, each.kind, each.name, each.container))
    if output == Output.JSON:
        print_json([audit_entry(each, lambda: now) for each in records])
    elif records or complete:
        _print_table(records)
    for message in found.messages:
        typer.echo(f"updater: {printable(message)}", err=True)
    raise typer.Exit(0 if complete else 1)


def _print_table(records: list[Record]) -> None:
    from updater.cli.terminal import outcome_text, print_table

    if not records:
        typer.echo("No policy selects any container.")
        return
    print_table(
        ["NAMESPACE", "WORKLOAD", "CONTAINER", "POLICY", "RUNNING", "NEXT", "OUTCOME", "WHY"],
        (
            [
                each.namespace,
                f"{each.kind}/{each.name}",
                each.container,
                each.policy,
                each.current_version,
                each.next_version,
                outcome_text(each.outcome, each.hold, each.pending),
                each.reason,
            ]
            for each in records
        ),
    )
