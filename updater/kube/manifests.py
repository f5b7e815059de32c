"""Reads workloads from manifest files, so that a plan needs no cluster."""

import contextlib
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from updater.kube.kinds import Kinds
from updater.kube.kinds.kind import Kind
from updater.kube.resources import Object
from updater.model.errors import ConfigError
from updater.model.kinds import RELEASE_KINDS, is_custom, kind_name
from updater.model.workload import Key, Workload

_Report = Callable[[str], None]

_MAX_DEPTH = 200
_MAX_ALIASED_VALUES = 1_000_000
_BUILT_IN_GROUPS = {"apps", "batch", "extensions"}
_SUFFIXES = {".yaml", ".yml", ".json"}


class _Loader(yaml.CSafeLoader):
    """Keeps timestamps and a bare `=` as strings. The C loader, like kubectl, accepts a tab at a line's end."""


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _loader, node: node.value)


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> object:
    """To YAML 1.1, a window's `22:00` is the number 1320. To kubectl it is text."""
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)


def read_workloads(
    paths: Iterable[Path],
    namespace: str = "default",
    warn: _Report = lambda _text: None,
    kinds: Kinds | None = None,
    on_object: Callable[[Object, str], None] = lambda _item, _source: None,
) -> list[Workload]:
    """The workloads in files and folders. `-` is standard input, and `namespace` is for objects that have none.

    A file that was named must be readable. One in a folder is left out with a warning.
    `on_object` gets each object of any kind, with the name of its file.
    """
    found: dict[Key, tuple[str, Workload]] = {}

    def refuse(problem: str) -> None:
        raise ConfigError(problem)

    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(each for each in path.rglob("*") if each.suffix in _SUFFIXES and not each.is_dir())
        on_problem = (lambda problem: warn(f"{problem}; it is left out")) if path.is_dir() else refuse
        for file in files:
            name = "standard input" if str(file) == "-" else str(file)
            try:
                documents = list(_objects(_documents(file, name)))
            except ConfigError as error:
                on_problem(str(error))
                continue
            for item in documents:
                on_object(item, name)
            objects = _of_known_kinds(documents, name, kinds or Kinds(), warn)
            for workload in _workloads_in(objects, name, namespace, on_problem):
                if earlier := found.get(workload.key):
                    warn(f"{workload.key} is in both {earlier[0]} and {name}; only the latter is planned")
                found[workload.key] = (name, workload)
    return [workload for _, workload in found.values()]


def _check_size(content: bytes) -> None:
    """Raises RecursionError for what would crash the loader, or take it hours: deep nesting, or aliases of aliases."""
    sizes: dict[str | None, float] = {}
    open_nodes: list[tuple[str | None, float]] = []
    total: float = 0
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append((event.anchor, total))
            sizes[event.anchor] = math.inf
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_nodes.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_nodes) > _MAX_DEPTH or total > len(content) + _MAX_ALIASED_VALUES:
            raise RecursionError


def _documents(path: Path, name: str) -> list[Any]:
    try:
        content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
        # YAML can't read JSON that is indented with tabs.
        with contextlib.suppress(ValueError):
            return [json.loads(content)]
        _check_size(content)
        return list(yaml.load_all(content, _Loader))
    except OSError as error:
        raise ConfigError(f"can't read {name}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; render a template first" * (b"{{" in content)
        raise ConfigError(f"{name}:{line}: invalid YAML: {error.problem}{hint}") from None
    except RecursionError:
        raise ConfigError(f"{name} is nested too deeply, or its aliases expand too far") from None
    except (yaml.YAMLError, ValueError):
        raise ConfigError(f"{name} is not YAML text") from None


def _objects(documents: list[Any]) -> Iterator[Object]:
    for item in (each for each in documents if isinstance(each, dict)):
        yield from _objects(item["items"]) if isinstance(item.get("items"), list) else [item]


def _of_known_kinds(
    documents: list[Object], source: str, kinds: Kinds, warn: _Report
) -> Iterator[tuple[Kind, Object]]:
    for item in documents:
        kind = kinds.get(kind_name(str(item.get("apiVersion", "")), str(item.get("kind"))))
        if kind is None or kind.name in RELEASE_KINDS:
            continue
        if item.get("apiVersion", kind.resource.api_version) == kind.resource.api_version:
            yield kind, item
        elif is_custom(kind.name) or str(item["apiVersion"]).partition("/")[0] in _BUILT_IN_GROUPS:
            name = item["metadata"].get("name") if isinstance(item.get("metadata"), dict) else None
            needs = "its kind is declared with" if is_custom(kind.name) else "a cluster needs"
            version = f"{item['apiVersion']}, where {needs} {kind.resource.api_version}"
            warn(f"{source}: {kind.name} {name} has {version}; it is left out")


def _workloads_in(
    objects: Iterable[tuple[Kind, Object]], source: str, namespace: str, on_problem: _Report
) -> Iterator[Workload]:
    for kind, item in objects:
        which = f"a {kind.name}"
        try:
            which = f"{kind.name} {item['metadata']['name']}"
            item["metadata"]["namespace"] = item["metadata"].get("namespace") or namespace
            workload = kind.read(item)
            _require_text(workload)
        except KeyError as error:
            on_problem(f"{source}: {which} lacks the field {error}")
        except (AttributeError, TypeError, ValueError):
            on_problem(f"{source}: {which} has a field of the wrong type, such as a label that needs quotes")
        else:
            if workload.containers or not workload.custom:
                yield workload


def _require_text(workload: Workload) -> None:
    """Rejects non-string values, as the API server would. The usual cause is an unquoted `true` or `1.10`."""
    texts = [*workload.key, *workload.labels, *workload.labels.values(), *workload.annotations.values()]
    texts += [text for each in workload.containers for text in (each.name, each.image)]
    if not all(isinstance(each, str) for each in texts):
        raise TypeError
