from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.certificates import new_key, private_pem, public_pem
from tests.support.forges import MockGitHub, git
from updater.git.errors import GitError
from updater.git.settings import GitHubApp


@pytest.fixture
async def github(tmp_path):
    key = rsa.generate_private_key(65537, 2048)
    (tmp_path / "app.pem").write_text(private_pem(key), encoding="utf-8-sig", newline="\r\n")
    async with MockGitHub(tmp_path, {"a.yaml": ""}).serve() as mock:
        mock.app_public_key = public_pem(key)
        yield mock


@pytest.fixture
def remote(connect, github, tmp_path):
    return connect(
        github.url, forge="github", github_app=GitHubApp(id="7", key_file=str(tmp_path / "app.pem"))
    )


async def test_one_token_serves_git_and_the_api(remote, github):
    commit = await remote.commit((await remote.refs()).heads["main"], {"a.yaml": b"a"}, "Update")
    await remote.replace_branch("update", commit, None)
    merged = await remote.forge.merge(await remote.forge.open("update", "main", "Update", "", []))
    assert (git(github.bare, "rev-parse", "main"), len(github.app_tokens)) == (merged, 1)


async def test_a_token_is_renewed_before_it_expires(remote, github):
    github.token_lifetime = timedelta(minutes=5)
    await remote.refs()
    await remote.refs()
    assert len(github.app_tokens) == 2


async def test_a_revoked_token_is_replaced_on_the_next_try(remote, github):
    await remote.refs()
    for call in (remote.refs, remote.forge.open_pull_requests):
        github.app_tokens.clear()
        with pytest.raises(GitError, match="the login was refused"):
            await call()
        await call()
        assert len(github.app_tokens) == 1


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("is_installed", False, "not installed on the repository"),
        ("app_id", "8", "check githubApp's id and keyFile"),
    ],
)
async def test_a_wrong_setup_is_named(remote, github, setting, value, said):
    setattr(github, setting, value)
    with pytest.raises(GitError, match=said):
        await remote.refs()


@pytest.mark.parametrize("kind", ["text", "elliptic", "public"])
async def test_a_file_that_is_not_the_private_key_is_named(remote, github, tmp_path, kind):
    contents = {"text": "s3cret", "elliptic": private_pem(new_key()), "public": github.app_public_key}
    (tmp_path / "app.pem").write_text(contents[kind])
    with pytest.raises(GitError, match="is not an RSA private key"):
        await remote.refs()
