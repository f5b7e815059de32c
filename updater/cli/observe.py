"""The `updater observe` command and its flags. The flags shared with `oc observe` 4.20 come first."""

import signal
from typing import Annotated

import typer

from updater.cli.oc_syntax import SCRIPT
from updater.cli.options import Context, Kubeconfig, Namespace, duration_of, option

Words = list[str] | None


def observe(
    invocation: typer.Context,
    resource: Annotated[str, typer.Argument(metavar="RESOURCE", help="As for kubectl, such as svc.")],
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, option("--all-namespaces -A", "Every namespace.")] = False,
    selector: Annotated[str, option("--selector -l LABELS", "Only these objects.")] = "",
    template: Annotated[str, option("--template TEXT", "Makes the last argument.")] = "",
    argument: Annotated[
        Words, option("--argument -a TEXT", "As --template; repeats are joined by spaces.")
    ] = None,
    output: Annotated[
        str,
        option(
            "--output -o FORMAT",
            "jsonpath, jsonpath-as-json, jsonpath-file, go-template or go-template-file.",
        ),
    ] = "jsonpath",
    lenient: Annotated[
        bool, option("--allow-missing-template-keys", "With =false, a missing key is an error.")
    ] = True,
    # The hidden flags are old names that `oc` still accepts.
    strict: Annotated[bool, typer.Option("--strict-templates", hidden=True)] = False,
    type_variable: Annotated[
        str, option("--type-env-var NAME", "Variable to set to Sync, Added, Updated or Deleted.")
    ] = "",
    object_variable: Annotated[
        str, option("--object-env-var NAME", "Variable to set to the object's JSON, of up to 128 KiB.")
    ] = "",
    delete: Annotated[
        Words, option("--delete -d WORD", "The command for deletions; repeat for each word.")
    ] = None,
    names: Annotated[
        Words,
        option("--names WORD", "A command that prints known NAMESPACE/NAMEs, to find missed deletions."),
    ] = None,
    once: Annotated[bool, option("--once", "Exit after the objects that exist now.")] = False,
    exit_after: Annotated[str, option("--exit-after DURATION", "Exit 0 after this long.")] = "0",
    resync_period: Annotated[
        str, option("--resync-period DURATION", "Run for every object again this often.")
    ] = "0",
    maximum_errors: Annotated[
        int, option("--maximum-errors N", "Exit 1 after N errors; -1 for no limit.")
    ] = 20,
    retry_status: Annotated[
        int, option("--retry-on-exit-code N", "Retry a command that exits with this.")
    ] = 0,
    retries: Annotated[int, option("--retry-count N", "How many times to retry.")] = 2,
    listen: Annotated[
        str, option("--listen-addr HOST:PORT", "Serve probes and metrics; empty for none.")
    ] = ":11251",
    print_metrics: Annotated[
        bool, option("--print-metrics-on-exit", "Print metrics to standard output on exit.")
    ] = False,
    quiet: Annotated[bool, option("--quiet -q", "Print no line before each run.")] = False,
    no_headers: Annotated[bool, typer.Option("--no-headers", hidden=True)] = False,
    field_selector: Annotated[str, option("--field-selector FIELDS", "As for kubectl.")] = "",
    filters: Annotated[
        Words, option("--filter RULE", "Only objects with {PATH}, {PATH}=VALUE or {PATH}!=VALUE.")
    ] = None,
    when_changed: Annotated[
        Words, option("--when-changed {PATH}", "Only updates that change one of these fields.")
    ] = None,
    workers: Annotated[int, option("--workers N", "Handle this many objects at once.")] = 1,
    timeout: Annotated[
        str, option("--timeout DURATION", "Kill the command's process group after this long.")
    ] = "0",
    bulk: Annotated[bool, option("--bulk", "One run with the whole list on standard input.")] = False,
    pipe: Annotated[bool, option("--pipe", "One process, with a JSON line for each event.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run COMMAND [NAMESPACE] NAME ARGUMENT for each object and each change, as `oc observe` does."""
    # Until a script runs, there is nothing to clean up.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from updater.cli.observing import WatchTarget, check_flags, exit_1_on, run_observer
    from updater.kube.login import KubeconfigFlags
    from updater.observe.conditions import Condition, Field
    from updater.observe.settings import Commands, Limits, Selection, Settings
    from updater.observe.templates.formats import read_template
    from updater.observe.templates.values import MalformedError

    text = " ".join(argument or ()) or template
    with exit_1_on(MalformedError):
        render = read_template(output, text, strict=strict or not lenient) if text else None
    conditions = [Condition.parse(each) for each in filters or ()]
    settings = Settings(
        Selection(selector, field_selector, conditions, [Field(each) for each in when_changed or ()]),
        Commands(invocation.meta[SCRIPT], delete or (), names or (), render, type_variable, object_variable),
        Limits(_seconds("--timeout", timeout), retry_status, retries, maximum_errors),
        workers=workers,
        bulk=bulk,
        pipe=pipe,
        once=once,
        exit_after=_seconds("--exit-after", exit_after),
        resync_period=_seconds("--resync-period", resync_period),
    )
    check_flags(settings)
    watch_target = WatchTarget(KubeconfigFlags(kubeconfig, context), resource, namespace, all_namespaces)
    run_observer(settings, watch_target, listen, quiet=quiet or no_headers, print_metrics=print_metrics)


def _seconds(flag: str, text: str) -> float:
    return duration_of(flag, text).total_seconds()
