"""A workload together with all that the ledger knows of it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import Any

from updater.ledger.controls import Control, Controls
from updater.ledger.entries import Entry
from updater.ledger.rollouts import Permission, Rollout
from updater.model.policy_ids import names_of
from updater.model.request import Request, Verb
from updater.model.workload import Key, Workload


@dataclass(slots=True, eq=False)
class WorkloadState:
    """A reconcile replaces these values as it goes. For those who only read the ledger, `workload` is just a name."""

    workload: Workload
    entry: Entry
    rollouts: Sequence[Rollout] = ()
    """Its part in each update set."""
    saved: Entry | None = None
    """The entry as it was last put in the ledger."""
    gone: str = ""
    """Why the workload can't be read any more."""
    has_started: bool = False
    """This reconcile has written an update, or started its canary."""
    may_promote: bool = False
    """This reconcile has found that its canary, or its migration, waits only for the proposal to be accepted."""
    is_patched: bool = False
    """This reconcile has changed the workload, so its status is about to change too."""
    error: str = ""
    """What stopped its rollout from going on."""
    must_retry: bool = False
    warnings: list[str] = field(default_factory=list)
    """What went wrong without stopping the reconcile."""
    invalid_annotations: list[str] = field(default_factory=list)
    """What the workload's own team must mend. It is no fault of the install."""
    requeue_at: datetime | None = None
    has_other_owners: Callable[[], bool] | None = None
    """Whether an UpdatePolicy has come, changed or gone for it since this reconcile began."""

    @property
    def key(self) -> Key:
        return self.workload.key

    @property
    def rollout(self) -> Rollout | None:
        """The one in flight."""
        in_flight = [each for each in self.rollouts if each.is_in_flight]
        return in_flight[0] if len(in_flight) == 1 else _newest(in_flight)

    @property
    def proposal(self) -> Rollout | None:
        return next((each for each in self.rollouts if each.phase == "proposed"), None)

    @property
    def latest(self) -> Rollout | None:
        """What `updater rollback` is about: the rollout in flight, or else the last whose release it has."""
        done = (each for each in self.rollouts if each.phase == "done")
        return self.rollout or _newest(each for each in done if len(each.undone) < len(each.changes))

    @property
    def awaits_promotion(self) -> bool:
        """Whether its canary waits for a person."""
        rollout = self.rollout
        if not (rollout and rollout.is_in_canary and rollout.canary and rollout.canary.manual):
            return False
        return not set(rollout.digests) <= set(self.entry.requests.approved)

    @property
    def policies(self) -> set[str]:
        """The ids of the policies that the ledger names as the workload's."""
        return {each.policy for each in self.entry.offered.values()} | {each.policy for each in self.rollouts}

    @property
    def policy_names(self) -> set[str]:
        """With those of their parents."""
        return names_of(*self.policies)

    def finished(self, container: str) -> Rollout | None:
        """The rollout that gave the container its image."""
        done = (each for each in self.rollouts if each.phase == "done" and container not in each.undone)
        return _newest(each for each in done if container in each.changes)

    def request(self, verb: Verb, now: datetime) -> Request | None:
        """The request in the workload's annotation, unless it is malformed, expired or used."""
        try:
            request = Request.on(self.workload, verb, now)
        except ValueError:
            return None
        if request is None or self.entry.requests.has_used(verb, request):
            return None
        seen = self.entry.requests.seen.get(verb)
        return request.unverified(verb) if seen and not seen.is_verified else request

    def now_request(self, rollout: Rollout, now: datetime) -> Request | None:
        """The `updater now` that opens maintenance for the rollout's next write."""
        request = self.request("now", now)
        return request if request and request.covers(rollout.digests) else rollout.permission.request

    def permission(self, trigger: str, request: Request | None, digests: Sequence[str]) -> Permission:
        """Its requester is whoever sent `updater now`, or else `approve` or `retry`."""
        requests = self.entry.requests
        people = [request.requester if request else None, *map(requests.requesters.get, digests)]
        approvers = (requests.requesters.get(each) for each in digests if each in requests.approved)
        requester, approver = (next(filter(None, each), None) for each in (people, approvers))
        return Permission(trigger=trigger, request=request, requester=requester, approver=approver)

    def pause(
        self, controls: Controls, policy: str, containers: Iterable[str], now: datetime
    ) -> Control | None:
        former = self.entry.holds.paused_under
        return controls.pause_of({policy, *(former[each] for each in containers if each in former)}, now)

    def set_entry(self, **changes: Any) -> None:
        self.entry = self.entry.replace(**changes)

    def set_holds(self, **changes: Any) -> None:
        self.set_entry(holds=self.entry.holds.replace(**changes))

    def set_requests(self, **changes: Any) -> None:
        self.set_entry(requests=self.entry.requests.replace(**changes))

    def requeue(self, at: datetime | None) -> None:
        """Keeps the earliest time."""
        if at:
            self.requeue_at = min(at, self.requeue_at or at)


def _newest(rollouts: Iterable[Rollout]) -> Rollout | None:
    return max(rollouts, key=attrgetter("started"), default=None)
