"""`scheme: newest`: orders tags by when their images were built. Where the dates don't tell, it says so."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.outcomes import UNORDERED_BUILDS, Skipped
from updater.model.patterns import Pattern
from updater.model.time import format_instant
from updater.registry.build_times import BuildTime, running_build_time
from updater.registry.errors import UnlistableError, UnreadableError
from updater.registry.repository import Repositories
from updater.sources.abandoned import MAX_CANDIDATES
from updater.sources.getter import GroupOffer, MovedImage, Offer
from updater.sources.version import is_attachment

MAX_DATED_TAGS = 5000


@dataclass(frozen=True, slots=True)
class NewestRules:
    pattern: Pattern
    is_for_group: bool = False

    def matching(self, repository: str, tags: list[str]) -> list[str]:
        """Raises CheckError."""
        found = list(self.pattern.matches([tag for tag in tags if not is_attachment(tag)]))
        if len(found) > MAX_DATED_TAGS:
            raise UnlistableError(
                f"{len(found):,} tags of {repository} match the pattern, and scheme: newest looks up at most "
                f"{MAX_DATED_TAGS:,}; narrow `pattern`, or have the registry delete old tags"
            )
        return found

    def choose(
        self,
        running_tag: str | None,
        running: BuildTime,
        builds: Mapping[str, BuildTime | None],
        *,
        is_floating: bool = False,
    ) -> Offer | Skipped:
        """The builds after the running one, the latest first. For a floating tag, also the one that it names."""
        by_date, doubts = _from_date(running, builds, running_tag)
        not_earlier = {tag for digests in by_date.values() for tags in digests.values() for tag in tags}
        at_running_date = by_date[running.created]
        if not is_floating:
            at_running_date.pop(running.digest, None)
            # A pin to one platform has another digest than its tag's index.
            if own := builds.get(running_tag or ""):
                at_running_date.pop(own.digest, None)
        if at_running_date:
            at_running_date.setdefault(running.digest, [])
        dates = sorted((each for each in by_date if each and by_date[each]), reverse=True)
        untied = (by_date[each] for each in dates if len(by_date[each]) == 1)
        offered = tuple(tags[0] for digests in untied for tags in digests.values())[:MAX_CANDIDATES]
        more = f", and {len(doubts) - 1:,} more can't be ordered either" * bool(doubts[1:])
        doubt = doubts[0] + more if doubts else ""
        if self.is_for_group:
            return GroupOffer(offered, doubt, tuple(sorted(not_earlier - {*offered, running_tag or ""})))
        if not dates:
            return unordered(f"no dated build is newer, and {doubt}") if doubt else Offer()
        latest = list(by_date[dates[0]].values())
        return _tie(dates[0], latest) if latest[1:] else Offer(offered, doubt)


def _from_date(
    running: BuildTime, builds: Mapping[str, BuildTime | None], running_tag: str | None
) -> tuple[dict[datetime | None, dict[int, list[str]]], list[str]]:
    """The tags that are no earlier than the running build, by date and digest; and why others have no date."""
    by_date: dict[datetime | None, dict[int, list[str]]] = defaultdict(dict)
    doubts = []
    # Of several tags on one build, the longest says most: the commit, and not the branch.
    for tag in sorted(builds, key=lambda each: (each != running_tag, -len(each), each)):
        if (build := builds[tag]) and not build.is_image:
            continue
        if why := why_undated(build):
            doubts.append(f"{tag} {why}")
        elif build and build.created and running.created and build.created >= running.created:
            by_date[build.created].setdefault(build.digest, []).append(tag)
    return by_date, doubts


def _tie(date: datetime, builds: list[list[str]]) -> Skipped:
    first, *others = sorted(tags[0] if tags else "the running image" for tags in builds)
    names = f"{first} and " + (f"{len(others):,} others" if others[1:] else others[0])
    return unordered(
        f"{names} have the same build date, {format_instant(date)}, so none is known to be the newest"
    )


def why_undated(build: BuildTime | None) -> str:
    """Why its date can't be used, as the end of a sentence. Empty if it can."""
    if build is None:
        return "can't be read from the registry"
    if build.created is None:
        return "has no build date, or a placeholder such as 1970"
    return f"has a build date in the future, {format_instant(build.created)}" * build.was_in_future


def unordered(reason: str) -> Skipped:
    return Skipped(reason, code=UNORDERED_BUILDS)


async def running_build(
    current: ImageRef, repositories: Repositories, *, tag_may_move: bool
) -> BuildTime | None:
    """None if the registry no longer has it. Raises CheckError."""
    try:
        if isinstance(current, MovedImage) and not current.digest:
            # Its tag may name another build in the new repository.
            return await _build_before_move(current, repositories)
        repository = await repositories(current.repository)
        found = await running_build_time(repository, current, tag_may_move=tag_may_move)
        return found or (
            await _build_before_move(current, repositories) if isinstance(current, MovedImage) else None
        )
    except UnreadableError as error:
        raise CheckError(f"the running image's build date can't be read: {error}") from None


async def _build_before_move(image: MovedImage, repositories: Repositories) -> BuildTime | None:
    build = await (await repositories(image.runs_from)).read_build(image.digest or image.effective_tag or "")
    return BuildTime.of(build) if build else None
