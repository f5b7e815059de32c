import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.model.ranges import Range


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        (">=1.4 <2", "1.4.0 1.99.0 1.4", "1.3.9 2.0.0 2"),
        (">= 1.4, < 2", "1.4.0", "2.0.0"),
        (">=v1.4.2,<1.5,!=1.4.3", "1.4.2 1.4.4", "1.4.3 1.4.1 1.4"),
        ("^1.4", "1.4.0 1.10.0", "1.3.9 2.0.0"),
        ("^0.4.2", "0.4.2 0.4.9", "0.4.1 0.5.0"),
        ("^0.0.3", "0.0.3", "0.0.4"),
        ("^0", "0.9.0", "1.0.0"),
        ("~1.4", "1.4.0 1.4.9", "1.5.0"),
        ("~1.4.2", "1.4.2 1.4.9", "1.4.1 1.5.0"),
        ("~1", "1.9.0", "2.0.0"),
        ("1.x || 2.1.x", "1.0.0 2.1.7", "2.0.0 2.2.0"),
        ("1.4.*", "1.4.7", "1.40.0"),
        ("1.10", "1.10.3", "1.1.0"),
        ("=1.4.2", "1.4.2", "1.4.3"),
        ("<=1.4", "1.4.9", "1.5.0"),
        (">1.4", "1.5.0", "1.4.9"),
        ("1.2 - 1.4", "1.2.0 1.4.9", "1.1.9 1.5.0"),
        (">=1.0.0-0", "1.0.0", "0.9.0"),
        (">=22.04", "22.4 24.4", "20.4"),
        ("*", "0.0.1 9", ""),
    ],
)
def test_a_range_means_what_it_means_to_npm(text, inside, outside):
    contains = Range.parse(text).contains
    held = [each for each in f"{inside} {outside}".split() if contains(tuple(map(int, each.split("."))))]
    assert held == inside.split()


@pytest.mark.parametrize(
    "text", ["", "latest", ">=", "=>1.4", "1.x ||", "1.x | 2.x", ">=1.4 and <2", "1.x.3", "1..4"]
)
def test_a_range_that_cannot_be_read_is_refused(text):
    with pytest.raises(ValueError, match="is not a version range"):
        Range.parse(text)


def test_a_huge_range_is_refused():
    with pytest.raises(ValueError, match="longer than the limit of 1,000"):
        Range.parse("1." * 600 + "1")


versions = st.tuples(*[st.sampled_from([0, 1, 9, 10])] * 3)


@given(versions, versions, versions)
def test_a_range_holds_the_versions_between_its_bounds(low, high, version):
    start, end = (".".join(map(str, each)) for each in (low, high))
    assert Range.parse(f"{start} - {end}").contains(version) == (low <= version <= high)
    assert Range.parse(f">{start}, <{end}").contains(version) == (low < version < high)
    assert Range.parse(f"<{start} || >={end}").contains(version) == (not low <= version < high)
    assert Range.parse(f"~{start}").contains(version) == (low <= version < (low[0], low[1] + 1, 0))
