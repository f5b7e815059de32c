"""The target that commits to the branch itself. The changes that are due together on a branch share a commit."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field
from time import monotonic

from updater.git.branches import Branches, GoneError
from updater.git.errors import PushRaceError
from updater.git.tree import EditedTree
from updater.kube.api import Guard
from updater.manifests.editing import Draft
from updater.manifests.place import NoPlaceError
from updater.net.backoff import backoff
from updater.targets.git.base import GitTarget
from updater.targets.git.messages import commit_message
from updater.targets.git.plan import GitPlan
from updater.targets.git.planner import Planner
from updater.targets.status import WriteStatus
from updater.targets.target import Write

# Updates are collected until none has come for a moment. A revert doesn't wait.
_QUIET_SECONDS = 1
_MAX_WAIT_SECONDS = 5
# A whole fleet's updates come without a pause, so a short one already means that no more are on their way.
_MANY_JOBS, _QUIET_SECONDS_AFTER_MANY = 100, 0.25
# Two pushes at once cost one of them a retry, so a revert gives the one before it this long.
_SECONDS_BEFORE_OVERTAKING = 1
_POLL_SECONDS = 0.05
_ATTEMPTS = 8
_REMEMBERED_COMMITS = 100


@dataclass(eq=False)
class CommitTarget(GitTarget):
    """It needs no state beyond each member's plan, since the branch shows what was written."""

    _committers: dict[tuple[str, str], "_Committer"] = field(default_factory=dict)

    async def aclose(self) -> None:
        await asyncio.gather(*(each.close() for each in self._committers.values()))

    async def apply(self, write: Write, guard: Guard | None) -> WriteStatus:
        plan = GitPlan.of(write)
        if (branch := (plan.repository, plan.branch)) not in self._committers:
            self._committers[branch] = _Committer(self.branches, self.planner, *branch)
        commit = await self._committers[branch].commit(write, plan, guard)
        return WriteStatus("written", commit=commit) if commit else await self._on_branch(write, plan)

    async def status(self, write: Write) -> WriteStatus:
        return await self._on_branch(write, GitPlan.of(write))

    propose = cancel = status

    async def revert(self, write: Write) -> WriteStatus:
        with contextlib.suppress(GoneError):
            return await self.apply(write, None)
        return await self.status(write)


@dataclass(slots=True, eq=False)
class _Job:
    write: Write
    plan: GitPlan
    guard: Guard | None
    allowed_until: float
    queued_at: float = field(default_factory=monotonic)
    result: "asyncio.Future[str]" = field(default_factory=asyncio.Future)

    def finish(self, result: str | BaseException) -> None:
        """Its reconcile may have stopped waiting."""
        if self.result.done():
            return
        if isinstance(result, str):
            self.result.set_result(result)
        else:
            self.result.set_exception(result)


class _Committer:
    def __init__(self, branches: Branches, planner: Planner, repository: str, branch: str) -> None:
        self._branches, self._planner, self._repository, self._branch = branches, planner, repository, branch
        self._own_updates: deque[str] = deque(maxlen=_REMEMBERED_COMMITS)
        """An unbroken run of our commits, after the one that it began on. They change no proof of another edit."""
        self._updates: list[_Job] = []
        self._reverts: list[_Job] = []
        self._pushes: dict[asyncio.Task[None], float] = {}
        """Those under way, each with its start."""
        self._worker: asyncio.Task[None] | None = None

    async def commit(self, write: Write, plan: GitPlan, guard: Guard | None) -> str:
        """Returns the commit that was pushed, or an empty string if the branch needed no change."""
        job = _Job(write, plan, guard, (await guard() if guard else math.inf) + monotonic())
        (self._reverts if write.is_revert else self._updates).append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def close(self) -> None:
        tasks = [*filter(None, [self._worker]), *self._pushes]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self) -> None:
        while self._updates or self._reverts:
            if jobs := self._take_due():
                push = asyncio.create_task(self._push_with_retries(jobs))
                self._pushes[push] = monotonic()
                push.add_done_callback(self._pushes.pop)
            await asyncio.sleep(_POLL_SECONDS)

    def _take_due(self) -> list[_Job]:
        now, jobs = monotonic(), self._reverts or self._updates
        if self._reverts:
            is_due = all(now > began + _SECONDS_BEFORE_OVERTAKING for began in self._pushes.values())
        else:
            quiet = _QUIET_SECONDS if len(jobs) < _MANY_JOBS else _QUIET_SECONDS_AFTER_MANY
            due_at = min(jobs[-1].queued_at + quiet, jobs[0].queued_at + _MAX_WAIT_SECONDS)
            is_due = not self._pushes and now >= due_at
        taken = jobs[:] if is_due else []
        del jobs[: len(taken)]
        return taken

    async def _push_with_retries(self, jobs: list[_Job]) -> None:
        races = 0
        # What an earlier poll read may be minutes old, and "no change needed" must not rest on that.
        self._branches.invalidate(self._repository)
        while jobs := [each for each in jobs if not each.result.done()]:
            try:
                await self._push(jobs)
            except Exception as error:  # noqa: BLE001 - each job's reconcile reports it
                if isinstance(error, PushRaceError) and (races := races + 1) < _ATTEMPTS:
                    await asyncio.sleep(backoff(races, initial=0.1))
                    continue
                for job in jobs:
                    job.finish(error)

    async def _push(self, jobs: list[_Job]) -> None:
        remote = self._branches.remote(self._repository)
        head = await self._branches.head(self._repository, self._branch)
        tree = EditedTree(head.tree)
        results = await asyncio.to_thread(_edit, tree, jobs)
        changed, commit = [job for job, each in results.items() if each is True], ""
        if changed:
            updates = [each for each in changed if not each.write.is_revert]
            if head.commit not in self._own_updates or not updates:
                self._own_updates = deque([head.commit], _REMEMBERED_COMMITS)
            same = set(self._own_updates)
            await asyncio.gather(*(_check(job, self._planner.check(job.write, same)) for job in updates))
            members = [each for job in changed for each in job.write.members]
            commit = await remote.commit(head.commit, tree.edited, commit_message(members))
            is_late = (job for job in changed if monotonic() > job.allowed_until)
            await asyncio.gather(*(_check(job, job.guard()) for job in is_late if job.guard))
            if any(job.result.done() for job in changed):
                return
            try:
                await remote.push(self._branch, commit)
            finally:
                self._branches.invalidate(self._repository)
            self._own_updates.extend([commit] if updates else [])
        for job, each in results.items():
            job.finish(each if isinstance(each, NoPlaceError) else commit if each else "")


def _edit(tree: EditedTree, jobs: list[_Job]) -> dict[_Job, bool | NoPlaceError]:
    draft, results = Draft(tree.base), dict[_Job, bool | NoPlaceError]()
    for job in jobs:
        try:
            results[job] = draft.make(job.plan.edits.values(), is_revert=job.write.is_revert)
        except NoPlaceError as error:
            results[job] = error
    draft.write_to(tree)
    return results


async def _check(job: _Job, check: Awaitable[object]) -> None:
    try:
        await check
    except Exception as error:  # noqa: BLE001 - it ends this job alone
        job.finish(error)
