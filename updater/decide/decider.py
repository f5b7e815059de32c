"""Decides what one policy wants for one workload. It only reads, so `run`, `--dry-run` and `plan` share it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from updater.decide.after_migration import is_awaited, opened_by_migration
from updater.decide.canary import UnsafeCanaryError, plan_canary
from updater.decide.charts import ChartGates, Comparer, one_at_a_time
from updater.decide.decision import PolicyDecision, considering_window
from updater.decide.diffs import with_diff
from updater.decide.downgrade import downgrade_gate
from updater.decide.finder import Finding, ReleaseFinder, SearchLog
from updater.decide.gates import LedgerGates, earlier_waves
from updater.decide.in_flight import AWAITING_APPROVAL, held_in_flight, why_busy, why_unwritten
from updater.decide.lockstep import keep_in_lockstep, main_container, moves_together
from updater.decide.major_version import MajorVersionGate
from updater.decide.other_controllers import considering_controller
from updater.decide.platforms import PlatformGate
from updater.decide.running import considering_running, running_image
from updater.kube.cluster import Cluster
from updater.kube.nodes import Nodes
from updater.ledger.controls import Control
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import TargetName
from updater.maintenance.maintenance import REQUESTED, WindowState
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.outcomes import CheckFailed, Held, Outcome, Skipped, Updated
from updater.model.request import Request
from updater.model.time import Clock
from updater.model.workload import Container, CustomTraits, Workload
from updater.policy.policy import Policy
from updater.policy.team_settings import team_settings
from updater.registry.client import Registry
from updater.targets.target import Target

_NO_WINDOW_NEEDED = WindowState("notify")
_TAG_ONLY = (
    "the tag is written alone, because a digest could break the chart; the pods' digest is checked instead"
)


@dataclass(frozen=True, slots=True)
class Decider:
    cluster: Cluster
    registry: Registry
    ledger: Ledger
    targets: Mapping[TargetName, Target]
    nodes: Nodes
    charts: Comparer
    clock: Clock

    async def decide(
        self,
        state: WorkloadState,
        policy: Policy,
        containers: Sequence[Container],
        version: str | None = None,
    ) -> PolicyDecision:
        """With a `version`, the workload's main container may take only that one."""
        running, unreadable = _parse_images(containers, state.workload.custom)
        if not policy.is_direct:
            running = {name: running_image(self.ledger, state, policy, name) for name in running}

        def noted(outcome: Outcome, name: str) -> Outcome:
            return considering_running(outcome, state.entry.running.get(name), running[name])

        if left_alone := _left_alone(state.workload, policy):
            unreadable = dict.fromkeys(unreadable, left_alone) if state.workload.custom else unreadable
            own = {
                name: replace(left_alone, current_version=each.effective_tag)
                for name, each in running.items()
            }
            return PolicyDecision(policy, {name: noted(own[name], name) for name in running} | unreadable)
        request = state.request("now", self.clock())
        window = await self._window(state, policy, request)
        decision = await self._find_releases(state, policy, running, window, request, version)
        if decision.request and not decision.request.covers(
            each.image.digest for each in decision.updates.values()
        ):
            window = await self._window(state, policy, None)
            decision = await self._find_releases(state, policy, running, window, None, version)
            decision = (
                decision if window.trigger else decision.with_remark("`updater now` was for another release")
            )
        decision = await opened_by_migration(state, decision, self.clock)
        window = decision.window or window
        busy = why_busy(state, self.ledger.sets)
        decision = await self._unless_run_by_another(state, decision)
        if decision.is_due and not busy:
            decision = await self._plan_write(state, decision)
        if decision.is_due:
            decision = await self._plan_canary(state, decision)
        if decision.is_due:
            decision = await self._find_jobs(state, await _try_queries(state, decision))
        if decision.is_due and (why := busy or _waits_for_approval(state, decision)):
            decision = decision.held(why)
        # A person's merge is not ours to hold. Its proposal shows the hold among its gates.
        is_ours_to_write = decision.is_due and window.trigger and policy.review != "manual"
        if is_ours_to_write and decision.plan and decision.plan.hold:
            decision = decision.held(decision.plan.hold)
        pause = state.pause(self.ledger.controls, policy.id, running, self.clock())
        pause = None if policy.notify_only else pause
        # An update that has begun with Jobs says for itself what a closed window or a pause means for it.
        begun = state.rollout.changes if state.rollout and state.rollout.job_hold else ()
        outcomes = {
            name: each
            if name in begun
            else considering_window(window, _considering_pause(state, name, pause, noted(each, name)))
            for name, each in decision.outcomes.items()
        }
        return replace(decision, outcomes=outcomes | unreadable)

    async def _window(self, state: WorkloadState, policy: Policy, request: Request | None) -> WindowState:
        if policy.notify_only:
            return _NO_WINDOW_NEEDED
        return await policy.maintenance.evaluate(state.workload, self.clock, request)

    async def _find_releases(
        self,
        state: WorkloadState,
        policy: Policy,
        running: Mapping[str, ImageRef],
        window: WindowState,
        request: Request | None,
        version: str | None,
    ) -> PolicyDecision:
        request = request if window.trigger == REQUESTED else None
        workload, rollout, forced = state.workload, state.rollout, bool(request and request.force)
        repositories, findings = self.registry.for_workload(workload), {}
        searches: dict[str, SearchLog] = {}
        gates = LedgerGates(
            ledger=self.ledger,
            policy=policy,
            entry=state.entry,
            repositories=repositories,
            waves=await earlier_waves(policy, self.ledger),
            now=self.clock(),
            waive_age=forced or window.critical,
            waive_wave=forced,
        )
        for name, image in running.items():
            if rollout and name in rollout.changes and (why := why_unwritten(state, rollout)):
                finder = ReleaseFinder(
                    policy.source, ImageRef.parse(rollout.changes[name].previous), repositories
                )
                findings[name] = await with_diff(
                    Finding(held_in_flight(rollout, name, why)), finder, state, name
                )
            elif (team := team_settings(workload, name)).skip:
                code = "InvalidAnnotation" * team.is_invalid
                findings[name] = Finding(Skipped(team.skip, image.effective_tag, code=code))
            else:
                main = None if version is None else running.get(main_container(workload, running) or "")
                source = policy.source.narrowed(team.limits, version if moves_together(image, main) else None)
                searches[name] = SearchLog()
                finder = ReleaseFinder(source, image, repositories, (), gates.eligible, searches[name])
                findings[name] = await with_diff(
                    await self._find(workload, name, finder, gates), finder, state, name
                )
        outcomes = {name: each.outcome for name, each in findings.items()}
        return PolicyDecision(
            policy,
            one_at_a_time(state, outcomes) if workload.release else keep_in_lockstep(running, outcomes),
            window,
            request,
            notes={name: each.note for name, each in findings.items()},
            charts={name: each.chart for name, each in findings.items() if each.chart},
            diffs={name: each.diff for name, each in findings.items() if each.diff},
            verified=[candidate for each in findings.values() for candidate in each.verified],
            searches=searches,
        )

    async def _find(
        self, workload: Workload, name: str, finder: ReleaseFinder, gates: LedgerGates
    ) -> Finding:
        """With the gates of an image, or those of a chart."""
        policy, running, log = gates.policy, finder.running, finder.log
        if (source := workload.chart(name)) is None:
            log.gates = gates.in_order(
                downgrade=downgrade_gate(policy.source, running, finder.repositories),
                platform=PlatformGate(
                    workload.pod.placement, running, finder.repositories, policy.platforms, self.nodes
                ),
            )
            if workload.custom and workload.custom.is_stateful and not policy.notify_only:
                log.gates["major"] = MajorVersionGate(running, gates.entry.requests.approved)
            return await replace(finder, gates=[*log.gates.values()]).find()
        if reason := policy.reason_to_skip_chart(source):
            return Finding(Skipped(reason, running.tag))
        chart = ChartGates(
            release=workload,
            source=source,
            running=running,
            policy=policy,
            comparer=self.charts,
            cluster=self.cluster,
            registry=self.registry,
            controls=self.ledger.controls,
            nodes=self.nodes,
            approved=gates.entry.requests.approved,
        )
        log.gates = gates.in_order(**chart.in_order)
        if not policy.notify_only:
            log.gates["major"] = chart.keeps_major_versions
        return chart.completed(
            await replace(finder, gates=[*log.gates.values()], why_unusable=chart.why_unusable).find()
        )

    async def _unless_run_by_another(self, state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
        if not decision.is_due:
            return decision
        state.workload = await self.cluster.with_controller_status(state.workload, fresh=True)
        return considering_controller(state, decision)

    async def _plan_write(self, state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
        target = self.targets[decision.policy.target]
        try:
            plan = await target.plan(state.workload, decision.policy, decision.updates)
            if decision.policy.review and not self.ledger.problem:
                # A pause also stops a new pull request, which passes no guard.
                await self.ledger.confirm_controls()
        except CheckError as error:
            return decision.failed(str(error))
        if isinstance(plan, HoldReason):
            return decision.held(plan)
        decision, is_noted = replace(decision, plan=plan), plan.tag_only and not state.workload.release
        decision = decision.with_note(plan.note, decision.updates) if plan.note else decision
        return decision.with_note(_TAG_ONLY, plan.tag_only) if is_noted else decision

    async def _plan_canary(self, state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
        try:
            plan = await plan_canary(state.workload, decision.policy, self.cluster, self.clock())
        except (UnsafeCanaryError, CheckError) as error:
            outcome, reason = CheckFailed if isinstance(error, CheckError) else Skipped, str(error)
            return decision.with_updates(
                lambda each: outcome(reason, each.current_version, each.next_version)
            )
        if not plan.why_not:
            return replace(decision, canary=plan.canary) if plan.canary else decision
        return decision.with_note(f"no canary is used, because {plan.why_not}", decision.updates)

    async def _find_jobs(self, state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
        """An update that lacks a CronJob doesn't start. Without a cluster, `plan` looks in its manifests."""
        settings = decision.policy.rollout
        if not (steps := settings.jobs_for(state.workload)) or not self.cluster.is_connected:
            return decision
        found, problems = [], []
        for step in steps:
            try:
                found.append(await step.find(self.cluster, state.workload))
            except CheckError as error:
                problems.append(str(error))
        if problems:
            return decision.failed("; ".join(dict.fromkeys(problems)))
        decision = replace(decision, before=list(filter(None, found[: len(settings.before)])))
        after = f"; after the Jobs for {decision.steps}" * bool(decision.before)
        return decision.with_updates(lambda each: replace(each, reason=each.reason + after))


def _left_alone(workload: Workload, policy: Policy) -> Skipped | Held | None:
    """The outcome of all its containers, if no source is asked."""
    if reason := policy.reason_to_skip(workload):
        return Skipped(reason, code="InvalidAnnotation" * team_settings(workload).is_invalid)
    return Held(policy.problem, hold="policy", code="InvalidPolicy") if policy.problem else None


def check_failed(policy: Policy, containers: Sequence[Container], reason: str) -> PolicyDecision:
    """The decision to report when a reconcile has ended in an error."""
    running, unreadable = _parse_images(containers)
    failures = {name: CheckFailed(reason, image.effective_tag) for name, image in running.items()}
    return PolicyDecision(policy, failures | unreadable)


def _parse_images(
    containers: Sequence[Container], custom: CustomTraits | None = None
) -> tuple[dict[str, ImageRef], dict[str, Outcome]]:
    running: dict[str, ImageRef] = {}
    unreadable: dict[str, Outcome] = {}
    for each in containers:
        try:
            running[each.name] = ImageRef.parse(each.image)
        except ValueError as error:
            path = custom.image_path(each.name) if custom else ()
            lacks = "it names no image" + (f" in {'.'.join(path)}" if path else "")
            why = f"the container's image can't be read: {error}" if each.image else lacks
            unreadable[each.name] = Skipped(why)
    return running, unreadable


def _considering_pause(
    state: WorkloadState, container: str, pause: Control | None, outcome: Outcome
) -> Outcome:
    """A pause outlasts an approval, and every hold that ends by itself."""
    if pause is None or not isinstance(outcome, Updated | Held):
        return outcome
    if isinstance(outcome, Held) and outcome.rule.ends == "change":
        return outcome
    reason = f"{outcome.next_version} waits because {pause}; `{pause.resume_command}` ends that"
    code = "MigrationWaits" if is_awaited(state, container, outcome.image) else "Paused"
    return Held.of(HoldReason(code, reason, pause.until), outcome)


async def _try_queries(state: WorkloadState, decision: PolicyDecision) -> PolicyDecision:
    """An update that its checks could never judge doesn't start."""
    for check in decision.policy.rollout.checks:
        if reason := await check.why_rejected(state.workload):
            return decision.failed(reason)
    return decision


def needs_approval(decision: PolicyDecision) -> bool:
    settings = decision.policy.rollout
    # Without a canary there is nothing to promote, so `promote: manual` applies to the update itself.
    return settings.approval or (settings.manual_promotion and decision.canary is None)


def _waits_for_approval(state: WorkloadState, decision: PolicyDecision) -> HoldReason | None:
    is_approved = all(
        each.image.digest in state.entry.requests.approved for each in decision.updates.values()
    )
    if needs_approval(decision) and not is_approved:
        return AWAITING_APPROVAL
    return None
