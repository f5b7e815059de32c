"""The gate that keeps a stateful kind on its major version until a person approves. There may be no way back."""

from collections.abc import Collection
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
        image = candidate.image
        old, new = parse_version(self.running.tag or ""), parse_version(image.tag or "")
        if image.digest in self.approved or (old and new and old.numbers[0] == new.numbers[0]):
            return None
        # A tag such as `latest` says nothing of its version.
        what = "is" if old and new else "may be"
        reason = (
            f"{image.tag} {what} another major version of a stateful kind, and waits for `updater approve`"
        )
        return HoldReason("NewMajorVersion", reason)
