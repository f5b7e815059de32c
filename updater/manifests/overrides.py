"""Looks in the repository for an Application or a Flux Kustomization that would override an edit.

This is for `paths`, where the owner in the cluster is not read, and may be in another cluster.
"""

import contextlib
from collections import defaultdict

from updater.manifests.argocd import repositories_of, sources_of, value_files
from updater.manifests.chart import chart_folder
from updater.manifests.files import Files, is_under, join
from updater.manifests.layers import argo_layers
from updater.manifests.manifest import split_image
from updater.manifests.nodes import ABSENT, Node, YamlError
from updater.manifests.owner import owner_of
from updater.manifests.place import NoPlaceError
from updater.manifests.query import Query
from updater.manifests.values import Shape, value_at


def _index(files: Files) -> dict[str, list[Node]]:
    """The objects that override something, by name, and all of them under ""."""
    found = defaultdict(list)
    for path in files.under(""):
        with contextlib.suppress(YamlError):
            if not files.may_have_deployer(path):
                continue
            for each in files.manifests(path):
                is_owner = each.get("kind").text in {"Application", "Kustomization"}
                if is_owner and any(map(_overrides, _sources(each))):
                    found[each.get("metadata", "name").text].append(each)
                    found[""].append(each)
    return found


def _sources(item: Node) -> list[Node]:
    return sources_of(item) if item.get("kind").text == "Application" else [item.get("spec")]


def _overrides(source: Node) -> bool:
    return bool(source.get("helm").fields or _image_settings(source))


def _image_settings(source: Node) -> list[str]:
    settings = source.get("kustomize") if source.get("kustomize").fields else source
    entries = [each.text.partition("=")[0] or each.get("name").text for each in settings.get("images").items]
    patches = (each.get("patch").text for each in settings.get("patches").items)
    lines = (line for each in patches if "image" in each for line in each.splitlines())
    return entries + [line.split()[-1].strip("\"'") for line in lines if line.strip()]


def _deploying(files: Files, used: set[str], query: Query) -> list[tuple[Node, Node]]:
    """The workload's owner. If it has none, those that deploy any of the `used` files to its namespace."""
    index, owner = files.once("overrides", lambda: _index(files)), owner_of(query.workload)
    found = []
    for item in index.get(owner.name if owner else "", ()):
        spec = item.get("spec")
        namespace = spec.get("targetNamespace").text or spec.get("destination", "namespace").text
        for source in _sources(item) if namespace in {"", query.workload.namespace} else ():
            folder = join("", source.get("path").text)
            is_values = any(
                each.path in used for each in value_files(item, source, repositories_of(item, files))
            )
            if is_values or (source.get("path").text and any(is_under(each, folder) for each in used)):
                found.append((item, source))
    return found


def _refusal(item: Node, what: str) -> NoPlaceError:
    owner = f"{item.get('kind').text} {item.get('metadata', 'name').text}"
    return NoPlaceError(
        f"{owner} in {item.file} overrides {what}; remove that, or leave out writeTo.git.paths"
    )


def check_image_overrides(files: Files, used: set[str], names: set[str], query: Query) -> None:
    for item, source in _deploying(files, used, query):
        for name in (split_image(each)[0] for each in _image_settings(source)):
            if name in names or query.is_repository(name):
                raise _refusal(item, name)


def check_value_overrides(files: Files, file: str, shapes: list[Shape], query: Query) -> None:
    for item, source in _deploying(files, {file}, query):
        above = [each.values for each in argo_layers(source.get("helm"), "", files)]
        listed_files = [each.path for each in value_files(item, source, repositories_of(item, files))]
        is_defaults = file == join(chart_folder(files, file) or "", "values.yaml")
        if file in listed_files or is_defaults:
            start = listed_files.index(file) + 1 if file in listed_files else 0
            above += map(files.first_document, listed_files[start:])
            for keys in (keys for each in shapes for keys in (each.version, each.digest)):
                if any(value_at(values, keys) is not ABSENT for values in above):
                    raise _refusal(item, ".".join(keys))
