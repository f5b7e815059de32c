"""The config schema of a policy's `maintenance`: triggers and freezes."""

from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, ClassVar, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from updater.config.values import (
    BearerTokenFile,
    Block,
    Duration,
    ExtraCaFile,
    OneOrMore,
    Period,
    Text,
    Url,
    ZeroOrMore,
    Zone,
    checked_by,
    matching,
    read_with,
)
from updater.kube.cluster import Cluster
from updater.maintenance.calendar import Span, wall_time_to_utc
from updater.maintenance.maintenance import Freeze, Maintenance
from updater.maintenance.schedule import ScheduleTrigger
from updater.maintenance.trigger import AlwaysTrigger, CriticalTrigger, Trigger, UnhealthyTrigger
from updater.maintenance.window import CronTrigger, Recurring, WindowTrigger, read_cron, read_days, read_time
from updater.model.time import YEARS


def _date_or_time(text: str) -> date:
    for kind in (date, datetime):
        try:
            moment = kind.fromisoformat(text.upper())
        except ValueError:
            continue
        if moment.year in YEARS:
            return moment
    raise ValueError(f"{text!r} is not a date or a time, such as 2026-12-20 or 2026-12-20T18:00")


_TIME = "^([01]?[0-9]|2[0-4])(:[0-5][0-9]){1,2}$"
TimeOfDay = Annotated[
    str, checked_by(read_time, type=["string", "integer"], pattern=_TIME, examples=["22:00"])
]
DateOrTime = Annotated[date, read_with(_date_or_time)]
ObjectName = Annotated[
    str, matching(r"([-.a-z0-9]|\{name\})+", "an object's name, in which {name} is the workload's")
]


class AnyTrigger(Block):
    on_error: Literal["closed", "open"] = "closed"
    """With open, a trigger that can't be evaluated counts as open. The default is closed."""


class Window(AnyTrigger):
    """Open from `start` to `end` on `days`, or for `duration` after each firing of `cron`."""

    days: OneOrMore[Annotated[str, checked_by(read_days)]] | None = None
    """Such as sat, mon-fri or Friday. The default is every day."""
    start: TimeOfDay | None = None
    """Such as 22:00."""
    end: TimeOfDay | None = None
    """Such as 05:00. A time before the start is on the next day."""
    cron: Annotated[str, checked_by(read_cron)] | None = None
    """When it opens, in cron's five fields."""
    duration: Period | None = None
    """How long it then stays open."""
    timezone: Zone = "UTC"

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.build()
        return self

    def build(self) -> Recurring:
        if self.cron and self.duration and not (self.days or self.start or self.end):
            return CronTrigger(self.cron, self.duration, timezone=self.timezone)
        if self.start and self.end and not (self.cron or self.duration):
            return WindowTrigger(self.start, self.end, days=self.days or "mon-sun", timezone=self.timezone)
        raise ValueError("give either start and end, with optional days, or cron and duration")


class Critical(AnyTrigger):
    """Open while `<url>/critical` returns yes or true, which also waives minAge."""

    url: Url
    """The release server."""
    token_file: BearerTokenFile = None
    ca_file: ExtraCaFile = None


class Unhealthy(AnyTrigger):
    """Open once a pod stays unready, or the workload stays without pods."""

    duration: Duration = Field(timedelta(minutes=5), alias="for")
    """For how long. The default is 5m."""


class Schedule(AnyTrigger):
    """Open in the windows that an object in the workload's namespace lists."""

    one_of: ClassVar = ("secret", "config_map")
    config_only: ClassVar = ("secret",)

    secret: ObjectName | None = None
    """The Secret that has them. {name} is the workload's."""
    config_map: ObjectName | None = None
    """The ConfigMap that has them. {name} is the workload's."""
    key: Text = "agent-maintenance-schedule"
    """The key in it. The default is agent-maintenance-schedule."""


class Always(AnyTrigger):
    """Always open."""


class TriggerChoice(AnyTrigger):
    """When maintenance is open."""

    one_of: ClassVar = ("window", "critical", "unhealthy", "schedule", "always")
    config_only: ClassVar = ("critical",)

    window: Window | None = None
    critical: Critical | None = None
    unhealthy: Unhealthy | None = None
    schedule: Schedule | None = None
    always: Always | None = None

    @model_validator(mode="after")
    def _on_error_agrees(self) -> Self:
        if len(self._on_error_given()) > 1:
            raise ValueError("onError is given both inside the trigger and beside it; remove one")
        return self

    def _on_error_given(self) -> set[str]:
        blocks = (self, *filter(None, (getattr(self, name) for name in self.one_of)))
        return {each.on_error for each in blocks if "on_error" in each.model_fields_set}

    @property
    def opens_on_error(self) -> bool:
        return "open" in self._on_error_given()

    def build(self, cluster: Cluster) -> Trigger:
        if self.window:
            return self.window.build()
        if critical := self.critical:
            return CriticalTrigger(critical.url, token_file=critical.token_file, ca=critical.ca_file)
        if self.unhealthy:
            return UnhealthyTrigger(cluster, self.unhealthy.duration)
        if schedule := self.schedule:
            return ScheduleTrigger(
                cluster, schedule.key, secret=schedule.secret, config_map=schedule.config_map
            )
        return AlwaysTrigger()


class FreezeBlock(Block):
    """A period in which maintenance is closed, even if a trigger is open."""

    start: DateOrTime = Field(alias="from")
    """Such as 2026-12-20 or 2026-12-20T18:00."""
    end: DateOrTime = Field(alias="to")
    """A date, which is included, or a time, which is not."""
    timezone: Zone = "UTC"
    reason: str = ""
    """It appears in the records."""
    allow_critical: bool = False
    """A critical trigger still opens maintenance."""

    @model_validator(mode="after")
    def _ends_after_start(self) -> Self:
        span = self.build().span
        if span.end <= span.start:
            raise ValueError("it ends before it starts; `to` must come after `from`")
        return self

    def build(self) -> Freeze:
        end = self.end if isinstance(self.end, datetime) else self.end + timedelta(days=1)
        return Freeze(Span(self._instant(self.start), self._instant(end)), self.reason, self.allow_critical)

    def _instant(self, moment: date) -> datetime:
        wall = moment if isinstance(moment, datetime) else datetime.combine(moment, time())
        return wall.astimezone(UTC) if wall.tzinfo else wall_time_to_utc(wall, ZoneInfo(self.timezone))


class MaintenanceBlock(Block):
    """When workloads may be changed. Any one trigger opens maintenance."""

    triggers: OneOrMore[TriggerChoice]
    """Maintenance is open while any of them is."""
    freezes: ZeroOrMore[FreezeBlock] = []
    """Maintenance is closed during each, whatever the triggers say."""

    def build(self, cluster: Cluster) -> Maintenance:
        built = [(each.build(cluster), each.opens_on_error) for each in self.triggers]
        return Maintenance(
            triggers=[trigger for trigger, _ in built],
            freezes=[each.build() for each in self.freezes],
            open_on_error=[trigger for trigger, opens in built if opens],
        )
