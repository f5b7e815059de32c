"""Carries out the effects of a step: the holds on a workload, and the verdict on a release."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta

from updater.decide.gates import describe_redeploy
from updater.ledger.changes import Change
from updater.ledger.entries import (
    MAX_REASON_LENGTH,
    DeletedPods,
    Fault,
    Redeploy,
    Stall,
    with_digests,
    without_digests,
    without_keys,
)
from updater.ledger.job_runs import Migration
from updater.ledger.releases import Releases
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import UpdateSet
from updater.model.image import ImageRef, digest_of, is_same_image, parse_image
from updater.model.policy_ids import config_policy
from updater.model.text import excerpt
from updater.model.time import Clock
from updater.model.workload import Key
from updater.policy.policies import Policies
from updater.rollout.before import succeeded_migration
from updater.rollout.machine import Move
from updater.rollout.recorder import Recorder
from updater.rollout.records import describe
from updater.rollout.step import Effect, Event
from updater.rollout.waiters import Waiters
from updater.sources.version import parse_version

_MIN_STALL_BACKOFF = timedelta(seconds=30)
_MAX_STALL_BACKOFF = timedelta(hours=6)
_MAX_REMEMBERED = 5
_MAX_MIGRATIONS = 10
_FAULTS = frozenset({Effect.FAILED, Effect.STALLED, Effect.NOT_FIXED})
# A redeploy this soon after we applied the update again comes from a controller that reverts every change.
_CONTROLLER_INTERVAL = timedelta(minutes=15)


@dataclass(frozen=True, slots=True)
class Effects:
    recorder: Recorder
    releases: Releases
    policies: Policies
    waiters: Waiters
    clock: Clock

    def apply(self, state: WorkloadState, move: Move) -> None:
        rollout, step = move.rollout, move.step
        for name in sorted(step.reverted):
            self._note_reverted(state, move, name)
        for effect in step.effects:
            match effect:
                case Effect.STARTED:
                    self._use_permission(state, rollout)
                case Effect.ROLLBACK_REQUEST_USED if request := state.request("rollback", self.clock()):
                    self.recorder.use_request(state, "rollback", request)
                case Effect.STALLED | Effect.NOT_FIXED:
                    self._hold_as_stalled(state, rollout, retries=effect is Effect.STALLED)
                case Effect.INTERRUPTED:
                    state.set_holds(interrupted=tuple(rollout.digests))
                case Effect.PASSED | Effect.FAILED:
                    self._conclude(state, rollout, step.blamed, has_passed=effect is Effect.PASSED)
        _note_events(state, move)
        self.recorder.emit(state, *move.records())
        if step.effects or step.reverted or not (step.rollout and step.rollout.phase == rollout.phase):
            self.waiters.notify(rollout.policy)

    def _note_reverted(self, state: WorkloadState, move: Move, container: str) -> None:
        if container in move.seen.redeployed_by:
            self._note_redeploy(state, move.rollout, container, move.seen.redeployed_by[container])
        self._hold_as_reverted(state, move.rollout, container)
        if awaited := state.entry.holds.migrated_to.get(container):
            state.set_holds(
                migrated_to=state.entry.holds.migrated_to | {container: awaited.replace(needs_window=True)}
            )

    def _use_permission(self, state: WorkloadState, rollout: Rollout) -> None:
        entry, request = state.entry, rollout.permission.request
        # Neither a Job nor a canary gives every pod the code that a migration needs.
        is_written = rollout.was_applied or rollout.phase not in {"preparing", "starting"}
        if is_written and (entry.holds.migrated_to or entry.holds.interrupted):
            state.set_holds(
                migrated_to=without_keys(entry.holds.migrated_to, rollout.changes), interrupted=()
            )
        if request and not entry.requests.has_used("now", request):
            self.recorder.use_request(state, "now", request)
        if entry.requests.approved:
            state.set_requests(approved=without_digests(entry.requests.approved, rollout.digests))
        if entry.deleted_pods.uids:
            # So that a rollback may delete them again.
            state.set_entry(deleted_pods=DeletedPods(unconfirmed=entry.deleted_pods.unconfirmed))

    def _conclude(self, state: WorkloadState, rollout: Rollout, blamed: str, *, has_passed: bool) -> None:
        holds, requests, digests, now = state.entry.holds, state.entry.requests, rollout.digests, self.clock()
        for name, change in rollout.changes.items():
            image = ImageRef.parse(change.image)
            if has_passed:
                self.releases.note_pass(rollout.policy, image, now, rollout.started, holds.former_policies)
                policies = [rollout.policy, *holds.former_policies]
                # A team disproves its parent's record only if that is of this very workload.
                inherited = self.releases.get(config_policy(rollout.policy), change.digest)
                policies += [inherited.policy] if inherited and inherited.failed == str(state.key) else []
                for policy in policies if change.digest in requests.retried else ():
                    self._clear_failure(policy, image, rollout)
            # One that failed only together with another container is held on this workload alone.
            elif blamed in {"", name}:
                known = self.releases.get(rollout.policy, change.digest)
                replaced = (change.previous_digest or digest_of(change.previous)) if change.keeps_tag else ""
                where = (known and known.failed) or str(state.key)
                self.releases.note(rollout.policy, image, now, failed=where, failed_at=now, replaced=replaced)
                self.waiters.notify_users_of(change.digest)
        failed = (without_digests if has_passed else with_digests)(holds.failed, digests)
        state.set_holds(
            failed=failed,
            stalled=without_keys(holds.stalled, digests),
            faults=without_keys(holds.faults, digests),
        )
        retried = without_digests(requests.retried, digests)
        state.set_requests(retried=retried, requesters=without_keys(requests.requesters, digests))

    def _clear_failure(self, policy: str, image: ImageRef, retry: Rollout) -> None:
        """A healthy retry disproves what was known when it began, and not a failure that came later."""
        known = self.releases.get(policy, image.digest)
        if known and known.is_bad and not (known.failed_at and known.failed_at > retry.started):
            self.releases.note(policy, image, self.clock(), failed="", failed_at=None, taken_back=False)
            self.waiters.notify_users_of(known.digest)

    def _hold_as_stalled(self, state: WorkloadState, rollout: Rollout, *, retries: bool) -> None:
        stalled = state.entry.holds.stalled
        attempts = 1 + max((stalled[each].attempts for each in rollout.digests if each in stalled), default=0)
        first = min(max(timedelta(seconds=rollout.settings.timeout), _MIN_STALL_BACKOFF), _MAX_STALL_BACKOFF)
        retry_at = self.clock() + min(first * 2 ** min(attempts - 1, 10), _MAX_STALL_BACKOFF)
        stall = Stall(
            attempts=attempts, retry_at=retry_at if retries else None, is_of_job=rollout.phase == "preparing"
        )
        kept = list(without_keys(stalled, rollout.digests).items())[-_MAX_REMEMBERED:]
        state.set_holds(stalled=dict(kept) | dict.fromkeys(rollout.digests, stall))

    def _hold_as_reverted(self, state: WorkloadState, rollout: Rollout, container: str) -> None:
        change, image = rollout.changes[container], state.workload.image_of(container)
        redeployed = dict(state.entry.holds.redeployed)
        if change.is_in_place(image):
            # `updater rollback` is a person's decision, whatever came before.
            redeployed.pop(change.digest, None)
        if (redeploy := redeployed.get(change.digest)) and redeploy.reapply:
            return
        # Going back speaks against the release, also for the next wave. Going on to a third image doesn't.
        if not redeploy and (is_same_image(image, change.previous) or change.is_in_place(image)):
            self.releases.note(rollout.policy, ImageRef.parse(change.image), self.clock(), taken_back=True)
        reverted = with_digests(state.entry.holds.reverted, [change.digest])
        state.set_holds(redeployed=redeployed, reverted=reverted)

    def _note_redeploy(self, state: WorkloadState, rollout: Rollout, container: str, tool: str) -> None:
        """Tells a routine redeploy that replaces our patch from a person's decision to undo it."""
        change, redeployed = rollout.changes[container], dict(state.entry.holds.redeployed)
        earlier, policy = redeployed.pop(change.digest, None), self.policies.of(rollout)
        is_soon = self.clock() - (rollout.finished or rollout.started) < _CONTROLLER_INTERVAL
        is_repeated = bool(earlier and earlier.reapply and is_soon)
        reapply = bool(policy and policy.rollout.reapply_after_redeploy) and not is_repeated
        redeploy = Redeploy(by=tool, reapply=reapply, is_repeated=is_repeated)
        running = state.workload.image_of(container)
        if tool:
            redeployed[change.digest] = redeploy
        state.set_holds(redeployed=dict(list(redeployed.items())[-_MAX_REMEMBERED:]))
        if tool and _is_downgrade(change, running, self._earlier_builds(rollout, change)):
            event = Event("Held", describe_redeploy(redeploy, ImageRef.parse(change.image).tag), "Redeployed")
            undone = rollout.replace(changes={container: change.replace(previous=running)})
            [record] = describe(event, undone, state.workload)
            self.recorder.emit(state, replace(record, hold="reverted", redeployed_by=tool, trigger=None))

    def _earlier_builds(self, rollout: Rollout, change: Change) -> Collection[str] | None:
        """Where tags have no order, those that were seen before ours stand in for the lower versions."""
        policy, ours = self.policies.of(rollout), self.releases.get(rollout.policy, change.digest)
        if not (policy and policy.source.orders_by_build_time and ours):
            return None
        return {
            each.tag for each in self.releases.of(rollout.policy, ours.repository) if each.seen < ours.seen
        }


def note_awaited_images(states: Mapping[Key, WorkloadState], update: UpdateSet) -> None:
    """After a migration, for each member that has yet to be written. It outlasts the set."""
    written = {each.key for each in update.rollouts() if each.was_applied}
    for each in update.awaited:
        if (state := states.get(each.key)) and each.key not in written:
            awaited = each.replace(needs_window=each.digest in state.entry.holds.reverted)
            state.set_holds(migrated_to=state.entry.holds.migrated_to | {each.container: awaited})


def _note_events(state: WorkloadState, move: Move) -> None:
    step = move.step
    event = step.event or next(reversed(step.job_events), None)
    if event and (event.kept or not _FAULTS.isdisjoint(step.effects)):
        _note_fault(state, move.rollout, event)
    for run in filter(None, map(succeeded_migration, step.job_events)):
        known = dict.fromkeys(
            [*state.entry.holds.migrations, Migration(cron_job=run.cron_job, digests=run.digests)]
        )
        state.set_holds(migrations=tuple(known)[-_MAX_MIGRATIONS:])
    _note_backups(state, move)


def _note_backups(state: WorkloadState, move: Move) -> None:
    step, known = move.step, state.entry.holds.backups
    before, backups = (step.rollout or move.rollout).before, known
    if step.event and step.event.outcome == "RolledOut":
        backups = ()
    elif before and ((step.event and step.event.kept) or (before.is_migrated and move.rollout.is_in_flight)):
        backups = before.backups or known
    if backups != known:
        state.set_holds(backups=backups)


def _note_fault(state: WorkloadState, rollout: Rollout, event: Event) -> None:
    """A revert that can't be made adds to the cause that is known."""
    known = state.entry.holds.faults.get(rollout.digests[0])
    cause, kept = (
        excerpt(each, MAX_REASON_LENGTH)
        for each in (event.detail or (known.cause if known else ""), event.kept)
    )
    state.set_holds(faults=dict.fromkeys(rollout.digests, Fault(cause=cause, kept=kept)))


def _is_downgrade(change: Change, running: str, earlier_builds: Collection[str] | None) -> bool:
    """A pipeline that deploys the same version, a newer one or another image has taken nothing back."""
    ours, theirs = parse_image(change.image), parse_image(running)
    if ours is None or theirs is None:
        return False
    if running == change.previous and (theirs.digest or not change.keeps_tag):
        return True
    if earlier_builds is not None:
        return ours.path == theirs.path and theirs.tag != ours.tag and theirs.tag in earlier_builds
    old, new = parse_version(theirs.tag or ""), parse_version(ours.tag or "")
    return bool(ours.path == theirs.path and old and new and old.rank < new.rank)
