"""Spans of time, and wall-clock times across daylight-saving changes."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple


class Span(NamedTuple):
    """Includes its start and excludes its end."""

    start: datetime
    end: datetime

    def covers(self, instant: datetime) -> bool:
        return self.start <= instant < self.end


def when_clocks_reach(wall: datetime, zone: tzinfo) -> datetime:
    """The first of a time that comes twice; for a time that is skipped, the moment of the jump."""
    while (instant := wall.replace(tzinfo=zone).astimezone(UTC)).astimezone(zone).replace(
        tzinfo=None
    ) != wall:
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return instant
