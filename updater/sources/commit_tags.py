"""Recognises tags that name a commit, and makes the setting that follows them."""

import re
from collections.abc import Iterable

from updater.model.outcomes import Skipped
from updater.sources.version import COMMIT, parse_version

COMMIT_TAG = "CommitTag"

# About 4% of seven-character commits have no letter.
_DIGITS = re.compile(r"(?<![A-Za-z\d.])\d{7,}(?![A-Za-z\d.])")


def commit_in(tag: str) -> str:
    """Empty if it has none, or one that could be a number."""
    return found[0].removeprefix("g") if (found := COMMIT.search(tag)) else ""


def commit_pattern(tag: str) -> str:
    """For the tags that differ from this one only in what may be a commit. Empty if it has no such part."""
    if (found := COMMIT.search(tag) or _DIGITS.search(tag)) is None:
        return ""
    start = found.start() + found[0].startswith("g")
    return f"{tag[:start]}[0-9a-f]{{{found.end() - start}}}{tag[found.end() :]}".replace(".", r"\.")


def is_commit_tag(tag: str) -> bool:
    """Whether it names a commit and no version."""
    return parse_version(tag) is None and bool(commit_pattern(tag))


def has_other_commits(tag: str, listed: Iterable[str]) -> bool:
    """Whether another tag differs from it only in the commit. Only that can show digits alone to be one."""
    if not (pattern := commit_pattern(tag)):
        return False
    return any(each != tag and commit_in(each) for each in filter(re.compile(pattern).fullmatch, listed))


def is_version_a_commit(tag: str) -> bool:
    """Whether what reads as its version has the form of a commit, as in `main-1234567`."""
    version, digits = parse_version(tag), _DIGITS.search(tag)
    return bool(version and digits and version.text == digits[0] and not commit_in(tag))


def setting_for(tag: str) -> str:
    return f"`source: {{registry: {{scheme: newest, pattern: '{commit_pattern(tag)}'}}}}`"


def skipped_as_commit(tag: str) -> Skipped:
    reason = (
        f"the running tag {tag} names a commit and no version; to follow its builds, set {setting_for(tag)}"
    )
    return Skipped(reason, code=COMMIT_TAG)
