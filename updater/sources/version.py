"""Parses a tag into its prefix, version numbers, pre-release, build counters and variant."""

import re
from functools import lru_cache
from typing import NamedTuple

# These may end a longer word, as in `openjdk` and `windowsservercore`.
_ENDINGS = (
    "jdk|jre|jvm|java|temurin|corretto|sapmachine|zulu|graalvm|semeru|liberica|scala"
    "|node|nodejs|php|py|python|ruby|perl|golang|erlang|otp|dotnet|pg|postgres|cuda|cudnn|rocm"
    "|alpine|debian|ubuntu|ubi|centos|fedora|linux|windows|ltsc|servercore|nanoserver|cgroupv"
)
_WORDS = "go|qt|win|arm|armv"
_NAME = re.compile(rf"(?:{_ENDINGS}|(?<![a-z])(?:{_WORDS}))[-._]?$", re.IGNORECASE)
_CUDA = re.compile(r"(?<![a-z])cu[-._]?$", re.IGNORECASE)
# `cu118` is CUDA 11.8, but SQL Server's `CU12` is a cumulative update.
_OLDEST_CUDA = 80

Order = tuple[tuple[int, int, str], ...]

SEMVER_NUMBERS = 3
YEARS = range(1990, 2100)
COMMIT = re.compile(r"(?<![A-Za-z\d])(?:g(?=[\da-f]{7})|(?=\d*[a-f]))[\da-f]{7,}(?![A-Za-z\d])")
DAY_STAMP = re.compile(r"20\d\d(?:0[1-9]|1[0-2])[0-3]\d")
FIX_WORDS = "security|hotfix|bugfix|fix|patch|post|update|revision|rev|build|sp|p"
"""Words that mark another build of the same version, as in `13.0.1-security-01`."""

# A bare `-dev` or `-nightly` names a flavour of image, so those words need a number to be markers.
_MARKER = (
    r"(?:alpha|beta|rc|pre(?:view|release)?|snapshot|milestone)(?![a-z])"
    r"|(?:dev|nightly|canary|next|test|eap?|cr)(?=[-._]?\d)"
    r"|[abm](?=\.?\d{1,3}(?![a-z\d]))"
)
_NUMBERS = r"(\d+u\d+|\d+(?:\.\d+)*+)"
_WORD_START = r"(?:(?<![A-Za-z\d.])|(?<=[A-Za-z]\.))[vV]?"
_AT_A_WORD_START = re.compile(_WORD_START + _NUMBERS)
_AFTER_A_V = re.compile(r"(?<![A-Za-z\d])[vV](\d+(?:\.\d+)++)")
_ANYWHERE = re.compile(_NUMBERS)
# The `2fa` of `2fa-api-1.0.9`, but not the `15rc` of `15rc1`.
_NAME_WITH_A_DIGIT = re.compile(rf"\d+(?!{_MARKER}|u\d)[a-z]", re.IGNORECASE)
_NOT_A_VERSION = re.compile(rf"{COMMIT.pattern}|(?<![A-Za-z\d])(?:sha|git|commit)-\d+(?![A-Za-z\d])")
_ATTACHMENT = re.compile(r"sha(?:256|512)-[\da-f]{64}")
_JAVA_BUILD = re.compile(r"(-?b)(\d+)(?=$|[-_])")
_FIRST_COUNTER = re.compile(rf"(-r|-ls|-|_|[-._]?(?:{FIX_WORDS})[-._]?)(\d+)(?=$|[-_])")
_LAST_COUNTER = re.compile(r"(-r|-ls|-|(?<!x86)_)(\d+)$")
# After a dash, a number, marker, commit or counter continues the pre-release. Any other word starts the variant.
# The numbers of `-rc-32bit` and `-rc.1-22-trixie` start the variant too.
_PRE_RELEASE_CONTINUATION = (
    rf"(?!\d+[a-z]{{3}}|(?<=\d-)\d{{2}}-[a-z]{{3}})\d|{_MARKER}|#|(?:ls|[a-z])\d*(?![a-z\d])"
)
_PRE_RELEASE = re.compile(
    rf"(?:^|[-._])((?:{_MARKER})(?:[^-]|-(?={_PRE_RELEASE_CONTINUATION}))*)", re.IGNORECASE
)
_MARKER_ALIASES = {"a": "alpha", "b": "beta", "m": "milestone", "cr": "rc"}


def names_a_runtime(before: str, number: int) -> bool:
    """Whether `number` is a runtime's version, judging by the text before it."""
    return bool(_NAME.search(before) or (number >= _OLDEST_CUDA and _CUDA.search(before)))


def natural_order(text: str) -> Order:
    """A sort key that compares part by part. As in semver, numbers compare numerically and sort before words."""
    parts = re.findall(r"\d+|[^\W\d_]+", text.lower())
    return tuple((0, int(part), "") if part.isdecimal() else (1, 0, part) for part in parts)


class Counter(NamedTuple):
    style: str = ""
    value: int = -1


_NO_COUNTER = Counter()


class Version(NamedTuple):
    prefix: str
    text: str
    """The version numbers as the tag spells them."""
    numbers: tuple[int, ...]
    pre_release: Order
    suffix: str
    """All that follows the numbers, except the pre-release."""
    counters: tuple[Counter, Counter]
    """What looks like a build counter right after the numbers, and at the end. `line.py` judges if it is one."""
    variant: str
    """The suffix without those counters."""

    @property
    def release_rank(self) -> tuple[object, ...]:
        return self.numbers + (0,) * (4 - len(self.numbers)), not self.pre_release, self.pre_release

    @property
    def rank(self) -> tuple[object, ...]:
        return *self.release_rank, self.counters[0].value, self.counters[1].value


def is_attachment(tag: str) -> bool:
    """Whether a tag holds a signature, an attestation or a referrers index instead of an image."""
    return bool(_ATTACHMENT.match(tag))


@lru_cache(maxsize=1024)
def parse_version(tag: str) -> Version | None:
    """Parses a tag. Returns None if it has no version, as for `latest`, a commit hash or a signature tag."""
    if is_attachment(tag):
        return None
    masked = _NOT_A_VERSION.sub(lambda commit: "#" * len(commit[0]), tag)
    found = _find_numbers(masked)
    if not found:
        return None
    text, end = found[1], found.end(1)
    # Java's 8u382-b05 is version 8.0.382, build 5. Anywhere else, b05 is a beta.
    numbers = tuple(map(int, text.replace("u", ".0.").split(".")))
    java_build = _JAVA_BUILD.match(tag[end:]) if "u" in text else None
    suffix, pre_release = tag[end:], Order()
    if marked := suffix and not java_build and _PRE_RELEASE.search(masked[end:]):
        (_, _, marker), *rest = natural_order(suffix[marked.start(1) : marked.end()])
        pre_release = ((1, 0, _MARKER_ALIASES.get(marker, marker)), *rest)
        suffix = suffix[: marked.start()] + suffix[marked.end() :]
    first, last, variant = _NO_COUNTER, _NO_COUNTER, suffix
    if counter := java_build or _FIRST_COUNTER.match(variant):
        first, variant = Counter(counter[1], int(counter[2])), variant[counter.end() :]
    if counter := _LAST_COUNTER.search(variant):
        last, variant = Counter(counter[1], int(counter[2])), variant[: counter.start()]
    return Version(tag[: found.start(1)], text, numbers, pre_release, suffix, (first, last), variant)


def _find_numbers(tag: str) -> re.Match[str] | None:
    """The first numbers that start a word and are not part of a name, or else the first numbers at all."""
    first = found = _AT_A_WORD_START.search(tag)
    while found and _NAME_WITH_A_DIGIT.match(tag, found.start(1)):
        found = _AT_A_WORD_START.search(tag, found.end())
    # The version of `python-3.11-v1.0.1` is 1.0.1.
    later = found and found.start() and _AFTER_A_V.search(tag, found.end())
    if found and later and names_a_runtime(tag[: found.start()], int(re.split(r"\D", found[1])[0])):
        return later
    return found or first or _ANYWHERE.search(tag)
