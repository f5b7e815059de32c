"""Tells a registry's final answer about one image from an outage."""

from collections.abc import Sequence
from http import HTTPStatus

from updater.model.errors import CheckError

REFUSALS = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}


class UnreadableError(CheckError):
    """The registry refuses one manifest or blob, or it is in a format that we can't read.

    Unlike an outage, asking again won't help, and the repository's other images may be fine.
    """


class UnlistableError(CheckError):
    """The registry refuses to list a repository's tags, or there are too many. Its images may be fine."""


def outage_first(errors: Sequence[CheckError]) -> CheckError:
    """The one to raise of several errors. A refusal must not hide an outage, which may end."""
    return min(errors, key=lambda error: isinstance(error, UnreadableError))
