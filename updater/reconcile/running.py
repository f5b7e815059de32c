"""Notes what each container runs and how that is doing, apart from whatever it is offered.

While no rollout watches them, its pods are judged here: so a release that someone else deployed can pass a wave,
and one of ours that crashes later doesn't keep its pass.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from updater.decide.gates import failure_of
from updater.decide.running import running_image
from updater.ledger.changes import Change, ChartChange
from updater.ledger.controls import Control
from updater.ledger.entries import Running, Soak, without_keys
from updater.ledger.ledger import Ledger
from updater.ledger.progress import NO_PROGRESS
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef, is_same_image
from updater.model.pod import Pod
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.rollout.charts import without_earlier_faults
from updater.rollout.health import judge
from updater.rollout.observer import Observer
from updater.rollout.step import Observation
from updater.rollout.waiters import Waiters
from updater.sources.version import parse_version

# A pod that crashes again before it is ready changes nothing in its workload's status.
_CRASH_CHECK_INTERVAL = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class RunningImages:
    policies: Policies
    observer: Observer
    ledger: Ledger
    waiters: Waiters
    clock: Clock

    async def update(self, state: WorkloadState) -> None:
        found = {}
        for policy, containers in self.policies.owners(state.workload).items():
            for each in containers:
                before = state.entry.running.get(each.name)
                soak = before.soak if before and before.image == each.image else None
                # What can't be read is reported as `Skipped`.
                with contextlib.suppress(ValueError):
                    running = await self._running(state, policy, each.name, soak)
                    if before and (last := before.soak or before.last_soak):
                        if before.soak or running.soak or before.image != running.image:
                            self._withdraw_if_taken_back(last, running)
                        if not running.soak and not state.rollouts:
                            running = running.replace(last_soak=Soak(policy=last.policy, digest=last.digest))
                    _note_other_image(state, each.name)
                    found[each.name] = before if before and before == running else running
        if found != state.entry.running:
            for soak in filter(
                None, (each.soak for each in (*found.values(), *state.entry.running.values()))
            ):
                self.waiters.notify(soak.policy)
            state.set_entry(running=found)

    def _withdraw_if_taken_back(self, before: Soak, running: Running) -> None:
        """Going back speaks against each release that it passes. Going on to a later one doesn't."""
        image, releases = ImageRef.parse(running.image), self.ledger.releases
        digest = image.digest or (running.soak and running.soak.digest)
        if digest == before.digest or (left := releases.get(before.policy, before.digest)) is None:
            return
        if image.full_repository != left.repository:
            return
        known = releases.of(before.policy, left.repository)
        # Until pods run an image that isn't pinned, only its tag can tell.
        has_other_tag = (each for each in known if each.tag == image.effective_tag != left.tag)
        back = releases.get(before.policy, digest) if digest else next(has_other_tag, None)
        to = (image.effective_tag or (back.tag if back else ""), back.seen if back else None)
        for each in known:
            own = each.tag, each.seen
            if each.digest != digest and _is_later(own, to) and not _is_later(own, (left.tag, left.seen)):
                now = self.clock()
                releases.note(
                    before.policy, ImageRef(each.repository, None, each.digest), now, withdrawn_at=now
                )

    async def _running(
        self, state: WorkloadState, policy: Policy, container: str, soak: Soak | None
    ) -> Running:
        text, image = state.workload.image_of(container), running_image(self.ledger, state, policy, container)
        if state.rollout:
            return Running(image=text)
        ours = state.finished(container)
        verdict = ours.verdict if ours else None
        has_fault = verdict in {"failed", "stalled"}
        before = soak if soak and soak.policy == policy.id else None
        is_watched = (ours or policy.is_followed) and not has_fault and state.workload.status.wanted
        soak = await self._soak(state, policy, container, image, before) if is_watched else None
        running, way_back = Running(image=text, soak=soak), "; `updater rollback` takes it back" * bool(ours)
        it = "the deployed chart" if state.workload.release else "the running image"
        failure = failure_of(self.ledger, state.entry, policy.id, image.digest) if image.digest else ""
        if block := self.ledger.controls.block_of(image) or await self._block_of_pods(
            state, container, image
        ):
            return running.replace(problem="blocked", note=f"it runs a blocked release: {block}")
        if verdict == "failed" or (failure and verdict != "passed"):
            what = f"the rollout of {it} failed" if verdict == "failed" else f"{it} {failure}"
            backup = state.entry.holds.backup_note
            return running.replace(problem="failed", note=what + f"; {backup}" * bool(backup) + way_back)
        if soak and soak.state == "failed":
            what = f"{it} is in a crash loop: {soak.failure}"
            return running.replace(problem="crashing", note=what + way_back)
        if verdict == "stalled":
            return running.replace(problem="stalled", note=f"the rollout of {it} stalled")
        what = f"{it} {failure}, though it rolled out healthy here"
        return running.replace(note=what + way_back) if failure else running

    async def _block_of_pods(self, state: WorkloadState, container: str, image: ImageRef) -> Control | None:
        """Only its pods can say whether an image that isn't pinned is a blocked digest."""
        workload, controls = state.workload, self.ledger.controls
        blocked = (ImageRef.parse(each.image).full_repository for each in controls.blocks)
        if image.digest or image.full_repository not in blocked or not workload.status.wanted:
            return None
        digests = _digests(await self.observer.pods(workload) or (), container, workload.image_of(container))
        return next(filter(None, (controls.block_of(replace(image, digest=each)) for each in digests)), None)

    async def _digests_in_use(
        self, workload: Workload, container: str, image: ImageRef, pods: Sequence[Pod]
    ) -> list[str]:
        if image.digest:
            return [image.digest]
        if source := workload.chart(container):
            digest = None if source.skip else await self.observer.chart_digest(workload, image)
            return [digest] if digest else []
        return _digests(pods, container, workload.image_of(container))

    async def _soak(
        self, state: WorkloadState, policy: Policy, container: str, image: ImageRef, before: Soak | None
    ) -> Soak | None:
        """None for a release of ours that needs no soak, and is doing well."""
        ours, now = state.finished(container), self.clock()
        workload = without_earlier_faults(ours, state.workload) if ours else state.workload
        is_proven = bool(ours and (ours.verdict == "passed" or not policy.is_followed))
        has_passed = before.state == "passed" if before else is_proven
        # A pod may pull another build of a tag that isn't pinned, but only when it starts, which the status shows.
        is_calm = not workload.status.short_of_pods and (image.digest or not workload.status.unfinished)
        # A crash during an image's rollout says nothing of the chart, nor one during the chart's of the image.
        is_anothers = self.ledger.sets.rollout_on_same_pods(workload)
        is_settled = (has_passed and is_calm) or is_anothers or self.ledger.problem
        if is_settled or (pods := await self.observer.pods(workload)) is None:
            return before
        if not (digests := await self._digests_in_use(workload, container, image, pods)):
            return None
        pinned = replace(image, tag=image.effective_tag, digest=digests[0])
        self.ledger.releases.note(policy.id, pinned, now)
        fresh = Soak(policy=policy.id, digest=digests[0], state="passed" if is_proven else "rolling")
        soak = before if before and before.digest == fresh.digest else fresh
        ran, chart = str(replace(image, digest=soak.digest)), ChartChange() if workload.release else None
        rollout = Rollout(
            key=state.key,
            uid=workload.uid,
            policy=policy.id,
            phase="done",
            changes={container: Change(previous="", image=ran, verified_by="", tag_only=True, chart=chart)},
            started=soak.clocks.healthy_since or now,
            settings=policy.settings_for(workload, {}),
            clocks=soak.clocks,
        )
        seen = Observation(workload=workload, now=now, pods=pods)
        if soak.state != "passed":
            seen.measurements = dict.fromkeys(each.name for each in policy.rollout.checks)
            await self.observer.measure(rollout, seen)
        health = judge(rollout, seen)
        if health.code == "Crashed":
            # It is stored on the release, since the soak is gone once the workload is rolled back.
            if soak.state != "failed":
                self.ledger.releases.note(policy.id, pinned, now, crashed_at=now)
            return soak.replace(state="failed", failure=soak.failure or health.failure, clocks=NO_PROGRESS)
        unready = (each for pod in pods if not pod.ready for each in pod.containers)
        if any(each.crash and (chart or each.name == container) for each in unready):
            state.requeue(now + _CRASH_CHECK_INTERVAL)
        if soak.state != "passed" and (not health.soaked or digests[1:]):
            clocks = NO_PROGRESS if health.failure or digests[1:] else health.rollout.clocks
            if clocks.healthy_since or health.failure:
                state.requeue(_next_look(policy, clocks.healthy_since, now))
            return soak.replace(state="rolling", failure="", clocks=clocks)
        if soak.state != "passed":
            since = health.rollout.clocks.healthy_since or now
            self.ledger.releases.note_pass(policy.id, pinned, now, since, state.entry.holds.former_policies)
        return None if is_proven else soak.replace(state="passed", failure="", clocks=NO_PROGRESS)


def _note_other_image(state: WorkloadState, container: str) -> None:
    """Whoever deploys another image after a migration has taken the matter over. Our own canary doesn't count."""
    awaited = state.entry.holds.migrated_to
    if (
        container in awaited
        and not state.rollout
        and not awaited[container].is_missing_from(state.workload.image_of(container))
    ):
        state.set_holds(migrated_to=without_keys(awaited, [container]))


def _is_later(one: tuple[str, datetime | None], other: tuple[str, datetime | None]) -> bool:
    """Each is a tag, and when its digest was first seen. That orders builds whose versions don't."""
    first, second = parse_version(one[0]), parse_version(other[0])
    if first and second and first.rank != second.rank:
        return first.rank > second.rank
    return bool(one[1] and other[1] and one[1] > other[1])


def _digests(pods: Sequence[Pod], container: str, image: str) -> list[str]:
    """What the pods run under an image that isn't pinned, the most common first."""
    running = (each for pod in pods if not pod.terminating for each in pod.containers)
    own = (each for each in running if each.name == container and is_same_image(each.image, image))
    counts = Counter(each.running_digest for each in own if each.running_digest)
    return [digest for digest, _ in counts.most_common()]


def _next_look(policy: Policy, healthy_since: datetime | None, now: datetime) -> datetime:
    """The end of the soak or, once that is over, the next check."""
    end = healthy_since + policy.rollout.soak if healthy_since else now
    every = min((each.every for each in policy.rollout.checks), default=_CRASH_CHECK_INTERVAL)
    return end if end > now else now + every
