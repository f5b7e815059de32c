"""The gate that keeps a stateful kind on its major version until a person approves. There may be no way back."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from updater.decide.finder import Candidate
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.sources.version import parse_version


@dataclass(frozen=True, slots=True)
class MajorVersionGate:
    running: ImageRef
    approved: Collection[str]

    async def __call__(self, candidate: Candidate) -> HoldReason | None:
        if (image := candidate.image).digest in self.approved:
            return None
        return major_version_hold([self.running.tag or ""], image.tag or "", image.tag or "the image")


def major_version_hold(old_tags: Iterable[str], new_tag: str, subject: str) -> HoldReason | None:
    """A tag such as `latest` says nothing of its version, so it is held too."""
    old, new = {each.numbers[0] for each in map(parse_version, old_tags) if each}, parse_version(new_tag)
    if new and new.numbers[0] in old:
        return None
    what = "is" if old and new else "may be"
    reason = f"{subject} {what} another major version of a stateful kind, and waits for `updater approve`"
    return HoldReason("NewMajorVersion", reason)
