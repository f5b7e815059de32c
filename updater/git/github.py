"""Pull requests on GitHub and GitHub Enterprise."""

import contextlib
import re
from collections.abc import AsyncIterator, Sequence
from http import HTTPStatus
from typing import Literal

from pydantic import AliasPath, BaseModel, Field

from updater.git import forge
from updater.git.errors import GitError
from updater.git.forge import PullRequest, Readiness
from updater.git.forge_api import ForgeApi

_PASSED = {"success", "neutral", "skipped"}
_DECLINED = (HTTPStatus.METHOD_NOT_ALLOWED, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_METHOD_REFUSED = re.compile(r"not allowed|must not contain merge commits|can't be rebased", re.IGNORECASE)
# GitHub's summary covers every check, also those that we couldn't list.
_MERGEABLE_STATES = {
    "clean": forge.READY,
    "has_hooks": forge.READY,
    "unknown": forge.CALCULATING,
    "unstable": Readiness("its checks have not all passed"),
    "blocked": Readiness("a required check or review is missing"),
}


class _Id(BaseModel):
    id: int


class _Repository(BaseModel):
    owner: str = Field(validation_alias=AliasPath("owner", "login"))
    # Left out for a login with few rights.
    allow_squash_merge: bool = True
    allow_merge_commit: bool = True
    allow_rebase_merge: bool = True


class _Branch(BaseModel):
    ref: str
    sha: str
    repo: _Id | None = None


class _Pull(BaseModel):
    number: int
    html_url: str
    state: Literal["open", "closed"]
    head: _Branch
    base: _Branch
    draft: bool = False
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    mergeable_state: str = "unknown"

    def summary(self) -> PullRequest:
        # Before the merge, `merge_commit_sha` is only a trial merge.
        if self.merged_at:
            commit = self.merge_commit_sha or ""
            return PullRequest(self.number, self.html_url, "merged", self.head.sha, commit)
        return PullRequest(self.number, self.html_url, self.state, self.head.sha)


class _CombinedStatus(BaseModel):
    state: str
    total_count: int


class _App(BaseModel):
    slug: str = ""


class _Check(BaseModel):
    status: str | None = None
    conclusion: str | None = None
    app: _App | None = None


class _CheckRuns(BaseModel):
    check_runs: list[_Check]


class _CheckSuites(BaseModel):
    check_suites: list[_Check]


class _Merge(BaseModel):
    sha: str


class GitHub:
    def __init__(self, api: ForgeApi) -> None:
        self._api = api
        self._owner = ""

    async def open_pull_requests(self) -> dict[str, PullRequest]:
        return {each.head.ref: each.summary() async for each in self._own_pulls(state="open")}

    async def find(self, branch: str) -> PullRequest | None:
        return await self._newest(branch, state="all")

    async def get(self, number: int) -> PullRequest:
        return (await self._api.get(f"pulls/{number}", _Pull)).summary()

    async def open(self, branch: str, base: str, title: str, body: str, labels: Sequence[str]) -> PullRequest:
        fields = {"head": branch, "base": base, "title": title, "body": body}
        response = await self._api.send("POST", "pulls", fields, tolerate=[HTTPStatus.UNPROCESSABLE_ENTITY])
        if response.status != HTTPStatus.UNPROCESSABLE_ENTITY:
            pull = self._api.parse(response, _Pull, refused=False).summary()
        elif existing := await self._newest(branch, state="open", base=base):
            pull = existing
        else:
            raise self._api.failure(response)
        if labels:
            # The pull request exists now, so a label that we may not add is no reason to report a failure.
            with contextlib.suppress(GitError):
                await self._api.send("POST", f"issues/{pull.number}/labels", {"labels": list(labels)})
        return pull

    async def update(self, number: int, title: str, body: str) -> None:
        await self._api.send("PATCH", f"pulls/{number}", {"title": title, "body": body})

    async def close(self, number: int) -> None:
        await self._api.send("PATCH", f"pulls/{number}", {"state": "closed"})

    async def readiness(self, pull: PullRequest) -> Readiness:
        current = await self._api.get(f"pulls/{pull.number}", _Pull)
        state = current.mergeable_state
        if current.state != "open":
            return forge.NOT_OPEN
        if current.head.sha != pull.head:
            return forge.HEAD_MOVED
        if current.draft:
            return forge.DRAFT
        if state in {"dirty", "behind"}:
            return forge.CONFLICTS if state == "dirty" else forge.BEHIND
        if (checks := await self._checks(pull.head)) != forge.READY:
            return checks
        return _MERGEABLE_STATES.get(state, Readiness("GitHub doesn't report it as mergeable"))

    async def merge(self, pull: PullRequest) -> str:
        repository = await self._api.get("", _Repository)
        allowed = {
            "squash": repository.allow_squash_merge,
            "merge": repository.allow_merge_commit,
            "rebase": repository.allow_rebase_merge,
        }
        reason = "the repository allows no merge method"
        for method in (name for name, is_allowed in allowed.items() if is_allowed):
            fields = {"sha": pull.head, "merge_method": method}
            response = await self._api.send("PUT", f"pulls/{pull.number}/merge", fields, tolerate=_DECLINED)
            if response.status not in _DECLINED:
                return self._api.parse(response, _Merge, refused=False).sha
            reason = self._api.reason(response)
            # A branch's rules can forbid a method that the repository allows.
            if not _METHOD_REFUSED.search(reason):
                break
        current = await self.get(pull.number)
        if current.state == "merged" and current.head == pull.head:
            return current.merge_commit
        raise self._api.not_merged(reason)

    async def _checks(self, commit: str) -> Readiness:
        api, path = self._api, f"commits/{commit}"
        status = await api.get_if_allowed(f"{path}/status", _CombinedStatus)
        runs = await api.get_if_allowed(f"{path}/check-runs", _CheckRuns, per_page=100)
        suites = await api.get_if_allowed(f"{path}/check-suites", _CheckSuites, per_page=100)
        results = [each.conclusion or "pending" for each in (runs.check_runs if runs else ())]
        # With no status at all, the combined state is "pending" too.
        if status and status.total_count:
            results.append(status.state)
        # A workflow has a suite before it has runs. Other apps get a suite whether or not they will ever use it.
        results += [
            "pending"
            for each in (suites.check_suites if suites else ())
            if each.app and each.app.slug == "github-actions" and each.status != "completed"
        ]
        if set(results) - _PASSED - {"pending"}:
            return forge.CHECKS_FAILED
        return forge.CHECKS_RUNNING if "pending" in results else forge.READY

    async def _newest(self, branch: str, **query: str) -> PullRequest | None:
        # The owner in `url` may be an old name, which this filter would not match.
        self._owner = self._owner or (await self._api.get("", _Repository)).owner
        pulls = self._own_pulls(head=f"{self._owner}:{branch}", **query)
        return max([each.summary() async for each in pulls if each.head.ref == branch], default=None)

    async def _own_pulls(self, **query: str) -> AsyncIterator[_Pull]:
        async for each in self._api.items("pulls", _Pull, **query):
            if each.head.repo and each.head.repo == each.base.repo:
                yield each
