"""Recognises the shapes in which Helm values name an image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from updater.manifests.manifest import split_image
from updater.manifests.markers import policy_of, role_of
from updater.manifests.nodes import ABSENT, Node

Keys = tuple[str, ...]

_NAME_KEYS = ("repository", "image", "imageName", "imageRepository")
_TAG_KEYS = ("tag", "imageTag")
_DIGEST_KEYS = ("digest", "sha", "sha256", "imageDigest")
_GLOBAL_REGISTRIES = (("global", "imageRegistry"), ("global", "image", "registry"), ("global", "registry"))


@dataclass(frozen=True, slots=True)
class Shape:
    """The keys of an image's parts. Those that it lacks are empty."""

    keys: Keys
    version: Keys
    """Holds the tag, or with `whole` all of the image."""
    whole: bool = False
    name: Keys = ()
    registry: Keys = ()
    digest: Keys = ()
    repositories: tuple[str, ...] = ()
    """What the chart may make of the parts, the likeliest first."""
    policy: str = ""

    @property
    def version_key(self) -> str:
        return ".".join(self.version)

    def __str__(self) -> str:
        return ".".join(self.keys)


def value_at(node: Node, keys: Keys) -> Node:
    for key in keys:
        is_index = node.items and key.isdecimal() and int(key) < len(node.items)
        node = node.items[int(key)] if is_index else node.get(key)
    return node if keys else ABSENT


def _is_about_images(keys: Keys) -> bool:
    return bool(keys) and (
        "image" in keys[-1].lower() or any(each.lower().endswith(("images", "image")) for each in keys[-2:])
    )


def _map_shape(keys: Keys, node: Node, global_registry: str) -> Shape | None:
    fields, is_image = node.fields, _is_about_images(keys)
    scalars = {key: each.text for key, each in fields.items() if not isinstance(each.value, dict | list)}
    names = [key for key in (*_NAME_KEYS, *(("repo", "name") if is_image else ())) if scalars.get(key)]
    tags = [key for key in (*_TAG_KEYS, *(("version",) if is_image else ())) if key in scalars]
    if not (tags and (names or is_image)) and not (is_image and {"repository", "repo"} & set(names)):
        return None
    if any(any(split_image(scalars[key])[1:]) for key in names if "/" in scalars[key] or key == "image"):
        return None
    digests = [key for key in _DIGEST_KEYS if key in scalars]
    digest = next((key for key in digests if scalars[key]), digests[0] if len(digests) == 1 else "")
    tag = next((key for key in tags if scalars[key]), tags[0] if tags else "tag")
    shape = Shape(keys, (*keys, tag), digest=(*keys, digest) if digest else ())
    if not names:
        return shape
    paths = dict.fromkeys([scalars[names[0]], "/".join(scalars[key] for key in names)])
    hosts = dict.fromkeys([scalars.get("registry", ""), global_registry, ""])
    repositories = tuple(f"{host}/{path}" if host else path for host in hosts for path in paths)
    # With more parts than these, it isn't clear how to spell another repository.
    is_simple = len(names) == 1 and not global_registry
    registry = (*keys, "registry") if is_simple and scalars.get("registry") else ()
    name = (*keys, names[0]) if is_simple else ()
    return replace(shape, name=name, registry=registry, repositories=repositories)


def _unmarked_shapes(values: Node) -> Iterator[Shape]:
    global_registry = next(filter(None, (values.get(*keys).text for keys in _GLOBAL_REGISTRIES)), "")
    parts: set[Keys] = set()
    for keys, node in values.walk():
        if node.fields and (shape := _map_shape(keys, node, global_registry)):
            parts.update((*keys, key) for key in node.fields)
            yield shape
        elif node.text and keys not in parts and (_is_about_images(keys) or role_of(node) == "image"):
            name, tag, digest = split_image(node.text)
            if tag or digest or keys[-1] == "image":
                yield Shape(keys, keys, whole=True, repositories=(name,))


def shapes_in(values: Node) -> list[Shape]:
    """Markers name the parts where the keys don't."""
    shapes = {each.version: each for each in _unmarked_shapes(values)}
    marked = [(keys, node) for keys, node in values.walk() if node.marker]
    for keys, node in marked:
        if role_of(node) not in {"image", "tag"}:
            continue
        shape = replace(shapes.get(keys) or Shape(keys, keys), policy=policy_of(node))
        alike = [(at, each) for at, each in marked if policy_of(each) == shape.policy]
        # A marker in the same map comes last, so it wins.
        parts = {role_of(each): at for at, each in sorted(alike, key=lambda pair: pair[0][:-1] == keys[:-1])}
        if not shape.repositories and (name := parts.get("name")):
            shape = replace(shape, name=name, repositories=(value_at(values, name).text,))
        digest = shape.digest or parts.get("digest", ())
        shapes[keys] = shape if shape.whole else replace(shape, digest=digest)
    return list(shapes.values())
