"""Puts the decisions of a reconcile together into update sets. It does no I/O.

Workloads are in one set if a group or a line connects them, and a workload by itself is a set of one. Those that a
line connects are also one batch, since one write changes them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from updater.coordination.decisions import Decided
from updater.coordination.groups import GroupPlan
from updater.coordination.lines import Line
from updater.coordination.riskiest_last import risk_of
from updater.ledger.changes import Change
from updater.ledger.image_diff import ImageDiff
from updater.ledger.job_runs import AwaitedImage, JobRun
from updater.ledger.progress import Receipt
from updater.ledger.rollouts import Before, Phase, Rollout
from updater.ledger.update_sets import Batch, Review, UpdateSet
from updater.model.holds import HoldReason
from updater.model.outcomes import Held, Updated, ignoring_window
from updater.model.workload import Key
from updater.rollout.before import with_migration
from updater.rollout.step import other_images
from updater.targets.target import Plan


@dataclass(slots=True, eq=False)
class PlannedBatch:
    members: list[Decided]
    """The safest first. Among equals, one that can have a canary."""
    step: int = 0
    number: str = ""
    """In its stored set."""
    proposed_in: tuple[str, str] | None = None
    """The name of the set and the number of the batch whose proposal it carries on."""
    has_started: bool = False
    before: dict[Key, Before] = field(default_factory=dict)
    """By member. See `before.py`."""
    has_jobs: bool = False
    """Its write must wait for Jobs: its own, or those of another batch in its step."""
    needs_migration: bool = False
    """One of those is a migration."""

    @property
    def unfinished_jobs(self) -> list[JobRun]:
        return [run for each in self.before.values() for run in each.jobs if run.state != "succeeded"]

    @property
    def keys(self) -> set[Key]:
        return {each.key for each in self.members}

    @property
    def is_wanted(self) -> bool:
        return all(each.wants_update for each in self.members)

    @property
    def is_due(self) -> bool:
        return all(each.decision.is_due for each in self.members)

    def hold(self, code: str, reason: str) -> None:
        for each in self.members:
            each.hold(code, reason)


@dataclass(slots=True, eq=False)
class PlannedSet:
    batches: list[PlannedBatch] = field(default_factory=list)
    """Of the members that have yet to take the release, by step and then by risk."""
    groups: list[GroupPlan] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    name: str = ""
    """Of the stored set that it continues or becomes."""
    is_blocked: bool = False
    """A member may not have the release now, so none may."""
    awaited: list[AwaitedImage] = field(default_factory=list)
    """See `UpdateSet.awaited`."""

    @property
    def order(self) -> dict[Key, int]:
        return {each.decided.key: each.step for group in self.groups for each in group.waiting}

    @property
    def versions(self) -> dict[str, str]:
        return {each.name: each.version for each in self.groups}

    @property
    def needs(self) -> list[tuple[Decided, str]]:
        """The containers without which no other member may move."""
        in_groups = [(each.decided, each.main) for group in self.groups for each in group.waiting]
        return in_groups + [each for line in self.lines for each in line.members]

    @property
    def is_withdrawn(self) -> bool:
        outcomes = (ignoring_window(each.decision.outcomes[name]) for each, name in self.needs)
        return any(isinstance(each, Held) and each.rule.withdraws for each in outcomes)

    def continues(self, stored: UpdateSet) -> bool:
        """Whether it is a later step of the stored set's release."""
        if not self.versions.items() & stored.versions.items():
            return False
        # A workload that joins a finished group has a set of its own, so that its failure takes back no other.
        may_join = stored.is_under_way or any(each.key in dict(stored.order) for each, _ in self.needs)
        # A moving tag keeps its version. A member that has had its turn is here for a newer build.
        done = filter(None, (each.state.finished(name) for each, name in self.needs))
        is_rebuilt = (began := stored.began) and any(each.started >= began for each in done)
        return may_join and not is_rebuilt

    def group_of(self, decided: Decided) -> GroupPlan | None:
        groups = (group for group in self.groups for each in group.waiting if each.decided is decided)
        return next(groups, None)

    def blocker(self, *, in_window: bool) -> tuple[Decided, str] | None:
        """A member that may not have the release yet, with its reason. A proposal needs no open window."""
        for decided, name in sorted(self.needs, key=lambda each: each[0].key):
            outcome = decided.decision.outcomes[name]
            if not isinstance(outcome if in_window else ignoring_window(outcome), Updated):
                return decided, outcome.reason
        return None

    def hold_for(self, blocker: Decided, reason: str, members: Iterable[Decided]) -> None:
        for each in members:
            line = next((line for line in self.lines if each in dict(line.members)), None)
            awaited = each.state.entry.holds.migrated_to
            code = "MigrationWaits" if awaited.keys() & each.decision.wanted.keys() else "AwaitingGroup"
            if line and (not self.group_of(each) or self.group_of(each) is not self.group_of(blocker)):
                why = f"{line.shared_by(each.key)}; {blocker.key} may not have it yet: {reason}"
                each.hold(code, why)
            elif each is not blocker:
                each.hold(code, f"waits for {blocker.key} of its group: {reason}")

    def why_not_its_turn(self, batch: PlannedBatch) -> HoldReason | None:
        """For a member of an earlier step that has yet to roll out."""
        earlier = [each.members[0] for each in self.batches if each.step < batch.step]
        for group in self.groups:
            begun = (each for each in group.members if each not in group.waiting)
            earlier += [each.decided for each in begun if each.step < batch.step and not each.is_finished]
        if earlier:
            return HoldReason(
                "AwaitingGroup", f"waits for {earlier[0].key}, which comes earlier in its group"
            )
        for key in filter(None, (group.unproven_cron_job(batch.step) for group in self.groups)):
            return HoldReason(
                "AwaitingJob", f"waits for a Job of {key}, which comes earlier in its group, to succeed"
            )
        return None


def plan_sets(
    everyone: Sequence[Decided], groups: Sequence[GroupPlan], lines: Sequence[Line]
) -> list[PlannedSet]:
    """The safest first."""
    on_lines = [[each for each, _ in line.members] for line in lines]
    in_groups = [[each.decided for each in group.waiting] for group in groups if group.waiting]
    steps = {each.decided: each.step for group in groups for each in group.waiting}
    moving = [[each] for each in everyone if each.wants_update or each in steps]
    if not moving and not lines:
        return []
    batches = []
    for members in _connected([*moving, *on_lines]):
        step = min((steps[each] for each in members if each in steps), default=0)
        batches.append(PlannedBatch(sorted(members, key=_rank), step))
    batches.sort(key=lambda each: (each.step, _rank(each.members[0])))
    sets = [
        PlannedSet(
            [each for each in batches if each.members[0] in members],
            [each for each in groups if each.waiting and each.waiting[0].decided in members],
            [each for each in lines if each.members[0][0] in members],
        )
        for members in _connected([*moving, *on_lines, *in_groups])
    ]
    return sorted(sets, key=lambda each: _rank(each.batches[0].members[0])[0])


def new_batch(planned: PlannedSet, batch: PlannedBatch, now: datetime, *, is_proposal: bool) -> Batch:
    """As it is stored. Only the first member gets a canary."""
    first, members = batch.members[0], []
    canary = None if is_proposal else first.decision.canary
    for each in batch.members:
        decision, workload, group = each.decision, each.state.workload, planned.group_of(each)
        plan, wanted = decision.plan or Plan(), decision.wanted
        phase: Phase = "proposed" if is_proposal else "canary" if canary and each is not first else "starting"
        changes = {
            name: Change(
                previous=workload.image_of(name),
                image=str(update.image),
                verified_by=update.verified_by,
                note=decision.notes[name],
                tag_only=name in plan.tag_only,
                file=plan.files.get(name),
                chart=decision.charts.get(name),
                diff=_diff_to_store(each, name),
            )
            for name, update in wanted.items()
        }
        trigger = decision.window.trigger if decision.window else None
        digests = [one.digest for one in changes.values()]
        proposed = each.state.proposal if each.policy.review else None
        members.append(
            Rollout(
                key=each.key,
                uid=workload.uid,
                policy=each.policy.id,
                phase=phase,
                changes=changes,
                # A proposal that hasn't changed isn't stored again.
                started=proposed.started if proposed and is_proposal else now,
                group=group.key.name if group else "",
                settings=each.policy.settings_for(workload, changes),
                permission=each.state.permission(trigger or "", decision.request, digests),
                canary=canary if each is first else None,
                generation=workload.generation,
                other_images=other_images(workload, changes),
                plan=plan.data,
                was_applied=not (is_proposal or canary),
                receipt=proposed.receipt if proposed else Receipt(destination=plan.destination),
            )
        )
    members = [_with_jobs(each, batch) for each in members]
    review, reverts = (
        first.policy.review,
        {each.policy.git.revert for each in batch.members if each.policy.git},
    )
    revert: Review = "auto" if reverts == {"auto"} else "manual"
    differs = review and revert != review
    return Batch(
        members=tuple(members), target=first.policy.target, review=review, revert=revert if differs else ""
    )


def _diff_to_store(member: Decided, container: str) -> ImageDiff | None:
    """Thousands of rollouts may be in flight, so its lines are kept only for a pull request."""
    decision = member.decision
    if (diff := decision.diffs.get(container)) is None or container in decision.charts:
        return None
    return diff if member.policy.review else diff.replace(lines=())


def _with_jobs(rollout: Rollout, batch: PlannedBatch) -> Rollout:
    before = batch.before.get(rollout.key)
    if before is None or not (batch.has_jobs or before.jobs or before.is_migrated or before.earlier_backups):
        return rollout
    if rollout.phase == "proposed":
        # A Job gets its name when it is about to run, or a proposal would change with each reconcile.
        unnamed: dict[str, object] = {"name": "", "expires": None, "env": {}, "state": "waiting"}
        jobs = (each if each.state == "succeeded" else each.replace(**unnamed) for each in before.jobs)
        return rollout.replace(before=before.replace(jobs=tuple(jobs)))
    # Also with no Job left to run, since a first write that never happened goes back to `preparing`.
    before = before.replace(canary=rollout.canary)
    if batch.has_jobs:
        rollout = rollout.replace(phase="preparing", canary=None, was_applied=False)
    rollout = rollout.replace(before=before)
    return with_migration(rollout) if before.is_migrated else rollout


def _rank(decided: Decided) -> tuple[int, bool, tuple[str, ...]]:
    decision = decided.decision
    risk = risk_of(decided.state.workload, decided.policy, list(decision.wanted))
    return risk, not decision.canary, decided.key


def _connected(parts: Iterable[Sequence[Decided]]) -> list[dict[Decided, None]]:
    """Merges the parts that have a member in common, and keeps the order in which the members came."""
    found: dict[Decided, dict[Decided, None]] = {}
    for part in parts:
        merged = dict.fromkeys(each for member in part for each in found.get(member, [member]))
        found |= dict.fromkeys(merged, merged)
    return list({id(each): each for each in found.values()}.values())
