"""Spans of time, and wall-clock times across daylight-saving changes."""

from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple


class Span(NamedTuple):
    """A time interval that includes its start and excludes its end."""

    start: datetime
    end: datetime

    def covers(self, instant: datetime) -> bool:
        return self.start <= instant < self.end


def wall_time_to_utc(wall: datetime, zone: tzinfo) -> datetime:
    """Converts a wall-clock time to UTC.

    Across a daylight-saving change, a repeated time gives its first occurrence and a skipped time the change
    itself.
    """
    while True:
        instant = wall.replace(tzinfo=zone).astimezone(UTC)
        if instant.astimezone(zone).replace(tzinfo=None) == wall:
            return instant
        wall = wall.replace(second=0) + timedelta(minutes=1)
