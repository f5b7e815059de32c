"""The `updater history` command, which prints what the ledger remembers of one workload or of the fleet."""

from enum import StrEnum
from typing import Annotated

import typer

from updater.cli.lines import warn
from updater.cli.options import Context, Instance, Kubeconfig, UpdaterNamespace, duration_of, option
from updater.model.policy_ids import names_of


class HistoryOutput(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def history(
    workload: Annotated[
        str | None,
        typer.Argument(metavar="[KIND/NAME]", help="Such as deploy/web. Without it: the whole fleet."),
    ] = None,
    namespace: Annotated[
        str | None, option("--namespace -n NAME", "Only this one. With a name, the default is the context's.")
    ] = None,
    since: Annotated[str | None, option("--since DURATION", "Only the last 2h, or 7d.")] = None,
    output: Annotated[HistoryOutput, option("--output -o", "How to print it.")] = HistoryOutput.TABLE,
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show recent updates, failures, pauses and blocks, oldest first."""
    import asyncio

    from updater.cli.history_output import describe_reach, print_csv, print_history
    from updater.cli.install import InstallFlags, parse_name, warn_if_down
    from updater.cli.terminal import print_json
    from updater.commands.install import find_workload
    from updater.ledger.entries import Entry
    from updater.model.time import system_clock
    from updater.model.workload import Key
    from updater.status.history import HistoryRow, complete_since, control_rows, workload_rows

    now, named = system_clock(), parse_name(workload) if workload is not None else None
    start = now - duration_of("--since", since) if since is not None else None

    async def read() -> tuple[str, list[Entry], list[HistoryRow]]:
        async with InstallFlags(kubeconfig, context, instance, updater_namespace).open(namespace) as install:
            await warn_if_down(install, "this may be out of date")
            stored = install.ledger.workloads
            if install.ledger.damage:
                warn(f"some history is missing: {install.ledger.damage}")
            if workload and named:
                word, name = named
                kind = install.kind_in_ledger(word) or (await install.kind_named(word)).name
                key = Key(kind, namespace or install.api.login.namespace, name)
                entries = [each for each in (stored.find_deleted(key), stored.find(key)) if each]
                if not entries:
                    # Tells a mistyped name from a workload without a history.
                    await find_workload(install.api, await install.kind_named(kind), name, namespace)
                return str(key), entries, []
            only = namespace or install.team_namespace
            entries = [each for each in (*stored.deleted(), *stored) if only in {None, each.key.namespace}]
            policies = {"", *(item.policy for each in entries for item in each.history)}
            policies |= names_of(*{one.policy for each in entries for one in each.offered.values()})
            controls = [
                each for each in control_rows(install.ledger, now) if not only or each.item.policy in policies
            ]
            return f"namespace {only}" if only else "the fleet", entries, controls

    subject, entries, controls = asyncio.run(read())
    everything = sorted([*controls, *workload_rows(entries)], key=lambda each: each.item.at)
    rows = [each for each in everything if start is None or each.item.at >= start]
    reach = describe_reach(everything[0].item.at if everything else None, complete_since(entries))
    if output == HistoryOutput.TABLE:
        empty = f"Nothing has happened to {subject} " + (f"in the last {since}." if since else "yet.")
        print_history(rows, reach, empty)
        return
    if output == HistoryOutput.JSON:
        print_json([each.fields() for each in rows])
    else:
        print_csv(rows)
    typer.echo(f"updater: {reach}", err=True)
