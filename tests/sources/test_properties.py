"""Tags are built from known parts, so the expected answer owes nothing to our parser."""

from typing import NamedTuple

import semver
from hypothesis import given
from hypothesis import strategies as st

from updater.model.image import TAG
from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.sources.limits import Limits
from updater.sources.tag_rules import TagRules
from updater.sources.version import parse_version

small = st.sampled_from([0, 1, 2, 9, 10])
markers = st.sampled_from(["alpha", "beta", "rc"])


class Tag(NamedTuple):
    prefix: str
    numbers: tuple
    pre_release: str
    variant: str

    def __str__(self):
        return self.prefix + ".".join(map(str, self.numbers)) + self.pre_release + self.variant

    @property
    def shape(self):
        return self.prefix, len(self.numbers), self.variant

    @property
    def precedence(self):
        return semver.Version(*self.numbers, prerelease=self.pre_release[1:] or None)


tags = st.builds(
    Tag,
    st.sampled_from(["", "", "", "v"]),
    st.tuples(small, small, small) | st.tuples(small, small),
    st.just("") | st.builds("-{}.{}".format, markers, small),
    st.sampled_from(["", "", "", "-alpine", "-alpine3.18"]),
)
allows = st.sampled_from(["patch", "minor", "major"])
any_tag = tags.map(str) | st.from_regex(TAG, fullmatch=True) | st.text("0019.-_vrcls", min_size=1)


@given(tags, st.lists(tags, min_size=20, max_size=60, unique=True), allows, st.booleans(), small)
def test_the_offer_is_every_newer_tag_within_the_policy_and_no_other(running, listed, allow, pre, barred):
    fixed = {"patch": 2, "minor": 1, "major": 0}[allow]
    expected = [
        each
        for each in listed
        if each.shape == running.shape
        and each.precedence > running.precedence
        and each.numbers[:fixed] == running.numbers[:fixed]
        and each.numbers[0] != barred
        and (pre or not each.pre_release)
    ]
    expected.sort(key=lambda each: each.precedence, reverse=True)

    offer = TagRules(Limits(allow, Range.parse(f"!={barred}"), pre)).choose(
        str(running), list(map(str, listed))
    )

    assert offer.tags == tuple(map(str, expected))


@given(tags, st.lists(any_tag, unique=True), st.sampled_from([None, r"\D*(\d+).*", ".*"]), st.data())
def test_the_choice_does_not_depend_on_the_lists_order(running, listed, pattern, data):
    rules = TagRules(Limits("major", prerelease=True), pattern and Pattern(pattern))
    shuffled = data.draw(st.permutations(listed))
    assert rules.choose(str(running), listed) == rules.choose(str(running), shuffled)


@given(st.lists(any_tag, min_size=5, unique=True))
def test_no_choice_ever_leads_back(listed):
    rules = TagRules(Limits("major", prerelease=True))
    for running in filter(parse_version, listed):
        for newer in rules.choose(running, listed).tags:
            assert running not in rules.choose(newer, listed).tags
            assert parse_version(newer).numbers >= parse_version(running).numbers


identifiers = st.lists(small.map(str) | markers | st.sampled_from(["x", "final"]), max_size=3)
strict = st.builds(
    "1.{}.0{}".format,
    st.sampled_from([9, 10]),
    st.just("") | st.builds(lambda first, rest: "-" + ".".join([first, *rest]), markers, identifiers),
)


@given(st.lists(strict, min_size=2, max_size=20))
def test_the_order_is_semvers_on_strict_semver(versions):
    ours = sorted(versions, key=lambda each: parse_version(each).rank)
    assert ours == sorted(versions, key=semver.Version.parse)


@given(
    st.sampled_from(["-{}", "-{}-trixie", "-acme-{}", "-acme{}"]),
    st.sets(st.integers(2, 30), min_size=2, max_size=4),
    st.sets(small, min_size=2),
)
def test_a_number_that_runs_in_parallel_lines_never_changes(suffix, runtimes, patches):
    listed = [f"1.0.{patch}{suffix.format(runtime)}" for patch in patches for runtime in runtimes]
    ours = suffix.format(min(runtimes))
    offer = TagRules(Limits("major")).choose(f"1.0.{min(patches)}{ours}", listed)
    assert offer.tags == tuple(f"1.0.{patch}{ours}" for patch in sorted(patches, reverse=True)[:-1])


@given(tags, tags)
def test_a_higher_release_is_taken_or_named(running, other):
    offer = TagRules(Limits(prerelease=True)).choose(str(running), [str(other)])
    if other.numbers[:2] > running.numbers[:2]:
        assert offer.tags or "is beyond allow" in offer.note or "set pattern" in offer.note
        assert str(other) in (*offer.tags, offer.note.split(" ")[0])
