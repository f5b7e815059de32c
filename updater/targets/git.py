"""The target that changes the workload's source in Git. Another tool then deploys it."""

import asyncio
import contextlib
from collections.abc import Hashable

from cachetools import LRUCache

from updater.git.branches import Branches, GoneError
from updater.git.forge import NotMergedError, PullRequest
from updater.kube.api import Guard
from updater.ledger.git_changes import GitChange
from updater.ledger.rollouts import Rollout
from updater.manifests.owner import Reader, sync_status
from updater.model.delivery import Delivery
from updater.model.errors import CheckError
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.targets.committer import Committer
from updater.targets.git_trees import states_of, wait_for_merge
from updater.targets.messages import WorkloadChange
from updater.targets.target import Target

_MAX_REMEMBERED_COMMITS = 4096


class GitTarget:
    """A rollout that doesn't write to Git, and every canary, goes to `cluster`."""

    def __init__(self, cluster: Target, branches: Branches, reader: Reader, clock: Clock) -> None:
        self._cluster, self._branches, self._reader, self._clock = cluster, branches, reader, clock
        self._committers: dict[tuple[str, str], Committer] = {}
        self._commits: LRUCache[Hashable, str] = LRUCache(_MAX_REMEMBERED_COMMITS)

    async def aclose(self) -> None:
        await asyncio.gather(*(each.close() for each in self._committers.values()))

    async def apply(self, workload: Workload, rollout: Rollout, guard: Guard | None) -> Workload:
        if rollout.git is None:
            return await self._cluster.apply(workload, rollout, guard)
        await self._write(
            WorkloadChange(workload.key, rollout.policy, rollout.changes, rollout.git), rollout, guard
        )
        return workload

    async def revert(self, workload: Workload, rollout: Rollout) -> Workload:
        if (git := rollout.git) is None:
            return await self._cluster.revert(workload, rollout)
        workload = await self._cluster.remove_canary(workload, rollout)
        if git.was_sent:
            part = WorkloadChange(
                workload.key, rollout.policy, rollout.changes, git, is_revert=True, why=rollout.why
            )
            # A required check or review may still be missing. The next reconcile tries again.
            with contextlib.suppress(NotMergedError, GoneError):
                await self._write(part, rollout, None)
        return workload

    async def start_canary(self, workload: Workload, rollout: Rollout, guard: Guard | None) -> Workload:
        return await self._cluster.start_canary(workload, rollout, guard)

    async def remove_canary(self, workload: Workload, rollout: Rollout) -> Workload:
        return await self._cluster.remove_canary(workload, rollout)

    async def delivery(self, workload: Workload, rollout: Rollout, *, is_revert: bool) -> Delivery:
        if (git := rollout.git) is None or not git.was_sent:
            return await self._cluster.delivery(workload, rollout, is_revert=is_revert)
        updated = len(rollout.updated_containers(workload))
        has_arrived = updated == (0 if is_revert else len(rollout.changes))
        if has_arrived and git.commit:
            return Delivery()
        try:
            head = await self._branches.head(git.repository, git.branch)
        except GoneError as error:
            return Delivery(lost=str(error))
        states = await states_of(head.tree, git)
        if is_revert and "applied" in states:
            return await self._awaiting_merge(git)
        if "absent" not in states if is_revert else states not in ({"applied"}, {"absent"}):
            files = ", ".join(sorted({each.file for each in git.edits.values()}))
            return Delivery(lost=f"someone has moved or changed our value in {files}")
        if not is_revert and states == {"absent"}:
            return Delivery()
        commit = git.commit or self._commits.get((git.writer or workload.key, rollout.started, is_revert), "")
        if not commit and git.pull_request:
            commit = (await self._branches.pull_request(git.repository, git.pull_request.number)).merge_commit
        # After a restart the commit is unknown, and the branch's head is one that holds the update.
        commit = commit or ("" if is_revert else head.commit)
        return Delivery(not has_arrived, commit, status=await self._why_overdue(workload, rollout))

    async def _write(self, part: WorkloadChange, rollout: Rollout, guard: Guard | None) -> None:
        git = part.git
        if git.merge:
            commit = await self._merge(git, guard, is_revert=part.is_revert)
        else:
            branch = (git.repository, git.branch)
            if branch not in self._committers:
                self._committers[branch] = Committer(self._branches, *branch)
            commit = await self._committers[branch].commit(part, guard)
        self._commits[git.writer or part.key, rollout.started, part.is_revert] = commit

    async def _merge(self, git: GitChange, guard: Guard | None, *, is_revert: bool) -> str:
        pull = git.pull_request
        if git.merge != "auto" or pull is None or not pull.head:
            return ""
        if guard:
            await guard()
        try:
            commit = await self._branches.forge(git.repository).merge(
                PullRequest(pull.number, pull.url, "open", pull.head)
            )
        except NotMergedError:
            raise
        except CheckError:
            self._branches.invalidate(git.repository)
            raise
        await wait_for_merge(self._branches, git, is_revert=is_revert)
        return commit

    async def _awaiting_merge(self, git: GitChange) -> Delivery:
        pull = git.pull_request and await self._branches.pull_request(git.repository, git.pull_request.number)
        if pull and pull.state == "open":
            return Delivery(pending=True, awaits_merge=True, status=f"{pull.url} is not merged")
        return Delivery()

    async def _why_overdue(self, workload: Workload, rollout: Rollout) -> str:
        if rollout.clocks.deadline is None or self._clock() < rollout.clocks.deadline:
            return ""
        try:
            return await sync_status(self._reader, workload)
        except CheckError as error:
            return f"the status of its sync can't be read: {error}"
