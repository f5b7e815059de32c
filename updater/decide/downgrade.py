"""The gate that keeps an old build from coming back under a newer tag. A signature covers the digest, and no tag."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest

from updater.decide.finder import Candidate
from updater.decide.running import about_running
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.text import excerpt
from updater.registry.errors import UnlistableError, UnreadableError
from updater.registry.manifest import Build
from updater.registry.repository import Repositories, Repository
from updater.sources.version import Version, parse_version

_MAX_LOWER_TAGS = 300
_TAGS_AT_ONCE = 15


@dataclass(frozen=True, slots=True)
class DowngradeGate:
    """It needs proof. Age alone is none, since a backport is built after the version above it."""

    running: ImageRef
    repositories: Repositories
    allow_downgrade: bool = False

    async def __call__(self, candidate: Candidate) -> HoldReason | None:
        image = candidate.image
        old, new = parse_version(self.running.tag or ""), parse_version(image.tag or "")
        if self.allow_downgrade or not old or not new or image.digest == self.running.digest:
            return None
        if not (why := await self._why_older(image, old, new)):
            return None
        reason = f"{image.tag} {why}, which is older than the running {self.running.tag}, and allowDowngrade is off"
        return HoldReason("OlderBuild", reason)

    async def _why_older(self, image: ImageRef, old: Version, new: Version) -> str:
        repository, digest = await self.repositories(image.repository), image.digest or ""
        running = await about_running(self.running, image, self.repositories, Repository.build) or Build()
        offered = await repository.build(digest) or Build()
        if running.digest == digest:
            return ""
        if (is_older := is_older_by_label(old, running.version, new, offered.version)) is not None:
            return f"is labelled as version {excerpt(offered.version)}" * is_older
        if running.created and offered.created and offered.created > running.created:
            return ""
        key = ("lower tag", digest, old.numbers, new.numbers)
        lower = await repository.remembered(key, lambda: _lower_tag_of(repository, digest, old, new))
        return f"is the same build as {lower}" if lower else ""


def is_older_by_label(old: Version, old_label: str, new: Version, new_label: str) -> bool | None:
    """None unless the labels are the images' own. One that comes from a base image doesn't agree with the tag."""
    running, offered = (parse_version(each.replace("+", "_")) for each in (old_label, new_label))
    if not running or not offered or len(running.numbers) != len(offered.numbers):
        return None
    if not _starts_with(running, old):
        return None
    # A release candidate that is tagged again as the release keeps its label.
    return offered.numbers != new.numbers and offered.release_rank < running.release_rank


def lower_tags(tags: Iterable[str], old: Version, new: Version) -> list[str]:
    """The releases below the running one, the nearest first. A tag of another form, such as `1` or `pr-7`, is none."""
    found = (
        (version.variant == old.variant, version.release_rank, tag)
        for tag in tags
        if (version := parse_version(tag))
        and (version.prefix.rstrip("vV"), len(version.numbers)) == (old.prefix.rstrip("vV"), len(old.numbers))
        and version.release_rank < old.release_rank
        and not _starts_with(new, version)
    )
    return [tag for *_, tag in nlargest(_MAX_LOWER_TAGS, found)]


def _starts_with(version: Version, start: Version) -> bool:
    return version.numbers[: len(start.numbers)] == start.numbers


async def _lower_tag_of(repository: Repository, digest: str, old: Version, new: Version) -> str:
    try:
        async with repository.packed_tags() as listed:
            tags = await asyncio.to_thread(lambda: lower_tags(listed.unpack(), old, new))
    except UnlistableError:
        # A source that names its tag needs no right to list the others.
        return ""
    for first in range(0, len(tags), _TAGS_AT_ONCE):
        batch = tags[first : first + _TAGS_AT_ONCE]
        answers = await asyncio.gather(*(_names(repository, each, digest) for each in batch))
        if any(answers):
            return batch[answers.index(True)]
    return ""


async def _names(repository: Repository, tag: str, digest: str) -> bool:
    """An outage raises, since it must not pass for "no"."""
    try:
        return (await repository.claimed_digest(tag) or await repository.resolve(tag)) == digest
    except UnreadableError:
        return False
