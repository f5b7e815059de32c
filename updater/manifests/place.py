"""The place in Git that sets a container's image, and the errors for when there is none."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from updater.git.tree import Tree
from updater.manifests.edits import Address
from updater.model.errors import CheckError
from updater.model.text import excerpt

_MAX_MESSAGE = 700
_MAX_LISTED = 4

Role = Literal["image", "name", "registry", "path", "tag", "tag@digest", "digest", "hex"]
"""What a value holds. `name` is `registry` and `path` together."""


class Checkout(NamedTuple):
    repository: str
    """Its name in the config."""
    branch: str
    tree: Tree


class NoPlaceError(CheckError):
    """There is no value that is safe to edit. The message says what was found, and what would settle it."""

    refused = True

    def __init__(self, message: str) -> None:
        super().__init__(excerpt(message, _MAX_MESSAGE))


class OutOfSyncError(NoPlaceError):
    """Git holds `image`, and the workload runs another version of it."""

    def __init__(self, message: str, image: str = "") -> None:
        super().__init__(message)
        self.image = image


class Field(NamedTuple):
    role: Role
    at: Address
    value: str
    """What the file held when the place was found."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    repository: str
    branch: str
    file: str
    id: Hashable
    """Equal for two containers exactly when one edit changes both."""
    pins_digest: bool
    workloads: frozenset[tuple[str, str, str]] | None
    """The kind, namespace (or "") and name of each workload that an edit reaches. None if the files can't tell."""
    fields: tuple[Field, ...] = ()
    names: frozenset[str] = frozenset()
    """The image's repository in Git and in the cluster. An update within these keeps Git's spelling."""


def listed(names: Iterable[str]) -> str:
    """The first few names, sorted so that a message stays the same."""
    ordered = sorted(set(names))
    rest = len(ordered) - _MAX_LISTED
    shown = ", ".join(excerpt(each, 110) for each in ordered[:_MAX_LISTED])
    return f"{shown} and {rest} more" if rest > 0 else shown
