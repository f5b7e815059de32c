"""`scheme: newest`: orders tags by when their images were built. Where the dates don't tell, it says so. No I/O."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

from updater.model.outcomes import UNORDERED_BUILDS, Skipped
from updater.model.patterns import Pattern
from updater.model.time import format_instant
from updater.registry.build_times import BuildTime
from updater.registry.errors import UnlistableError
from updater.sources.abandoned import MAX_CANDIDATES
from updater.sources.getter import Offer
from updater.sources.version import is_attachment

MAX_DATED_TAGS = 5000


@dataclass(frozen=True, slots=True)
class NewestRules:
    pattern: Pattern

    def matching(self, repository: str, tags: list[str]) -> list[str]:
        """Raises CheckError."""
        found = list(self.pattern.matches([tag for tag in tags if not is_attachment(tag)]))
        if len(found) > MAX_DATED_TAGS:
            raise UnlistableError(
                f"{len(found):,} tags of {repository} match the pattern, and scheme: newest looks up at most "
                f"{MAX_DATED_TAGS:,}; narrow `pattern`, or have the registry delete old tags"
            )
        return found


def why_undated(build: BuildTime | None) -> str:
    """Why its date can't be used, as the end of a sentence. Empty if it can."""
    if build is None:
        return "can't be read from the registry"
    if build.created is None:
        return "has no build date, or a placeholder such as 1970"
    return f"has a build date in the future, {format_instant(build.created)}" * build.was_in_future


def unordered(reason: str) -> Skipped:
    return Skipped(reason, code=UNORDERED_BUILDS)


def choose(
    running_tag: str | None,
    running: BuildTime,
    builds: Mapping[str, BuildTime | None],
    *,
    is_floating: bool = False,
) -> Offer | Skipped:
    """The builds after the running one, the latest first. For a floating tag, also the one that it names."""
    own = builds.get(running_tag or "")
    # A pin to one platform has another digest than its tag's index.
    same = {running.digest, own.digest if own and own.created == running.created else None}
    later: dict[datetime, dict[int, str]] = defaultdict(dict)
    doubts: list[str] = []
    # Of several tags on one build, the longest says most: the commit, and not the branch.
    for tag in sorted(builds, key=lambda each: (each == running_tag, len(each), each)):
        if (build := builds[tag]) and (not build.is_image or (build.digest in same and not is_floating)):
            continue
        if why := why_undated(build):
            doubts.append(f"{tag} {why}")
        elif build and build.created and running.created and build.created >= running.created:
            later[build.created][build.digest] = tag
    if running.created in later:
        later[running.created].setdefault(running.digest, "the running image")
    doubt = "".join(doubts[-1:]) + f", and {len(doubts) - 1:,} more can't be ordered either" * bool(
        doubts[1:]
    )
    dates = sorted(later, reverse=True)
    if not dates:
        return unordered(f"no dated build is newer, and {doubt}") if doubt else Offer()
    if len(tied := sorted(later[dates[0]].values())) > 1:
        names = f"{tied[0]} and " + (f"{len(tied) - 1:,} others" if tied[2:] else tied[1])
        return unordered(
            f"{names} have the same build date, {format_instant(dates[0])}, so none is known to be the newest"
        )
    tags = [tag for date in dates if len(later[date]) == 1 for tag in later[date].values()]
    return Offer(tuple(tags[:MAX_CANDIDATES]), doubt)
