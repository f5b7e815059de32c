"""The clock, and parsing and formatting of durations and timestamps."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

Clock = Callable[[], datetime]

YEARS = range(1970, 9000)
"""The accepted years: far enough from datetime's limits that no window or minAge can overflow."""

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_TERM = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ms|us|µs|ns|d|h|m|s)"
DURATION = f"^(0|({_TERM})+)$"
_MAX_DURATION = timedelta(days=3650)


def system_clock() -> datetime:
    return datetime.now(UTC)


def parse_duration(text: str) -> timedelta:
    """Reads Go's durations, plus days."""
    if text == "0":
        return timedelta()
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 90s, 1h30m or 7d")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_TERM, text))
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"{text!r} is too long; the most is {format_duration(_MAX_DURATION)}")
    return timedelta(seconds=seconds)


def format_duration(duration: timedelta) -> str:
    rest, text = duration.total_seconds(), ""
    for unit in "dhm":
        count, rest = divmod(rest, _SECONDS[unit])
        text += f"{count:.0f}{unit}" if count else ""
    return f"{text}{rest:g}s" if rest or not text else text


def parse_instant(text: str) -> datetime:
    try:
        instant = datetime.fromisoformat(text.upper())
        if instant.tzinfo is not None:
            return instant.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise ValueError(f"{text!r} is not an RFC 3339 time, such as 2027-01-02T22:00:00Z")


def format_instant(instant: datetime) -> str:
    return instant.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def next_multiple(now: datetime, step: timedelta) -> datetime:
    """For a recurring timer. If each reconcile counted from its own time, their timers would pile up."""
    return now + step - timedelta(seconds=now.timestamp() % step.total_seconds())
