"""The states that a container is shown in. Those of a held release come from the table of holds."""

from typing import Literal, NamedTuple

from updater.model.holds import HOLDS, Command

Section = Literal["problem", "rolling", "available", "waiting", "skipped", "current"]

SECTIONS: dict[Section, str] = {
    "problem": "Problems",
    "rolling": "Rolling out",
    "available": "Updates available",
    "waiting": "Waiting",
    "skipped": "Skipped",
    "current": "Current",
}
_FIRST_RANKS: dict[int, Section] = {
    0: "problem",
    120: "rolling",
    130: "available",
    140: "waiting",
    180: "skipped",
    190: "current",
}


class State(NamedTuple):
    name: str
    rank: int
    """Lower is more urgent."""
    label: str
    remedy: Command = ""

    @property
    def section(self) -> Section:
        return _FIRST_RANKS[max(each for each in _FIRST_RANKS if each <= self.rank)]

    @property
    def phrase(self) -> str:
        """The label, where no section's heading stands above it."""
        return f"Waits f{self.label[1:]}" if self.section == "waiting" else self.label


STATES = {
    each.name: each
    for each in (
        State("LeftFailed", 0, "Failed, not rolled back", "rollback"),
        State("LeftStalled", 1, "Stalled, not rolled back", "rollback"),
        State("RevertFailed", 2, "Can't be rolled back at present; it still runs the release", "history"),
        State("Crashing", 5, "Runs a release that is in a crash loop", "rollback"),
        State("RollingBack", 6, "Rolling back", "history"),
        State("WriteFailed", 7, "Git or the cluster gives no answer; its rollout waits", "history"),
        State("SyncStalled", 8, "Its sync has failed, or is late", "history"),
        State("NoData", 9, "Stalled; a check has no data", "history"),
        State("ImageNotTrusted", 11, "Release not trusted", "explain"),
        State("CheckFailed", 12, "Check failed", "explain"),
        State("InvalidAnnotation", 13, "Left alone; its annotation can't be read", "explain"),
        State("ManualCanary", 120, "Canary, promoted only by approval", "approve"),
        State("Canary", 121, "Canary"),
        State("Syncing", 122, "On its way through Git"),
        State("OnDelete", 123, "Updated; waits for someone to delete the pods"),
        State("Rolling", 124, "Replacing pods"),
        State("Soaking", 125, "Runs it; watched before a later wave may"),
        State("Deploying", 126, "Patched; waits for its deployer"),
        State("ControllerWaits", 127, "Its own controller has paused it, or runs an analysis"),
        State("WouldUpdate", 130, "Would update"),
        State("SyncSuspended", 168, "For a sync by hand, or a sync window; it is written"),
        State("AwaitingWindow", 170, "For a maintenance window", "now"),
        State("Other", 171, "For another reason", "explain"),
        State("Skipped", 180, "Left alone"),
        State("NoNewVersion", 190, "Up to date"),
        *(State(code, rule.urgency, rule.label, rule.command) for code, rule in HOLDS.items()),
    )
}
"""By name, which is the reason code wherever one decides."""

CURRENT, SKIPPED, WINDOW = STATES["NoNewVersion"], STATES["Skipped"], STATES["AwaitingWindow"]
RUNS_A_BAD_RELEASE = {
    "failed": STATES["RunsFailedRelease"],
    "blocked": STATES["RunsBlockedRelease"],
    "crashing": STATES["Crashing"],
}
"""By `Running.problem`."""
