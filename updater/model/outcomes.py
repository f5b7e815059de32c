"""The possible outcomes of checking one container for an update. They are returned, never raised."""

from dataclasses import KW_ONLY, dataclass
from datetime import datetime

from updater.model.holds import HOLDS, USUAL_CODE, Hold, HoldReason, HoldRule
from updater.model.image import ImageRef

NO_TRIGGER = "no trigger is open"
# The codes of a `Skipped` that the next push may end.
UNORDERED_BUILDS, COMMIT_TAG = "UnorderedBuilds", "CommitTag"


@dataclass(frozen=True, slots=True)
class _BaseOutcome:
    reason: str
    current_version: str | None = None
    next_version: str | None = None


@dataclass(frozen=True, slots=True)
class Skipped(_BaseOutcome):
    """The container is left alone, or its rollout is no longer followed; `reason` explains why."""

    _: KW_ONLY
    code: str = ""


@dataclass(frozen=True, slots=True)
class CheckFailed(_BaseOutcome):
    """A source, a registry, Git, Prometheus or the API server gave no usable answer. It is tried again."""


@dataclass(frozen=True, slots=True)
class NoNewVersion(_BaseOutcome):
    """The source offers nothing newer within the policy."""


@dataclass(frozen=True, slots=True)
class ImageNotTrusted(_BaseOutcome):
    """No validator accepts the candidate."""

    _: KW_ONLY
    image: ImageRef | None = None


@dataclass(frozen=True, slots=True)
class Held(_BaseOutcome):
    """A new version waits, or the running one is bad; `hold` gives the cause."""

    _: KW_ONLY
    hold: Hold
    image: ImageRef | None = None
    verified_by: str | None = None
    until: datetime | None = None
    code: str = ""
    """Its row in the table of holds, if `hold` has several."""

    @classmethod
    def of(cls, why: HoldReason, outcome: "Updated | Held") -> "Held":
        """Holds the outcome's release."""
        return cls(
            why.reason,
            outcome.current_version,
            outcome.next_version,
            hold=why.rule.hold,
            image=outcome.image,
            verified_by=outcome.verified_by,
            until=why.until,
            code="" if why.code == USUAL_CODE[why.rule.hold] else why.code,
        )

    @classmethod
    def waiting(cls, why: HoldReason, update: "Updated") -> "Held":
        """For a reason that goes on from the version, such as `waits for its group`."""
        return cls.of(why._replace(reason=f"{update.next_version} {why.reason}"), update)

    @property
    def reason_code(self) -> str:
        return self.code or USUAL_CODE[self.hold]

    @property
    def rule(self) -> HoldRule:
        return HOLDS[self.reason_code]


@dataclass(frozen=True, slots=True)
class Updated(_BaseOutcome):
    """`image` is verified, pinned and ready to apply. The caller writes it to the workload."""

    _: KW_ONLY
    image: ImageRef
    verified_by: str
    trigger: str | None = None


@dataclass(frozen=True, slots=True)
class MaintenanceNotTriggered(_BaseOutcome):
    """No trigger is open, or a freeze is active. `pending` is the outcome if the window were open."""

    _: KW_ONLY
    next_window: datetime | None = None
    pending: "Outcome | None" = None


Outcome = Skipped | MaintenanceNotTriggered | CheckFailed | NoNewVersion | ImageNotTrusted | Held | Updated

MEANINGS = {
    "Updated": "The workload has the new image, and its rollout begins.",
    "WouldUpdate": "It would be updated, but this is a plan, a dry run or `mode: notify`.",
    "JobStarted": "A backup, a migration or a check's Job was created.",
    "JobSucceeded": "That Job succeeded.",
    "JobFailed": "That Job failed.",
    "CanaryStarted": "A few pods got the release.",
    "RolledOut": "The new pods stayed healthy for `soak`, and the checks passed.",
    "RolloutFailed": "The release is to blame. Unless `RolledBack` follows, the workload still runs it.",
    "RolloutStalled": "The rollout can't go on, and the release is not to blame.",
    "RolledBack": "The release was taken back.",
    "PodDeleted": "A pod that blocked a StatefulSet's rollout was deleted.",
    "AliasSwitched": "An alias now copies another Service.",
    "Proposed": "A pull request was opened.",
    "Committed": "The branch has the change.",
    "SyncTerminated": "An Argo CD sync was ended, so that a revert can be deployed.",
    "Paused": "A pause began.",
    "Resumed": "A pause ended.",
    "Blocked": "A release was blocked.",
    "Unblocked": "A block was lifted.",
}
"""For docs/reference.md: what a record's outcome means, where no class above says it."""


def ignoring_window(outcome: Outcome) -> Outcome:
    """The outcome that an open window would give."""
    return outcome.pending if isinstance(outcome, MaintenanceNotTriggered) and outcome.pending else outcome


def has_nothing_newer(outcome: Outcome) -> bool:
    """Whether the source has looked, and offers nothing for now."""
    return isinstance(outcome, NoNewVersion) or (
        isinstance(outcome, Skipped) and outcome.code in {UNORDERED_BUILDS, COMMIT_TAG}
    )


def closed_reason(closed: str, next_window: str | None, pending: str) -> str:
    """The reason of `MaintenanceNotTriggered`."""
    opens = next_window and f"the next window opens at {next_window}"
    return "; ".join(filter(None, [closed or NO_TRIGGER, opens, pending]))
