"""The place in Git that sets a container's image, and the errors for when there is none."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from updater.git.tree import Tree
from updater.manifests.edits import Address, Edit
from updater.manifests.remote import same_remote
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.text import excerpt, first_few

_MAX_MESSAGE = 700
_MAX_LISTED = 4

Role = Literal["image", "name:tag", "name", "registry", "path", "tag", "tag@digest", "digest", "hex"]
"""What a value holds. `name` is `registry` and `path` together."""

PlaceId = tuple[str, str, str, Address]
"""The repository, the branch, the file and a value in it."""


class Checkout(NamedTuple):
    repository: str
    """Its name in the config."""
    branch: str
    tree: Tree
    url: str = ""
    is_default: bool = True
    commit: str = ""
    read_only: str = ""
    """Why it may not be written."""

    def is_followed_by(self, url: str, branch: str) -> bool:
        """An empty `branch` is the remote's default."""
        return same_remote(self.url, url) and (branch == self.branch if branch else self.is_default)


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
    checkout: Checkout
    file: str
    id: PlaceId
    """Equal for two containers exactly when both would edit the same value."""
    workloads: frozenset[tuple[str, str, str]] | None
    """The kind, namespace (or "") and name of each workload that an edit reaches. None if the files can't tell."""
    fields: tuple[Field, ...] = ()
    names: frozenset[str] = frozenset()
    """The image's repository in Git and in the cluster. An update within these keeps Git's spelling."""
    base: Edit | None = None
    """The values that set the version now, if they are in another file."""
    image: ImageRef
    """What Git gives the container now."""
    release: tuple[str, str] | None = None
    """The kind and name of the Application or HelmRelease in which the value is."""
    is_values_file: bool = False
    doubt: str = ""
    """Why only a render can show that this is the place, and what would settle it without one."""
    needs_owner: bool = False
    """Only a render of the workload's own Application, Kustomization or HelmRelease lifts the doubt."""
    guesses_digest: bool = False
    """Only a render can show whether the chart uses the digest's key."""

    @property
    def pins_digest(self) -> bool:
        return any(each.role in {"image", "tag@digest", "digest", "hex"} for each in self.fields)

    def variants(self) -> list["Place"]:
        """Itself, then with the digest's other spelling, then without a digest, unless Git has one now."""
        if self.image.digest or not self.pins_digest:
            return [self]
        swapped: dict[Role, Role] = {"digest": "hex", "hex": "digest"}
        respelled = tuple(each._replace(role=swapped.get(each.role, each.role)) for each in self.fields)
        kept = (each for each in self.fields if each.role not in swapped)
        tag_only = tuple(each._replace(role="name:tag") if each.role == "image" else each for each in kept)
        is_helm = self.is_values_file or self.release
        others = dict.fromkeys([self.fields, respelled if is_helm else self.fields, tag_only])
        return [replace(self, fields=each) for each in others]


def possible(attempts: Iterable[Callable[[], Iterable[Place]]]) -> list[Place]:
    """The places of the attempts that succeed, each once. If none does, raises the first one's error."""
    places: dict[Hashable, Place] = {}
    errors = []
    for attempt in attempts:
        try:
            for each in attempt():
                places.setdefault(each.id, each)
        except NoPlaceError as error:
            errors.append(error)
    if errors and (not places or isinstance(errors[0], OutOfSyncError)):
        raise errors[0]
    return list(places.values())


def doubted(places: Iterable[Place], doubt: str, *, needs_owner: bool = False) -> list[Place]:
    if not doubt:
        return list(places)
    return [replace(each, doubt=doubt, needs_owner=each.needs_owner or needs_owner) for each in places]


def listed(names: Iterable[str]) -> str:
    """The first few names, sorted so that a message stays the same."""
    return first_few([excerpt(each, 110) for each in sorted(set(names))], _MAX_LISTED)
