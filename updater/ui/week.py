"""Each policy's windows, freezes and pauses, as the page draws them. All times are in UTC, as in the records."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from typing import Literal, NamedTuple

from updater.ledger.controls import Controls
from updater.ledger.policy_summary import PolicySummary
from updater.maintenance.calendar import Span, without
from updater.model.time import format_instant

# Today, and the seven days after it.
_DAYS = 8

Kind = Literal["open", "frozen", "paused", "unknown"]


class Bar(NamedTuple):
    kind: Kind
    x: float
    """In percent of the week, like `width`."""
    width: float
    text: str


@dataclass(frozen=True, slots=True)
class Week:
    now: datetime
    controls: Controls

    @property
    def midnights(self) -> Sequence[datetime]:
        """The start of each day, and the end of the last."""
        today = datetime.combine(self.now.astimezone(UTC).date(), time(), UTC)
        return [today + timedelta(days=offset) for offset in range(_DAYS + 1)]

    def x(self, instant: datetime) -> float:
        return round(100 * min(max((instant - self.midnights[0]) / timedelta(days=_DAYS), 0), 1), 2)

    def bars(self, policy: PolicySummary) -> list[Bar]:
        start, *_, end = self.midnights
        windows = [Span(each.start, each.end) for each in policy.windows]
        found: list[tuple[Span, Kind, str]] = [
            (Span(each.start, each.end), "frozen", each.reason) for each in policy.freezes
        ]
        if not policy.only_notifies and (pause := self.controls.pause_of({policy.name}, self.now)):
            found.append((Span(pause.at, pause.until or end), "paused", pause.reason))
            windows = without(windows, found[-1][0])
        gaps = f"in short windows, at most {policy.joined_gaps} minutes apart" * bool(policy.joined_gaps)
        found += [(each, "open", gaps) for each in windows]
        found += [] if policy.only_notifies else [(Span(policy.known_until or start, end), "unknown", "")]
        return [
            self._bar(*each, end) for each in sorted(found) if each[0].start < end and each[0].end > start
        ]

    def next_window(self, policy: PolicySummary) -> str:
        if policy.only_notifies:
            return "Never updates, since it has mode: notify"
        pause = self.controls.pause_of({policy.name}, self.now)
        if pause and not pause.until:
            return "Paused until someone resumes it"
        start = pause.until if pause and pause.until else self.now
        exact = (*policy.upcoming, *(() if policy.joined_gaps else policy.windows))
        opening = min((max(each.start, start) for each in exact if each.end > start), default=None)
        joined = (
            max(each.start, start) for each in policy.windows if policy.joined_gaps and each.end > start
        )
        if opening is None and (soonest := min(joined, default=None)):
            after = f"Next window within {policy.joined_gaps} minutes of {format_instant(soonest)}"
        elif opening is None:
            after = (
                "No window is known" if policy.upcoming or not policy.other_triggers else "No fixed window"
            )
        else:
            after = "Open now" if opening == self.now else f"Next window at {format_instant(opening)}"
        return f"Paused until {format_instant(start)}. {after}" if pause else after

    def _bar(self, span: Span, kind: Kind, reason: str, last: datetime) -> Bar:
        """A freeze has its own dates. The others are known no further than the week."""
        start = span.start if kind == "frozen" else max(span.start, self.midnights[0])
        until = f"until {format_instant(span.end)}" if kind == "frozen" or span.end < last else "onwards"
        text = f"{kind} from {format_instant(start)} {until}" + f": {reason}" * bool(reason)
        # A window of minutes must still be seen.
        return Bar(kind, self.x(start), max(round(self.x(span.end) - self.x(start), 2), 0.15), text)
