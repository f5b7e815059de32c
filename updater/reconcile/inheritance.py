"""Hands what a workload had under one policy on to the policy that takes it over: slots, failures and pauses."""

import asyncio

from updater.kube.workload_cache import WorkloadCache
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Rollout
from updater.model.image import ImageRef
from updater.model.time import Clock
from updater.model.workload import Key
from updater.policy.policy import Policies

_MAX_FORMER_POLICIES = 5


class PolicyInheritance:
    def __init__(self, policies: Policies, workloads: WorkloadCache, ledger: Ledger, clock: Clock) -> None:
        self._policies, self._workloads, self._ledger, self._clock = policies, workloads, ledger, clock
        self._names = {each.name for each in policies.in_order}
        self._lock = asyncio.Lock()

    async def apply(self) -> None:
        """For the policies that have left the config. It comes before every reconcile, since slots concern all."""
        ledger, stored = self._ledger, self._ledger.workloads.stored_policies
        if stored <= self._names or ledger.problem:
            return
        async with self._lock:
            await self._workloads.wait_until_listed()
            vanished = stored - self._names
            for state in [each for each in ledger.states() if each.policies & vanished] if vanished else ():
                former = dict.fromkeys(
                    [*state.entry.holds.former_policies, *sorted(state.policies & vanished)]
                )
                state.set_holds(former_policies=tuple(former)[-_MAX_FORMER_POLICIES:])
                ledger.workloads.put(state.entry)
            for name, update in list(ledger.sets) if vanished else ():
                batches = {
                    n: each.replace(members=tuple(map(self._inherit, each.members)))
                    for n, each in update.batches.items()
                }
                ledger.sets.put(name, update.replace(batches=batches))
            stored -= vanished

    def carry_pauses(self, state: WorkloadState, stored: Entry | None) -> None:
        """A pause covers the containers that its policy had, even if it is renamed or they move to another."""
        if stored is None or not (self._ledger.controls.all or stored.holds.paused_under):
            return
        paused = {each.policy for each in self._ledger.controls.pauses(self._clock())}
        owners = self._owners(state.key)
        before = [(name, each.policy) for name, each in stored.offered.items()]
        before += stored.holds.paused_under.items()
        under = {name: policy for name, policy in before if policy in paused and policy != owners.get(name)}
        if under != state.entry.holds.paused_under and not self._ledger.problem:
            state.set_holds(paused_under=under)

    def _inherit(self, rollout: Rollout) -> Rollout:
        if rollout.policy in self._names:
            return rollout
        owners = self._owners(rollout.key)
        heir = next((owners[name] for name in rollout.changes if name in owners), rollout.policy)
        # Otherwise the next wave would wait for a rollout that has happened already.
        for change in rollout.changes.values() if rollout.verdict == "passed" else ():
            known = self._ledger.releases.get(rollout.policy, change.digest)
            if known and not known.is_bad and not self._ledger.releases.get(heir, change.digest):
                image = ImageRef.parse(change.image)
                self._ledger.releases.note(heir, image, known.seen, tag=known.tag, passed=known.passed)
        return rollout.replace(policy=heir)

    def _owners(self, key: Key) -> dict[str, str]:
        """The policy that now owns each container."""
        workload = self._workloads.get(key)
        owners = self._policies.owner_by_container(workload) if workload else {}
        return {name: policy.name for name, policy in owners.items()}
