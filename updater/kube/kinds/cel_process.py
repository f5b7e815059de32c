"""The child process that evaluates CEL. It reads one JSON request from each line, and answers with a line.

CEL bounds its loops, but neither the time of one step nor the size of a string. A process can be bounded in both.
This file imports nothing of ours, so that it starts quickly and stays small.
"""

import contextlib
import json
import re
import resource
import signal
import sys
from functools import lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_optional, ext_strings

_CPU_SECONDS = 1
_MAX_BYTES = 192 << 20
_VARIABLES = ("apiVersion", "kind", "metadata", "spec", "status")
_MISSING = ("NOT_FOUND", "Index error", "No value with name", "Applying SELECT to non-message type")


def _non_empty(items: list[Any]) -> list[Any]:
    if not items:
        raise LookupError(_MISSING[0])
    return items


_ENVIRONMENT = cel.NewEnv(
    variables=dict.fromkeys(_VARIABLES, cel.Type.DYN),
    extensions=[ext_optional.ExtOptional(), ext_strings.ExtStrings()],
    functions=[
        cel.FunctionDecl(
            "nonEmpty",
            [cel.Overload("non_empty", cel.Type.LIST, [cel.Type.LIST], is_member=True, impl=_non_empty)],
        )
    ],
)


@lru_cache(maxsize=256)
def _compile(text: str) -> cel.Expression:
    if (found := _ENVIRONMENT.compile(text).return_type()) not in (cel.Type.BOOL, cel.Type.DYN):
        raise RuntimeError(f"it gives a value of type {found.name().lower()}, not true or false")
    # In Flux's `conditions.filter(…).all(…)`, a condition that is missing would make the whole true.
    return _ENVIRONMENT.compile(re.sub(r"\)\s*\.all\(", ").nonEmpty().all(", text))


def _answer(text: str, item: dict[str, Any] | None) -> dict[str, bool | str]:
    """The fields of an `Answer`. Without an item, the expression is only compiled."""
    try:
        expression = _compile(text)
        if item is None:
            return {}
        result = expression.eval(data=item)
    except RuntimeError as error:
        return {"error": _plain(str(error))}
    if result.type() == cel.Type.BOOL:
        return {"is_true": bool(result.value())}
    if result.type() != cel.Type.ERROR:
        return {"error": "it gives neither true nor false"}
    message = str(result.value())
    if any(each in message for each in _MISSING):
        return {"missing": "".join(re.findall(r'"(.*)"', message))}
    return {"error": _plain(message)}


def _plain(error: str) -> str:
    text = re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$| \(in container ''\)", "", error.partition("\n")[0])
    return re.sub(r"ERROR: <input>:\d+:(\d+): (.*)", r"\2, at character \1", text)


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_BYTES, _MAX_BYTES))
    for line in sys.stdin:
        # The signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        texts, item = json.loads(line)
        sys.stdout.write(json.dumps([_answer(each, item) for each in texts]) + "\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
