"""`scheme: semver`: only semantic versions, with an optional `v`, in the `semver` library's order. No I/O."""

from collections.abc import Collection
from dataclasses import dataclass

import semver

from updater.model.chart import is_exact, parse_chart_version
from updater.model.patterns import Pattern
from updater.model.ranges import Numbers
from updater.sources.getter import Offer
from updater.sources.limits import Limits
from updater.sources.ranking import Ranking
from updater.sources.version import natural_order, parse_version

# Beyond this, the sort keys would take too much memory.
_MAX_PRESORTED = 100_000

_Rank = tuple[Numbers, semver.Version]
"""A sort key. The numbers come first only for speed, since the library's comparison is slow."""


@dataclass(frozen=True, slots=True)
class SemverRules:
    limits: Limits
    pattern: Pattern | None = None
    """Only a filter. Its groups don't change the order."""

    @staticmethod
    def parse(tag: str) -> _Rank | None:
        try:
            return _rank(semver.Version.parse(tag.removeprefix("v")))
        except ValueError:
            return None

    def why_skipped(self, running: str) -> str:
        if self.parse(running):
            return ""
        return (
            f"the running tag {running} is not a semantic version, such as 1.4.2, which scheme: semver needs"
        )

    def choose(self, running: str, tags: Collection[str]) -> Offer:
        floor = self.parse(running)
        if not floor:
            return Offer()
        ranking = Ranking()
        others = []
        # A list that is nearly in order already needs far fewer of the library's slow comparisons.
        matching = self.pattern.matches(tags) if self.pattern else tags
        for tag in sorted(matching, key=natural_order) if len(matching) <= _MAX_PRESORTED else matching:
            if not (rank := self.parse(tag)):
                others.append(tag)
            elif rank > floor:
                why = self.limits.why_excluded(rank[0], floor[0], is_pre_release=bool(rank[1].prerelease))
                # Of v1.3.0 and 1.3.0, prefer the one that is spelt like the running tag.
                ranking.add(tag, (rank, tag.startswith("v") == running.startswith("v")), why)
        if ranking.has_candidates:
            return ranking.offer()
        return ranking.offer(hint=(_newest_looking(others, floor[0]), "is not a semantic version"))


class HelmRules(SemverRules):
    """Helm's order, for a chart's versions. A tag such as `1.2` moves, and is no version."""

    __slots__ = ()

    @staticmethod
    def parse(tag: str) -> _Rank | None:
        version = parse_chart_version(tag) if is_exact(tag) else None
        return _rank(version) if version else None


def _rank(version: semver.Version) -> _Rank:
    return (version.major, version.minor, version.patch), version


def _newest_looking(tags: list[str], running: Numbers) -> str:
    newer = (
        (version.numbers, -len(tag), tag)
        for tag in tags
        if (version := parse_version(tag))
        and version.prefix in {"", "v"}
        and len(version.numbers) > 1
        and version.numbers > running
    )
    return max(newer, default=("",))[-1]
