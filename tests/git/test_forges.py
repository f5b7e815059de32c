"""One contract for all three forges. Gitea is real; GitHub and GitLab are mocks."""

import time
from operator import itemgetter

import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.certificates import private_pem, public_pem
from tests.support.forges import MockGitHub, MockGitLab
from tests.support.proxy import hang_up, proxy
from updater.git import forge
from updater.git.checks import usual_checks
from updater.git.errors import ForbiddenError, GitError, NotMergedError, RateLimitedError
from updater.git.forge import GATES, Readiness
from updater.git.quota import urgently
from updater.git.settings import GitHubApp
from updater.sandbox.processes import until

WEB = "apps/web.yaml"
FAILED = Readiness("the check ci/test has failed", needs_person=True)


class Host:
    """The updater's remote, and what a person does on the forge."""

    async def push(self, branch, files):
        heads = (await self.remote.refs()).heads
        commit = await self.remote.commit(heads["main"], files, f"Update {branch}")
        await self.remote.replace_branch(branch, commit, heads.get(branch))
        return commit

    async def propose(self, branch="updater/web", labels=()):
        await self.push(branch, {WEB: b"tag: 2.0.0\n"})
        return await self.remote.forge.open(branch, "main", "Update web", "Details", labels)

    async def becomes(self, pull, expected):
        async def is_reached():
            return await self.remote.forge.readiness(pull) == expected

        return await until(is_reached, repr(expected), 30)

    async def merge_when_ready(self, pull):
        await self.becomes(pull, forge.READY)
        return await self.remote.forge.merge(pull)


class MockHost(Host):
    def __init__(self, mock):
        self.mock, self.front = mock, mock.front

    def shown(self, number):
        pull = self.mock.pulls[number - 1]
        return pull.title, pull.body, pull.labels

    def require_check(self, name="ci/test"):
        self.mock.required_checks = [name]

    def gates_written(self, commit):
        return [state for each, state, _ in self.mock.posted if each == commit]

    def require_up_to_date(self):
        self.mock.must_be_up_to_date = True

    def set_status(self, commit, state, name="ci/test"):
        self.mock.report(commit, name, state)

    def open_from_fork(self, branch):
        self.mock.add_pull(branch, is_fork=True)

    def allow_only_squash(self):
        self.mock.methods, self.mock.squash_option = {"squash"}, "always"


class GiteaHost(Host):
    def __init__(self, gitea, hosted, front):
        self.gitea, self.hosted, self.front = gitea, hosted, front
        gitea.api("POST", f"{hosted.api}/labels", {"name": "deploy", "color": "#00aabb"})

    def shown(self, number):
        pull = self.gitea.pull_requests(self.hosted.name)[number - 1]
        return pull["title"], pull["body"], [each["name"] for each in pull["labels"]]

    def require_check(self, name="ci/*"):
        self.gitea.protect(self.hosted.name, required_checks=[name])

    def gates_written(self, commit):
        statuses = self.gitea.api("GET", f"{self.hosted.api}/commits/{commit}/statuses")
        return [each["status"] for each in sorted(statuses, key=itemgetter("id")) if each["context"] == GATES]

    def require_up_to_date(self):
        rule = {"rule_name": "main", "enable_push": True, "block_on_outdated_branch": True}
        self.gitea.api("POST", f"{self.hosted.api}/branch_protections", rule)

    def set_status(self, commit, state, name="ci/test"):
        self.gitea.set_status(self.hosted.name, commit, name, state)

    def open_from_fork(self, branch):
        owner = f"fork-{self.hosted.name}"
        self.gitea.api("POST", "orgs", {"username": owner})
        self.gitea.api("POST", f"{self.hosted.api}/forks", {"organization": owner})
        self.gitea.api(
            "POST", f"{self.hosted.api}/pulls", {"head": f"{owner}:{branch}", "base": "main", "title": "Fork"}
        )

    def allow_only_squash(self):
        others = [
            "allow_merge_commits",
            "allow_rebase",
            "allow_rebase_explicit",
            "allow_fast_forward_only_merge",
        ]
        settings = dict.fromkeys(others, False) | {"has_pull_requests": True, "allow_squash_merge": True}
        self.gitea.api("PATCH", self.hosted.api, settings)


def log_in_as_app(host, connect, directory):
    key = rsa.generate_private_key(65537, 2048)
    (directory / "app.pem").write_text(private_pem(key))
    host.mock.app_public_key = public_pem(key)
    app = GitHubApp(id="7", key_file=str(directory / "app.pem"))
    host.remote = connect(host.mock.url, forge="github", github_app=app)


@pytest.fixture(params=["github", "gitlab", "gitea"])
async def host(request, connect, tmp_path):
    token_file = tmp_path / "token"
    if request.param == "gitea":
        gitea, hosted = request.getfixturevalue("gitea"), request.getfixturevalue("hosted")
        async with proxy(gitea.url) as front:
            token_file.write_text(gitea.token_file.read_text())
            host = GiteaHost(gitea, hosted, front)
            host.remote = connect(front.url + hosted.path, token_file=token_file, forge="gitea")
            yield host
    else:
        kind = MockGitHub if request.param == "github" else MockGitLab
        async with kind(tmp_path, {WEB: "tag: 1.0.0\n"}).serve() as mock:
            token_file.write_text(mock.token)
            host = MockHost(mock)
            host.remote = connect(mock.url, token_file=token_file, forge=request.param)
            yield host


def only(name):
    return pytest.mark.parametrize("host", [name], indirect=True)


async def test_a_pull_request_is_opened_once_changed_and_closed(host):
    api = host.remote.forge
    assert await api.find("updater/web") is None
    pull = await host.propose(labels=["deploy", "unknown"])
    assert (pull.state, pull.merge_commit) == ("open", "")
    assert pull.head == (await host.remote.refs()).heads["updater/web"]
    assert await api.open("updater/web", "main", "Again", "", []) == pull
    assert await api.open_pull_requests() == {"updater/web": pull}

    await api.update(pull.number, "New title", "New body")
    title, body, labels = host.shown(pull.number)
    assert (title, body, labels[0]) == ("New title", "New body", "deploy")

    await api.close(pull.number)
    await host.remote.delete_branch("updater/web", pull.head)
    assert await api.find("updater/web") == await api.get(pull.number) == pull._replace(state="closed")
    assert await api.open_pull_requests() == {}
    assert await api.readiness(pull) == forge.NOT_OPEN

    newer = await host.propose()
    assert newer.number != pull.number
    assert await api.find("updater/web") == newer


async def test_every_page_is_read_and_forks_are_left_out(host):
    async def small_pages(request):
        if "limit" not in request.query:
            return None
        return await host.front.fetch(request.clone(rel_url=request.rel_url.update_query(limit=2)))

    if isinstance(host, GiteaHost):
        host.front.hook = small_pages
    pulls = {branch: await host.propose(branch) for branch in ("a", "b", "c")}
    host.open_from_fork("a")
    assert await host.remote.forge.open_pull_requests() == pulls
    assert await host.remote.forge.find("a") == pulls["a"]


async def test_a_merge_waits_for_the_checks_and_moves_the_branch(host):
    host.require_check()
    host.allow_only_squash()
    api, pull = host.remote.forge, await host.propose()
    with pytest.raises(NotMergedError) as caught:
        await api.merge(pull)
    assert caught.value.refused
    assert (await api.readiness(pull)).waits_for
    for state, expected in [("pending", forge.CHECKS_RUNNING), ("failure", FAILED)]:
        host.set_status(pull.head, state)
        await host.becomes(pull, expected)

    host.set_status(pull.head, "success")
    commit = await host.merge_when_ready(pull)
    assert (await host.remote.refs()).heads["main"] == commit
    assert (await host.remote.tree("main", commit)).read(WEB) == b"tag: 2.0.0\n"
    assert await api.find("updater/web") == pull._replace(state="merged", merge_commit=commit)
    assert await api.merge(pull) == commit


async def test_a_failed_check_counts_even_if_it_is_not_required(host):
    pull = await host.propose()
    host.set_status(pull.head, "failure")
    assert await host.becomes(pull, FAILED)


async def test_a_head_that_moved_is_not_merged(host):
    pull = await host.propose()
    main = (await host.remote.refs()).heads["main"]
    moved = await host.push("updater/web", {WEB: b"tag: 6.6.6\n"})
    await host.becomes(pull, forge.HEAD_MOVED)
    await host.becomes(pull._replace(head=moved), forge.READY)
    with pytest.raises(NotMergedError) as caught:
        await host.remote.forge.merge(pull)
    assert moved not in str(caught.value)
    assert (await host.remote.refs()).heads["main"] == main


async def test_a_conflict_needs_a_rebase(host):
    pull = await host.propose()
    await host.push("main", {WEB: b"tag: 1.0.1\n"})
    await host.becomes(pull, forge.CONFLICTS)
    rebased = pull._replace(head=await host.push("updater/web", {WEB: b"tag: 2.0.0\n"}))
    assert await host.becomes(rebased, forge.READY)


async def test_an_outdated_branch_needs_a_rebase_where_the_forge_insists(host):
    host.require_up_to_date()
    await host.push("updater/web", {WEB: b"tag: 2.0.0\n"})
    await host.push("main", {"other.yaml": b""})
    pull = await host.remote.forge.open("updater/web", "main", "Update web", "", [])
    assert await is_declined_as_outdated(host, pull)


async def is_declined_as_outdated(host, pull):
    """Gitea tells only when asked to merge, and first declines for as long as it is checking."""

    async def try_to_merge():
        with pytest.raises(NotMergedError):
            await host.remote.forge.merge(pull)
        return await host.remote.forge.readiness(pull) == forge.BEHIND

    return await until(try_to_merge, "a request to rebase", 30)


async def test_a_missing_branch_is_refused(host):
    with pytest.raises(GitError, match=r"the forge's API answered 4\d\d") as caught:
        await host.remote.forge.open("absent", "main", "Title", "", [])
    assert caught.value.refused


async def test_a_wrong_token_is_named(host, tmp_path):
    (tmp_path / "token").write_text("s3cret")
    with pytest.raises(GitError, match="answered 401: the login was refused"):
        await host.remote.forge.open_pull_requests()


@only("github")
@pytest.mark.parametrize(
    ("answer", "said", "refused"),
    [
        (lambda _: web.Response(status=502, text="request 123"), "the forge's API answered 502", False),
        (hang_up, "the connection closed before the answer was complete", False),
        (lambda _: web.Response(text="<html>"), "check forge and apiUrl", False),
        (
            lambda _: web.Response(status=403, text="API rate limit exceeded"),
            "its rate limit was reached",
            True,
        ),
        (
            lambda request: web.json_response(
                {"message": f"no {request.headers['Authorization']}"}, status=403
            ),
            "answered 403: no Bearer …",
            True,
        ),
    ],
)
async def test_a_failed_write_says_whether_it_may_have_happened(host, answer, said, refused):
    async def hook(request):
        return answer(request)

    host.front.hook = hook
    with pytest.raises(GitError) as caught:
        await host.remote.forge.open("a", "main", "Title", "", [])
    assert (str(caught.value).endswith(said), caught.value.refused) == (True, refused)


@only("github")
async def test_a_redirect_to_another_host_gets_no_token_or_body(host):
    received = []

    async def record(request):
        received.append((request.headers.get("Authorization"), await request.read()))
        return web.Response(status=401)

    async with proxy("", record) as other:

        async def redirect(request):
            return web.Response(status=307, headers={"Location": other.url})

        host.front.hook = redirect
        with pytest.raises(GitError):
            await host.remote.forge.update(1, "Title", "Body")
    assert received == [(None, b"")]


@only("github")
async def test_github_check_runs_and_queued_workflows_count(host):
    def run(number, conclusion, app="github-actions"):
        return {"id": number, "name": "ci/test", "conclusion": conclusion, "app": {"slug": app}}

    pull = await host.propose()
    for runs, suites, expected in [
        ([], [{"status": "queued", "app": {"slug": "github-actions"}}], forge.CHECKS_RUNNING),
        ([], [{"status": "queued", "app": {"slug": "an-idle-app"}}], forge.READY),
        ([{"status": "in_progress", "conclusion": None}], [], forge.CHECKS_RUNNING),
        ([{"name": "ci/test", "status": "completed", "conclusion": "timed_out"}], [], FAILED),
        ([{"status": "completed", "conclusion": "skipped"}], [], forge.READY),
        ([run(2, "success"), run(1, "cancelled")], [], forge.READY),
        ([run(1, "failure"), run(2, None)], [], forge.CHECKS_RUNNING),
        ([run(2, "failure"), run(1, "success")], [], FAILED),
        ([run(1, "failure"), run(2, "success", "another-app")], [], FAILED),
    ]:
        host.mock.checks = {"runs": runs, "suites": suites}
        assert await host.remote.forge.readiness(pull) == expected


@only("github")
async def test_github_merges_with_a_narrow_token_and_a_method_that_the_branch_allows(host):
    host.mock.checks, host.mock.methods_forbidden_on_branch = None, {"squash"}
    await host.merge_when_ready(await host.propose())
    assert host.mock.pulls[0].method == "merge"


@only("gitlab")
async def test_gitlab_waits_a_while_for_a_pipeline_in_a_project_that_has_them(host):
    host.set_status("1" * 40, "success")
    pull = await host.propose()
    assert await host.remote.forge.readiness(pull) == forge.CHECKS_MISSING
    host.mock.pulls[0].updated = host.mock.pulls[0].updated.replace(year=2020)
    assert await host.remote.forge.readiness(pull) == forge.READY


@only("gitlab")
async def test_gitlab_trusts_only_a_pipeline_of_the_current_head(host):
    pull = await host.propose()
    await host.remote.push("trial", trial := await host.remote.commit(pull.head, {}, "A trial merge"))
    host.mock.head_pipeline = {
        "id": 1,
        "sha": trial,
        "ref": "refs/merge-requests/1/merge",
        "status": "success",
    }
    assert await host.remote.forge.readiness(pull) == forge.READY
    newer = pull._replace(head=await host.push("updater/web", {WEB: b"tag: 3.0.0\n"}))
    assert await host.remote.forge.readiness(newer) == forge.CHECKS_MISSING


@only("gitlab")
async def test_gitlab_gets_no_quick_action(host):
    await host.remote.forge.update((await host.propose()).number, "Title", "Notes\n/merge")
    assert host.shown(1)[1] == "Notes\n\\/merge"


@only("gitea")
async def test_gitea_waits_for_a_required_review(host):
    host.gitea.api(
        "POST", f"{host.hosted.api}/branch_protections", {"rule_name": "main", "required_approvals": 1}
    )
    pull = await host.propose()
    await host.becomes(pull, forge.NOT_APPROVED)
    host.gitea.api("POST", f"{host.hosted.api}/pulls/{pull.number}/reviews", {"event": "APPROVED"})
    assert await host.merge_when_ready(pull) == (await host.remote.refs()).heads["main"]


@only("gitea")
async def test_gitea_asks_for_a_rebase_when_it_may_only_fast_forward(host):
    settings = {"allow_fast_forward_only_merge": True, "default_merge_style": "fast-forward-only"}
    host.gitea.api("PATCH", host.hosted.api, settings | {"has_pull_requests": True})
    pull = await host.propose()
    await host.push("main", {"other.yaml": b""})
    assert await is_declined_as_outdated(host, pull)


async def test_our_status_is_written_when_it_changes_and_holds_others_but_not_our_readiness(host):
    host.require_check(GATES)
    api, pull = host.remote.forge, await host.propose()
    for state in ("pending", "pending", "failure", "failure", "success", "pending"):
        await api.set_status(pull, state, "Why")
        await host.becomes(pull, forge.READY)
    with pytest.raises(NotMergedError):
        await api.merge(pull)

    await api.set_status(pull, "success", "Why")

    assert await host.merge_when_ready(pull) == (await host.remote.refs()).heads["main"]
    assert host.gates_written(pull.head) == ["pending", "failure", "success", "pending", "success"]


async def test_our_status_hides_no_other_check(host):
    api, pull = host.remote.forge, await host.propose()
    for own in ("pending", "success"):
        await api.set_status(pull, own, "Why")
        for state, expected in [("pending", forge.CHECKS_RUNNING), ("failure", FAILED)]:
            host.set_status(pull.head, state)
            await host.becomes(pull, expected)


async def test_a_login_that_may_not_write_statuses_is_told_apart(host):
    pull = await host.propose()
    if isinstance(host, GiteaHost):
        host.gitea.api("PUT", f"{host.hosted.api}/collaborators/updater", {"permission": "read"})
    else:
        host.mock.may_post = False
    with pytest.raises(ForbiddenError):
        await host.remote.forge.set_status(pull, "pending", "Why")


async def test_the_usual_checks_are_those_of_merged_pull_requests_or_else_of_the_branch(host):
    api, base = host.remote.forge, (await host.remote.refs()).heads["main"]
    host.set_status(base, "success", "deploy")
    assert await usual_checks(api, "main", base) == {"deploy"}
    for branch, names in {"a": ["ci/test", "retired", GATES], "b": ["ci/test", GATES]}.items():
        await host.push(branch, {branch: b""})
        earlier = await api.open(branch, "main", "Earlier", "", [])
        for name in names:
            host.set_status(earlier.head, "success", name)
        await host.merge_when_ready(earlier)
    assert await usual_checks(api, "main", base) == {"ci/test"}

    pull = await host.propose()

    async def waits():
        return await api.readiness(pull, ["ci/test"]) == Readiness("the check ci/test has not started")

    await until(waits)


@only("gitea")
async def test_gitea_takes_our_status_for_no_ci_where_any_check_is_required(host):
    host.require_check("*")
    pull = await host.propose()
    await host.remote.forge.set_status(pull, "success", "Why")
    assert await host.becomes(pull, forge.CHECKS_MISSING)


@only("gitea")
@pytest.mark.parametrize("state", ["warning", "skipped"])
async def test_gitea_merges_over_a_warning(host, state):
    host.require_check()
    pull = await host.propose()
    host.set_status(pull.head, state)
    assert await host.merge_when_ready(pull) == (await host.remote.refs()).heads["main"]


@only("gitlab")
async def test_gitlab_gets_our_status_in_the_real_pipeline_and_not_in_place_of_it(host):
    host.set_status("1" * 40, "success")
    api, pull = host.remote.forge, await host.propose()
    assert await api.set_status(pull, "success", "Why") <= 10
    assert host.mock.posted == []

    await host.remote.push("trial", trial := await host.remote.commit(pull.head, {}, "A trial merge"))
    host.mock.head_pipeline = {
        "id": 1,
        "sha": trial,
        "ref": "refs/merge-requests/1/merge",
        "status": "running",
    }
    await api.set_status(pull, "pending", "Why")
    await api.set_status(pull, "pending", "For another reason")

    assert host.gates_written(trial) == ["pending"]


@only("github")
async def test_an_admins_token_bypasses_no_review(host):
    host.mock.needs_review = host.mock.may_bypass = True
    api, pull = host.remote.forge, await host.propose()
    assert (await api.readiness(pull)).needs_person
    await api.set_status(pull, "pending", "Why")
    with pytest.raises(NotMergedError, match="review is missing"):
        await host.merge_when_ready(pull)


@only("github")
async def test_github_is_asked_once_whether_the_app_may_bypass_a_rule(host, connect, tmp_path):
    log_in_as_app(host, connect, tmp_path)
    host.mock.needs_review = True
    api, pull = host.remote.forge, await host.propose()
    with pytest.raises(NotMergedError):
        await host.merge_when_ready(pull)
    assert (await api.readiness(pull)).needs_person

    host.mock.may_bypass = True
    newer = pull._replace(head=await host.push("updater/web", {WEB: b"tag: 3.0.0\n"}))
    assert await host.merge_when_ready(newer) == host.mock.tip("main")


@only("github")
async def test_github_tries_no_bypass_over_checks_that_it_may_not_read(host, connect, tmp_path):
    log_in_as_app(host, connect, tmp_path)
    host.mock.needs_review, host.mock.may_bypass, host.mock.checks = True, True, None
    pull = await host.propose()
    assert (await host.remote.forge.readiness(pull)).waits_for


@only("github")
async def test_github_charges_nothing_for_an_unchanged_answer(host):
    api, pull = host.remote.forge, await host.propose()
    host.set_status(pull.head, "pending")
    await api.readiness(pull)
    used = host.mock.used
    assert (await api.readiness(pull), host.mock.used) == (forge.CHECKS_RUNNING, used)
    host.set_status(pull.head, "success")
    assert await api.readiness(pull) == forge.READY


@only("github")
@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "90"}, 90),
        (403, {"Retry-After": "5"}, 5),
        (503, {"Retry-After": "30"}, 30),
        (429, {}, 60),
    ],
)
async def test_nothing_is_sent_for_as_long_as_the_forge_asks(host, monkeypatch, status, headers, seconds):
    async def refuse(request):
        return web.Response(status=status, headers=headers)

    now = time.time()
    monkeypatch.setattr("updater.git.quota.time", lambda: now)
    api, host.front.hook = host.remote.forge, refuse
    with pytest.raises(GitError):
        await api.checks("1" * 40)
    host.front.hook = host.mock.handle
    now += seconds - 1
    with pytest.raises(RateLimitedError), urgently():
        await api.open_pull_requests()
    now += 2
    assert (await api.open_pull_requests(), len(host.front.seen)) == ({}, 2)
