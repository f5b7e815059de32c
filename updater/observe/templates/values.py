"""JSON values as Go prints, quotes and compares them, and the errors of a template that uses them wrongly."""

import json
import operator
import re
from decimal import Decimal
from typing import Any

from updater.model.errors import ConfigError, UpdaterError

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_TYPE_NAMES = {
    str: "string",
    int: "int64",
    float: "float64",
    bool: "bool",
    list: "[]interface {}",
    dict: "map[string]interface {}",
}
_LETTER_OF = dict(zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True))
_CHARACTER_OF = {letter: char for char, letter in _LETTER_OF.items()} | {"'": "'"}
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[0-3][0-7]{2}|.?)"
)
_ESCAPED_IN_JSON = re.compile("[<>&\u2028\u2029]")
_STRING_OR_EXPONENT = re.compile(r'"(?:[^"\\]|\\.)*"|([0-9.]+e[-+][0-9]+)')


class MalformedError(ConfigError):
    """The template is invalid, and kubectl would reject it too."""


class UnsupportedError(ConfigError):
    """The template uses a feature that kubectl supports and this implementation doesn't."""

    def __init__(self, feature: str) -> None:
        super().__init__(f"the template uses {feature}, which is not supported")


class ExecutionError(UpdaterError):
    """The template can't be evaluated against a particular object."""


def to_bytes(text: str) -> bytes:
    """Encodes a string. Go strings may hold any bytes; those that aren't UTF-8 are kept here as surrogates."""
    return text.encode(errors="surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def type_name(value: Any) -> str:
    return _TYPE_NAMES.get(type(value), "<nil>")


def as_json(value: Any, indent: int | None = None) -> str:
    separators = (",", ": " if indent else ":")
    text = json.dumps(value, ensure_ascii=False, sort_keys=True, indent=indent, separators=separators)
    if "e-0" in text or "e+" in text:
        text = _STRING_OR_EXPONENT.sub(lambda found: _json_number(found[1]) if found[1] else found[0], text)
    return _ESCAPED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _json_number(text: str) -> str:
    number = Decimal(text)
    return format(number, "f" if number.adjusted() in range(-6, 21) else "e")


def as_text(value: Any) -> str:
    """Go's `%v`."""
    match value:
        case None:
            return "<nil>"
        case bool():
            return str(value).lower()
        case int() if not -(2**63) <= value < 2**63:
            return as_text(float(value))
        case float():
            number = Decimal(repr(value)).normalize()
            if (exponent := number.adjusted()) in range(-4, 6):
                return f"{number:f}"
            return f"{number.scaleb(-exponent):f}e{exponent:+03}"
        case list():
            return f"[{' '.join(map(as_text, value))}]"
        case dict():
            return f"map[{' '.join(f'{key}:{as_text(value[key])}' for key in sorted(value))}]"
    return str(value)


def quoted(text: str) -> str:
    return f'"{"".join(map(_escaped, text))}"'


def _escaped(char: str) -> str:
    if char in _LETTER_OF:
        return f"\\{_LETTER_OF[char]}"
    if char.isprintable():
        return char
    if len(data := to_bytes(char)) == 1:
        return f"\\x{data.hex()}"
    return f"\\u{ord(char):04x}" if char <= "\uffff" else f"\\U{ord(char):08x}"


def unquoted(literal: str) -> str:
    def meaning(found: re.Match[str]) -> str:
        code = found[1]
        if code in _CHARACTER_OF:
            return _CHARACTER_OF[code]
        if len(code) <= 1 or re.match("(?i)u(0000)?d[89a-f]", code):
            raise MalformedError(f"\\{code} is not an escape")
        if code[0] in "uU":
            return chr(int(code[1:], 16))
        return from_bytes(bytes([int(code[1:], 16) if code[0] == "x" else int(code, 8)]))

    return from_bytes(to_bytes(_ESCAPE.sub(meaning, literal[1:-1])))


def compare(sign: str, left: Any, right: Any) -> bool:
    """Compares two values as Go does: the types must match, so even 1 and 1.5 can't be compared."""
    comparable = {str, int, float, bool} if sign in {"==", "!="} else {str, int, float}
    if type(left) is not type(right) or type(left) not in comparable:
        raise ExecutionError(f"can't compare {type_name(left)} with {type_name(right)}")
    return bool(COMPARISONS[sign](left, right))
