"""Runs kubectl's JSONPath."""

from collections.abc import Iterator
from typing import Any

from updater.observe.templates import jsonpath_syntax as syntax
from updater.observe.templates.values import ExecutionError, as_json, as_text, compare, to_bytes, type_name


class JsonPath:
    """A parsed JSONPath template. `strict` makes a missing key an error."""

    def __init__(self, text: str, *, strict: bool = False) -> None:
        self._parts = syntax.parse(text)
        self._strict = strict

    def render(self, item: Any) -> str:
        return "".join(" ".join(map(_format_value, values)) for values in self._results(self._parts, item))

    def render_as_json(self, item: Any) -> str:
        return "".join(as_json(values, indent=4) + "\n" for values in self._results(self._parts, item))

    def _results(self, parts: list[syntax.Path | syntax.Range], item: Any) -> Iterator[list[Any]]:
        for part in parts:
            if isinstance(part, syntax.Range):
                for each in self._evaluate(part.path, [item]):
                    yield from self._results(part.body, each)
            else:
                yield self._evaluate(part, [item])

    def _evaluate(self, path: syntax.Path, values: list[Any]) -> list[Any]:
        for step in path:
            values = self._apply_step(step, values)
        return values

    def _apply_step(self, step: syntax.Step, values: list[Any]) -> list[Any]:
        match step:
            case syntax.Field(name):
                found = [each[name] for each in values if isinstance(each, dict) and name in each]
                if self._strict and values and not found:
                    raise ExecutionError(f"{name} is not found")
                return found
            case syntax.Constant(value):
                return [value]
            case syntax.Children():
                return [child for each in values for child in _children(each)]
            case syntax.Descent():
                return [below for each in values for below in _descend(each)]
            case syntax.Slice():
                return _slice(step, values)
            case syntax.Union(paths):
                return [each for path in paths for each in self._evaluate(path, values)]
            case syntax.Filter():
                return [entry for each in values for entry in _as_list(each) if self._matches(step, entry)]

    def _matches(self, rule: syntax.Filter, entry: Any) -> bool:
        if not rule.sign:
            try:
                return bool(self._evaluate(rule.left, [entry]))
            except ExecutionError:
                return False
        left = self._evaluate(rule.left, [entry])
        right = left and self._evaluate(rule.right, [entry])
        if len(left) > 1 or len(right) > 1:
            raise ExecutionError("a filter can compare only one value with one other")
        return bool(right) and compare(rule.sign, left[0], right[0])


def _format_value(value: Any) -> str:
    return as_json(value) if value is None or isinstance(value, dict | list) else as_text(value)


def _children(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [value[key] for key in sorted(value)]
    if isinstance(value, str):
        return list(to_bytes(value))
    return value if isinstance(value, list) else []


def _descend(value: Any) -> Iterator[Any]:
    if value and isinstance(value, dict | list | str):
        yield value
        if not isinstance(value, str):
            for child in _children(value):
                yield from _descend(child)


def _as_list(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise ExecutionError(f"{type_name(value)} is not a list")
    return value


def _slice(step: syntax.Slice, values: list[Any]) -> list[Any]:
    found: list[Any] = []
    for entries in (_as_list(each) for each in values if each is not None):
        length = len(entries)
        bounds = (step.start, length if step.stop is None else step.stop)
        start, stop = (each + length if each < 0 else each for each in bounds)
        if start == stop:
            # kubectl skips the remaining lists after an empty slice.
            break
        if not 0 <= start < stop <= length:
            raise ExecutionError(f"an index is out of bounds in a list of {length}")
        found += entries[start : stop : step.stride]
    return found
