"""One entry of `policies`."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from updater.config.git import WriteTo, WriteToGit
from updater.config.maintenance import MaintenanceBlock
from updater.config.rollout import GroupBlock, RolloutBlock
from updater.config.select import Select
from updater.config.sources import Source
from updater.config.values import (
    Block,
    Duration,
    EntryName,
    OneOrMore,
    RepositoryName,
    ZeroOrMore,
    read_with,
)
from updater.config.verify import ValidatorChoice
from updater.kube.cluster import Cluster
from updater.maintenance.maintenance import Maintenance
from updater.model.platform import Platform
from updater.net.cache import SingleFlightCache
from updater.policy.policy import Policy, ReleaseSource
from updater.trust.validator import Validator

Delegated = Literal["source", "maintenance", "rollout", "group", "minAge"]
Platforms = OneOrMore[Annotated[Platform, read_with(Platform.parse)]]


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
        getter = self.source.build(cache, for_charts=bool(self.select.charts))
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
