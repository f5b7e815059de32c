"""Recognises tags that name a commit, and makes the setting that follows them."""

import re
from collections.abc import Collection, Iterable

from updater.model.outcomes import COMMIT_TAG, Skipped
from updater.sources.version import COMMIT, DAY_STAMP, parse_version

# About 4% of seven-character commits have no letter. A date is none.
_DIGITS = re.compile(rf"(?<![A-Za-z\d.])(?!{DAY_STAMP.pattern})\d{{7,}}(?![A-Za-z\d.])")
_MIN_LETTERED_FOR_EACH_NUMBER = 3


def commit_in(tag: str) -> str:
    """The part that may be a commit. Empty if it has none."""
    return found[0].removeprefix("g") if (found := COMMIT.search(tag) or _DIGITS.search(tag)) else ""


def commit_pattern(tag: str) -> str:
    """For the tags that differ from this one only in what may be a commit. Empty if it has no such part."""
    if (found := COMMIT.search(tag) or _DIGITS.search(tag)) is None:
        return ""
    start = found.start() + found[0].startswith("g")
    return f"{tag[:start]}[0-9a-f]{{{found.end() - start}}}{tag[found.end() :]}".replace(".", r"\.")


def is_commit_tag(tag: str) -> bool:
    """Whether it names a commit and no version."""
    return parse_version(tag) is None and bool(commit_pattern(tag))


def alike(tag: str, listed: Iterable[str]) -> list[str]:
    """The other tags that differ from it only in what may be a commit."""
    pattern = commit_pattern(tag)
    return [each for each in filter(re.compile(pattern).fullmatch, listed) if each != tag] if pattern else []


def are_commits(tag: str, others: Collection[str]) -> bool:
    """Digits alone may be a build's number, and CI may push that beside its commit. Few commits have no letter."""
    lettered = sum(bool(COMMIT.search(each)) for each in others)
    if COMMIT.search(tag) or lettered == len(others):
        return lettered > 0
    return lettered >= _MIN_LETTERED_FOR_EACH_NUMBER * (len(others) - lettered + 1)


def is_version_a_commit(tag: str) -> bool:
    """Whether what reads as its version has the form of a commit, as in `main-1234567`."""
    version, digits = parse_version(tag), _DIGITS.search(tag)
    return bool(version and digits and version.text == digits[0] and not COMMIT.search(tag))


def setting_for(tag: str) -> str:
    return f"`source: {{registry: {{scheme: newest, pattern: '{commit_pattern(tag)}'}}}}`"


def skipped_as_commit(tag: str) -> Skipped:
    reason = (
        f"the running tag {tag} names a commit and no version; to follow its builds, set {setting_for(tag)}"
    )
    if is_version_a_commit(tag):
        digits = re.sub(r"\[0-9a-f]", "[0-9]", commit_pattern(tag))
        reason += f"; if it is a release's number instead, set `pattern: '{digits}'`"
    return Skipped(reason, code=COMMIT_TAG)
