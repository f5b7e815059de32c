"""The contract of a version source."""

from dataclasses import dataclass
from typing import Protocol

from updater.model.image import ImageRef
from updater.model.outcomes import Held, Skipped
from updater.registry.repository import Repositories


@dataclass(frozen=True, slots=True)
class Offer:
    """Tags to move to, the best first. With no tag, the container is current."""

    tags: tuple[str, ...] = ()
    note: str = ""
    """What a reader of the record should know, such as why a newer tag was passed over."""


class VersionGetter(Protocol):
    async def offer(self, current: ImageRef, repositories: Repositories) -> Offer | Skipped | Held:
        """`current` has the running tag and digest, and the repository to look in.

        Raises CheckError when it can't tell: an empty offer would be reported as "up to date".
        """
