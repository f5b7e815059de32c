"""`updater plan`."""

import sys
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.lines import echo
from updater.cli.options import At, ConfigFile, Context, Kubeconfig, UpdaterNamespace, option, parse_at
from updater.model.holds import HOLDS
from updater.model.text import first_few, printable
from updater.model.workload import Key, Workload

if TYPE_CHECKING:
    from updater.config.schema import Config
    from updater.config.update_policy import UpdatePolicy
    from updater.daemon.components import Components
    from updater.decide.decision import PolicyDecision
    from updater.ledger.state import WorkloadState
    from updater.model.record import Record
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

    def record(self, record: "Record") -> None:
        if self._namespace in {None, record.namespace}:
            self.records.append(record)

    def on_report(self, state: "WorkloadState", decisions: Sequence["PolicyDecision"]) -> None:
        if self._namespace in {None, state.key.namespace}:
            self.states[state.key] = state
            self.plans += [
                each.plan
                for each in decisions
                if each.policy.git and each.plan and each.plan.data and each.is_next
            ]

    def message(self, level: str, text: str, **details: str) -> None:
        if level != "info" and self._namespace in {None, details.get("namespace", self._namespace)}:
            names = self._workloads_by_message.setdefault(text, set())
            if "name" in details:
                names.add(f"{details['namespace']}/{details['name']}")

    def warn(self, text: str, **details: str) -> None:
        self.message("warning", text, **details)

    def messages(self) -> Iterator[str]:
        """Each once, however many workloads it concerns."""
        for text, names in self._workloads_by_message.items():
            yield f"{first_few(sorted(names), 1)}: {text}" if names else text


def _print_diff(diff: bytes, found: _Collector) -> None:
    """What keeps an edit out of the diff goes to standard error."""
    if sys.stdout.isatty():
        lines = diff.decode(errors="replace").replace("\r\n", "\n").split("\n")
        diff = "\n".join(map(printable, lines)).encode()
    sys.stdout.buffer.write(diff)
    for each in found.records:
        is_held = each.hold and HOLDS[each.reason_code].ends != "turn"
        if is_held or (each.pending or each.outcome) in {"CheckFailed", "ImageNotTrusted"}:
            found.warn(each.reason, **each.key.fields)
    if not diff:
        found.warn("there is nothing to commit")


def _warn_of_redeploys(components: "Components", found: _Collector) -> None:
    for record in found.records:
        workload = components.workloads.get(record.key)
        policy = (
            components.policies.owner_by_container(workload).get(record.container or "") if workload else None
        )
        is_patched = (
            policy
            and policy.is_direct
            and not policy.notify_only
            and not policy.rollout.reapply_after_redeploy
            and record.outcome != "Skipped"
        )
        if workload and workload.deploy_tool and is_patched:
            found.warn(_OVERWRITTEN.format(workload.deploy_tool), **record.key.fields)


async def _warn_of_missing_cron_jobs(components: "Components", found: _Collector) -> None:
    """Also for a workload that has no update yet. For one that has, it is the outcome."""
    from updater.model.errors import CheckError

    failed = {each.key for each in found.records if (each.pending or each.outcome) == "CheckFailed"}
    for key in found.states.keys() - failed:
        workload = found.states[key].workload
        owners = components.policies.owners(workload)
        updating = (each for each in owners if not each.notify_only and not each.reason_to_skip(workload))
        for step in (step for each in updating for step in each.rollout.jobs_for(workload)):
            if components.cluster.is_connected:
                try:
                    await step.find(components.cluster, workload)
                except CheckError as error:
                    found.warn(str(error), **key.fields)
            elif not step.optional and step.cron_job_of(workload) not in components.workloads.from_files:
                found.warn(
                    f"{step.name} needs {step.cron_job_of(workload)}, which is not in the manifests",
                    **key.fields,
                )


def _read_manifests(
    paths: list[Path], namespace: str | None, config: "Config", found: _Collector
) -> tuple[list[Workload], list["UpdatePolicy"]]:
    from updater.cli.policy_files import PolicyFiles
    from updater.kube.manifests import read_workloads

    files = PolicyFiles(namespace)
    read = read_workloads(paths, namespace or "default", found.warn, config.build_kinds(), files.add)
    given = [each for each in read if not config.namespaces or each.namespace in config.namespaces]
    if not read:
        found.warn(
            "the manifests hold no Deployment, StatefulSet, DaemonSet or CronJob, nor a known custom kind"
        )
    if outside := sorted({each.namespace for each in read} - {each.namespace for each in given}):
        hint = "; for manifests that name no namespace, pass --namespace" * ("default" in outside)
        found.warn(f"left out, as not among the config's namespaces: {', '.join(outside)}{hint}")
    return given, list(files.policies.values())


def _warn_of_update_policies(components: "Components", found: _Collector) -> None:
    from updater.policy.readiness import readiness_of

    for namespace in components.update_policies.by_namespace:
        workloads = components.workloads.in_namespace(namespace)
        for name, each in readiness_of(components.policies, namespace, workloads).items():
            reason, message = each.condition
            if reason != "Accepted" or each.older or each.parents.keys() & each.team.ignored.keys():
                found.warn(f"UpdatePolicy {name} is {reason}: {message}", namespace=namespace)


def plan(
    config: ConfigFile,
    at: At = None,
    filename: Annotated[
        list[Path] | None, option("--filename -f MANIFESTS", "Files, folders or - in place of a cluster.")
    ] = None,
    namespace: Annotated[
        str | None,
        option("--namespace -n NAME", "Only this namespace. With -f: for manifests that name none."),
    ] = None,
    output: Annotated[
        PlanOutput, option("--output -o", "How to print it. diff shows the edits to Git.")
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
    from updater.commands.dry_run_ledger import ledger_for_plan
    from updater.config.load import load_config
    from updater.daemon.components import build
    from updater.daemon.once import run_once
    from updater.kube.api import Api
    from updater.kube.login import KubeconfigFlags, Login
    from updater.report.audit import audit_entry
    from updater.report.reporter import Reporter
    from updater.status.remedies import Remedies, flag_words

    only_namespace = None if filename else namespace
    now, loaded, found = parse_at(at), load_config(config), _Collector(only_namespace)
    given, update_policies = _read_manifests(filename, namespace, loaded, found) if filename else ([], [])

    instance = flag_words(instance=loaded.instance != "updater" and loaded.instance)
    flags = flag_words(kubeconfig=kubeconfig, context=context, updater_namespace=updater_namespace)
    table = PlanTable(Remedies(flags, instance, str(config)))

    async def decide() -> tuple[bool, bytes]:
        async with contextlib.AsyncExitStack() as stack:
            api = ledger = None
            if not filename:
                login = await Login.find(KubeconfigFlags(kubeconfig, context))
                api = await stack.enter_async_context(Api(login, lambda: False))
                ledger, warnings = await ledger_for_plan(api, loaded, updater_namespace)
                for each in warnings:
                    found.warn(each)
            components = await stack.enter_async_context(
                build(
                    loaded,
                    api,
                    Reporter(found),
                    dry_run=True,
                    clock=lambda: now,
                    ledger=ledger,
                    on_report=found.on_report,
                )
            )
            components.workloads.from_files = {each.key: each for each in given}
            components.update_policies.add(update_policies)
            with progress("Asking the sources") as advance:
                complete = await run_once(components, advance, only_namespace)
            _warn_of_update_policies(components, found)
            _warn_of_redeploys(components, found)
            await _warn_of_missing_cron_jobs(components, found)
            if output == PlanOutput.TABLE:
                await table.fill(components, api, [*found.states.values()], only_namespace, now)
            diff = await diff_of(components.branches, found.plans) if output == PlanOutput.DIFF else b""
            return complete, diff

    complete, diff = asyncio.run(decide())
    found.records.sort(key=lambda each: (each.namespace, each.kind, each.name, each.container or ""))
    if output == PlanOutput.DIFF:
        _print_diff(diff, found)
    elif output == PlanOutput.JSON:
        print_json([audit_entry(each, lambda: now) for each in found.records])
    elif found.records or complete:
        table.print(found.records)
    for message in found.messages():
        echo(f"updater: {message}", err=True)
    raise typer.Exit(0 if complete else 1)
