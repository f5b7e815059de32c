"""Which workloads are reconciled together: those of one group, of one update set, or on one line in Git."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterable
from weakref import WeakValueDictionary

from updater.kube.workload_cache import WorkloadCache
from updater.ledger.sets import UpdateSets
from updater.model.workload import Key, Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy

MAX_GROUP_SIZE = 50

Group = tuple[str, Key]
"""With the name of the policy that sets `group`."""


def group_of(policy: Policy, workload: Workload) -> Group | None:
    key = policy.group_of(workload)
    return (policy.group.owner, key) if key and policy.group else None


class NotYetError(Exception):
    """The reconcile can't end until others have run, or until it has more members. It is queued again then."""


class Related:
    def __init__(self, policies: Policies, sets: UpdateSets) -> None:
        self._policies, self._sets = policies, sets
        self._has_groups = policies.delegates or any(each.group for each in policies.in_order)
        self._groups_of: dict[Key, list[Group]] = {}
        self._members: dict[Group, set[Key]] = {}
        self._lines: dict[Key, frozenset[Key]] = {}
        """Only a planned edit shows who shares a line, so this is what the last reconcile found."""
        self._locks: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def of(self, key: Key) -> list[Key]:
        """With the workload itself. The first is the one that is queued for all."""
        found, unvisited = {key}, [key]
        while unvisited:
            unvisited += (new := self._neighbours(unvisited.pop()) - found)
            found |= new
        return sorted(found)

    @contextlib.asynccontextmanager
    async def locked(self, key: Key, workloads: WorkloadCache) -> AsyncIterator[list[Key]]:
        """Gives the related workloads. Their locks are taken in one order, so no two reconciles wait for each other."""
        if key in self._groups_of:
            await workloads.wait_until_listed()
        while True:
            keys, held = self.of(key), []
            try:
                for each in keys:
                    await (lock := self._locks.setdefault(each, asyncio.Lock())).acquire()
                    held.append(lock)
                if keys == self.of(key):
                    yield keys
                    return
            finally:
                for lock in held:
                    lock.release()

    def note(self, workload: Workload) -> None:
        """For each workload that is read from the cluster, and each that is found to be gone."""
        if not self._has_groups:
            return
        for group in self._groups_of.pop(workload.key, ()):
            self._members[group].discard(workload.key)
            if not self._members[group]:
                del self._members[group]
        for group in dict.fromkeys(
            filter(None, (group_of(each, workload) for each in self._policies.may_own(workload)))
        ):
            self._groups_of.setdefault(workload.key, []).append(group)
            self._members.setdefault(group, set()).add(workload.key)

    def groups_of(self, key: Key) -> Collection[Group]:
        return self._groups_of.get(key, ())

    def is_too_large(self, group: Group) -> bool:
        return len(self._members.get(group, ())) > MAX_GROUP_SIZE

    def set_lines(self, reconciled: Collection[Key], lines: Iterable[Collection[Key]]) -> None:
        """Replaces the links among the reconciled workloads. One that another reconcile has made meanwhile stays.

        Each link goes both ways, or a workload would be queued under a key whose reconcile leaves it out.
        """
        for key in reconciled:
            if others := self._lines.pop(key, frozenset()).difference(reconciled):
                self._lines[key] = others
        for line in map(frozenset, lines):
            for key in line:
                self._lines[key] = line | self._lines[key] if key in self._lines else line

    def _neighbours(self, key: Key) -> set[Key]:
        found = set(self._lines.get(key, ())).union(*map(self._sets.members_of, self._sets.names_of(key)))
        for group in self.groups_of(key):
            found.update(() if self.is_too_large(group) else self._members[group])
        return found
