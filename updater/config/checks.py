"""The config schema of one entry in `rollout.checks`."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, FiniteFloat, field_validator, model_validator

from updater.checks.check import MetricCheck
from updater.checks.prometheus import Prometheus, check_template
from updater.config.values import Block, CaFile, Period, Text, TokenFile, Url, checked_by, matching
from updater.net.cache import SingleFlightCache

CheckName = Annotated[
    str, matching(r"[A-Za-z0-9][-. \w]{0,62}", "a name of up to 63 letters, digits, dots and dashes")
]


class PrometheusBlock(Block):
    """An instant query. `{namespace}` and `{name}` are the workload's, and `{pods}` matches its updated pods."""

    url: Url
    query: Annotated[str, checked_by(check_template)]
    token_file: TokenFile | None = None
    ca_file: CaFile | None = None
    headers: dict[str, Text] = {}

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        """The error doesn't quote a value, which may be a secret."""
        for name, value in headers.items():
            is_name = name.replace("-", "").replace("_", "").isalnum()
            if not is_name or not (name + value.strip()).isprintable():
                raise ValueError("each needs a name such as X-Scope-OrgID, and a value on one line")
        return {name: value.strip() for name, value in headers.items()}


class CheckBlock(Block):
    """A metric that must stay within bounds during the soak."""

    name: CheckName
    prometheus: PrometheusBlock
    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    every: Period = timedelta(seconds=30)
    failures: int = Field(2, ge=1)
    no_data: Literal["wait", "pass", "fail"] = "wait"

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no value could pass")
        return self

    def build(self, cache: SingleFlightCache) -> MetricCheck:
        server = self.prometheus
        return MetricCheck(
            name=self.name,
            server=Prometheus(server.url, server.token_file, server.ca_file, server.headers),
            template=server.query.strip(),
            minimum=self.min,
            maximum=self.max,
            every=self.every,
            failures=self.failures,
            no_data=self.no_data,
            cache=cache,
        )
