"""Prints and wraps plain lines, without the cost of importing rich."""

import textwrap
from functools import partial

import typer

from updater.model.text import printable

wrap = partial(textwrap.wrap, break_long_words=False, break_on_hyphens=False)
"""Breaks at spaces alone, so that names and digests can be copied."""


def echo(text: str, *, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def warn(text: str) -> None:
    echo(f"updater: warning: {text}", err=True)
