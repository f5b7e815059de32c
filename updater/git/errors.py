"""The errors of a remote and its forge. A fault always gets the same text, so that it is logged only once."""

import re
from collections.abc import Iterable

from updater.model.errors import CheckError
from updater.model.text import excerpt

_URL_OR_PATH = r"\w+://\S+|(?<![\w.])/\S+"
_WORD_WITH_DIGIT = r"[\w:.+=/-]*\d[\w:.+=/-]*"
_VARYING = re.compile(rf"{_URL_OR_PATH}|{_WORD_WITH_DIGIT}|\b[a-f]{{7,}}\b")
_MAX_QUOTED = 200


class GitError(CheckError):
    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused

    def __copy__(self) -> "GitError":
        return type(self)(str(self), refused=self.refused)


class PushRaceError(GitError):
    """The branch is no longer where the caller last saw it."""

    def __init__(self, message: str, *, refused: bool = True) -> None:
        super().__init__(message, refused=refused)


class NotMergedError(GitError):
    """The forge declined to merge a pull request, for now."""

    def __init__(self, message: str, *, refused: bool = True) -> None:
        super().__init__(message, refused=refused)


def about(repository: str, cause: str) -> str:
    return f"Git repository {repository}: {cause}"


def stable_excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """Another program's words, without secrets and without the ids, times and paths that vary between tries."""
    for secret in secrets:
        text = text.replace(secret, "…")
    return excerpt(_VARYING.sub("…", excerpt(text, 2 * _MAX_QUOTED)), _MAX_QUOTED)
