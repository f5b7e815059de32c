"""The config schema of one entry in `rollout.checks` or `rollout.before`."""

from datetime import timedelta
from typing import Annotated, ClassVar, Self, cast

from pydantic import AfterValidator, Field, FiniteFloat, ValidationInfo, field_validator, model_validator

from updater.checks.check import MetricCheck
from updater.checks.http import HttpCheck, check_url, render_url
from updater.checks.job import JobCheck, JobStep
from updater.checks.prometheus import Prometheus, check_template
from updater.checks.service import service_in
from updater.config.values import (
    BearerTokenFile,
    Block,
    ExtraCaFile,
    Period,
    Team,
    Text,
    Url,
    checked_by,
    matching,
)
from updater.model.measurement import NoData
from updater.net.cache import SingleFlightCache


def _can_be_sent(headers: dict[str, str]) -> dict[str, str]:
    """The error doesn't quote a value, which may be a secret."""
    for name, value in headers.items():
        is_name = name.replace("-", "").replace("_", "").isalnum()
        if not is_name or not (name + value.strip()).isprintable():
            raise ValueError("each needs a name such as X-Scope-OrgID, and a value on one line")
    return {name: value.strip() for name, value in headers.items()}


Headers = Annotated[
    dict[str, Text], AfterValidator(_can_be_sent), Field(description="More headers for the request.")
]
CronJobName = Annotated[
    str,
    matching(r"(?:[-.a-z0-9]|\{name\}){1,52}", "a name such as db-backup or {name}-backup"),
]
CheckName = Annotated[
    str, matching(r"[A-Za-z0-9][-. \w]{0,62}", "a name of up to 63 letters, digits, dots and dashes")
]


class PrometheusBlock(Block):
    """An instant query."""

    url: Url
    """The part before /api/v1/query."""
    query: Annotated[str, checked_by(check_template)]
    """{namespace} and {name} are the workload's, and {pods} matches its updated pods."""
    token_file: BearerTokenFile = None
    ca_file: ExtraCaFile = None
    headers: Headers = {}


class HttpBlock(Block):
    """A GET request. `{namespace}` and `{name}` are the workload's."""

    config_only: ClassVar = ("tokenFile", "caFile")

    url: Annotated[str, checked_by(check_url)]
    """Such as http://{name}.{namespace}:8080/ready. An UpdatePolicy can name only a Service of its namespace."""
    status: int = Field(200, ge=200, le=599)
    """Any other is a breach. The default is 200."""
    contains: Text | None = None
    """Text that the body must have."""
    headers: Headers = {}
    token_file: BearerTokenFile = None
    ca_file: ExtraCaFile = None

    @field_validator("url")
    @classmethod
    def _names_a_teams_own_service(cls, url: str, info: ValidationInfo) -> str:
        if isinstance(team := info.context, Team):
            service_in(render_url(url, team.namespace, "name"), team.namespace)
        return url


class JobBlock(Block):
    """A Job that is made from a CronJob in the workload's namespace. `{name}` is the workload's."""

    cron_job: CronJobName
    """The CronJob's name. It may be suspended."""
    timeout: Period | None = None
    """How long the Job may take. The default is its activeDeadlineSeconds, or 30m."""
    use_release: bool = False
    """The Job's containers that use a repository which is being updated get the new image."""
    optional: bool = False
    """A workload without that CronJob skips the step."""

    def build(self, name: str) -> JobStep:
        return JobStep(name, self.cron_job, self.timeout, self.use_release, self.optional)


class BeforeBlock(Block):
    """A Job that must succeed before the update is written, such as a backup or a migration."""

    name: CheckName
    """It appears in the records."""
    job: JobBlock


class CheckBlock(Block):
    """A metric, a request or a Job that must pass during the soak."""

    one_of: ClassVar = ("prometheus", "http", "job")
    config_only: ClassVar = ("prometheus", "min", "max")

    name: CheckName
    """It appears in the records."""
    prometheus: PrometheusBlock | None = None
    http: HttpBlock | None = None
    job: JobBlock | None = None
    min: FiniteFloat | None = None
    """A series below this is a breach."""
    max: FiniteFloat | None = None
    """A series above this is a breach."""
    every: Period = timedelta(seconds=30)
    """How often to ask. The default is 30s."""
    failures: int | None = Field(None, ge=1)
    """How many breaches in a row fail the rollout. The default is 2, and 1 for a Job."""
    no_data: NoData = "wait"
    """What a missing answer counts as. The default is wait."""

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        has_bounds = self.min is not None or self.max is not None
        if has_bounds != bool(self.prometheus):
            raise ValueError("min and max are for prometheus" if has_bounds else "give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so no value could pass")
        return self

    @property
    def max_breaches(self) -> int:
        """A Job retries by itself, as its `backoffLimit` says."""
        return self.failures or (1 if self.job else 2)

    def build(self, cache: SingleFlightCache) -> MetricCheck | HttpCheck | JobCheck:
        if server := self.prometheus:
            return MetricCheck(
                name=self.name,
                server=Prometheus(server.url, server.token_file, server.ca_file, server.headers),
                template=server.query.strip(),
                minimum=self.min,
                maximum=self.max,
                every=self.every,
                failures=self.max_breaches,
                no_data=self.no_data,
                cache=cache,
            )
        if self.job:
            return JobCheck(self.job.build(self.name), self.every, self.max_breaches, self.no_data)
        http = cast("HttpBlock", self.http)
        return HttpCheck(
            name=self.name,
            url=http.url,
            status=http.status,
            contains=http.contains,
            headers=http.headers,
            token_file=http.token_file,
            ca=http.ca_file,
            every=self.every,
            failures=self.max_breaches,
            no_data=self.no_data,
        )
