"""The stored form of an update set: a release, the workloads that take it together, and how far each has come.

A set is stored from its first write or pull request for as long as a member runs its release, so that a late
failure, a block or `updater rollback` finds the same members. This is part of the ledger's format: add, but
never rename.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import takewhile
from typing import Any, Literal

from pydantic import AwareDatetime, Field

from updater.ledger.image_diff import ImageDiff
from updater.ledger.job_runs import AwaitedImage, JobRun
from updater.ledger.stored import Stored, shared_default
from updater.model.chart_diff import HookTime
from updater.model.holds import HoldReason
from updater.model.image import ImageRef, digest_of, is_same_image
from updater.model.request import Request, Requester
from updater.model.workload import Key, PullIdentity, Workload

_LATEST_BACKUPS = 3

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
TargetName = Literal["patch", "chart_patch", "commit", "pull_request"]
Review = Literal["", "auto", "manual"]
"""Who accepts a proposed write. Empty if writes are not proposed."""
NoRollback = Literal["", "policy", "volume", "stateful", "init", "migration", "hook", "chart-hook", "crd"]
"""`rollback: false`, or what `rollback: auto` protects: data, the work of an init container, a Job or a hook, a CRD."""
Cause = Literal[
    "RolloutFailed", "RolloutStalled", "SetFailed", "FailedElsewhere", "Blocked", "Requested", "Withdrawn"
]


class ChartImage(Stored):
    """An image that a chart's new version brings."""

    image: str
    """As it is rendered."""
    digest: str
    identity: PullIdentity

    @property
    def pinned(self) -> str:
        return f"{self.image.partition('@')[0]}@{self.digest}"


class ChartChange(Stored):
    """What a chart's new version changes, by its render."""

    lines: tuple[str, ...] = ()
    """For people."""
    images: tuple[ChartImage, ...] = ()
    known_images: tuple[str, ...] = ()
    """Those of the old version, and of the release's workloads before the update."""
    workloads: tuple[Key, ...] = ()
    """Of both versions, and of the release's other charts."""
    changes_crds: bool = False
    changes_stateful: bool = False
    hooks: tuple[HookTime, ...] = ()
    """See `ChartDiff`."""

    def has_image(self, image: str) -> bool:
        return any(
            is_same_image(image, each) for each in (*(one.image for one in self.images), *self.known_images)
        )


class ChartBaseline(Stored):
    """A release's workloads before its chart is updated."""

    revisions: tuple[str, ...] = ()
    """Of their pods. Any other is the new version's."""
    faults: dict[str, str] = Field(default_factory=dict)
    """By workload: how its pods were failing."""
    unhealthy: dict[str, int] = Field(default_factory=dict)
    """The generation of each workload that was failing, or short of pods for any reason."""


class ControllerHistory(Stored):
    """What is needed to read the status of an operator, Argo Rollouts or Flagger, and is no longer in it."""

    checksum: int | None = None
    """Of the status before the update."""
    had_pods: bool = False
    failure_ids: dict[str, str] = Field(default_factory=dict)
    """By workload: the failure that was there before the update."""
    cluster_fault: str = ""
    """What last kept the release's pods from starting, if the release was not to blame."""


class Change(Stored):
    """What an update does to one container, or to one chart."""

    previous: str
    image: str
    verified_by: str
    note: str = ""
    """What the decision had to add, such as a newer tag that it passed over."""
    previous_digest: str = ""
    """What the pods ran, if `previous` is not pinned."""
    previous_version: str = ""
    """What a custom kind's version field held."""
    earlier_fault: str = ""
    """How the container was failing before the update, if it was."""
    could_not_start: bool = False
    """That fault kept it from starting at all, as a missing pull secret or a wrong `command` does."""
    tag_only: bool = False
    """The target has no room for the digest, so the workload will name the tag alone."""
    file: str | None = None
    is_pinned: bool = False
    """A rollback has added the digest to `previous`, because its tag may name another build by now."""
    chart: ChartChange | None = None
    diff: ImageDiff | None = None
    """Until the rollout is done."""

    @property
    def digest(self) -> str:
        return digest_of(self.image)

    @property
    def keeps_tag(self) -> bool:
        """Whether it is a new build of the tag that ran before."""
        return ImageRef.parse(self.previous).effective_tag == ImageRef.parse(self.image).tag

    def is_in_place(self, image: str) -> bool:
        """Compares digests, since an admission webhook may rewrite the rest of the reference."""
        is_ours = digest_of(image) == self.digest or (
            self.tag_only and is_same_image(image, self.image.partition("@")[0])
        )
        # A new tag may name the digest that ran before.
        return is_ours and not is_same_image(image, self.previous)

    def is_as_before(self, image: str) -> bool:
        """A chart may render a digest without its tag."""
        return is_same_image(image, self.previous) or (
            self.is_pinned and digest_of(image) == digest_of(self.previous)
        )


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
        return found[:1] + found[1:][-_LATEST_BACKUPS:]


class CheckState(Stored):
    """How a check has gone in the current phase."""

    measured_at: AwareDatetime
    has_passed: bool = False
    breaches: int = 0
    """In a row."""
    no_data: str = ""
    """Why the last query gave no value."""
    job: JobRun | None = None
    """Until its result is counted."""
    jobs_started: int = 0


class Progress(Stored):
    """How far the pods have come in the current phase."""

    progress: int | None = None
    """The best score so far. Only a new best moves `deadline`."""
    updated: int = 0
    deadline: AwareDatetime | None = None
    healthy_since: AwareDatetime | None = None
    last_ready: AwareDatetime | None = None
    """When a pod last turned ready, by the cluster's clock."""
    ready_pods: dict[str, int] = Field(default_factory=dict)
    """For each pod that has been ready, by the start of its UID: how often its updated containers had exited."""
    checks: dict[str, CheckState] = Field(default_factory=dict)
    reported_no_data: bool = False
    pause: str = ""
    """Why the workload's own controller waits."""
    pull_errors: dict[str, str] = Field(default_factory=dict)
    """By container: the message of its last `ErrImagePull`. Before 1.32, `ImagePullBackOff` doesn't repeat it."""
    clock: tuple[str, float] | None = None
    """The process that wrote these times, and how far its wall clock was ahead of its monotonic clock."""


class Receipt(Stored):
    """What the audit log has said of the write or, during a rollback, of its revert."""

    destination: str = ""
    """Such as `main of repository deploy`."""
    commit: str = ""
    pull_request: str = ""
    proposed: tuple[str, ...] = ()
    """The images of the last `Proposed` record."""


class Rollback(Stored):
    cause: Cause
    why: str
    requester: Requester | None = None
    block: str = ""
    """The id of the block that asks for it."""


class SyncState(Stored):
    """How the tool that deploys the write or, during a rollback, its revert is getting on."""

    has_succeeded: bool = False
    is_suspended: bool = False
    """It won't sync by itself at present."""
    problem: str = ""
    """The reason code of the stall that lasts."""
    reported: tuple[str, ...] = ()
    """Each is recorded once, even if it comes and goes."""
    detail: str = ""
    command: str = ""
    """For the person who is needed."""


NO_PROGRESS = Progress()
NOT_SYNCED = SyncState()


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


class Batch(Stored):
    """The members that one write changes: one workload, or all whose image one line in Git sets."""

    members: tuple[Rollout, ...]
    target: TargetName = "patch"
    review: Review = ""
    revert: Review = ""
    """Who accepts its revert, if that differs. It counts once the policy is gone."""
    state: dict[str, Any] = Field(default_factory=dict)
    """What the target has left open, such as a pull request. Only the target reads it, and `cancel` empties it."""

    @property
    def is_preparing(self) -> bool:
        return any(each.phase == "preparing" for each in self.members)

    @property
    def is_rolling_back(self) -> bool:
        return any(each.is_rolling_back for each in self.members)

    def with_each(self, **changes: object) -> "Batch":
        """Makes the same change to every member."""
        return self.replace(members=tuple(each.replace(**changes) for each in self.members))


class UpdateSet(Stored):
    batches: dict[str, Batch] = Field(default_factory=dict)
    """The members whose turn has come, by number."""
    order: tuple[tuple[Key, int], ...] = ()
    """Each member of its groups, with its step."""
    versions: dict[str, str] = Field(default_factory=dict)
    """What each of its groups has agreed on, by `namespace/name`."""
    awaited: tuple[AwaitedImage, ...] = ()
    """If it has a migration: the images of all its steps, as they were decided."""
    keeps_slot: bool = False
    """Another step is to follow at once, so the slot isn't freed when this one ends."""
    failure: str = ""
    """Which member failed. No other starts after that, and those that may go back do."""

    def rollouts(self) -> Iterator[Rollout]:
        return (member for batch in self.batches.values() for member in batch.members)

    @property
    def began(self) -> datetime | None:
        """None while it is only proposed."""
        return min((each.started for each in self.rollouts() if each.phase != "proposed"), default=None)

    @property
    def is_under_way(self) -> bool:
        """Whether a member is on its way to the release, or the next one is about to be."""
        is_moving = any(each.is_advancing for each in self.rollouts())
        return not self.failure and (is_moving or (self.keeps_slot and self.began is not None))

    @property
    def has_diff_lines(self) -> bool:
        return any(one.diff and one.diff.lines for each in self.rollouts() for one in each.changes.values())

    def without_diff_lines(self) -> "UpdateSet":
        def shortened(batch: Batch) -> Batch:
            return batch.replace(
                members=tuple(each.with_diffs(lambda diff: diff.replace(lines=())) for each in batch.members)
            )

        return self.replace(batches={number: shortened(each) for number, each in self.batches.items()})

    def with_batch(self, number: str, batch: Batch | None) -> "UpdateSet":
        """A batch without members is removed."""
        if batch and batch.members:
            return self.replace(batches=self.batches | {number: batch})
        return self.replace(batches={each: kept for each, kept in self.batches.items() if each != number})


EMPTY_SET = UpdateSet()
