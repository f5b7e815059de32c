"""What must hold for any input to each of our parsers. The fuzzer and the seeded property tests both run these."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from updater.checks.prometheus import check_template, render_query
from updater.model.errors import UpdaterError
from updater.model.image import TAG
from updater.model.labels import LabelSelector
from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.observe.templates.formats import read_template
from updater.registry.login import parse_challenges
from updater.sources.abandoned import series_after_leaps
from updater.sources.limits import Limits
from updater.sources.semver_rules import SemverRules
from updater.sources.tag_rules import TagRules
from updater.sources.version import parse_version

OBJECT = {"a": [1, 2.5, "x", None, {"b": True}], "b": {"a": "x", "n": 3}}


class Target(NamedTuple):
    check: Callable[[str], None]
    examples: list[str]
    pieces: list[str]
    max_length: int = 8000


def tags(text):
    listed = list(dict.fromkeys(filter(TAG.fullmatch, text.split())))
    if not listed:
        return
    running, old = listed[0], parse_version(listed[0])
    for rules in (
        TagRules(Limits("major", prerelease=True)),
        TagRules(Limits("patch")),
        SemverRules(Limits()),
    ):
        offer = rules.choose(running, listed)
        assert offer == rules.choose(running, listed[::-1])
        assert len(series_after_leaps(running, offer.tags)) == len(offer.tags)
        for tag in offer.tags[:3]:
            new = parse_version(tag)
            assert new.numbers + (0,) * len(old.numbers) >= old.numbers
            assert running not in rules.choose(tag, listed).tags
            if rules.limits.allow == "patch":
                assert new.numbers[:2] == old.numbers[:2]
                assert not new.pre_release


def ranges(text):
    try:
        parsed = Range.parse(text)
    except ValueError as error:
        assert "version range" in str(error)  # noqa: PT017 - the input may also be valid
    else:
        assert parsed.contains((1, 4)) == parsed.contains((1, 4, 0))


def selectors(text):
    try:
        parsed = LabelSelector.parse(text)
    except ValueError as error:
        assert "label" in str(error)  # noqa: PT017 - the input may also be valid
    else:
        assert parsed.matches({"a": "1", "tier": "9" * 5000}) in {True, False}


def challenges(text):
    for scheme, parameters in parse_challenges(text).items():
        assert scheme == scheme.lower()
        assert all(isinstance(value, str) for value in parameters.values())


def queries(text):
    with suppress(ValueError):
        check_template(text)
    rendered = render_query(text, "shop", "web.1", ["web-a", "web-b"])
    assert rendered == text or "{" in text


def patterns(text):
    try:
        pattern = Pattern(text, seconds=0.05)
    except ValueError as error:
        assert "is not a regular expression" in str(error)  # noqa: PT017 - the input may also be valid
    else:
        with suppress(UpdaterError):
            pattern.matches(["1.2.3", "1" * 100 + "-x"])


def templates(output):
    def check(text):
        with suppress(UpdaterError):
            assert isinstance(read_template(output, text, strict=False)(OBJECT), str)

    return check


def pieces(text):
    return [" ", *text.split()]


TARGETS = {
    "tags": Target(
        tags,
        [
            "1.2.3-22-trixie 1.2.3-24-trixie 1.2.4-22-trixie 1.3.0-rc.1 1.2.4",
            "v1.29.2-k3s2 v1.29.3-k3s1 v1.29.3-abc1234 v1.29.4-1234567",
            "8u382-b05-jre 8u402-b06-jre 11.0.22_7-jre 17.0.8.1_1-jre",
            "a-20190912.1 a-20200219 2fa-1.0.9 2024-01-16T16-07-38Z 1.0.1-security-01",
        ],
        pieces("0 1 9 10 . - _ v u b r rc g a x86_64 -386 -jdk -p1 abc1234 20240101 1234567"),
    ),
    "ranges": Target(
        ranges, [">=1.4 <2, !=1.5.0-0", "^1.x || 1.2 - 1.4"], pieces("0 1 . x * v ^ ~ > = ! , || -")
    ),
    "selectors": Target(
        selectors,
        ["a.io/b=c, tier notin (a, b),!x", "tier>1,a in (,)"],
        pieces("a 1 . - / = ! < , ( ) in notin ²"),
    ),
    "challenges": Target(
        challenges,
        ['Bearer realm="https://r.example/t",scope="a,\\"b", Basic realm=x'],
        pieces('Bearer a = " \\ , -'),
    ),
    "queries": Target(
        queries,
        ['sum(rate(e{namespace="{namespace}",pod=~"{pods}"}[1m])) # {name}'],
        pieces("""" ' ` \\ = =~ # { } {pods} {name} a"""),
    ),
    "patterns": Target(
        patterns,
        [r"(?P<n>\d+\.?)+(?=-)[^a-z]{1,3}\1"],
        pieces(r"( ) (?: (?x) (?i) [ ] \d \ + * ? | {99} {e} # . a"),
    ),
    "jsonpath": Target(
        templates("jsonpath"),
        ['{range .a[0:3]}{@}{"\\n"}{end}', "{.a[?(@.b==true)].b}{..a}{.b['a','n']}{.*}"],
        pieces("""{ } . .. * [ ] ( ) ? @ $ , : ' " \\ - 1 a == < range end"""),
    ),
    "go-templates": Target(
        templates("go-template"),
        [
            '{{range $i, $x := .a}}{{if eq $i 1}}{{printf "%5v" $x}}{{else}}-{{end}}{{end}}',
            '{{- with .b}}{{index . "a" | len}}{{end}}{{/* c */}}{{(slice .a 1 2)}}',
        ],
        pieces("""{{ }} {{end}} ( ) | . $ .a := " ` ' \\ - 1 0x e % not and print html base64decode {{if"""),
    ),
}
