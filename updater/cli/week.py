"""Draws a policy's maintenance windows for the next week: a row per day, a cell per half hour."""

import asyncio
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from rich.text import Text

from updater.cli.summary import INDENT, labelled
from updater.maintenance.calendar import Span, wall_time_to_utc
from updater.maintenance.maintenance import Maintenance, open_spans
from updater.maintenance.window import Recurring
from updater.model.workload import Workload

_CELL = timedelta(minutes=30)
_CELLS = 48
_DAYS = 8
_MAX_LISTED = 3
_ANY_WORKLOAD = Workload("Deployment", "default", "any")
_OPEN, _FROZEN, _CLOSED = Text("#", style="green"), Text("x", style="blue"), Text(".", style="dim")


def week(maintenance: Maintenance, now: datetime, width: int) -> Iterator[Text]:
    windows = [each for each in maintenance.triggers if isinstance(each, Recurring)]
    zone: tzinfo = windows[0].zone if windows else UTC
    for freeze in maintenance.freezes:
        start, end = (f"{each.astimezone(zone):%Y-%m-%d %H:%M}" for each in freeze.span)
        notes = [
            f"{start} until {end} {zone}",
            freeze.reason,
            "critical updates pass" * freeze.allow_critical,
            "over" * (freeze.span.end <= now),
        ]
        yield labelled("frozen", "; ".join(filter(None, notes)), width)
    if windows and (opening := asyncio.run(maintenance.next_window(_ANY_WORKLOAD, now))):
        when = "open now" if opening == now else f"{opening.astimezone(zone):%a %Y-%m-%d %H:%M} {zone}"
        yield labelled("next", when, width)
    if not windows and not any(each.span.end > now for each in maintenance.freezes):
        return
    yield Text()
    yield Text(" " * INDENT + "".join(f"{hour:<6}" for hour in range(0, 24, 3)).rstrip(), style="dim")
    today = now.astimezone(zone).date()
    for offset in range(_DAYS):
        yield _day(maintenance, today + timedelta(days=offset), zone, width)
    yield Text.assemble(" " * INDENT, _OPEN, " open  ", _FROZEN, " frozen  ", _CLOSED, f" closed  ({zone})")


def _day(maintenance: Maintenance, day: date, zone: tzinfo, width: int) -> Text:
    midnight = datetime.combine(day, time())
    edges = [wall_time_to_utc(midnight + _CELL * cell, zone) for cell in range(_CELLS + 1)]
    frozen = [each.span for each in maintenance.freezes]
    opened = open_spans(maintenance, Span(edges[0], edges[-1]))
    row = Text(f"{day:%a %d %b}".ljust(INDENT))
    for cell in map(Span, edges, edges[1:]):
        row += _OPEN if _overlaps(opened, cell) else _FROZEN if _overlaps(frozen, cell) else _CLOSED
    hours = [
        f"  {start.astimezone(zone):%H:%M}-"
        + ("24:00" if end == edges[-1] else f"{end.astimezone(zone):%H:%M}")
        for start, end in opened
    ]
    listed = max(0, min(_MAX_LISTED, (width - len(row) - len(" +99")) // len("  00:00-00:00")))
    return row + "".join(hours[:listed]) + (f" +{len(hours) - listed}" if 0 < listed < len(hours) else "")


def _overlaps(spans: list[Span], cell: Span) -> bool:
    return any(each.start < cell.end and cell.start < each.end for each in spans)
