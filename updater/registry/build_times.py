"""Looks up when each of a repository's tags was built, once, and remembers that for as long as it is listed."""

import asyncio
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import partial
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.time import system_clock
from updater.registry.errors import UnreadableError
from updater.registry.manifest import Build
from updater.registry.repository import Repository
from updater.registry.tags import TagList, unpack

MAX_REMEMBERED_TAGS = 200_000

_MAX_RUNNING_IMAGES = 20_000
_CLOCK_SKEW = timedelta(minutes=5)
# Half of what a host allows, so that its other repositories don't wait.
_LOOKUPS_AT_ONCE = 8
_MAX_SECONDS_TO_RETRY = 6 * 3600


class BuildTime(NamedTuple):
    created: datetime | None
    digest: int
    """A hash of it, which takes a quarter of the memory."""
    was_in_future: bool = False
    """When it was looked up. The date is no truer once it has passed."""
    is_image: bool = True

    @classmethod
    def of(cls, build: Build) -> "BuildTime":
        is_in_future = bool(build.created and build.created > system_clock() + _CLOCK_SKEW)
        return cls(build.created, hash(build.digest), is_in_future, build.is_image)


class _Refusal(NamedTuple):
    since: float
    retry_at: float
    answer: str
    """Empty if a part of the image is missing."""


# By the repository's name, so that it outlasts a reload and a new password. A caller is told only of
# the tags that its own login has listed.
_known: LRUCache[str, dict[str, BuildTime]] = LRUCache(MAX_REMEMBERED_TAGS, lambda tags: len(tags) + 1)
_running: LRUCache[tuple[str, str], BuildTime] = LRUCache(_MAX_RUNNING_IMAGES)
# By login, since another may be let in.
_refused: WeakKeyDictionary[Repository, dict[str, _Refusal]] = WeakKeyDictionary()


async def forget_unlisted(repository: Repository, listed: TagList) -> None:
    known, refused = _known.get(repository.name, {}), _refused.get(repository, {})
    gone = {*known, *refused}
    for run in listed.runs if gone else ():
        gone.difference_update(unpack(run))
        await asyncio.sleep(0)
    for tag in gone:
        known.pop(tag, None)
        refused.pop(tag, None)


async def running_build_time(
    repository: Repository, image: ImageRef, *, tag_may_move: bool
) -> BuildTime | None:
    """It is kept apart from the tags, since a registry may delete an image that still runs.

    Another login may have fetched it, so call this only for one that has listed the repository.
    """
    key = repository.name, (reference := image.digest or image.effective_tag or "")
    is_due = key not in _running or (tag_may_move and not image.digest)
    if is_due and (build := await repository.read_build(reference)):
        known, found = _running.get(key), BuildTime.of(build)
        _running[key] = known if known and known.digest == found.digest else found
    return _running.get(key)


async def build_times(repository: Repository, tags: Collection[str]) -> Mapping[str, BuildTime | None]:
    """None for a tag that can't be read. Raises CheckError, and then goes on from there next time."""
    known, refused = _known.get(repository.name, {}), _refused.setdefault(repository, {})
    _remember(repository.name, known)
    now = monotonic()
    due = [tag for tag in tags if tag not in known and (tag not in refused or refused[tag].retry_at <= now)]
    failures: list[CheckError] = []

    async def look_up(tag: str) -> None:
        answer = ""
        try:
            if build := await repository.with_own_caches().read_build(tag):
                known[tag] = BuildTime.of(build)
                return
        except UnreadableError as error:
            answer = str(error)
        # It may be half pushed, or refused for good, so the pause grows with the time that it has failed.
        since = refused[tag].since if tag in refused else now
        refused[tag] = _Refusal(since, now + min(now - since, _MAX_SECONDS_TO_RETRY), answer)

    async def work() -> None:
        while due and not failures:
            tag = due.pop()
            try:
                await repository.cached(("build time", tag), partial(look_up, tag))
            except CheckError as error:
                failures.append(error)

    await asyncio.gather(*(work() for _ in range(min(len(due), _LOOKUPS_AT_ONCE))))
    _remember(repository.name, known)
    if failures:
        raise failures[0]
    return {tag: known.get(tag) for tag in tags}


def refusals(repository: Repository, builds: Mapping[str, BuildTime | None]) -> dict[str, str]:
    """The registry's answer for each of these tags that it has refused."""
    refused = _refused.get(repository, {}).items()
    return {tag: each.answer for tag, each in refused if each.answer and tag in builds and not builds[tag]}


def _remember(name: str, tags: dict[str, BuildTime]) -> None:
    """The cache takes a value's size when it is put in, and refuses one that is larger than all of it."""
    if len(tags) < MAX_REMEMBERED_TAGS:
        _known[name] = tags
