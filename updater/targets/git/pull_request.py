"""The target that opens a pull request for each batch, keeps it up to date, and merges or closes it."""

import asyncio
import contextlib
import hashlib
from dataclasses import dataclass

from updater.git.branches import GoneError, Head
from updater.git.errors import RateLimitedError
from updater.git.forge import PullRequest, Readiness
from updater.git.quota import urgently
from updater.git.tree import EditedTree
from updater.kube.api import Guard
from updater.model.errors import CheckError
from updater.model.time import Clock
from updater.targets.gates import OPEN, WITHDRAWN, Gates, Shown
from updater.targets.git.base import GitTarget, write_edits
from updater.targets.git.commit_statuses import CommitStatuses
from updater.targets.git.merger import QUEUED, Merger
from updater.targets.git.messages import commit_message, pull_request_body, subject
from updater.targets.git.pacer import Pacer
from updater.targets.git.plan import GitPlan
from updater.targets.git.proposal import Proposal, PullRequestRef
from updater.targets.status import UNKNOWN, WriteStatus
from updater.targets.target import Write

# A forge's API may report a merge a moment before its Git servers have it.
_MERGE_LAG_SECONDS = (0, 0.5, 1, 2)


@dataclass(eq=False)
class PullRequestTarget(GitTarget):
    instance: str
    clock: Clock

    def __post_init__(self) -> None:
        self._pacer = Pacer(self.clock)
        self._statuses = CommitStatuses(self.branches, self._pacer, self.clock)
        self._merger = Merger(self.branches, self._statuses, self._pacer, self.clock)

    async def propose(self, write: Write) -> WriteStatus:
        plan = GitPlan.of(write)
        proposal, status = await self._offer(write, plan, Proposal.of(write))
        if not status.is_current:
            return status
        if write.review != "auto" or not write.members[0].permission.trigger:
            return status._replace(detail="waits to be merged")
        try:
            why = (await self._merger.readiness(write, plan, proposal)).waits_for
        except RateLimitedError as error:
            why = str(error)
        return (
            status._replace(detail=f"can't be merged yet: {why}")
            if why
            else status._replace(state="mergeable")
        )

    async def show_gates(self, write: Write, gates: Gates) -> Shown:
        plan, proposal = GitPlan.of(write), Proposal.of(write)
        if proposal is None or proposal.pull_request is None:
            return Shown()
        is_current = proposal.is_revert == write.is_revert
        gates = gates if is_current else WITHDRAWN
        with contextlib.suppress(GoneError), urgently(when=write.is_revert or gates != OPEN):
            try:
                proposal = (
                    proposal if gates == OPEN else await self._merger.leave_queue(write, plan, proposal)
                )
            finally:
                shown = await self._statuses.show_on_branch(plan, proposal, gates)
            if is_current:
                await self._update_text(write, plan, proposal)
            return shown
        return Shown()

    async def apply(self, write: Write, guard: Guard | None) -> WriteStatus:
        plan, proposal = GitPlan.of(write), Proposal.of(write)
        if proposal is None or (known := proposal.pull_request) is None:
            return WriteStatus("absent")
        await self.planner.check(write, {(await self.branches.head(plan.repository, plan.branch)).commit})
        if isinstance(outcome := await self._merger.merge(write, plan, proposal, guard), str):
            return await self._merged(write, plan, proposal, outcome)
        return (
            _queued(known.url)
            if outcome == QUEUED
            else _unmerged(known.url)._replace(refusal=outcome.waits_for)
        )

    async def status(self, write: Write) -> WriteStatus:
        plan, proposal = GitPlan.of(write), Proposal.of(write)
        if proposal is None or proposal.is_revert != write.is_revert:
            return await self._on_branch(write, plan)
        is_deployed = any(each.is_in_place(write.workloads[each.key]) for each in write.members)
        if not write.is_revert and is_deployed:
            # A merge may be deployed before our next poll, and would then pass for someone's own change.
            self.branches.invalidate(plan.repository)
        try:
            # A release that is deployed may need its revert next.
            with urgently(when=write.is_revert or is_deployed):
                is_queued = proposal.is_queued and not write.is_revert and not is_deployed
                if is_queued and await self._merger.readiness(write, plan, proposal) == QUEUED:
                    return _queued(proposal.pull.url)
                pull = await self._find(plan, proposal)
        except GoneError as error:
            return WriteStatus("lost", str(error))
        return await self._status_of(write, plan, pull)

    async def revert(self, write: Write) -> WriteStatus:
        try:
            with urgently():
                return await self._revert(write, GitPlan.of(write), Proposal.of(write))
        except GoneError as error:
            return WriteStatus("lost", str(error))

    async def cancel(self, write: Write) -> WriteStatus:
        """A pull request or a branch that has someone else's commits is left to them."""
        plan, proposal, closed = GitPlan.of(write), Proposal.of(write), ""
        with contextlib.suppress(GoneError), urgently():
            pull = await self._find(plan, proposal, fresh=True) if proposal else None
            is_gone = any(each.deleting for each in write.workloads.values())
            is_news = not is_gone and not any(each.was_applied for each in write.members)
            is_merged = is_news and pull and pull.state == "merged"
            if is_merged and (status := await self._status_of(write, plan, pull)).state == "written":
                return status
            if proposal and pull and pull.state == "open" and pull.head in proposal.heads:
                # A restart must not take this for a person's no.
                await write.store()
                try:
                    await (forge := self.branches.forge(plan.repository)).close(pull.number)
                except CheckError as error:
                    # Someone may have merged it just now.
                    if not error.refused or (await forge.get(pull.number)).state == "open":
                        raise
                    return await self.cancel(write)
                closed = pull.url
            elif proposal and pull and pull.state == "open" and not proposal.is_revert:
                # From now on, nobody would take a success back.
                await self._statuses.show(plan, pull, WITHDRAWN)
            if pull:
                self._statuses.forget(pull)
                self._pacer.forget(pull._replace(state="open", merge_commit=""))
            if proposal:
                await self._delete_branch(plan, proposal)
        write.keep({})
        return WriteStatus("unknown", pull_request=closed)

    async def _revert(self, write: Write, plan: GitPlan, proposal: Proposal | None) -> WriteStatus:
        if proposal and not proposal.is_revert:
            await self.cancel(write)
            proposal = None
        proposal, status = await self._offer(write, plan, proposal)
        if status.state == "unknown":
            return await self._status_of(write, plan, await self._find(plan, proposal))
        outcome: str | Readiness
        if not status.is_current:
            outcome = Readiness(f"it {status.detail}", needs_person=write.review == "auto")
        elif write.review == "auto":
            outcome = await self._merger.merge_revert(write, plan, proposal)
        else:
            outcome = await self._merger.readiness(write, plan, proposal)
        if isinstance(outcome, str):
            return (await self._merged(write, plan, proposal, outcome))._replace(is_current=True)
        detail = ": ".join(filter(None, [f"{status.pull_request} is not merged", outcome.waits_for]))
        return status._replace(detail=detail, refusal=outcome.waits_for * outcome.needs_person)

    async def _find(self, plan: GitPlan, proposal: Proposal, *, fresh: bool = False) -> PullRequest | None:
        forge = self.branches.forge(plan.repository)
        if known := proposal.pull_request:
            if fresh:
                return await forge.get(known.number)
            return await self.branches.pull_request(plan.repository, known.number)
        # We may have opened it just before a crash.
        found = await forge.find(proposal.branch)
        is_ours = found and found.head in proposal.heads and found.number != proposal.replaces
        return found if found and (is_ours or found.state == "open") else None

    async def _status_of(self, write: Write, plan: GitPlan, pull: PullRequest | None) -> WriteStatus:
        is_merged = pull is not None and pull.state == "merged"
        commit = pull.merge_commit if pull and is_merged else ""
        status = await self._on_branch(write, plan, commit)
        for seconds in _MERGE_LAG_SECONDS if is_merged else ():
            if status.state != "written":
                await asyncio.sleep(seconds)
                self.branches.invalidate(plan.repository)
                status = await self._on_branch(write, plan, commit)
        if pull is None or status.state == "written":
            return status._replace(pull_request=pull.url if pull else "")
        if pull.state == "open":
            return _unmerged(pull.url)
        how = "merged it, and the branch no longer holds our change" if is_merged else "closed it"
        return WriteStatus("rejected", f"someone {how}", pull_request=pull.url)

    async def _offer(
        self, write: Write, plan: GitPlan, proposal: Proposal | None
    ) -> tuple[Proposal, WriteStatus]:
        """Makes the pull request hold the members' changes, unless a person has pushed to it or it has just ended."""
        proposal = proposal or Proposal(branch=self._branch_name(write, plan), is_revert=write.is_revert)
        base = await self.branches.head(plan.repository, plan.branch)
        head = (await self.branches.refs(plan.repository)).heads.get(proposal.branch)
        if head in proposal.heads[-1:] and proposal.checksum == _checksum(base, plan):
            return await self._open(write, plan, proposal)
        pull = await self._find(plan, proposal, fresh=True)
        if pull and pull.state != "open":
            self.branches.invalidate(plan.repository)
            return proposal, UNKNOWN
        if head and head not in proposal.heads:
            if pull:
                why = "has commits from someone else, so it is left to them"
                return proposal, WriteStatus("proposed", why, pull_request=pull.url)
            proposal = proposal.replace(replaces=await self._ended_pull_request(plan, proposal, head))
        remote, tree = self.branches.remote(plan.repository), EditedTree(base.tree)
        if not await asyncio.to_thread(write_edits, tree, plan.edits.values(), is_revert=write.is_revert):
            return proposal, UNKNOWN
        # GitHub takes no push to a branch that is in its merge queue.
        proposal = await self._merger.leave_queue(write, plan, proposal)
        commit = await remote.commit(base.commit, tree.edited, commit_message(write.members))
        heads = (head, commit) if head else (commit,)
        proposal = proposal.kept(write, heads=heads, pushed_at=self.clock(), checksum=_checksum(base, plan))
        await write.store()
        try:
            await remote.replace_branch(proposal.branch, commit, head)
        finally:
            self.branches.invalidate(plan.repository)
        return await self._open(write, plan, proposal)

    async def _open(self, write: Write, plan: GitPlan, proposal: Proposal) -> tuple[Proposal, WriteStatus]:
        """The branch has our latest commit."""
        if proposal.pull_request is None:
            texts, checksum = _texts(write)
            forge = self.branches.forge(plan.repository)
            pull = await forge.open(proposal.branch, plan.branch, *texts, plan.labels)
            known = PullRequestRef(number=pull.number, url=pull.url)
            proposal = proposal.replace(pull_request=known, text_checksum=checksum)
        proposal = (await self._update_text(write, plan, proposal)).kept(write)
        return proposal, WriteStatus("proposed", pull_request=proposal.pull.url, is_current=True)

    async def _update_text(self, write: Write, plan: GitPlan, proposal: Proposal) -> Proposal:
        texts, checksum = _texts(write)
        if checksum == proposal.text_checksum:
            return proposal
        await self.branches.forge(plan.repository).update(proposal.pull.number, *texts)
        return proposal.kept(write, text_checksum=checksum)

    async def _merged(self, write: Write, plan: GitPlan, proposal: Proposal, commit: str) -> WriteStatus:
        return await self._status_of(write, plan, proposal.pull._replace(state="merged", merge_commit=commit))

    async def _ended_pull_request(self, plan: GitPlan, proposal: Proposal, head: str) -> int:
        """A branch that is left from an earlier pull request may be replaced. One with other work on it may not."""
        earlier = await self.branches.forge(plan.repository).find(proposal.branch)
        if earlier is None or earlier.head != head:
            raise CheckError(
                f"branch {proposal.branch} of repository {plan.repository} has commits that are not ours; "
                "rename or delete it"
            )
        return earlier.number

    async def _delete_branch(self, plan: GitPlan, proposal: Proposal) -> None:
        """One that stays is replaced by the next proposal."""
        with contextlib.suppress(CheckError):
            head = (await self.branches.refs(plan.repository)).heads.get(proposal.branch)
            if head and head in proposal.heads:
                await self.branches.remote(plan.repository).delete_branch(proposal.branch, head)
                self.branches.invalidate(plan.repository)

    def _branch_name(self, write: Write, plan: GitPlan) -> str:
        """It stays the same from release to release. The checksum differs between clusters that share a repository."""
        key, files = write.members[0].key, sorted({each.file for each in plan.edits.values()})
        checksum = hashlib.sha256(repr([plan.branch, *files]).encode()).hexdigest()[:6]
        kind = "revert-" * write.is_revert + key.kind.lower()
        return f"{self.instance}/{kind}/{key.namespace}/{key.name[:200]}-{checksum}"


def _texts(write: Write) -> tuple[tuple[str, str], str]:
    """The title and the body, and their checksum."""
    texts = subject(write.members), pull_request_body(write.members, write.review)
    return texts, hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def _queued(url: str) -> WriteStatus:
    return WriteStatus("queued", "is in the merge queue", pull_request=url)


def _unmerged(url: str) -> WriteStatus:
    return WriteStatus("proposed", f"{url} is not merged", pull_request=url)


def _checksum(base: Head, plan: GitPlan) -> str:
    """It changes with the edits, and when someone changes one of their files, which could cause a conflict."""
    edits = (one for each in plan.edits.values() for one in (each, each.lock) if one)
    texts = [f"{each.encode()} {base.tree.files.get(each.file)}" for each in edits]
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]
