"""The running tag's line: the tags that differ from it only in version, build counters and commit."""

import re
from collections import defaultdict
from collections.abc import Collection

from updater.sources.suffix import MIN_STAMP, Meaning, Word, meaning_of, split_words
from updater.sources.version import COMMIT, DAY_STAMP, SEMVER_NUMBERS, YEARS, Version

OTHER_KIND_OF_NUMBER = "looks like a date, a build number or a commit"

_LAST_NAME = re.compile(r"[A-Za-z]{2,}-?$")
_DIGITS_ONLY_COMMIT = re.compile(rf"(?<=[-_.])(?!{DAY_STAMP.pattern})\d{{7,}}(?![A-Za-z\d])")

Rank = tuple[tuple[object, ...], tuple[int, ...]]
"""The version and pre-release, then the build counters."""


class Line:
    """`listed` is the repository's tags, which show what the numbers in the running tag's suffix mean."""

    def __init__(self, running: Version, listed: Collection[Version]) -> None:
        self._running = running
        self._is_flavour_only = _names_only_a_flavour(running, listed)
        others = (each for each in listed if each.prefix == running.prefix and each != running)
        related = [running, *(each for each in others if ("u" in each.text) == ("u" in running.text))]
        self._commit_lengths = _commit_lengths(running, related)
        self._words = self._split(running)
        self._meanings = self._find_meanings(related)
        self._lengths = self._find_lengths(related)
        self.floor: Rank = running.release_rank, self._counters_of(running) or ()

    def rank(self, version: Version) -> Rank | None:
        """A tag's sort key, or None if it is not on this line."""
        if self._is_flavour_only or not self._has_format(version):
            return None
        counters = self._counters_of(version)
        return None if counters is None else (version.release_rank, counters)

    def why_not(self, version: Version) -> str:
        """Why a tag that looks newer is no successor of the running one."""
        if self.has_other_kind_of_number(version):
            return OTHER_KIND_OF_NUMBER
        return "has another variant" if self._has_format(version) else "has another format"

    def _has_format(self, version: Version) -> bool:
        """Whether a tag's prefix and numbers are written as this line writes them."""
        return (
            version.prefix == self._running.prefix
            and len(version.numbers) in self._lengths
            and ("u" in version.text) == ("u" in self._running.text)
        )

    def has_other_kind_of_number(self, version: Version) -> bool:
        """Whether a tag has a date, build number or commit where the running tag has something else."""
        new, old = version.numbers[0], self._running.numbers[0]
        max_ordinary_major = 1000 if len(version.numbers) > 1 else 100
        if new >= YEARS.start and old < max_ordinary_major and (new in YEARS or len(version.numbers) > 1):
            return True
        if DAY_STAMP.fullmatch(str(old)) and not DAY_STAMP.fullmatch(str(new)):
            return True
        pairs = [
            *zip(version.numbers, self._running.numbers, strict=False),
            *zip(self._counters_of(version) or (), self.floor[1], strict=False),
        ]
        return any(new >= MIN_STAMP and len(str(new)) >= len(str(old)) + 2 for new, old in pairs)

    def _split(self, version: Version) -> tuple[Word, ...]:
        suffix = version.suffix
        if self._commit_lengths:
            suffix = _DIGITS_ONLY_COMMIT.sub(
                lambda found: "#" if len(found[0]) in self._commit_lengths else found[0], suffix
            )
        return split_words(suffix)

    def _counters_of(self, version: Version) -> tuple[int, ...] | None:
        """None if a tag has another variant. It may lack a build counter of ours, but may not add one."""
        left = list(self._split(version))
        counters = []
        for at, ours in enumerate(self._words):
            theirs = left[0] if left else None
            meaning = self._meanings.get(at, Meaning.FLAVOUR)
            if meaning is Meaning.FLAVOUR:
                if theirs != ours:
                    return None
                left.pop(0)
            elif theirs and theirs.label == ours.label and theirs.number is not None:
                if theirs.is_architecture([ours.number]):
                    return None
                counters.append(theirs.number)
                left.pop(0)
            elif meaning is Meaning.COUNTER and (ours.marks_a_build or ours.is_bare):
                counters.append(-1)
            else:
                return None
        return None if left else tuple(counters)

    def _find_meanings(self, related: list[Version]) -> dict[int, Meaning]:
        """What the numbers in the running tag's suffix are, by the position of their word."""
        numbered = [at for at, word in enumerate(self._words) if word.number is not None]
        if not numbered:
            return {}
        labels = [word.label for word in self._words]
        seen: dict[int, dict[tuple[int, ...], set[int]]] = {at: defaultdict(set) for at in numbered}
        for version in related:
            words = self._split(version)
            if len(version.numbers) == len(self._running.numbers) and [w.label for w in words] == labels:
                for at in numbered:
                    number = words[at].number
                    if number is not None and not words[at].is_architecture([self._words[at].number]):
                        seen[at][version.numbers].add(number)
        # The month and day of 2024-01-15 come back every year, as flavours would.
        is_date = len(self._running.numbers) == 1 and self._running.numbers[0] in YEARS
        return {
            at: Meaning.COUNTER
            if is_date and set(labels[: at + 1]) == {"-"}
            else meaning_of(self._words, at, seen[at])
            for at in numbered
        }

    def _find_lengths(self, related: list[Version]) -> set[int]:
        """How many numbers a version may have. A re-spin, such as 20190912.1, has one more than its release."""
        numbers = self._running.numbers
        length = len(numbers)
        if numbers[-1] >= MIN_STAMP:
            return {length, length + 1}
        if length > 1 and numbers[-2] >= MIN_STAMP:
            return {length, length - 1}
        if length > SEMVER_NUMBERS:
            # A shorter tag with longer ones below it is an alias that moves, as 3.20 is for 3.20.1.
            versions = {each.numbers for each in related if self._counters_of(each) is not None}
            longer = {each for each in versions if len(each) == length}
            releases = {each for each in versions if len(each) == length - 1} - {each[:-1] for each in longer}
            if len(releases) >= len(longer):
                return {length, length - 1}
        return {length}


def _names_only_a_flavour(running: Version, listed: Collection[Version]) -> bool:
    """Whether a tag's number belongs to a variant of other tags, as that of `alpine3.20` does to `1.27-alpine3.20`."""
    name = _LAST_NAME.search(running.prefix)
    if not name or running.numbers[0] >= MIN_STAMP:
        return False
    variant = f"-{name[0]}{running.text}-"
    return any(variant in f"{each.suffix}-" for each in listed)


def _commit_lengths(running: Version, related: list[Version]) -> set[int]:
    """The lengths at which a run of digits is a commit. About 4% of seven-character commits have no letter."""
    if lengths := {len(commit) for commit in COMMIT.findall(running.suffix)}:
        return lengths
    if not (digits := _DIGITS_ONLY_COMMIT.search(running.suffix)):
        return set()
    as_commit = running.suffix.replace(digits[0], "#" * len(digits[0]))
    masked = (COMMIT.sub(lambda commit: "#" * len(commit[0]), each.suffix) for each in related)
    return {len(digits[0])} if as_commit in masked else set()
