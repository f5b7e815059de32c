"""Every target, way of moving and ending, with what each cell must end in."""

from typing import NamedTuple

OLD, NEW = "1.0.0", "1.1.0"

TARGETS = {
    "patch": None,
    "commit": {},
    "auto-merge": {"pullRequest": {"merge": "auto"}},
    "manual-merge": {"pullRequest": {"merge": "manual"}},
}
WAYS = {
    "alone": {"web": "web"},
    "group": {"web": "web", "worker": "worker"},
    # A patch has no line, so there the two only have their image in common.
    "shared-line": {"web": "web", "worker": "web"},
    "after-staging": {"staging": "web", "web": "web"},
}
"""Each workload, with its repository."""
ENDINGS = ("healthy", "crash", "stall", "block", "undo", "deleted", "made-anew", "killed")

_CURRENT, _FAILED, _STALLED = (NEW, "NoNewVersion"), (OLD, "ReleaseFailed"), (OLD, "Stalled")
_BLOCKED, _UNDONE = (OLD, "Blocked"), (OLD, "Reverted")


class Cell(NamedTuple):
    target: str
    way: str
    ending: str

    def __str__(self):
        return " ".join(self)

    @property
    def workloads(self):
        return WAYS[self.way]

    @property
    def subject(self):
        """The workload that meets the ending: the last of a group, and the first of two waves."""
        return {"alone": "web", "after-staging": "staging"}.get(self.way, "worker")

    @property
    def has_line(self):
        return self.way == "shared-line" and self.target != "patch"

    @property
    def fault(self):
        return {"crash": "CrashLoopBackOff", "stall": "Unschedulable"}.get(self.ending)

    def policies(self, **rollout):
        git = TARGETS[self.target]
        common = {"source": {"registry": {}}, "rollout": rollout} | (
            {} if git is None else {"writeTo": {"git": git}}
        )
        if self.way == "after-staging":
            return [
                common | {"name": "staging", "select": {"names": ["staging"]}},
                common
                | {"name": "prod", "select": {"names": ["web"]}, "rollout": rollout | {"after": "staging"}},
            ]
        group = {"group": {"by": "part-of", "order": ["web"]}} if self.way == "group" else {}
        return [common | group | {"name": "prod", "select": {"names": [*self.workloads]}}]

    def expected(self):
        """For each workload: the version that it runs, and the state that `updater status` shows."""
        own = {"crash": _FAILED, "stall": _STALLED, "block": _BLOCKED, "undo": _UNDONE, "deleted": None}
        subject = own.get(self.ending, _CURRENT)
        if self.has_line and self.ending == "stall":
            # Nothing is known against the release, and the revert would take it from the other as well.
            subject = (NEW, "LeftStalled")
        ends = {"web": self._end_of_the_other(subject), self.subject: subject}
        return {name: each for name, each in ends.items() if each}

    def _end_of_the_other(self, subject):
        if self.ending in {"healthy", "made-anew", "killed"}:
            return _CURRENT
        if self.way == "after-staging":
            return {"crash": (OLD, "WaveFailed"), "undo": (OLD, "WaveFailed"), "block": _BLOCKED}.get(
                self.ending, (OLD, "AwaitingWave")
            )
        if self.way == "group":
            return (OLD, "AwaitingGroup") if self.ending == "crash" else _CURRENT
        return (
            _CURRENT if self.ending == "deleted" or (self.ending == "undo" and not self.has_line) else subject
        )


CELLS = [Cell(target, way, ending) for target in TARGETS for way in WAYS for ending in ENDINGS]

SAMPLE = [
    Cell(target, [*WAYS][(row + column) % len(WAYS)], ending)
    for row, ending in enumerate(ENDINGS)
    for column, target in enumerate(TARGETS)
]
"""A quarter of the cells, in which every two values meet."""
