"""Summarises the policies for the heartbeat, with their windows and freezes of the coming days."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from updater.ledger.policy_summary import Period, PolicySummary, encode
from updater.maintenance.calendar import Span
from updater.maintenance.maintenance import open_spans
from updater.maintenance.trigger import AlwaysTrigger
from updater.maintenance.window import Recurring
from updater.model.text import excerpt
from updater.model.time import system_clock
from updater.policy.policy import Policy

# Enough for a week from today in any time zone.
_DAYS_BEFORE, _DAYS_AFTER = 1, 9
_MAX_WINDOWS = 250


class PolicySummaries:
    """Computes the text once a day, and off the event loop, since a cron window may fire every minute."""

    def __init__(self, policies: Sequence[Policy]) -> None:
        self._policies = policies
        self._day: date | None = None
        self._text = ""

    async def text(self) -> str:
        if (today := system_clock().date()) != self._day:
            self._text = await asyncio.to_thread(
                lambda: encode([summarise(each, today) for each in self._policies])
            )
            self._day = today
        return self._text


def summarise(policy: Policy, today: date) -> PolicySummary:
    midnight, maintenance = datetime.combine(today, time(), UTC), policy.maintenance
    days = Span(midnight - timedelta(days=_DAYS_BEFORE), midnight + timedelta(days=_DAYS_AFTER))
    windows = open_spans(maintenance, days)
    others = (each for each in maintenance.triggers if not isinstance(each, Recurring | AlwaysTrigger))
    return PolicySummary(
        name=policy.name,
        after=policy.rollout.after or "",
        is_after_remote=policy.rollout.after_remote is not None,
        has_canary=policy.rollout.canary_replicas > 0,
        group_by=policy.group.label if policy.group else "",
        windows=tuple(Period(start=start, end=end) for start, end in windows[:_MAX_WINDOWS]),
        freezes=tuple(
            Period(start=each.span.start, end=each.span.end, reason=excerpt(each.reason))
            for each in maintenance.freezes
            if each.span.start < days.end and days.start < each.span.end
        ),
        known_until=windows[_MAX_WINDOWS].start if windows[_MAX_WINDOWS:] else days.end,
        other_triggers=tuple(dict.fromkeys(each.name for each in others)),
    )
