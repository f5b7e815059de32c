"""The states that a container is shown in, with the most urgent first."""

from enum import Enum
from typing import Literal

Section = Literal["problem", "rolling", "available", "waiting", "skipped", "current"]
Remedy = Literal["", "rollback", "retry", "approve", "now", "explain", "history", "resume", "unblock"]

SECTIONS: dict[Section, str] = {
    "problem": "Problems",
    "rolling": "Rolling out",
    "available": "Updates available",
    "waiting": "Waiting",
    "skipped": "Skipped",
    "current": "Current",
}


class State(Enum):
    LEFT_FAILED = "problem", "Failed, not rolled back", "rollback"
    LEFT_STALLED = "problem", "Stalled, not rolled back", "rollback"
    RUNS_FAILED = "problem", "Runs a failed release", "rollback"
    RUNS_BLOCKED = "problem", "Runs a blocked release", "rollback"
    ROLLING_BACK = "problem", "Rolling back", "history"
    LEDGER = "problem", "The ledger can't be used", "explain"
    UNTRUSTED = "problem", "Release not trusted", "explain"
    CHECK_FAILED = "problem", "Check failed", "explain"
    INVALID_ANNOTATION = "problem", "Left alone; its annotation can't be read", "explain"
    FAILED = "problem", "Release failed; stays on the old version", "retry"
    STALLED = "problem", "Rollout stalled; stays on the old version", "retry"
    REDEPLOYED = "problem", "Undone by a redeploy", "retry"

    MANUAL_CANARY = "rolling", "Canary, promoted only by approval", "approve"
    CANARY = "rolling", "Canary", ""
    SYNCING = "rolling", "On its way through Git", ""
    ON_DELETE = "rolling", "Updated; waits for someone to delete the pods", ""
    ROLLING = "rolling", "Replacing pods", ""

    WOULD_UPDATE = "available", "Would update", ""

    APPROVAL = "waiting", "For a person to approve", "approve"
    REVIEW = "waiting", "For a pull request to be merged", ""
    PAUSED = "waiting", "For the pause to end", "resume"
    BLOCKED = "waiting", "For a fix or an unblock; the release is blocked", "unblock"
    REVERTED = "waiting", "For a fix or a retry; someone took the release back", "retry"
    PLATFORM = "waiting", "For a build for every platform", ""
    DOWNGRADE = "waiting", "For the source to name a newer version", ""
    SYNC = "waiting", "For a commit to be deployed", ""
    WAVE = "waiting", "For the earlier wave", ""
    UNPROVEN = "waiting", "For a safer workload to go first", ""
    GROUP = "waiting", "For the rest of the group", ""
    CONCURRENCY = "waiting", "For a slot under maxConcurrent", ""
    ROLLOUT = "waiting", "For an earlier rollout", ""
    AGE = "waiting", "For minAge to pass", ""
    WINDOW = "waiting", "For a maintenance window", "now"
    OTHER = "waiting", "For another reason", "explain"

    SKIPPED = "skipped", "Left alone", ""
    CURRENT = "current", "Up to date", ""

    def __init__(self, section: Section, label: str, remedy: Remedy) -> None:
        self.section, self.label, self.remedy = section, label, remedy
        self.rank = len(type(self).__members__)
        """Lower is more urgent."""

    @property
    def phrase(self) -> str:
        """The label, where no section's heading stands above it."""
        return f"Waits f{self.label[1:]}" if self.section == "waiting" else self.label
