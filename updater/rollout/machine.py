"""The state machine of an update set: given the stored set and what was observed, the next step. It does no I/O.

Each member goes through these phases. Those of one batch share their writes, and are judged one by one.

    [proposed] ─► preparing ─► starting ─┬────────────────────────┬─► [pending] ─► rolling ─► done
                                         └─► canary ─► promoting ─┘       │           │        │
                                               └─► reverting ◄────────────┴───────────┴────────┘
                                                       └─► [revert-pending] ─► recovering ─► (out)

The phases in brackets wait for someone else: a person who merges, or a tool that deploys. From any phase, a member
that someone has overridden goes to `leaving`, which removes its canary and ends its proposal. Only an update with
Jobs before it is `preparing`.

A phase is stored before its write is sent, and each write is idempotent. So a restart at any moment finds
either a write to repeat or a result to recognise.
"""

from collections.abc import Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from updater.ledger.progress import NO_PROGRESS, NOT_SYNCED, Receipt
from updater.ledger.rollouts import Phase, Rollback, Rollout
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.record import NOT_ROLLED_BACK, Record
from updater.rollout.before import (
    Member,
    backups_before,
    prepare_together,
    succeeded_migration,
    with_migration,
)
from updater.rollout.phases import member_step
from updater.rollout.records import describe
from updater.rollout.rollback import Kept, share_pins, why_kept
from updater.rollout.step import Action, Effect, Event, Observation, Step, enter, enter_pending, finish
from updater.rollout.sync import after_migration

_MAY_GO_BACK = {"proposed", "canary", "pending", "rolling", "done"}
_USE_A_PROPOSAL = {"proposed", "preparing", "starting", "canary", "promoting", "reverting", "revert-pending"}


class Move(NamedTuple):
    """One member's part of a step."""

    rollout: Rollout
    """As it was before."""
    seen: Observation
    step: Step
    news: Sequence[Event]
    """What the target has to tell, before the step's own event."""

    def records(self) -> Iterator[Record]:
        before, after = self.rollout, self.step.rollout
        for event in filter(None, [*self.news, *self.step.job_events, self.step.event]):
            # Only the next state knows who merged, and which containers have arrived.
            is_forward = after and after.phase in {"pending", "rolling"} and not before.is_rolling_back
            yield from describe(event, after if after and is_forward else before, self.seen.workload)


class SetStep(NamedTuple):
    update: UpdateSet
    """It is stored before the actions are sent."""
    actions: Mapping[str, Action]
    """By batch."""
    moves: Sequence[Move]

    @property
    def has_migrated(self) -> bool:
        """Whether a migration has just succeeded."""
        return any(succeeded_migration(event) for each in self.moves for event in each.step.job_events)


def next_step(update: UpdateSet, seen: Mapping[str, Sequence[Observation]]) -> SetStep:
    """`seen` has an observation for each member of a batch. A batch without any stays as it is."""
    for number, observed in seen.items():
        if any(each.pins or each.unpinned for each in observed):
            share_pins(update.batches[number].members, observed)
    # 1. Each member takes its own step.
    moves = {number: list(map(_move, update.batches[number].members, each)) for number, each in seen.items()}
    # 2. Those that run Jobs before their write go on together.
    _prepare(update, moves)
    actions = {}
    for number, members in moves.items():
        batch = update.batches[number]
        # 3. A batch goes back as one, if something asks for that and the rule allows it.
        if update.failure or any(each.step.rollback or each.seen.rollbacks for each in members):
            _go_back(members, update.failure)
        # 4. A canary stands for its whole batch, and so does each write.
        _keep_together(batch, members)
        if action := _action(batch, members):
            actions[number] = action
        following = tuple(each.step.rollout for each in members if each.step.rollout)
        if following != batch.members:
            update = update.with_batch(number, batch.replace(members=following))
    # 5. In a group, one member's failure is the whole set's. The others go back in their next step.
    everyone = [move for each in moves.values() for move in each]
    if update.versions and not update.failure and (failure := _failure(update, everyone)):
        update = update.replace(failure=failure, keeps_slot=False)
    # 6. So is a migration: the members of earlier steps now run on its data too.
    step = SetStep(update, actions, everyone)
    return step._replace(update=_after_migration(update)) if step.has_migrated else step


def _after_migration(update: UpdateSet) -> UpdateSet:
    batches = {
        number: each
        if each.is_rolling_back
        else each.replace(members=tuple(map(with_migration, each.members)))
        for number, each in update.batches.items()
    }
    return update.replace(batches=batches)


def _move(rollout: Rollout, seen: Observation) -> Move:
    """First notes what is new of the write: its proposal, or its commit."""
    status, receipt, news = seen.status, rollout.receipt, []
    if (seen.accepted or rollout.phase in _USE_A_PROPOSAL) and (status.commit or status.pull_request):
        images = tuple(each.image for each in rollout.changes.values())
        # After a restart, it may have been merged before we could say that it was opened.
        is_unrecorded = status.pull_request and not receipt.pull_request
        if is_unrecorded or (status.is_current and images != receipt.proposed):
            news.append(Event("Proposed", "changed" if receipt.proposed else "opened"))
            receipt = receipt.replace(proposed=images)
        if status.commit and not receipt.commit:
            news.append(Event("Committed"))
            receipt = receipt.replace(commit=status.commit)
            rollout = enter_pending(rollout, rollout.phase, seen.now) if rollout.is_pending else rollout
        receipt = receipt.replace(pull_request=status.pull_request or receipt.pull_request)
        rollout = rollout.replace(receipt=receipt)
        seen.accepted = seen.accepted and seen.accepted.replace(receipt=rollout.receipt)
    return Move(rollout, seen, member_step(rollout, seen), news)


def _prepare(update: UpdateSet, moves: Mapping[str, Sequence[Move]]) -> None:
    members = [
        Member(each.step, after, each.seen, update.batches[number])
        for number, batch in moves.items()
        for each in batch
        if (after := each.step.rollout) and after.phase == each.rollout.phase == "preparing"
    ]
    if members:
        is_everyone = all(number in moves for number, each in update.batches.items() if each.is_preparing)
        prepare_together(members, update.failure, is_everyone=is_everyone)


def _failure(update: UpdateSet, moves: Sequence[Move]) -> str:
    for before, _, step, _ in moves:
        version = update.versions.get(f"{before.key.namespace}/{before.group}", "the release")
        if Effect.FAILED in step.effects:
            return f"{version} failed on {before.key}"
        rollback = step.rollout.rollback if step.rollout and before.is_advancing else None
        if rollback and rollback.cause == "FailedElsewhere":
            return f"{version} is taken back from {before.key}"
    return ""


def _go_back(moves: Sequence[Move], failure: str) -> None:
    members = [(move, after) for move in moves if (after := move.step.rollout) and after.phase != "leaving"]
    # A migration that is under way may yet succeed.
    rollouts = [after_migration(after) if move.seen.sync.migration else after for move, after in members]
    kept = {}
    for asker, rollback in _asked(members, failure):
        if (kept_now := why_kept(rollouts, rollback.cause)) is None:
            for move, after in members:
                _start_rollback(move, after, rollback, asker)
            return
        kept[rollback.cause] = kept_now
    for move, after in members:
        if move.step.rollback:
            _stay(move, after, kept[move.step.rollback.cause])


def _asked(
    members: Sequence[tuple[Move, Rollout]], failure: str
) -> Iterator[tuple[Rollout | None, Rollback]]:
    """The reasons to go back, each with the member whose verdict it is."""
    yield from ((after, move.step.rollback) for move, after in members if move.step.rollback)
    # What comes from outside is still there later, so it waits for an unconfirmed write or another rollout.
    if not all(after.phase in _MAY_GO_BACK and not after.missing_since for _, after in members):
        return
    beside = (other for move, after in members if after.phase == "done" for other in move.seen.others)
    if any(each.is_in_flight for each in beside) or any(move.seen.is_beside_rollout for move, _ in members):
        return
    if all(len(after.undone) == len(after.changes) for _, after in members):
        return
    asked = [rollback for move, _ in members for rollback in move.seen.rollbacks]
    is_in_group = any(after.group for _, after in members)
    if failure and is_in_group and not any(after.verdict == "failed" for _, after in members):
        asked.append(Rollback(cause="SetFailed", why=f"{failure}, which is in the same group"))
    tried = [after.rollback for _, after in members if after.rollback]
    # The rule depends on whether a pod has run the release, so only a person's request comes before that is known.
    not_run = (move for move, after in members if after.phase == "rolling" and not after.has_run)
    is_known = all(each.rollout.phase == "rolling" and each.seen.workload.status.observed for each in not_run)
    for each in asked:
        is_new_block = each.block and all(each.block != earlier.block for earlier in tried)
        if each.cause == "Requested" or (is_known and (is_new_block or not tried)):
            yield None, each


def _start_rollback(move: Move, rollout: Rollout, rollback: Rollback, asker: Rollout | None) -> None:
    step = move.step
    if move.step.rollback and move.step.rollback.cause == rollback.cause:
        rollback = move.step.rollback
    elif asker:
        rollback = rollback.replace(why=f"{rollback.why} on {asker.key}, which shares its line in Git")
    step.action = None
    if not rollout.was_applied and not rollout.canary:
        step.rollout = enter(rollout, "leaving", rollback=rollback)
        return
    permission = rollout.permission
    if rollback.cause == "Requested" or rollout.phase == "done":
        permission = permission.replace(trigger="rollback")
    if rollback.cause == "Requested":
        step.reverted, step.effects = rollout.changes, (*step.effects, Effect.ROLLBACK_REQUEST_USED)
    receipt = Receipt(destination=rollout.receipt.destination)
    rollout = rollout.replace(rollback=rollback, permission=permission, receipt=receipt)
    step.rollout = enter(rollout, "reverting", clocks=NO_PROGRESS, sync=NOT_SYNCED, undone=())


def _stay(move: Move, rollout: Rollout, kept: Kept) -> None:
    step = move.step
    if step.event:
        step.event = step.event._replace(
            kept=kept.sentence(rollout.key), unresolved=NOT_ROLLED_BACK, backup=backups_before(rollout)
        )
    if rollout.phase == "done":
        step.rollout = rollout
    elif move.seen.sync.failure and not rollout.updated_containers(move.seen.workload):
        # It is in Git alone, so a later sync may still bring it.
        step.rollout = enter_pending(rollout, "pending", move.seen.now)
    else:
        step.rollout = finish(rollout, move.seen.now)


def _keep_together(batch: Batch, moves: Sequence[Move]) -> None:
    rollouts = [each.step.rollout for each in moves]
    if not any(rollouts) and batch.state:
        # They stay until the target has ended what is open, so that a reconcile comes back to it.
        for each in moves:
            each.step.rollout = enter(each.rollout, "leaving", canary=None)
    elif not all(each and each.is_in_canary for each in rollouts):
        phase: Phase = (
            "preparing" if any(each and each.phase == "preparing" for each in rollouts) else "leaving"
        )
        for move, rollout in zip(moves, rollouts, strict=True):
            if rollout and rollout.is_in_canary:
                move.step.rollout, move.step.action = enter(rollout, phase), None


def _action(batch: Batch, moves: Sequence[Move]) -> Action | None:
    asked, seen = {each.step.action for each in moves}, moves[0].seen
    if asked == {Action.APPLY} and batch.is_preparing:
        return Action.APPLY
    if asked == {Action.APPLY}:
        if batch.review and seen.status.state != "mergeable":
            return None if Action.PROPOSE in seen.sent else Action.PROPOSE
        for move in moves:
            promoted = {"generation": move.seen.workload.generation, "was_applied": True}
            move.step.rollout = move.step.rollout and enter(move.step.rollout, "promoting", **promoted)
        return Action.APPLY
    if others := [each for each in asked if each and each is not Action.APPLY]:
        return min(others, key=attrgetter("value"))
    is_in_use = any(each.step.rollout and each.step.rollout.phase in _USE_A_PROPOSAL for each in moves)
    return Action.CANCEL if batch.state and not is_in_use and Action.CANCEL not in seen.sent else None
