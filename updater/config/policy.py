"""One entry of `policies`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from updater.checks.job import JobCheck
from updater.config.checks import BeforeBlock, CheckBlock
from updater.config.git import WriteTo, WriteToGit
from updater.config.maintenance import MaintenanceBlock
from updater.config.sources import Source
from updater.config.values import (
    BearerTokenFile,
    Block,
    Duration,
    EntryName,
    ExtraCaFile,
    OneOrMore,
    Period,
    RepositoryName,
    Selector,
    Team,
    Text,
    Url,
    ZeroOrMore,
    matching,
    read_with,
)
from updater.config.verify import ValidatorChoice
from updater.kube.cluster import Cluster
from updater.kube.kinds import fixed_kind_named
from updater.maintenance.maintenance import Maintenance
from updater.model.kinds import RELEASE_KINDS
from updater.model.platform import Platform
from updater.net.cache import SingleFlightCache
from updater.policy.policy import GroupSettings, Policy, ReleaseSource, RolloutSettings
from updater.policy.remote_wave import RemoteWave
from updater.policy.selection import Globs, Selection
from updater.sources.registry_tags import RegistryGetter
from updater.trust.validator import Validator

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


def _glob(text: str) -> str:
    """No name holds a comma or a space, so such a glob would silently match, or exclude, nothing."""
    if len(words := text.replace(",", " ").split()) != 1 or words[0] != text:
        raise ValueError(f"{text!r} can match nothing; for several, write a list, such as [web, api]")
    return text


def _image_glob(text: str) -> str:
    last = _glob(text).rpartition("/")[2]
    # With no slash, `localhost:*` and `*:5000*` speak of a port.
    may_be_a_port = last == text and text.endswith("*")
    if "@" in text or (":" in last and not may_be_a_port):
        raise ValueError(
            f"{text!r} has a tag or a digest; images match the repository alone, and tags the tag"
        )
    return text


def _kind_name(word: str) -> str:
    """A custom kind is looked up once the whole config is read."""
    return kind.name if (kind := fixed_kind_named(word)) else word


Delegated = Literal["source", "maintenance", "rollout", "group", "minAge"]
KindName = Annotated[str, read_with(_kind_name)]
Platforms = OneOrMore[Annotated[Platform, read_with(Platform.parse)]]
Glob = Annotated[str, read_with(_glob, type=["string", "number"])]


class Select(Block):
    """Give at least one key, and all must match. In a glob, `*` crosses `/` and a leading `!` excludes."""

    config_only: ClassVar = ("namespaces", "managed")

    kinds: OneOrMore[KindName] = ["Deployment", "StatefulSet"]
    """Such as Deployment, DaemonSet, CronJob or a custom kind."""
    namespaces: OneOrMore[Glob] = []
    """Globs of namespaces. kube-system is selected only if it is named."""
    names: OneOrMore[Glob] = []
    """Globs of workloads' names."""
    labels: Selector | None = None
    """The workload's labels, as a map or as kubectl's selector, such as tier=web,env!=dev."""
    containers: OneOrMore[Glob] = []
    """Globs of containers' names. Init containers count."""
    images: OneOrMore[Annotated[str, read_with(_image_glob)]] = []
    """Globs of the repositories that containers run, as written or in full."""
    tags: OneOrMore[Glob] = []
    """Globs of the tags that containers run."""
    charts: OneOrMore[Glob] = []
    """Globs of charts' names. It selects Applications and HelmReleases, and no container."""
    managed: bool = False
    """Also patch workloads that a controller owns, or that Argo CD, Flux or Fleet deploys."""

    @model_validator(mode="after")
    def _selects_something(self, info: ValidationInfo) -> Self:
        if not self.model_fields_set - {"managed"}:
            namespaces = "" if isinstance(info.context, Team) else "namespaces, "
            raise ValueError(
                f"give at least one of kinds, {namespaces}names, labels, containers, images, tags or charts"
            )
        if self.charts and "kinds" not in self.model_fields_set:
            self.kinds[:] = RELEASE_KINDS
        if other := next((each for each in self.kinds if (each in RELEASE_KINDS) != bool(self.charts)), None):
            raise ValueError(
                f"with charts, the kinds are Application and HelmRelease, and not {other}"
                if self.charts
                else f'{other} needs `charts`, such as charts: ["*"]'
            )
        if path := next((each for each in self.charts if "/" in each), None):
            raise ValueError(
                f"charts takes a chart's name without its repository, so {path!r} selects nothing"
            )
        if self.charts and (self.containers or self.images or self.tags):
            raise ValueError(
                "charts selects no container; give containers, images or tags a policy of their own"
            )
        return self

    def build(self, watched: list[str]) -> Selection:
        return Selection(
            kinds=frozenset(self.kinds),
            namespaces=Globs(self.namespaces),
            names=Globs(self.names),
            labels=self.labels,
            containers=Globs(self.containers),
            images=Globs(self.images),
            tags=Globs(self.tags),
            charts=Globs(self.charts),
            managed=self.managed,
            watched=frozenset(watched),
        )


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


def check_for_charts(charts: Sequence[str], source: Source | None, rollout: RolloutBlock) -> None:
    """Raises ValueError for what only suits images."""
    unsuited = {
        "source.digest": source and source.digest,
        "scheme: newest": source and source.registry and source.registry.scheme == "newest",
        "rollout.canary": rollout.canary,
    }
    for key in (key for key, value in unsuited.items() if value):
        raise ValueError(f"{key} can't be used with select.charts")
    is_one_chart = len(charts) == 1 and not set("*?!") & set(charts[0])
    if source and not source.registry and not is_one_chart:
        raise ValueError(
            "a static or channel source names one chart's version; name that chart in select.charts"
        )


class PolicyBlock(Block):
    """The rules for some containers. The first policy that selects a container owns it."""

    name: EntryName
    """Unique. It appears in every record."""
    mode: Literal["update", "notify"] = "update"
    """notify changes nothing, and reports WouldUpdate."""
    select: Select
    delegate: ZeroOrMore[Delegated] = []
    """The keys that an UpdatePolicy may set for the workloads of its namespace."""
    source: Source
    base_image: RepositoryName | None = None
    """Where to take new versions from. The default is the running repository."""
    min_age: Duration = timedelta()
    """How long a digest waits after the updater first sees it."""
    platforms: Platforms = []
    """Replaces the top-level list."""
    maintenance: MaintenanceBlock | None = None
    """When updates may start. Required, except under `mode: notify`."""
    verify: OneOrMore[ValidatorChoice]
    """Validators, of which one must accept the image or chart."""
    verify_images: OneOrMore[ValidatorChoice] = []
    """Validators for the images in a chart. Required with `select.charts`."""
    group: GroupBlock | None = None
    write_to: WriteTo | None = None
    rollout: RolloutBlock = Field(default_factory=RolloutBlock)

    @field_validator("verify", "verify_images")
    @classmethod
    def _unsigned_stands_alone(cls, validators: list[ValidatorChoice]) -> list[ValidatorChoice]:
        if len(validators) > 1 and any(each.unsigned for each in validators):
            raise ValueError(
                "unsigned accepts every image, so the validators beside it would check nothing; remove one"
            )
        return validators

    @model_validator(mode="after")
    def _has_maintenance(self) -> Self:
        if self.mode == "update" and self.maintenance is None:
            raise ValueError(
                "maintenance is required; to update at any time, use `maintenance: {triggers: [always: {}]}`"
            )
        return self

    @model_validator(mode="after")
    def _suits_what_it_selects(self) -> Self:
        if not self.select.charts:
            if self.verify_images:
                raise ValueError("verifyImages is for the images in a chart, and needs select.charts")
            return self
        if not self.verify_images:
            raise ValueError(
                "verifyImages is required with select.charts; to accept any image, use `verifyImages: [unsigned: {}]`"
            )
        if self.base_image:
            raise ValueError("baseImage can't be used with select.charts")
        check_for_charts(self.select.charts, self.source, self.rollout)
        return self

    @property
    def needs_one_container(self) -> bool:
        is_for_one_image = self.base_image or self.source.channel or self.source.static
        return bool(is_for_one_image) and not (self.select.containers or self.select.images)

    @property
    def git(self) -> WriteToGit | None:
        return self.write_to.git if self.write_to else None

    def build(
        self,
        cluster: Cluster,
        cache: SingleFlightCache,
        watched: list[str],
        platforms: Sequence[Platform] = (),
        validators: Sequence[Validator] = (),
    ) -> Policy:
        validators = validators or [each.build() for each in self.verify]
        getter = self.source.build(cache)
        getter = getter.for_charts() if self.select.charts and isinstance(getter, RegistryGetter) else getter
        return Policy(
            name=self.name,
            notify_only=self.mode == "notify",
            selection=self.select.build(watched),
            source=ReleaseSource(
                getter, validators, self.base_image, [each.build() for each in self.verify_images]
            ),
            needs_one_container=self.needs_one_container,
            maintenance=self.maintenance.build(cluster) if self.maintenance else Maintenance(()),
            min_age=self.min_age,
            rollout=self.rollout.build(cache),
            platforms=tuple(self.platforms or platforms),
            group=self.group.build(self.name) if self.group else None,
            git=self.git.build() if self.git else None,
            delegates=bool(self.delegate),
        )
