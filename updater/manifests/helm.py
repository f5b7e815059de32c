"""Chooses the value of a Helm release that sets a container's image, and the layer to write it in."""

import re

from updater.manifests.layers import ChartValues, Layer
from updater.manifests.manifest import join_image, split_image
from updater.manifests.nodes import ABSENT
from updater.manifests.place import Field, NoPlaceError, Place, Role, listed
from updater.manifests.query import Query
from updater.manifests.values import Keys, Shape, shapes_in, value_at
from updater.model.image import ImageRef, is_same_image

_GLOBAL_TAGS = (("global", "imageTag"), ("global", "image", "tag"), ("global", "tag"))


class InlineValuesError(NoPlaceError):
    """The value to edit is in the owner itself, so the owner's own file is needed."""


def _is_main_image(release: ChartValues, shape: Shape, query: Query) -> bool:
    """Whether a tag with no repository beside it is this container's. An equal tag alone doesn't show that."""
    if shape.policy and shape.policy.partition(":")[2] == query.running.path.rpartition("/")[2]:
        return True
    if shape.keys != ("image",) or query.workload.name not in release.names:
        return False
    containers = query.workload.containers
    tag = release.text_at(shape.version).partition("@")[0]
    alike = {split_image(each.image)[0] for each in containers if split_image(each.image)[1] == tag}
    return len(containers) == 1 or alike == {query.running.repository}


def _shapes_at(release: ChartValues, key: str) -> list[Shape]:
    """The shapes that a dotted key leads to, or else its value as a shape of its own."""
    shapes, keys = release.shapes, tuple(key.split("."))
    named = [each for each in shapes if key in {str(each), each.version_key, ".".join(each.keys[:-1])}]
    if named or not (text := release.text_at(keys)):
        return named
    is_whole = any(split_image(text)[1:]) and not re.fullmatch(r"[^:/]*@.*", text)
    return [Shape(keys, keys, whole=is_whole, repositories=(split_image(text)[0],) if is_whole else ())]


def _names_repository(shape: Shape, query: Query) -> bool:
    return any(map(query.is_repository, shape.repositories))


def candidates(release: ChartValues, query: Query, key: str = "") -> list[Shape]:
    """The shapes that name the container's repository, at any version: a deploy may be on its way."""
    if key:
        named = _shapes_at(release, key)
        return [each for each in named if not each.repositories or _names_repository(each, query)]
    named = [each for each in release.shapes if _names_repository(each, query)]
    unnamed = (each for each in release.shapes if not each.repositories)
    return named or [each for each in unnamed if _is_main_image(release, each, query)]


def _choose(release: ChartValues, query: Query, key: str) -> list[Shape]:
    """One shape, or several that one Flux policy marks."""
    found = candidates(release, query, key)
    where = listed(each.name for each in release.layers) or "the release"
    if not found:
        hidden = release.hidden
        raise NoPlaceError(
            f"found no {key or 'value'} that names {query.running.repository} in {where}"
            + (f"; {hidden[0]} can't be read" if hidden else "")
            + "; set image.repository and image.tag there, or name the value in writeTo.git.paths as FILE#KEY"
        )
    marked = [each for each in found if each.policy]
    words = {query.container, *query.workload.name.split("-")}
    is_contested = any(words & set(each.keys) for each in found if not each.policy)
    if len({(each.policy, release.text_at(each.version)) for each in marked}) == 1 and not is_contested:
        return marked
    if len(found) > 1:
        raise NoPlaceError(
            f"several values in {where} name {query.running.repository}: {listed(map(str, found))}; "
            "name one in writeTo.git.paths as FILE#KEY"
        )
    return found


def _writable_layer(release: ChartValues, shape: Shape) -> Layer:
    """The layer that sets the version now, unless that is shared and the release has values of its own."""
    layers = release.layers
    setting = [
        index
        for index, layer in enumerate(layers)
        if any(value_at(layer.values, keys) is not ABSENT for keys in (shape.version, shape.digest))
    ]
    top = max(setting, default=0)
    setter, above = layers[top], layers[top + 1 :]
    chosen = None if setter.locked or setter.kind in {"defaults", "hidden"} or not setting else setter
    if chosen is None:
        open_layers = [each for each in layers[top:] if not each.locked and each.kind in {"file", "inline"}]
        with_map = [each for each in open_layers if value_at(each.values, shape.keys) is not ABSENT]
        own = [each for each in open_layers if each.is_own and each.can_hold(shape.version)]
        # Helm replaces a list as a whole, so one of its items can't be overridden.
        is_in_list = any(key.isdecimal() for key in shape.version)
        own.sort(key=lambda each: each.kind == "file")
        chosen = None if is_in_list else next(reversed(with_map or own), None)
    if chosen is None and setter.kind == "defaults" and not setter.locked:
        chosen = None if any(each.kind == "file" for each in above) else setter
    if chosen is None:
        reason = setter.locked or f"other releases may use {setter.name}"
        raise NoPlaceError(
            f"{shape} can't be edited: {reason}; set {shape.version_key} in this release's own values"
        )
    for each in layers[layers.index(chosen) :]:
        if each.kind == "hidden":
            raise NoPlaceError(
                f"{each.name} may override {shape}; set {shape.version_key} in the inline values"
            )
    return chosen


def _image(release: ChartValues, shape: Shape, query: Query, where: str) -> ImageRef:
    version, running = release.text_at(shape.version), query.running
    if release.chart and any(is_same_image(each, str(running)) for each in release.chart.fixed_images):
        raise NoPlaceError(f"a template of the chart has {running} written out; make it use {shape}")
    if shape.whole:
        if not any(split_image(version)[1:]) and running.tag:
            raise NoPlaceError(
                f"{where} has no tag, and no key for one beside it; name it as FILE#KEY in paths"
            )
        return query.check(version, where)
    tag, _, digest = version.partition("@")
    if stated := release.text_at(shape.digest):
        digest = stated if ":" in stated else f"sha256:{stated}"
    if not tag:
        if any(release.values.get(*keys).text for keys in _GLOBAL_TAGS):
            raise NoPlaceError(f"{where} has no tag, and a global one is set; give it a tag of its own")
        defaults = release.chart.default_tags(shape.version) if release.chart else []
        if release.chart and not release.chart.uses(shape.version):
            raise NoPlaceError(f"the chart's templates don't use {shape.version_key}; make them use it")
        is_other_tag = defaults and running.tag not in defaults
        if is_other_tag and running.tag and defaults[0].lstrip("v") in running.tag:
            raise NoPlaceError(
                f"the chart adds to the tag of {where}; set {shape.version_key} to a whole tag"
            )
        tag = defaults[0] if is_other_tag else running.tag or ""
    repository = next(filter(query.is_repository, shape.repositories), running.repository)
    return query.check(join_image(repository, tag, digest), where)


def _digest_role(release: ChartValues, shape: Shape) -> Role | None:
    if not shape.digest:
        return None
    if stated := release.text_at(shape.digest):
        return "digest" if ":" in stated else "hex"
    found = release.chart.digest_format(shape.digest) if release.chart else "unknown"
    if found == "unknown":
        return "hex" if shape.digest[-1].startswith("sha") else "digest"
    return None if found == "unused" else found


def _shares_tag(release: ChartValues, layer: Layer, shape: Shape) -> bool:
    """Whether an anchor gives the tag to another map. Raises unless that is the same image, with no digest."""
    tag, own = value_at(layer.values, shape.version), value_at(layer.values, shape.keys)
    shared = False
    for other in {each.version: each for each in (*shapes_in(layer.values), *release.shapes)}.values():
        node, theirs = value_at(layer.values, other.keys), value_at(layer.values, other.version)
        takes_tag = theirs is tag and (tag is not ABSENT or own in node.merges)
        is_another = node is not own or other.repositories != shape.repositories
        if takes_tag and is_another and other.version != shape.version:
            digests = (release.text_at(each.digest) for each in (shape, other))
            if other.repositories != shape.repositories or any(digests):
                raise NoPlaceError(
                    f"{shape} shares its tag with {other} by an anchor in {layer.name}; give each its own"
                )
            shared = True
    return shared


def _roles(release: ChartValues, layer: Layer, shape: Shape) -> list[tuple[Role, Keys]]:
    if shape.whole:
        return [("image", shape.version)]
    # Many charts copy the tag into a label, where "@" is invalid. So a digest goes there only if it has one now.
    has_digest = "@" in release.text_at(shape.version)
    roles: list[tuple[Role, Keys]] = [("tag@digest" if has_digest else "tag", shape.version)]
    digest = None if _shares_tag(release, layer, shape) else _digest_role(release, shape)
    is_pinned = release.text_at(shape.digest)
    if digest and (is_pinned or not has_digest):
        roles.append((digest, shape.digest))
    if shape.name and all(layer.can_hold(each) for each in (shape.name, shape.registry or shape.name)):
        roles += (
            [("path", shape.name), ("registry", shape.registry)] if shape.registry else [("name", shape.name)]
        )
    return [each for each in roles if layer.can_hold(each[1]) or each[1] == shape.version or is_pinned]


def release_place(release: ChartValues, query: Query, key: str = "") -> Place:
    shapes = _choose(release, query, key)
    layer = _writable_layer(release, shapes[0])
    short_name = query.running.path.rpartition("/")[2]
    for each in release.overrides:
        if short_name in each or shapes[0].version_key in each:
            raise NoPlaceError(
                f"a post-renderer or a targetPath would override {shapes[0]}; set the image in values only"
            )
    if layer.files is None:
        raise InlineValuesError(f"{shapes[0]} is set in {layer.name}")
    fields, paths = [], set()
    for shape in shapes:
        if _writable_layer(release, shape) is not layer:
            names = listed(map(str, shapes))
            raise NoPlaceError(f"the marked values {names} are in several files; use FILE#KEY")
        image = _image(release, shape, query, f"{shape} in {layer.name}")
        for role, keys in _roles(release, layer, shape):
            path, at = layer.address(layer.files, keys)
            paths.add(path)
            fields.append(Field(role, at, value_at(layer.values, keys).text))
    if len(paths) > 1:
        raise NoPlaceError(f"the parts of {shapes[0]} are in {listed(paths)}; move them to one file")
    place = query.place(layer.files, paths.pop(), fields[0].at, fields, image, None)
    is_all_read = release.chart and shapes[0].keys[:1] not in {(each,) for each in release.chart.dependencies}
    if query.running.digest and not place.pins_digest and not (is_all_read and not release.hidden):
        # A digest among the chart's defaults would defeat the new tag.
        raise NoPlaceError(
            f"the workload runs a digest that {layer.name} doesn't set; "
            f"set the chart's digest key beside {shapes[0].version_key}"
        )
    return place
