"""Combines a policy's triggers and freezes, and a person's request, into the state of its maintenance window."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import takewhile

from updater.maintenance.calendar import Span, joined, without
from updater.maintenance.schedule import ScheduleTrigger
from updater.maintenance.trigger import (
    AlwaysTrigger,
    CriticalTrigger,
    Predictable,
    Trigger,
    UnhealthyTrigger,
    is_predictable,
)
from updater.maintenance.window import Recurring
from updater.model.errors import CheckError
from updater.model.outcomes import NO_TRIGGER
from updater.model.request import Request
from updater.model.time import Clock, format_instant
from updater.model.workload import Workload

REQUESTED = "now"
AFTER_MIGRATION = "migration"

_REMOTE_TRIGGER_TTL = timedelta(seconds=2)


@dataclass(frozen=True, slots=True)
class Freeze:
    span: Span
    reason: str = ""
    allow_critical: bool = False


@dataclass(frozen=True, slots=True)
class WindowState:
    trigger: str | None
    """None when maintenance is closed."""
    reason: str = ""
    critical: bool = False
    assumed: bool = False
    """Open only through `onError: open`, or for the code that must follow a migration."""
    next_window: datetime | None = None
    requeue_at: datetime | None = None
    """The next time at which maintenance may open."""
    errors: tuple[str, ...] = ()

    @property
    def why_closed(self) -> str:
        return "; ".join([self.reason, *self.errors])


@dataclass(frozen=True, slots=True)
class Maintenance:
    triggers: Sequence[Trigger]
    freezes: Sequence[Freeze] = ()
    open_on_error: Sequence[Trigger] = ()
    problem: str = ""
    """Why its settings are unknown. Not even `updater now --force` opens it then."""
    _closed_for: list[Span] = field(default_factory=list, init=False, compare=False)
    """Until the next opening that was last found, since every workload asks for it."""

    @property
    def differs_by_workload(self) -> bool:
        """Whether two healthy workloads may get different windows."""
        return any(isinstance(each, ScheduleTrigger) for each in self.triggers)

    def seconds_open(self, window: WindowState, now: datetime, request: Request | None) -> float:
        """How long an open `window` may be relied on without evaluating it again."""
        ends = [each.span.start for each in self.freezes if each.span.start > now]
        if window.trigger == REQUESTED and request:
            ends.append(request.expires)
        elif window.trigger == Recurring.name:
            recurring = (each for each in self.triggers if isinstance(each, Recurring))
            ends.append(max((each.open_until(now) for each in recurring), default=now))
        elif window.trigger == ScheduleTrigger.name:
            return 0
        elif window.trigger != AlwaysTrigger.name:
            ends.append(now + _REMOTE_TRIGGER_TTL)
        return (min(ends) - now).total_seconds() if ends else math.inf

    def closes_at(self, window: WindowState, now: datetime) -> datetime | None:
        """The end of an open `window`, if the calendar has it."""
        ends = (each.open_until(now) for each in self.triggers if isinstance(each, Recurring))
        return (
            max(ends, default=None) if window.trigger == Recurring.name and not self._is_always_open else None
        )

    @property
    def _is_always_open(self) -> bool:
        return any(isinstance(each, AlwaysTrigger) for each in self.triggers)

    async def evaluate(
        self,
        workload: Workload,
        clock: Clock,
        request: Request | None = None,
        *,
        after_migration: bool = False,
    ) -> WindowState:
        """After a migration, only a freeze closes it."""
        if self.problem:
            return WindowState(None, self.problem)
        fired, failed = await self._evaluate_triggers(workload, clock)
        now = clock()
        errors = tuple(f"the {each.name} trigger can't be evaluated: {error}" for each, error in failed)
        critical = any(isinstance(each, CriticalTrigger) for each in fired)
        request = request if request and now < request.expires else None
        freezes = [each for each in self.freezes if each.span.covers(now)]
        freezes = [each for each in freezes if not (critical and each.allow_critical)]
        if request and (request.force or not freezes):
            return WindowState(REQUESTED, critical=critical, errors=errors)
        if freezes:
            freeze = max(freezes, key=lambda each: each.span.end)
            reason = f"a freeze is on until {format_instant(freeze.span.end)}"
            reason += f" ({freeze.reason})" if freeze.reason else ""
            return await self._closed(workload, now, reason, errors, critical=critical)
        if fired:
            trigger = CriticalTrigger.name if critical else fired[0].name
            return WindowState(trigger, critical=critical, errors=errors)
        if assumed := [each for each, _ in failed if each in self.open_on_error]:
            return WindowState(assumed[0].name, assumed=True, errors=errors)
        if after_migration:
            return WindowState(AFTER_MIGRATION, assumed=True, errors=errors)
        return await self._closed(workload, now, NO_TRIGGER, errors, critical=False)

    async def _evaluate_triggers(
        self, workload: Workload, clock: Clock
    ) -> tuple[list[Trigger], list[tuple[Trigger, CheckError]]]:
        fired, failed = [], []
        # Triggers that read the clock come last, so that a slow trigger can't make their result stale.
        ordered = sorted(self.triggers, key=lambda each: (is_predictable(each), isinstance(each, Recurring)))
        for trigger in ordered:
            try:
                if await trigger.is_open(workload, clock()):
                    fired.append(trigger)
            except CheckError as error:
                failed.append((trigger, error))
        return sorted(fired, key=self.triggers.index), failed

    async def _closed(
        self, workload: Workload, now: datetime, reason: str, errors: tuple[str, ...], *, critical: bool
    ) -> WindowState:
        next_window = await self.next_window(workload, now)
        moments = [each.span.end for each in self.freezes if each.span.covers(now)]
        for trigger in self.triggers:
            with contextlib.suppress(CheckError):
                if isinstance(trigger, UnhealthyTrigger):
                    moments += filter(None, [await trigger.fires_at(workload)])
        requeue_at = min((each for each in [*moments, next_window] if each and each > now), default=None)
        if next_window and next_window <= now:
            # The window opened while the triggers were being evaluated.
            requeue_at = now
        return WindowState(
            None, reason, critical, next_window=next_window, requeue_at=requeue_at, errors=errors
        )

    async def next_window(self, workload: Workload, start: datetime) -> datetime | None:
        """The first instant from `start` on at which a trigger is known to be open, and no freeze is on."""
        openings = [self.next_fixed_window(start)]
        for trigger in self.triggers:
            with contextlib.suppress(CheckError):
                if not isinstance(trigger, Recurring | AlwaysTrigger) and is_predictable(trigger):
                    openings.append(await self._first_unfrozen(trigger, workload, start))
        return min(filter(None, openings), default=None)

    def next_fixed_window(self, start: datetime) -> datetime | None:
        """The same by the calendar alone, which is one for all workloads."""
        if known := next((each for each in self._closed_for if each.covers(start)), None):
            return known.end
        opening = self._fixed_opening(start)
        while opening and (thaw := self._frozen_until(opening)):
            opening = self._fixed_opening(thaw)
        self._closed_for[:] = [Span(start, opening)] if opening else []
        return opening

    def _fixed_opening(self, start: datetime) -> datetime | None:
        spans = (each.next_span(start) for each in self.triggers if isinstance(each, Recurring))
        return (
            start
            if self._is_always_open
            else min((max(start, each.start) for each in spans if each), default=None)
        )

    def _frozen_until(self, moment: datetime) -> datetime | None:
        return max((each.span.end for each in self.freezes if each.span.covers(moment)), default=None)

    async def _first_unfrozen(
        self, trigger: Predictable, workload: Workload, start: datetime
    ) -> datetime | None:
        opening = await trigger.next_opening(workload, start)
        while opening and (thaw := self._frozen_until(opening)):
            opening = await trigger.next_opening(workload, thaw)
        return opening


def open_spans(maintenance: Maintenance, within: Span) -> list[Span]:
    """In order, with overlapping windows joined and the freezes taken out."""
    spans = [within for each in maintenance.triggers if isinstance(each, AlwaysTrigger)]
    for trigger in maintenance.triggers:
        if isinstance(trigger, Recurring):
            spans += takewhile(lambda span: span.start < within.end, trigger.spans(within.start))
    found = joined(Span(max(each.start, within.start), min(each.end, within.end)) for each in spans)
    for freeze in maintenance.freezes:
        found = without(found, freeze.span)
    return found
