"""`updater plan`."""

import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.options import At, ConfigFile, Context, Kubeconfig, UpdaterNamespace, parse_at
from updater.model.holds import HOLDS
from updater.model.record import Record
from updater.model.text import printable
from updater.model.workload import Key

if TYPE_CHECKING:
    from updater.config.schema import Config
    from updater.daemon.components import Components
    from updater.decide.decision import PolicyDecision
    from updater.kube.api import Api
    from updater.ledger.ledger import Ledger
    from updater.ledger.state import WorkloadState
    from updater.targets.target import Plan

_OVERWRITTEN = (
    "{} deploys it, and the next deploy puts its own image back; set writeTo.git, or rollout.onRedeploy"
)


class PlanOutput(StrEnum):
    TABLE = "table"
    JSON = "json"
    DIFF = "diff"


class _Collector:
    """A plan for one namespace also decides for the workloads that its own move with, and leaves those out here."""

    def __init__(self, namespace: str | None) -> None:
        self._namespace = namespace
        self.records: list[Record] = []
        self.states: dict[Key, WorkloadState] = {}
        self.plans: list[Plan] = []
        """What would be written, also if it waits only for maintenance to open, or for its turn."""
        self._workloads_by_message: dict[str, set[str]] = {}

    def record(self, record: Record) -> None:
        if self._namespace in {None, record.namespace}:
            self.records.append(record)

    def on_report(self, state: "WorkloadState", decisions: Sequence["PolicyDecision"]) -> None:
        if self._namespace in {None, state.key.namespace}:
            self.states[state.key] = state
            self.plans += [each.plan for each in decisions if each.plan and each.plan.data and each.is_next]

    def message(self, level: str, text: str, **details: str) -> None:
        if level != "info" and self._namespace in {None, details.get("namespace", self._namespace)}:
            names = self._workloads_by_message.setdefault(text, set())
            if "name" in details:
                names.add(f"{details['namespace']}/{details['name']}")

    def messages(self) -> Iterator[str]:
        """Each once, however many workloads it concerns."""
        for text, names in self._workloads_by_message.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            yield f"{min(names)}{more}: {text}" if names else text


def _print_diff(diff: bytes, records: list[Record], found: _Collector) -> None:
    """What keeps an edit out of the diff goes to standard error."""
    if sys.stdout.isatty():
        diff = "\n".join(
            map(printable, diff.decode(errors="replace").replace("\r\n", "\n").split("\n"))
        ).encode()
    sys.stdout.buffer.write(diff)
    for each in records:
        is_held = each.hold and HOLDS[each.reason_code].ends != "turn"
        if is_held or (each.pending or each.outcome) in {"CheckFailed", "ImageNotTrusted"}:
            found.message("warning", each.reason, **each.key._asdict())
    if not diff:
        found.message("warning", "there is nothing to commit")


def _warn_of_redeploys(components: "Components", found: _Collector) -> None:
    for record in found.records:
        workload, policy = (
            components.workloads.get(record.key),
            components.policies.named(record.policy),
        )
        is_patched = (
            policy
            and policy.is_direct
            and not policy.notify_only
            and not policy.rollout.reapply_after_redeploy
            and record.outcome != "Skipped"
        )
        if workload and workload.deploy_tool and is_patched:
            found.message("warning", _OVERWRITTEN.format(workload.deploy_tool), **record.key._asdict())


async def _find_ledger(
    api: "Api | None", config: "Config", namespace: str | None, found: _Collector
) -> "Ledger | None":
    from updater.commands.dry_run_ledger import ledger_for_plan

    if api is None:
        return None
    ledger, warnings = await ledger_for_plan(api, config.instance, namespace, config.namespaces or ())
    for each in warnings:
        found.message("warning", each)
    return ledger


def plan(
    config: ConfigFile,
    at: At = None,
    filename: Annotated[
        list[Path] | None,
        typer.Option(
            "--filename", "-f", metavar="MANIFESTS", help="Files, folders or - in place of a cluster."
        ),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace",
            "-n",
            metavar="NAME",
            help="Only this namespace. With -f: for manifests that name none.",
        ),
    ] = None,
    output: Annotated[
        PlanOutput, typer.Option("--output", "-o", help="How to print it. diff shows the edits to Git.")
    ] = PlanOutput.TABLE,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Show what the updater would do, and why. Writes nothing."""
    import asyncio
    import contextlib

    from updater.cli.plan_output import PlanTable, diff_of
    from updater.cli.terminal import print_json, progress
    from updater.config.load import load_config
    from updater.daemon.components import build
    from updater.daemon.once import run_once
    from updater.kube.api import Api
    from updater.kube.login import KubeconfigFlags, Login
    from updater.kube.manifests import read_workloads
    from updater.report.audit import audit_entry
    from updater.report.reporter import Reporter
    from updater.status.remedies import Remedies, flag_words

    now, loaded, found = parse_at(at), load_config(config), _Collector(None if filename else namespace)
    read = read_workloads(filename or [], namespace or "default", lambda text: found.message("warning", text))
    given = [each for each in read if not loaded.namespaces or each.namespace in loaded.namespaces]
    if filename and not read:
        found.message("warning", "the manifests hold no Deployment, StatefulSet, DaemonSet or CronJob")
    if outside := sorted({each.namespace for each in read} - {each.namespace for each in given}):
        hint = "; for manifests that name no namespace, pass --namespace" * ("default" in outside)
        found.message(
            "warning", f"left out, as not among the config's namespaces: {', '.join(outside)}{hint}"
        )

    instance = flag_words(instance=loaded.instance != "updater" and loaded.instance)
    flags = flag_words(kubeconfig=kubeconfig, context=context, updater_namespace=updater_namespace)
    table = PlanTable(Remedies(flags, instance, str(config)))

    async def decide() -> tuple[bool, bytes]:
        connect = (
            contextlib.nullcontext()
            if filename
            else Api(await Login.find(KubeconfigFlags(kubeconfig, context)), lambda: False)
        )
        async with (
            connect as api,
            build(
                loaded,
                api,
                Reporter(found),
                dry_run=True,
                clock=lambda: now,
                ledger=await _find_ledger(api, loaded, updater_namespace, found),
                on_report=found.on_report,
            ) as components,
        ):
            components.workloads.from_files = {each.key: each for each in given}
            with progress("Asking the sources") as advance:
                complete = await run_once(components, advance, None if filename else namespace)
            _warn_of_redeploys(components, found)
            if output == PlanOutput.TABLE:
                await table.fill(
                    components, api, [*found.states.values()], None if filename else namespace, now
                )
            return complete, await diff_of(
                components.branches, found.plans
            ) if output == PlanOutput.DIFF else b""

    complete, diff = asyncio.run(decide())
    records = sorted(
        found.records, key=lambda each: (each.namespace, each.kind, each.name, each.container or "")
    )
    if output == PlanOutput.DIFF:
        _print_diff(diff, records, found)
    elif output == PlanOutput.JSON:
        print_json([audit_entry(each, lambda: now) for each in records])
    elif records or complete:
        table.print()
    for message in found.messages():
        typer.echo(f"updater: {printable(message)}", err=True)
    raise typer.Exit(0 if complete else 1)
