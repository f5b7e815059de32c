"""The entry point of the `updater` command: registers subcommands and maps errors to exit codes."""

import errno
import functools
import inspect
import io
import os
import sys
from collections.abc import Callable
from importlib.util import find_spec, module_from_spec
from typing import Annotated, Any

import typer

from updater.cli import (
    check,
    controls,
    demo,
    explain,
    history,
    observe,
    plan,
    requests,
    run,
    status,
    ui,
    verify,
    wait,
)
from updater.cli.oc_syntax import OcCommand
from updater.model.errors import ConfigError, OutputError, UpdaterError
from updater.model.text import printable

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _blocking(command: Callable[..., Any]) -> Callable[..., Any]:
    """Typer can't call a coroutine function."""

    @functools.wraps(command)
    def run_in_loop(**arguments: Any) -> None:
        import asyncio

        asyncio.run(command(**arguments))

    return run_in_loop if inspect.iscoroutinefunction(command) else command


for command in (
    run.run,
    plan.plan,
    explain.explain,
    check.check,
    verify.verify,
    status.status,
    ui.ui,
    history.history,
    requests.now,
    requests.approve,
    requests.retry,
    requests.rollback,
    controls.pause,
    controls.resume,
    controls.block,
    controls.unblock,
    observe.observe,
    wait.wait,
    demo.demo,
):
    app.command(cls=OcCommand if command is observe.observe else None)(_blocking(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"updater {version('kube-image-updater')}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Keeps Kubernetes workloads on current, signed images, inside maintenance windows."""


def kubectl_plugin() -> None:
    """For `kubectl updater`, kubectl runs the program `kubectl-updater`."""
    main("kubectl updater")


def main(name: str = "updater") -> None:
    _skip_synchronous_client()
    try:
        _run_command(name)
    except UpdaterError as error:
        for line in str(error).split("\n"):
            typer.echo(f"updater: {printable(line)}", err=True)
        if isinstance(error, OutputError):
            _discard_output()
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does.
        _discard_output()
        sys.exit(1)


def _skip_synchronous_client() -> None:
    """Registers the `kubernetes` package without running it: it imports 9 MiB that `kubernetes.aio` doesn't use.

    Only the command may do this. A program that uses us as a library may need the rest of that package.
    """
    if "kubernetes" not in sys.modules and (spec := find_spec("kubernetes")):
        sys.modules["kubernetes"] = module_from_spec(spec)


def _run_command(name: str) -> None:
    if sys.stdout is None:
        raise OutputError(OSError(errno.EBADF, "it is closed"))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _command_named(name)(prog_name=name)
        except SystemExit:
            sys.stdout.flush()
            raise
    except OSError as error:
        if error.errno in {errno.ENOSPC, errno.EDQUOT, errno.EBADF} and not error.filename:
            raise OutputError(error) from None
        raise


def _command_named(name: str) -> Callable[..., Any]:
    """As a plugin it offers no completion, since that would replace kubectl's own."""
    command = typer.main.get_command(app)
    command.params = [
        each for each in command.params if " " not in name or "completion" not in str(each.name)
    ]
    return command


def _discard_output() -> None:
    """Otherwise Python reports the failure again when it flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
