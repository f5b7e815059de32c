"""Keeps, of each object in a render, the little that a comparison needs. It blocks."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from updater.kube.kinds import KINDS
from updater.manifests.manifest import CONTAINER_KEYS, split_image
from updater.manifests.nodes import Node
from updater.manifests.query import parse_image
from updater.manifests.render.diff import objects_in
from updater.model.chart_diff import HookTime, ImageUse
from updater.model.platform import Placement
from updater.model.workload import Key, PullIdentity

CRD = "CustomResourceDefinition"
_RBAC_GROUP = "rbac.authorization.k8s.io/"
_HOOKS: dict[HookTime, str] = {"before": r"pre-upgrade|\b(Pre)?Sync\b", "after": "post-upgrade|PostSync"}


class Rendered(NamedTuple):
    images: dict[str, ImageUse]
    """By where each is named in the object."""
    is_workload: bool = False
    checksum: bytes = b""
    """Of a CRD's spec."""
    rights: frozenset[str] | None = None
    """What a role allows, or whom a binding gives which role."""
    hooks: tuple[HookTime, ...] = ()


def read_objects(documents: Sequence[str], namespace: str) -> dict[Key, Rendered]:
    """One document at a time, since CRDs are large. Raises RenderError."""
    found = {}
    for text in documents:
        for key, item in objects_in([text]).items():
            in_namespace = key._replace(namespace=key.namespace or namespace)
            found[in_namespace] = _read(in_namespace, item)
    return found


def _read(key: Key, item: Node) -> Rendered:
    api_version = item.get("apiVersion").text
    if key.kind == CRD:
        # A chart may make a new certificate at each render.
        values = sorted(
            (keys, each.text)
            for keys, each in item.get("spec").walk()
            if "caBundle" not in keys and each.text
        )
        return Rendered({}, checksum=hashlib.sha256(json.dumps(values).encode()).digest())
    if api_version.startswith(_RBAC_GROUP):
        return Rendered({}, rights=frozenset(_rights(item)))
    is_workload = key.kind in KINDS and KINDS[key.kind].resource.api_version == api_version
    images = dict(_images(item.get("spec"), key, is_built_in=is_workload or key.kind in {"Job", "Pod"}))
    annotations = item.get("metadata", "annotations")
    marks = " ".join(annotations.get(each).text for each in ("helm.sh/hook", "argocd.argoproj.io/hook"))
    hooks = tuple(when for when, pattern in _HOOKS.items() if images and re.search(pattern, marks))
    return Rendered(images, is_workload and not marks.strip(), hooks=hooks)


def _images(spec: Node, key: Key, *, is_built_in: bool) -> Iterator[tuple[str, ImageUse]]:
    """Those of every pod template. An operator's resource may also have an `image` anywhere in its spec."""
    for keys, node in spec.walk():
        for container in (each for group in CONTAINER_KEYS for each in node.get(group).items):
            if image := container.get("image").text:
                yield container.get("name").text, _use(image, key, node)
        for volume in node.get("volumes").items:
            if image := volume.get("image", "reference").text:
                yield f"volume {volume.get('name').text}", _use(image, key, node)
        image, is_container = node.get("image").text, not set(keys[-2:-1]).isdisjoint(CONTAINER_KEYS)
        if not is_built_in and not is_container and parse_image(image) and any(split_image(image)[1:]):
            yield ".".join(keys), _use(image, key, node)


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
