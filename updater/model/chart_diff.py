"""What differs between the renders of two versions of a chart. It holds nothing of a Secret, and no value."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from updater.model.platform import Placement
from updater.model.workload import Key, PullIdentity

HookTime = Literal["before", "after"]
"""Before the workloads change, or after."""


class ImageUse(NamedTuple):
    image: str
    identity: PullIdentity
    placement: Placement


class StatefulChange(NamedTuple):
    """An object of a stateful kind gets a new image."""

    key: Key
    old_tags: tuple[str, ...]
    new_tag: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartDiff:
    lines: tuple[str, ...]
    """For people."""
    note: str
    """What every record of the update should say."""
    new_images: tuple[ImageUse, ...]
    old_images: tuple[str, ...]
    workloads: tuple[Key, ...]
    """Of both versions."""
    changes_crds: bool
    stateful_changes: tuple[StatefulChange, ...]
    hooks: tuple[HookTime, ...]
    """Of the hooks that run pods and are no tests."""
