"""Prints `updater status` for people."""

from collections.abc import Sequence

from updater.cli.install import InstallFlags
from updater.cli.overview_text import OverviewPrinter, terminal_width
from updater.kube.heartbeat import DaemonHealth
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.text import suggestion
from updater.model.time import system_clock
from updater.status.containers import containers_of
from updater.status.overview import health_text, notices_of, overview_of, totals_text
from updater.status.remedies import Remedies, flag_words
from updater.status.states import SECTIONS, Section

_ACTIVE: tuple[Section, ...] = ("problem", "rolling", "available", "waiting")
_MAX_NOTICES = 8


def remedies_for(flags: InstallFlags, paused_policies: Sequence[str] = ()) -> Remedies:
    return Remedies(
        flag_words(kubeconfig=flags.kubeconfig, context=flags.context, updater_namespace=flags.namespace),
        flag_words(instance=flags.instance),
        paused_policies=paused_policies,
    )


def print_status(
    ledger: Ledger,
    health: DaemonHealth,
    states: Sequence[WorkloadState],
    flags: InstallFlags,
    policy: str | None,
    *,
    everything: bool,
) -> None:
    now, width = system_clock(), terminal_width()
    containers = [each for state in states for each in containers_of(state)]
    overview = overview_of(each for each in containers if policy in {None, each.policy})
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
    printer.print_line(
        next((each for each in lines if not width or len(each) <= width), lines[-1]), bold=True
    )
    notices = notices_of(ledger, health, now)
    for notice in notices if everything else notices[:_MAX_NOTICES]:
        printer.print_line(f"! {notice}", "yellow")
    if notices[_MAX_NOTICES:] and not everything:
        printer.print_line(f"! and {len(notices) - _MAX_NOTICES} more; --all shows them", "yellow")

    printer.print(overview, list(SECTIONS) if everything else _ACTIVE)
    hidden = [
        f"{totals[each]:,} {each}" for each in reversed(SECTIONS) if each not in _ACTIVE and totals[each]
    ]
    if not totals and policy:
        hint = suggestion(policy, {each.policy for each in containers}) or "."
        printer.print_line(f"No container is selected by policy {policy}{hint}")
    elif not totals:
        printer.print_line("No container is selected.")
    elif hidden and not everything:
        printer.print_line("")
        printer.print_line(f"Not shown without --all: {' and '.join(hidden)}.")
