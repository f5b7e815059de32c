"""Sets, adds and removes one value in the text of a YAML file, and leaves every other character alone."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from typing import Any

from cachetools import LRUCache, cached

from updater.manifests.address import follow
from updater.manifests.edits import Address, Step, ValueEdit
from updater.manifests.nodes import Node, YamlError, parse

_PLAIN = re.compile(r"[A-Za-z0-9_][\w./@:+-]*(?<!:)", re.ASCII)
# YAML 1.1, YAML 1.2 and Go's parsers disagree on what is a number, a date or a boolean. This covers them all.
_NOT_A_STRING = re.compile(
    r"[\d_]+(\.[\d_]*)?(e[-+]?[\d_]+)?|0[xob][\da-f_]+|\d[\d_]*(:\d+)+(\.\d*)?|\d{4}-\d\d?-\d\d?(t.*)?"
    r"|y|n|yes|no|on|off|true|false|null",
    re.IGNORECASE,
)
_LINE_END = re.compile(r"\r?\n|\Z")
_RECENT_FILES, _RECENT_CHARACTERS = 16, 1 << 20
_UNSAFE = "can't be edited without changing other values"


def _spell(value: str, style: str = "") -> str:
    if style == "'":
        return "'" + value.replace("'", "''") + "'"
    is_plain = style != '"' and _PLAIN.fullmatch(value) and not _NOT_A_STRING.fullmatch(value)
    return value if is_plain else json.dumps(value)


def _line_start(text: str, index: int) -> int:
    return max(text.rfind("\n", 0, index) + 1, int(text.startswith("\ufeff")))


def _line_end(text: str, index: int) -> int:
    return next(_LINE_END.finditer(text, index)).start()


def _span(text: str, node: Node) -> tuple[int, int]:
    """Of a block scalar, only the line that holds the value."""
    if node.style not in {"|", ">"}:
        return node.start, node.end
    if not node.text or not text.endswith(node.text, 0, node.end):
        raise YamlError("has the value in a string of several lines")
    return node.end - len(node.text), node.end


def spelling(text: str, node: Node) -> str:
    return text[slice(*_span(text, node))]


def _replace(text: str, node: Node, spelled: str) -> str:
    start, end = _span(text, node)
    if start == end:
        spelled = " " + spelled
    elif not spelled and text[start - 1] == " ":
        start -= 1
    return text[:start] + spelled + text[end:]


def _respell(text: str, node: Node, value: str) -> str:
    return _replace(text, node, value if node.style in {"|", ">"} else _spell(value, node.style))


def _nest(steps: Address, value: str) -> Any:
    """The maps and lists that hold `value` at `steps`."""
    if not steps:
        return value
    step, inner = steps[0], _nest(steps[1:], value)
    if isinstance(step, int):
        raise YamlError("lacks the list item to edit")
    return {step: inner} if isinstance(step, str) else [dict(each.split("=", 1) for each in step) | inner]


def _flow(value: Any, style: str) -> str:
    if isinstance(value, dict):
        entries = (f"{_spell(key, style)}: {_flow(each, style)}" for key, each in value.items())
        return "{" + ", ".join(entries) + "}"
    return f"[{_flow(value[0], style)}]" if isinstance(value, list) else _spell(value, style)


def _block(value: Any, list_indent: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, line in enumerate(_block(value[0], list_indent)):
            yield ("  " if index else "- ") + line
        return
    for key, each in value.items():
        if isinstance(each, str):
            yield f"{_spell(key)}: {_spell(each)}"
        else:
            yield f"{_spell(key)}:"
            indent = list_indent if isinstance(each, list) else "  "
            yield from (indent + line for line in _block(each, list_indent))


def _entry_start(text: str, parent: Node, index: int) -> int:
    """Where a key is, or the dash of a list item."""
    start = (parent.spans or [])[index][0]
    return text.rfind("-", 0, start) if parent.items and not parent.style else start


def _column(text: str, parent: Node) -> int:
    start = _entry_start(text, parent, 0)
    return start - _line_start(text, start)


def _add(text: str, nodes: list[Node], content: Any) -> str:
    parent, outer = nodes[-1], nodes[-2]
    style = '"' if text.lstrip("\ufeff \r\n").startswith("{") else ""  # The file may have to stay JSON.
    if parent.value is None and (parent.start < parent.end or outer.style):
        return _replace(text, parent, _flow(content, style))
    if parent.value is not None and type(parent.value) is not type(content):
        raise YamlError("has a value of another type where the new one belongs")
    if parent.style:
        at, entry = parent.spans[-1][1] if parent.spans else parent.end - 1, _flow(content, style)[1:-1]
        return text[:at] + (", " if parent.spans else "") + entry + text[at:]
    column = _column(text, outer) + 2 if parent.value is None else _column(text, parent)
    lists = (each for each in parent.fields.values() if each.items and not each.style)
    list_indent = next((" " * (_column(text, each) - column) for each in lists), "  ")
    at = _line_end(text, parent.end)
    newline = "\r\n" if text.startswith("\r", at) or (at == len(text) and "\r\n" in text) else "\n"
    lines = "".join(newline + " " * column + line for line in _block(content, list_indent))
    return text[:at] + lines + text[at:]


def _remove(text: str, parent: Node, node: Node) -> str:
    spans = parent.spans or []
    children = list(parent.value.values()) if isinstance(parent.value, dict) else parent.items
    if node not in children:
        raise YamlError("now takes the value from an anchor")
    index = children.index(node)
    start, end = _entry_start(text, parent, index), spans[index][1]
    line = _line_start(text, start)
    if not parent.style and line > 1 and not text[line:start].strip():
        start, end = line - (2 if text.endswith("\r\n", 0, line) else 1), _line_end(text, end)
    elif index and parent.style:
        start = spans[index - 1][1]
    elif index + 1 < len(spans):
        end = _entry_start(text, parent, index + 1)
    return text[:start] + text[end:]


def _without(node: Node, nodes: list[Node], left_out: Node | None) -> Any:
    """The file's values but one. Strings on the way to it are compared as the YAML that they hold."""
    if node is left_out:
        return None
    if node.style == "|":
        node = next((each for each in nodes if each.items and node.start < each.start <= node.end), node)
    if isinstance(node.value, dict):
        fields = node.value.items()
        return {key: _without(each, nodes, left_out) for key, each in fields if each is not left_out} or None
    if isinstance(node.value, list):
        return [_without(each, nodes, left_out) for each in node.value if each is not left_out] or None
    return node.value


def _cached_size(file: "YamlText") -> int:
    return max(len(file.text), _RECENT_CHARACTERS // _RECENT_FILES)


class YamlText:
    """A parsed file. Each change returns a new one, and raises YamlError if any other value changed with it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.documents = parse(text, "file", for_editing=True)

    @staticmethod
    @cached(LRUCache(_RECENT_CHARACTERS, getsizeof=_cached_size), lock=threading.Lock())
    def of(text: str) -> "YamlText":
        """Many edits to one file are looked at in a row, and an undone edit gives the text that it began with."""
        return YamlText(text)

    def follow(self, address: Address) -> list[Node]:
        return follow(self.documents, self.text, address)

    def value(self, address: Address) -> str:
        nodes = self.follow(address)
        if len(nodes) <= len(address):
            return ""
        if isinstance(nodes[-1].value, dict | list):
            raise YamlError("has a map or a list where the value belongs")
        return nodes[-1].text

    def set(self, address: Address, value: str) -> "YamlText":
        nodes = self._editable(address)
        if len(nodes) > len(address):
            return self._checked(_respell(self.text, nodes[-1], value), address, value, len(address))
        text = _add(self.text, nodes, _nest(address[len(nodes) - 1 :], value))
        return self._checked(text, address, value, len(nodes))

    def restore(self, edit: ValueEdit) -> "YamlText":
        nodes = self._editable(edit.at)
        if len(nodes) <= len(edit.at):
            return self.set(edit.at, edit.old) if edit.old else self
        if edit.missing:
            return self._remove_added(edit, nodes)
        try:
            text = _replace(self.text, nodes[-1], edit.text or "")
            return self._checked(text, edit.at, edit.old, len(edit.at))
        except YamlError:  # The file was reformatted, and the old spelling doesn't fit any more.
            return self.set(edit.at, edit.old)

    def _remove_added(self, edit: ValueEdit, nodes: list[Node]) -> "YamlText":
        """Also removes the parents that this leaves empty, which another edit may have added."""
        existed, depth = len(edit.at) - edit.missing, len(edit.at)
        while depth > 2 and _holds_one(nodes[depth - 1], edit.at[depth - 2], added=depth - 1 > existed):  # noqa: PLR2004 - the document stays
            if depth - 1 == existed and edit.text is not None:
                break
            depth -= 1
        parent = nodes[depth - 1]
        if depth - 1 == existed and edit.text is not None and parent.style and len(parent.spans or ()) == 1:
            text = _replace(self.text, parent, edit.text)
        else:
            text = _remove(self.text, parent, nodes[depth])
        return self._checked(text, edit.at, "", depth)

    def _editable(self, address: Address) -> list[Node]:
        nodes = self.follow(address)
        if len(nodes) == 1 or not nodes[-1].file:
            raise YamlError("lacks the document, or has it in a string that is not a | block")
        return nodes

    def _others(self, address: Address, depth: int) -> Any:
        nodes = self.follow(address)
        return _without(self.documents, nodes[1:], nodes[depth] if depth < len(nodes) else None)

    def _checked(self, text: str, address: Address, value: str, depth: int) -> "YamlText":
        """Only what is at the first `depth` steps of the address may differ."""
        with contextlib.suppress(YamlError):
            after: YamlText = YamlText.of(text)
            is_set = after.value(address) == value
            if is_set and after._others(address, depth) == self._others(address, depth):
                return after
        raise YamlError(_UNSAFE)


def _holds_one(parent: Node, step: Step, *, added: bool) -> bool:
    """The fields that identify a list item don't count, if we added the item."""
    return len(parent.spans or ()) == 1 + (len(step) if added and isinstance(step, tuple) else 0)
