"""Follows a Kustomize build as far as names, namespaces and images go. The program itself doesn't say who set what."""

import contextlib
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from updater.manifests.files import KUSTOMIZATION_NAMES, Files, join
from updater.manifests.manifest import Image, Manifest, Stage, join_image, split_image
from updater.manifests.nodes import ABSENT, Node, YamlError, parse_inside
from updater.manifests.patches import apply_patch, selects
from updater.manifests.remote import without_credentials
from updater.model.kinds import is_custom

_MAX_DEPTH = 30
_MAX_INCLUDES = 50_000
_RESOURCE_KEYS = ("resources", "bases", "components")
_PATCH_KEYS = ("patches", "patchesStrategicMerge", "patchesJson6902")
_LITERAL_NAME = re.compile(r"[\w./:@${}-]+")
_IMAGE_FIELD = re.compile(
    r"(image|tag|digest|repository|ontainers(\.\[[^]]*\]|\.[\d*]+)?|^metadata\.name|values)$"
)
_HARMLESS_TRANSFORMERS = frozenset({"LabelTransformer", "AnnotationsTransformer", "ReplicaCountTransformer"})


@dataclass
class Build:
    manifests: list[Manifest] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)
    """What else it includes, such as a remote base, which may hold more workloads."""

    @cached_property
    def by_file(self) -> dict[str, list[Manifest]]:
        index = defaultdict(list)
        for manifest in self.manifests:
            for file in manifest.files:
                index[file].append(manifest)
        return dict(index)

    @cached_property
    def by_name(self) -> dict[tuple[str, str], list[Manifest]]:
        index = defaultdict(list)
        for manifest in self.manifests:
            index[manifest.kind_name, manifest.name].append(manifest)
        return dict(index)


def _included(files: Files, file: str, reference: str) -> str:
    path = reference if "://" in reference else join(posixpath.dirname(file), reference)
    return files.kustomization_in(path) or path


def _listed(kustomization: Node, *keys: str) -> list[Node]:
    return [each for key in keys for each in kustomization.get(key).items]


def includers(files: Files) -> dict[str, set[str]]:
    """For each file, the kustomizations anywhere in the repository that use it."""

    def index() -> dict[str, set[str]]:
        found = defaultdict(set)
        for file in files.under(""):
            if file.rpartition("/")[2] in KUSTOMIZATION_NAMES:
                for each in _listed(files.first_document(file), *_RESOURCE_KEYS, *_PATCH_KEYS):
                    if reference := each.text or each.get("path").text:
                        found[_included(files, file, reference)].add(file)
        return dict(found)

    return files.once("includers", index)


def is_patch_of(files: Files, file: str, kustomization: str) -> bool:
    entries = _listed(files.first_document(kustomization), *_PATCH_KEYS)
    return any(
        _included(files, kustomization, each.text or each.get("path").text) == file for each in entries
    )


def ancestors(files: Files, file: str) -> set[str]:
    index, waiting = includers(files), [file]
    found: set[str] = set()
    while waiting:
        new = index.get(waiting.pop(), set()) - found
        found |= new
        waiting += new
    return found


@lru_cache(maxsize=4096)
def _name_pattern(name: str) -> re.Pattern[str]:
    # Kustomize takes the name as a regular expression, so a dot matches any character.
    return re.compile(re.escape(name).replace(r"\.", ".") + r"(:[\w.{}-]*)?(@sha256:[\w.{}-]*)?")


def entry_matches(name: str, image: str) -> bool:
    return _name_pattern(name).fullmatch(image) is not None


def with_entry(image: str, entry: Node) -> str:
    name, tag, digest = split_image(image)
    if sets_version(entry):
        tag, digest = entry.get("newTag").text, entry.get("digest").text
    return join_image(entry.get("newName").text or name, tag, digest)


def has_version_in_name(entry: Node) -> bool:
    """Kustomize takes `newName` as it is, so it may hold a tag."""
    return any(split_image(entry.get("newName").text)[1:])


def sets_version(entry: Node) -> bool:
    return bool(entry.get("newTag").text or entry.get("digest").text) or has_version_in_name(entry)


def _apply_images(manifests: list[Manifest], entries: list[Node], file: str) -> None:
    patterns = [(_name_pattern(each.get("name").text).fullmatch, each) for each in entries]
    if any(not _LITERAL_NAME.fullmatch(each.get("name").text) for each in entries):
        _doubt(manifests, f"{file} selects images by a pattern")
    for manifest in manifests:
        for image in manifest.distinct_images():
            last = ABSENT
            for matches, entry in patterns:
                if matches(image.text):
                    last = entry
                    _apply_entry(manifest, image, entry, file)
            image.stages.append(Stage(file, image.text, last))


def _apply_entry(manifest: Manifest, image: Image, entry: Node, file: str) -> None:
    image.names.add(split_image(image.text)[0])
    image.text = with_entry(image.text, entry)
    if sets_version(entry):
        image.origin, image.stages = entry, []
    elif entry.get("tagSuffix").text or any(split_image(entry.get("name").text)[1:]):
        manifest.doubt = f"{file} has a tagSuffix, or renames only one version of the image"


def _doubt(manifests: list[Manifest], reason: str, target: Node = ABSENT) -> None:
    """Marks the manifests that `target` may select, or all of them."""
    for each in manifests:
        if target is ABSENT or selects(target, each) is not False:
            each.doubt = reason


class _Builder:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.build = Build()
        self._open: list[str] = []
        self._includes = 0

    def include(self, path: str, into: list[Manifest]) -> None:
        """Adds a file's or a kustomization's objects. A component also changes those that are there."""
        self._includes += 1
        try:
            if path in self._open or len(self._open) > _MAX_DEPTH or self._includes > _MAX_INCLUDES:
                raise YamlError("includes itself, or too much")  # noqa: TRY301 - noted like any other
            if posixpath.basename(path) not in KUSTOMIZATION_NAMES:
                found = [Manifest(each) for each in self.files.manifests(path)]
                self._includes += len(found)
                into += found
            elif documents := self.files.documents(path):
                self.kustomize(path, documents[0], into)
        except YamlError as error:
            self.build.unread.append(f"{without_credentials(path, 100)} {error}")

    def kustomize(self, file: str, kustomization: Node, into: list[Manifest]) -> None:
        self._open.append(file)
        manifests = into if kustomization.get("kind").text == "Component" else []
        for each in _listed(kustomization, *_RESOURCE_KEYS):
            self.include(_included(self.files, file, each.text), manifests)
        self._open.pop()
        if _listed(kustomization, "helmCharts", "helmChartInflationGenerator", "generators"):
            self.build.unread.append(f"{file} generates objects")
        for each in _listed(kustomization, "patchesStrategicMerge", "patches"):
            self._patch(file, each, manifests)
        prefix, suffix = kustomization.get("namePrefix").text, kustomization.get("nameSuffix").text
        namespace = kustomization.get("namespace").text
        for manifest in manifests:
            manifest.kustomizations.append(file)
            manifest.rename(namespace or manifest.namespace, prefix + manifest.name + suffix)
        for each in _listed(kustomization, "patchesJson6902"):
            self._patch(file, each, manifests)
        self._add_image_fields(file, kustomization, manifests)
        _apply_images(manifests, _listed(kustomization, "images"), file)
        self._note_doubts(file, kustomization, manifests)
        if manifests is not into:
            into += manifests

    def _documents(self, file: str, entry: Node) -> list[Node]:
        """What an item of a kustomization holds, or names."""
        inline = entry.get("patch") if entry.fields else entry
        if "\n" in inline.text or (entry.fields and inline.text):
            return parse_inside(inline, self.files.text(inline.file) if inline.file else "").items
        return self.files.documents(join(posixpath.dirname(file), entry.text or entry.get("path").text))

    def _patch(self, file: str, entry: Node, manifests: list[Manifest]) -> None:
        try:
            for patch in self._documents(file, entry):
                apply_patch(manifests, patch, entry, file)
        except YamlError as error:
            _doubt(manifests, f"a patch of {file} {error}", entry.get("target"))

    def _add_image_fields(self, file: str, kustomization: Node, manifests: list[Manifest]) -> None:
        """`_note_doubts` reports a file that can't be read."""
        with contextlib.suppress(YamlError):
            entries = _listed(kustomization, "configurations")
            documents = (each for entry in entries for each in self._documents(file, entry))
            for field_spec in (each for document in documents for each in document.get("images").items):
                for manifest in (each for each in manifests if is_custom(each.kind_name)):
                    if field_spec.get("kind").text in {"", manifest.kind}:
                        manifest.image_fields.add(tuple(field_spec.get("path").text.split("/")))
                        manifest.update(manifest.document)

    def _note_doubts(self, file: str, kustomization: Node, manifests: list[Manifest]) -> None:
        try:
            for entry in _listed(kustomization, "transformers"):
                kinds = {each.get("kind").text for each in self._documents(file, entry)}
                if kinds - _HARMLESS_TRANSFORMERS:
                    _doubt(manifests, f"{file} has transformers")
            for entry in _listed(kustomization, "replacements"):
                documents = self._documents(file, entry) if entry.get("path").text else [entry]
                for target in (t for d in documents for r in d.items or [d] for t in r.get("targets").items):
                    if any(_IMAGE_FIELD.search(each.text[-200:]) for each in target.get("fieldPaths").items):
                        reason = f"{file} has replacements that may set its image"
                        _doubt(manifests, reason, target.get("select"))
            for entry in _listed(kustomization, "configurations"):
                if any(each.get("images").items for each in self._documents(file, entry)):
                    self.build.unread.append(f"{file} applies images to other fields")
        except YamlError as error:
            _doubt(manifests, f"a transformer or a replacement of {file} {error}")


def build_of(files: Files, path: str) -> Build:
    """Of a kustomization file, or of a file of manifests."""

    def build() -> Build:
        builder = _Builder(files)
        builder.include(path, builder.build.manifests)
        return builder.build

    return files.once(("build", path), build)


def build_with(files: Files, file: str, kustomization: Node) -> Build:
    """Of a kustomization that Argo CD or Flux changes or generates, as if it were at `file`."""
    builder = _Builder(files)
    builder.kustomize(file, kustomization, builder.build.manifests)
    return builder.build


def overridden(kustomization: Node, settings: dict[str, Node]) -> Node:
    """Argo CD and Flux replace a kustomization's single values, and add to its lists."""
    fields = dict(kustomization.fields)
    for key, each in settings.items():
        if each.value:
            fields[key] = Node(kustomization.get(key).items + each.items) if each.items else each
    return Node(fields)
