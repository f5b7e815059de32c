"""Reads all that the state machine needs to know of a member, apart from the target's status. It never writes."""

import asyncio
import contextlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import timedelta
from time import monotonic

from updater.checks.check import MetricCheck, UnknownCheck
from updater.checks.http import HttpCheck
from updater.decide.gates import failure_of, find_block
from updater.decide.recheck import Rechecker
from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.controls import Control
from updater.ledger.ledger import Ledger
from updater.ledger.rollouts import Permission, Rollback, Rollout
from updater.ledger.state import WorkloadState
from updater.model.errors import CheckError
from updater.model.image import ImageRef, digest_of
from updater.model.measurement import Measurement
from updater.model.pod import Pod
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.policy.policies import Policies
from updater.registry.client import Registry
from updater.rollout.baseline import with_baseline
from updater.rollout.before import as_merged
from updater.rollout.charts import worst_of
from updater.rollout.checks import is_due
from updater.rollout.cron_jobs import job_to_judge
from updater.rollout.diagnosis import hides_pull_error, updated_containers, updated_pods
from updater.rollout.digests import DigestCheck
from updater.rollout.health import judged_workload
from updater.rollout.job_checks import measure_job_check, read_jobs
from updater.rollout.jobs import with_observed_jobs
from updater.rollout.step import Action, Observation
from updater.targets.canary_deployment import fetch_canary

_BLOCK_LOOKUP_SECONDS = 2
_ROLLBACK_LOOKUP_SECONDS = 3
_DIGEST_LOOKUP_SECONDS = 4
_RECHECK = timedelta(seconds=5)
_PROCESS = secrets.token_hex(4)


@dataclass(frozen=True, slots=True)
class Observer:
    policies: Policies
    cluster: Cluster
    workloads: WorkloadCache
    registry: Registry
    ledger: Ledger
    rechecker: Rechecker
    clock: Clock

    async def observe(
        self, state: WorkloadState, rollout: Rollout, seen: Observation, deadline: float | None
    ) -> bool:
        """Fills in `seen`, and returns whether the member may take a step."""
        # A write's response has only the workload's own status.
        state.workload = seen.workload = await self.cluster.with_controller_status(state.workload)
        workload, phase = state.workload, rollout.phase
        await read_jobs(self.cluster, rollout, seen)
        if workload.deleting:
            return True
        is_merged = seen.status.state == "written" and not rollout.was_applied
        # It is followed once the workload's other rollout has ended.
        if (
            phase in {"proposed", "preparing", "leaving"}
            and is_merged
            and not any(each.is_in_flight for each in seen.others)
        ):
            seen.accepted = await self._accepted(workload, with_observed_jobs(rollout, seen)[0])
        elif phase == "reverting" and Action.REVERT not in seen.sent and not rollout.chart:
            await self._find_pins(rollout, seen)
        elif phase == "done":
            seen.job = await job_to_judge(self.cluster, state, rollout)
        if rollout.has_canary_deployment and phase in {"starting", "canary"}:
            seen.canary_deployment = await fetch_canary(self.workloads, workload, self.ledger.instance)
        if phase in {"preparing", "canary", "pending", "rolling", "done"}:
            await self.find_redeploys(rollout, seen)
            await self._find_rollbacks(state, rollout, seen)
            seen.is_beside_rollout = (
                phase == "done" and self.ledger.sets.rollout_on_same_pods(workload) is not None
            )
            state.requeue(seen.now + _RECHECK if seen.is_beside_rollout and seen.rollbacks else None)
        if (
            phase in {"rolling", "recovering"}
            or (phase == "canary" and rollout.canary)
            or rollout.is_left_stalled
        ):
            await self._read_pods(rollout, seen)
        await self._check_digests(state, rollout, seen, deadline)
        # A slow registry or Prometheus must not delay the verdict on a crash. Its answer serves the next observation.
        needs_permission = phase in {"preparing", "canary"}
        if seen.measurements or needs_permission:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self.measure(rollout, seen)
                    if needs_permission:
                        await self._ask_for_permission(state, rollout, seen)
        return True

    async def pods(self, workload: Workload) -> Sequence[Pod] | None:
        """None if they are not to be read."""
        return await self.cluster.pods(workload)

    async def with_baseline(self, workload: Workload, rollout: Rollout) -> Rollout:
        return await with_baseline(self.cluster, workload, rollout, self.clock())

    async def find_redeploys(self, rollout: Rollout, seen: Observation) -> None:
        has_partition = rollout.canary and not rollout.has_canary_deployment
        is_patched = rollout.is_direct and (rollout.was_applied or has_partition)
        changing = {name for each in seen.others if each.started > rollout.started for name in each.changes}
        lost = rollout.changes.keys() - rollout.updated_containers(seen.workload) - changing
        if lost and rollout.phase == "done":
            seen.changed_by_chart = self._changed_by_chart(rollout, seen.workload, lost)
        for name in lost if is_patched else ():
            seen.redeployed_by[name] = await self.cluster.redeployed_by(seen.workload, name)

    def _changed_by_chart(
        self, rollout: Rollout, workload: Workload, containers: Collection[str]
    ) -> set[str]:
        later = [each for each in self.ledger.sets.chart_rollouts_over(workload.key) if each.was_applied]
        charts = [each.chart for each in later if each.chart and each.started > rollout.started]
        if any(each.is_in_flight for each in later):
            return set(containers)
        return {
            name for name in containers if any(each.has_image(workload.image_of(name)) for each in charts)
        }

    async def chart_digest(self, release: Workload, chart: ImageRef) -> str | None:
        """What its version names now. None if that can't be told."""
        with contextlib.suppress(CheckError):
            return await (await self.registry.for_workload(release)(chart.repository)).resolve(
                chart.tag or ""
            )
        return None

    async def measure(self, rollout: Rollout, seen: Observation) -> None:
        """Queries the checks that are due, if the pods are in their soak or the rollout is about to stall."""
        policy, judged = self.policies.of(rollout), judged_workload(rollout, seen)
        status, pods = (
            judged.status,
            _pods_to_measure(rollout, judged if judged.release else seen.workload, seen.pods),
        )
        is_overdue = status.gave_up or (rollout.clocks.deadline and seen.now >= rollout.clocks.deadline)
        if policy is None or not pods or (status.unfinished and not is_overdue):
            return
        for job_check in policy.rollout.job_checks:
            if job_check.job.name in seen.measurements:
                await measure_job_check(self.cluster, job_check, rollout, seen)
        due = [each for each in policy.rollout.checks if is_due(rollout, each.name, each.every, seen.now)]
        last = {name: each.measured_at for name, each in rollout.clocks.checks.items()}
        attempt = rollout.started, rollout.phase

        async def result_of(check: MetricCheck | HttpCheck | UnknownCheck) -> Measurement:
            query_id = (*attempt, last.get(check.name))
            if not isinstance(check, MetricCheck):
                return await check.measure(seen.workload, query_id)
            return worst_of(await asyncio.gather(*(check.measure(*each, query_id) for each in pods)))

        results = await asyncio.gather(*map(result_of, due))
        seen.measurements |= zip((each.name for each in due), results, strict=True)

    async def _accepted(self, workload: Workload, rollout: Rollout) -> Rollout:
        policy = self.policies.of(rollout)
        if policy and not policy.is_direct:
            rollout = rollout.replace(settings=policy.settings_for(workload, rollout.changes))
        # It may have had a canary, whose verdict is not this rollout's.
        rollout = rollout.replace(canary=None, verdict="", has_run=False, rollback=None, missing_since=None)
        rollout = as_merged(rollout)
        return (await self.with_baseline(workload, rollout)).replace(
            uid=workload.uid,
            started=self.clock(),
            permission=Permission(trigger="merge", approver=rollout.permission.approver),
        )

    async def _read_pods(self, rollout: Rollout, seen: Observation) -> None:
        owner = seen.canary_deployment or seen.workload
        if not owner.status.observed:
            return
        seen.pods = await self.cluster.pods(owner) if owner.status.wanted else []
        seen.now, policy = self.clock(), self.policies.of(rollout)
        seen.clock = (_PROCESS, seen.now.timestamp() - monotonic())
        is_overdue = rollout.clocks.deadline and seen.now >= rollout.clocks.deadline
        if rollout.phase == "done":
            return
        if is_overdue or owner.status.gave_up:
            # An install that may not list Events does without.
            with contextlib.suppress(ApiError):
                await self._read_events(owner, rollout, seen)
        if policy and rollout.phase != "recovering":
            jobs = (each.job for each in policy.rollout.job_checks)
            names = [*(each.name for each in policy.rollout.checks), *(each.name for each in jobs)]
            seen.measurements = dict.fromkeys(names)

    async def _read_events(self, owner: Workload, rollout: Rollout, seen: Observation) -> None:
        """For the causes that no status has."""
        if len(seen.pods) < owner.status.wanted:
            seen.create_failure = await self.cluster.create_failure(owner)
        pods = updated_pods(rollout, seen.pods)
        waiting = {
            each.name: pod
            for pod in pods
            for each in updated_containers(rollout, pod)
            if hides_pull_error(each)
        }
        errors = {name: await self.cluster.pull_error(owner, pod, name) for name, pod in waiting.items()}
        seen.pull_errors = {name: each for name, each in errors.items() if each}

    async def _check_digests(
        self, state: WorkloadState, rollout: Rollout, seen: Observation, deadline: float | None
    ) -> None:
        """A registry that is slow or down keeps the release from passing, and delays no verdict on a crash."""
        if rollout.phase != "rolling" or not any(
            each.chart or each.tag_only for each in rollout.changes.values()
        ):
            return
        since, soak = rollout.clocks.healthy_since, timedelta(seconds=rollout.settings.soak)
        # When the soak begins, and when it is over.
        asks_again = not judged_workload(rollout, seen).status.unfinished and (
            not since or seen.now >= since + soak
        )
        check, policy = (
            DigestCheck(self.registry, seen.workload, rollout),
            self.policies.of(rollout),
        )
        try:
            async with asyncio.timeout_at(deadline and deadline + _DIGEST_LOOKUP_SECONDS):
                seen.wrong_digest = await check.failures(seen.pods, policy, asks_again=asks_again)
        except (CheckError, TimeoutError) as error:
            why = seen.why_unverified = str(error) or "the registry is slow"
            state.warnings.append(f"its rollout can't pass while its digests can't be checked: {why}")

    async def _ask_for_permission(self, state: WorkloadState, rollout: Rollout, seen: Observation) -> None:
        try:
            seen.withdrawn = await self.rechecker.why_withdrawn(state, rollout)
        except CheckError as error:
            what = "the canary can't be promoted" if rollout.is_in_canary else "the update can't go on"
            state.warnings.append(f"{what} while its release can't be checked: {error}")
            return
        if policy := self.policies.of(rollout):
            seen.is_approved = set(rollout.digests) <= set(state.entry.requests.approved)
            found = await self.rechecker.permission(state, rollout, policy)
            seen.permission, seen.why_closed = (None, found) if isinstance(found, str) else (found, "")

    async def _find_rollbacks(self, state: WorkloadState, rollout: Rollout, seen: Observation) -> None:
        request = state.request("rollback", seen.now)
        if request and rollout is state.latest and set(rollout.digests) <= set(request.digests):
            why = "someone ran `updater rollback`"
            seen.rollbacks.append(Rollback(cause="Requested", why=why, requester=request.requester))
        block = await self._block_of(state, rollout) if self.ledger.controls.blocks else None
        if block and (block.rollback or rollout.is_in_canary or rollout.phase == "preparing"):
            why = f"{block.image} is blocked"
            seen.rollbacks.append(
                Rollback(cause="Blocked", why=why, requester=block.requester, block=block.id)
            )
        if (policy := self.policies.of(rollout)) and rollout.phase == "done":
            seen.no_rollback = policy.settings_for(state.workload, rollout.changes).no_rollback
        if rollout.group and rollout.was_applied:
            is_unchanged = policy and (policy.rollout.rollback or rollout.settings.no_rollback == "policy")
            seen.has_left_group = not (policy and policy.group and is_unchanged)
        if rollout.verdict:
            return
        failures = (failure_of(self.ledger, state.entry, rollout.policy, each) for each in rollout.digests)
        if failure := next(filter(None, failures), ""):
            owner = self.rechecker.policy_of(rollout, state.workload)
            if rollout.is_in_flight or (owner and not owner.reason_to_skip(state.workload)):
                seen.rollbacks.append(Rollback(cause="FailedElsewhere", why=f"the same release {failure}"))

    async def _block_of(self, state: WorkloadState, rollout: Rollout) -> Control | None:
        controls, repositories = self.ledger.controls, self.registry.for_workload(state.workload)
        images = [*map(ImageRef.parse, rollout.images)]
        block = next(filter(None, map(controls.block_of, images)), None)
        # A slow registry must not delay the verdict on the pods. The next reconcile asks again.
        with contextlib.suppress(TimeoutError, CheckError):
            async with asyncio.timeout(_BLOCK_LOOKUP_SECONDS):
                for image in images:
                    block = block or await find_block(controls, image, repositories)
        return block

    async def _find_pins(self, rollout: Rollout, seen: Observation) -> None:
        """A tag counts as moved unless the registry soon says that it isn't, since a rollback must not wait."""
        # What is in Git may reach the workload at any moment.
        is_in_git = rollout.was_applied and not rollout.is_direct
        updated, pins, unpinned = rollout.updated_containers(seen.workload), {}, set()
        names = [
            name
            for name in (rollout.changes if is_in_git else updated)
            if not digest_of(rollout.changes[name].previous)
        ]
        for name in names:
            change = rollout.changes[name]
            if (ran := self.ledger.releases.digest_before(rollout.policy, change)) and not change.tag_only:
                pins[name] = ran
            elif change.keeps_tag:
                unpinned.add(name)
        with contextlib.suppress(TimeoutError, CheckError):
            async with asyncio.timeout(_ROLLBACK_LOOKUP_SECONDS):
                for name in names:
                    change = rollout.changes[name]
                    image = ImageRef.parse(change.previous)
                    repository = await self.registry.for_workload(seen.workload)(image.repository)
                    digest = await repository.resolve(image.effective_tag or "")
                    ran = pins.get(name) or change.previous_digest
                    is_unmoved = digest and ran and await repository.includes(digest, ran)
                    if is_unmoved:
                        pins.pop(name, None)
                        unpinned.discard(name)
                    elif digest == change.digest and name not in pins:
                        unpinned.add(name)
        seen.pins, seen.unpinned = pins, unpinned.intersection(updated) if rollout.was_applied else ()


def _pods_to_measure(
    rollout: Rollout, workload: Workload, pods: Sequence[Pod]
) -> list[tuple[Workload, list[str]]]:
    """The ready ones that have the release. Of a workload that a chart leaves as it was, all ready ones."""
    found = []
    for owner in workload.pod_owners:
        own = [
            pod for pod in pods if pod.workload in {"", str(owner.key)} and pod.ready and not pod.terminating
        ]
        # Such as a Knative Service at zero, or a kind whose pods we can't find.
        is_without_pods = owner.status.controller and owner.status.can_be_judged and not owner.status.existing
        if (chosen := updated_pods(rollout, own) or (own if rollout.chart else [])) or is_without_pods:
            found.append((owner, [pod.name for pod in chosen]))
    return found
