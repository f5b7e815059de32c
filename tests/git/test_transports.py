"""Against real Gitea, over HTTP, HTTPS and SSH."""

import asyncio
import base64
import contextlib
import sys
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.certificates import Authority
from tests.support.proxy import hang_up, never, proxy
from updater.git import program
from updater.git.errors import GitError, PushRaceError
from updater.sandbox.processes import free_port, until

WEB = "apps/web.yaml"
PUSHER = """
import asyncio, sys
from updater.git.remote import Remote, RemoteSettings

async def main():
    remote = Remote(RemoteSettings(name="deploy", url=sys.argv[1], token_file=sys.argv[2]))
    await remote.push("main", await remote.commit((await remote.refs()).heads["main"], {}, "Update"))

asyncio.run(main())
"""


async def new_commit(remote, content=b"tag: 2.0.0\n"):
    return await remote.commit((await remote.refs()).heads["main"], {WEB: content}, "Update")


async def can_push(remote):
    await remote.push("main", commit := await new_commit(remote))
    return (await remote.refs()).heads["main"] == commit


async def failure(call):
    with pytest.raises(GitError) as caught:
        await call
    return caught.value


def command_lines(mentioning):
    found = []
    for each in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found.append(each.read_bytes().decode(errors="replace"))
    return [each for each in found if mentioning in each]


def stored_bytes(stores):
    return b"".join(each.read_bytes() for each in stores.rglob("*") if each.is_file())


@pytest.fixture
async def front(gitea):
    async with proxy(gitea.url) as running:
        yield running


@pytest.fixture
def remote(connect, gitea, hosted, front):
    return connect(front.url + hosted.path, token_file=gitea.token_file)


async def test_a_poll_is_one_request_and_callers_share_one_fetch(remote, front):
    head = (await remote.refs()).heads["main"]
    assert len(front.seen) == 1

    await asyncio.gather(*(remote.tree("main", head) for _ in range(5)))
    await remote.tree("main", await remote.commit(head, {WEB: b"2"}, "Update"))
    assert [each.method for each in front.seen].count("GET") == 2


async def test_a_rotated_token_is_used_at_once(connect, gitea, hosted, tmp_path):
    remote = connect(hosted.url, token_file=tmp_path / "token")
    assert "can't read its tokenFile" in str(await failure(remote.refs()))
    (tmp_path / "token").write_text("s3cret\nmore")
    assert str(await failure(remote.refs())).endswith("must hold one token and nothing else")
    (tmp_path / "token").write_text("s3cret")
    assert "the login was refused" in str(await failure(remote.refs()))
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbf" + gitea.token_file.read_bytes() + b"\r\n")
    assert await can_push(remote)


async def test_the_token_is_in_no_argument_list_error_or_file(remote, gitea, front, stores):
    token, commit, seen = gitea.token_file.read_text(), await new_commit(remote), []

    async def echo(request):
        seen.extend(command_lines(front.host))
        return web.Response(status=400, text=f"bad {token} {request.headers['Authorization']}")

    front.hook = echo
    error = await failure(remote.push("main", commit))
    everything = "".join([*seen, str(error), stored_bytes(stores).decode(errors="replace")])
    assert any("push" in each for each in seen)
    assert token not in everything
    assert base64.b64encode(f"x-access-token:{token}".encode()).decode() not in everything


async def test_a_redirect_is_not_followed(remote, gitea, front):
    async with proxy(gitea.url) as other:

        async def redirect(request):
            return web.Response(status=302, headers={"Location": other.url + request.raw_path})

        front.hook = redirect
        assert "the server redirects" in str(await failure(remote.refs()))
        assert other.seen == []


async def test_https_needs_the_ca(connect, gitea, hosted, tmp_path):
    authority = Authority()
    async with proxy(gitea.url, tls=authority.server(tmp_path)) as front:
        url, login = front.url + hosted.path, {"token_file": gitea.token_file, "forge": "gitea"}
        for ca in (None, Authority().pem):
            assert "TLS certificate was refused" in str(await failure(connect(url, ca=ca, **login).refs()))
        assert front.seen == []
        trusting = connect(url, ca=authority.pem, **login)
        assert await can_push(trusting)
        assert await trusting.forge.open_pull_requests() == {}


async def test_the_proxy_variables_are_honoured(connect, gitea, hosted, front, monkeypatch):
    async def forward(request):
        async with front.session.get(gitea.url + request.rel_url.path_qs, headers=request.headers) as answer:
            return web.Response(body=await answer.read(), content_type=answer.content_type)

    front.hook = forward
    monkeypatch.setenv("http_proxy", front.url)
    monkeypatch.setenv("no_proxy", "")
    remote = connect(f"http://git.invalid{hosted.path}", token_file=gitea.token_file)
    assert (await remote.refs()).default_branch == "main"


async def test_a_protected_branch_hints_at_pull_requests(remote, gitea, hosted):
    gitea.protect(hosted.name)
    error = await failure(remote.push("main", await new_commit(remote)))
    assert "branch main is protected; set writeTo.git.pullRequest" in str(error)
    assert (type(error), error.refused) == (GitError, True)


async def test_a_login_that_may_only_read_is_refused(remote, gitea, hosted):
    gitea.api("PUT", f"{hosted.api}/collaborators/updater", {"permission": "read"})
    error = await failure(remote.push("main", await new_commit(remote)))
    assert ("lacks the rights" in str(error), error.refused) == (True, True)


async def test_a_server_that_is_down_always_gets_the_same_text(connect):
    errors = [await failure(connect(f"http://127.0.0.1:{free_port()}/a/b.git").refs()) for _ in range(2)]
    assert {str(each) for each in errors} == {"Git repository deploy: the server can't be reached"}


@pytest.mark.parametrize(("method", "refused"), [("GET", True), ("POST", False)])
async def test_a_failed_push_is_refused_only_if_nothing_was_sent(remote, front, method, refused):
    async def fail(request):
        return web.Response(status=502) if request.method == method else None

    commit, front.hook = await new_commit(remote), fail
    error = await failure(remote.push("main", commit))
    assert (str(error), error.refused) == ("Git repository deploy: the server answered 502", refused)


async def test_a_push_whose_answer_is_lost_is_never_called_refused(remote, front):
    async def lose_the_answer(request):
        if request.method != "POST":
            return None
        front.hook = None
        await front.fetch(request)
        return hang_up(request)

    commit, front.hook = await new_commit(remote), lose_the_answer
    [outcome] = await asyncio.gather(remote.push("main", commit), return_exceptions=True)
    assert outcome is None or not outcome.refused
    assert (await remote.refs()).heads["main"] == commit


async def test_a_push_that_is_overtaken_on_the_server_is_a_race(remote, connect, gitea, hosted, front):
    async def overtake(request):
        if request.method == "POST":
            assert await can_push(connect(hosted.url, token_file=gitea.token_file))

    commit, front.hook = await new_commit(remote, b"ours"), overtake
    assert type(await failure(remote.push("main", commit))) is PushRaceError


async def test_a_server_that_gives_only_branch_tips_still_gives_the_commit(
    remote, connect, gitea, hosted, front
):
    old = (await remote.refs()).heads["main"]
    assert await can_push(connect(hosted.url, token_file=gitea.token_file))

    async def old_protocol(request):
        headers = {
            name: request.headers[name]
            for name in ("Authorization", "Content-Type")
            if name in request.headers
        }
        url, body = gitea.url + request.raw_path, await request.read()
        async with front.session.request(request.method, url, headers=headers, data=body) as answer:
            content = (await answer.read()).replace(b"-sha1-in-want", b"-sha1-in-none")
            return web.Response(body=content, content_type=answer.content_type)

    front.hook = old_protocol
    assert (await remote.tree("main", old)).read(WEB) == b"tag: 1.0.0\n"


def hold_pushes(front):
    arrived = asyncio.Event()

    async def hold(request):
        if request.method == "POST" and request.path.endswith("git-receive-pack"):
            arrived.set()
            await never()

    front.hook = hold
    return arrived


async def test_a_cancelled_push_leaves_no_process(remote, front):
    commit, arrived = await new_commit(remote), hold_pushes(front)
    push = asyncio.create_task(remote.push("main", commit))
    await arrived.wait()
    assert len(command_lines(front.host)) > 1
    push.cancel()
    await until(lambda: not command_lines(front.host), "git and its helpers to end", 10)


async def test_a_push_that_times_out_may_have_landed(remote, front, monkeypatch):
    commit = await new_commit(remote)
    hold_pushes(front)
    monkeypatch.setitem(program._TIMEOUT_SECONDS, "push", 0.5)  # noqa: SLF001 - to keep the test short
    error = await failure(remote.push("main", commit))
    assert (str(error), error.refused) == ("Git repository deploy: git push timed out", False)
    await until(lambda: not command_lines(front.host), "git and its helpers to end", 10)


async def test_sigkill_takes_the_push_and_its_helpers_along(gitea, hosted, front, stores):
    arrived = hold_pushes(front)
    arguments = ["-c", PUSHER, front.url + hosted.path, gitea.token_file]
    daemon = await asyncio.create_subprocess_exec("env", f"TMPDIR={stores}", sys.executable, *arguments)
    try:
        async with asyncio.timeout(60):
            await arrived.wait()
        assert any("remote-http" in each for each in command_lines(front.host))
    finally:
        daemon.kill()
        await daemon.wait()
    await until(lambda: not command_lines(front.host), "git and its helpers to end", 10)


async def test_ssh_works_with_a_mounted_key_and_copies_it_nowhere(connect, gitea, hosted, ssh_key, stores):
    key, public = ssh_key()
    remote = connect(
        gitea.ssh_url(hosted.name),
        ssh_key_file=key,
        known_hosts_file=gitea.known_hosts_file,
        token_file=gitea.token_file,
        forge="gitea",
        api_url=f"{gitea.url}/api/v1",
    )
    assert "the login was refused" in str(await failure(remote.refs()))
    gitea.add_ssh_key(public)
    assert await can_push(remote)
    assert await remote.forge.open_pull_requests() == {}
    assert b"PRIVATE KEY" not in stored_bytes(stores)


@pytest.mark.parametrize("is_listed", [True, False])
async def test_a_wrong_or_unknown_host_key_is_refused(connect, gitea, hosted, ssh_key, tmp_path, is_listed):
    key, public = ssh_key()
    gitea.add_ssh_key(public)
    host = f"[127.0.0.1]:{gitea.ssh_port}" if is_listed else "git.example.com"
    (tmp_path / "known").write_text(f"{host} {ssh_key('other')[1]}")
    remote = connect(gitea.ssh_url(hosted.name), ssh_key_file=key, known_hosts_file=tmp_path / "known")
    assert "host key is not in knownHostsFile" in str(await failure(remote.refs()))


async def test_ssh_without_known_hosts_is_refused(connect, gitea, ssh_key):
    remote = connect(gitea.ssh_url("any"), ssh_key_file=ssh_key()[0])
    assert "needs sshKeyFile and knownHostsFile" in str(await failure(remote.refs()))
