"""Version ranges, as npm writes them, with commas and `!=` too."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

Numbers = tuple[int, ...]

MAX_LENGTH = 1000

_VERSION = r"v?(?:\d+(?:\.\d+)*(?:\.[xX*])*|[xX*](?:\.[xX*])*)"
_TERM = re.compile(rf"(>=|<=|!=|==|=|>|<|\^|~|)\s*({_VERSION})(?:-0)?(?:\s*,\s*|\s+|$)", re.ASCII)
_SPAN = re.compile(rf"({_VERSION})\s+-\s+({_VERSION})", re.ASCII)
_COMPARE: dict[str, Callable[[Numbers, Numbers], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "!=": operator.ne,
}


@dataclass(frozen=True, slots=True)
class Range:
    text: str
    alternatives: tuple[tuple[tuple[str, Numbers], ...], ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"the version range is longer than the limit of {MAX_LENGTH:,} characters")
        alternatives = []
        for alternative in text.split("||"):
            terms = _SPAN.sub(r">=\1 <=\2", alternative.strip())
            if not terms or _TERM.sub("", terms):
                raise ValueError(
                    f'{text!r} is not a version range, such as ">=1.4 <2", "^1.4" or "1.x || 2.1.x"'
                )
            bounds = _TERM.findall(terms)
            alternatives.append(tuple((sign, tuple(map(int, re.findall(r"\d+", at)))) for sign, at in bounds))
        return cls(text, tuple(alternatives))

    def contains(self, numbers: Numbers) -> bool:
        return any(all(_satisfies(numbers, *term) for term in terms) for terms in self.alternatives)


def _satisfies(numbers: Numbers, sign: str, bound: Numbers) -> bool:
    """Tests one bound, comparing only the parts that the bound has, so `<=1.4` includes 1.4.9."""
    named = (numbers + (0,) * len(bound))[: len(bound)]
    if sign in {"^", "~"}:
        fixed = 2 if sign == "~" else next((at + 1 for at, part in enumerate(bound) if part), len(bound))
        return named >= bound and named[:fixed] == bound[:fixed]
    return _COMPARE.get(sign, operator.eq)(named, bound)
