"""Prints a plan: as `status` shows the fleet, or as a unified diff that `git apply` reads."""

import asyncio
import contextlib
import difflib
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

import typer

from updater.cli.status_output import OverviewPrinter, terminal_width
from updater.daemon.components import Components
from updater.git.branches import Branches
from updater.git.tree import EditedTree
from updater.kube.api import Api
from updater.kube.custom_informer import discover
from updater.kube.informer import name_of
from updater.kube.kinds import KINDS
from updater.kube.kinds.kind import Kind
from updater.ledger.state import WorkloadState
from updater.model.errors import CheckError
from updater.model.outcomes import COMMIT_TAG
from updater.model.record import Record
from updater.model.text import printable
from updater.model.workload import CANARY_LABEL, Key, Workload
from updater.policy.policy import Policy
from updater.sources.commit_tags import commit_pattern, is_commit_tag
from updater.sources.named import DigestGetter
from updater.status.containers import ContainerView, at_rest, in_flight
from updater.status.overview import counted, overview_of, totals_text
from updater.status.remedies import Remedies
from updater.status.states import CURRENT, SECTIONS
from updater.targets.git.base import write_edits
from updater.targets.git.plan import GitPlan
from updater.targets.target import Plan


@dataclass(slots=True)
class PlanTable:
    remedies: Remedies
    _containers: list[ContainerView] = field(default_factory=list)
    _workloads: set[Key] = field(default_factory=set)
    _in_charts: set[Key] = field(default_factory=set)
    _unlisted_kinds: set[str] = field(default_factory=set)
    _of_other_kinds: dict[tuple[str, str], list[Key]] = field(default_factory=dict)
    """By policy and kind."""
    _without_charts: list[str] = field(default_factory=list)
    """The policies for charts that select none."""
    _on_commit_tags: dict[tuple[str, str], set[Key]] = field(default_factory=dict)
    """By policy, and the pattern that would follow them."""

    async def fill(
        self,
        components: Components,
        api: Api | None,
        states: Sequence[WorkloadState],
        namespace: str | None,
        now: datetime,
    ) -> None:
        paused = [each.policy for each in components.ledger.controls.pauses(now)]
        self.remedies = replace(self.remedies, paused_policies=paused)
        self._containers = [each for state in states for each in _views_of(state)]
        self._workloads = set(components.workloads.from_files)
        self._in_charts = {
            one.key for each in states if each.entry.offered for one in each.workload.pod_owners
        }
        for state in states:
            self._note_commit_tags(components, state)
        if api and not namespace:
            in_use = {
                each.name for state in states for each in components.policies.config_owners(state.workload)
            }
            for_charts = (each.name for each in components.config.policies if each.select.charts)
            self._without_charts = [each for each in for_charts if each not in in_use]
        for workload in components.workloads.from_files.values():
            self._note_kind(components, workload)
        namespaces = [namespace] if namespace else components.config.namespaces
        if api is None:
            return
        kinds = components.workloads.kinds
        for name in (each.name for each in kinds.with_images):
            # Most clusters lack most custom kinds. For one that is selected, the plan itself warns.
            with contextlib.suppress(CheckError):
                for each in () if await discover(api, kinds, name) else namespaces or (None,):
                    try:
                        await self._list_workloads(components, api, kinds[name], each)
                    except CheckError:
                        self._unlisted_kinds.update([name] * (name in KINDS))

    async def _list_workloads(
        self, components: Components, api: Api, kind: Kind, namespace: str | None
    ) -> None:
        """The plan's own cache has only the kinds and workloads that are selected."""
        policies = _for_images(components)
        needs_only_names = kind.name in KINDS and all(kind.name in each.selection.kinds for each in policies)
        query = {"labelSelector": f"!{CANARY_LABEL}"}
        async for page in api.pages(kind.resource, namespace, query, metadata=needs_only_names):
            for item in page["items"]:
                if needs_only_names:
                    self._workloads.add(Key(kind.name, *name_of(item)))
                elif (workload := kind.read(item)).containers:
                    self._workloads.add(workload.key)
                    self._note_kind(components, workload)

    def _note_kind(self, components: Components, workload: Workload) -> None:
        """Notes a workload that only `select.kinds` keeps from a policy."""
        # Such as a CronJob that is only the template of a backup. It would be skipped anyway.
        if workload.paused:
            return
        for policy in () if components.policies.owners(workload) else _for_images(components):
            selection = replace(policy.selection, kinds=frozenset({workload.kind}))
            is_selected = selection.selects_workload(workload) and workload.kind not in policy.selection.kinds
            if is_selected and any(map(selection.selects_container, workload.containers)):
                self._of_other_kinds.setdefault((policy.name, workload.kind), []).append(workload.key)
                return

    def _note_commit_tags(self, components: Components, state: WorkloadState) -> None:
        for name, policy in components.policies.owner_by_container(state.workload).items():
            if (offered := state.entry.offered.get(name)) and (tag := offered.current_version):
                # Such a tag never moves, so following its digest brings nothing either.
                is_pinned = isinstance(policy.source.getter, DigestGetter) and is_commit_tag(tag)
                if offered.code == COMMIT_TAG or (is_pinned and offered.outcome != "Skipped"):
                    self._on_commit_tags.setdefault((policy.name, commit_pattern(tag)), set()).add(state.key)

    def print(self, records: Sequence[Record]) -> None:
        printer = OverviewPrinter(self.remedies, terminal_width(), is_complete=True)
        overview = overview_of(self._containers)
        title = totals_text(overview.totals) if self._containers else "No policy selects any container."
        printer.print_line(title, bold=True)
        printer.print(overview, list(SECTIONS))
        for each in (each for each in records if each.chart_changes):
            printer.print_line("")
            versions = f"{each.current_version} → {each.next_version}"
            printer.print_line(f"{each.key}, chart {each.container} {versions}", bold=True)
            for line in (each.chart_changes or "").splitlines():
                printer.print_line(f"  {line}")
        for (policy, pattern), workloads in sorted(self._on_commit_tags.items()):
            printer.print_line("")
            printer.print_line(
                f"Policy {policy} finds no updates for the commit tags of {_one_of(workloads)}. "
                "To follow the newest build, give it this source, "
                "or add a policy before it that selects those containers:"
            )
            typer.echo(f"    source:\n      registry:\n        scheme: newest\n        pattern: '{pattern}'")
        if others := self._workloads - self._in_charts - {each.key for each in self._containers}:
            example = min(others, key=lambda each: (each.namespace, each.name))
            printer.print_line("")
            printer.print_line(
                f"{counted(len(others), 'workload')} not selected by any policy, such as {example}; "
                "`updater explain` says why."
            )
        for (policy, kind), keys in sorted(self._of_other_kinds.items()):
            printer.print_line(f"Policy {policy} would select {_one_of(keys)} if select.kinds had {kind}.")
        for name in self._without_charts:
            printer.print_line(
                f"Policy {name} selects no chart. Namespaces and names are those of the Application or the "
                "HelmRelease, and a chart in a Chart.yaml or a kustomization needs its repository under `git`."
            )
        if kinds := sorted(self._unlisted_kinds):
            printer.print_line(f"Not counted, since they couldn't be listed: {', '.join(kinds)}.")


def _one_of(keys: Collection[Key]) -> str:
    return str(min(keys)) + f" and {len(keys) - 1:,} more" * (len(keys) > 1)


def _for_images(components: Components) -> list[Policy]:
    return [each for each in components.policies.in_order if not each.selection.charts]


def _views_of(state: WorkloadState) -> Iterator[ContainerView]:
    """The plan's decisions, with what the ledger knows of the workload's earlier updates."""
    rollout = state.rollout
    for container in state.entry.offered:
        view = at_rest(state, container)
        # The workload names the new image from the start, so a decision alone calls it current.
        is_in_flight = view.state is CURRENT and rollout and container in rollout.changes
        yield in_flight(state, container, rollout) if rollout and is_in_flight else view


async def diff_of(branches: Branches, plans: Iterable[Plan]) -> bytes:
    trees: dict[tuple[str, str], EditedTree] = {}
    for change in (GitPlan.model_validate(each.data) for each in plans):
        branch = (change.repository, change.branch)
        if branch not in trees:
            trees[branch] = EditedTree((await branches.head(*branch)).tree)
        await asyncio.to_thread(write_edits, trees[branch], change.edits.values(), is_revert=False)
    lines: list[bytes] = []
    for (repository, name), tree in sorted(trees.items()):
        lines.append(f"# repository {repository}, branch {printable(name)}\n".encode())
        lines += (line for path in sorted(tree.edited) for line in _file_diff(tree, path))
    return b"".join(lines)


def _file_diff(tree: EditedTree, path: str) -> Iterator[bytes]:
    before, after = (io.BytesIO(each).readlines() for each in (tree.base.read(path), tree.read(path)))
    names = (f"{side}/{printable(path)}".encode() for side in "ab")
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, *names):  # type: ignore[arg-type]
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
