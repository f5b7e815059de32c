"""The table of holds: each reason for which a release can wait, and what follows from it.

Code that treats some holds differently reads a column here, so that a new hold is one new row.
"""

from datetime import datetime
from typing import Literal, NamedTuple

Hold = Literal[
    "downgrade",
    "age",
    "platform",
    "failed",
    "reverted",
    "approval",
    "wave",
    "concurrency",
    "rollout",
    "state",
    "stalled",
    "unproven",
    "review",
    "sync",
    "group",
    "paused",
    "blocked",
    "render",
    "job",
    "policy",
]
Command = Literal["", "rollback", "retry", "approve", "now", "explain", "history", "resume", "unblock"]


class HoldRule(NamedTuple):
    hold: Hold
    """As the audit log and the config name it. Several rows may share one."""
    ends: Literal["turn", "rollout", "time", "person", "change"]
    """With its turn, with another rollout, in time, by a person's word, or if the release or the config changes."""
    urgency: int
    """The place in `updater status`. See `status/states.py` for the scale."""
    label: str
    next: str
    """For `updater explain`. A verb in braces becomes its command."""
    command: Command = ""
    withdraws: bool = False
    """It closes the release's pull request, and removes its canary."""
    tries_older: bool = False
    """It says nothing of an older release, which is tried next."""
    takes_approval: bool = False
    """An approval may be given while it lasts."""
    needs_a_person: bool = False
    """A notification puts it first."""

    @property
    def ends_soon(self) -> bool:
        return self.ends in {"turn", "rollout"}


_RETRY = "{retry} tries {version} again"

# fmt: off
HOLDS = {
    "RunsFailedRelease": HoldRule(
        "failed", "change", 3, "Runs a failed release",
        "it stays on this failed release until a fix is published", "rollback", withdraws=True),
    "RunsBlockedRelease": HoldRule(
        "blocked", "change", 4, "Runs a blocked release",
        "it stays on this blocked release until a fix is published", "rollback", withdraws=True),
    "LedgerUnusable": HoldRule(
        "state", "change", 10, "The ledger can't be used",
        "nothing, until the ledger can be read and written", "explain", needs_a_person=True),
    "ReleaseFailed": HoldRule(
        "failed", "change", 14, "Release failed; stays on the old version",
        f"nothing, until a fix is published; {_RETRY}", "retry", withdraws=True),
    "Stalled": HoldRule(
        "stalled", "time", 15, "Rollout stalled; stays on the old version",
        "{version} waits after its stall; {retry} tries it again now", "retry", withdraws=True, takes_approval=True),
    "Redeployed": HoldRule(
        "reverted", "change", 16, "Undone by a redeploy",
        f"nothing, until a newer release comes; {_RETRY}", "retry", withdraws=True),
    "SharedFile": HoldRule(
        "group", "change", 17, "Not updated; the edit in Git would change others too",
        "nothing, until each release has a value of its own in Git", "explain", withdraws=True, needs_a_person=True),
    "SyncWindow": HoldRule(
        "sync", "time", 169, "For Argo CD's sync window",
        "{version} waits for a sync window of its Argo CD project", takes_approval=True),
    "NewMajorVersion": HoldRule(
        "approval", "person", 156, "For a person to approve a new major version",
        "{version} waits for {approve}", "approve", tries_older=True, takes_approval=True, needs_a_person=True),
    "AwaitingApproval": HoldRule(
        "approval", "person", 140, "For a person to approve",
        "{version} waits for {approve}", "approve", takes_approval=True, needs_a_person=True),
    "AwaitingReview": HoldRule(
        "review", "person", 141, "For a pull request to be merged",
        "{version} waits for its pull request to be merged"),
    "Paused": HoldRule(
        "paused", "person", 142, "For the pause to end",
        "{version} waits for the pause to end; {resume} ends it", "resume", takes_approval=True),
    "DoesNotRender": HoldRule(
        "render", "change", 19, "Not updated; the chart doesn't render with these values",
        "nothing, until the values suit {version} or another version is published", "explain",
        withdraws=True, tries_older=True, needs_a_person=True),
    "SyncNotRetried": HoldRule(
        "sync", "change", 20, "Not updated; Argo CD won't sync this version again by itself",
        "nothing, until someone syncs the Application or a newer version comes", "explain", needs_a_person=True),
    "ImageBlocked": HoldRule(
        "blocked", "change", 155, "For a fix or an unblock; an image in the chart is blocked",
        "nothing, until a newer version comes or the block on its image is lifted", "explain",
        withdraws=True, tries_older=True),
    "Blocked": HoldRule(
        "blocked", "change", 143, "For a fix or an unblock; the release is blocked",
        "nothing, until a newer release comes or {unblock} lifts the block", "unblock", withdraws=True),
    "Reverted": HoldRule(
        "reverted", "change", 144, "For a fix or a retry; someone took the release back",
        f"nothing, until a newer release comes; {_RETRY}", "retry", withdraws=True),
    "PlatformMissing": HoldRule(
        "platform", "change", 145, "For a build for every platform",
        "nothing, until {version} is published for the missing platform", tries_older=True),
    "OlderBuild": HoldRule(
        "downgrade", "change", 18, "Not updated; the newer tag names an older build",
        "nothing, until a newer build is published or the source has allowDowngrade", "explain",
        withdraws=True, tries_older=True, needs_a_person=True),
    "EarlierBuild": HoldRule(
        "downgrade", "change", 25, "Not updated; the newest tag has moved to an earlier build",
        "nothing, until a newer build is published", "explain",
        withdraws=True, tries_older=True, needs_a_person=True),
    "Downgrade": HoldRule(
        "downgrade", "change", 146, "For the source to name a newer version",
        "nothing, until the source names a newer version or has allowDowngrade", withdraws=True),
    "AwaitingSync": HoldRule(
        "sync", "rollout", 147, "For a commit to be deployed",
        "{version} waits for the workload to run what Git holds"),
    "WaveFailed": HoldRule(
        "wave", "time", 148, "For the earlier wave, where it failed or was taken back",
        "{version} waits for the earlier wave; {force} skips that",
        withdraws=True, tries_older=True, takes_approval=True),
    "AwaitingWave": HoldRule(
        "wave", "time", 149, "For the earlier wave",
        "{version} waits for the earlier wave; {force} skips that", tries_older=True, takes_approval=True),
    "Unproven": HoldRule(
        "unproven", "turn", 150, "For a safer workload to go first",
        "{version} starts once a safer workload has proved it; {force} skips that"),
    "AwaitingJob": HoldRule(
        "group", "time", 157, "For a CronJob of its group to run on the release",
        "{version} waits for that Job; `kubectl create job --from` starts one now", takes_approval=True),
    "AwaitingGroup": HoldRule(
        "group", "rollout", 151, "For the rest of the group",
        "{version} waits for the rest of its group", takes_approval=True),
    "AwaitingSlot": HoldRule(
        "concurrency", "turn", 152, "For a slot under maxConcurrent",
        "{version} starts when one of the policy's rollouts ends and its turn has come"),
    "AwaitingRollout": HoldRule(
        "rollout", "rollout", 153, "For an earlier rollout",
        "{version} waits for the rollout in flight", takes_approval=True),
    "MigrationWaits": HoldRule(
        "job", "change", 21, "Its migration has run, and its update can't follow",
        "{version} is written as soon as it may be, also outside a window", "explain",
        takes_approval=True, needs_a_person=True),
    "JobFailed": HoldRule(
        "job", "time", 22, "A Job before the update failed; stays on the old version",
        "{version} waits after its Job has failed; {retry} tries it again now", "retry", takes_approval=True),
    "JobOverdue": HoldRule(
        "job", "change", 23, "A Job before the update has outlasted its deadline",
        "nothing, until that Job ends or is deleted", "explain", needs_a_person=True),
    "InvalidPolicy": HoldRule(
        "policy", "change", 24, "Not updated; its UpdatePolicy is not Ready, or can't be read",
        "nothing, until its UpdatePolicy is Ready and can be read", "explain", needs_a_person=True),
    "JobRunning": HoldRule(
        "job", "rollout", 128, "Runs its Jobs before the update",
        "{version} is written once its Jobs have succeeded", takes_approval=True),
    "TooNew": HoldRule(
        "age", "time", 154, "For minAge to pass",
        "{version} waits for minAge; {force} skips that", tries_older=True, takes_approval=True),
}
"""By reason code."""
# fmt: on

USUAL_CODE: dict[str | None, str] = {rule.hold: code for code, rule in HOLDS.items()}
"""For each hold, the least urgent of its rows."""


class HoldReason(NamedTuple):
    code: str
    reason: str
    until: datetime | None = None

    @property
    def rule(self) -> HoldRule:
        return HOLDS[self.code]
