"""The stored form of one workload's way through an update. Add to this format, but never rename."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from updater.ledger.changes import Change, ChartChange
from updater.ledger.image_diff import ImageDiff
from updater.ledger.job_runs import JobRun
from updater.ledger.progress import (
    NO_PROGRESS,
    NOT_SYNCED,
    ChartBaseline,
    ControllerHistory,
    Progress,
    Receipt,
    SyncState,
)
from updater.ledger.stored import Stored, shared_default
from updater.model.holds import HoldReason
from updater.model.image import is_same_image
from updater.model.request import Request, Requester
from updater.model.workload import Key, Workload

MAX_BACKUPS = 4
Phase = Literal[
    "proposed",
    "preparing",
    "starting",
    "canary",
    "promoting",
    "pending",
    "rolling",
    "done",
    "reverting",
    "revert-pending",
    "recovering",
    "leaving",
]
NoRollback = Literal["", "policy", "volume", "stateful", "init", "migration", "hook", "chart-hook", "crd"]
"""`rollback: false`, or what `rollback: auto` protects: data, the work of an init container, a Job or a hook, a CRD."""
Cause = Literal[
    "RolloutFailed", "RolloutStalled", "SetFailed", "FailedElsewhere", "Blocked", "Requested", "Withdrawn"
]


class Requirements(Stored):
    """What a policy asks of a release before its rollout begins."""

    approval: bool = False
    manual_promotion: bool = False
    min_age: float = 0
    after: tuple[str, ...] = ()

    def exceed(self, met: "Requirements") -> bool:
        asks_a_person = self.approval > met.approval or self.manual_promotion > met.manual_promotion
        return asks_a_person or self.min_age > met.min_age or not set(self.after) <= set(met.after)


class Settings(Stored):
    """Taken when a rollout starts, so that it can end after its policy is gone."""

    timeout: float = 600
    soak: float = 60
    max_restarts: int = 3
    no_rollback: NoRollback = ""
    always_rolls_back: bool = False
    """`rollback: true`, where a sync or a Job may yet bring a reason for `no_rollback`."""
    on_delete: bool = False
    runs_jobs: bool = False
    """It is of a custom kind that runs Jobs, as a CronJob does."""
    deploy_timeout: float | None = None
    """How long another tool may take to deploy the write. None if the write changes the workload itself."""
    requirements: Requirements | None = None
    """Only if Jobs or a canary come before its write."""


class Permission(Stored):
    """What allowed a write."""

    trigger: str = ""
    request: Request | None = None
    """The `updater now` that opened maintenance."""
    requester: Requester | None = None
    approver: Requester | None = None


class Canary(Stored):
    replicas: int
    manual: bool = False
    partition: int | None = None
    """The StatefulSet partition that we set. None for a Deployment, whose canary is a second Deployment."""
    owners_partition: int | None = None
    """The partition to restore afterwards."""


class Before(Stored):
    """A member's part of `rollout.before`."""

    jobs: tuple[JobRun, ...] = ()
    canary: Canary | None = None
    """The one that is to follow the Jobs."""
    is_migrated: bool = False
    """A migration to the release has started: in this try or an earlier one, for this member or its set."""
    follows_migration: bool = False
    """Its code has yet to follow that migration for the first time, and so needs no window."""
    steps_checksum: int = 0
    """Of the policy's `before`, to notice a reload."""
    was_interrupted: bool = False
    """The last try ended while its Jobs ran, through no fault of theirs."""
    earlier_backups: tuple[str, ...] = ()
    """Those of `Holds.backups` and, once a migration has started, those of the set's other members."""
    stopped: str = ""
    """Why the update ends, once no Job of its set is running."""
    hold: str = ""
    """The code of what it waits for."""
    reason: str = ""

    @property
    def backups(self) -> tuple[str, ...]:
        """The Jobs that succeeded before any migration. The earliest and the latest few are kept."""
        first = takewhile(lambda each: not each.is_migration, self.jobs)
        own = (each.as_backup for each in first if each.state == "succeeded")
        found = tuple(dict.fromkeys([*self.earlier_backups, *own]))
        return found[:1] + found[1:][1 - MAX_BACKUPS :]


class Rollback(Stored):
    cause: Cause
    why: str
    requester: Requester | None = None
    block: str = ""
    """The id of the block that asks for it."""


class Rollout(Stored):
    """One member's way through its update set."""

    key: Key
    uid: str
    policy: str
    phase: Phase
    changes: dict[str, Change]
    """By container."""
    started: AwareDatetime
    group: str = ""
    settings: Settings = shared_default(Settings())
    permission: Permission = shared_default(Permission())
    before: Before | None = None
    canary: Canary | None = None

    baseline: ChartBaseline = shared_default(ChartBaseline())
    controller: ControllerHistory | None = None
    generation: int = 0
    """The workload's generation before our write."""
    other_images: int | None = 0
    """A checksum of the pod's other images, to notice when someone changes one. None until it is taken."""
    missing_since: AwareDatetime | None = None

    plan: dict[str, Any] = Field(default_factory=dict)
    """Where to write. Only the target reads it."""
    was_applied: bool = False
    """The target may hold the update. Until then, a rollback only removes the canary."""
    receipt: Receipt = shared_default(Receipt())
    sync: SyncState = shared_default(NOT_SYNCED)
    error: str = ""
    """Why the last request to the target failed."""

    clocks: Progress = shared_default(NO_PROGRESS)
    has_run: bool = False
    """Whether a pod has run the new image."""
    verdict: Literal["", "passed", "failed", "stalled"] = ""
    passed_cron_jobs: tuple[str, ...] = ()
    """Those of a chart whose first Job on it has succeeded."""
    finished: AwareDatetime | None = None
    undone: tuple[str, ...] = ()
    """The containers that someone took back in the cluster alone, so that a sync may bring the release again."""
    rollback: Rollback | None = None
    """It stays after a rollback that couldn't be made, so that the same cause doesn't start it again."""

    @property
    def digests(self) -> list[str]:
        return list(dict.fromkeys(change.digest for change in self.changes.values()))

    @property
    def chart(self) -> ChartChange | None:
        """A release's charts are updated one at a time."""
        return next((each.chart for each in self.changes.values()), None)

    @property
    def images(self) -> list[str]:
        """All that it deploys, pinned: with a chart, the images in it too."""
        within = [each.pinned for each in self.chart.images] if self.chart else []
        return [*(each.image for each in self.changes.values()), *within]

    @property
    def jobs_before(self) -> tuple[JobRun, ...]:
        return self.before.jobs if self.before else ()

    @property
    def follows_migration(self) -> bool:
        return self.before is not None and self.before.follows_migration

    @property
    def job_hold(self) -> HoldReason | None:
        """What its write waits for, once its Jobs have begun."""
        before = self.before if self.phase in {"preparing", "canary"} else None
        return HoldReason(before.hold, before.reason) if before and before.hold else None

    @property
    def active_jobs(self) -> list[JobRun]:
        checks = (each.job for each in self.clocks.checks.values() if each.job)
        return [each for each in (*self.jobs_before, *checks) if each.is_active]

    @property
    def runs_jobs(self) -> bool:
        return self.key.kind == "CronJob" or self.settings.runs_jobs

    @property
    def previous_images(self) -> dict[str, str]:
        """By container. A policy is looked up by these, since `select.tags` may not match the new ones."""
        return {name: change.previous for name, change in self.changes.items()}

    @property
    def is_chart_patch(self) -> bool:
        """Whether it is written to the cluster, and yet another tool deploys it."""
        return self.chart is not None and not any(each.file for each in self.changes.values())

    @property
    def written_to(self) -> str:
        """For a sentence about a write that another tool deploys."""
        return "the spec" if self.is_chart_patch else "Git"

    @property
    def is_direct(self) -> bool:
        """Whether our write changes the workload itself."""
        return self.settings.deploy_timeout is None

    @property
    def is_in_flight(self) -> bool:
        return self.phase not in {"proposed", "done"}

    @property
    def is_advancing(self) -> bool:
        """Whether it is on its way to the release."""
        return self.is_in_flight and not self.is_rolling_back and self.phase != "leaving"

    @property
    def is_unconfirmed(self) -> bool:
        """Whether an update was about to be sent, and it is unknown whether it was."""
        return self.phase in {"starting", "promoting"}

    @property
    def is_in_canary(self) -> bool:
        """Whether a canary runs that has not been promoted. It may be another member's."""
        return self.phase in {"canary", "promoting"} or (self.phase == "starting" and self.canary is not None)

    @property
    def is_pending(self) -> bool:
        """Whether the update or its revert is on its way to the workload."""
        return self.phase in {"pending", "revert-pending"}

    @property
    def is_rolling_back(self) -> bool:
        return self.phase in {"reverting", "revert-pending", "recovering"}

    @property
    def awaits_review(self) -> bool:
        return bool(self.receipt.pull_request) and not self.receipt.commit and self.phase != "done"

    @property
    def has_stalled(self) -> bool:
        """Whether it goes back for a reason that is not the release's fault."""
        return self.is_rolling_back and self.verdict == "stalled"

    @property
    def is_left_stalled(self) -> bool:
        """Whether it stalled and stayed, so that its pods may yet give a verdict."""
        is_excused = self.rollback or any(each.earlier_fault for each in self.changes.values())
        return self.phase == "done" and self.verdict == "stalled" and not is_excused and not self.undone

    @property
    def takes_slot(self) -> bool:
        """Under `OnDelete`, or for a sync by hand, it may wait for ever."""
        is_waiting = self.phase == "pending" and (self.sync.is_suspended or bool(self.verdict))
        is_exempt = self.phase == "leaving" or self.settings.on_delete or self.has_stalled or is_waiting
        return self.is_in_flight and not is_exempt

    @property
    def has_canary_deployment(self) -> bool:
        return self.canary is not None and self.canary.partition is None

    def with_diffs(self, change: Callable[[ImageDiff], ImageDiff | None]) -> "Rollout":
        if not any(each.diff for each in self.changes.values()):
            return self
        return self.replace(
            changes={
                name: each.replace(diff=each.diff and change(each.diff))
                for name, each in self.changes.items()
            }
        )

    def has_set_partition_of(self, workload: Workload) -> bool:
        partition = self.canary and self.canary.partition
        return partition is not None and partition == workload.strategy.partition

    def is_in_place(self, workload: Workload) -> bool:
        return len(self.updated_containers(workload)) == len(self.changes)

    def is_as_before(self, workload: Workload) -> bool:
        return all(each.is_as_before(workload.image_of(name)) for name, each in self.changes.items())

    def awaits_pin(self, workload: Workload) -> bool:
        """Whether a container still has its previous tag without the digest that the rollback adds."""
        pinned = ((name, each) for name, each in self.changes.items() if each.is_pinned)
        return any(
            is_same_image(workload.image_of(name), each.previous.partition("@")[0]) for name, each in pinned
        )

    def updated_containers(self, workload: Workload) -> list[str]:
        """The containers whose spec names the new image."""
        return [name for name, each in self.changes.items() if each.is_in_place(workload.image_of(name))]
