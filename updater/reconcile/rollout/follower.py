"""Carries out the state machine's steps: look, store, write, tell."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from updater.kube.api import ApiError, Guard
from updater.kube.cluster import Cluster
from updater.kube.kinds.stateful_set import partition_patch
from updater.ledger.entries import Rollout
from updater.ledger.shard import LedgerError
from updater.model.image import ImageRef
from updater.model.workload import Workload
from updater.reconcile.fleet import Fleet
from updater.reconcile.guard import ClosedError, still_open
from updater.reconcile.pace import Pace
from updater.reconcile.people import request_for
from updater.reconcile.policy import Policies, Policy
from updater.reconcile.rollout.lessons import learn, records
from updater.reconcile.rollout.machine import (
    Sight,
    Write,
    has_twin,
    holds_our_partition,
    next_step,
    on_our_image,
)
from updater.reconcile.rollout.twin import is_twin_of, twin_key
from updater.reconcile.visit import Visit
from updater.reconcile.writer import Writer


@dataclass(frozen=True, slots=True)
class Follower:
    policies: Policies
    cluster: Cluster
    fleet: Fleet
    writer: Writer
    pace: Pace

    async def start(self, visit: Visit, rollout: Rollout, guard: Guard, findings: Mapping[str, str]) -> None:
        """Takes the rollout's place before it first waits, so that no other pass can take the same one."""
        earlier, visit.entry.rollout = visit.entry.rollout, rollout
        if earlier:
            learn(visit, earlier, "applied")
        try:
            await visit.commit()
            await self._first_write(visit, rollout, guard)
        except (ApiError, ClosedError, LedgerError) as error:
            # If it is unknown whether the write landed, the intent stays, and the next pass finds out.
            if not isinstance(error, ApiError) or error.refused:
                visit.entry.rollout = earlier
                visit.save()
            raise
        await self.follow(visit, findings)

    async def follow(self, visit: Visit, findings: Mapping[str, str] | None = None) -> None:
        """Steps on until the rollout ends or has to wait. `findings` are given right after its first write."""
        while rollout := visit.entry.rollout:
            sight, guard = await self._look(visit, rollout)
            step = next_step(rollout, replace(sight, just_written=bool(findings)))
            if step.write:
                await visit.commit()
                await self._write(visit, rollout, step.write, sight.twin, guard)
            for lesson in step.lessons:
                learn(visit, rollout, lesson)
            for record in records(visit, rollout, *step.tell, findings or {}) if step.tell else ():
                visit.tell(record)
            visit.entry.rollout, findings = step.then, None
            if step.then is None:
                self.pace.ended(rollout.policy)
            elif step.then.phase == rollout.phase and not step.write:
                visit.look_again(step.look_again)
                break
        visit.save()

    async def remove_stray_twin(self, visit: Visit) -> None:
        """One is left only if the ledger was lost."""
        twin = self.fleet.cached(twin_key(visit.workload))
        if twin is None or visit.entry.rollout or not is_twin_of(twin, visit.workload, visit.ledger.instance):
            return
        if await self.fleet.fresh(twin.key):
            await self.writer.delete_twin(twin)
            visit.tell(
                visit.record("RolledBack", "", f"removed the canary {twin.name}, which had no rollout")
            )

    async def _look(self, visit: Visit, rollout: Rollout) -> tuple[Sight, Guard | None]:
        workload, twin, guard = visit.workload, None, None
        if has_twin(rollout):
            twin = await self.fleet.fresh(twin_key(workload))
            twin = twin if twin and is_twin_of(twin, workload, visit.ledger.instance) else None
        judged = twin if rollout.phase == "canary" and twin else workload
        is_judged = rollout.phase in {"canary", "rolling"} and judged.status.observed and judged.status.wanted
        pods = await self.cluster.pods(judged) if is_judged else []
        sight = Sight(workload=workload, now=visit.clock(), twin=twin, pods=pods)
        if rollout.phase not in {"canary", "promoting"}:
            return sight, guard
        policy = self._policy_of(rollout, workload)
        if policy is None:
            return replace(sight, unwanted="its policy no longer selects the workload"), guard
        request = request_for(visit, "now") or rollout.request
        opening = await policy.maintenance.evaluate(workload, visit.clock, request)
        visit.look_again(opening.look_again)
        sight = replace(
            sight,
            approved=set(rollout.digests) <= set(visit.entry.approved),
            may_promote=opening.trigger is not None,
            unwanted=policy.reason_to_skip(workload) or _failed_elsewhere(visit, rollout),
        )
        return sight, still_open(visit, policy, request)

    def _policy_of(self, rollout: Rollout, workload: Workload) -> Policy | None:
        """Judged by the images from before the update, which a selection by tag may no longer match."""
        before = {name: change.previous for name, change in rollout.changes.items()}
        containers = tuple(
            each._replace(image=before.get(each.name, each.image)) for each in workload.containers
        )
        for policy, owned in self.policies.owners(replace(workload, containers=containers)).items():
            if policy.name == rollout.policy and not policy.notify_only:
                return policy if before.keys() <= {each.name for each in owned} else None
        return None

    async def _first_write(self, visit: Visit, rollout: Rollout, guard: Guard) -> None:
        images, canary = _new_images(rollout), rollout.canary
        if canary and has_twin(rollout):
            await self.writer.create_twin(visit, images, canary.replicas, guard)
        else:
            also = partition_patch(canary.partition) if canary else {}
            await self.writer.set_images(visit, images, _cause("update", rollout, images), also, guard)

    async def _write(
        self, visit: Visit, rollout: Rollout, write: Write, twin: Workload | None, guard: Guard | None
    ) -> None:
        owners_partition = rollout.canary.owners_partition if rollout.canary else None
        restore = holds_our_partition(rollout, visit.workload)
        if write == "promote" and has_twin(rollout):
            images = _new_images(rollout)
            await self.writer.set_images(visit, images, _cause("update", rollout, images), {}, guard)
            return
        if write == "revert" and (ours := on_our_image(rollout, visit.workload)):
            images = {name: rollout.changes[name].previous for name in ours}
            also = partition_patch(owners_partition) if restore else {}
            await self.writer.set_images(visit, images, _cause("roll back", rollout, images), also)
        elif restore:
            await self.writer.set_partition(visit, owners_partition, guard)
        if twin:
            await self.writer.delete_twin(twin)


def _failed_elsewhere(visit: Visit, rollout: Rollout) -> str:
    for digest in set(rollout.digests) - set(visit.entry.retried):
        if (release := visit.ledger.releases.get(rollout.policy, digest)) and release.failed:
            return f"the same release failed on {release.failed}"
    return ""


def _new_images(rollout: Rollout) -> dict[str, str]:
    return {name: change.image for name, change in rollout.changes.items()}


def _cause(verb: str, rollout: Rollout, images: Mapping[str, str]) -> str:
    moves = ", ".join(f"{name} to {ImageRef.parse(each).tag or each}" for name, each in images.items())
    return f"kube-image-updater: {verb} {moves} (policy {rollout.policy})"
