"""Plans, recognises, applies and undoes the edit of one image. Everything here blocks.

An edit parses only the document that it changes, so that many edits to one large file cost what they would apart.
"""

import bisect
import contextlib
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from cachetools import LRUCache, cached

from updater.git.tree import EditedTree, Tree
from updater.manifests.address import dotted, follow, position_of
from updater.manifests.chart_lock import lock_digest
from updater.manifests.edits import Address, Edit, ValueEdit
from updater.manifests.files import Parsed, load
from updater.manifests.manifest import join_image, split_image
from updater.manifests.nodes import Node, YamlError
from updater.manifests.place import Field, NoPlaceError, Place, Role
from updater.manifests.splice import YamlText, spelling
from updater.model.image import ImageRef

State = Literal["applied", "absent", "other"]

_Piece = tuple[str, int]
"""A file, and the number of a piece of its `split_documents`."""


class Draft:
    """A tree with edits, until they are written to it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._changed: dict[_Piece, str] = {}

    def state(self, edit: Edit) -> State:
        """Compares values, not text. Raises CheckError only if the tree can't be read."""
        with contextlib.suppress(YamlError):
            return self._state(edit)
        return "other"

    def apply(self, edit: Edit) -> None:
        with _refusing(edit.file):
            for each in edit.values if self._is_due(edit, "applied") else ():
                if each.old != each.new:
                    piece, text, at = self._locate(edit.file, each.at)
                    self._changed[piece] = _with_value(text, at, each.new)
                    self._update_lock(edit, is_revert=False)

    def undo(self, edit: Edit) -> None:
        """If the values that it overrode have changed since, it writes out the earlier ones."""
        is_base_changed = edit.base is not None and self.state(edit.base) == "other"
        with _refusing(edit.file):
            for each in reversed(edit.values) if self._is_due(edit, "absent") else ():
                piece, text, at = self._locate(edit.file, each.at)
                if is_base_changed and each.inherited is not None:
                    self._changed[piece] = _with_value(text, at, each.inherited)
                elif each.old != each.new:
                    self._changed[piece] = YamlText.of(text).restore(each.replace(at=at)).text
                    self._update_lock(edit, is_revert=True)

    def make(self, edits: Iterable[Edit], *, is_revert: bool = False) -> bool:
        """Makes all of the edits or none, and returns whether a file changed.

        A revert skips a value that someone has changed since.
        """
        before = self._changed
        self._changed = dict(before)
        try:
            # One of them may be the base of another.
            for edit in sorted(edits, key=lambda each: each.base is not None):
                if not is_revert:
                    self.apply(edit)
                elif self.state(edit) == "applied":
                    self.undo(edit)
        except NoPlaceError:
            self._changed = before
            raise
        return self._changed != before

    @property
    def is_changed(self) -> bool:
        return any(text != self._original(piece) for piece, text in self._changed.items())

    def write_to(self, tree: EditedTree) -> EditedTree:
        for file in {file for file, _ in self._changed}:
            pieces = ((file, number) for number in range(len(self._open(file).starts) - 1))
            tree.write(
                file, "".join(self._changed.get(each) or self._original(each) for each in pieces).encode()
            )
        return tree

    def plan(self, file: str, field: Field, new: str) -> ValueEdit:
        _, text, at = self._locate(file, field.at)
        nodes = YamlText.of(text).follow(at)
        if _value(nodes, at) != field.value:
            raise YamlError(f"has changed at {dotted(field.at)} since it was read")
        missing, last = len(at) + 1 - len(nodes), nodes[-1]
        spelled = spelling(text, last) if new != field.value and not (missing and last.value) else None
        return ValueEdit(at=field.at, old=field.value, new=new, missing=missing, text=spelled)

    def _update_lock(self, edit: Edit, *, is_revert: bool) -> None:
        if edit.lock is None or edit.lock.file not in self._tree.files:
            return
        [version] = edit.lock.values
        with _refusing(edit.lock.file):
            piece, text, at = self._locate(edit.lock.file, version.at)
            text = _with_value(text, at, version.old if is_revert else version.new)
            _, chart, _ = self._locate(edit.file, edit.values[0].at)
            digest = lock_digest(*(YamlText.of(each).documents.items[0] for each in (chart, text)))
            self._changed[piece] = _with_value(text, (at[0], "digest"), digest)

    def _open(self, file: str) -> Parsed:
        if file not in self._tree.files:
            raise YamlError("is gone")
        if (parsed := load(self._tree, file)).is_encrypted:
            raise YamlError("is encrypted with SOPS")
        return parsed

    def _original(self, piece: _Piece) -> str:
        parsed, number = self._open(piece[0]), piece[1]
        return parsed.text[parsed.starts[number] : parsed.starts[number + 1]]

    def _locate(self, file: str, at: Address) -> tuple[_Piece, str, Address]:
        """The piece that holds a value, its text, and the value's address in that."""
        parsed = self._open(file)
        position = None if isinstance(at[0], str) else position_of(parsed.documents, at[0])
        if position is None:
            raise YamlError("was changed by someone else, and lacks the document")
        documents = parsed.documents.items
        piece = file, bisect.bisect(parsed.starts, documents[position].start) - 1
        first = bisect.bisect_left(documents, parsed.starts[piece[1]], key=lambda each: each.start)
        return piece, self._changed.get(piece) or self._original(piece), (position - first, *at[1:])

    def _follow(self, file: str, at: Address) -> list[Node]:
        piece, text, local = self._locate(file, at)
        if piece not in self._changed:
            # The parse that all share leaves out bulky fields, so only a value that it has is certain.
            parsed = self._open(file)
            if len(nodes := follow(parsed.documents, parsed.text, at)) > len(at):
                return nodes
        parsed_piece: YamlText = YamlText.of(text)
        return parsed_piece.follow(local)

    def _state(self, edit: Edit) -> State:
        values = []
        for each in edit.values:
            nodes = self._follow(edit.file, each.at)
            # Without the document, or the map that held the value, an absent value says nothing.
            if len(nodes) <= (len(each.at) - 1 if each.missing <= 1 else 1):
                return "other"
            values.append(_value(nodes, each.at))
        if values == [each.new for each in edit.values]:
            return "applied"
        earlier = [each.old for each in edit.values], [each.inherited or each.old for each in edit.values]
        return "absent" if values in earlier else "other"

    def _is_due(self, edit: Edit, wanted: State) -> bool:
        if (state := self._state(edit)) == "other":
            raise YamlError(
                f"was changed by someone else at {dotted(edit.values[0].at[:-1]) or 'its top level'}"
            )
        return state != wanted


def states_in(tree: Tree, edits: Iterable[Edit]) -> set[State]:
    return set(map(Draft(tree).state, edits))


def _value(nodes: list[Node], at: Address) -> str:
    if len(nodes) <= len(at):
        return ""
    if isinstance(nodes[-1].value, dict | list):
        raise YamlError("has a map or a list where the value belongs")
    return nodes[-1].text


# An edit is made when it is planned, when it is proved and when it is committed.
@cached(LRUCache(4 << 20, getsizeof=len), lock=threading.Lock())
def _with_value(text: str, at: Address, value: str) -> str:
    changed: YamlText = YamlText.of(text).set(at, value)
    return changed.text


@contextlib.contextmanager
def _refusing(path: str) -> Iterator[None]:
    try:
        yield
    except YamlError as error:
        raise NoPlaceError(f"{path} {error}; change it by hand") from None


def _new_value(place: Place, field: Field, image: ImageRef, *, moved: bool) -> str:
    tag, digest = image.tag or "", image.digest or ""
    if field.role in {"image", "name:tag"}:
        repository = image.repository if moved else split_image(field.value)[0] or place.image.repository
        return join_image(repository, tag, digest if field.role == "image" else "")
    if field.role == "hex" and digest and not digest.startswith("sha256:"):
        raise YamlError("has room only for a sha256 digest")
    if field.role == "tag@digest" and not tag:
        raise YamlError(f"needs a tag, and {image} has none")
    values = {"tag": tag, "tag@digest": f"{tag}@{digest}".rstrip("@"), "digest": digest}
    values["hex"] = digest.removeprefix("sha256:")
    if moved:
        values |= {"name": image.repository, "registry": image.host, "path": image.path}
    return values.get(field.role, field.value)


def _with_inherited(place: Place, field: Field, value: ValueEdit) -> ValueEdit:
    if place.base is None or field.value or value.old == value.new:
        return value
    return value.replace(inherited=_new_value(place, field, place.image, moved=False))


def plan_edit(place: Place, image: ImageRef) -> Edit:
    """Raises NoPlaceError unless the edit can be both applied and undone."""
    moved = image.full_repository not in place.names
    if moved and not any(each.role in {"image", "name:tag", "name", "path"} for each in place.fields):
        raise NoPlaceError(
            f"{place.file} sets only the version; change the repository to {image.repository} by hand"
        )
    if not place.pins_digest and (not image.tag or (image.tag == place.image.tag and not moved)):
        raise NoPlaceError(
            f"only the digest would change, and {place.file} has room only for a tag; give the chart a digest value"
        )
    draft = Draft(place.checkout.tree)
    with _refusing(place.file):
        values = (
            _with_inherited(
                place, each, draft.plan(place.file, each, _new_value(place, each, image, moved=moved))
            )
            for each in place.fields
        )
        return _if_reversible(draft, Edit(file=place.file, values=tuple(values), base=place.base))


def plan_version_edit(place: Place, new: Mapping[Role, str], lock: Edit | None) -> Edit:
    """Of a chart's version. Raises NoPlaceError as `plan_edit` does."""
    draft = Draft(place.checkout.tree)
    with _refusing(place.file):
        values = tuple(draft.plan(place.file, each, new[each.role]) for each in place.fields)
        return _if_reversible(draft, Edit(file=place.file, values=values, lock=lock))


def _if_reversible(draft: Draft, edit: Edit) -> Edit:
    draft.apply(edit)
    draft.undo(edit)
    if draft.is_changed:
        raise YamlError("is laid out so that an edit could not be undone exactly")
    return edit
