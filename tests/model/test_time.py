from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.model.time import format_duration, format_instant, parse_duration, parse_instant


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("90s", 90),
        ("1h30m", 5400),
        ("1.5h", 5400),
        ("7d", 604800),
        ("500ms", 0.5),
        ("1m5ms", 60.005),
    ],
)
def test_durations_read_like_gos_plus_days(text, seconds):
    assert parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize("text", ["", "300", "-5m", "5M", "1w", "h", "5 minutes", "9" * 400 + "d"])
def test_other_text_is_not_a_duration(text):
    with pytest.raises(ValueError, match=r"is not a duration|is too long"):
        parse_duration(text)


@given(st.integers(0, 10**8))
def test_a_duration_reads_back_as_it_was_written(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


@pytest.mark.parametrize(
    "text", ["2027-01-02T22:00:00Z", "2027-01-02t22:00:00z", "2027-01-02 23:00:00.123456789+01:00"]
)
def test_instants_are_written_in_utc(text):
    assert format_instant(parse_instant(text)) == "2027-01-02T22:00:00Z"


@pytest.mark.parametrize("text", ["2027-01-02", "2027-01-02T22:00:00", "friday", "0001-01-01T00:00:00+01:00"])
def test_an_instant_needs_a_time_and_an_offset(text):
    with pytest.raises(ValueError, match="RFC 3339"):
        parse_instant(text)
