"""Makes text from a cluster, a registry or a user safe to show."""

import difflib
from collections.abc import Iterable, Sequence

_MAX_LOGGED_LENGTH = 4000


def printable(text: str) -> str:
    """Escapes control characters, which could forge a log line or send commands to a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str, limit: int = 200) -> str:
    line = printable(" ".join(text[: limit * 8].split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def first_few(names: Sequence[str], limit: int) -> str:
    """Such as `a, b and 3 more`."""
    return ", ".join(names[:limit]) + and_more(len(names) - limit)


def and_more(count: int) -> str:
    return f" and {count} more" if count > 0 else ""


def suggestion(word: str, known: Iterable[str]) -> str:
    """A "did you mean" suffix with the closest known word, or an empty string."""
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.65)
    return f"; did you mean {by_lower_case[close[0]]!r}?" if close else ""


def shortened(text: str) -> str:
    """Bounds a line of the log, which may quote what a tenant wrote."""
    return text if len(text) <= _MAX_LOGGED_LENGTH else text[: _MAX_LOGGED_LENGTH - 1] + "…"
