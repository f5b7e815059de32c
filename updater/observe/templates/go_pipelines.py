"""Parses the pipeline between a Go template's `{{` and `}}`."""

import inspect
import re
from collections import deque
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from updater.observe.templates.go_functions import FUNCTIONS, check_format
from updater.observe.templates.values import MalformedError, UnsupportedError, unquoted

QUOTED = r"""(?:"(?:[^"\\\n]|\\.)*"|`[^`]*`|'(?:[^'\\\n]|\\.[^']*+)')"""
_FIELDS = r"(?:\.[^\W\d]\w*)"
_TOKEN = re.compile(rf"{QUOTED}|[-+]?\.?[0-9](?:[eE][-+]|[\w.])*|(?:\$\w*|\)){_FIELDS}*|{_FIELDS}+|\w+|\S")
_KEYWORD_VALUES = {"true": True, "false": False, "nil": None}
_UNSUPPORTED = {"define", "template", "block", "call", "js"}


@dataclass(frozen=True, slots=True)
class Constant:
    value: Any


@dataclass(frozen=True, slots=True)
class Variable:
    """A `$variable`, or the dot."""

    name: str


@dataclass(frozen=True, slots=True)
class Fields:
    of: "Expression"
    names: list[str]


@dataclass(frozen=True, slots=True)
class Call:
    """A function call. `a | f b` is parsed as `f b a`."""

    function: str
    arguments: list["Expression"]


Expression = Constant | Variable | Fields | Call


def parse_pipeline(text: str, variables: Container[str]) -> Expression:
    tokens = deque(_TOKEN.findall(text))
    expression = _pipeline(tokens, variables)
    if tokens:
        raise MalformedError("a ) has no (")
    return expression


def _pipeline(tokens: deque[str], variables: Container[str]) -> Expression:
    expression = _command(tokens, variables, [])
    while tokens and tokens[0] == "|":
        tokens.popleft()
        expression = _command(tokens, variables, [expression])
    return expression


def _command(tokens: deque[str], variables: Container[str], piped: list[Expression]) -> Expression:
    function = tokens.popleft() if tokens and tokens[0] in FUNCTIONS else None
    operands = []
    while tokens and tokens[0][0] not in "|)":
        operands.append(_operand(tokens, variables))
    if function:
        return _call(function, operands + piped)
    if len(operands) != 1 or piped:
        raise MalformedError("only a function takes arguments" if operands else "a value is missing")
    return operands[0]


def _call(function: str, arguments: list[Expression]) -> Call:
    try:
        inspect.signature(FUNCTIONS[function]).bind(*arguments)
    except TypeError:
        raise UnsupportedError(f"{function} with {len(arguments)} arguments") from None
    if function == "printf":
        if not isinstance(text := arguments[0], Constant) or not isinstance(text.value, str):
            raise UnsupportedError("printf with a format that is not a string literal")
        check_format(text.value)
    return Call(function, arguments)


def _operand(tokens: deque[str], variables: Container[str]) -> Expression:
    token = tokens.popleft()
    head, *names = token.split(".")
    if token == "(":  # noqa: S105 - no password
        inner = _pipeline(tokens, variables)
        if not tokens:
            raise MalformedError("a ( is not closed")
        return Fields(inner, tokens.popleft().split(".")[1:])
    if token.startswith("$"):
        if head not in variables:
            raise MalformedError(f"the variable {head} is not defined")
        if tokens and tokens[0] in {":", "="}:
            raise UnsupportedError("an assignment inside a pipeline")
        return Fields(Variable(head), names)
    if not head and not token[1:2].isdigit():
        return Fields(Variable("."), list(filter(None, names)))
    return _call(token, []) if token in FUNCTIONS else Constant(_literal(token))


def _literal(text: str) -> Any:
    if text in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text]
    if text in _UNSUPPORTED:
        raise UnsupportedError(f'"{text}"')
    if text.isidentifier():
        raise MalformedError(f'the function "{text}" is not defined')
    if len(text) == 1 and not text.isdecimal():
        raise MalformedError(f"{text} is out of place")
    if text.startswith("`"):
        return text[1:-1]
    return unquoted(text) if text.startswith('"') else _number(text)


def _number(text: str) -> int | float:
    try:
        if text.startswith("'"):
            return ord(unquoted(text))
        if re.fullmatch("[-+]?0[0-9]+", text):
            return int(text, 8)
        return float(text) if re.match("[-+]?[0-9_]*[.eE]", text) else int(text, 0)
    except (TypeError, ValueError):
        raise UnsupportedError(f"the number {text}") from None
