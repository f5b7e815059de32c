"""`scheme: auto`: filters and orders the tags that a container may be updated to. No I/O."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from zlib import crc32

from updater.model.patterns import Groups, Pattern
from updater.sources.getter import Offer
from updater.sources.hints import likeness, looks_newer, pattern_for
from updater.sources.limits import Limits
from updater.sources.line import OTHER_KIND_OF_NUMBER, Line
from updater.sources.ranking import Ranking
from updater.sources.version import Version, is_attachment, natural_order, parse_version

_MAX_PARSED = 50_000


@dataclass(frozen=True, slots=True)
class TagRules:
    limits: Limits
    pattern: Pattern | None = None

    def why_skipped(self, running: str) -> str:
        """Why no tag can be compared with the running one. Empty if tags can."""
        if self.pattern and self.pattern.has_groups:
            if not self.pattern.matches([running]):
                return f"the running tag {running} doesn't match the pattern, so nothing is known to be newer"
        elif not parse_version(running):
            return f"the running tag {running} names no version; the digest, channel and static sources can update it"
        return ""

    def choose(self, running: str, tags: Collection[str]) -> Offer:
        """The newer tags that the rules allow, with a note naming the best tag that each rule excluded."""
        images = [tag for tag in tags if not is_attachment(tag)]
        if self.pattern and self.pattern.has_groups:
            return self._by_groups(running, self.pattern.matches([running, *images]))
        current = parse_version(running)
        if not current:
            return Offer()
        # A parsed tag takes some 500 bytes, so of a huge list only a sample is kept. Its order doesn't matter.
        step = len(images) // _MAX_PARSED + 1
        sample = {
            tag: each for tag in images if not crc32(tag.encode()) % step and (each := parse_version(tag))
        }
        line = Line(current, sample.values())
        matching = self.pattern.matches(images) if self.pattern else images
        return self._by_line(running, current, line, matching, sample)

    def _by_line(
        self, running: str, current: Version, line: Line, tags: Iterable[str], parsed: Mapping[str, Version]
    ) -> Offer:
        def versions_of(tags: Iterable[str]) -> Iterator[tuple[str, Version]]:
            return ((tag, version) for tag in tags if (version := parsed.get(tag) or parse_version(tag)))

        ranking = Ranking()
        unplaced = []
        for tag, version in versions_of(tags):
            rank = line.rank(version)
            if rank is None or (rank > line.floor and line.has_other_kind_of_number(version)):
                unplaced.append(tag)
                if rank:
                    ranking.add(tag, rank, OTHER_KIND_OF_NUMBER)
            elif rank > line.floor:
                ranking.add(tag, rank, self._why_excluded(version, current))
        if ranking.has_candidates:
            return ranking.offer()
        newer = (
            (
                not self._why_excluded(version, current),
                likeness(version, current),
                not line.has_other_kind_of_number(version),
                version.rank,
                natural_order(tag),
                tag,
                version,
            )
            for tag, version in versions_of(unplaced)
            if (self.limits.prerelease or not version.pre_release) and looks_newer(version, current)
        )
        if (closest := max(newer, default=None)) is None:
            return ranking.offer()
        is_allowed, *_, tag, version = closest
        # The note about the running line already explains what lies beyond the limits.
        if ranking.excluded_by_other_than(OTHER_KIND_OF_NUMBER) and not is_allowed:
            return ranking.offer()
        advice = self._advice(running, current, tag, version)
        return ranking.offer(hint=(tag, line.why_not(version) + advice))

    def _why_excluded(self, version: Version, current: Version) -> str:
        # With a pattern, a lone number is taken for a build number, which `allow` would hold for ever.
        is_build_number = self.pattern and len(version.numbers) == 1
        running = None if is_build_number else current.numbers
        return self.limits.why_excluded(version.numbers, running, is_pre_release=bool(version.pre_release))

    def _advice(self, running: str, current: Version, tag: str, version: Version) -> str:
        """The settings that would lead from the running tag to `tag`. They are tried before they are given."""
        pattern = Pattern(pattern_for(running, current, tag, version))
        for allow in (self.limits.allow, "minor", "major"):
            rules = TagRules(Limits(allow, prerelease=self.limits.prerelease), pattern)
            if rules.choose(running, [tag]).tags:
                wider = f" and allow: {allow}" * (allow != self.limits.allow)
                if self.limits.range and not self.limits.range.contains(version.numbers):
                    wider += " and a wider range"
                return f" (to follow it, set pattern: '{pattern.text}'{wider})"
        return ""

    def _by_groups(self, running: str, matches: Mapping[str, Groups]) -> Offer:
        if running not in matches:
            return Offer()
        current, floor = parse_version(running), tuple(map(natural_order, matches[running]))
        ranking = Ranking()
        for tag, groups in matches.items():
            if (rank := tuple(map(natural_order, groups))) > floor:
                ranking.add(tag, rank, self._why_group_excluded(parse_version(tag), groups, current))
        return ranking.offer()

    def _why_group_excluded(self, version: Version | None, groups: Groups, current: Version | None) -> str:
        if version is None:
            return "has no version to hold against the range" if self.limits.range else ""
        # The groups can put 1.3.0-rc.1 after 1.3.0, which would be a downgrade.
        if version.pre_release and current and not current.pre_release and current.numbers == version.numbers:
            return "is a pre-release"
        # `allow` doesn't apply if the groups order by a counter or a date.
        first = re.search(r"\d+", " ".join(groups))
        orders_by_version = len(version.numbers) > 1 and first and int(first[0]) == version.numbers[0]
        running = current.numbers if current and orders_by_version else None
        is_pre_release = bool(version.pre_release) and not (current and current.pre_release)
        return self.limits.why_excluded(version.numbers, running, is_pre_release=is_pre_release)
