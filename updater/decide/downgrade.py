"""The gate that keeps an old build from coming back under a newer tag. A signature covers the digest, and no tag."""

import asyncio
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from heapq import nlargest
from typing import TypeVar

from updater.decide.finder import Candidate, Gate
from updater.decide.running import about_running
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.text import excerpt
from updater.policy.policy import ReleaseSource
from updater.registry.build_times import BuildTime
from updater.registry.errors import UnlistableError, UnreadableError
from updater.registry.manifest import Build
from updater.registry.repository import Repositories, Repository
from updater.sources.newest import running_build, why_undated
from updater.sources.version import COMMIT, Version, natural_order, parse_version

T = TypeVar("T")

_MAX_LOWER_TAGS = 300
_TAGS_AT_ONCE = 15
_NUMBER = re.compile(r"\d+")


def downgrade_gate(source: ReleaseSource, running: ImageRef, repositories: Repositories) -> Gate:
    if source.orders_by_build_time:
        return BuildTimeGate(source.locate(running), repositories)
    return DowngradeGate(running, repositories, source.allows_downgrade)


@dataclass(frozen=True, slots=True)
class BuildTimeGate:
    """The source looks each tag up once, and the tag may have moved since. This reads the digest that is written."""

    running: ImageRef
    repositories: Repositories

    async def __call__(self, candidate: Candidate) -> HoldReason | None:
        image, repository = candidate.image, await self.repositories(candidate.image.repository)
        old = await running_build(self.running, self.repositories, tag_may_move=True)
        new = BuildTime.of(build) if (build := await repository.build(image.digest or "")) else None
        if why := why_undated(new):
            return HoldReason("EarlierBuild", f"{image.tag} {why}")
        if old and new and old.created and new.created and new.created >= old.created:
            return None
        return HoldReason(
            "EarlierBuild", f"{image.tag} now names an image that was built before the running one"
        )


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
        return HoldReason("OlderBuild", f"{image.tag} {why}, and allowDowngrade is off")

    async def _why_older(self, image: ImageRef, old: Version, new: Version) -> str:
        repository, digest = await self.repositories(image.repository), image.digest or ""
        running = await about_running(self.running, image, self.repositories, Repository.build) or Build()
        offered = await repository.build(digest) or Build()
        if running.digest == digest:
            return ""
        is_later = bool(running.created and offered.created and offered.created > running.created)
        is_older = is_older_by_label(old, running.version, new, offered.version)
        if is_older and not (is_later and await _is_inherited(repository, offered.version, old)):
            return f"is labelled as version {excerpt(offered.version)}, below the running {excerpt(running.version)}"
        if is_older is False or is_later:
            return ""
        search = partial(self._lower_tag_of, repository, image, old, new)
        lower = await repository.remembered(("lower tag", digest, old, new), search)
        return f"is the same build as {lower}, below the running {self.running.tag}" if lower else ""

    async def _lower_tag_of(self, repository: Repository, image: ImageRef, old: Version, new: Version) -> str:
        digest = image.digest or ""
        tags = await _from_tags(repository, lambda tags: lower_tags(tags, old, new)) or []
        # Where releases are indexes, a lone manifest may be one platform of an old one.
        was_index = await about_running(self.running, image, self.repositories, _is_index) if tags else None
        in_index = bool(was_index) and not await _is_index(repository, digest)
        names = partial(_names, repository.origin, digest, in_index=in_index)
        for first in range(0, len(tags), _TAGS_AT_ONCE):
            batch = tags[first : first + _TAGS_AT_ONCE]
            if any(answers := await asyncio.gather(*map(names, batch))):
                return batch[answers.index(True)]
        return ""


def is_older_by_label(old: Version, old_label: str, new: Version, new_label: str) -> bool | None:
    """None unless the labels are the images' own. One that comes from a base image doesn't agree with the tag."""
    running, offered = _version_of(old_label), _version_of(new_label)
    if not running or not offered or len(running.numbers) != len(offered.numbers):
        return None
    if not _starts_with(running, old):
        return None
    if running.suffix != old.suffix:
        running = running._replace(suffix="")
    if _is_below(offered, running) and not _is_candidate_of(offered, new):
        return True
    return False if _starts_with(offered, new) else None


def lower_tags(tags: Iterable[str], old: Version, new: Version) -> list[str]:
    """The releases below the running one, the nearest first. A tag of another form, such as `1` or `pr-7`, is none."""

    def is_release(version: Version) -> bool:
        # CI tags a new build with a placeholder or the last release, as in `0.0.0-main` and `1.4.0-7-g1a2b3c4`.
        is_snapshot = not any(version.numbers) or (
            COMMIT.search(version.suffix) and not COMMIT.search(old.suffix)
        )
        if is_snapshot or version.prefix.rstrip("vV") != old.prefix.rstrip("vV"):
            return False
        if len(version.numbers) == len(old.numbers):
            return True
        # `1.4` is a release below 1.5.0, but `1.5` moves on with it.
        is_of_series = version.numbers[1:] and version.numbers[0] == old.numbers[0]
        return bool(is_of_series) and not _starts_with(old, version) and not _starts_with(new, version)

    found = (
        (version.variant == old.variant, version.rank, tag)
        for tag in tags
        if (version := parse_version(tag))
        and is_release(version)
        and _is_below(version, old)
        and not _is_candidate_of(version, new)
    )
    return [tag for *_, tag in nlargest(_MAX_LOWER_TAGS, found)]


def _version_of(label: str) -> Version | None:
    return parse_version(label.partition("+")[0])


def _is_below(one: Version, other: Version) -> bool:
    """Within one version, suffixes that differ only in their numbers count too, as `-r1` is below `-r3`."""
    if one.release_rank != other.release_rank:
        return one.release_rank < other.release_rank
    is_alike = _NUMBER.sub("0", one.suffix) == _NUMBER.sub("0", other.suffix)
    return is_alike and natural_order(one.suffix) < natural_order(other.suffix)


def _is_candidate_of(version: Version, release: Version) -> bool:
    """A release candidate may be tagged again as its release, and keeps its label."""
    return version.numbers == release.numbers and bool(version.pre_release) and not release.pre_release


def _starts_with(version: Version, start: Version) -> bool:
    return version.numbers[: len(start.numbers)] == start.numbers


async def _is_inherited(repository: Repository, label: str, old: Version) -> bool:
    """A build that has lost its own label has its base image's: a version that the repository never had."""
    if (version := _version_of(label)) is None or version.numbers[0] == old.numbers[0]:
        return False
    return await _from_tags(repository, lambda tags: not any(version.text in each for each in tags)) or False


async def _from_tags(repository: Repository, read: Callable[[list[str]], T]) -> T | None:
    try:
        async with repository.packed_tags() as listed:
            return await asyncio.to_thread(lambda: read(listed.unpack()))
    except UnlistableError:
        # A source that names its tag needs no right to list the others.
        return None


async def _is_index(repository: Repository, reference: str) -> bool:
    manifest = await repository.manifest(reference)
    return bool(manifest and manifest.manifests)


async def _names(repository: Repository, digest: str, tag: str, *, in_index: bool) -> bool:
    """An outage raises, since it must not pass for "no"."""
    try:
        named = await repository.claimed_digest(tag) or await repository.resolve(tag)
        return named == digest or bool(named and in_index and await repository.includes(named, digest))
    except UnreadableError:
        return False
