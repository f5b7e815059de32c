"""Users' regular expressions, with limits on their size and on the time that they take.

The syntax is that of `re`. Matching uses `regex`, because it can stop a match that backtracks without end.
"""

import re
from collections.abc import Collection
from time import thread_time

import regex

from updater.model.errors import CheckError
from updater.model.text import excerpt

MAX_LENGTH = 10_000
MAX_NESTING = 50
MAX_EXPANDED_LENGTH = 100_000

_SECONDS_PER_TEXT = 20e-6
_FIRST_TRY_SECONDS = 0.005
_ELEMENT = r"\\.|\[\^?\]?(?:\\.|[^]\\])*+\]?|\{(?P<count>\d+)(?:,\d*)?\}|."
_COMMENT = r"\(\?#[^)]*\)"
_VERBOSE_COMMENT = rf"{_COMMENT}|\s+|#[^\n]*"

Groups = tuple[str, ...]


class Pattern:
    """Raises ValueError for an invalid or oversized pattern. `seconds` is the processor time for one call."""

    def __init__(self, text: str, seconds: float = 2) -> None:
        self.text = text
        self._seconds = seconds
        self._slow_text: str | None = None
        try:
            check_size(text)
            re.compile(text)
            self._compiled = regex.compile(_escape_plain_braces(text), cache_pattern=False)
        except (re.error, regex.error, ValueError, OverflowError, RecursionError) as error:
            raise ValueError(f"{excerpt(text, 100)!r} is not a regular expression: {error}") from None
        self.has_groups = bool(self._compiled.groups)

    def matches(self, texts: Collection[str]) -> dict[str, Groups]:
        """The texts that match whole, each with its groups. Raises CheckError when the time is up."""
        # Every poll would otherwise spend the whole budget on the same text again.
        if self._slow_text is not None and self._slow_text in texts:
            raise self._too_slow(self._slow_text)
        budget = self._seconds + _SECONDS_PER_TEXT * len(texts)
        deadline = thread_time() + budget
        found = {}
        for text in texts:
            started = thread_time()
            try:
                match = self._match(text, deadline - started)
            except TimeoutError:
                if thread_time() - started > budget / 2:
                    self._slow_text = text
                raise self._too_slow(text) from None
            if match:
                found[text] = tuple(group or "" for group in match.groups())
        return found

    def _match(self, text: str, seconds: float) -> regex.Match[str] | None:
        if seconds <= 0:
            raise TimeoutError
        # Releasing the interpreter lock for each of many quick matches is slow, so only a long one does it.
        try:
            return self._compiled.fullmatch(text, concurrent=False, timeout=_FIRST_TRY_SECONDS)
        except TimeoutError:
            return self._compiled.fullmatch(text, concurrent=True, timeout=seconds)

    def _too_slow(self, text: str) -> CheckError:
        return CheckError(
            f"the pattern '{excerpt(self.text)}' ran out of time at {excerpt(text)}; "
            "simplify it, and avoid a repeat inside a repeat"
        )


def _escape_plain_braces(text: str) -> str:
    """To `re`, `a{e}` is plain text. To `regex` it asks for fuzzy matching, which overruns the timeout."""
    return re.sub(r"(\\N\{|\\.|\{\d*,?\d*\})|\{", lambda found: found[1] or r"\{", text, flags=re.DOTALL)


def check_size(text: str, max_expanded: int = MAX_EXPANDED_LENGTH) -> None:
    """Compiling has no timeout. It recurses into groups, and writes `(ab){3}` out as `ababab`."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"it is longer than the limit of {MAX_LENGTH:,} characters")
    open_groups, last = [0], 0
    ignored = _VERBOSE_COMMENT if re.search(r"\(\?[a-z]*x", text) else _COMMENT
    for token in re.finditer(f"(?P<ignored>{ignored})|{_ELEMENT}", text, re.DOTALL):
        if token["ignored"]:
            continue
        if token[0] == "(":
            open_groups.append(0)
            added = last = 0
        elif token[0] == ")" and len(open_groups) > 1:
            added = last = open_groups.pop() + 1
        elif token["count"] or token[0] == "+":
            added = last * int(token["count"] or 1)
            last += added
        else:
            added = last = 1
        open_groups[-1] += added
        if len(open_groups) - 1 > MAX_NESTING:
            raise ValueError(f"its parentheses nest deeper than the limit of {MAX_NESTING}")
        if open_groups[-1] > max_expanded:
            raise ValueError(f"its repeats expand to more than the limit of {max_expanded:,} characters")
