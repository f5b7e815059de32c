"""Hands what a workload had under one policy on to the policy that takes it over: rollouts, failures and pauses."""

import asyncio
from collections.abc import Callable, Iterable, Mapping

from updater.kube.workload_cache import WorkloadCache
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger
from updater.ledger.releases import Release
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import UpdateSet
from updater.ledger.waves import LocalWave
from updater.model.image import ImageRef
from updater.model.policy_ids import config_policy, is_team_policy, names_of, namespace_of, policy_name
from updater.model.time import Clock
from updater.model.workload import Key, Workload
from updater.policy.policies import Policies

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
            checked = set(stored)
            if vanished := {each for each in checked if config_policy(each) not in self._names}:
                await self._workloads.wait_until_listed()
                for state in [each for each in ledger.states() if each.policies & vanished]:
                    own = sorted(state.policies & vanished)
                    _add_former_policies(state, [*map(config_policy, own), *own])
                    ledger.workloads.put(state.entry)
                for name, update in list(ledger.sets):
                    ledger.sets.put(name, _with_each(update, self._after_its_policy_has_left))
            stored -= checked

    def carry_holds(self, state: WorkloadState, stored: Entry | None) -> None:
        """A pause covers the containers that its policy had, and so does a failure under an UpdatePolicy."""
        state.has_other_owners = (
            self._policies.change_detector(state.workload) if self._policies.delegates else None
        )
        if stored is None or self._ledger.problem:
            return
        before = {name: each.policy for name, each in stored.offered.items()}
        has_pauses = self._ledger.controls.all or stored.holds.paused_under
        if not has_pauses and not any(map(is_team_policy, before.values())):
            return
        owners = self._owners(self._workloads.get(state.key))
        left = (each for name, each in before.items() if is_team_policy(each) and each != owners.get(name))
        _add_former_policies(state, filter(self._ledger.releases.has_faults, left))
        pauses, under = self._ledger.controls.pauses(self._clock()), {}
        earlier = stored.holds.paused_under
        for name in before.keys() | earlier.keys():
            former = (
                (names_of(before.get(name, "")) | {earlier.get(name, "")})
                - names_of(owners.get(name, ""))
                - {""}
            )
            if own := [each for each in pauses if each.policy in former]:
                under[name] = max(own, key=lambda each: each.ends_at).policy
        if under != state.entry.holds.paused_under:
            state.set_holds(paused_under=under)

    def among_teams(self, update: UpdateSet, states: Mapping[Key, WorkloadState]) -> UpdateSet:
        """Rollouts follow their containers between a policy and the UpdatePolicies that refine it."""

        def inherit(rollout: Rollout) -> Rollout:
            if self._policies.why_unlisted(rollout.key.namespace):
                return rollout
            heir = self._heir(rollout, states[rollout.key].workload.with_images(rollout.previous_images))
            return (
                self._under(heir, rollout)
                if config_policy(heir) == config_policy(rollout.policy)
                else rollout
            )

        has_teams = self._policies.delegates or any(is_team_policy(each.policy) for each in update.rollouts())
        return _with_each(update, inherit) if has_teams and not self._ledger.problem else update

    def forget_deleted_teams(self) -> None:
        """Otherwise a team could fill the ledger with one new name after another."""
        releases, policies = self._ledger.releases, self._policies
        gone = {
            each
            for each in releases.teams.policies
            if policy_name(each) not in policies.teams_in(namespace := namespace_of(each))
            and not policies.why_unlisted(namespace)
        }
        if gone:
            states = self._ledger.states(set(map(namespace_of, gone)))
            in_use = {policy for each in states for policy in each.policies}
            former = {policy for each in states for policy in each.entry.holds.former_policies}
            releases.forget_policies(gone - in_use, keep_faults_of=former)

    def _after_its_policy_has_left(self, rollout: Rollout) -> Rollout:
        if config_policy(rollout.policy) in self._names:
            return rollout
        return self._under(self._heir(rollout, self._workloads.get(rollout.key)), rollout)

    def _heir(self, rollout: Rollout, workload: Workload | None) -> str:
        owners = self._owners(workload)
        return next((owners[name] for name in rollout.changes if name in owners), rollout.policy)

    def _under(self, heir: str, rollout: Rollout) -> Rollout:
        if heir == rollout.policy:
            return rollout
        releases = self._ledger.releases
        for change in rollout.changes.values():
            if (known := releases.get(rollout.policy, change.digest)) is None:
                continue
            own = releases.note(heir, ImageRef.parse(change.image), known.seen)
            # Otherwise the next wave would wait for a rollout that has happened already.
            if (
                rollout.verdict == "passed"
                and not own.passed
                and self._has_passed(known, rollout.key.namespace)
            ):
                releases.note(heir, ImageRef.parse(change.image), known.seen, passed=known.passed)
        return rollout.replace(policy=heir)

    def _has_passed(self, release: Release, namespace: str) -> bool:
        """A team's pass must not leave behind a fault that outweighs it in its namespace."""
        team = LocalWave(self._ledger, config_policy(release.policy)).in_namespace(namespace, release.digest)
        is_outweighed = is_team_policy(release.policy) and team and team.state not in {"passed", "blocked"}
        return bool(release.passed) and not release.has_fault and not is_outweighed

    def _owners(self, workload: Workload | None) -> dict[str, str]:
        """The id of the policy that now owns each container."""
        owners = self._policies.owner_by_container(workload) if workload else {}
        return {name: policy.id for name, policy in owners.items()}


def _add_former_policies(state: WorkloadState, policies: Iterable[str]) -> None:
    known = state.entry.holds.former_policies
    if (former := tuple(dict.fromkeys([*known, *policies]))[-_MAX_FORMER_POLICIES:]) != known:
        state.set_holds(former_policies=former)


def _with_each(update: UpdateSet, change: Callable[[Rollout], Rollout]) -> UpdateSet:
    """The same object if nothing changes."""
    for number, batch in update.batches.items():
        if (members := tuple(map(change, batch.members))) != batch.members:
            update = update.with_batch(number, batch.replace(members=members))
    return update
