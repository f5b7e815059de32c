"""The stored form of an update set: a release, the workloads that take it together, and how far each has come.

A set is stored from its first write or pull request for as long as a member runs its release, so that a late
failure, a block or `updater rollback` finds the same members. This is part of the ledger's format: add, but
never rename.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from updater.ledger.job_runs import AwaitedImage
from updater.ledger.rollouts import Rollout
from updater.ledger.stored import Stored
from updater.model.workload import Key

TargetName = Literal["patch", "chart_patch", "commit", "pull_request"]
Review = Literal["", "auto", "manual"]
"""Who accepts a proposed write. Empty if writes are not proposed."""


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
