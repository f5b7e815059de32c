"""Finds tags that look newer than the running one though they are off its line, and a pattern to follow them."""

import re
from functools import lru_cache

from updater.sources.suffix import MIN_STAMP, Word, follows_a_runtime, split_words
from updater.sources.version import COMMIT, SEMVER_NUMBERS, YEARS, Version, natural_order

_TOKEN = re.compile(
    rf"(?P<commit>{COMMIT.pattern})|(?P<dotted>\d+(?:\.\d+)+)|(?P<number>\d+)"
    r"|(?P<letter>^[a-z](?![a-z\d]))|[A-Za-z]+|."
)
_WILDCARDS = {"commit": r"\w+", "dotted": r"[\d.]+", "number": r"\d+", "letter": "[a-z]"}
_WORD = re.compile(r"[-_]?[^-_]+|[-_]")
_NAME_AT_THE_END = re.compile(r"[A-Za-z]{2}[-.]?$")


def looks_newer(version: Version, running: Version) -> bool:
    shared = min(len(version.numbers), len(running.numbers))
    new, old = version.numbers[:shared], running.numbers[:shared]
    if new < old or not _may_be_the_same_software(version, running):
        return False
    if new > old:
        # Beside dotted versions, a lone date or build number is a snapshot, as Alpine's 20240329 is.
        return not (len(version.numbers) == 1 < len(running.numbers) and new[0] >= MIN_STAMP)
    if len(version.numbers) != len(running.numbers):
        # 3.20 is an alias of 3.20.1, but 1.2.3.1 may be a fix of 1.2.3.
        return len(version.numbers) > shared >= SEMVER_NUMBERS and version.variant == running.variant
    return version.prefix == running.prefix and _looks_like_a_later_build(version.suffix, running.suffix)


def likeness(version: Version, running: Version) -> tuple[bool, int, bool, int]:
    """Greatest for the tag that the user most likely wants in place of the running one."""
    new, old = (set(_WORD.findall(each.suffix)) for each in (version, running))
    return (
        _outline(version.prefix) == _outline(running.prefix),
        -len({*map(_outline, new)} ^ {*map(_outline, old)}),
        len(version.numbers) == len(running.numbers),
        # `-jdk17-alpine3.21` is closer to `-jdk17-alpine3.20` than `-jdk21-alpine3.21` is.
        len({word for word in new & old if word[1:2].isalpha()}),
    )


def pattern_for(running: str, old: Version, tag: str, new: Version) -> str:
    """A pattern that matches both tags, with groups that order them by version first."""
    old_rest, new_rest = running[len(old.prefix + old.text) :], tag[len(new.prefix + new.text) :]
    prefix = _either(old.prefix.removesuffix("v"), new.prefix.removesuffix("v"), "{}")
    prefix += ["", "v?", "v"][old.prefix.endswith("v") + new.prefix.endswith("v")]
    return prefix + _numbers_pattern(old, new) + _either(old_rest, new_rest, "({})")


def _numbers_pattern(old: Version, new: Version) -> str:
    # The year of `2022-CU12` names an edition, and that of `2024-01-16` doesn't.
    is_date = old.numbers[0] >= YEARS.stop or (old.numbers[0] in YEARS and not old.suffix[1:2].isalpha())
    if old.text == new.text and len(old.numbers) == 1 and not is_date:
        # Under a pattern, `allow` doesn't hold a lone number, so `\d+` would let in the next major version.
        return f"({old.text})"
    if len(old.numbers) == len(new.numbers) and ("u" in old.text) == ("u" in new.text):
        return "(" + re.sub(r"\d+", r"\\d+", _escape(old.text)) + ")"
    return r"([\d.u]+)" if "u" in old.text + new.text else r"([\d.]+)"


def _may_be_the_same_software(version: Version, running: Version) -> bool:
    """Rules out tags whose number is not a release's, such as `alpine3.21` and `nanoserver-1809`."""
    if _outline(version.prefix.rstrip("vV")) == _outline(running.prefix.rstrip("vV")):
        return True
    return (
        len(version.numbers) == len(running.numbers)
        and (len(running.numbers) > 1 or running.numbers[0] >= MIN_STAMP)
        and not version.prefix.rstrip("vV")[-1:].isalpha()
        and _outline(version.suffix) == _outline(running.suffix)
    )


def _looks_like_a_later_build(new: str, old: str) -> bool:
    new_words, old_words = split_words(new), split_words(old)
    if [word.label for word in new_words] == [word.label for word in old_words]:
        changed = [at for at, word in enumerate(new_words) if word != old_words[at]]
        # -jdk21 beside -jdk17 is the same release in another flavour, but -GDR3 beside -GDR2 may be a later one.
        if any(follows_a_runtime(old_words, at) or new_words[at].is_architecture() for at in changed):
            return False
        return [word.number or 0 for word in new_words] > [word.number or 0 for word in old_words]
    if _outline(new) == _outline(old):
        return natural_order(COMMIT.sub("", new)) > natural_order(COMMIT.sub("", old))
    others = tuple(word for word in new_words if word in old_words or not _may_be_a_counter(word))
    return others == old_words


def _may_be_a_counter(word: Word) -> bool:
    is_bare_number = word.label == "-" and word.number is not None
    return word.marks_a_build or (is_bare_number and not word.is_architecture())


@lru_cache(maxsize=1024)
def _outline(text: str) -> str:
    """A pattern for the text with any other numbers and commits."""
    return _generalize(text, "{}")


def _generalize(text: str, group: str, other: str = "") -> str:
    """A pattern for `text`. A number in a name, as in `jdk17` or `2fa`, stays if `other` has it too."""
    pattern = ""
    for token, twin in zip(_TOKEN.finditer(text), _TOKEN.finditer(other or text), strict=True):
        before, after = text[: token.start()], text[token.end() :]
        is_in_a_name = _NAME_AT_THE_END.search(before) or re.match("[a-z]{2}", after)
        is_kept = other and token[0] == twin[0] and is_in_a_name
        if token.lastgroup == "commit":
            pattern += _WILDCARDS["commit"]
        elif token.lastgroup and not is_kept:
            pattern += group.format(_WILDCARDS[token.lastgroup])
        else:
            pattern += _escape(token[0])
    return pattern


def _either(old: str, new: str, group: str) -> str:
    """A pattern for both texts. `group` formats each number that may change."""
    if _outline(old) == _outline(new):
        return _generalize(old, group, new)
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    start = end = ""
    while old_words and new_words and old_words[0] == new_words[0]:
        start += old_words.pop(0)
        new_words.pop(0)
    while old_words and new_words and old_words[-1] == new_words[-1]:
        end = old_words.pop() + end
        new_words.pop()
    # The running tag's words stay as they are, so that the pattern lets in no third line.
    choices = list(filter(None, [_generalize("".join(new_words), group), _escape("".join(old_words))]))
    return f"{_escape(start)}(?:{'|'.join(choices)}){'?' * (len(choices) == 1)}{_escape(end)}"


def _escape(text: str) -> str:
    return text.replace(".", r"\.")
