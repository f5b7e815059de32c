"""Summarises the policies for the heartbeat, with their windows and freezes of the coming days."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta

from updater.ledger.policy_summary import Period, PolicySummary, encode
from updater.maintenance.calendar import Span, joined
from updater.maintenance.maintenance import Maintenance, open_spans
from updater.maintenance.trigger import AlwaysTrigger
from updater.maintenance.window import Recurring
from updater.model.text import excerpt
from updater.model.time import system_clock
from updater.policy.policy import Policy

# Enough for today and the next seven days, also once the day has changed.
_DAYS_BEFORE, _DAYS_AFTER = 1, 9
_MAX_WINDOWS = 250
_MAX_FREEZES = 20
_MAX_UPCOMING = 3
_FIRST_GAP_MINUTES = 15


class PolicySummaries:
    """Computes the calendars once a day, and off the event loop, since a cron window may fire every minute."""

    def __init__(
        self, policies: Sequence[Policy], problems_of: Callable[[Policy], tuple[str, ...]] = lambda _: ()
    ) -> None:
        self._policies, self._problems_of = policies, problems_of
        self._day: date | None = None
        self._summaries: list[PolicySummary] = []
        self._text = ""

    async def text(self) -> str:
        now, before = system_clock(), list(self._summaries)
        if (today := now.date()) != self._day:
            self._summaries = await asyncio.to_thread(
                lambda: [summarise(each, today) for each in self._policies]
            )
            self._day = today
        for at, (policy, summary) in enumerate(zip(self._policies, self._summaries, strict=True)):
            if not summary.upcoming or summary.upcoming[0].end <= now:
                self._summaries[at] = summary.replace(upcoming=_upcoming(_calendar_of(policy), now))
            self._summaries[at] = self._summaries[at].replace(problems=self._problems_of(policy))
        if not self._text or self._summaries != before:
            self._text = encode(self._summaries)
        return self._text


def summarise(policy: Policy, today: date) -> PolicySummary:
    midnight, calendar = datetime.combine(today, time(), UTC), _calendar_of(policy)
    days = Span(midnight - timedelta(days=_DAYS_BEFORE), midnight + timedelta(days=_DAYS_AFTER))
    windows, gap = open_spans(calendar, days), 0
    while windows[_MAX_WINDOWS:]:
        gap = 2 * gap or _FIRST_GAP_MINUTES
        windows = joined(windows, timedelta(minutes=gap))
    freezes = sorted(
        (each for each in calendar.freezes if days.start < each.span.end), key=lambda each: each.span
    )
    others = () if policy.notify_only else policy.maintenance.triggers
    return PolicySummary(
        name=policy.name,
        after=next(iter(policy.rollout.after), ""),
        is_after_remote=policy.rollout.after_remote is not None,
        has_canary=policy.rollout.canary_replicas > 0,
        group_by=policy.group.label if policy.group else "",
        only_notifies=policy.notify_only,
        windows=tuple(Period(start=start, end=end) for start, end in windows),
        joined_gaps=gap,
        freezes=tuple(
            Period(start=each.span.start, end=each.span.end, reason=excerpt(each.reason))
            for each in freezes[:_MAX_FREEZES]
        ),
        known_until=days.end,
        other_triggers=tuple(dict.fromkeys(each.name for each in others if each not in calendar.triggers)),
    )


def _calendar_of(policy: Policy) -> Maintenance:
    """The part of its maintenance that is the same for every workload, and known ahead."""
    if policy.notify_only:
        return Maintenance(())
    triggers = [each for each in policy.maintenance.triggers if isinstance(each, Recurring | AlwaysTrigger)]
    return Maintenance(triggers, policy.maintenance.freezes)


def _upcoming(calendar: Maintenance, now: datetime) -> tuple[Period, ...]:
    spans: list[Span] = []
    while len(spans) < _MAX_UPCOMING and (start := calendar.next_fixed_window(now)):
        now = start + timedelta(hours=1)
        spans += open_spans(calendar, Span(start, now))
    return tuple(Period(start=start, end=end) for start, end in spans[:_MAX_UPCOMING])
