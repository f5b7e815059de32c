"""Decides for the workloads of a reconcile, starts the sets that may start, and has the others queued in their turn."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from time import monotonic

from updater.coordination.decisions import Decided, Decisions
from updater.coordination.groups import GroupPlan, Groups
from updater.coordination.related import NotYetError
from updater.coordination.riskiest_last import RiskiestLast
from updater.coordination.slots import Slots
from updater.coordination.starter import Starter
from updater.decide.decider import check_failed
from updater.decide.decision import PolicyDecision
from updater.model.outcomes import Held, ignoring_window
from updater.model.workload import Key
from updater.policy.policies import Policies
from updater.rollout.recorder import Loaded
from updater.rollout.waiters import Waiters


@dataclass(frozen=True, slots=True)
class Coordinator:
    policies: Policies
    decisions: Decisions
    groups: Groups
    starter: Starter
    riskiest_last: RiskiestLast
    slots: Slots
    waiters: Waiters

    async def decide_and_start(self, loaded: Loaded) -> dict[Key, list[PolicyDecision]] | None:
        """None if a later reconcile must decide: a server is slow while pods must be watched, or others go first."""
        began = monotonic()
        try:
            async with asyncio.timeout_at(loaded.deadline()):
                everyone, groups = await self._decide(loaded)
        except TimeoutError:
            self.riskiest_last.note_heard(loaded.states, began)
            return None
        try:
            started = await self.starter.start(loaded, everyone, groups)
        except NotYetError:
            self.riskiest_last.note(loaded.states, everyone, began, is_final=False)
            return None
        self.riskiest_last.note(loaded.states, everyone, began, is_final=True)
        self.slots.set_waiting(loaded.states, started.queued_under)
        for group in groups:
            group.report_skew(started.moving)
        decisions: dict[Key, list[PolicyDecision]] = {key: [] for key in loaded.states}
        for each in everyone:
            decisions[each.key].append(each.decision)
            self._wake_when_due(each)
        return decisions

    def give_up(self, keys: Collection[Key]) -> None:
        """For a reconcile that has failed, so that nobody waits for it."""
        self.slots.set_waiting(keys, [])
        self.riskiest_last.note(keys, [], monotonic(), is_final=True)

    def pop_due(self) -> list[Key]:
        """The workloads whose wait may have ended since the last call."""
        return [*self.slots.pop_due(), *self.waiters.pop_due()]

    async def _decide(self, loaded: Loaded) -> tuple[list[Decided], Sequence[GroupPlan]]:
        """Each workload is decided once. Only a member whose group agrees on another version is asked again."""
        self.groups.share_retries(loaded.states.values())
        everyone = []
        for state in loaded.states.values():
            for policy, containers in self.policies.owners(state.workload).items():
                if state.error:
                    decision = check_failed(policy, containers, state.error)
                else:
                    decision = await self.decisions.decide(state, policy, containers)
                state.warnings += decision.window.errors if decision.window else ()
                everyone.append(Decided(state, containers, decision))
        return everyone, await self.groups.agree(everyone, loaded.sets.values())

    def _wake_when_due(self, decided: Decided) -> None:
        for outcome in map(ignoring_window, decided.decision.outcomes.values()):
            decided.state.requeue(outcome.until if isinstance(outcome, Held) else None)
            for after in decided.policy.rollout.after if outcome.next_version else ():
                self.waiters.wait_for(after, decided.key)
            sets = self.decisions.ledger.sets
            if outcome.next_version and (other := sets.rollout_on_same_pods(decided.state.workload)):
                self.waiters.wait_for(other.policy, decided.key)
