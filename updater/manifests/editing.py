"""Plans, recognises, applies and undoes the edit of one image. Everything here blocks."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Literal, NamedTuple

from cachetools import LRUCache

from updater.git.tree import EditedTree, Tree
from updater.manifests.address import dotted
from updater.manifests.edits import Edit, ValueEdit
from updater.manifests.files import read_file
from updater.manifests.nodes import YamlError, decode
from updater.manifests.place import Field, NoPlaceError, Place
from updater.manifests.splice import YamlText, spelling
from updater.model.image import ImageRef

State = Literal["applied", "absent", "other"]


class _Result(NamedTuple):
    before: bytes
    after: bytes


# What each planned edit did to its file, so that committing and following it need not parse the file again.
_planned: LRUCache[str, _Result] = LRUCache(8 << 20, getsizeof=lambda each: len(each.before) * 2 + 1024)
_lock = threading.Lock()


def _as_planned(edit: Edit) -> _Result | None:
    with _lock:
        return _planned.get(edit.encode())


def _read(tree: Tree, path: str) -> bytes:
    if path not in tree.files:
        raise YamlError("is gone")
    return read_file(tree, path)


def _open(content: bytes) -> YamlText:
    file = YamlText.of(decode(content))
    if any(each.get("sops").fields for each in file.documents.items):
        raise YamlError("is encrypted with SOPS")
    return file


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except YamlError as error:
        raise NoPlaceError(f"{path} {error}; change it by hand") from None


def _new_value(field: Field, image: ImageRef, *, moved: bool) -> str:
    tag, digest = image.tag or "", image.digest or ""
    if field.role == "image":
        repository = image.repository if moved else ImageRef.parse(field.value).repository
        return str(ImageRef(repository, image.tag, image.digest))
    if field.role == "hex" and digest and not digest.startswith("sha256:"):
        raise YamlError("has room only for a sha256 digest")
    if field.role == "tag@digest" and not tag:
        raise YamlError(f"needs a tag, and {image} has none")
    values = {"tag": tag, "tag@digest": f"{tag}@{digest}".rstrip("@"), "digest": digest}
    values["hex"] = digest.removeprefix("sha256:")
    if moved:
        values |= {"name": image.repository, "registry": image.host, "path": image.path}
    return values.get(field.role, field.value)


def _plan_value(file: YamlText, field: Field, new: str) -> ValueEdit:
    if file.value(field.at) != field.value:
        raise YamlError(f"has changed at {dotted(field.at)} since it was read")
    nodes = file.follow(field.at)
    missing, last = len(field.at) + 1 - len(nodes), nodes[-1]
    text = spelling(file.text, last) if new != field.value and not (missing and last.value) else None
    return ValueEdit(at=field.at, old=field.value, new=new, missing=missing, text=text)


def plan_edit(tree: Tree, place: Place, image: ImageRef) -> Edit:
    """Raises NoPlaceError unless the edit can be both applied and undone."""
    moved = image.full_repository not in place.names
    if moved and not any(each.role in {"image", "name", "path"} for each in place.fields):
        raise NoPlaceError(
            f"{place.file} sets only the version; change the repository to {image.repository} by hand"
        )
    with _refusing(place.file):
        content = _read(tree, place.file)
        file = _open(content)
        values = [_plan_value(file, each, _new_value(each, image, moved=moved)) for each in place.fields]
        edit = Edit(file=place.file, values=tuple(values))
        if not place.pins_digest and (not image.tag or all(each.old == each.new for each in values)):
            raise NoPlaceError(
                f"{place.file} has room only for a tag, which this update doesn't change; "
                "add the chart's digest key to it"
            )
        applied = _applied(file, edit)
        if _undone(applied, edit).text != file.text:
            raise YamlError("is laid out so that an edit could not be undone exactly")
        if (_state(file, edit), _state(applied, edit)) == ("absent", "applied"):
            with _lock, contextlib.suppress(ValueError):  # It may be too large to keep.
                _planned[edit.encode()] = _Result(content, applied.text.encode())
    return edit


def _state(file: YamlText, edit: Edit) -> State:
    for each in edit.values:
        # Without the document, or the map that held the value, an absent value says nothing.
        if len(file.follow(each.at)) <= (len(each.at) - 1 if each.missing <= 1 else 1):
            return "other"
    values = [file.value(each.at) for each in edit.values]
    if values == [each.new for each in edit.values]:
        return "applied"
    return "absent" if values == [each.old for each in edit.values] else "other"


def edit_state(tree: Tree, edit: Edit) -> State:
    """Compares values, not text. Raises CheckError only if the tree can't be read."""
    try:
        content, planned = _read(tree, edit.file), _as_planned(edit)
        if planned and content in planned:
            return "absent" if content == planned.before else "applied"
        return _state(_open(content), edit)
    except YamlError:
        return "other"


def _applied(file: YamlText, edit: Edit) -> YamlText:
    for each in edit.values:
        if each.old != each.new:
            file = file.set(each.at, each.new)
    return file


def _undone(file: YamlText, edit: Edit) -> YamlText:
    for each in reversed(edit.values):
        if each.old != each.new:
            file = file.restore(each)
    return file


def _bring_to(tree: EditedTree, edit: Edit, wanted: State) -> None:
    with _refusing(edit.file):
        content, planned = _read(tree, edit.file), _as_planned(edit)
        if planned and wanted == "applied" and content == planned.before:
            tree.write(edit.file, planned.after)
            return
        file = _open(content)
        state = _state(file, edit)
        if state == "other":
            where = dotted(edit.values[0].at[:-1]) or "its top level"
            raise YamlError(f"was changed by someone else at {where}")
        if state == wanted:
            return
        changed = _applied(file, edit) if wanted == "applied" else _undone(file, edit)
    if changed is not file:
        tree.write(edit.file, changed.text.encode())


def apply_edit(tree: EditedTree, edit: Edit) -> None:
    _bring_to(tree, edit, "applied")


def undo_edit(tree: EditedTree, edit: Edit) -> None:
    _bring_to(tree, edit, "absent")
