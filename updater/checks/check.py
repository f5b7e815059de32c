"""A `prometheus` entry of `rollout.checks`, and the check that stands in for entries that can't be read."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from updater.checks.prometheus import InconclusiveError, Prometheus, RejectedError, Sample, render_query
from updater.model.errors import CheckError
from updater.model.measurement import NO_DATA_COUNTS_AS, Measurement, NoData, Result
from updater.model.text import excerpt
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache

_ANSWER_SECONDS = 60
_INFINITIES = {math.inf: "+Inf", -math.inf: "-Inf"}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class MetricCheck:
    name: str
    server: Prometheus
    template: str
    minimum: float | None
    maximum: float | None
    every: timedelta
    failures: int
    no_data: NoData
    cache: SingleFlightCache
    _answers: SingleFlightCache = field(
        default_factory=lambda: SingleFlightCache(_ANSWER_SECONDS), init=False
    )
    """Apart from `cache`, which each poll empties: a slow query's answer must last until its caller is back."""

    async def why_rejected(self, workload: Workload) -> str:
        """Tries the query before an update, once a poll. An outage is no rejection."""
        try:
            query = render_query(self.template, workload.namespace, workload.name, [workload.name])
        except ValueError as error:
            return f"check {self.name} can't be used: {error}"

        async def attempt() -> str:
            try:
                await self.server.query(query)
            except CheckError as error:
                if isinstance(error, RejectedError):
                    return f"check {self.name} can't be used: {error}; the query was {query}"
            return ""

        return await self.cache.get((self, query), attempt)

    async def measure(self, workload: Workload, pods: Sequence[str], query_id: Hashable) -> Measurement:
        """A caller that stops waiting gets the result when it asks again with the same `query_id`."""
        query = render_query(self.template, workload.namespace, workload.name, pods)
        if not pods and "{pods}" in self.template:
            # An empty pattern would match every series without that label.
            return self._result(NO_DATA_COUNTS_AS[self.no_data], "no pod runs the release", self.template)
        return await self._answers.get((workload.uid, query_id), lambda: self._measure(query))

    async def _measure(self, query: str) -> Measurement:
        try:
            samples = await self.server.query(query)
        except CheckError as error:
            # A broken query or a partial answer says nothing of the release, whatever `noData` is.
            result = "no data" if isinstance(error, InconclusiveError) else NO_DATA_COUNTS_AS[self.no_data]
            return self._result(result, str(error), query)._replace(is_outage=True)
        if breach := next(filter(None, map(self._breach, samples)), ""):
            return self._result("breach", breach, query)
        if not samples or any(math.isnan(each.value) for each in samples):
            why = "the value is NaN" if samples else "the query gave no series"
            return self._result(NO_DATA_COUNTS_AS[self.no_data], why, query)
        return self._result("pass", "every series is within bounds", query)

    def _result(self, result: Result, detail: str, query: str) -> Measurement:
        return Measurement(result, f"{detail}; the query was {query}", self.failures)

    def _breach(self, sample: Sample) -> str:
        if self.maximum is not None and sample.value > self.maximum:
            bound = f"above max {self.maximum:.15g}"
        elif self.minimum is not None and sample.value < self.minimum:
            bound = f"below min {self.minimum:.15g}"
        else:
            return ""
        value = _INFINITIES.get(sample.value, f"{sample.value:.15g}")
        labels = excerpt(", ".join(f'{name}="{each}"' for name, each in sample.labels.items()))
        return f"the value {value} is {bound}" + (f" for {{{labels}}}" if labels else "")


@dataclass(frozen=True, slots=True)
class UnknownCheck:
    """It never has data, so no release passes without the checks that a team asked for."""

    why: str
    name = "of the UpdatePolicy"
    every = timedelta(seconds=30)

    async def why_rejected(self, _workload: Workload) -> str:
        return self.why

    async def measure(self, _workload: Workload, _request_id: Hashable) -> Measurement:
        return Measurement("no data", self.why, 1, is_outage=True)
