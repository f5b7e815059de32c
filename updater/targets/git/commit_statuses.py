"""Shows a pull request's gates as the commit status `updater/gates`.

A login that may not write statuses gets one warning, and its pull requests work without it.
"""

import asyncio
import contextlib
import math
from dataclasses import dataclass, field

from updater.git.branches import Branches
from updater.git.errors import ForbiddenError, GitError
from updater.git.forge import GATES, PullRequest
from updater.manifests.editing import states_in
from updater.model.time import Clock
from updater.targets.gates import OPEN, OUTDATED, Gates, Shown
from updater.targets.git.pacer import Pacer
from updater.targets.git.plan import GitPlan
from updater.targets.git.proposal import Proposal

_CHANGED = Gates("failure", "The branch no longer has the image that was verified")
_SECONDS_AFTER_A_REFUSAL = 300


@dataclass(eq=False)
class CommitStatuses:
    """Nothing is stored: after a restart the forge is asked what it shows, so a crash can't leave a wrong status."""

    branches: Branches
    pacer: Pacer
    clock: Clock
    _shown: dict[str, dict[str, tuple[Gates, float]]] = field(default_factory=dict)
    """By pull request and commit, each with the time until which that is certain."""
    _refusals: dict[str, tuple[str, float]] = field(default_factory=dict)
    """By repository, each with the time of the next try."""

    async def show_on_branch(self, plan: GitPlan, proposal: Proposal, gates: Gates) -> Shown:
        """On the branch's head, whoever made it, and on the merge queue's trial merges."""
        pull, heads = proposal.pull, {proposal.branch: proposal.heads[-1]}
        # A gate must close even while Git is down.
        with contextlib.suppress(*[GitError] * (gates != OPEN)):
            heads = dict((await self.branches.refs(plan.repository)).heads)
        head = heads.get(proposal.branch, pull.head)
        if gates == OPEN and head != pull.head and not proposal.is_revert:
            gates = OUTDATED if head in proposal.heads else await self._judge_foreign(plan, proposal)
        shown = await self.show(plan, pull._replace(head=head), gates)
        if queue := self.branches.forge(plan.repository).queue:
            prefix = queue.branch_prefix(pull, plan.branch)
            for commit in (each for name, each in heads.items() if name.startswith(prefix)):
                await self.show(plan, pull._replace(head=commit), gates)
        return shown

    async def show(self, plan: GitPlan, pull: PullRequest, gates: Gates) -> Shown:
        now, known = self.clock().timestamp(), self._shown.setdefault(pull.url, {})
        last, until = known.get(pull.head, (None, -math.inf))
        refusal, retry_at = self._refusals.get(plan.repository, ("", -math.inf))
        if last == gates and now < until:
            return Shown(refusal, until - now)
        if now < retry_at and last != OPEN:
            return Shown(refusal, retry_at - now)
        # A request that fails may have changed it all the same.
        known.pop(pull.head, None)
        try:
            seconds = await self.branches.forge(plan.repository).set_status(pull, *gates)
        except ForbiddenError as error:
            refusal = f"{error}, so its pull requests lack {GATES}; give it that right"
            self._refusals[plan.repository] = refusal, now + _SECONDS_AFTER_A_REFUSAL
            return Shown(refusal, _SECONDS_AFTER_A_REFUSAL)
        self._refusals.pop(plan.repository, None)
        known[pull.head] = gates, now + seconds
        if last and last != gates:
            self.pacer.forget(pull)
        return Shown(seconds=seconds)

    def forget(self, pull: PullRequest) -> None:
        self._shown.pop(pull.url, None)

    async def _judge_foreign(self, plan: GitPlan, proposal: Proposal) -> Gates:
        tree = (await self.branches.head(plan.repository, proposal.branch)).tree
        states = await asyncio.to_thread(states_in, tree, plan.edits.values())
        return OPEN if states == {"applied"} else _CHANGED
