"""Parses YAML, keeping every scalar as the string that was typed and recording its line number.

YAML 1.1 would read `22:00` as 1320, `1.10` as 1.1 and `no` as false.
"""

from dataclasses import dataclass, field
from typing import Any

import yaml

KeyPath = tuple[str | int, ...]

_Pairs = dict[str, tuple[yaml.Node, yaml.Node]]

_MAX_BYTES = 2 << 20
_STANDARD_TAG = "tag:yaml.org,2002:"
_MAX_VALUES = 200_000


class DocumentError(Exception):
    def __init__(self, line: int, message: str, key_path: KeyPath = ()) -> None:
        super().__init__(message)
        self.line = line
        self.key_path = key_path


@dataclass(slots=True)
class Document:
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line_of(self, key_path: KeyPath) -> int:
        """The line number of a key path, or of its nearest enclosing key if the path is not in the file."""
        found: KeyPath = ()
        for step in key_path:
            if (*found, step) in self.lines:
                found = (*found, step)
        return self.lines.get(found, 1)


class _Loader(yaml.SafeLoader):
    def check_plain(self) -> bool:
        """Accepts unquoted values that start with `@`, as in `cron: @daily`.

        YAML reserves `@` but never uses it.
        """
        return bool(self.peek() == "@" or super().check_plain())


def read_document(content: bytes) -> Document:
    if len(content) > _MAX_BYTES:
        raise DocumentError(1, f"the config is larger than the limit of {_MAX_BYTES >> 20} MiB")
    try:
        roots = [each for each in yaml.compose_all(content, _Loader) if each.value != ""]
    except yaml.MarkedYAMLError as error:
        raise _copy_paste_error(content) or _syntax_error(error) from None
    except yaml.reader.ReaderError as error:
        line = content[: error.position].count(b"\n") + 1
        raise DocumentError(line, "this is not text in UTF-8 or UTF-16; save the file as UTF-8") from None
    except RecursionError:
        raise DocumentError(1, "it is nested too deeply") from None
    if len(roots) > 1:
        raise DocumentError(_line(roots[1]), "a second document starts here; a config is one")
    if not roots:
        raise DocumentError(1, "the file is empty; a config starts with `version: 1`")
    document = Document(lines={(): _line(roots[0])})
    try:
        document.data = _value(roots[0], (), document.lines, {})
    except RecursionError:
        raise DocumentError(1, "an anchor contains itself") from None
    return document


def _copy_paste_error(content: bytes) -> DocumentError | None:
    """Detects Markdown fences and no-break spaces, for which YAML reports a misleading error and line."""
    for number, line in enumerate(content.decode("utf-8-sig", "replace").split("\n"), 1):
        if line.startswith("```"):
            return DocumentError(number, "invalid YAML: remove this Markdown fence")
        if "\xa0" in line.partition("#")[0]:
            return DocumentError(number, "invalid YAML: this line has a no-break space; type a plain one")
    return None


def _syntax_error(error: yaml.MarkedYAMLError) -> DocumentError:
    """Converts a YAML error and adds a hint. The source snippet is left out, since it may contain a secret."""
    mark, problem = error.problem_mark, f"{error.context or ''} {error.problem}".strip()
    hint = ""
    if mark and "'\\t'" in problem:
        return DocumentError(
            mark.line + 1, "this line has a tab, which YAML doesn't allow there; indent with spaces"
        )
    if "alias" in problem or " tag" in problem:
        hint = "; put quotes round a value that starts with * or !"
    elif "block scalar" in problem or "'>'" in problem:
        hint = "; put quotes round a value that starts with > or |"
    elif "escape" in problem:
        hint = "; put single quotes round a value with backslashes"
    elif "found '<scalar>'" in problem or "got '<scalar>'" in problem or "got '{'" in problem:
        hint = "; put quotes round a value with braces"
    if error.context_mark and mark and error.context_mark.line != mark.line:
        hint += f" (it starts on line {error.context_mark.line + 1})"
    return DocumentError(mark.line + 1 if mark else 1, f"invalid YAML: {problem}{hint}")


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line + 1)


def _value(node: yaml.Node, key_path: KeyPath, lines: dict[KeyPath, int], done: dict[int, _Pairs]) -> Any:
    lines.setdefault(key_path, _line(node))
    if len(lines) > _MAX_VALUES:
        raise DocumentError(_line(node), f"the config expands to more than {_MAX_VALUES:,} values")
    if not node.tag.startswith(_STANDARD_TAG):
        message = f'YAML reads {node.tag} as a tag; write "{node.tag}" in quotes'
        raise DocumentError(_line(node), message, key_path)
    if isinstance(node, yaml.SequenceNode):
        return [_value(each, (*key_path, index), lines, done) for index, each in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return None if node.tag == f"{_STANDARD_TAG}null" else node.value
    pairs = _pairs(node, key_path, done)
    lines.update({(*key_path, name): _line(key) for name, (key, _) in pairs.items()})
    return {name: _value(value, (*key_path, name), lines, done) for name, (_, value) in pairs.items()}


def _pairs(node: yaml.Node, key_path: KeyPath, done: dict[int, _Pairs]) -> _Pairs:
    """`done` has the mappings that were merged already. Without it, nested merges would take exponential time."""
    if id(node) in done:
        return done[id(node)]
    if not isinstance(node, yaml.MappingNode):
        raise DocumentError(_line(node), "<< merges mappings only", key_path)
    own: _Pairs = {}
    merged: _Pairs = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            message = "a key must be a word; put quotes round a value with braces"
            raise DocumentError(_line(key), message, key_path)
        if key.tag == f"{_STANDARD_TAG}merge":
            for each in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                merged = _pairs(each, key_path, done) | merged
        elif key.value in own:
            message = f"duplicate key; it is also on line {_line(own[key.value][0])}, so remove one"
            raise DocumentError(_line(key), message, (*key_path, key.value))
        else:
            own[key.value] = (key, value)
    return done.setdefault(id(node), merged | own)
