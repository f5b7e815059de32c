"""Spans of time, and wall-clock times across daylight-saving changes."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple


class Span(NamedTuple):
    """A time interval that includes its start and excludes its end."""

    start: datetime
    end: datetime

    def covers(self, instant: datetime) -> bool:
        return self.start <= instant < self.end


def joined(spans: Iterable[Span], gap: timedelta = timedelta()) -> list[Span]:
    """In order, with those that overlap or are at most `gap` apart made one."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1].end + gap:
            found[-1] = Span(found[-1].start, max(end, found[-1].end))
        else:
            found.append(Span(start, end))
    return found


def without(spans: Iterable[Span], cut: Span) -> list[Span]:
    sides = ((Span(first, min(last, cut.start)), Span(max(first, cut.end), last)) for first, last in spans)
    return [side for pair in sides for side in pair if side.start < side.end]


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
