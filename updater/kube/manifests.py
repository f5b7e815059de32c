"""Reads workloads from manifest files, so that a plan needs no cluster."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml

from updater.kube.kinds import KINDS
from updater.model.errors import ConfigError
from updater.model.workload import Workload

_SUFFIXES = {".yaml", ".yml", ".json"}


class _Loader(yaml.SafeLoader):
    """Leaves times as text, as the API server's JSON has them."""


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _loader, node: node.value)


def read_workloads(paths: Iterable[Path]) -> Iterator[Workload]:
    """`-` is standard input. Objects of other kinds are passed over, and the namespace defaults to `default`."""
    for path in paths:
        if path.is_dir():
            yield from read_workloads(sorted(each for each in path.rglob("*") if each.suffix in _SUFFIXES))
            continue
        try:
            documents = list(
                yaml.load_all(sys.stdin.buffer if str(path) == "-" else path.read_bytes(), _Loader)
            )
        except OSError as error:
            raise ConfigError(f"can't read {path}: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise ConfigError(f"{path}:{line}: invalid YAML: {error.problem}") from None
        except yaml.YAMLError:
            raise ConfigError(f"{path} is not YAML text") from None
        yield from _workloads_in(documents, path)


def _workloads_in(documents: list[Any], path: Path) -> Iterator[Workload]:
    for item in documents:
        if not isinstance(item, dict):
            continue
        kind = KINDS.get(str(item.get("kind")))
        if isinstance(item.get("items"), list):
            yield from _workloads_in(item["items"], path)
        elif kind and item.get("apiVersion", kind.resource.api_version) == kind.resource.api_version:
            try:
                item["metadata"]["namespace"] = item["metadata"].get("namespace") or "default"
                workload = kind.read(item)
                _require_text(workload)
            except KeyError as error:
                raise ConfigError(f"{path}: a {kind.name} lacks the field {error}") from None
            except (AttributeError, TypeError, ValueError):
                raise ConfigError(f"{path}: a {kind.name} has a field of the wrong type") from None
            yield workload


def _require_text(workload: Workload) -> None:
    """As the API server would. An unquoted `true` or `1.10` is the usual slip."""
    texts = [workload.name, *workload.labels.values(), *workload.annotations.values()]
    texts += [text for each in workload.containers for text in (each.name, each.image)]
    if not all(isinstance(each, str) for each in texts):
        raise TypeError
