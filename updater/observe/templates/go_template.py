"""Runs a Go template."""

from collections import ChainMap
from collections.abc import Iterable
from typing import Any

from updater.observe.templates import go_syntax as syntax
from updater.observe.templates.go_functions import FUNCTIONS
from updater.observe.templates.go_pipelines import Call, Constant, Expression, Fields, Variable
from updater.observe.templates.values import ExecutionError, as_text, type_name

_Scope = ChainMap[str, Any]


class GoTemplate:
    """A parsed Go template. `strict` makes a missing key an error."""

    def __init__(self, text: str, *, strict: bool = False) -> None:
        self._nodes = syntax.parse(text)
        self._strict = strict

    def render(self, item: Any) -> str:
        output: list[str] = []
        self._run(self._nodes, ChainMap({".": item, "$": item}), output)
        return "".join(output)

    def _run(self, nodes: list[syntax.Node], scope: _Scope, output: list[str]) -> syntax.Jump | None:
        for node in nodes:
            match node:
                case str():
                    output.append(node)
                case syntax.Jump():
                    return node
                case syntax.Block():
                    if jump := self._block(node, scope.new_child(), output):
                        return jump
                case syntax.Action():
                    value = self._value(node.expression, scope)
                    _assign(node, scope, value, value)
                    if not node.variables:
                        output.append("<no value>" if value is None else as_text(value))
        return None

    def _block(self, block: syntax.Block, scope: _Scope, output: list[str]) -> syntax.Jump | None:
        value = self._value(block.action.expression, scope)
        _assign(block.action, scope, value, value)
        entries = _entries(value) if block.keyword == "range" else ()
        if not value:
            return self._run(block.otherwise, scope, output)
        if block.keyword != "range":
            inner = scope.new_child({".": value} if block.keyword == "with" else {})
            return self._run(block.body, inner, output)
        for key, entry in entries:
            _assign(block.action, scope, key, entry)
            if self._run(block.body, scope.new_child({".": entry}), output) == syntax.Jump("break"):
                break
        return None

    def _value(self, expression: Expression, scope: _Scope) -> Any:
        match expression:
            case Constant(value):
                return value
            case Variable(name):
                return scope[name]
            case Fields(of, names):
                return self._fields(self._value(of, scope), names)
            case Call(function, arguments):
                values = []
                for argument in arguments:
                    values.append(self._value(argument, scope))
                    if function == ("or" if values[-1] else "and"):
                        break
                return FUNCTIONS[function](*values)

    def _fields(self, value: Any, names: list[str]) -> Any:
        """Looks up nested fields. A field of a missing key is missing too, but a field of a null is an error."""
        if value is None and not self._strict:
            return None
        for name in names:
            if not isinstance(value, dict):
                raise ExecutionError(f"{type_name(value)} has no field {name}")
            if name not in value:
                if self._strict:
                    raise ExecutionError(f"{name} is not found")
                return None
            value = value[name]
        return value


def _assign(action: syntax.Action, scope: _Scope, key: Any, value: Any) -> None:
    for name, each in zip(reversed(action.variables), (value, key), strict=False):
        owner = next(level for level in scope.maps if action.declares or name in level)
        owner[name] = each


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return sorted(value.items())
    if type(value) is int:
        return enumerate(range(value))
    if value is None or isinstance(value, list):
        return enumerate(value or ())
    raise ExecutionError(f"can't range over {type_name(value)}")
