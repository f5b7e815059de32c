"""The seam through which everything is written: an update, its revert, a canary, a Job, the deletion of a pod.

A policy chooses its target once: `patch`, `chart_patch`, `commit` or `pull_request`. The rest asks each the same
questions, and stores their `plan` and `state` without reading them. A write may be repeated after a crash, so each
is idempotent. One that fails raises CheckError, whose `refused` says that it certainly changed nothing.
"""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from updater.kube.api import Guard
from updater.ledger.job_runs import JobRun
from updater.ledger.rollouts import Rollout
from updater.ledger.update_sets import Review, TargetName
from updater.model.holds import HoldReason
from updater.model.outcomes import Updated
from updater.model.pod import Pod
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy
from updater.targets.gates import Gates, Shown
from updater.targets.status import Sync, WriteStatus


class Reader(NamedTuple):
    """A container whose image a line sets."""

    key: Key
    container: str
    policy: Policy | None
    """None if no policy writes this container there."""


@dataclass(frozen=True, slots=True)
class Plan:
    """Where a workload's updates would be written."""

    data: dict[str, Any] = field(default_factory=dict)
    destination: str = ""
    is_proposed: bool = False
    """Whether the write is offered for review first."""
    files: Mapping[str, str] = field(default_factory=dict)
    """By container, as are the next three."""
    tag_only: Sequence[str] = ()
    lines: Mapping[str, Hashable] = field(default_factory=dict)
    """Equal for two containers that would change the same line."""
    readers: Mapping[str, Sequence[Reader]] = field(default_factory=dict)
    """The other containers that its line sets."""
    note: str = ""
    hold: HoldReason | None = None
    """Why it must not be written at present, even if maintenance is open."""


@dataclass(frozen=True, slots=True)
class Write:
    """A batch as its target sees it."""

    members: Sequence[Rollout]
    workloads: Mapping[Key, Workload]
    review: Review
    """Of the update or, during a rollback, of its revert."""
    state: Mapping[str, Any]
    keep: Callable[[dict[str, Any]], None]
    """Replaces the batch's `state`. With that, the members that were proposed become the batch's own."""
    store: Callable[[], Awaitable[None]]
    """Returns once what was kept is in the ledger."""

    @property
    def is_revert(self) -> bool:
        return any(each.is_rolling_back for each in self.members)


class Target(Protocol):
    async def plan(
        self, workload: Workload, policy: Policy, updates: Mapping[str, Updated]
    ) -> Plan | HoldReason:
        """Only reads."""

    async def propose(self, write: Write) -> WriteStatus:
        """Offers the update for review, or brings the offer up to date. Only for a batch with `review`."""

    async def apply(self, write: Write, guard: Guard | None) -> WriteStatus:
        """Sends the new images to every pod. If there is a canary, this promotes it."""

    async def status(self, write: Write) -> WriteStatus:
        """Only reads."""

    async def revert(self, write: Write) -> WriteStatus:
        """Restores the previous images. It is repeated for as long as it stays proposed."""

    async def sync(self, workload: Workload, rollout: Rollout) -> Sync:
        """How far another tool is with deploying the write. Only reads, and never raises or takes long."""

    async def request_sync(self, write: Write) -> Mapping[Key, str]:
        """Hurries that tool. For each member, says which sync it has ended to make way for a revert, if any."""

    async def cancel(self, write: Write) -> WriteStatus:
        """Ends what is still open, and empties `state`. If a person has just accepted the update, it is `written`."""


@runtime_checkable
class ShowsGates(Protocol):
    """A target whose proposals a person could accept at any time. A dry run's is none."""

    async def show_gates(self, write: Write, gates: Gates) -> Shown:
        """Tells the reviewers, and takes back a `queued` write unless they are open. Only for a batch with `state`."""


class ClusterWrites(Protocol):
    """What is written to the cluster under every target. Those that change the workload return it."""

    async def start_canary(self, workload: Workload, rollout: Rollout, guard: Guard | None) -> Workload: ...

    async def remove_canary(self, workload: Workload, rollout: Rollout | None) -> Workload:
        """Without a rollout, it removes a canary Deployment."""

    async def start_job(self, run: JobRun, guard: Guard | None) -> str:
        """A Job of that name that exists is taken as ours. Returns why the cluster refuses it, if it does."""

    async def reset_partition(self, workload: Workload, guard: Guard | None) -> Workload: ...

    async def delete_pod(self, workload: Workload, pod: Pod, guard: Guard | None) -> bool:
        """Returns False if the pod was gone already."""

    async def give_up_ownership(self, workload: Workload) -> Workload:
        """Lets another tool's server-side apply change the images again."""


class Targets(NamedTuple):
    by_name: Mapping[TargetName, Target]
    cluster: ClusterWrites
