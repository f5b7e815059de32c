"""A policy's limits on the version, whichever way the tags are ordered."""

from dataclasses import dataclass
from typing import Literal

from updater.model.ranges import Numbers, Range

Allow = Literal["patch", "minor", "major"]

_FIXED_PARTS = {"patch": 2, "minor": 1, "major": 0}


@dataclass(frozen=True, slots=True)
class Limits:
    allow: Allow = "minor"
    range: Range | None = None
    prerelease: bool = False
    narrower: tuple["Limits", ...] = ()
    """A workload's own."""

    def __post_init__(self) -> None:
        if self.allow not in _FIXED_PARTS:
            raise ValueError(f"allow must be patch, minor or major, not {self.allow!r}")

    def why_excluded(self, numbers: Numbers, running: Numbers | None, *, is_pre_release: bool) -> str:
        """Empty if the version is within the limits. Without `running`, `allow` doesn't apply."""
        if is_pre_release and not self.prerelease:
            return "is a pre-release"
        if self.range and not self.range.contains(numbers):
            return f"is outside the range {self.range.text}"
        fixed = _FIXED_PARTS[self.allow]
        if running is not None and numbers[:fixed] != running[:fixed]:
            return f"is beyond allow: {self.allow}"
        reasons = (each.why_excluded(numbers, running, is_pre_release=False) for each in self.narrower)
        return next((f"{each}, which the workload sets" for each in reasons if each), "")
