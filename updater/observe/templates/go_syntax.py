"""Parses a Go template into a syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from updater.observe.templates.go_pipelines import QUOTED, Expression, parse_pipeline
from updater.observe.templates.values import MalformedError

_SPACE = " \t\r\n"
_ACTION = re.compile(rf"""\{{\{{(-\s)?(/\*(?s:.*?)\*/|(?:{QUOTED}|[^"`'])*?)(\s-)?\}}\}}""")
_ASSIGNMENT = re.compile(r"\s*(\$\w*)\s*(?:,\s*(\$\w*)\s*)?(:?=)")


@dataclass(frozen=True, slots=True)
class Action:
    """A `{{pipeline}}`. Its value is assigned to `variables` if there are any, and printed otherwise."""

    expression: Expression
    variables: list[str]
    declares: bool


@dataclass(frozen=True, slots=True)
class Block:
    """`if`, `with` or `range`."""

    keyword: str
    action: Action
    body: list["Node"]
    otherwise: list["Node"]


@dataclass(frozen=True, slots=True)
class Jump:
    """`break` or `continue`."""

    keyword: str


Node = str | Action | Block | Jump
_Pieces = Iterator[tuple[str, str]]
"""Pairs of a keyword, which may be empty, and the rest of the action. Plain text has the keyword `text`."""


def parse(text: str) -> list[Node]:
    nodes, closer, _ = _nodes(_pieces(text), {"$"}, looping=False)
    if closer:
        raise MalformedError(f"an {{{{{closer}}}}} has nothing to close")
    return nodes


def _pieces(text: str) -> _Pieces:
    while "{{" in text:
        start = text.index("{{")
        found = _ACTION.match(text, start)
        if not found:
            raise MalformedError("a {{ or a quote is not closed")
        yield "text", text[:start].rstrip(_SPACE if found[1] else "")
        if not found[2].startswith("/*"):
            yield _keyword(found[2])
        text = text[found.end() :].lstrip(_SPACE if found[3] else "")
    yield "text", text


def _keyword(action: str) -> tuple[str, str]:
    found = re.match(r"\s*(if\b|with\b|range\b|else\b|(?:end|break|continue)(?=\s*$))", action)
    return (found[1], action[found.end() :].strip()) if found else ("", action)


def _nodes(pieces: _Pieces, variables: set[str], *, looping: bool) -> tuple[list[Node], str, str]:
    """Parses up to the next `else` or `end`. Returns the nodes, that keyword and the rest of its action."""
    nodes: list[Node] = []
    for keyword, rest in pieces:
        match keyword:
            case "text":
                nodes.append(rest)
            case "":
                nodes.append(_action(keyword, rest, variables))
            case "else" | "end":
                return nodes, keyword, rest
            case "break" | "continue":
                if not looping:
                    raise MalformedError(f"{{{{{keyword}}}}} is outside a range")
                nodes.append(Jump(keyword))
            case _:
                nodes.append(_block(keyword, rest, pieces, set(variables), looping=looping))
    return nodes, "", ""


def _block(keyword: str, text: str, pieces: _Pieces, variables: set[str], *, looping: bool) -> Block:
    action = _action(keyword, text, variables)
    body, closer, rest = _nodes(pieces, set(variables), looping=looping or keyword == "range")
    otherwise: list[Node] = []
    if rest:
        chained, rest = _keyword(rest)
        if chained != keyword or keyword == "range":
            raise MalformedError(f"{keyword} can't go on with else {chained or rest}")
        return Block(keyword, action, body, [_block(keyword, rest, pieces, variables, looping=looping)])
    if closer == "else":
        otherwise, closer, _ = _nodes(pieces, variables, looping=looping)
    if closer != "end":
        raise MalformedError(f"{{{{{keyword}}}}} has no {{{{end}}}}")
    return Block(keyword, action, body, otherwise)


def _action(keyword: str, text: str, variables: set[str]) -> Action:
    """Parses one action, and adds the variables that it declares to `variables`."""
    found = _ASSIGNMENT.match(text)
    if not found:
        return Action(parse_pipeline(text, variables), [], declares=False)
    names, declares = list(filter(None, found.group(1, 2))), found[3] == ":="
    if found[2] and keyword != "range":
        raise MalformedError("only range sets two variables")
    if not declares and (unknown := set(names) - variables):
        raise MalformedError(f"the variable {min(unknown)} is not defined")
    expression = parse_pipeline(text[found.end() :], variables)
    variables.update(names)
    return Action(expression, names, declares)
