"""The functions of a Go template, with the two that kubectl adds. None stands for a missing value."""

import base64
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote_plus

from updater.observe.templates.values import (
    ExecutionError,
    UnsupportedError,
    as_text,
    compare,
    from_bytes,
    quoted,
    to_bytes,
    type_name,
)

_DIRECTIVE = re.compile(r"%[-+# 0-9.*\[\]]*.?", re.DOTALL)
_SUPPORTED = re.compile(r"%(?P<flags>[-0]*)(?P<width>[0-9]{0,4})(?:\.(?P<precision>[0-9]{1,4})(?=[sfe]))?(.)")
_VERBS_FOR = {str: "sqxX", int: "dxXob", float: "fe", bool: "t"}
_VERBS = "vT%" + "".join(_VERBS_FOR.values())

_HTML = str.maketrans({'"': "&#34;", "'": "&#39;", "&": "&amp;", "<": "&lt;", ">": "&gt;", "\0": "\ufffd"})


def check_format(text: str) -> None:
    for directive in _DIRECTIVE.findall(text):
        if not _SUPPORTED.fullmatch(directive) or directive[-1] not in _VERBS:
            raise UnsupportedError(f"printf's {directive}")


def printf(text: str, *values: Any) -> str:
    left = list(values)

    def fill(directive: re.Match[str]) -> str:
        verb = directive[0][-1]
        if verb == "%":
            return verb
        return _formatted(directive, verb, left.pop(0)) if left else f"%!{verb}(MISSING)"

    filled = _SUPPORTED.sub(fill, text)
    return filled + (f"%!(EXTRA {', '.join(map(_with_type, left))})" if left else "")


def _with_type(value: Any) -> str:
    return "<nil>" if value is None else f"{type_name(value)}={as_text(value)}"


def _formatted(directive: re.Match[str], verb: str, value: Any) -> str:
    def inner(each: Any) -> str:
        return "<nil>" if each is None else _formatted(directive, verb, each)

    if verb == "T":
        return _padded(directive, type_name(value))
    if isinstance(value, list):
        return f"[{' '.join(map(inner, value))}]"
    if isinstance(value, dict):
        return f"map[{' '.join(f'{inner(key)}:{inner(value[key])}' for key in sorted(value))}]"
    if verb == "v":
        return _padded(directive, as_text(value))
    if verb not in _VERBS_FOR.get(type(value), ""):
        return f"%!{verb}({_with_type(value)})"
    return _padded(directive, _scalar(verb, directive["precision"], value))


def _scalar(verb: str, precision: str | None, value: Any) -> str:
    if verb == "t":
        return as_text(value)
    if verb == "q":
        return quoted(value)
    if isinstance(value, str) and verb != "s":
        return "".join(format(byte, f"02{verb}") for byte in to_bytes(value))
    return format(value, f".{precision}{verb}" if precision else verb)


def _padded(directive: re.Match[str], text: str) -> str:
    width = int(directive["width"] or 0)
    if "-" in directive["flags"]:
        return text.ljust(width)
    return text.zfill(width) if directive["flags"] else text.rjust(width)


def _sequence(value: Any) -> Any:
    """A value that can be indexed. Strings become bytes, because Go indexes them by byte."""
    if not isinstance(value, str | list | dict):
        raise ExecutionError(f"{type_name(value)} has no entries")
    return to_bytes(value) if isinstance(value, str) else value


def _index(value: Any, *keys: Any) -> Any:
    for key in keys:
        entries = _sequence(value)
        if isinstance(entries, dict) and isinstance(key, str):
            value = entries.get(key)
        elif not isinstance(entries, dict) and type(key) is int and 0 <= key < len(entries):
            value = entries[key]
        else:
            raise ExecutionError(f"{type_name(value)} has no such index")
    return value


def _exists(value: Any, *keys: Any) -> bool:
    try:
        return _index(value, *keys) is not None
    except ExecutionError:
        return False


def _slice(value: Any, start: Any = 0, stop: Any = None) -> Any:
    entries = _sequence(value)
    stop = len(entries) if stop is None else stop
    is_in_range = {type(start), type(stop)} == {int} and 0 <= start <= stop <= len(entries)
    if isinstance(value, dict) or not is_in_range:
        raise ExecutionError(f"{type_name(value)} has no such slice")
    return from_bytes(entries[start:stop]) if isinstance(value, str) else entries[start:stop]


def _equal(value: Any, first: Any, *more: Any) -> bool:
    return any(
        value is other if value is None or other is None else compare("==", value, other)
        for other in (first, *more)
    )


def _print(*values: Any) -> str:
    """Go's `print`, which adds a space between two values only if neither is a string."""
    return "".join(
        ("" if isinstance(before, str) or isinstance(each, str) else " ") + as_text(each)
        for before, each in zip(("", *values), values, strict=False)
    )


def _to_escape(*values: Any) -> str:
    return _print(*("<no value>" if each is None else each for each in values))


def _base64_decode(value: Any) -> str:
    try:
        return from_bytes(base64.b64decode(re.sub("[\r\n]", "", value), validate=True))
    except (TypeError, ValueError):
        raise ExecutionError("base64decode was given something else than base64") from None


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "and": lambda first, *more: next((each for each in (first, *more) if not each), (first, *more)[-1]),
    "or": lambda first, *more: next(filter(None, (first, *more)), (first, *more)[-1]),
    "not": lambda value: not value,
    "len": lambda value: len(_sequence(value)),
    "index": _index,
    "slice": _slice,
    "eq": _equal,
    "ne": lambda left, right: not _equal(left, right),
    "lt": partial(compare, "<"),
    "le": partial(compare, "<="),
    "gt": partial(compare, ">"),
    "ge": partial(compare, ">="),
    "print": _print,
    "println": lambda *values: " ".join(map(as_text, values)) + "\n",
    "printf": printf,
    "html": lambda *values: _to_escape(*values).translate(_HTML),
    "urlquery": lambda *values: quote_plus(to_bytes(_to_escape(*values))),
    "exists": _exists,
    "base64decode": _base64_decode,
}
