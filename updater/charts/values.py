"""Compares a release's values with a chart's own defaults. It blocks."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from functools import reduce

from updater.manifests.manifest import split_image
from updater.manifests.nodes import ABSENT, Node, YamlError, parse_rendered
from updater.manifests.patches import merge
from updater.manifests.render.deployments import CHART
from updater.manifests.render.spec import RenderSpec
from updater.manifests.values import Keys, shapes_in, value_at


def defaults_of(files: Mapping[str, bytes], folder: str = "") -> Node:
    """With each subchart's under the key by which its parent sets them. `files` are an archive's."""
    declared, subcharts = (
        _document(files.get(f"{folder}Chart.yaml")).get("dependencies").items,
        dict[str, Node](),
    )
    for each in _subcharts(files, folder):
        name = _document(files[f"{each}Chart.yaml"]).get("name").text
        aliases = [one.get("alias").text or name for one in declared if one.get("name").text == name]
        subcharts |= dict.fromkeys(aliases or [name], defaults_of(files, each))
    own = _document(files.get(f"{folder}values.yaml"))
    return merge(Node(subcharts), own) if own.fields else Node(subcharts)


def own_images(files: Mapping[str, bytes], folder: str = "") -> Iterator[tuple[str, str]]:
    """The repositories and tags in its defaults. By Helm's convention, an empty tag stands for `appVersion`."""
    values = _document(files.get(f"{folder}values.yaml"))
    app_version = _document(files.get(f"{folder}Chart.yaml")).get("appVersion").text
    for shape in shapes_in(values):
        text = value_at(values, shape.version).text
        tag = split_image(text)[1] if shape.whole else text.partition("@")[0]
        yield from ((each, tag or app_version) for each in shape.repositories[:1])
    for each in _subcharts(files, folder):
        yield from own_images(files, each)


def keys_set(build: RenderSpec) -> Iterator[Keys]:
    """Of every value that the release sets. Those of a chart in Git count too, for its dependencies."""
    paths = [each.removeprefix("--values=") for each in build.arguments if each.startswith("--values=")]
    for path in (f"{CHART}/values.yaml", *paths):
        yield from (
            keys for keys, each in _document(build.text(path).encode()).walk() if keys and not each.fields
        )
    for each in build.arguments:
        if each.startswith("--set"):
            yield tuple(re.split(r"(?<!\\)\.", each.split("=")[1].partition("[")[0]))


def dropped(keys: Keys, old: Node, new: Node) -> str:
    """The start of `keys` that only the old defaults have. Under an empty map, a chart takes any key."""
    for depth, key in enumerate(keys):
        if key not in old.fields or (depth and not new.fields):
            break
        if key not in new.fields:
            return ".".join(keys[: depth + 1])
        old, new = old.get(key), new.get(key)
    return ""


def _subcharts(files: Mapping[str, bytes], folder: str) -> list[str]:
    pattern = re.compile(rf"({re.escape(folder)}charts/[^/]+/)Chart\.yaml")
    return [found[1] for each in files if (found := pattern.fullmatch(each))]


def _document(content: bytes | None) -> Node:
    """Empty if it is broken, which Helm will report."""
    with contextlib.suppress(YamlError):
        return reduce(merge, parse_rendered((content or b"").decode(errors="replace")), ABSENT)
    return ABSENT
