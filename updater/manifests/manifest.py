"""A Kubernetes object on its way through Kustomize, with the origin of each of its images."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from updater.manifests.nodes import ABSENT, Node
from updater.model.kinds import container_name, kind_name

CONTAINER_KEYS = ("containers", "initContainers")
WORKLOAD_KINDS = frozenset({"Deployment", "StatefulSet", "DaemonSet", "CronJob"})

_PARTS = re.compile(r"((?:[^/@]*/)?[^:@]*):?([^@]*)@?(.*)", re.DOTALL)


def split_image(text: str) -> tuple[str, str, str]:
    """The name, tag and digest. Unlike ImageRef it takes placeholders, which an overlay replaces."""
    name, tag, digest = next(_PARTS.finditer(text)).groups()
    return name, tag, digest


def join_image(name: str, tag: str, digest: str) -> str:
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")


class Stage(NamedTuple):
    """An image after one kustomization, and that kustomization's last `images` entry for it."""

    kustomization: str
    image: str
    entry: Node = ABSENT


@dataclass(slots=True)
class Image:
    text: str
    origin: Node
    """The `image` value or the `images` entry that last set the version."""
    stages: list[Stage] = field(default_factory=list)
    """From the kustomization that set the version outwards."""
    names: set[str] = field(default_factory=set)
    """What it was called before it was renamed."""


def named_containers(listed: Node) -> Iterator[tuple[str, Node]]:
    for position, each in enumerate(listed.items):
        yield container_name(each.get("name").text, position, len(listed.items)), each


def containers_in(node: Node) -> Iterator[tuple[str, Node]]:
    for key, each in node.fields.items():
        if key in CONTAINER_KEYS:
            yield from named_containers(each)
        elif not isinstance(each.value, str):
            yield from containers_in(each)
    for each in node.items:
        yield from containers_in(each)


class Manifest:
    def __init__(self, document: Node) -> None:
        self.kind = document.get("kind").text
        self.kind_name = kind_name(document.get("apiVersion").text, self.kind)
        self.name = document.get("metadata", "name").text
        self.namespace = document.get("metadata", "namespace").text
        self.earlier: set[tuple[str, str]] = set()
        """The namespaces and names that it had, by which a patch can still select it."""
        self.sources = [document]
        """The document, then what each patch adds to it."""
        self.kustomizations: list[str] = []
        """The files that it went through, the innermost first."""
        self.doubt = ""
        """Why its images may be others than those here."""
        self.images: list[tuple[str, Image]] = []
        """By container, or by the dotted path of a field in `image_fields`."""
        self.image_fields: set[tuple[str, ...]] = set()
        """The other fields to which a kustomization's `configurations` applies `images`."""
        self._by_value: dict[Node, Image] = {}
        self.update(document)

    def update(self, document: Node) -> None:
        """An image that a patch replaces starts again, without the `images` entries before it."""
        self.document = document
        values = [(name, each.get("image")) for name, each in containers_in(document.get("spec"))]
        values += [(".".join(each), document.get(*each)) for each in sorted(self.image_fields)]
        self._by_value = {node: self._by_value.get(node) or Image(node.text, node) for _, node in values}
        self.images = [(name, self._by_value[node]) for name, node in values if node.text]

    def distinct_images(self) -> list[Image]:
        return [each for each in self._by_value.values() if each.text]

    def rename(self, namespace: str, name: str) -> None:
        self.earlier.add((self.namespace, self.name))
        self.namespace, self.name = namespace, name

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind_name, self.namespace, self.name

    @property
    def file(self) -> str:
        return self.sources[0].file

    @property
    def files(self) -> set[str]:
        return {*(each.file for each in self.sources), *self.kustomizations} - {""}

    def __str__(self) -> str:
        return self.kustomizations[-1] if self.kustomizations else self.file
