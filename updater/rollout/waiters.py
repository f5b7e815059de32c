"""Requeues the workloads whose decision depends on another workload's rollout."""

from collections.abc import Iterable

from updater.kube.workload_cache import WorkloadCache
from updater.model.image import digest_of
from updater.model.policy_ids import names_of
from updater.model.workload import Key


class Waiters:
    """A workload waits for a policy, under `after`, or for the workload that proves a release."""

    def __init__(self, workloads: WorkloadCache) -> None:
        self._workloads = workloads
        self._waiting: dict[str | Key, set[Key]] = {}
        self._changed: set[str | Key] = set()
        self._digests: set[str] = set()
        self._due: list[Key] = []

    def wait_for(self, subject: str | Key, key: Key) -> None:
        self._waiting.setdefault(subject, set()).add(key)

    def notify(self, subject: str | Key) -> None:
        self._changed.add(subject)
        if isinstance(subject, str):
            self._changed.update(names_of(subject))

    def notify_users_of(self, digest: str) -> None:
        """For every workload whose spec names the digest."""
        self._digests.add(digest)

    def requeue(self, key: Key) -> None:
        self._due.append(key)

    def pop_requested(self) -> list[Key]:
        """Only those that `requeue` has named."""
        due, self._due = self._due, []
        return due

    def pop_due(self) -> Iterable[Key]:
        due, changed, digests = self.pop_requested(), self._changed, self._digests
        self._changed, self._digests = set(), set()
        due += [key for subject in changed for key in self._waiting.pop(subject, ())]
        for workload in self._workloads if digests else ():
            if any(digest_of(each.image) in digests for each in workload.containers):
                due.append(workload.key)
        return due
