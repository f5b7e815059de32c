"""The config schema of a policy's `rollout` and `group`."""

from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from updater.checks.job import JobCheck
from updater.config.checks import BeforeBlock, CheckBlock
from updater.config.select import Glob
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
    matching,
    read_with,
)
from updater.net.cache import SingleFlightCache
from updater.policy.policy import GroupSettings, RolloutSettings
from updater.policy.remote_wave import RemoteWave
from updater.policy.selection import Globs

_MAX_JOBS = 10

_ROLLBACK = {"auto": "auto", "true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _rollback(text: str) -> object:
    if text.lower() not in _ROLLBACK:
        raise ValueError(f"{text!r} is not auto, true or false")
    return _ROLLBACK[text.lower()]


def _slots(text: str) -> int | None:
    if text == "unlimited":
        return None
    if not text.isdecimal() or not int(text):
        raise ValueError(f"{text!r} is neither a number from 1 up nor unlimited")
    return int(text)


class CanaryBlock(Block):
    """Updates a few pods first, and the rest once those are healthy."""

    replicas: int = Field(1, ge=1)
    """How many pods. The default is 1."""
    promote: Literal["auto", "manual"] = "auto"
    """With manual, the rest waits for `updater approve`. The default is auto."""


class AfterBlock(Block):
    """The earlier wave. With `url`, it is a policy of another install."""

    config_only: ClassVar = ("url", "tokenFile", "caFile")

    policy: Text
    """That policy's name, which may also stand in place of this block."""
    url: Url | None = None
    """The `server` of another install that has the policy."""
    token_file: BearerTokenFile = None
    ca_file: ExtraCaFile = None

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        if isinstance(data, list) and any(isinstance(each, dict) and "job" in each for each in data):
            raise ValueError("names a policy that goes first; a Job after the update belongs under `checks`")
        if not data or isinstance(data, list):
            raise ValueError("needs the name of the one policy that goes first; give it, or remove the key")
        return {"policy": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _login_needs_url(self) -> Self:
        if not self.url and (self.token_file or self.ca_file):
            raise ValueError("tokenFile and caFile are for the install at `url`")
        return self

    def remote_wave(self) -> RemoteWave | None:
        return RemoteWave(self.policy, self.url, self.token_file, self.ca_file) if self.url else None


class GroupBlock(Block):
    """The workloads of a namespace that have the same value for the label `by` move together."""

    by: Annotated[str, matching(r"([a-z0-9][-a-z0-9.]*/)?[A-Za-z0-9][-\w.]*", "a label's key")]
    """A label's key."""
    order: OneOrMore[Glob] = []
    """Globs of names. Each step starts when the one before it has rolled out."""

    def build(self, owner: str) -> GroupSettings:
        return GroupSettings(self.by, tuple(Globs([each]) for each in self.order), owner)


class RolloutBlock(Block):
    """How an update is followed, and how fast it spreads."""

    timeout: Period = timedelta(minutes=10)
    """How long a rollout may go without progress."""
    soak: Duration = timedelta(minutes=1)
    """How long the new pods must stay healthy."""
    rollback: Annotated[bool | Literal["auto"], read_with(_rollback, enum=["auto", True, False])] = "auto"
    """Whether a failed release goes back: true, false or auto. auto keeps one that may have changed data."""
    max_concurrent: Annotated[
        int | None, read_with(_slots, anyOf=[{"type": "integer", "minimum": 1}, {"const": "unlimited"}])
    ] = 10
    """How many rollouts may be in flight: a number, or unlimited."""
    canary: CanaryBlock | None = None
    approval: bool = False
    """Each update waits for `updater approve`."""
    after: AfterBlock | None = None
    """The name of a policy under which a release must pass first."""
    max_restarts: int = Field(default=3, ge=1)
    """How many restarts of a new container fail the release."""
    on_redeploy: Literal["hold", "reapply"] = "hold"
    """What follows when a deploy tool undoes an update."""
    before: ZeroOrMore[BeforeBlock] = []
    """Jobs that must succeed before the update is written, in order."""
    checks: ZeroOrMore[CheckBlock] = []
    """Queries, requests and Jobs that must pass during the soak."""

    @field_validator("before", "checks")
    @classmethod
    def _names_differ(cls, entries: list[BeforeBlock | CheckBlock]) -> list[BeforeBlock | CheckBlock]:
        names = [each.name for each in entries]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated[0]!r} is used twice; each name must differ")
        if sum(bool(each.job) for each in entries) > _MAX_JOBS:
            raise ValueError(f"has more than the limit of {_MAX_JOBS} Jobs")
        return entries

    @field_validator("before")
    @classmethod
    def _cron_jobs_differ(cls, steps: list[BeforeBlock]) -> list[BeforeBlock]:
        jobs = [(each.job.cron_job, each.job.use_release) for each in steps]
        if repeated := [each for each in jobs if jobs.count(each) > 1]:
            raise ValueError(f"names CronJob {repeated[0][0]!r} twice, and a Job runs once for an update")
        return steps

    @property
    def local_after(self) -> str | None:
        return self.after.policy if self.after and not self.after.url else None

    def build(self, cache: SingleFlightCache) -> RolloutSettings:
        checks = [each.build(cache) for each in self.checks]
        return RolloutSettings(
            timeout=self.timeout,
            soak=self.soak,
            rollback=self.rollback,
            max_concurrent=self.max_concurrent,
            canary_replicas=self.canary.replicas if self.canary else 0,
            manual_promotion=bool(self.canary and self.canary.promote == "manual"),
            approval=self.approval,
            after=tuple(filter(None, [self.local_after])),
            after_remote=self.after.remote_wave() if self.after else None,
            max_restarts=self.max_restarts,
            reapply_after_redeploy=self.on_redeploy == "reapply",
            before=[each.job.build(each.name) for each in self.before],
            checks=[each for each in checks if not isinstance(each, JobCheck)],
            job_checks=[each for each in checks if isinstance(each, JobCheck)],
        )
