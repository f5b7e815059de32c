"""Keeps, of each object in a render, the little that a comparison needs. It blocks."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from updater.charts.found import JUDGED_KINDS
from updater.kube.kinds import Kinds
from updater.kube.kinds.custom import CustomKind
from updater.kube.resources import dig
from updater.manifests.deployers import Deployer
from updater.manifests.manifest import CONTAINER_KEYS, split_image
from updater.manifests.nodes import Node
from updater.manifests.render.diff import items_in
from updater.manifests.values import value_at
from updater.model.chart_diff import HookTime, ImageUse
from updater.model.image import parse_image
from updater.model.platform import Placement
from updater.model.workload import Key, PullIdentity

CRD = "CustomResourceDefinition"
_RBAC_GROUP = "rbac.authorization.k8s.io/"
_HOOKS: dict[HookTime, set[str]] = {
    "before": {"pre-upgrade", "PreSync", "Sync"},
    "after": {"post-upgrade", "PostSync"},
}
# Argo CD runs these at each sync.
_INSTALL_HOOKS = {"pre-install": "PreSync", "post-install": "PostSync"}
_TESTS = {"test", "test-success", "test-failure"}


class Rendered(NamedTuple):
    images: tuple[ImageUse, ...] = ()
    is_workload: bool = False
    checksum: bytes = b""
    """Of all but its metadata, which names the chart's version."""
    rights: frozenset[str] | None = None
    """What a role allows, or whom a binding gives which role."""
    hooks: tuple[HookTime, ...] = ()
    is_stateful: bool = False


def read_objects(documents: Sequence[str], deployer: Deployer, kinds: Kinds) -> dict[Key, Rendered]:
    """Those that it would deploy. One document at a time, since CRDs are large. Raises RenderError."""
    found, seen = {}, Counter[Key]()
    for rendered_key, item in (pair for text in documents for pair in items_in(text)):
        hooks = _hooks_of(item, deployer)
        if hooks and hooks <= _TESTS and not dig(deployer.item, "spec", "test", "enable"):
            continue
        key = rendered_key._replace(namespace=rendered_key.namespace or deployer.namespace)
        # Hooks may share a name, or a `generateName`.
        seen[key] += 1
        found[key._replace(name=f"{key.name} ({seen[key]})") if seen[key] > 1 else key] = _read(
            key, item, hooks, kinds.custom(key.kind)
        )
    return found


def _hooks_of(item: Node, deployer: Deployer) -> set[str]:
    annotations = item.get("metadata", "annotations")
    helm, argo = (
        set(re.findall(r"[\w-]+", annotations.get(each).text))
        for each in ("helm.sh/hook", "argocd.argoproj.io/hook")
    )
    return (
        argo or {_INSTALL_HOOKS.get(each, each) for each in helm}
        if deployer.key.kind == "Application"
        else helm
    )


def _read(key: Key, item: Node, hooks: set[str], kind: CustomKind | None) -> Rendered:
    api_version = item.get("apiVersion").text
    if key.kind == CRD:
        return Rendered(checksum=_checksum(item.get("spec")))
    if api_version.startswith(_RBAC_GROUP):
        return Rendered(rights=frozenset(_rights(item)))
    is_workload = key.kind in JUDGED_KINDS
    spec = item.get("spec")
    declared = (value_at(item, path).text for _, path in (kind.image_paths if kind else ()))
    found = _images(spec, key, is_built_in=is_workload or key.kind in {"Job", "Pod"})
    images = tuple(
        dict.fromkeys([*found, *(_use(each, key, spec) for each in declared if _has_version(each))])
    )
    times = tuple(when for when, names in _HOOKS.items() if images and hooks & names)
    return Rendered(
        images,
        is_workload and not hooks,
        _checksum(item),
        hooks=times,
        is_stateful=bool(kind and kind.is_stateful),
    )


def _checksum(node: Node) -> bytes:
    # A chart may make a new certificate at each render.
    values = (
        (keys, each.text)
        for keys, each in node.walk()
        if "caBundle" not in keys and keys[:1] != ("metadata",)
    )
    return hashlib.sha256(json.dumps(sorted(values)).encode()).digest()


def _images(spec: Node, key: Key, *, is_built_in: bool) -> Iterator[ImageUse]:
    """Those of every pod template. An operator's resource may also have an `image` anywhere in its spec."""
    for keys, node in spec.walk():
        images = [each.get("image").text for group in CONTAINER_KEYS for each in node.get(group).items]
        images += [each.get("image", "reference").text for each in node.get("volumes").items]
        own, is_container = node.get("image").text, not set(keys[-2:-1]).isdisjoint(CONTAINER_KEYS)
        if not is_built_in and not is_container and _has_version(own):
            images.append(own)
        yield from (_use(each, key, node) for each in images if each)


def _has_version(image: str) -> bool:
    """To an image without a tag, the operator may add one of its own."""
    return bool(parse_image(image)) and any(split_image(image)[1:])


def _use(image: str, key: Key, pod: Node) -> ImageUse:
    secrets = tuple(name for each in pod.get("imagePullSecrets").items if (name := each.get("name").text))
    identity = PullIdentity(key.namespace, pod.get("serviceAccountName").text or "default", secrets)
    try:
        placement = Placement.of(pod.to_json())
    except (AttributeError, LookupError, TypeError):
        # No schema has seen a render, and the API server will refuse this one.
        placement = Placement()
    return ImageUse(image.strip(), identity, placement)


def _rights(item: Node) -> Iterator[str]:
    for rule in item.get("rules").items:
        groups, names = [each.text for each in rule.get("apiGroups").items], rule.get("resourceNames").items
        resources = [
            f"{each.text}.{group}".rstrip(".") for each in rule.get("resources").items for group in groups
        ]
        resources += [each.text for each in rule.get("nonResourceURLs").items]
        only = f" named {'/'.join(each.text for each in names)}" if names else ""
        yield from (f"{verb.text} {each}{only}" for verb in rule.get("verbs").items for each in resources)
    role = f"{item.get('roleRef', 'kind').text} {item.get('roleRef', 'name').text}"
    for each in item.get("subjects").items:
        name = "/".join(filter(None, [each.get("namespace").text, each.get("name").text]))
        yield f"{role} for {each.get('kind').text} {name}"
    for each in item.get("aggregationRule", "clusterRoleSelectors").items:
        yield f"the rules of the roles with {json.dumps(each.plain())}"
