"""The slots under `maxConcurrent`, and the queue for them. The ledger counts one for each set that is under way."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from typing import NamedTuple

from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.model.workload import Key
from updater.policy.policies import Policies
from updater.policy.policy import Policy


class _Queue(NamedTuple):
    policy: Policy
    waiting: dict[Key, bool]
    """In order of arrival, and whether each has been requeued for a free slot."""


class Slots:
    """Related workloads wait under the key of their first."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queues: dict[str, _Queue] = {}
        """By the policy's id."""

    def is_free(self, policy: Policy, key: Key, name: str) -> bool:
        """For the set of this name. The caller puts it in the ledger before it awaits anything."""
        if policy.rollout.max_concurrent is None or self._ledger.sets.holds_slot(name, policy.id):
            return True
        waiting, free = queue.waiting if (queue := self._queues.get(policy.id)) else {}, self._free(policy)
        # The queue comes first. Otherwise, with frequent releases, whoever frees a slot would take it again.
        return len(waiting) < free or key in islice(waiting, free)

    def set_waiting(self, keys: Collection[Key], policies: Collection[Policy]) -> None:
        """These related workloads join the policies' queues, or keep their position in them, and leave all others."""
        joined = {self._join(each, min(keys)) for each in policies}
        for policy_id, queue in list(self._queues.items()):
            for key in sorted(keys)[policy_id in joined :]:
                queue.waiting.pop(key, None)
            # Empty queues would slow this loop, which runs for each reconcile.
            if not queue.waiting:
                del self._queues[policy_id]

    def restore_queues(
        self, policies: Policies, workloads: WorkloadCache, first_of: Callable[[Key], Key]
    ) -> None:
        """Queues those that an earlier run left waiting. The least recently updated comes first."""
        waiting = []
        for entry in self._ledger.workloads:
            queued = {each.policy for each in entry.offered.values() if each.hold == "concurrency"}
            if queued and (workload := workloads.get(entry.key)):
                rollouts = self._ledger.state_of(workload).rollouts
                updated = max((each.finished.timestamp() for each in rollouts if each.finished), default=0)
                owners = (each for each in policies.may_own(workload) if each.id in queued)
                waiting += [(updated, first_of(entry.key), each) for each in owners]
        for _, key, policy in sorted(waiting, key=lambda each: each[:2]):
            self._join(policy if policy.rollout.max_concurrent else policy.parent or policy, key)

    def pop_due(self) -> Iterator[Key]:
        """The waiting workloads for which a slot has become free since the last call."""
        for policy, waiting in self._queues.values():
            for key in [each for each in islice(waiting, self._free(policy)) if not waiting[each]]:
                waiting[key] = True
                yield key

    def _join(self, policy: Policy, key: Key) -> str:
        """An UpdatePolicy keeps its queue when it changes."""
        waiting = queue.waiting if (queue := self._queues.get(policy.id)) else {}
        waiting[key] = False
        self._queues[policy.id] = _Queue(policy, waiting)
        return policy.id

    def _free(self, policy: Policy) -> int:
        return max((policy.rollout.max_concurrent or 0) - self._ledger.sets.slots_taken(policy.id), 0)
