"""Go's `printf`, for the verbs that suit JSON values."""

import re
from typing import Any

from updater.observe.templates.errors import UnsupportedError
from updater.observe.templates.values import as_text, quoted, to_bytes, type_name

_DIRECTIVE = re.compile(r"%[-+# 0-9.*\[\]]*.?", re.DOTALL)
_SUPPORTED = re.compile(r"%(?P<flags>[-0]*)(?P<width>[0-9]{0,4})(?:\.(?P<precision>[0-9]{1,4})(?=[sfe]))?(.)")
_VERBS_FOR = {str: "sqxX", int: "dxXob", float: "fe", bool: "t"}
_VERBS = "vT%" + "".join(_VERBS_FOR.values())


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
