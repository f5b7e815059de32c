"""`updater run`."""

import gc
import signal
import sys
from enum import StrEnum
from typing import Annotated

import typer

from updater.cli.options import ConfigFile, Context, Kubeconfig, option
from updater.model.errors import OutputError

# At the default of 700, the imports and each page of JSON set off many collections.
_OBJECTS_PER_COLLECTION = 30_000
_SECONDS_TO_STOP = 8


class LogFormat(StrEnum):
    AUTO = "auto"
    JSON = "json"
    TEXT = "text"


def run(
    config: ConfigFile,
    once: Annotated[
        bool,
        option(
            "--once",
            "One pass; a later run continues its rollouts. Exits 1 on CheckFailed or ImageNotTrusted.",
        ),
    ] = False,
    dry_run: Annotated[bool, option("--dry-run", "Decide and log, but write nothing.")] = False,
    listen: Annotated[
        str | None, option("--listen HOST:PORT", "Serve /healthz, /readyz and /metrics.")
    ] = None,
    leader_elect: Annotated[bool, option("--leader-elect", "Work only while holding the Lease.")] = False,
    admission_policy: Annotated[
        bool, option("--admission-policy", "The chart's admission policy is installed, so rely on it.")
    ] = False,
    log_format: Annotated[
        LogFormat, option("--log-format", "auto is text on a terminal, else JSON.")
    ] = LogFormat.AUTO,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Keep the selected workloads current, and log each decision."""
    # The imports take a second, and a SIGTERM during them must exit cleanly too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    from updater.cli.signals import StoppedError, run_until_stopped
    from updater.daemon.manager import Manager
    from updater.kube.login import KubeconfigFlags
    from updater.report.audit import AuditLog
    from updater.report.reporter import Reporter

    as_json = log_format == LogFormat.JSON or (log_format == LogFormat.AUTO and not sys.stdout.isatty())
    # Without an audit log the daemon must not go on, so it stops as it does for SIGTERM.
    log = AuditLog(sys.stdout, as_json=as_json, on_failure=lambda: signal.raise_signal(signal.SIGTERM))
    log.capture_library_warnings()
    reporter = Reporter(log)
    manager = Manager(config, reporter, dry_run=dry_run, once=once, has_admission_policy=admission_policy)
    try:
        work = manager.run(KubeconfigFlags(kubeconfig, context), listen, leader_elect=leader_elect)
        succeeded = run_until_stopped(work, grace_seconds=_SECONDS_TO_STOP)
    except StoppedError:
        log.message("info", "stopped")
        succeeded = True
    if log.failure:
        raise OutputError(log.failure)
    raise typer.Exit(0 if succeeded else 1)
