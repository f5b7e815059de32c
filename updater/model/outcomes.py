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
    """The container can't be checked for updates; `reason` explains why."""

    _: KW_ONLY
    code: str = ""


@dataclass(frozen=True, slots=True)
class CheckFailed(_BaseOutcome):
    """A request to a version source, a registry or the API server failed."""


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
    """A new version exists but is held back; `hold` gives the cause."""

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
