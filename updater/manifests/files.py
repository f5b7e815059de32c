"""Reads the YAML files of a commit. A file is parsed once for each content, and an index built once for each commit."""

import bisect
import contextlib
import posixpath
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

from cachetools import LRUCache, cached

from updater.git.errors import FileTooLargeError
from updater.git.tree import Tree
from updater.manifests.address import address_of
from updater.manifests.edits import Address
from updater.manifests.manifest import WORKLOAD_KINDS, containers_in
from updater.manifests.nodes import Node, YamlError, decode, parse, split_documents
from updater.manifests.place import Checkout, NoPlaceError

T = TypeVar("T")

KUSTOMIZATION_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
YAML_SUFFIXES = (".yaml", ".yml", ".json")

MAX_FILE_BYTES = 4 << 20
_MAX_LINKS = 20

_DEPLOYER_KEYWORDS = (b"argoproj.io/", b"fluxcd.io/")
# Without their first letter, which may be a capital.
_KEYWORDS = (b"mage", b"ontainers", b"epository", *_DEPLOYER_KEYWORDS)
# These fields are most of a repository's YAML, and set no container's image. The kind alone doesn't tell, since another
# API group or a chart's values may use the same word.
_BULKY_FIELDS = {
    ("apiextensions.k8s.io", "CustomResourceDefinition"): ("spec",),
    ("monitoring.coreos.com", "PrometheusRule"): ("spec",),
    ("rbac.authorization.k8s.io", "ClusterRole"): ("rules",),
    ("rbac.authorization.k8s.io", "Role"): ("rules",),
    ("", "ConfigMap"): ("data", "binaryData"),
    ("", "Secret"): ("data", "stringData"),
}
_ANCHOR = re.compile(r"[\s\[{,]&[^\s&]")


@dataclass(frozen=True)
class Parsed:
    text: str
    documents: Node
    problem: str = ""

    @cached_property
    def is_encrypted(self) -> bool:
        return any(each.get("sops").fields for each in self.documents.items)

    @cached_property
    def starts(self) -> list[int]:
        """Where each piece of `split_documents` starts, and where the last one ends."""
        return [0, *accumulate(map(len, split_documents(self.text)))]


@dataclass(slots=True)
class _Commit:
    blobs: Mapping[str, str]
    links: Mapping[str, str]
    paths: list[str]
    indexes: dict[Hashable, Any] = field(default_factory=dict)
    lock: threading.RLock = field(default_factory=threading.RLock)


_parsed: LRUCache[tuple[str, str], Parsed] = LRUCache(12 << 20, getsizeof=lambda each: len(each.text) + 200)
_keywords: LRUCache[str, tuple[bytes, ...]] = LRUCache(100_000)
_commits: LRUCache[tuple[str, str], _Commit] = LRUCache(32)
_lock = threading.Lock()


def join(folder: str, path: str) -> str:
    """A normal path, with "" for the repository's root."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def is_under(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(folder + "/")


def is_manifest(document: Node) -> bool:
    return bool(document.get("apiVersion").text and document.get("kind").text)


def read_file(tree: Tree, path: str) -> bytes:
    try:
        content = tree.read(path)
    except FileTooLargeError:
        # Any other error may pass, so it must not be remembered as a fact about the file.
        raise YamlError("is too large") from None
    if len(content) > MAX_FILE_BYTES:
        raise YamlError("is too large")
    return content


def load(tree: Tree, path: str) -> Parsed:
    """Raises YamlError."""
    if path not in tree.files:
        raise YamlError("is not in the repository")
    parsed: Parsed = _parse(tree, path)
    if parsed.problem:
        raise YamlError(parsed.problem)
    return parsed


# With the condition, a thread that needs a file which another is parsing waits for that one.
@cached(_parsed, key=lambda tree, path: (path, tree.files[path]), condition=threading.Condition())
def _parse(tree: Tree, path: str) -> Parsed:
    content = read_file(tree, path)
    try:
        text = decode(content)
        documents = parse(text, path)
    except YamlError as error:
        return Parsed("", Node([]), str(error))
    has_anchors = _ANCHOR.search(text)
    for each in filter(is_manifest, documents.items):
        group, kind = each.get("apiVersion").text.rpartition("/")[0], each.get("kind").text
        for name in _BULKY_FIELDS.get((group, kind), ()):
            each.fields.pop(name, None)
        if kind in WORKLOAD_KINDS and not has_anchors:
            _drop_container_settings(each)
    return Parsed(text, documents)


def _drop_container_settings(workload: Node) -> None:
    """Nodes take twenty times the memory of their text, and most of a workload's are in `env`, probes and the like."""
    for _name, container in containers_in(workload.get("spec")):
        for key, each in list(container.fields.items()):
            if not each.text and key != "image" and not any(node.marker for _, node in each.walk()):
                del container.fields[key]


class Files:
    """Every method blocks."""

    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout
        blobs, links, key = checkout.tree.files, checkout.tree.links, (checkout.repository, checkout.branch)
        with _lock:
            commit = _commits.get(key)
            if (
                commit is None
                or (commit.blobs is not blobs and commit.blobs != blobs)
                or commit.links != links
            ):
                commit = _commits[key] = _Commit(blobs, links, sorted(blobs))
        self._commit = commit

    def __contains__(self, path: str) -> bool:
        return path in self._commit.blobs

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Keeps the result until the branch has other files."""
        with self._commit.lock:
            if key not in self._commit.indexes:
                self._commit.indexes[key] = compute()
            result: T = self._commit.indexes[key]
            return result

    def under(self, path: str) -> list[str]:
        """The file itself, or all files below the folder."""
        paths = self._commit.paths
        if not path or path in self:
            return [path] if path else paths
        # "0" is the character after "/".
        return paths[bisect.bisect_left(paths, path + "/") : bisect.bisect_left(paths, path + "0")]

    def links_under(self, folder: str) -> list[str]:
        return [each for each in self.checkout.tree.links if is_under(each, folder)]

    def has_file(self, path: str) -> bool:
        """Also by way of a symbolic link."""
        with contextlib.suppress(YamlError):
            return self.resolve(path)[0] in self
        return False

    def resolve(self, path: str) -> tuple[str, dict[str, str]]:
        """The path without symbolic links, and those that it went through. Raises YamlError if it leaves the tree."""
        links, followed = self.checkout.tree.links, dict[str, str]()
        for _ in range(_MAX_LINKS):
            if path.startswith("/") or ".." in path.split("/"):
                break
            parents = accumulate(path.split("/") if links else (), lambda above, name: f"{above}/{name}")
            if (link := next((each for each in parents if each in links), None)) is None:
                return path, followed
            followed[link] = join(posixpath.dirname(link), self.read(link).decode(errors="replace"))
            path = join("", (followed[link] or ".") + path.removeprefix(link))
        raise YamlError("leads outside the repository")

    def kustomization_in(self, folder: str) -> str:
        paths = (f"{folder}/{name}" if folder else name for name in KUSTOMIZATION_NAMES)
        return next((each for each in paths if each in self), "")

    def read(self, path: str) -> bytes:
        """Raises YamlError for a file that is too large, so that one such file doesn't stop a search."""
        return read_file(self.checkout.tree, path)

    def keywords(self, path: str) -> tuple[bytes, ...]:
        """A file with none can't hold an image or a release, so it needs no parsing."""
        blob = self._commit.blobs[path]
        with _lock:
            found = _keywords.get(blob)
        if found is None:
            content = self.read(path)
            found = tuple(each for each in _KEYWORDS if each in content)
            with _lock:
                _keywords[blob] = found
        return found

    def may_have_deployer(self, path: str) -> bool:
        """Whether it names an API group of Argo CD or Flux. Raises YamlError."""
        keywords = self.keywords(path) if path.endswith((".yaml", ".yml")) else ()
        return any(each in keywords for each in _DEPLOYER_KEYWORDS)

    def documents(self, path: str) -> list[Node]:
        """Raises YamlError."""
        return load(self.checkout.tree, path).documents.items

    def first_document(self, path: str) -> Node:
        """Empty if the file is missing or broken."""
        with contextlib.suppress(YamlError, IndexError):
            return self.documents(path)[0]
        return Node({})

    def manifests(self, path: str) -> Iterator[Node]:
        """Raises YamlError."""
        for document in self.documents(path) if path not in self or self.keywords(path) else ():
            is_list = document.get("kind").text.endswith("List")
            yield from filter(is_manifest, document.get("items").items if is_list else [document])

    def text(self, path: str) -> str:
        return load(self.checkout.tree, path).text

    def address(self, node: Node) -> Address:
        """Raises NoPlaceError if the node can't be edited."""
        if not node.file:
            raise NoPlaceError("the image is set inside a quoted or folded string; write that as a | block")
        parsed = load(self.checkout.tree, node.file)
        if parsed.is_encrypted:
            raise NoPlaceError(f"{node.file} is encrypted with SOPS; set the image in a file that is not")
        try:
            return address_of(node, parsed.documents, parsed.text)
        except YamlError as error:
            raise NoPlaceError(f"{node.file} {error}") from None
