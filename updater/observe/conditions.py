"""JSONPath fields and conditions on them, for `--filter`, `--when-changed` and `wait --for`."""

import re
from dataclasses import dataclass
from typing import Self

from updater.kube.resources import Object
from updater.model.errors import ConfigError
from updater.observe.templates.jsonpath import JsonPath
from updater.observe.templates.jsonpath_syntax import STRING
from updater.observe.templates.values import ExecutionError, MalformedError

_INSIDE_A_PATH = rf"""\{{(?:{STRING}|[^}}"'])*\}}|\[(?:{STRING}|[^\]"'])*\]"""
_CONDITION = re.compile(rf"((?:{_INSIDE_A_PATH}|[^=!{{\[])+)(?:(!=|==?)(.*))?", re.DOTALL)


class Field:
    """A JSONPath to a field. As for `kubectl wait`, the braces and the first dot may be left out."""

    def __init__(self, text: str) -> None:
        self.text = _strip_quotes(text)
        braced = self.text if "{" in self.text else f"{{.{self.text.removeprefix('$').removeprefix('.')}}}"
        try:
            self._path = JsonPath(braced)
        except MalformedError as error:
            raise ConfigError(f"{text!r} is not a JSONPath: {error}") from None
        # Literal text outside the braces would make the field non-empty for every object.
        if not self.text or braced[0] + braced[-1] != "{}":
            raise ConfigError(f"{text!r} is not a JSONPath, such as {{.status.phase}}")

    def of(self, item: Object) -> str:
        """The field's value in `item`, or an empty string if it is missing."""
        try:
            return self._path.render(item)
        except ExecutionError:
            return ""


@dataclass(frozen=True, slots=True)
class Condition:
    field: Field
    sign: str | None
    value: str

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _CONDITION.fullmatch(text)
        if not found:
            raise ConfigError(f"{text!r} is not {{PATH}}, {{PATH}}=VALUE or {{PATH}}!=VALUE")
        return cls(Field(found[1]), found[2], _strip_quotes(found[3] or ""))

    def holds(self, item: Object) -> bool:
        actual = self.field.of(item)
        if self.sign is None:
            return actual not in {"", "null"}
        return (actual == self.value) != (self.sign == "!=")


def _strip_quotes(text: str) -> str:
    """Strips surrounding quotes, which remain when the command is not run through a shell."""
    text = text.strip()
    return text[1:-1] if re.fullmatch(r"""'.*'|".*\"""", text) else text
