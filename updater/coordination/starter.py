"""Takes the decisions of a reconcile to their first write: form the sets, propose, wait for the turn, start."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from updater.coordination.before import has_unapproved_migration, hold_together, plan_jobs
from updater.coordination.decisions import Decided
from updater.coordination.groups import GroupPlan
from updater.coordination.lines import Lines
from updater.coordination.planning import PlannedBatch, PlannedSet, new_batch, plan_sets
from updater.coordination.proposal_gates import ProposalGates
from updater.coordination.proposals import Proposals
from updater.coordination.riskiest_last import RiskiestLast
from updater.coordination.slots import Slots
from updater.decide.gates import RETRY_HINT, failure_of
from updater.decide.in_flight import why_busy
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.ledger.sets import UpdateSets
from updater.ledger.shard import LedgerError
from updater.ledger.update_sets import EMPTY_SET, Batch
from updater.model.holds import HoldReason
from updater.model.time import Clock, next_multiple
from updater.policy.policy import Policy
from updater.rollout.controller import RolloutController
from updater.rollout.recorder import Loaded, Recorder
from updater.rollout.writes import Attempt

_REVIEW_INTERVAL = timedelta(seconds=10)


@dataclass(slots=True)
class Started:
    moving: set[Decided] = field(default_factory=set)
    """Those that have started, or will without anyone's help."""
    queued_under: list[Policy] = field(default_factory=list)
    """The policies that had no free slot."""


@dataclass(frozen=True, slots=True)
class Starter:
    lines: Lines
    proposals: Proposals
    gates: ProposalGates
    riskiest_last: RiskiestLast
    slots: Slots
    rollouts: RolloutController
    recorder: Recorder
    workloads: WorkloadCache
    ledger: Ledger
    clock: Clock

    async def start(
        self, loaded: Loaded, everyone: Sequence[Decided], groups: Sequence[GroupPlan]
    ) -> Started:
        """Raises NotYetError. Each update that doesn't start is held, with its reason."""
        sets = plan_sets(everyone, groups, self.lines.shared(loaded.states, everyone))
        for planned in sets:
            plan_jobs(planned, loaded.sets.values(), self.clock())
            if blocker := planned.blocker(in_window=False):
                planned.hold_for(*blocker, (each for batch in planned.batches for each in batch.members))
        await self.proposals.settle(loaded, everyone, sets)
        started, by_name = Started(), dict[str, PlannedSet]()
        for planned in sets:
            planned.name = self._name_for(loaded, planned, by_name)
            by_name[planned.name] = planned
            await self._start_set(loaded, planned, started)
        for name, update in loaded.sets.items():
            batches = by_name[name].batches if name in by_name else ()
            # A set that only waits gives up its slot, since what it waits for may need that slot.
            has_started = [each.has_started for each in batches]
            is_moving = any(has_started) or any(each.takes_slot for each in update.rollouts())
            keeps_slot = is_moving and not all(has_started) and not update.failure
            if keeps_slot != update.keeps_slot:
                self.recorder.put_set(loaded, name, update.replace(keeps_slot=keeps_slot))
        await self.gates.settle(loaded, everyone, sets)
        return started

    async def _start_set(self, loaded: Loaded, planned: PlannedSet, started: Started) -> None:
        blocker = planned.blocker(in_window=True)
        plans = (each.decision.plan for each, _ in planned.needs)
        planned.is_blocked = blocker is not None or any(each and each.hold for each in plans)
        for batch in planned.batches:
            self._hold_unless_next(planned, batch)
        if not (batches := [each for each in planned.batches if each.is_wanted]):
            return
        await self._open_set(loaded, planned, batches)
        if proposed := list(filter(_is_proposed, batches)):
            await self._propose(loaded, planned, proposed, started)
        for batch in filter(has_unapproved_migration, batches):
            batch.hold(
                "AwaitingApproval", "waits for `updater approve`, since its migration runs before the merge"
            )
        if blocker:
            planned.hold_for(
                *blocker, (one for each in batches for one in each.members if one.decision.is_due)
            )
        hold_together(planned.batches)
        if due := [each for each in batches if each.is_due]:
            await self.workloads.wait_until_listed()
        # Nothing is awaited from here until the set is in the ledger, so no other reconcile can take its turn.
        starting = self._take_turns(loaded, planned, due, started)
        attempts = await self.rollouts.start(loaded, planned.name, starting) if starting else {}
        for batch in (each for each in due if each.number in starting):
            _note_start(batch, attempts[batch.number], self.ledger.sets, self.clock())

    def _hold_unless_next(self, planned: PlannedSet, batch: PlannedBatch) -> None:
        busy = (why_busy(each.state, self.ledger.sets) for each in batch.members)
        if why := planned.why_not_its_turn(batch) or next(filter(None, busy), None):
            batch.hold(why.code, why.reason)
        elif not batch.is_wanted and batch.members[1:]:
            batch.hold("AwaitingGroup", "waits for the others that share its line")

    def _name_for(self, loaded: Loaded, planned: PlannedSet, taken: Collection[str]) -> str:
        """The latest stored set that this one continues, or a new name."""
        found = []
        proposed = {each.proposed_in[0] for each in planned.batches if each.proposed_in}
        for name, update in loaded.sets.items():
            is_its_proposal = name in proposed and not update.began
            if (planned.continues(update) or is_its_proposal) and name not in taken and not update.failure:
                found.append((update.began.timestamp() if update.began else 0, name))
        first = planned.batches[0].members[0].key
        return max(found)[1] if found else self.ledger.sets.new_name(first, {*loaded.sets, *taken})

    async def _open_set(self, loaded: Loaded, planned: PlannedSet, batches: Sequence[PlannedBatch]) -> None:
        """Notes the groups in the set, and numbers its batches. A proposal of another set moves into it."""
        name, update = planned.name, loaded.sets.get(planned.name, EMPTY_SET)
        if planned.groups or (update.order and not update.began):
            begun = update if update.began else EMPTY_SET
            order = tuple((dict(begun.order) | planned.order).items())
            update = update.replace(order=order, versions=begun.versions | planned.versions)
        if planned.awaited:
            awaited = {(each.key, each.container): each for each in (*update.awaited, *planned.awaited)}
            update = update.replace(awaited=tuple(awaited.values()))
        moved = []
        for number, batch in enumerate(batches, max(map(int, update.batches), default=-1) + 1):
            home, old = batch.proposed_in or (None, "")
            batch.number = old if home == name else str(number)
            if home and home != name:
                update = update.with_batch(batch.number, loaded.sets[home].batches[old])
                moved.append((home, old))
        self.recorder.put_set(loaded, name, update)
        if moved:
            # In this order, so that a crash can't lose a pull request.
            await self.recorder.store_set(loaded, name, is_optional=True)
        for home, old in moved:
            self.recorder.put_batch(loaded, home, old, None)

    async def _propose(
        self, loaded: Loaded, planned: PlannedSet, batches: list[PlannedBatch], started: Started
    ) -> None:
        """What is still due afterwards may be merged."""
        offers = {each.number: self._batch(loaded, planned, each, is_proposal=True) for each in batches}
        attempts = await self.rollouts.propose(loaded, planned.name, offers)
        for batch in batches:
            attempt, is_auto = attempts[batch.number], offers[batch.number].review == "auto"
            if attempt.error:
                _note_error(batch, attempt)
            elif (status := attempt.status) is None or status.state == "unknown":
                batch.members[0].state.requeue(self.clock())
                batch.hold("AwaitingReview", "waits for its pull request, which has just changed")
            elif batch.has_jobs and status.is_current and not is_auto:
                # Its Jobs come before a person's merge, once its window is open.
                if why := next(
                    (one.hold for each in batch.members if (one := each.decision.plan) and one.hold), None
                ):
                    batch.hold(why.code, why.reason)
            elif status.state != "mergeable" and (batch.is_due or not is_auto):
                if is_auto and status.is_current:
                    batch.members[0].state.requeue(next_multiple(self.clock(), _REVIEW_INTERVAL))
                    started.moving.update(batch.members)
                batch.hold("AwaitingReview", f"is proposed in {status.pull_request}, which {status.detail}")

    def _take_turns(
        self, loaded: Loaded, planned: PlannedSet, due: Sequence[PlannedBatch], started: Started
    ) -> dict[str, Batch]:
        """The batches that may start now. The others are held."""
        starting, key = dict[str, Batch](), min(loaded.states)
        for batch in due:
            first, why = batch.members[0], self._why_stale(batch)
            is_ordered = planned.group_of(first) and first.policy.group and first.policy.group.order
            if not why and not is_ordered:
                # Those that wait for the same migration start together, however risky each is.
                ahead = () if batch.needs_migration else starting.values()
                why = self.riskiest_last.why_wait(batch.members, loaded.states, ahead)
            # A team that waits for a slot of its own must not stand in its parent's queue, ahead of others.
            own = {each.policy for each in batch.members}
            policies = dict.fromkeys([*own, *(each.parent for each in own if each.parent)])
            full = [each for each in policies if not self.slots.is_free(each, key, planned.name)]
            if full and not why:
                started.queued_under.append(full[0])
                limit = full[0].rollout.max_concurrent
                whose = f" of policy {full[0].name}" * (len(policies) > 1)
                why = HoldReason("AwaitingSlot", f"waits for a slot under maxConcurrent: {limit}{whose}")
            if why:
                batch.hold(why.code, why.reason)
            else:
                starting[batch.number] = self._batch(loaded, planned, batch, is_proposal=False)
            if not why or why.rule.ends == "turn":
                started.moving.update(batch.members)
        hold_together(planned.batches)
        starting = {each.number: starting[each.number] for each in due if each.is_due}
        if starting:
            self.slots.set_waiting(loaded.states, started.queued_under)
        if starting and planned.batches[1:]:
            self.recorder.put_set(loaded, planned.name, loaded.sets[planned.name].replace(keeps_slot=True))
        return starting

    def _why_stale(self, batch: PlannedBatch) -> HoldReason | None:
        """While its decision waited for the registry, the release may have failed, or another begun on its pods."""
        for each in batch.members:
            if busy := why_busy(each.state, self.ledger.sets):
                return busy
            for image in (update.image for update in each.decision.updates.values()):
                if block := self.ledger.controls.block_of(image):
                    return HoldReason("Blocked", f"waits because {block}")
                if failure := failure_of(self.ledger, each.state.entry, each.policy.id, image.digest or ""):
                    return HoldReason("ReleaseFailed", f"{failure}; {RETRY_HINT}")
        return None

    def _batch(self, loaded: Loaded, planned: PlannedSet, batch: PlannedBatch, *, is_proposal: bool) -> Batch:
        new = new_batch(planned, batch, self.clock(), is_proposal=is_proposal)
        stored = loaded.sets[planned.name].batches.get(batch.number)
        return new.replace(state=stored.state) if stored else new


def _is_proposed(batch: PlannedBatch) -> bool:
    """A canary that a person's merge would overtake comes first, and makes the proposal itself."""
    decision = batch.members[0].decision
    has_canary_first = decision.policy.review == "manual" and decision.canary and not batch.proposed_in
    return bool(decision.plan and decision.plan.is_proposed) and not has_canary_first


def _note_start(batch: PlannedBatch, attempt: Attempt, sets: UpdateSets, now: datetime) -> None:
    if attempt.error:
        _note_error(batch, attempt)
    elif attempt.status and attempt.status.refusal:
        batch.hold("AwaitingReview", f"is not merged yet: {attempt.status.refusal}")
        batch.members[0].state.must_retry = True
    elif (status := attempt.status) and status.state == "queued":
        batch.has_started = True
        batch.hold("AwaitingReview", f"is proposed in {status.pull_request}, which {status.detail}")
    elif batch.has_jobs and not any(each.state.rollout for each in batch.members):
        # Its Jobs have ended at once, and the next reconcile says how.
        batch.hold("JobRunning", "has started its Jobs")
        batch.members[0].state.requeue(now)
    elif (rollout := batch.members[0].state.rollout) and rollout.phase == "preparing":
        batch.has_started = True
        # A dry run has no hold here, and says what it would do.
        if why := rollout.job_hold:
            batch.hold(why.code, why.reason)
    else:
        batch.has_started, is_unconfirmed = True, rollout and rollout.is_unconfirmed
        for each in batch.members:
            each.state.has_started = not is_unconfirmed
            if (busy := why_busy(each.state, sets)) and busy.code == "AwaitingSync":
                each.decision = replace(each.decision.held(busy), plan=None)


def _note_error(batch: PlannedBatch, attempt: Attempt) -> None:
    if isinstance(attempt.error, LedgerError):
        batch.hold("LedgerUnusable", f"waits because {attempt.error}")
        return
    for each in batch.members:
        each.decision = each.decision.failed(str(attempt.error))
