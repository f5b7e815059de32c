import pytest
import semver
from hypothesis import given
from hypothesis import strategies as st

from updater import RegistryGetter
from updater.model.patterns import Pattern
from updater.model.ranges import Range
from updater.sources.limits import Limits
from updater.sources.semver_rules import SemverRules


@pytest.mark.parametrize(
    ("running", "tags", "limits", "chosen", "note"),
    [
        ("1.2.3", "1.2.4 1.3 1.04.0 1.5.0.1 app-1.6.0", Limits(), "1.2.4", ""),
        ("1.2.3", "v1.2.3 v1.2.4", Limits(), "v1.2.4", ""),
        ("1.2.3", "v1.2.4 1.2.4", Limits(), "1.2.4", ""),
        ("v1.2.3", "v1.2.4 1.2.4", Limits(), "v1.2.4", ""),
        ("1.2.3", "2021.12.16", Limits("major"), "2021.12.16", ""),
        ("1.2.3", "1.2.4 1.3.0", Limits("patch"), "1.2.4", "1.3.0 is beyond allow: patch"),
        ("1.2.3", "1.3.0", Limits(range=Range.parse("<1.3")), None, "1.3.0 is outside the range <1.3"),
        ("1.2.3", "1.3.0-alpine", Limits(), None, "1.3.0-alpine is a pre-release"),
        ("1.3.0-rc10", "1.3.0-rc9", Limits(prerelease=True), "1.3.0-rc9", ""),
        ("1.2.3", "1.2 1.3 latest", Limits(), None, "1.3 is not a semantic version"),
    ],
)
def test_only_semantic_versions_count(running, tags, limits, chosen, note):
    offer = SemverRules(limits).choose(running, tags.split())
    assert (next(iter(offer.tags), None), offer.note) == (chosen, note)


def test_a_pattern_filters_and_its_groups_do_not_order():
    rules = SemverRules(Limits(), Pattern(r"1\.[24]\.(\d+)"))
    assert rules.choose("1.1.0", ["1.2.9", "1.4.0", "1.5.0"]).tags == ("1.4.0", "1.2.9")


def test_an_unknown_scheme_is_refused():
    with pytest.raises(ValueError, match="auto, semver or newest"):
        RegistryGetter(scheme="calver")


versions = st.from_regex(r"[12]\.(9|10)\.0(-(rc|RC|a-b|rc9|rc10|2|10)(\.(2|10|x))?)?", fullmatch=True)


@given(versions, st.lists(versions, unique=True))
def test_the_order_is_the_librarys(running, listed):
    newer = [each for each in listed if semver.Version.parse(each) > semver.Version.parse(running)]
    offer = SemverRules(Limits("major", prerelease=True)).choose(running, listed)
    assert list(offer.tags) == sorted(newer, key=semver.Version.parse, reverse=True)
