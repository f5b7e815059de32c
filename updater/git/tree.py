"""The files of one commit, and of a commit that is still being made."""

import hashlib
from collections import ChainMap
from collections.abc import Mapping
from typing import Protocol


class Tree(Protocol):
    @property
    def files(self) -> Mapping[str, str]:
        """The blob id of each regular file, by path. Symbolic links and submodules are left out."""

    @property
    def links(self) -> Mapping[str, str]:
        """The blob id of each symbolic link. Reading one gives its target's path."""

    def read(self, path: str) -> bytes:
        """Blocks, so call it in a thread. Raises GitError, such as FileTooLargeError."""


class EditedTree:
    """A tree with some of its files replaced."""

    def __init__(self, base: Tree) -> None:
        self.base, self.links = base, base.links
        self.edited: dict[str, bytes] = {}
        self._ids: dict[str, str] = {}
        self.files: Mapping[str, str] = ChainMap(self._ids, base.files)  # type: ignore[arg-type]

    def read(self, path: str) -> bytes:
        return self.edited[path] if path in self.edited else self.base.read(path)

    def write(self, path: str, content: bytes) -> None:
        self.edited[path], self._ids[path] = content, hashlib.sha256(content).hexdigest()
