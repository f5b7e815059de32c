"""Asks whether a pull request of ours may be merged, and merges it or has the merge queue do so."""

import contextlib
from dataclasses import dataclass, field
from datetime import timedelta

from updater.git.branches import Branches
from updater.git.checks import check_names, usual_checks
from updater.git.errors import NotMergedError, QueueRequiredError
from updater.git.forge import HEAD_MOVED, NOT_OPEN, READY, Forge, MergeQueue, Readiness
from updater.git.quota import is_urgent
from updater.kube.api import Guard
from updater.model.errors import CheckError
from updater.model.time import Clock
from updater.net.cache import SingleFlightCache
from updater.targets.gates import OPEN
from updater.targets.git.commit_statuses import CommitStatuses
from updater.targets.git.pacer import Pacer
from updater.targets.git.plan import GitPlan
from updater.targets.git.proposal import Proposal
from updater.targets.target import Write

QUEUED = Readiness("it is in the merge queue")

_DROPPED = Readiness("the merge queue has removed it", needs_person=True)
# How long after a push the usual checks may take to appear. One that was retired never will.
_CHECKS_START = timedelta(minutes=5)
# Right after a push, a forge declines for reasons that pass by themselves.
_FORGE_CATCHES_UP = timedelta(seconds=10)
_USUAL_CHECKS_SECONDS = 60


@dataclass(eq=False)
class Merger:
    """Each proposal has a pull request."""

    branches: Branches
    statuses: CommitStatuses
    pacer: Pacer
    clock: Clock
    _usual: SingleFlightCache = field(default_factory=lambda: SingleFlightCache(_USUAL_CHECKS_SECONDS))

    async def readiness(self, write: Write, plan: GitPlan, proposal: Proposal) -> Readiness:
        return self.pacer.recall(proposal.pull) or await self._ask(write, plan, proposal)

    async def merge(
        self, write: Write, plan: GitPlan, proposal: Proposal, guard: Guard | None
    ) -> str | Readiness:
        """Returns the commit, or why there is none yet."""
        forge = self.branches.forge(plan.repository)
        if guard:
            await guard()
        # If the branch requires our status and lacks it, the forge will say so.
        with contextlib.suppress(CheckError):
            await self.statuses.show(plan, proposal.pull, OPEN)
        try:
            try:
                return await self._merge_now(forge, plan, proposal, guard)
            except QueueRequiredError:
                if forge.queue is None:
                    raise
                await self._join(forge.queue, write, proposal, guard)
        except NotMergedError as error:
            return self._note(plan, proposal, Readiness(str(error), needs_person=True))
        return self._note(plan, proposal, QUEUED)

    async def merge_revert(self, write: Write, plan: GitPlan, proposal: Proposal) -> str | Readiness:
        outcome = await self._try_revert(write, plan, proposal)
        is_new = proposal.pushed_at and self.clock() < proposal.pushed_at + _FORGE_CATCHES_UP
        return outcome._replace(needs_person=False) if is_new and isinstance(outcome, Readiness) else outcome

    async def _try_revert(self, write: Write, plan: GitPlan, proposal: Proposal) -> str | Readiness:
        """It waits only for what the forge insists on, so the merge comes first, and the question why not second."""
        if proposal.is_queued or self.pacer.recall(proposal.pull):
            return await self.readiness(write, plan, proposal)
        outcome = await self.merge(write, plan, proposal, None)
        if isinstance(outcome, str) or outcome == QUEUED:
            return outcome
        if (why := await self._ask(write, plan, proposal)) != READY:
            return why
        # It may have become ready just now. If not, the forge's words are all that we know.
        return await self.merge(write, plan, proposal, None)

    async def leave_queue(self, write: Write, plan: GitPlan, proposal: Proposal) -> Proposal:
        if not proposal.is_queued or (queue := self.branches.forge(plan.repository).queue) is None:
            return proposal
        await queue.leave(proposal.pull)
        self.pacer.forget(proposal.pull)
        # It may have been merged just before.
        self.branches.invalidate(plan.repository)
        return proposal.kept(write, is_queued=False)

    async def _merge_now(self, forge: Forge, plan: GitPlan, proposal: Proposal, guard: Guard | None) -> str:
        if guard:
            await guard()
        is_declined = False
        try:
            return await forge.merge(proposal.pull)
        except NotMergedError:
            is_declined = True
            raise
        finally:
            if not is_declined:
                self.branches.invalidate(plan.repository)

    async def _join(self, queue: MergeQueue, write: Write, proposal: Proposal, guard: Guard | None) -> None:
        # After a crash we must know to take it out again.
        proposal.kept(write, is_queued=True)
        await write.store()
        try:
            if guard:
                await guard()
            await queue.join(proposal.pull)
        except CheckError as error:
            if error.refused:
                proposal.kept(write, is_queued=False)
            raise

    async def _ask(self, write: Write, plan: GitPlan, proposal: Proposal) -> Readiness:
        forge, pull = self.branches.forge(plan.repository), proposal.pull
        if proposal.is_queued and forge.queue:
            is_queued = await forge.queue.has(pull)
            # The queue makes branches of its own, and in the end moves the base.
            self.branches.invalidate(plan.repository)
            if is_queued:
                return self._note(plan, proposal, QUEUED)
            if (await forge.get(pull.number)).state == "open":
                return self._note(plan, proposal.kept(write, is_queued=False), _DROPPED)
        answer = await forge.readiness(pull, await self._expected_checks(forge, plan, proposal))
        if answer.needs_rebase and write.review == "auto":
            proposal.kept(write, checksum="")
        if answer.needs_rebase or answer in {NOT_OPEN, HEAD_MOVED}:
            # This poll's view of the branches is out of date.
            self.branches.invalidate(plan.repository)
        return self._note(plan, proposal, answer)

    async def _expected_checks(self, forge: Forge, plan: GitPlan, proposal: Proposal) -> set[str]:
        if proposal.pushed_at is None or self.clock() >= proposal.pushed_at + _CHECKS_START:
            return set()
        base = (await self.branches.head(plan.repository, plan.branch)).commit
        key = (plan.repository, plan.branch, base, is_urgent.get())
        usual = await self._usual.get(key, lambda: usual_checks(forge, plan.branch, base))
        return usual.union(*[await check_names(forge, each) for each in proposal.heads[:-1]])

    def _note(self, plan: GitPlan, proposal: Proposal, answer: Readiness) -> Readiness:
        has_quota = self.branches.forge(plan.repository).has_hourly_quota
        self.pacer.note(proposal.pull, answer, is_revert=proposal.is_revert, has_quota=has_quota)
        return answer
