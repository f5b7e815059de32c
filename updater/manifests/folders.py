"""Builds a folder as Argo CD or Flux would deploy it, and finds a workload's place in the result."""

import fnmatch
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from updater.manifests.files import YAML_SUFFIXES, Files, is_under, join
from updater.manifests.kustomize import Build, ancestors, build_with, overridden
from updater.manifests.manifest import split_image
from updater.manifests.nodes import Node, from_json
from updater.manifests.overlay import Found, check_argocd_source, image_of, manifest_place, unseen_place
from updater.manifests.place import NoPlaceError, Place, listed
from updater.manifests.query import Query
from updater.model.workload import Key

_GENERATED = "(generated kustomization)"


class Folder(NamedTuple):
    """What an owner deploys from one folder."""

    files: Files
    path: str
    build: Build
    default_namespace: str = ""
    image_overrides: tuple[str, ...] = ()

    def find(self, key: Key) -> list[Found]:
        return [
            Found(self.files, self.build, each, lambda file: is_under(file, self.path))
            for each in self.build.by_name.get((key.kind, key.name), ())
            if (each.namespace or self.default_namespace or key.namespace) == key.namespace
        ]


def _build(files: Files, folder: str, settings: dict[str, Node], listing: Callable[[], list[str]]) -> Build:
    """`listing` gives what is deployed from a folder without a kustomization."""
    if file := files.kustomization_in(folder):
        kustomization = files.first_document(file)
    else:
        file = join(folder, _GENERATED)
        resources = [each.removeprefix(folder).lstrip("/") for each in listing()]
        kustomization = from_json({"resources": resources})
    return build_with(files, file, overridden(kustomization, settings))


def _flux_resources(files: Files, folder: str) -> list[str]:
    """Flux takes every YAML file, and a subfolder with a kustomization as a whole."""
    found, top = {}, folder.count("/") + 1
    for path in files.under(folder):
        parts = path.split("/")
        parents = ("/".join(parts[:depth]) for depth in range(top, len(parts)))
        kustomization = next(filter(None, map(files.kustomization_in, parents)), "")
        if kustomization or path.endswith((".yaml", ".yml")):
            found[kustomization or path] = True
    return list(found)


def flux_folder(files: Files, spec: Node) -> Folder:
    folder = join("", spec.get("path").text.lstrip("/"))
    settings = {key: spec.get(key) for key in ("namePrefix", "nameSuffix", "patches", "components", "images")}
    settings["namespace"] = spec.get("targetNamespace")
    own = files.first_document(files.kustomization_in(folder)).get("images").items
    # Flux versions differ in whether an entry replaces the kustomization's of that name, or is merged with it.
    names = {each.get("name").text for each in spec.get("images").items}
    both = tuple(each.get("name").text for each in own if each.get("name").text in names)
    listing = partial(_flux_resources, files, folder)
    key = ("flux", folder, str(Node(settings).plain()))
    build = files.once(key, lambda: _build(files, folder, settings, listing))
    return Folder(files, folder, build, image_overrides=both)


def _is_globbed(path: str, pattern: str) -> bool:
    choices = pattern[1:-1].split(",") if pattern.startswith("{") else [pattern]
    return any(fnmatch.fnmatchcase(path, each.strip()) for each in choices)


def _argo_resources(files: Files, folder: str, directory: Node) -> list[str]:
    include, exclude = directory.get("include").text or "*", directory.get("exclude").text
    return [
        path
        for path in files.under(folder)
        if (name := path.removeprefix(folder).lstrip("/")).endswith(YAML_SUFFIXES)
        and ("/" not in name or directory.get("recurse").text == "true")
        and _is_globbed(name, include)
        and not _is_globbed(name, exclude)
        and not name.endswith(("/kustomization.yaml", "/kustomization.yml"))
    ]


def argo_folder(files: Files, application: Node, source: Node) -> Folder:
    folder, kustomize = join("", source.get("path").text), source.get("kustomize")
    check_argocd_source(files, folder, application.get("metadata", "name").text)
    keys = ("namePrefix", "nameSuffix", "namespace", "patches", "components")
    settings = {key: kustomize.get(key) for key in keys}
    listing = partial(_argo_resources, files, folder, source.get("directory"))
    build = files.once(("argo", str(source.plain())), lambda: _build(files, folder, settings, listing))
    overrides = tuple(split_image(each.text.partition("=")[0])[0] for each in kustomize.get("images").items)
    return Folder(files, folder, build, application.get("spec", "destination", "namespace").text, overrides)


def find_one(folders: list[Folder], key: Key) -> tuple[Folder, Found] | None:
    found = [(folder, each) for folder in folders for each in folder.find(key)]
    if len(found) > 1:
        where = listed(each.manifest.file for _, each in found)
        raise NoPlaceError(f"{key} is in {where}; set writeTo.git.paths")
    return found[0] if found else None


def not_found(folders: list[Folder], key: Key) -> NoPlaceError:
    unread = [each for folder in folders for each in folder.build.unread]
    where = listed(each.path or "the repository's root" for each in folders) or "a folder of manifests"
    note = f" ({listed(unread)})" if unread else ""
    return NoPlaceError(f"{key} is not in {where}{note}; set writeTo.git.paths")


def place_in_folders(folders: list[Folder], query: Query) -> Place:
    key = query.workload.key
    if chosen := find_one(folders, key):
        image = image_of(chosen[1].manifest, query)
        _check_overrides(chosen[0], query, {*image.names, split_image(image.text)[0]})
        return manifest_place(chosen[1], query)
    for files, path, build, *_ in folders if len(folders) == 1 else ():
        file = files.kustomization_in(path)
        if build.unread and not ancestors(files, file) and (place := unseen_place(files, file, query)):
            entries = files.first_document(file).get("images").items
            _check_overrides(folders[0], query, {each.get("name").text for each in entries})
            return place
    raise not_found(folders, key)


def _check_overrides(folder: Folder, query: Query, names: set[str]) -> None:
    for each in folder.image_overrides:
        if each in names or query.is_repository(each):
            raise NoPlaceError(
                f"the owner's own images setting for {each} would override {folder.path or 'the files'}; "
                "keep the entry only in the kustomization file"
            )
