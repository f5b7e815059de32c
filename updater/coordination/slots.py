"""The slots under `maxConcurrent`, and the queue for them. The ledger counts one for each set that is under way."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

from updater.ledger.ledger import Ledger
from updater.model.workload import Key, Workload
from updater.policy.policy import Policy


class Slots:
    """Related workloads wait under the key of their first."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._queues: dict[Policy, dict[Key, bool]] = {}
        """In order of arrival, and whether each has been requeued for a free slot."""

    def is_free(self, policy: Policy, key: Key, name: str) -> bool:
        """For the set of this name. The caller puts it in the ledger before it awaits anything."""
        if policy.rollout.max_concurrent is None or self._ledger.sets.holds_slot(name, policy.name):
            return True
        queue, free = self._queues.get(policy, {}), self._free(policy)
        # The queue comes first. Otherwise, with frequent releases, whoever frees a slot would take it again.
        return len(queue) < free or key in islice(queue, free)

    def set_waiting(self, keys: Collection[Key], policies: Collection[Policy]) -> None:
        """These related workloads join the policies' queues, or keep their position in them, and leave all others."""
        for policy in policies:
            self._queues.setdefault(policy, {})[min(keys)] = False
        for policy, queue in list(self._queues.items()):
            for key in sorted(keys)[policy in policies :]:
                queue.pop(key, None)
            # Empty queues would slow this loop, which runs for each reconcile.
            if not queue:
                del self._queues[policy]

    def restore_queues(self, policies: Iterable[Policy], first_of: Callable[[Key], Key | None]) -> None:
        """Queues those that an earlier run left waiting. The least recently updated comes first."""
        by_name, waiting = {policy.name: policy for policy in policies}, []
        for entry in self._ledger.workloads:
            queued = {each.policy for each in entry.offered.values() if each.hold == "concurrency"}
            if queued and (key := first_of(entry.key)):
                rollouts = self._ledger.state_of(Workload(*entry.key)).rollouts
                updated = max((each.finished.timestamp() for each in rollouts if each.finished), default=0)
                waiting += [(updated, key, name) for name in queued & by_name.keys()]
        for _, key, name in sorted(waiting):
            self._queues.setdefault(by_name[name], {})[key] = False

    def pop_due(self) -> Iterator[Key]:
        """The waiting workloads for which a slot has become free since the last call."""
        for policy, queue in self._queues.items():
            for key in [each for each in islice(queue, self._free(policy)) if not queue[each]]:
                queue[key] = True
                yield key

    def _free(self, policy: Policy) -> int:
        return max((policy.rollout.max_concurrent or 0) - self._ledger.sets.slots_taken(policy.name), 0)
