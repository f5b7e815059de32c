"""Parses kubectl's JSONPath: literal text mixed with `{…}` expressions, each a sequence of steps."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from updater.observe.templates.values import COMPARISONS, MalformedError, UnsupportedError, unquoted


@dataclass(frozen=True, slots=True)
class Field:
    name: str


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Children:
    pass


@dataclass(frozen=True, slots=True)
class Descent:
    pass


@dataclass(frozen=True, slots=True)
class Slice:
    start: int
    stop: int | None
    stride: int = 1


@dataclass(frozen=True, slots=True)
class Union:
    paths: list["Path"]


@dataclass(frozen=True, slots=True)
class Filter:
    """A `[?(…)]` filter. Without a `sign`, it tests whether `left` exists."""

    left: "Path"
    sign: str
    right: "Path"


Step = Field | Constant | Children | Descent | Slice | Union | Filter
Path = list[Step]


@dataclass(frozen=True, slots=True)
class Range:
    path: Path
    body: list["Path | Range"] = field(default_factory=list)


STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')"""
_NAME = r"(?:\\.|[^\s.,\[\]$@{}\\])"
_BRACED_EXPRESSION = re.compile(rf"""\{{((?:{STRING}|\\.|[^}}"'\\\n])*)\}}""")
_STEP = re.compile(
    rf"""[ @$]+
    | \[\?\((?P<filter>(?:{STRING}|[^)"'])*)\)\]
    | \[(?P<bracket>[^\]]*)\]
    | (?P<descent>\.\.)(?P<below>\w{_NAME}*)?
    | \.(?P<field>{_NAME}*)
    | (?P<string>{STRING})
    | (?P<number>[-+]?[0-9]{{1,19}}(?![0-9])(?:\.[0-9]*)?)
    | (?P<truth>true|false)\b""",
    re.VERBOSE,
)
_SLICE = re.compile(r"(-?[0-9]{1,19})?(?:(:)(-?[0-9]{1,19})?(?::(-?[0-9]{1,19})?)?)?")


def parse(text: str) -> list[Path | Range]:
    blocks: list[list[Path | Range]] = [[]]
    for number, piece in enumerate(_pieces(text)):
        if number % 2 == 0:
            if piece:
                blocks[-1].append([Constant(piece)])
        elif piece.strip() == "end":
            if len(blocks) == 1:
                raise MalformedError("an {end} has no {range}")
            blocks.pop()
        elif keyword := re.match(r" *range\b", piece):
            loop = Range(_path(piece[keyword.end() :]))
            blocks[-1].append(loop)
            blocks.append(loop.body)
        else:
            blocks[-1].append(_path(piece))
    if len(blocks) > 1:
        raise UnsupportedError("a {range} without an {end}")
    return blocks[0]


def _pieces(text: str) -> Iterator[str]:
    """Literal text and the inside of a `{…}`, in turn."""
    end = 0
    while (start := text.find("{", end)) >= 0:
        found = _BRACED_EXPRESSION.match(text, start)
        if not found:
            raise MalformedError("a { is not closed")
        yield from (text[end:start], found[1])
        end = found.end()
    yield text[end:]


def _path(text: str) -> Path:
    path: Path = []
    while text:
        found = _STEP.match(text)
        if not found:
            raise MalformedError(f"can't read {text!r}")
        # Each further descent would multiply the results.
        if found["descent"] and path[-1:] == [Descent()]:
            raise MalformedError("a .. can't follow another")
        path += _steps(found)
        text = text[found.end() :]
    return path


def _steps(found: re.Match[str]) -> Path:
    text = found[found.lastgroup or 0]
    match found.lastgroup:
        case "filter":
            return [_filter(text)]
        case "bracket":
            return _bracket(text)
        case "descent":
            return [Descent()]
        case "below":
            return [Descent(), Field(text.replace("\\", ""))]
        case "field":
            return [Children() if text == "*" else Field(text.replace("\\", ""))]
        case "string":
            return [Constant(unquoted(text))]
        case "number":
            return [Constant(float(text) if "." in text else int(text))]
        case "truth":
            return [Constant(text == "true")]
    return []


def _filter(text: str) -> Filter:
    found = re.fullmatch(r"([^!<>=]+)([!<>=]+~?)(.+)", text)
    if not found:
        return Filter(_path(text), "", [])
    if found[2] not in COMPARISONS:
        raise MalformedError(f"a filter can't compare with {found[2]}")
    return Filter(_path(found[1]), found[2], _path(found[3]))


def _bracket(text: str) -> Path:
    if "," in text:
        return [Union([_bracket(each.strip()) for each in text.split(",")])]
    if key := re.fullmatch(r"'([^']*)'", text):
        # As in kubectl, the key is parsed as a path, so a dot must be escaped even inside quotes.
        return _path(f".{key[1]}")
    found = _SLICE.fullmatch(":" if text == "*" else text)
    if not found or int(found[4] or 1) < 1:
        raise MalformedError(f"[{text}] is not an index, a slice or a 'key'")
    start = int(found[1] or 0)
    if not found[2]:
        return [Slice(start, start + 1 or None)]
    return [Slice(start, int(found[3]) if found[3] else None, int(found[4] or 1))]
