from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.maintenance.window import CronTrigger, WindowTrigger, read_cron, read_days
from updater.model.time import parse_instant

HOUR = timedelta(hours=1)
BERLIN, LOS_ANGELES = "Europe/Berlin", "America/Los_Angeles"


def spans(trigger, start, count=1):
    """In UTC."""
    found = islice(trigger.spans(parse_instant(f"{start}T00:00Z")), count)
    return [f"{each.start:%d %H:%M}-{each.end:%H:%M}" for each in found]


@pytest.mark.parametrize(
    ("now", "is_open"),
    [
        ("2025-01-11T00:49Z", True),  # Saturday
        ("2025-01-06T00:49Z", False),  # Monday
        ("2025-01-06T20:59:59Z", False),
        ("2025-01-06T21:00Z", True),
        ("2025-01-07T04:59:59Z", True),
        ("2025-01-07T05:00Z", False),
        ("2025-01-11T21:00Z", False),
    ],
)
async def test_a_window_belongs_to_the_day_it_starts_on_and_needs_no_memory(now, is_open):
    trigger = WindowTrigger("21:00", "05:00", days="mon-fri")
    assert await trigger.is_open(None, parse_instant(now)) is is_open


@pytest.mark.parametrize(
    ("start", "end", "zone", "day", "expected"),
    [
        ("02:00", "04:00", LOS_ANGELES, "2025-03-09", ["09 10:00-11:00", "10 09:00-11:00"]),
        ("02:30", "04:00", LOS_ANGELES, "2025-03-09", ["09 10:00-11:00"]),
        ("02:00", "02:30", LOS_ANGELES, "2025-03-09", ["10 09:00-09:30"]),
        ("22:00", "04:00", LOS_ANGELES, "2025-03-09", ["09 06:00-11:00"]),
        ("02:00", "04:00", BERLIN, "2023-10-29", ["29 00:00-03:00", "30 01:00-03:00"]),
        ("02:00", "02:30", BERLIN, "2023-10-29", ["29 00:00-00:30", "30 01:00-01:30"]),
        ("00:00", "02:00", "America/Santiago", "2024-09-08", ["08 04:00-05:00"]),
        ("02:00", "03:00", "Australia/Lord_Howe", "2024-10-05", ["05 15:30-16:00"]),
        ("00:00", "24:00", "Asia/Kolkata", "2025-01-06", ["05 18:30-18:30", "06 18:30-18:30"]),
        ("22:00", "00:00", "UTC", "2025-01-06", ["06 22:00-00:00"]),
    ],
)
def test_hours_go_by_the_wall_clock(start, end, zone, day, expected):
    assert spans(WindowTrigger(start, end, timezone=zone), day, len(expected)) == expected


@pytest.mark.parametrize(
    ("cron", "zone", "day", "expected"),
    [
        ("0 2 * * *", LOS_ANGELES, "2025-03-09", ["09 10:00-11:00", "10 09:00-10:00"]),
        ("0 0 * * *", LOS_ANGELES, "2025-03-09", ["09 08:00-09:00", "10 07:00-08:00"]),
        ("0 2 * * *", BERLIN, "2023-10-29", ["29 00:00-01:00", "30 01:00-02:00"]),
        ("0 2 * * 0", "UTC", "2025-01-06", ["12 02:00-03:00"]),
        ("0 2 * * 7", "UTC", "2025-01-06", ["12 02:00-03:00"]),
        ("0 2 * * 1", "UTC", "2025-01-06", ["06 02:00-03:00"]),
        ("0 2 * * SAT-SUN", "UTC", "2025-01-06", ["11 02:00-03:00", "12 02:00-03:00", "18 02:00-03:00"]),
        ("0 2 8 * 6", "UTC", "2025-01-06", ["08 02:00-03:00", "11 02:00-03:00"]),
        ("@weekly", "UTC", "2025-01-06", ["12 00:00-01:00"]),
    ],
)
def test_cron_is_crontabs_and_its_duration_is_real_time(cron, zone, day, expected):
    assert spans(CronTrigger(cron, HOUR, timezone=zone), day, len(expected)) == expected


@pytest.mark.parametrize("now", ["2023-10-29T01:00Z", "2023-10-29T01:30Z", "2023-10-29T04:10Z"])
async def test_a_restart_during_or_after_the_repeated_hour_does_not_open_it_again(now):
    trigger = CronTrigger("30 2 * * *", HOUR / 2, timezone=BERLIN)
    assert await trigger.next_opening(None, parse_instant(now)) == parse_instant("2023-10-30T01:30Z")


@given(st.lists(st.integers(0, 4 * 48), min_size=2))
async def test_an_answer_does_not_depend_on_what_was_asked_before(half_hours):
    def make():
        return WindowTrigger("22:00", "02:30", days="fri,sat", timezone=BERLIN)

    used = make()
    for now in (datetime(2023, 10, 27, tzinfo=UTC) + each * HOUR / 2 for each in half_hours):
        assert await used.next_opening(None, now) == await make().next_opening(None, now)


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("Fri", {4}),
        ("THURSDAY", {3}),
        ("tues", {1}),
        ("sat-sun", {5, 6}),
        ("fri - mon, wed", {4, 5, 6, 0, 2}),
    ],
)
def test_days_are_read_in_any_usual_spelling(text, days):
    assert read_days(text) == days


@pytest.mark.parametrize(
    "text", ["0 7-24 * * *", "0 2 * *", "0 0 2 * * 6", "0 0 30 2 *", "*/0 * * * *", "@reboot"]
)
def test_what_crontab_would_refuse_or_never_run_is_refused(text):
    with pytest.raises(ValueError, match=r"is not (a )?cron"):
        read_cron(text)


def test_an_empty_window_is_refused():
    with pytest.raises(ValueError, match="empty"):
        WindowTrigger("04:00", "4:00")
    with pytest.raises(ValueError, match="empty"):
        CronTrigger("@daily", timedelta())
