"""The interface that every version source implements."""

from dataclasses import dataclass
from typing import Protocol

from updater.model.image import ImageRef
from updater.model.outcomes import Held, Skipped
from updater.registry.repository import Repositories


@dataclass(frozen=True, slots=True)
class Offer:
    """Candidate tags, best first. No tags means that the container is up to date."""

    tags: tuple[str, ...] = ()
    note: str = ""
    """Extra detail for the audit record, such as why a newer tag was excluded."""


@dataclass(frozen=True, slots=True)
class GroupOffer(Offer):
    """For a member of a group, where builds are ordered by date."""

    unordered: tuple[str, ...] = ()
    """No earlier than the running build. It may take one of these if another member's dates choose that commit."""


@dataclass(frozen=True, slots=True)
class MovedImage(ImageRef):
    """The running tag and digest, in the repository that `baseImage` names."""

    runs_from: str = ""


class VersionGetter(Protocol):
    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped | Held:
        """Finds candidate tags. `current` has the running tag and digest, and the repository to search.

        Raises CheckError if the lookup fails, since an empty offer would be reported as "up to date".
        """


def every_tag(offer: object) -> tuple[str, ...]:
    """Empty for an outcome in place of an offer."""
    tags = offer.tags if isinstance(offer, Offer) else ()
    return tags + offer.unordered if isinstance(offer, GroupOffer) else tags
