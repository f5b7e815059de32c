"""The `updater demo` command, which runs the demo and prints its progress."""

from enum import StrEnum
from typing import Annotated

import typer

from updater.cli.options import option

_DETAILS = (
    "image",
    "trigger",
    "verified_by",
    "next_version",
    "next_window",
    "pending",
    "hold",
    "pod",
    "file",
)


class Story(StrEnum):
    GIT = "git"


def demo(
    story: Annotated[
        Story | None, typer.Argument(metavar="[git]", help="git shows updates that go through Git.")
    ] = None,
    keep: Annotated[
        bool, option("--keep", "Leave the cluster up until Ctrl-C, and print how to use it.")
    ] = False,
) -> None:
    """Run an end-to-end demo on a throwaway local cluster. Needs the demo extra, but not Docker."""
    from rich.padding import Padding
    from rich.text import Text

    from updater.cli.signals import StoppedError, run_until_stopped
    from updater.cli.terminal import colour_of, console
    from updater.model.text import printable
    from updater.sandbox.demo import run_demo
    from updater.sandbox.git_demo import run_git_demo
    from updater.sandbox.playground import DemoOutput

    out = console()

    class Terminal(DemoOutput):
        def heading(self, title: str) -> None:
            out.print(f"\n{title}", style="bold")

        def paragraph(self, text: str) -> None:
            out.print(Padding(printable(text), (0, 0, 0, 2), expand=False))

        def command(self, line: str) -> None:
            out.print(f"    {line}", style="cyan", soft_wrap=True)

        def show(self, record: dict[str, str]) -> None:
            outcome = record["outcome"]
            what = f" {record['kind']}/{record['name']}: {printable(record['reason'])}"
            out.print(Text.assemble("  | ", (outcome, colour_of(outcome) or "cyan"), what), soft_wrap=True)
            if details := " ".join(f"{name}={record[name]}" for name in _DETAILS if name in record):
                out.print(f"  |     {printable(details)}", style="dim", soft_wrap=True)

    try:
        run_until_stopped((run_git_demo if story else run_demo)(Terminal(), keep=keep))
    except StoppedError:
        raise typer.Exit(130) from None
