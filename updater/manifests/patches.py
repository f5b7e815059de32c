"""Applies Kustomize's patches to manifests. Values keep their place in the file that they came from."""

import re
from dataclasses import replace

from updater.manifests.manifest import CONTAINER_KEYS, Manifest
from updater.manifests.nodes import ABSENT, Node

# A pattern within these bounds can't backtrack for long.
_SIMPLE_PATTERN = re.compile(r"(?!.*\)\*)(?!(.*\*){4})(?!(.*\|){13})[\w.*|()^$-]{1,200}")
_RELEVANT = re.compile(
    r"image|tag\b|digest|\$patch|ontainers(/[^/']*)?'|/metadata/name|/values'", re.IGNORECASE
)


def _matches(pattern: str, values: set[str]) -> bool | None:
    if not pattern or pattern in values:
        return True
    if not _SIMPLE_PATTERN.fullmatch(pattern):
        return None
    try:
        return any(re.fullmatch(pattern, each[:253]) for each in values)
    except re.error:
        return None


def selects(target: Node, manifest: Manifest) -> bool | None:
    """None if that depends on something that isn't followed here, such as labels that an overlay adds."""
    ids = {*manifest.earlier, (manifest.namespace, manifest.name)}
    group, _, version = manifest.document.get("apiVersion").text.rpartition("/")
    known = {
        "kind": {manifest.kind},
        "name": {name for _, name in ids},
        "group": {group},
        "version": {version},
        "namespace": {namespace or "default" for namespace, _ in ids},
    }
    answer: bool | None = True
    for key, values in known.items():
        matched = _matches(target.get(key).text, values)
        if matched is False:
            return False
        answer = answer and matched
    return None if target.get("labelSelector").text or target.get("annotationSelector").text else answer


def _names(patch: Node, manifest: Manifest) -> bool:
    namespace, name = patch.get("metadata", "namespace").text, patch.get("metadata", "name").text
    return patch.get("kind").text == manifest.kind and any(
        name == each[1] and (namespace or "default") == (each[0] or "default")
        for each in (*manifest.earlier, (manifest.namespace, manifest.name))
    )


def merge(base: Node, patch: Node, *, by_name: bool = False) -> Node:
    """With `by_name`, containers are merged as in a strategic merge patch. Other lists are replaced."""
    if not isinstance(patch.value, dict) or not base.fields or patch.get("$patch").text == "replace":
        return patch
    merged = dict(base.fields)
    for key, each in patch.fields.items():
        if each.get("$patch").text == "delete":
            merged.pop(key, None)
        elif by_name and key in CONTAINER_KEYS:
            merged[key] = _merge_containers(base.get(key), each)
        else:
            merged[key] = merge(base.get(key), each, by_name=by_name)
    return Node(merged)


def _merge_containers(base: Node, patch: Node) -> Node:
    named = [each for each in patch.items if each.get("name").text]
    if any(each.get("$patch").text == "replace" for each in patch.items if each not in named):
        return Node(named)
    rest = {each.get("name").text: each for each in base.items}
    # Kustomize puts the patch's containers first, which changes what a later JSON patch's index means.
    merged = [merge(rest.pop(each.get("name").text, ABSENT), each) for each in named]
    return Node([each for each in merged if each.get("$patch").text != "delete"] + list(rest.values()))


def _operate(node: Node, keys: list[str], operation: str, value: Node) -> Node:
    if not keys:
        return value
    key, rest = keys[0], keys[1:]
    if not isinstance(node.value, list):
        fields = node.fields | {key: _operate(node.get(key), rest, operation, value)}
        if operation == "remove" and not rest:
            del fields[key]
        return Node(fields)
    items = list(node.value)
    index = int(key) if key.isdecimal() and len(key) < 9 else len(items)  # noqa: PLR2004 - any real index
    if not rest:
        items[index : index + (operation != "add")] = [] if operation == "remove" else [value]
    elif index < len(items):
        items[index] = _operate(items[index], rest, operation, value)
    return Node(items)


def _apply_operations(manifest: Manifest, operations: Node, name: str) -> None:
    for each in operations.items:
        operation, value = each.get("op").text, each.get("value")
        keys = [key.replace("~1", "/").replace("~0", "~") for key in each.get("path").text.split("/")[1:30]]
        if keys == ["metadata", "name"]:
            manifest.rename(manifest.namespace, value.text)
        elif keys == ["metadata", "namespace"]:
            manifest.rename(value.text, manifest.name)
        elif operation in {"add", "replace", "remove"}:
            manifest.update(_operate(manifest.document, keys, operation, value))
            manifest.sources.append(replace(_operate(ABSENT, keys, "add", value), file=each.file))
            if manifest.kind in {"HelmRelease", "Application"} and value.text == "" and _is_relevant(each):
                manifest.doubt = f"a JSON patch in {name} replaces or removes its values"
        elif operation != "test" and _is_relevant(each):
            manifest.doubt = f"a JSON patch in {name} moves or copies its image"


def _is_relevant(patch: Node) -> bool:
    if patch.get("op").text or patch.items:
        return bool(_RELEVANT.search(str(patch.plain()).replace("imagePull", "")))
    return any(keys and keys[-1] in {"image", "tag", "digest", "$patch"} for keys, _ in patch.walk())


def apply_patch(manifests: list[Manifest], patch: Node, entry: Node, name: str) -> None:
    """`entry` is the patch's item in the kustomization `name`."""
    target = entry.get("target")
    for manifest in list(manifests):
        selected = selects(target, manifest) if target.fields else _names(patch, manifest)
        if selected is False:
            continue
        if selected is None and _is_relevant(patch):
            manifest.doubt = f"a patch in {name} may set its image, and selects by label or by a pattern"
        elif patch.items:
            _apply_operations(manifest, patch, name)
        elif patch.get("$patch").text == "delete":
            manifests.remove(manifest)
        else:
            body = Node({"spec": patch.get("spec")} if patch.get("spec").fields else {})
            manifest.update(merge(manifest.document, body, by_name=True))
            manifest.sources.append(patch)
            if entry.get("options", "allowNameChange").text == "true":
                manifest.rename(manifest.namespace, patch.get("metadata", "name").text)
