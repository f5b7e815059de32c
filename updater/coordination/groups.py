"""Chooses the version that all of a group's workloads move to, and says who has yet to take it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from updater.coordination.decisions import Decided, Decisions
from updater.coordination.related import MAX_GROUP_SIZE, Group, Related, group_of
from updater.decide.decision import PolicyDecision
from updater.decide.gates import failure_of
from updater.decide.lockstep import main_container
from updater.decide.running import running_image
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.entries import with_digests
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import UpdateSet
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.outcomes import (
    Held,
    ImageNotTrusted,
    NoNewVersion,
    Outcome,
    has_nothing_newer,
    ignoring_window,
)
from updater.model.workload import Key
from updater.policy.team_settings import team_settings
from updater.registry.client import Registry
from updater.sources.getter import Offer, every_tag

_MAX_VERSIONS = 5
_MAX_NAMED = 10
_NOT_FOR_ALL = "waits until every workload of its group has that version"


@dataclass(frozen=True, slots=True, eq=False)
class GroupMember:
    decided: Decided
    main: str
    """The container whose version is the workload's."""
    image: ImageRef
    step: int

    def version_of(self, tag: str | None) -> str:
        return self.decided.policy.source.version_of(tag)

    @property
    def version(self) -> str:
        """The one that it runs, or is on its way to."""
        rollout = self.decided.state.rollout
        change = rollout.changes.get(self.main) if rollout and rollout.is_advancing else None
        return self.version_of((ImageRef.parse(change.image) if change else self.image).effective_tag)

    @property
    def live_version(self) -> str:
        """As `version`, but Jobs and a canary don't count."""
        rollout = self.decided.state.rollout
        is_unwritten = rollout and (rollout.is_in_canary or rollout.phase == "preparing")
        if rollout and is_unwritten and (change := rollout.changes.get(self.main)):
            return self.version_of(ImageRef.parse(change.previous).effective_tag)
        return self.version

    @property
    def outcome(self) -> Outcome:
        return self.decided.decision.outcomes[self.main]

    @property
    def is_skipped(self) -> bool:
        workload = self.decided.state.workload
        return bool(self.decided.policy.reason_to_skip(workload) or team_settings(workload, self.main).skip)

    @property
    def is_finished(self) -> bool:
        """For one that has the version: whether a later step may start."""
        state = self.decided.state
        done, status = state.finished(self.main), state.workload.status
        has_passed = done is not None and done.verdict == "passed"
        return not state.rollout and (has_passed or (status.observed and not status.unfinished))

    def has(self, version: str, decision: PolicyDecision) -> bool:
        rollout = self.decided.state.rollout
        is_settled = has_nothing_newer(ignoring_window(decision.outcomes[self.main]))
        return self.version == version and (is_settled or bool(rollout and not rollout.is_rolling_back))


@dataclass(frozen=True, slots=True, eq=False)
class GroupPlan:
    key: Key
    everyone: Sequence[GroupMember]
    members: Sequence[GroupMember]
    """Those that are not skipped."""
    version: str = ""
    waiting: Sequence[GroupMember] = ()
    """Those that have yet to take the version."""

    @property
    def name(self) -> str:
        return f"{self.key.namespace}/{self.key.name}"

    def unproven_cron_job(self, before_step: int) -> Key | None:
        """A step that has only CronJobs proves nothing until each has run a Job on the release."""
        with_pods = {each.step for each in self.members if not each.decided.state.workload.runs_jobs}
        for member in self.members:
            done = member.decided.state.finished(member.main)
            if (
                member.step < before_step
                and member.step not in with_pods
                and done
                and done.verdict != "passed"
            ):
                return member.decided.key
        return None

    def report_skew(self, started: Collection[Decided]) -> None:
        """Warns if the members run different versions, and nothing is under way to end that."""
        states = [each.decided.state for each in self.members]
        is_moving = any(each.rollout and not each.awaits_promotion for each in states)
        is_moving |= any(each.decided in started for each in self.members)
        if is_moving or len({each.live_version for each in self.everyone}) <= 1:
            return
        named = sorted(self.everyone, key=lambda each: each.decided.key)[:_MAX_NAMED]
        versions = ", ".join(f"{each.decided.key.name} {each.live_version}" for each in named)
        skew = f"group {self.key.name} runs different versions: {versions}"
        for decided in (each.decided for each in self.everyone):
            decided.state.warnings.append(skew)
            decided.decision = decided.decision.with_remark(skew)


@dataclass(frozen=True, slots=True)
class Groups:
    decisions: Decisions
    related: Related
    ledger: Ledger
    registry: Registry
    workloads: WorkloadCache

    def share_retries(self, states: Collection[WorkloadState]) -> None:
        """A retry of the member that failed also counts for those that its failure holds."""
        for asker in (each for each in states if each.entry.requests.retried):
            retried = set(asker.entry.requests.retried) & set(asker.entry.holds.failed)
            groups = self.related.groups_of(asker.key)
            for state in states:
                digests = sorted(retried.difference(state.entry.holds.failed))
                for policy in state.policies if set(groups) & set(self.related.groups_of(state.key)) else ():
                    held = filter(partial(failure_of, self.ledger, state.entry, policy), digests)
                    state.set_requests(retried=with_digests(state.entry.requests.retried, held))

    async def agree(self, everyone: Iterable[Decided], sets: Collection[UpdateSet]) -> list[GroupPlan]:
        """Replaces each member's own choice with its group's."""
        groups: dict[Group, list[Decided]] = {}
        for each in everyone:
            if group := group_of(each.policy, each.state.workload):
                groups.setdefault(group, []).append(each)
        plans = []
        for group, members in groups.items():
            try:
                if not (why := self._why_incomplete(group)):
                    plans.append(await self._agree(group[1], members, sets))
                    continue
                for each in members:
                    each.hold("AwaitingGroup", f"waits because {why}")
            except CheckError as error:
                for each in members:
                    each.decision = each.decision.failed(f"its group can't be checked: {error}")
        return plans

    def _why_incomplete(self, group: Group) -> str:
        if self.related.is_too_large(group):
            return f"its group has over {MAX_GROUP_SIZE} workloads"
        if all(each.has_listed for each in self.workloads.informers.values()):
            return ""
        policy, key = group
        known = (each for each in self.ledger.states({key.namespace}) if policy in each.policy_names)
        unseen = next((each.key for each in known if self.workloads.is_unlisted(each.key)), None)
        return f"{unseen} may be in its group, and can't be listed" if unseen else ""

    async def _agree(self, key: Key, decided: Sequence[Decided], sets: Collection[UpdateSet]) -> GroupPlan:
        everyone = list(filter(None, map(self._member, decided)))
        plan = GroupPlan(key, everyone, members := [each for each in everyone if not each.is_skipped])
        # A version that the group has begun is finished before a newer one.
        begun = [version for each in sets if (version := each.versions.get(plan.name)) and each.is_under_way]
        has_candidate = any(each.decided.decision.verified for each in members)
        if not begun and not has_candidate and len({each.version for each in members}) <= 1:
            return plan
        versions = begun[:1] or await self._common_versions(members, _last_agreed(plan.name, sets))
        version, decisions = await self._best(members, versions)
        waiting = [each for each in members if decisions and not each.has(version, decisions[each])]
        for each in members:
            alone = each.decided.decision
            if waiting:
                each.decided.decision = decisions[each]
            elif each.main in alone.wanted:
                decision = decisions.get(each) or await self._decide(each, each.version)
                if decision.wanted or any(other.decided.state.rollout for other in members):
                    each.decided.decision = decision
                else:
                    each.decided.hold("AwaitingGroup", _NOT_FOR_ALL)
        return replace(plan, version=version, waiting=waiting)

    async def _best(
        self, members: Sequence[GroupMember], versions: Sequence[str]
    ) -> tuple[str, dict[GroupMember, PolicyDecision]]:
        """The newest version that all may have or, if there is none, the newest that exists for all."""
        first = None
        for version in versions:
            decisions = {each: await self._decide(each, version) for each in members}
            first = first or (version, decisions)
            waiting = (each for each in members if not each.has(version, decisions[each]))
            if not any(_tries_older(decisions[each].outcomes[each.main]) for each in waiting):
                return version, decisions
        return first or ("", {})

    async def _decide(self, member: GroupMember, version: str) -> PolicyDecision:
        """Usually the member has chosen this version by itself, and is not decided again."""
        decided, outcome = member.decided, ignoring_window(member.outcome)
        own = member.version_of(outcome.next_version) if outcome.next_version else member.version
        if version == own or decided.state.error:
            return decided.decision
        return await self.decisions.decide(decided.state, decided.policy, decided.containers, version)

    async def _common_versions(self, members: Sequence[GroupMember], last_agreed: str) -> list[str]:
        """The best first. That one member runs a version doesn't show it to be the later one."""
        newer, allowed = [], []
        for member in members:
            workload, source = member.decided.state.workload, member.decided.policy.source
            getter = source.for_group(team_settings(workload, member.main).limits).getter
            offer = await getter.offer(source.locate(member.image), self.registry.for_workload(workload))
            newer.append(list(map(member.version_of, offer.tags if isinstance(offer, Offer) else ())))
            allowed.append({*map(member.version_of, every_tag(offer)), member.version})
        # By build date, a member may be unable to order some. The one that orders the most gives the order.
        if any(each.decided.policy.source.orders_by_build_time for each in members):
            newer.sort(key=len, reverse=True)
        own = {each.version for each in members}
        wanted = dict.fromkeys(chain(*newer, own & {last_agreed} if len(own) > 1 else own))
        common = [each for each in wanted if all(each in one for one in allowed)]
        return list(dict.fromkeys([*common[:_MAX_VERSIONS], *common[-1:]]))

    def _member(self, decided: Decided) -> GroupMember | None:
        state, policy, names = decided.state, decided.policy, [each.name for each in decided.containers]
        main = main_container(state.workload, names) or names[0]
        try:
            image = running_image(self.ledger, state, policy, main)
        except ValueError:
            return None
        return GroupMember(decided, main, image, policy.group.step_of(state.workload) if policy.group else 0)


def _last_agreed(group: str, sets: Collection[UpdateSet]) -> str:
    begun = ((began, each.versions.get(group)) for each in sets if (began := each.began) and not each.failure)
    return max(((began, version) for began, version in begun if version), default=(None, ""))[1]


def _tries_older(outcome: Outcome) -> bool:
    found = ignoring_window(outcome)
    return (
        found.rule.tries_older
        if isinstance(found, Held)
        else isinstance(found, ImageNotTrusted | NoNewVersion)
    )
