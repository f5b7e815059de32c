"""Loads a config file. Each error is reported with the file, the line, the key and what is expected."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from updater.config.document import DocumentError, KeyPath, read_document
from updater.config.schema import Config, ConfigProblem
from updater.config.values import Block, Files
from updater.model.errors import ConfigError
from updater.model.text import printable, suggestion

_MAX_ERRORS = 20
_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required",
    "model_type": "needs keys and values, such as {key: value}",
    "dict_type": "needs keys and values, such as {key: value}",
    "string_type": "needs a single value; put quotes round text with braces",
    "string_too_short": "is empty",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
}


def load_config(path: Path, files: Files | None = None) -> Config:
    """Loads and validates a config. `files` records every file that was read, even if the config is invalid."""
    files = files or Files(path.absolute().parent)
    try:
        document = read_document(files.read_bytes(path.name))
    except DocumentError as error:
        raise ConfigError(_message(path, error.line, error.key_path, str(error))) from None
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if isinstance(document.data, dict) and document.data.get("kind") == "UpdatePolicy":
        raise ConfigError(f"{path} is an UpdatePolicy, and no config; `check` and `plan` take it with -f")
    try:
        config = Config.model_validate(document.data, context=files)
        problems = list(config.problems())
    except ValidationError as error:
        problems = problems_in(error, Config)
    if problems:
        lines = [(document.line_of(key_path), key_path, message) for key_path, message in problems]
        lines.sort(key=lambda each: each[0])
        raise ConfigError("\n".join(_message(path, *each) for each in lines[:_MAX_ERRORS]))
    return config


def _message(path: Path, line: int, key_path: KeyPath, message: str) -> str:
    return printable(f"{path}:{line}: {with_key(key_path, message)}")


def with_key(key_path: KeyPath, message: str) -> str:
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in key_path).lstrip(".")
    return f"{key}: {message}" if key else message


def problems_in(error: ValidationError, root: type[Block]) -> list[ConfigProblem]:
    problems = [(tuple(each["loc"]), _describe_error(each, root)) for each in error.errors()]
    # A misspelt key would otherwise be reported twice: as unknown, and as missing.
    suggested = {
        (*key_path[:-1], found[1])
        for key_path, text in problems
        if (found := re.search(r"^unknown key; did you mean '(.*?)'", text))
    }
    return [(key_path, text) for key_path, text in problems if key_path not in suggested]


def _describe_error(error: ErrorDetails, root: type[Block]) -> str:
    """Rewords a pydantic error. The input may be a secret, so only our own validators ever quote it."""
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "extra_forbidden":
            return "unknown key" + _hint(str(error["loc"][-1]), _keys_at(error["loc"][:-1], root), root)
        case _ if error["input"] == {} and error["type"] != "missing":
            return "is empty; give a value, or remove the key"
        case "literal_error":
            expected = error["ctx"]["expected"]
            choices = re.findall("'(.*?)'", expected)
            return f"must be {expected}{suggestion(str(error['input']), choices)}"
        case other:
            return _MESSAGE_BY_ERROR_TYPE.get(other) or error["msg"].replace("Input should", "must")


def _hint(key: str, known: list[str], root: type[Block]) -> str:
    locations = " or ".join(dict.fromkeys(_valid_locations(key, root, "at the top level")))
    if close := suggestion(key, known):
        return close + (f" Or it belongs {locations}" if locations else "")
    if locations:
        return f"; it belongs {locations}"
    return f"; the keys here are {', '.join(known)}" if known else "; there are no keys here"


def _valid_locations(key: str, block: type[Block], key_path: str) -> Iterator[str]:
    """The blocks in which `key` is valid, as a hint for when wrong indentation has misplaced it."""
    for field in block.model_fields.values():
        if field.alias == key:
            yield key_path
        if inner := _block_in(field.annotation):
            yield from _valid_locations(key, inner, f"under {field.alias}")


def _keys_at(key_path: Iterable[str | int], root: type[Block]) -> list[str]:
    block: type[Block] | None = root
    for step in key_path:
        if block and isinstance(step, str):
            fields = {each.alias: each for each in block.model_fields.values()}
            block = _block_in(fields[step].annotation) if step in fields else None
    return [each.alias or name for name, each in block.model_fields.items()] if block else []


def _block_in(annotation: Any) -> type[Block] | None:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Block):
        return annotation
    return next(filter(None, map(_block_in, get_args(annotation))), None)
