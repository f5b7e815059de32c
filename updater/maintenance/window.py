"""The `window` trigger, by days and hours or by cron."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from updater.maintenance.calendar import Span, wall_time_to_utc
from updater.model.text import suggestion
from updater.model.workload import Workload

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY = timedelta(days=1)
_CRON_FIELDS = 5
_CLOCK_CHANGE = timedelta(hours=3)
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def read_days(text: str) -> set[int]:
    """`fri`, `Friday`, `sat-sun` or `mon,wed`. Monday is 0."""
    days: set[int] = set()
    for part in text.split(","):
        first, dash, last = part.partition("-")
        start, end = _read_day(first), _read_day(last if dash else first)
        days.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return days


def _read_day(text: str) -> int:
    word = text.strip().lower()
    for number, name in enumerate(_DAYS):
        if word.startswith(name[:3]) and name.startswith(word):
            return number
    hint = suggestion(word, [*_DAYS, *(name[:3] for name in _DAYS)]) or ", such as fri or sat-sun"
    raise ValueError(f"{text!r} is not a day of the week{hint}")


def read_time(text: str) -> timedelta:
    """Since midnight."""
    if found := re.fullmatch(r"([0-9]{1,2}):([0-5][0-9])(?::([0-5][0-9]))?", text):
        since_midnight = timedelta(hours=int(found[1]), minutes=int(found[2]), seconds=int(found[3] or 0))
        if since_midnight <= _DAY:
            return since_midnight
    raise ValueError(f"{text!r} is not a time of day from 00:00 to 24:00")


def read_cron(text: str) -> str:
    # Sunday is 0, so `sat-sun` would run backwards.
    expression = re.sub(r"(?i)(?<!sun)(?<!\b0)-sun\b", "-7", _NICKNAMES.get(text.strip().lower(), text))
    if len(expression.split()) != _CRON_FIELDS:
        raise ValueError(
            f"{text!r} is not cron's five fields (minute hour day month weekday) or such as @daily"
        )
    try:
        next(CronSim(expression, datetime(2000, 1, 1, tzinfo=UTC)))
    except (CronSimError, StopIteration) as error:
        ranges = "minutes are 0-59, hours 0-23, days 1-31, months 1-12 and weekdays 0-7"
        problem = str(error).lower() or "it never fires"
        raise ValueError(f"{text!r} is not a cron expression: {problem}; {ranges}") from None
    return expression


class Recurring(ABC):
    name = "window"

    def __init__(self, timezone: str) -> None:
        self.zone = ZoneInfo(timezone)
        self._known: tuple[datetime, Span] | None = None

    @abstractmethod
    def spans(self, start: datetime) -> Iterator[Span]:
        """In order, from the first that ends after `start`."""

    async def is_open(self, workload: Workload, now: datetime) -> bool:
        return await self.next_opening(workload, now) == now

    async def next_opening(self, workload: Workload, start: datetime) -> datetime | None:  # noqa: ARG002 - the protocol's
        span = self.next_span(start)
        return max(start, span.start) if span else None

    def open_until(self, now: datetime) -> datetime:
        """The end of the window that is open, or `now` if none is."""
        span = self.next_span(now)
        return span.end if span and span.covers(now) else now

    def next_span(self, start: datetime) -> Span | None:
        # Thousands of workloads ask about the same span.
        if not self._known or not self._known[0] <= start < self._known[1].end:
            span = next(self.spans(start), None)
            self._known = (start, span) if span else None
        return self._known[1] if self._known else None


class WindowTrigger(Recurring):
    """From `start` to `end` on the wall clock. It belongs to the day on which it starts."""

    def __init__(self, start: str, end: str, *, days: Iterable[str] = _DAYS, timezone: str = "UTC") -> None:
        super().__init__(timezone)
        self._days = {day for text in ([days] if isinstance(days, str) else days) for day in read_days(text)}
        self._start, self._end = read_time(start), read_time(end)
        if self._start == _DAY:
            raise ValueError("a window can't start at 24:00; use 00:00 and the next day")
        if self._start == self._end or not self._days:
            raise ValueError("the window is empty; for a whole day, use 00:00 to 24:00")
        if self._end < self._start:
            self._end += _DAY

    def spans(self, start: datetime) -> Iterator[Span]:
        today = datetime.combine(start.astimezone(self.zone).date(), time())
        for midnight in (today + offset * _DAY for offset in count(-1)):
            if midnight.weekday() in self._days:
                span = Span(*(wall_time_to_utc(midnight + at, self.zone) for at in (self._start, self._end)))
                if span.end > max(start, span.start):
                    yield span


class CronTrigger(Recurring):
    """For `duration` of real time after each firing. Days of the week are crontab's: 0 and 7 are Sunday."""

    def __init__(self, cron: str, duration: timedelta, *, timezone: str = "UTC") -> None:
        super().__init__(timezone)
        self._cron, self._duration = read_cron(cron), duration
        if duration <= timedelta():
            raise ValueError("the window is empty; give a duration above zero")

    def spans(self, start: datetime) -> Iterator[Span]:
        # From a little earlier, since a start inside a repeated hour would make its firing come twice.
        start = start.astimezone(UTC)
        offsets = {(start + each * _CLOCK_CHANGE).astimezone(self.zone).utcoffset() for each in (-2, 1)}
        before = start - _CLOCK_CHANGE * (len(offsets) > 1)
        # Of the firings before that, the last one's window lasts longest, so the others add nothing.
        last = next(CronSim(self._cron, before.astimezone(self.zone), reverse=True), before).astimezone(UTC)
        earliest = max(before - self._duration, last - _CLOCK_CHANGE)
        for firing in CronSim(self._cron, earliest.astimezone(self.zone)):
            opens = firing.astimezone(UTC)
            if opens + self._duration > start:
                yield Span(opens, opens + self._duration)
