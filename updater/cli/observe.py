"""The `updater observe` command and its flags. The flags shared with `oc observe` come first."""

import signal
from typing import Annotated, Any

import typer

from updater.cli.oc_syntax import SCRIPT
from updater.cli.options import Context, Kubeconfig, Namespace
from updater.model.errors import ConfigError
from updater.model.time import parse_duration

Words = list[str] | None


def _flag(*names: str, metavar: str | None = None, help_text: str = "") -> Any:
    """A typer option. Without `help_text` it is hidden, which is for old names that `oc` still accepts."""
    return typer.Option(*names, metavar=metavar, help=help_text, hidden=not help_text)


def observe(
    invocation: typer.Context,
    resource: Annotated[str, typer.Argument(metavar="RESOURCE", help="As for kubectl, such as svc.")],
    namespace: Namespace = None,
    all_namespaces: Annotated[bool, _flag("--all-namespaces", "-A", help_text="Every namespace.")] = False,
    selector: Annotated[
        str, _flag("--selector", "-l", metavar="LABELS", help_text="Only these objects.")
    ] = "",
    template: Annotated[str, _flag("--template", metavar="TEXT", help_text="Makes the last argument.")] = "",
    argument: Annotated[
        Words,
        _flag("--argument", "-a", metavar="TEXT", help_text="As --template; repeats are joined by spaces."),
    ] = None,
    output: Annotated[
        str,
        _flag("--output", "-o", metavar="FORMAT", help_text="jsonpath or go-template; add -file for a path."),
    ] = "jsonpath",
    lenient: Annotated[
        bool, _flag("--allow-missing-template-keys", help_text="With =false, a missing key is an error.")
    ] = True,
    strict: Annotated[bool, _flag("--strict-templates")] = False,
    type_variable: Annotated[
        str,
        _flag(
            "--type-env-var", metavar="NAME", help_text="Variable to set to Sync, Added, Updated or Deleted."
        ),
    ] = "",
    object_variable: Annotated[
        str, _flag("--object-env-var", metavar="NAME", help_text="Variable to set to the object's JSON.")
    ] = "",
    delete: Annotated[
        Words,
        _flag("--delete", "-d", metavar="WORD", help_text="The command for deletions; repeat for each word."),
    ] = None,
    names: Annotated[
        Words,
        _flag(
            "--names", metavar="WORD", help_text="A command that lists known names, to find missed deletions."
        ),
    ] = None,
    once: Annotated[bool, _flag("--once", help_text="Exit after the objects that exist now.")] = False,
    exit_after: Annotated[
        str, _flag("--exit-after", metavar="DURATION", help_text="Exit 0 after this long.")
    ] = "0",
    resync_period: Annotated[
        str, _flag("--resync-period", metavar="DURATION", help_text="Run for every object again this often.")
    ] = "0",
    maximum_errors: Annotated[
        int, _flag("--maximum-errors", metavar="N", help_text="Exit 1 after N errors; -1 for no limit.")
    ] = 20,
    retry_status: Annotated[
        int, _flag("--retry-on-exit-code", metavar="N", help_text="Retry a command that exits with this.")
    ] = 0,
    retries: Annotated[int, _flag("--retry-count", metavar="N", help_text="How many times to retry.")] = 2,
    listen: Annotated[
        str,
        _flag("--listen-addr", metavar="HOST:PORT", help_text="Serve probes and metrics; empty for none."),
    ] = ":11251",
    print_metrics: Annotated[
        bool, _flag("--print-metrics-on-exit", help_text="Print metrics to standard output on exit.")
    ] = False,
    quiet: Annotated[bool, _flag("--quiet", "-q", help_text="Print no line before each run.")] = False,
    no_headers: Annotated[bool, _flag("--no-headers")] = False,
    field_selector: Annotated[
        str, _flag("--field-selector", metavar="FIELDS", help_text="As for kubectl.")
    ] = "",
    filters: Annotated[
        Words,
        _flag(
            "--filter", metavar="RULE", help_text="Only objects with {PATH}, {PATH}=VALUE or {PATH}!=VALUE."
        ),
    ] = None,
    when_changed: Annotated[
        Words,
        _flag("--when-changed", metavar="{PATH}", help_text="Only updates that change one of these fields."),
    ] = None,
    workers: Annotated[
        int, _flag("--workers", metavar="N", help_text="Handle this many objects at once.")
    ] = 1,
    timeout: Annotated[
        str,
        _flag("--timeout", metavar="DURATION", help_text="Kill the command's process group after this long."),
    ] = "0",
    bulk: Annotated[
        bool, _flag("--bulk", help_text="One run with the whole list on standard input.")
    ] = False,
    pipe: Annotated[bool, _flag("--pipe", help_text="One process, with a JSON line for each event.")] = False,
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
    settings = Settings(
        Selection(
            selector,
            field_selector,
            [Condition.parse(each) for each in filters or ()],
            [Field(each) for each in when_changed or ()],
        ),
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
    try:
        return parse_duration(text).total_seconds()
    except ValueError as error:
        raise ConfigError(f"{flag}: {error}") from None
