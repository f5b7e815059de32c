"""The `schedule` trigger: windows that something else writes into a Secret or a ConfigMap."""

import json
from datetime import datetime

from updater.kube.cluster import Cluster
from updater.maintenance.calendar import Span
from updater.model.errors import CheckError
from updater.model.time import parse_instant
from updater.model.workload import Workload


class ScheduleTrigger:
    """Reads windows from a Secret or ConfigMap. `{name}` in its name is replaced by the workload's name."""

    name = "schedule"

    def __init__(
        self, cluster: Cluster, key: str, *, secret: str | None = None, config_map: str | None = None
    ) -> None:
        if bool(secret) == bool(config_map):
            raise ValueError("give either secret or configMap")
        self._cluster = cluster
        self._key = key
        self._object = secret or config_map or ""
        self._in_secret = bool(secret)

    async def is_open(self, workload: Workload, now: datetime) -> bool:
        opening = await self.next_opening(workload, now)
        if opening is None:
            raise CheckError(f"{self._location(workload)} has no window that is still to come")
        return opening == now

    async def next_opening(self, workload: Workload, start: datetime) -> datetime | None:
        spans = await self._spans(workload)
        return min((max(start, span.start) for span in spans if span.end > start), default=None)

    async def _spans(self, workload: Workload) -> list[Span]:
        name = self._object.replace("{name}", workload.name)
        content = await self._cluster.value(workload.namespace, name, self._key, secret=self._in_secret)
        if content is None:
            raise CheckError(f"{self._location(workload)} doesn't exist")
        try:
            windows = json.loads(content)["windows"]
            spans = [Span(parse_instant(each["start"]), parse_instant(each["stop"])) for each in windows]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            # The content is not quoted, since it may come from a Secret.
            form = '{"windows": [{"start": RFC3339, "stop": RFC3339}]}'
            raise CheckError(f"{self._location(workload)} is not of the form {form}") from None
        if any(span.end <= span.start for span in spans):
            raise CheckError(f"{self._location(workload)} has a window that stops before it starts")
        return spans

    def _location(self, workload: Workload) -> str:
        kind = "Secret" if self._in_secret else "ConfigMap"
        name = self._object.replace("{name}", workload.name)
        return f"key {self._key} of {kind} {workload.namespace}/{name}"
