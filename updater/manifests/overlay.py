"""Lists where to set an image of a manifest: where it is set now, or in the `images` of its overlay."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from updater.manifests.edits import Address
from updater.manifests.files import Files
from updater.manifests.kustomize import (
    Build,
    ancestors,
    entry_matches,
    has_version_in_name,
    is_patch_of,
    sets_version,
    with_entry,
)
from updater.manifests.manifest import WORKLOAD_KINDS, Image, Manifest, Stage, split_image
from updater.manifests.markers import marked_alike
from updater.manifests.nodes import ABSENT, Node
from updater.manifests.place import Field, NoPlaceError, Place, Role, doubted, listed, possible
from updater.manifests.query import Query, Reach, base_of
from updater.manifests.values import value_at
from updater.model.image import parse_image
from updater.model.kinds import is_custom

_ENTRY_KEYS: dict[str, Role] = {"newName": "name", "newTag": "tag", "digest": "digest"}


class FluxOverrideError(NoPlaceError):
    """The version comes from `spec.images` of the Flux Kustomization, which is in another file."""

    def __init__(self, message: str, entry: Node = ABSENT, reach: Reach = None) -> None:
        super().__init__(message)
        self.entry = entry
        self.reach = reach


@dataclass(frozen=True, slots=True)
class Found:
    """A manifest, and the files of it that may be written."""

    files: Files
    build: Build
    manifest: Manifest
    in_scope: Callable[[str], bool]

    def why_locked(self, file: str) -> str:
        if file not in self.files:
            return "the value is not in a file, or is inside a quoted or folded string"
        if others := ancestors(self.files, file) - set(self.manifest.kustomizations):
            return f"{file} is shared with {listed(others)}"
        overlays = filter(self.in_scope, self.manifest.kustomizations)
        is_own = self.in_scope(file) or any(is_patch_of(self.files, file, each) for each in overlays)
        return "" if is_own else f"{file} is outside the path"

    @property
    def doubt(self) -> str:
        return self.manifest.doubt and (
            f"can't tell what sets the image of {self.manifest.kind} {self.manifest.name}: "
            f"{self.manifest.doubt}; set it with an images entry or a patch that names its target"
        )


def _is_same(one: Node, other: Node) -> bool:
    return one is other or (bool(one.file) and (one.file, one.start) == (other.file, other.start))


def _is_base(file: str) -> bool:
    return not {"base", "bases"}.isdisjoint(file.split("/"))


def _reach(found: Found, file: str, is_reached: Callable[[Image], bool], image: Image) -> Reach:
    """Raises if the edit would also change a container that is on another version."""
    manifests = found.build.by_file.get(file, found.build.manifests)
    reached = [(each, other) for each in manifests for _, other in each.images if is_reached(other)]
    version = split_image(image.text)[1:]
    others = [f"{each.kind} {each.name}" for each, other in reached if split_image(other.text)[1:] != version]
    if others:
        raise NoPlaceError(
            f"an images entry in {file} would also change {listed(others)}, on another version of the image; "
            "set this container's image in a patch of the overlay"
        )
    own = [found.manifest] * is_custom(found.manifest.kind_name)
    everything = (*own, *(each for each, _ in reached))
    return frozenset(
        each.key for each in everything if each.kind in WORKLOAD_KINDS or is_custom(each.kind_name)
    )


def entry_place(files: Files, entry: Node, query: Query, image: str, reach: Reach) -> Place:
    """The place of an existing `images` entry, which turns into `image`."""
    checked, at = query.check(image, entry.file), files.address(entry)
    fields, roles = [], _ENTRY_KEYS
    if has_version_in_name(entry):
        roles = (
            {"newName": "name:tag", "digest": "digest"} if entry.get("digest").text else {"newName": "image"}
        )
    for key, role in roles.items():
        node = entry.get(key)
        if node is not ABSENT and role != "name" and _is_used_twice(files, node):
            raise NoPlaceError(f"{entry.file} shares {key} between images with an anchor; give each its own")
        fields.append(Field(role, (*at, key) if node is ABSENT else files.address(node), node.text))
    return query.place(files, entry.file, at, fields, checked, reach)


def _is_used_twice(files: Files, node: Node) -> bool:
    if "&" not in files.text(node.file):
        return False
    values = (pair for document in files.documents(node.file) for pair in document.walk())
    return sum(_is_same(each, node) and keys[-1] in _ENTRY_KEYS for keys, each in values if keys) > 1


def _in_place(found: Found, image: Image, query: Query) -> list[Place]:
    origin, files = image.origin, found.files
    reach = _reach(found, origin.file, lambda other: _is_same(other.origin, origin), image)
    if origin.fields:
        return [entry_place(files, origin, query, image.text, None if found.build.unread else reach)]
    checked, at = query.check(image.text, origin.file), files.address(origin)
    fields = [Field("image", at, origin.text), *marked_alike(files, found.manifest, origin)]
    return [query.place(files, origin.file, at, fields, checked, reach)]


def _in_overlay(found: Found, image: Image, stage: Stage, query: Query) -> list[Place]:
    files, file, name = found.files, stage.kustomization, split_image(stage.image)[0]
    checked = query.check(image.text, image.origin.file or file)

    def is_reached(other: Image) -> bool:
        stages = [each for each in other.stages if each.kustomization == file]
        if stage.entry is ABSENT:
            return any(entry_matches(name, each.image) for each in stages)
        return any(_is_same(each.entry, stage.entry) for each in stages)

    reach = _reach(found, file, is_reached, image)
    if stage.entry is not ABSENT:
        place = entry_place(files, stage.entry, query, image.text, reach)
    else:
        at: Address = (*files.address(files.first_document(file)), "images", (f"name={name}",))
        fields = [Field(role, (*at, key), "") for key, role in _ENTRY_KEYS.items()]
        place = query.place(files, file, at, fields, checked, reach)
    if image.origin.file != file:
        origin = image.origin
        place = replace(
            place, base=base_of(files, map(origin.get, _ENTRY_KEYS) if origin.fields else [origin])
        )
    doubt = found.build.unread and (
        f"an images entry in {file} might change more than can be seen, since {min(found.build.unread)}; "
        f"add one for {name} with the current newTag"
    )
    return doubted([place], doubt or "")


def check_argocd_source(files: Files, folder: str, application: str = "") -> None:
    for path in files.once(("overrides", folder), lambda: _argocd_sources(files, folder)):
        name = posixpath.basename(path)
        if not application or name == ".argocd-source.yaml" or name.endswith(f"{application}.yaml"):
            raise NoPlaceError(
                f"{path} would override the edit; move its settings to the source, and delete it"
            )


def _argocd_sources(files: Files, folder: str) -> list[str]:
    prefix = posixpath.join(folder, ".argocd-source")
    return [each for each in files.under(folder) if each.startswith(prefix) and each.endswith(".yaml")]


def image_of(manifest: Manifest, query: Query) -> Image:
    path = query.image_path
    images = [image for name, image in manifest.images if name == (".".join(path) or query.container)]
    if not images and (node := value_at(manifest.document, path)).text:
        # Without `configurations`, Kustomize's `images` doesn't reach such a field.
        return Image(node.text, node)
    if len(images) != 1:
        raise NoPlaceError(
            f"{manifest.kind} {manifest.name} in {manifest.file} has no container {query.container} with an image; "
            f"if it is injected, annotate the workload with image-updater/skip.{query.container}"
        )
    return images[0]


def manifest_places(found: Found, query: Query) -> list[Place]:
    """The best first."""
    image, query = image_of(found.manifest, query), query.doubting(found.doubt)
    origin = image.origin
    if origin.fields and not origin.file:
        reach = _reach(found, "", lambda other: other.origin is origin, image)
        message = "the Flux Kustomization's spec.images sets the version"
        raise FluxOverrideError(message, origin, None if found.build.unread else reach)
    overlays = [
        each
        for each in image.stages
        if not found.why_locked(each.kustomization)
        and found.files.first_document(each.kustomization).get("kind").text != "Component"
        and (each.entry is ABSENT or each.entry.file)
    ]
    # A folder called base is one even while only one overlay uses it.
    overlays.sort(key=lambda each: (_is_base(each.kustomization), each.entry is ABSENT))
    has_overlay = bool(overlays) and not _is_base(overlays[0].kustomization)
    is_marked = origin.marker or origin.get("newTag").marker
    locked = found.why_locked(origin.file)
    is_placeholder = not origin.fields and parse_image(origin.text) is None
    attempts = [partial(_in_overlay, found, image, each, query) for each in overlays]
    if not locked and not is_placeholder and (is_marked or not (has_overlay and _is_base(origin.file))):
        attempts.insert(0, partial(_in_place, found, image, query))
    if attempts:
        return doubted([_with_version(each, found, query) for each in possible(attempts)], found.doubt)
    query.check(image.text, origin.file or str(found.manifest))
    raise NoPlaceError(
        f"the image is set where it can't be edited: {locked or 'it is a placeholder'}; "
        "point writeTo.git.paths at an overlay that only this cluster deploys"
    )


def _with_version(place: Place, found: Found, query: Query) -> Place:
    """A custom kind's version field changes in the same edit, and so must be in the same file."""
    if not (path := query.workload.custom.version_path if query.workload.custom else ()):
        return place
    node, image = value_at(found.manifest.document, path), image_of(found.manifest, query).origin
    if node is ABSENT and not image.fields and path[:-1] == query.image_path[:-1]:
        at = (*found.files.address(image)[:-1], path[-1])
    elif node.file == place.file:
        at = found.files.address(node)
    else:
        raise NoPlaceError(
            f"{'.'.join(path)} of {found.manifest.kind} {found.manifest.name} must change with its image; "
            f"set both in {place.file}"
        )
    return replace(place, fields=(*place.fields, Field("tag", at, node.text)))


def unseen_place(files: Files, kustomization: str, query: Query) -> Place | None:
    """For a workload from a remote base or a chart, which only the overlay's `images` mentions."""
    entries = [
        each
        for each in files.first_document(kustomization).get("images").items
        if query.is_repository(each.get("newName").text or each.get("name").text)
    ]
    if len(entries) != 1 or not sets_version(entries[0]):
        return None
    return entry_place(files, entries[0], query, with_entry(entries[0].get("name").text, entries[0]), None)
