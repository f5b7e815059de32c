"""Reads all that the state machine needs to know of a member, apart from the target's status. It never writes."""

import asyncio
import contextlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic

from updater.decide.gates import failure_of, find_block
from updater.decide.recheck import Rechecker
from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.controls import Control
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Permission, Rollback, Rollout
from updater.model.errors import CheckError
from updater.model.image import ImageRef, digest_of
from updater.model.pod import Job, Pod
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.policy.policy import Policies
from updater.registry.client import Registry
from updater.rollout.baseline import with_baseline
from updater.rollout.checks import is_due
from updater.rollout.diagnosis import hides_pull_error, updated_containers, updated_pods
from updater.rollout.health import judged_workload
from updater.rollout.step import Action, Observation
from updater.targets.canary_deployment import fetch_canary

_BLOCK_LOOKUP_SECONDS = 2
_ROLLBACK_LOOKUP_SECONDS = 3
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
        workload, phase = state.workload, rollout.phase
        if workload.deleting:
            return True
        is_merged = seen.status.state == "written" and not rollout.was_applied
        # It is followed once the workload's other rollout has ended.
        if (
            phase in {"proposed", "leaving"}
            and is_merged
            and not any(each.is_in_flight for each in seen.others)
        ):
            seen.accepted = await self._accepted(workload, rollout)
        elif phase == "reverting" and Action.REVERT not in seen.sent:
            await self._find_pins(rollout, seen)
        elif phase == "done" and not rollout.verdict:
            seen.job = await self._first_job(state, rollout)
        if rollout.has_canary_deployment and phase in {"starting", "canary"}:
            seen.canary_deployment = await fetch_canary(self.workloads, workload, self.ledger.instance)
        if phase in {"canary", "pending", "rolling", "done"}:
            await self.find_redeploys(rollout, seen)
            await self._find_rollbacks(state, rollout, seen)
        if (
            phase in {"rolling", "recovering"}
            or (phase == "canary" and rollout.canary)
            or rollout.is_left_stalled
        ):
            await self._read_pods(rollout, seen)
        # A slow registry or Prometheus must not delay the verdict on a crash. Its answer serves the next observation.
        if seen.measurements or phase == "canary":
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self.measure(rollout, seen)
                    if phase == "canary":
                        await self._ask_for_promotion(state, rollout, seen)
        return True

    async def pods(self, workload: Workload) -> Sequence[Pod] | None:
        """None if they are not to be read."""
        return await self.cluster.pods(workload)

    async def with_baseline(self, workload: Workload, rollout: Rollout) -> Rollout:
        return await with_baseline(self.cluster, workload, rollout)

    async def find_redeploys(self, rollout: Rollout, seen: Observation) -> None:
        is_patched = rollout.is_direct and (rollout.was_applied or not rollout.has_canary_deployment)
        changing = {name for each in seen.others if each.started > rollout.started for name in each.changes}
        lost = rollout.changes.keys() - rollout.updated_containers(seen.workload) - changing
        for name in lost if is_patched else ():
            seen.redeployed_by[name] = await self.cluster.redeployed_by(seen.workload, name)

    async def measure(self, rollout: Rollout, seen: Observation) -> None:
        """Queries the checks that are due, if the pods are in their soak or the rollout is about to stall."""
        policy, status = self.policies.named(rollout.policy), judged_workload(rollout, seen).status
        pods = [pod.name for pod in updated_pods(rollout, seen.pods) if pod.ready]
        is_overdue = status.gave_up or (rollout.clocks.deadline and seen.now >= rollout.clocks.deadline)
        if policy is None or not pods or (status.unfinished and not is_overdue):
            return
        due = [each for each in policy.rollout.checks if is_due(rollout, each.name, each.every, seen.now)]
        last = {name: each.measured_at for name, each in rollout.clocks.checks.items()}
        attempt = rollout.started, rollout.phase
        queries = {
            each.name: each.measure(seen.workload, pods, (*attempt, last.get(each.name))) for each in due
        }
        seen.measurements |= zip(queries, await asyncio.gather(*queries.values()), strict=True)

    async def _accepted(self, workload: Workload, rollout: Rollout) -> Rollout:
        policy = self.policies.named(rollout.policy)
        if policy and not policy.is_direct:
            rollout = rollout.replace(settings=policy.settings_for(workload, rollout.changes))
        # It may have had a canary, whose verdict is not this rollout's.
        rollout = rollout.replace(canary=None, verdict="", has_run=False, rollback=None, missing_since=None)
        begun = rollout.replace(
            uid=workload.uid,
            started=self.clock(),
            permission=Permission(trigger="merge", approver=rollout.permission.approver),
        )
        return await self.with_baseline(workload, begun)

    async def _read_pods(self, rollout: Rollout, seen: Observation) -> None:
        owner = seen.canary_deployment or seen.workload
        if not owner.status.observed:
            return
        seen.pods = await self.cluster.pods(owner) if owner.status.wanted else []
        seen.now, policy = self.clock(), self.policies.named(rollout.policy)
        seen.clock = (_PROCESS, seen.now.timestamp() - monotonic())
        is_overdue = rollout.clocks.deadline and seen.now >= rollout.clocks.deadline
        if rollout.phase == "done":
            return
        if is_overdue or owner.status.gave_up:
            # An install that may not list Events does without.
            with contextlib.suppress(ApiError):
                await self._read_events(owner, rollout, seen)
        if policy and rollout.phase != "recovering":
            seen.measurements = dict.fromkeys(each.name for each in policy.rollout.checks)
        if rollout.phase == "rolling":
            seen.wrong_digest = await self._wrong_digest(seen.workload, rollout, seen.pods)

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

    async def _wrong_digest(
        self, workload: Workload, rollout: Rollout, pods: Sequence[Pod]
    ) -> dict[str, str]:
        """A tag that was written alone may have moved between our check and the kubelet's pull."""
        unpinned = {name: each for name, each in rollout.changes.items() if each.tag_only}
        for pod in updated_pods(rollout, pods) if unpinned else ():
            for each in pod.containers:
                if (change := unpinned.get(each.name)) and each.running_digest not in {"", change.digest}:
                    name = ImageRef.parse(change.image).repository
                    repository = await self.registry.for_workload(workload)(name)
                    if not await repository.includes(change.digest, each.running_digest):
                        runs = f"container {each.name} of pod {pod.name} runs {each.running_digest}"
                        return {each.name: f"{runs}, which is not the digest that was verified"}
        return {}

    async def _first_job(self, state: WorkloadState, rollout: Rollout) -> Job | None:
        status, since = state.workload.status, rollout.finished or rollout.started
        run = status.last_run if status.last_run and status.last_run.started > since else None
        if not run and not status.active_jobs:
            return None
        try:
            jobs = await self.cluster.finished_jobs(state.workload)
        except ApiError as error:
            jobs = []
            state.warnings += [] if run else [f"overlapping Jobs can't be judged: {error}"]
        for job in jobs:
            if all(each.is_in_place(job.images.get(name, "")) for name, each in rollout.changes.items()):
                return job
        # The Job is gone already, and the CronJob's status is all that is left.
        return run and Job(
            "by the CronJob's status", run.started, {}, "" if run.succeeded else "it didn't succeed"
        )

    async def _ask_for_promotion(self, state: WorkloadState, rollout: Rollout, seen: Observation) -> None:
        try:
            seen.withdrawn = await self.rechecker.why_withdrawn(state, rollout)
        except CheckError as error:
            state.warnings.append(f"the canary can't be promoted while its release can't be checked: {error}")
            return
        if policy := self.policies.named(rollout.policy):
            seen.is_approved = set(rollout.digests) <= set(state.entry.requests.approved)
            seen.permission = await self.rechecker.permission(state, rollout, policy)

    async def _find_rollbacks(self, state: WorkloadState, rollout: Rollout, seen: Observation) -> None:
        request = state.request("rollback", seen.now)
        if request and rollout is state.latest and set(rollout.digests) <= set(request.digests):
            why = "someone ran `updater rollback`"
            seen.rollbacks.append(Rollback(cause="Requested", why=why, requester=request.requester))
        block = await self._block_of(state, rollout) if self.ledger.controls.blocks else None
        if block and (block.rollback or rollout.is_in_canary):
            why = f"{block.image} is blocked"
            seen.rollbacks.append(
                Rollback(cause="Blocked", why=why, requester=block.requester, block=block.id)
            )
        if (policy := self.policies.named(rollout.policy)) and rollout.phase == "done":
            seen.no_rollback = policy.rollout.no_rollback(state.workload, rollout.changes)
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
        images = [ImageRef.parse(each.image) for each in rollout.changes.values()]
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
