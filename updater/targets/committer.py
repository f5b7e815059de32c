"""Collects the changes that are due on one branch, and pushes them as one commit."""

import asyncio
import math
from dataclasses import dataclass, field
from time import monotonic

from updater.git.branches import Branches
from updater.git.remote import PushRaceError
from updater.git.tree import EditedTree
from updater.kube.api import Guard
from updater.manifests.place import NoPlaceError
from updater.net.backoff import backoff
from updater.targets.git_trees import write_edits
from updater.targets.messages import WorkloadChange, commit_message

# Updates are collected until none has come for a moment. A revert doesn't wait.
_QUIET_SECONDS = 1
_MAX_WAIT_SECONDS = 5
# A whole fleet's updates come without a pause, so a short one already means that no more are on their way.
_MANY_JOBS, _QUIET_SECONDS_AFTER_MANY = 100, 0.25
_POLL_SECONDS = 0.05
_ATTEMPTS = 8


@dataclass(slots=True, eq=False)
class _Job:
    part: WorkloadChange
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


class Committer:
    def __init__(self, branches: Branches, repository: str, branch: str) -> None:
        self._branches, self._repository, self._branch = branches, repository, branch
        self._jobs: list[_Job] = []
        self._worker: asyncio.Task[None] | None = None

    async def commit(self, part: WorkloadChange, guard: Guard | None) -> str:
        """Returns the commit that was pushed, or an empty string if the branch needed no change."""
        job = _Job(part, guard, (await guard() if guard else math.inf) + monotonic())
        self._jobs.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.result

    async def close(self) -> None:
        if self._worker:
            self._worker.cancel()
            await asyncio.wait([self._worker])

    async def _work(self) -> None:
        while self._jobs:
            reverts = [each for each in self._jobs if each.part.is_revert]
            quiet = _QUIET_SECONDS if len(self._jobs) < _MANY_JOBS else _QUIET_SECONDS_AFTER_MANY
            due = min(self._jobs[-1].queued_at + quiet, self._jobs[0].queued_at + _MAX_WAIT_SECONDS)
            if not reverts and monotonic() < due:
                await asyncio.sleep(_POLL_SECONDS)
                continue
            batch = reverts or self._jobs
            self._jobs = [each for each in self._jobs if reverts and not each.part.is_revert]
            try:
                await self._push_with_retries(batch)
            except Exception as error:  # noqa: BLE001 - each job's reconcile reports it
                for job in batch:
                    job.finish(error)

    async def _push_with_retries(self, batch: list[_Job]) -> None:
        races = 0
        # What an earlier poll read may be minutes old, and "no change needed" must not rest on that.
        self._branches.invalidate(self._repository)
        while batch := [each for each in batch if not each.result.done()]:
            try:
                await self._push(batch)
            except PushRaceError:
                if (races := races + 1) == _ATTEMPTS:
                    raise
                await asyncio.sleep(backoff(races, initial=0.1))

    async def _push(self, batch: list[_Job]) -> None:
        remote, head = (
            self._branches.remote(self._repository),
            await self._branches.head(self._repository, self._branch),
        )
        tree = EditedTree(head.tree)
        results = await asyncio.to_thread(lambda: {job: _edit(tree, job.part) for job in batch})
        changed, commit = [job for job, each in results.items() if each is True], ""
        if changed:
            commit = await remote.commit(
                head.commit, tree.edited, commit_message([job.part for job in changed])
            )
            await asyncio.gather(*map(_check_window, changed))
            if any(job.result.done() for job in changed):
                return
            try:
                await remote.push(self._branch, commit)
            finally:
                self._branches.invalidate(self._repository)
        for job, each in results.items():
            job.finish(each if isinstance(each, NoPlaceError) else commit if each else "")


def _edit(tree: EditedTree, part: WorkloadChange) -> bool | NoPlaceError:
    try:
        return write_edits(tree, part.git, is_revert=part.is_revert)
    except NoPlaceError as error:
        return error


async def _check_window(job: _Job) -> None:
    if job.guard and monotonic() > job.allowed_until:
        try:
            await job.guard()
        except Exception as error:  # noqa: BLE001 - it ends this job alone
            job.finish(error)
