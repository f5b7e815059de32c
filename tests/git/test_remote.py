"""Against real git, over file://."""

import asyncio
import os
import signal
import subprocess

import pytest

from tests.support.forges import git, push_files
from updater.git import blobs, store
from updater.git.errors import GitError, PushRaceError

WEB = "apps/web.yaml"


@pytest.fixture
def remote(connect, bare):
    return connect(bare.as_uri(), author="Updater <updater@example.com>")


def tip(bare, branch="main"):
    return git(bare, "rev-parse", branch)


async def test_nothing_is_stored_before_the_first_use_or_after_close(remote, bare, stores):
    assert list(stores.iterdir()) == []
    (await remote.tree("main", tip(bare))).read(WEB)
    assert len(list(stores.iterdir())) == 1
    await remote.close()
    assert list(stores.iterdir()) == []


async def test_an_abandoned_store_is_removed_and_one_in_use_is_not(remote, connect, bare, stores):
    tree = await remote.tree("main", tip(bare))
    git(stores, "init", "--bare", "updater-git-abandoned")
    await connect(bare.as_uri()).refs()
    assert not (stores / "updater-git-abandoned").exists()
    assert tree.read(WEB) == b"tag: 1.0.0\n"


async def test_refs_lists_the_branches_and_the_default(remote, bare):
    other = push_files(bare, {}, "env/prod")
    git(bare, "tag", "v1", "main")
    git(bare, "symbolic-ref", "HEAD", "refs/heads/env/prod")
    assert await remote.refs() == ("env/prod", {"main": tip(bare), "env/prod": other})


async def test_an_empty_repository_has_no_refs(connect, tmp_path):
    git(tmp_path, "init", "--bare", "empty.git")
    assert await connect((tmp_path / "empty.git").as_uri()).refs() == ("", {})


async def test_a_commit_keeps_modes_and_exact_bytes(remote, bare):
    work, odd = bare.with_suffix(".work"), 'a "b"\n\\ü.yaml'
    (work / "run.sh").touch(0o755)
    (work / "link").symlink_to(WEB)
    head = push_files(bare, {odd: "x", ".gitattributes": "* text eol=lf\n"})
    assert set((await remote.tree("main", head)).files) == {WEB, "README.md", "run.sh", odd, ".gitattributes"}

    files = {"run.sh": b"true\r\n", odd: b"\xff\0", "new/file": b""}
    commit = await remote.commit(head, files, "Update\n\n# Details")
    await remote.push("main", commit)

    tree = await remote.tree("main", commit)
    assert {path: tree.read(path) for path in files} == files
    assert git(bare, "ls-tree", "--format=%(objectmode)", "main", "link", "run.sh").split() == [
        "120000",
        "100755",
    ]
    assert (
        git(bare, "log", "-1", "--format=%P|%an|%ce|%B")
        == f"{head}|Updater|updater@example.com|Update\n\n# Details"
    )


@pytest.mark.parametrize("path", ["../x", "/x", ".git/config", "apps", f"{WEB}/x", "link", "link/x"])
async def test_only_regular_files_are_written(remote, bare, path):
    (bare.with_suffix(".work") / "link").symlink_to("apps")
    with pytest.raises(GitError, match="not the path of a regular file"):
        await remote.commit(push_files(bare, {}), {path: b""}, "Update")


async def test_many_files_are_committed_and_read_from_threads(remote, bare):
    files = {f"apps/{number}.yaml": f"tag: {number}\n".encode() for number in range(1000)}
    tree = await remote.tree("main", await remote.commit(tip(bare), files, "Update"))
    assert await asyncio.gather(*(asyncio.to_thread(tree.read, path) for path in files)) == list(
        files.values()
    )


async def test_a_missing_or_large_file_is_an_error(remote, bare):
    tree = await remote.tree("main", push_files(bare, {"big": "x" * (blobs.MAX_FILE_BYTES + 1)}))
    with pytest.raises(GitError, match="big is larger than 8 MiB"):
        tree.read("big")
    with pytest.raises(GitError, match="there is no file absent"):
        tree.read("absent")


async def test_reading_goes_on_after_the_reader_was_killed(remote, bare):
    tree = await remote.tree("main", tip(bare))
    tree.read(WEB)
    os.kill(remote._store._reader._process.pid, signal.SIGKILL)  # noqa: SLF001 - the only way to its id
    assert tree.read(WEB) == b"tag: 1.0.0\n"


async def test_a_commit_is_fetched_after_its_branch_moved_on(remote, bare):
    old = tip(bare)
    push_files(bare, {WEB: "tag: 2.0.0\n"})
    assert (await remote.tree("main", old)).read(WEB) == b"tag: 1.0.0\n"
    with pytest.raises(GitError, match="no longer on the server"):
        await remote.tree("main", "1" * 40)


@pytest.mark.parametrize("has_seen_it", [False, True])
async def test_a_push_never_overwrites_a_persons_commit(remote, bare, has_seen_it):
    ours = await remote.commit(tip(bare), {WEB: b"ours"}, "Update")
    theirs = push_files(bare, {"README.md": "theirs"})
    if has_seen_it:
        await remote.tree("main", theirs)
    with pytest.raises(PushRaceError, match="deploy: branch main has moved") as caught:
        await remote.push("main", ours)
    assert (caught.value.refused, tip(bare)) == (True, theirs)

    await remote.push("main", again := await remote.commit(theirs, {WEB: b"ours"}, "Update"))
    await remote.push("main", again)
    assert tip(bare) == again


def add_hook(bare, script):
    (bare / "hooks/pre-receive").write_text(f"#!/bin/sh\n{script}\n")
    (bare / "hooks/pre-receive").chmod(0o755)


async def test_a_branch_that_moves_during_the_push_is_a_race(remote, bare):
    theirs = push_files(bare, {}, "side")
    add_hook(bare, f"env -u GIT_QUARANTINE_PATH git update-ref refs/heads/main {theirs}")
    with pytest.raises(PushRaceError):
        await remote.push("main", await remote.commit(tip(bare), {WEB: b"ours"}, "Update"))
    assert tip(bare) == theirs


async def test_a_hooks_refusal_is_quoted_without_what_varies(remote, bare):
    add_hook(bare, 'echo "no ticket named in $(cut -d" " -f2) request $$"; exit 1')
    with pytest.raises(GitError) as caught:
        await remote.push("main", await remote.commit(tip(bare), {WEB: b"ours"}, "Update"))
    assert str(caught.value).endswith("the server rejected the push to main: no ticket named in … request …")
    assert (type(caught.value), caught.value.refused) == (GitError, True)


async def test_our_branch_is_replaced_and_deleted_only_where_we_left_it(remote, bare):
    first, second = [await remote.commit(tip(bare), {WEB: each}, "Update") for each in (b"1", b"2")]
    push_files(bare, {"README.md": "main moves on, unseen"})
    await remote.replace_branch("updater/web", first, None)
    with pytest.raises(PushRaceError):
        await remote.replace_branch("updater/web", second, None)
    await remote.replace_branch("updater/web", second, first)
    theirs = push_files(bare, {WEB: "theirs"}, "updater/web")
    with pytest.raises(PushRaceError):
        await remote.replace_branch("updater/web", first, second)
    with pytest.raises(PushRaceError):
        await remote.delete_branch("updater/web", second)
    assert tip(bare, "updater/web") == theirs

    await remote.delete_branch("updater/web", theirs)
    await remote.delete_branch("updater/web", theirs)
    assert set((await remote.refs()).heads) == {"main"}


async def test_a_branch_name_that_clashes_with_a_folder_is_not_a_race(remote, bare):
    with pytest.raises(GitError, match="rejected the push") as caught:
        await remote.replace_branch("main/web", await remote.commit(tip(bare), {}, "Update"), None)
    assert type(caught.value) is GitError


@pytest.mark.parametrize("committer", ["person", "updater"])
async def test_old_commits_are_dropped_but_a_held_tree_stays_readable(
    remote, bare, stores, monkeypatch, committer
):
    monkeypatch.setattr(store, "_KEEP_SECONDS", 0)
    monkeypatch.setattr(store, "_PRUNE_EVERY", 3)
    head = tip(bare)
    held = await remote.tree("main", head)
    for number in range(16):
        if committer == "person":
            head = push_files(bare, {WEB: f"{number}"})
        else:
            await remote.push("main", head := await remote.commit(head, {WEB: b"%d" % number}, "Update"))
        assert (await remote.tree("main", head)).read(WEB) == b"%d" % number

    [folder] = stores.iterdir()
    assert git(folder, "cat-file", "--batch-all-objects", "--batch-check").count("commit") < 17
    assert held.read(WEB) == b"tag: 1.0.0\n"
    assert git(bare, "rev-list", "--count", "main") == "17"


async def test_a_lock_left_by_a_killed_fetch_is_cleared(remote, bare, stores):
    await remote.refs()
    (next(stores.iterdir()) / "shallow.lock").touch()
    assert WEB in (await remote.tree("main", tip(bare))).files


async def test_real_git_verifies_a_signed_commit(connect, bare, ssh_key, tmp_path):
    key, public = ssh_key()
    remote = connect(bare.as_uri(), signing_key_file=key, author="U <u@example.com>")
    await remote.push("main", await remote.commit(tip(bare), {WEB: b"2"}, "Update"))
    (tmp_path / "signers").write_text(f"u@example.com {public}")
    trust = f"gpg.ssh.allowedSignersFile={tmp_path / 'signers'}"
    assert git(bare, "-c", trust, "log", "-1", "--format=%G? %GS") == "G u@example.com"


@pytest.mark.parametrize("is_a_key", [True, False])
async def test_an_unusable_signing_key_makes_no_commit(connect, bare, ssh_key, is_a_key):
    key, _ = ssh_key(passphrase="sesame")
    if not is_a_key:
        key.write_text("not a key")
    with pytest.raises(GitError, match="a private key with no passphrase"):
        await connect(bare.as_uri(), signing_key_file=key).commit(tip(bare), {}, "Update")


async def test_the_users_git_config_is_ignored(remote, bare, tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text('[url "file:///absent/"]\ninsteadOf = file:///\n')
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / ".gitconfig"))
    assert subprocess.run(["git", "ls-remote", bare.as_uri()], capture_output=True, check=False).returncode
    assert (await remote.refs()).default_branch == "main"


@pytest.mark.parametrize(
    ("branch", "commit"), [("--all", "1" * 40), ("a:b", "1" * 40), ("main", ""), ("main", "+HEAD")]
)
async def test_a_bad_branch_or_commit_never_reaches_git(remote, stores, branch, commit):
    with pytest.raises(GitError, match=r"branch name|commit id"):
        await remote.push(branch, commit)
    assert list(stores.iterdir()) == []


async def test_a_missing_repository_is_named(connect, tmp_path):
    with pytest.raises(GitError, match="Git repository deploy: the repository doesn't exist"):
        await connect((tmp_path / "absent.git").as_uri()).refs()


async def test_a_missing_git_program_is_named(remote, stores, monkeypatch):
    monkeypatch.setenv("PATH", str(stores))
    with pytest.raises(GitError, match="the git program is not installed"):
        await remote.refs()
    assert list(stores.iterdir()) == []


_GH006 = "error: GH006: Protected branch update failed for refs/heads/main."
_GH013 = "error: GH013: Repository rule violations found for refs/heads/main."
_PROPOSE = "is protected; set writeTo.git.pullRequest"
_SIGN = "is protected; set signingKeyFile and author, and add the key to that author's account$"


@pytest.mark.parametrize(
    ("branch", "said", "expected"),
    [
        ("main", f"{_GH006}\\n- Changes must be made through a pull request.", _PROPOSE),
        ("main", f"{_GH006}\\n- Required status check ci is expected.", _PROPOSE),
        ("main", f"{_GH013}\\n- 2 of 2 required status checks are expected.", _PROPOSE),
        ("main", f"{_GH013}\\n- Changes must be made through the merge queue", _PROPOSE),
        ("main", f"{_GH006}\\n- Commits must have verified signatures.", _SIGN),
        ("main", f"{_GH013}\\n- Commits must have verified signatures.", _SIGN),
        ("updater/web", f"{_GH006}\\n- Cannot force-push to this branch", "exempt the branches updater/"),
        ("updater/web", f"{_GH013}\\n- Cannot create ref due to creations being restricted.", "exempt the"),
        ("main", f"{_GH013}\\n- Push cannot contain secrets", "rejected the push .* cannot contain secrets"),
    ],
)
async def test_a_rule_of_the_branch_is_named_with_the_setting_that_helps(
    remote, bare, branch, said, expected
):
    hook = bare / "hooks/pre-receive"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\nprintf '%b\\n' '{said}' >&2\nexit 1\n")
    hook.chmod(0o755)
    await remote.tree("main", tip(bare))
    commit = await remote.commit(tip(bare), {WEB: b"tag: 2.0.0\n"}, "Update")
    with pytest.raises(GitError, match=expected):
        await (
            remote.push(branch, commit) if branch == "main" else remote.replace_branch(branch, commit, None)
        )
