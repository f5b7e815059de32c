"""Compares the output of two renders, object by object. It blocks."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from updater.kube.kinds.custom import CustomKind
from updater.kube.resources import Object
from updater.manifests.manifest import CONTAINER_KEYS, WORKLOAD_KINDS
from updater.manifests.nodes import Node, YamlError, parse_rendered
from updater.manifests.render.spec import RefusedError
from updater.manifests.values import value_at
from updater.model.kinds import container_name, kind_name
from updater.model.workload import Key

Path = tuple[str, ...]

DEPLOYER_GROUPS = ("argoproj.io/", "kustomize.toolkit.fluxcd.io/", "helm.toolkit.fluxcd.io/")
_DEPLOYER_KINDS = frozenset({"Application", "Kustomization", "HelmRelease"})
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_IMMUTABLE = {("spec", "selector"), ("spec", "volumeClaimTemplates")}
_EARLY_HOOKS = {"argocd.argoproj.io/hook": r"\b(Pre)?Sync\b", "helm.sh/hook": "pre-upgrade"}


class ObjectDiff(NamedTuple):
    """What an edit does to one object. It holds no other values than images, and a deployer's own spec."""

    key: Key
    images: Mapping[str, tuple[str, str]]
    """By container: before and after."""
    has_more: bool = False
    """Something other than an image differs."""
    problem: str = ""
    """Why the cluster would refuse it, or lose a workload."""
    is_early_hook: bool = False
    """It runs before the workloads change, or beside that."""
    deployer: tuple[Object, Object] | None = None
    """An Application, a Kustomization or a HelmRelease, before and after."""
    is_workload: bool = False
    """Of Kubernetes' own kinds, or of a custom kind that a policy selects."""
    version: str = ""
    """What such a kind's version field holds afterwards."""


def diffs_between(
    before: Sequence[str],
    after: Sequence[str],
    kinds: Mapping[str, CustomKind],
    again: Sequence[str] | None = None,
) -> list[ObjectDiff]:
    """What also differs between `before` and `again`, a second render of the same, is left out."""
    old, new = _differing(before, after), _differing(after, before)
    repeated = None if again is None else _objects(again)
    # An object with a random name is in neither of the other renders.
    random_kinds = {key.kind for key in old if repeated is not None and key not in repeated}
    found = []
    for key in sorted(old.keys() | new.keys()):
        first, second = (dict(_values(each[key])) if key in each else {} for each in (old, new))
        paths = {path for path in first.keys() | second.keys() if first.get(path) != second.get(path)}
        if repeated is not None and key in repeated and first:
            same = dict(_values(repeated[key]))
            paths = {path for path in paths if same.get(path) == first.get(path)}
        if paths and ((first and second) or key.kind not in random_kinds):
            found.append(
                _change(
                    key,
                    old.get(key),
                    new.get(key),
                    {each: (first.get(each, ""), second.get(each, "")) for each in paths},
                    kinds.get(key.kind),
                )
            )
    return found


def _change(
    key: Key,
    old: Node | None,
    new: Node | None,
    values: Mapping[Path, tuple[str, str]],
    kind: CustomKind | None,
) -> ObjectDiff:
    if old and new and key.kind in _DEPLOYER_KINDS and new.get("apiVersion").text.startswith(DEPLOYER_GROUPS):
        return ObjectDiff(key, {}, has_more=True, deployer=(old.to_json(), new.to_json()))
    declared = {path: name for name, path in kind.image_paths} if kind else {}
    named = ((declared.get(path) or _container_at(path, key), each) for path, each in values.items())
    images = {name: each for name, each in named if name and each[1]}
    is_workload = key.kind in WORKLOAD_KINDS or kind is not None
    annotations = (new or Node()).get("metadata", "annotations")
    is_early_hook = any(re.search(phase, annotations.get(name).text) for name, phase in _EARLY_HOOKS.items())
    problem = min(_problems(key, values), default="")
    if is_workload and not (old and new):
        problem = f"{'add' if new else 'remove'} {key.kind} {key.name}"
    version = value_at(new, kind.version_path).text if new and kind else ""
    return ObjectDiff(
        key,
        images,
        len(images) < len(values),
        problem,
        is_early_hook,
        is_workload=is_workload,
        version=version,
    )


def _container_at(path: Path, key: Key) -> str:
    """Its name, if the path is that of an image. An operator's resource may have one anywhere in its spec."""
    if path[-1:] != ("image",):
        return ""
    if path[-3:-2] and path[-3] in CONTAINER_KEYS:
        return path[-2]
    return ".".join(path) if path[0] == "spec" and key.kind not in WORKLOAD_KINDS else ""


def _problems(key: Key, values: Mapping[Path, tuple[str, str]]) -> Iterator[str]:
    for path, (_, new) in values.items():
        if path[-3:-1] == ("metadata", "labels") and not _LABEL_VALUE.fullmatch(new) and "${" not in new:
            yield f"give the label {path[-1]} of {key.kind} {key.name} a value that no label may have"
        if path[:2] in _IMMUTABLE and key.kind in WORKLOAD_KINDS:
            yield f"change {'.'.join(path[:2])} of {key.kind} {key.name}, which is immutable"


def _differing(texts: Sequence[str], others: Sequence[str]) -> dict[Key, Node]:
    """Most documents are the same text in both renders, and need no parsing."""
    same = set(others)
    return _objects([each for each in texts if each not in same])


def _objects(texts: Sequence[str]) -> dict[Key, Node]:
    return dict(pair for text in texts for pair in items_in(text))


def items_in(text: str) -> Iterator[tuple[Key, Node]]:
    """The objects in a part of a render. Raises RenderError."""
    try:
        documents = parse_rendered(text)
    except YamlError as error:
        raise RefusedError(f"its output {error}") from None
    for each in documents:
        items = each.get("items").items if each.get("kind").text.endswith("List") else [each]
        yield from ((_key(item), item) for item in items if item.get("kind").text)


def _key(item: Node) -> Key:
    metadata = item.get("metadata")
    name = metadata.get("name").text or metadata.get("generateName").text
    return Key(
        kind_name(item.get("apiVersion").text, item.get("kind").text), metadata.get("namespace").text, name
    )


def _values(node: Node, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """A container is known by its name, and any other item by its position."""
    if isinstance(node.value, str):
        yield path, node.value
    for key, each in node.fields.items():
        yield from _values(each, (*path, key))
    for position, each in enumerate(node.items):
        is_container = path and path[-1] in CONTAINER_KEYS
        name = (
            container_name(each.get("name").text, position, len(node.items))
            if is_container
            else str(position)
        )
        yield from _values(each, (*path, name))
