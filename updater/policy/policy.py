"""A policy, as the config or an UpdatePolicy builds it."""

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from typing import Literal, Self

from updater.checks.check import MetricCheck, UnknownCheck
from updater.checks.http import HttpCheck
from updater.checks.job import JobCheck, JobStep
from updater.ledger.changes import Change
from updater.ledger.rollouts import NoRollback, Requirements, Settings
from updater.ledger.update_sets import Review, TargetName
from updater.maintenance.maintenance import Maintenance
from updater.model.chart import ChartSource
from updater.model.image import ImageRef
from updater.model.platform import Platform
from updater.model.policy_ids import team_policy_id
from updater.model.workload import (
    TELEPORT_SKIP_ANNOTATION,
    Key,
    Workload,
)
from updater.policy.remote_wave import RemoteWave
from updater.policy.selection import Globs, Selection
from updater.policy.team_settings import is_true, team_settings
from updater.sources.getter import MovedImage, VersionGetter
from updater.sources.limits import Limits
from updater.sources.narrowed import NarrowedGetter, release_version
from updater.trust.validator import Validator

SYNC_TIMEOUT = timedelta(minutes=15)
MAX_CONTAINERS = 50
_settings = lru_cache(maxsize=256)(Settings)


@dataclass(frozen=True, slots=True)
class ReleaseSource:
    """Where new versions come from, and who must have signed them."""

    getter: VersionGetter
    validators: Sequence[Validator]
    base_image: str | None = None
    image_validators: Sequence[Validator] = ()
    """For the images in a chart."""

    @property
    def allows_downgrade(self) -> bool:
        """A library's own getter needn't say."""
        return bool(getattr(self.getter, "allow_downgrade", False))

    @property
    def orders_by_build_time(self) -> bool:
        return bool(getattr(self.getter, "orders_by_build_time", False))

    def version_of(self, tag: str | None) -> str:
        """What the workloads of a group must agree on."""
        return release_version(tag, by_build_time=self.orders_by_build_time)

    def narrowed(self, limits: tuple[Limits, ...], version: str | None = None) -> Self:
        if not limits and version is None:
            return self
        return replace(self, getter=NarrowedGetter(self.getter, limits, version))

    def for_group(self, limits: tuple[Limits, ...]) -> Self:
        """It offers all that a group may move the container to, and not only what it would take alone."""
        return replace(self, getter=NarrowedGetter(self.getter, limits, is_for_group=True))

    def locate(self, running: ImageRef) -> ImageRef:
        """The running image, in the repository where its updates are looked for."""
        if not self.base_image:
            return running
        if self.orders_by_build_time and ImageRef(self.base_image).full_repository != running.full_repository:
            return MovedImage(self.base_image, running.tag, running.digest, running.repository)
        return replace(running, repository=self.base_image)


@dataclass(frozen=True, slots=True, kw_only=True)
class RolloutSettings:
    timeout: timedelta
    soak: timedelta
    rollback: bool | Literal["auto"]
    max_concurrent: int | None
    canary_replicas: int
    """Zero for no canary."""
    manual_promotion: bool
    approval: bool
    after: tuple[str, ...]
    """Policies of this install, by name. An UpdatePolicy may add one to its parent's."""
    after_remote: RemoteWave | None
    max_restarts: int
    reapply_after_redeploy: bool
    before: Sequence[JobStep]
    checks: Sequence[MetricCheck | HttpCheck | UnknownCheck]
    """Those that only read, and so can judge anyone's deploy."""
    job_checks: Sequence[JobCheck]

    @property
    def always_migrates(self) -> bool:
        return any(each.use_release and not each.optional for each in self.before)

    @property
    def steps_checksum(self) -> int:
        return zlib.crc32(repr([(each.cron_job, each.use_release) for each in self.before]).encode())

    def jobs_for(self, workload: Workload) -> list[JobStep]:
        """What runs Jobs itself has no pods to check."""
        return [*self.before, *(each.job for each in self.job_checks if not workload.runs_jobs)]

    def no_rollback(self, workload: Workload, containers: Collection[str]) -> NoRollback:
        if self.rollback != "auto":
            return "" if self.rollback else "policy"
        is_stateful, said = workload.custom and workload.custom.is_stateful, workload.status.controller
        if is_stateful:
            return "stateful"
        if is_stateful is None and (workload.pod.claims or (said and said.has_volume)):
            return "volume"
        return "init" if any(map(workload.runs_to_completion, containers)) else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class GitSettings:
    repository: str | None
    paths: tuple[str, ...]
    merge: Review
    revert: Review
    labels: tuple[str, ...]
    sync_timeout: timedelta


@dataclass(frozen=True, slots=True)
class GroupSettings:
    label: str
    order: tuple[Globs, ...]
    owner: str
    """The name of the policy that sets it. An UpdatePolicy that doesn't leaves its workloads in their groups."""

    def step_of(self, workload: Workload) -> int:
        """A name that matches no glob goes last."""
        return next(
            (step for step, each in enumerate(self.order) if each.match(workload.name)), len(self.order)
        )


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Policy:
    name: str
    notify_only: bool
    selection: Selection
    source: ReleaseSource
    needs_one_container: bool
    """Its source names a version or a repository, and its selector doesn't say for which of a pod's containers."""
    maintenance: Maintenance
    min_age: timedelta
    rollout: RolloutSettings
    group: GroupSettings | None = None
    is_followed: bool = False
    """A later wave may wait for its verdicts."""
    platforms: tuple[Platform, ...] = ()
    """Empty if the nodes or the running image decide."""
    git: GitSettings | None = None
    """None to patch the cluster."""
    delegates: bool = False
    parent: "Policy | None" = None
    """For an UpdatePolicy: the policy of the config that it refines. `selection` is then the parent's."""

    @property
    def id(self) -> str:
        return team_policy_id(self.name, self.parent.name) if self.parent else self.name

    @property
    def problem(self) -> str:
        """Why it updates nothing at present."""
        return self.maintenance.problem

    @property
    def with_parent(self) -> Sequence["Policy"]:
        return (self, self.parent) if self.parent else (self,)

    def held(self, problem: str, *, may_have_checks: bool) -> Self:
        """For settings that can't be known. Its rollouts are still judged, and can't pass without their checks."""
        unknown = [UnknownCheck(problem)] * may_have_checks
        return replace(
            self,
            maintenance=Maintenance((), problem=problem),
            rollout=replace(self.rollout, checks=[*self.rollout.checks, *unknown]),
        )

    @property
    def target(self) -> TargetName:
        if self.git:
            return "pull_request" if self.git.merge else "commit"
        return "chart_patch" if self.selection.charts else "patch"

    @property
    def review(self) -> Review:
        return self.git.merge if self.git else ""

    @property
    def is_direct(self) -> bool:
        """Whether we change the workload itself. Otherwise another tool deploys what we write."""
        return self.target == "patch"

    def group_of(self, workload: Workload) -> Key | None:
        value = workload.labels.get(self.group.label) if self.group and not self.notify_only else None
        return Key("Group", workload.namespace, value) if value else None

    def settings_for(self, workload: Workload, changes: Mapping[str, Change]) -> Settings:
        sync_timeout = self.git.sync_timeout if self.git else SYNC_TIMEOUT
        no_rollback = self.rollout.no_rollback(workload, changes)
        if workload.release and self.rollout.rollback == "auto":
            # A chart may leave the workload that has the volume alone. Its rollout shows whether it does.
            charts = [each.chart for each in changes.values() if each.chart]
            no_rollback = "stateful" if any(each.changes_stateful for each in charts) else ""
            no_rollback = "crd" if any(each.changes_crds for each in charts) else no_rollback
        return _settings(
            timeout=self.rollout.timeout.total_seconds(),
            soak=self.rollout.soak.total_seconds(),
            max_restarts=self.rollout.max_restarts,
            no_rollback=no_rollback,
            always_rolls_back=self.rollout.rollback is True
            and (not self.is_direct or bool(self.rollout.before)),
            on_delete=workload.strategy.on_delete,
            runs_jobs=workload.has_unlisted_jobs,
            deploy_timeout=None if self.is_direct else sync_timeout.total_seconds(),
            requirements=self.requirements if self.rollout.before or self.rollout.canary_replicas else None,
        )

    @property
    def requirements(self) -> Requirements:
        return Requirements(
            approval=self.rollout.approval,
            manual_promotion=self.rollout.manual_promotion,
            min_age=self.min_age.total_seconds(),
            after=self.rollout.after,
        )

    @property
    def reads_first_seen(self) -> bool:
        """Whether one of its decisions, or of a later wave's, may depend on when a digest was first seen."""
        return bool(self.min_age or self.is_followed or not self.is_direct)

    def reason_to_skip(self, workload: Workload) -> str:
        if reason := team_settings(workload).skip:
            return reason
        if is_true(workload.annotations.get(TELEPORT_SKIP_ANNOTATION, "")):
            return f"the workload is annotated {TELEPORT_SKIP_ANNOTATION}"
        if reason := _why_left_alone(workload):
            return reason
        if workload.release:
            return ""
        if reason := self._why_not_patched("the workload", workload.manager):
            return reason
        if self.needs_one_container and len(workload.containers) > 1:
            return (
                "the policy's source is for one image, and the pod has several containers; "
                "set select.containers or select.images"
            )
        return ""

    def reason_to_skip_chart(self, chart: ChartSource) -> str:
        if chart.skip or self.notify_only:
            return chart.skip
        if chart.holder is None:
            return "" if self.git else f"its version is set in {chart.file}; set writeTo.git to update that"
        return self._why_not_patched(str(Key(*chart.holder)), chart.manager)

    def _why_not_patched(self, what: str, manager: str) -> str:
        if not manager or self.selection.managed or self.git:
            return ""
        return (
            f"{what} is managed by {manager}; "
            "set writeTo.git to update its source, or select.managed to patch it anyway"
        )


def _why_left_alone(workload: Workload) -> str:
    """By any policy."""
    if len(workload.containers) > MAX_CONTAINERS:
        return f"the pod has more than the limit of {MAX_CONTAINERS} containers"
    if workload.deleting:
        return "the workload is being deleted"
    if workload.paused:
        return "the HelmRelease is suspended" if workload.release else "the workload is paused"
    if workload.is_flagger_primary:
        return f"it is Flagger's copy of {workload.name.removesuffix('-primary')}, which is the one to update"
    return workload.custom.problem if workload.custom else ""
