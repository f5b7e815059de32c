"""Splits a tag's suffix into words, and judges whether a word's number is a build counter or names a flavour.

`-22` may be a rebuild or Node.js 22, and `-k3s2` looks like `-jdk8`. The repository's other tags tell them apart.
"""

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from updater.sources.version import COMMIT, FIX_WORDS, names_a_runtime

ARCHITECTURE_386 = 386
MIN_STAMP = 100_000
"""A number of six digits or more is a date, a time or a CI run."""

_MIN_VERSIONS_TO_CLIMB = 3
_NEAR_386 = range(ARCHITECTURE_386 - 50, ARCHITECTURE_386 + 51)
_WORD = re.compile(rf"[-._]?(?:{FIX_WORDS})[-_]\d+(?=$|[-_])|[-_]?(?:x86_64|[^-_])+|[-_]")
# The last number of `alpine3.18` doesn't count: a dotted number always names a flavour.
_FINAL_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)(?<!x86_)\d+$")
_BUILD_LABEL = re.compile(rf"-r|-ls|-?b|_|[-._]?(?:{FIX_WORDS})[-._]?")
_VENDOR_LABEL = re.compile(r"-(?:k3s|k0s|rke2r|gke|eks|[a-z]*build)\.?")

NumbersByVersion = Mapping[tuple[int, ...], set[int]]


class Meaning(Enum):
    FLAVOUR = auto()
    LIKELY_COUNTER = auto()
    """Only its place suggests a counter, so it may rise but a tag may not lose it."""
    COUNTER = auto()


class Word(NamedTuple):
    """`-k3s2` has the label `-k3s` and the number 2. A commit is a `#` in the label."""

    label: str
    number: int | None

    @property
    def marks_a_build(self) -> bool:
        """Whether the spelling alone shows a build counter, as in `-r3` and `_7`."""
        return self.number is not None and bool(_BUILD_LABEL.fullmatch(self.label))

    @property
    def is_bare(self) -> bool:
        return self.label in {"-", "_"}

    def is_architecture(self, counters: Iterable[int | None] = ()) -> bool:
        """Whether this is a bare 386 that none of `counters` comes near."""
        return (
            self.is_bare
            and self.number == ARCHITECTURE_386
            and not any(each in _NEAR_386 for each in counters if each is not None)
        )


@lru_cache(maxsize=1024)
def split_words(suffix: str) -> tuple[Word, ...]:
    words = []
    for word in _WORD.findall(COMMIT.sub("#", suffix)):
        found = _FINAL_NUMBER.search(word)
        words.append(Word(word[: found.start()], int(found[0])) if found else Word(word, None))
    return tuple(words)


def follows_a_runtime(words: tuple[Word, ...], at: int) -> bool:
    return names_a_runtime(_name_before(words, at) or words[at].label, words[at].number or 0)


def meaning_of(words: tuple[Word, ...], at: int, seen: NumbersByVersion) -> Meaning:
    """Judges the number of `words[at]`. `seen` holds the numbers that each version has in that place."""
    word = words[at]
    by_version = [seen[version] for version in sorted(seen)]
    numbers = set().union(*by_version)
    if word.is_architecture(numbers - {ARCHITECTURE_386}):
        return Meaning.FLAVOUR
    if _is_counter(words, at, by_version):
        return Meaning.COUNTER
    stands_alone = word.label == "-" and at in {0, len(words) - 1} and not _name_before(words, at)
    return Meaning.LIKELY_COUNTER if stands_alone and not _runs_in_parallel(by_version) else Meaning.FLAVOUR


def _is_counter(words: tuple[Word, ...], at: int, by_version: list[set[int]]) -> bool:
    word = words[at]
    if (word.marks_a_build and not word.is_bare) or _VENDOR_LABEL.fullmatch(word.label):
        return True
    # SQL Server's cumulative updates. In lower case it is CUDA.
    if word.label == "-CU" and not follows_a_runtime(words, at):
        return True
    if min(map(min, by_version)) >= MIN_STAMP:
        return True
    if _restarts(by_version):
        # `-cgroupv1` and `-cgroupv2` also start at 1.
        return word.is_bare or not (_share_a_set(by_version) or word.label.lower().endswith("cgroupv"))
    if _name_before(words, at) or follows_a_runtime(words, at):
        return False
    if word.label == "_":
        # Java's build numbers often repeat, but never side by side.
        return not _share_a_set(by_version)
    return _only_climbs(by_version)


def _name_before(words: tuple[Word, ...], at: int) -> str:
    """The word that a bare number may belong to, as `-zulu` in `-zulu-17`. Empty if there is none."""
    if not at or not words[at].is_bare:
        return ""
    before = words[at - 1]
    return before.label if before.number is None and before.label[-1:].isalpha() else ""


def _share_a_set(by_version: list[set[int]]) -> bool:
    """Whether two versions have two or more numbers in common."""
    several = (numbers for numbers in by_version if len(numbers) > 1)
    return any(len(old & new) > 1 for old, new in pairwise(several))


def _restarts(by_version: list[set[int]]) -> bool:
    """Whether at least half of the versions count from 0 or 1."""
    return 2 * sum(min(numbers) <= 1 for numbers in by_version) >= len(by_version)


def _runs_in_parallel(by_version: list[set[int]]) -> bool:
    """Whether numbers carry over from version to version, either side by side or without any change."""
    carried = [(old, new) for old, new in pairwise(by_version) if old & new]
    if carried and all(numbers == by_version[0] for numbers in by_version):
        return True
    # A counter may repeat by chance, as Java's build numbers do, but not in most releases.
    return 2 * len(carried) >= len(by_version) - 1 and any(len(old | new) > 1 for old, new in carried)


def _only_climbs(by_version: list[set[int]]) -> bool:
    return len(by_version) >= _MIN_VERSIONS_TO_CLIMB and all(
        max(old) < min(new) for old, new in pairwise(by_version)
    )
