"""Merge requests on GitLab."""

import re
from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

from pydantic import AwareDatetime, BaseModel

from updater.git import forge
from updater.git.checks import judge_checks
from updater.git.forge import GATES, Checks, CheckState, MergeQueue, PullRequest, Readiness
from updater.git.forge_api import ForgeApi
from updater.model.text import excerpt

_PIPELINE_START = timedelta(minutes=2)
"""How long after a push a pipeline may still appear. The project's rules may also create none."""
# A status belongs to one pipeline, and a newer pipeline lacks it.
_STATUS_SECONDS, _STATUS_SECONDS_AFTER_A_PUSH = 60, 10
# GitLab refuses to go from pending to pending, so this has to fit every gate.
_PENDING = "A gate holds this change; `updater explain` says which"
_DECLINED = (
    HTTPStatus.METHOD_NOT_ALLOWED,
    HTTPStatus.NOT_ACCEPTABLE,
    HTTPStatus.CONFLICT,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)
_MERGE_STATUSES = {
    "mergeable": forge.READY,
    "unchecked": forge.CALCULATING,
    "checking": forge.CALCULATING,
    "preparing": forge.CALCULATING,
    "approvals_syncing": forge.CALCULATING,
    "conflict": forge.CONFLICTS,
    "need_rebase": forge.BEHIND,
    "draft_status": forge.DRAFT,
    "ci_must_pass": forge.CHECKS_MISSING,
    "ci_still_running": forge.CHECKS_RUNNING,
    "not_approved": forge.NOT_APPROVED,
    "not_open": forge.NOT_OPEN,
    "requested_changes": Readiness("a reviewer has requested changes", needs_person=True),
    "discussions_not_resolved": Readiness("it has unresolved threads", needs_person=True),
}
_MANUAL_JOB = Readiness("its pipeline waits for a manual job", needs_person=True)
_PIPELINE_STATUSES = {
    "success": forge.READY,
    "skipped": forge.READY,
    "failed": Readiness("its pipeline has failed", needs_person=True),
    "canceled": Readiness("its pipeline was canceled", needs_person=True),
    "manual": _MANUAL_JOB,
}


class _Project(BaseModel):
    squash_option: str = "default_off"


class _Pipeline(BaseModel):
    id: int
    sha: str
    status: str
    ref: str = ""
    source: str = ""


class _Job(BaseModel):
    """Of a pipeline. A status from outside is one too."""

    id: int
    name: str
    status: str
    pipeline_id: int | None = None
    allow_failure: bool = False

    @property
    def state(self) -> CheckState:
        if self.status in {"failed", "canceled"}:
            return "success" if self.allow_failure else "failure"
        is_optional = self.status == "manual" and self.allow_failure
        return "success" if is_optional or self.status in {"success", "skipped"} else "pending"


class _Commit(BaseModel):
    parent_ids: list[str]


class _MergeRequest(BaseModel):
    iid: int
    web_url: str
    state: str
    source_branch: str
    source_project_id: int | None
    target_project_id: int
    updated_at: AwareDatetime | None = None
    sha: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    has_conflicts: bool = False
    detailed_merge_status: str = "unchecked"
    """GitLab has it from 15.6 on, so that is the oldest version that works."""
    head_pipeline: _Pipeline | None = None

    def summary(self) -> PullRequest:
        head = self.sha or ""
        if self.state == "merged":
            # A fast-forward makes no merge commit.
            commit = self.merge_commit_sha or self.squash_commit_sha or head
            return PullRequest(self.iid, self.web_url, "merged", head, commit)
        # "locked" is the moment during a merge.
        return PullRequest(self.iid, self.web_url, "closed" if self.state == "closed" else "open", head)


class GitLab:
    queue: MergeQueue | None = None
    has_hourly_quota = False

    def __init__(self, api: ForgeApi) -> None:
        self._api = api

    async def open_pull_requests(self) -> dict[str, PullRequest]:
        return {each.source_branch: each.summary() async for each in self._own_requests(state="opened")}

    async def find(self, branch: str) -> PullRequest | None:
        return await self._newest(source_branch=branch, state="all")

    async def get(self, number: int) -> PullRequest:
        return (await self._api.get(f"merge_requests/{number}", _MergeRequest)).summary()

    async def open(self, branch: str, base: str, title: str, body: str, labels: Sequence[str]) -> PullRequest:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "title": title,
            "description": _without_quick_actions(body),
            "labels": ",".join(labels),
        }
        response = await self._api.send("POST", "merge_requests", fields, tolerate=[HTTPStatus.CONFLICT])
        if response.status != HTTPStatus.CONFLICT:
            return self._api.parse(response, _MergeRequest, refused=False).summary()
        if existing := await self._newest(source_branch=branch, target_branch=base, state="opened"):
            return existing
        raise self._api.failure(response)

    async def update(self, number: int, title: str, body: str) -> None:
        fields = {"title": title, "description": _without_quick_actions(body)}
        await self._api.send("PUT", f"merge_requests/{number}", fields)

    async def close(self, number: int) -> None:
        await self._api.send("PUT", f"merge_requests/{number}", {"state_event": "close"})

    async def merged_heads(self, base: str) -> list[str]:
        query = {"state": "merged", "target_branch": base}
        merged = await self._api.get("merge_requests", list[_MergeRequest], **query, per_page=5)
        return [each.sha for each in merged if each.sha]

    async def checks(self, commit: str) -> Checks:
        # The commit of a squashed merge request may be gone.
        path = f"repository/commits/{commit}/statuses"
        return _states(await self._api.get_if_allowed(path, list[_Job], per_page=100) or ())

    async def set_status(self, pull: PullRequest, state: CheckState, description: str) -> float:
        """It joins the head's pipeline. One of our own would take that one's place, and could pass for CI."""
        request = await self._api.get(f"merge_requests/{pull.number}", _MergeRequest)
        pipeline = await self._pipeline(request) if request.sha == pull.head else None
        if request.sha != pull.head or (pipeline is None and await self._expects_pipeline(request)):
            return _STATUS_SECONDS_AFTER_A_PUSH
        own = _own_job(await self._jobs(pipeline), pipeline) if pipeline else None
        if own is None or own.state != state:
            fields = {
                "name": GATES,
                "state": "failed" if state == "failure" else state,
                "description": _PENDING if state == "pending" else description,
            }
            where = {"pipeline_id": pipeline.id, "ref": pipeline.ref} if pipeline else {}
            await self._api.post_status(pipeline.sha if pipeline else pull.head, fields | where)
        return _STATUS_SECONDS_AFTER_A_PUSH if _is_new(request) else _STATUS_SECONDS

    async def readiness(self, pull: PullRequest, expected: Collection[str] = ()) -> Readiness:
        current = await self._api.get(f"merge_requests/{pull.number}", _MergeRequest)
        status = current.detailed_merge_status
        if current.state != "opened":
            return forge.NOT_OPEN
        if current.sha != pull.head:
            return forge.HEAD_MOVED
        if current.has_conflicts:
            return forge.CONFLICTS
        verdict = _MERGE_STATUSES.get(status, Readiness(f"GitLab reports {excerpt(status, 60)}"))
        if verdict.needs_rebase:
            return verdict
        # Unless the project requires a pipeline, GitLab calls it mergeable whatever the pipeline does.
        return await self._judge_pipeline(current, verdict, expected)

    async def merge(self, pull: PullRequest) -> str:
        project = await self._api.get("", _Project)
        fields = {"sha": pull.head, "squash": project.squash_option in {"always", "default_on"}}
        path, expected = f"merge_requests/{pull.number}/merge", (*_DECLINED, HTTPStatus.UNAUTHORIZED)
        response = await self._api.send("PUT", path, fields, tolerate=expected)
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise self._api.error("the login may not merge into the base branch")
        if response.status not in _DECLINED:
            merged = self._api.parse(response, _MergeRequest, refused=False).summary()
            if merged.state != "merged":
                raise self._api.error("GitLab accepted the merge but has not finished it", refused=False)
            return merged.merge_commit
        current = await self.get(pull.number)
        if current.state == "merged" and current.head == pull.head:
            return current.merge_commit
        raise self._api.not_merged(self._api.reason(response))

    async def _judge_pipeline(
        self, request: _MergeRequest, verdict: Readiness, expected: Collection[str]
    ) -> Readiness:
        pipeline = await self._pipeline(request)
        jobs = await self._jobs(pipeline) if pipeline else []
        checks = _states(jobs)
        if any(each.status == "manual" and not each.allow_failure for each in jobs):
            return _MANUAL_JOB
        if (judged := judge_checks(checks, expected)) != forge.READY:
            return judged
        if checks.keys() <= {GATES} and not _is_ci(pipeline) and await self._expects_pipeline(request):
            return forge.CHECKS_MISSING
        if pipeline is None:
            return verdict
        if (own := _own_job(jobs, pipeline)) and own.state != "success":
            # The pipeline's status is then ours, and so is GitLab's wait for it.
            return forge.READY if verdict in {forge.CHECKS_MISSING, forge.CHECKS_RUNNING} else verdict
        judged = _PIPELINE_STATUSES.get(pipeline.status, forge.CHECKS_RUNNING)
        return verdict if judged == forge.READY else judged

    async def _expects_pipeline(self, request: _MergeRequest) -> bool:
        if not _is_new(request):
            return False
        earlier = await self._api.get_if_allowed("pipelines", list[_Pipeline], per_page=100)
        return any(map(_is_ci, [request.head_pipeline, *(earlier or ())]))

    async def _pipeline(self, request: _MergeRequest) -> _Pipeline | None:
        """Just after a push, `head_pipeline` is still that of the commit before."""
        pipeline = request.head_pipeline
        if pipeline is None or pipeline.sha == request.sha:
            return pipeline
        # A merged results pipeline runs on a trial merge of the head.
        if pipeline.ref.endswith(("/merge", "/train")):
            trial = await self._api.get(f"repository/commits/{pipeline.sha}", _Commit)
            return pipeline if request.sha in trial.parent_ids else None
        return None

    async def _jobs(self, pipeline: _Pipeline) -> list[_Job]:
        """With those of the commit's other pipelines."""
        return [each async for each in self._api.items(f"repository/commits/{pipeline.sha}/statuses", _Job)]

    async def _newest(self, **query: str) -> PullRequest | None:
        return max([each.summary() async for each in self._own_requests(**query)], default=None)

    async def _own_requests(self, **query: str) -> AsyncIterator[_MergeRequest]:
        async for each in self._api.items("merge_requests", _MergeRequest, **query):
            if each.source_project_id == each.target_project_id:
                yield each


def _states(jobs: Iterable[_Job]) -> Checks:
    return {each.name: each.state for each in sorted(jobs, key=lambda each: each.id)}


def _own_job(jobs: Iterable[_Job], pipeline: _Pipeline) -> _Job | None:
    own = (each for each in jobs if each.name == GATES and each.pipeline_id in {None, pipeline.id})
    return max(own, key=lambda each: each.id, default=None)


def _is_ci(pipeline: _Pipeline | None) -> bool:
    """An external pipeline may hold nothing but our own status."""
    return pipeline is not None and pipeline.source != "external"


def _is_new(request: _MergeRequest) -> bool:
    return request.updated_at is not None and datetime.now(UTC) - request.updated_at < _PIPELINE_START


def _without_quick_actions(text: str) -> str:
    """GitLab runs a line such as `/merge` as a command."""
    return re.sub(r"(?m)^/", r"\\/", text)
