"""Finds the place in Git that sets a chart's version. It blocks, and raises NoPlaceError."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from updater.manifests.argocd import sources_of
from updater.manifests.chart_lock import lock_digest
from updater.manifests.edits import Edit, ValueEdit
from updater.manifests.files import Files, is_under, join
from updater.manifests.folders import may_be_namespace
from updater.manifests.nodes import ABSENT, Node
from updater.manifests.overlay import Found
from updater.manifests.path_index import index_path
from updater.manifests.paths import SearchPath
from updater.manifests.place import Field, NoPlaceError, OutOfSyncError, Place, listed
from updater.manifests.values import value_at
from updater.model.chart import ChartSource, is_exact
from updater.model.image import ImageRef
from updater.model.text import excerpt
from updater.model.workload import Key


def in_file(files: Files, source: ChartSource, running: ImageRef) -> Place:
    """In a Chart.yaml or a kustomization."""
    entry = value_at(files.first_document(source.file), tuple(map(str, source.at[:-1])))
    repository = entry.get("repository").text or entry.get("repo").text
    if (repository, entry.get("name").text) != source.address:
        raise OutOfSyncError(f"{source.file} has changed since it was deployed")
    return _place(files, entry, source, running)


def in_manifest(found: Found, source: ChartSource, running: ImageRef) -> Place:
    """In an Application, a HelmRelease or an OCIRepository, or in an overlay's patch of it."""
    manifest = found.manifest
    parent = value_at(manifest.document, tuple(map(str, source.at[:-1])))
    if manifest.kind == "Application":
        parent = next(iter(sources_of(manifest.document)[source.position :]), ABSENT)
    if any("${" not in (text := parent.get(key).text) and text != each for key, each in source.beside):
        raise OutOfSyncError(
            f"{manifest.file} has another chart there than {manifest.kind} {manifest.name} has"
        )
    place = _place(found.files, parent, source, running)
    return replace(place, release=(manifest.kind, manifest.name), doubt=manifest.doubt)


def in_paths(files: Files, paths: Sequence[SearchPath], source: ChartSource, running: ImageRef) -> Place:
    holder, found = Key(*source.holder or ("", "", "")), {}

    def in_scope(file: str) -> bool:
        return any(is_under(file, each.path) for each in paths)

    for path in paths:
        if path.key and value_at(files.first_document(path.path), tuple(path.key.split("."))).text:
            found[f"{path.path}#{path.key}"] = partial(_at_key, files, path, source, running)
        elif not path.key:
            index = files.once(("path", path.path), partial(index_path, files, path.path))
            for manifest, build in index.manifests.get((holder.kind, holder.name), {}).items():
                if may_be_namespace(manifest.namespace, holder.namespace):
                    found[str(manifest)] = partial(
                        in_manifest, Found(files, build, manifest, in_scope), source, running
                    )
    if len(found) > 1:
        raise NoPlaceError(
            f"{holder} is in {listed(found)}; narrow writeTo.git.paths to the one of this cluster"
        )
    if not found:
        raise NoPlaceError(_why_not_found(holder, paths))
    if not in_scope((place := found.popitem()[1]()).file):
        raise NoPlaceError(f"its version is set in {place.file}, which is outside writeTo.git.paths")
    return place


def lock_edit(place: Place, source: ChartSource, new: Mapping[str, str]) -> Edit | None:
    files, path = Files(place.checkout), join(posixpath.dirname(place.file), "Chart.lock")
    if source.at[0] != "dependencies" or path not in files:
        return None
    chart, lock = files.first_document(place.file), files.first_document(path)
    entry = value_at(lock, tuple(map(str, source.at[:-1])))
    if lock.get("digest").text != lock_digest(chart, lock) or entry.get("name").text != source.address.name:
        raise NoPlaceError(
            f"{path} doesn't match its Chart.yaml; run `helm dependency update`, with a URL for each repository"
        )
    version = entry.get("version")
    return Edit(
        file=path, values=(ValueEdit(at=files.address(version), old=version.text, new=new["version"]),)
    )


def _why_not_found(holder: Key, paths: Sequence[SearchPath]) -> str:
    where = listed(f"{each.path}#{each.key}".rstrip("#") or "." for each in paths)
    if all(each.key for each in paths):
        return f"there is no value at {where}"
    return f"{holder} is not in {where}; point writeTo.git.paths at its manifest, or at FILE#KEY"


def _at_key(files: Files, path: SearchPath, source: ChartSource, running: ImageRef) -> Place:
    """A value from which a template or a generator makes the object."""
    if source.digest:
        raise NoPlaceError(f"{path.path}#{path.key} has no room for the digest that overrides its tag")
    node = value_at(files.first_document(path.path), tuple(path.key.split(".")))
    place = _place(files, Node({str(source.at[-1]): node}), replace(source, digest=None), running)
    doubt = f"only a render can show which releases {path.path}#{path.key} sets; put {{name}} in that path"
    return replace(
        place, release=(source.holder or ("", "", ""))[::2], doubt="" if path.is_specific else doubt
    )


def _place(files: Files, parent: Node, source: ChartSource, running: ImageRef) -> Place:
    nodes = {key: parent.get(key) for key in source.values}
    present = [each for each in nodes.values() if each.text]
    version = parent.get(str(source.at[-1])).text
    if not present or (version and not is_exact(version)):
        raise NoPlaceError(
            f"Git has {excerpt(version) or 'nothing'} in place of its version; "
            "set it there, or name the value in writeTo.git.paths as FILE#KEY"
        )
    at, file = files.address(present[0]), present[0].file
    if any(each.file != file for each in present):
        raise NoPlaceError(
            f"its tag and its digest are in {listed(each.file for each in present)}; move them to one file"
        )
    in_git = replace(
        source, version=version, digest=None if source.digest is None else parent.get("digest").text
    )
    if not in_git.names(running) or not source.names(running):
        raise OutOfSyncError(f"{file} has {version or in_git.digest}, but {running.tag} is deployed")
    # With an anchor, the tag's text is elsewhere, and a digest beside it would be no part of the reference.
    can_pin = at[-1] == source.at[-1]
    fields = [
        Field(
            "digest" if key == "digest" else "tag",
            files.address(each) if each.text else (*at[:-1], key),
            each.text,
        )
        for key, each in nodes.items()
        if each.text or can_pin
    ]
    return Place(
        checkout=files.checkout,
        file=file,
        id=(*files.checkout[:2], file, at),
        workloads=None,
        fields=tuple(fields),
        image=running,
    )
