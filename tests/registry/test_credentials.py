import json
import os

import pytest

from tests.support.registries import (
    PASSWORD,
    TokenLogin,
    auths,
    basic_login,
    encoded,
    refusal,
    write_docker_config,
)
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.registry.credentials import Credential, covers, matching

GOOD = json.dumps({"Username": "robot", "Secret": PASSWORD})


@pytest.fixture
def helper(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(script, name="test"):
        path = tmp_path / f"docker-credential-{name}"
        path.write_text(f'#!/bin/sh\necho "$1 $(cat)" >> "{tmp_path}/asked"\n{script}\n')
        path.chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("key", "image", "sent"),
    [
        ("ghcr.io", "ghcr.io/acme/web", True),
        ("https://GHCR.io/", "ghcr.io/acme/web", True),
        ("http://r.test:5000/v2/", "r.test:5000/web", True),
        ("https://index.docker.io/v1/", "nginx", True),
        ("docker.io/acme", "acme/web", True),
        ("ghcr.io/acme/web", "ghcr.io/acme/web", True),
        ("*.gcr.io", "eu.gcr.io/a/web", True),
        ("*-docker.pkg.dev", "us-docker.pkg.dev/a/web", True),
        ("[::1]:5000", "[::1]:5000/web", True),
        ("*.gcr.io", "gcr.io/a/web", False),
        ("*.gcr.io", "a.b.gcr.io/a/web", False),
        ("ghcr.io", "ghcr.io.example.com/web", False),
        ("ghcr.io/acme", "ghcr.io/acme-rival/web", False),
        ("r.test", "r.test:5000/web", False),
        ("r.test:5000", "r.test:5001/web", False),
        ("https://index.docker.io/v1/", "quay.io/acme/web", False),
        ("", "nginx", False),
    ],
)
def test_which_keys_cover_an_image(key, image, sent):
    assert covers(key, ImageRef.parse(image)) is sent


@pytest.mark.parametrize(
    ("entry", "usable"),
    [
        ({"auth": encoded()}, True),
        ({"auth": encoded().rstrip("=") + "\n"}, True),
        ({"username": "robot", "password": PASSWORD, "auth": ""}, True),
        ({"username": "old", "password": "old", "auth": encoded()}, True),
        ({"auth": "é"}, False),
        ({"auth": 7}, False),
        ({}, False),
        (None, False),
    ],
)
def test_the_forms_of_an_entry(entry, usable):
    found = matching({"r.test": entry}, ImageRef("r.test/web"))
    assert found == [Credential("robot", PASSWORD)] * usable
    assert "s3cret" not in repr(found)


def test_the_most_specific_key_comes_first():
    entries = auths("*.test", "wildcard") | auths("r.test", "host") | auths("r.test/a", "path")
    assert [each.password for each in matching(entries, ImageRef("r.test/a/b"))] == [
        "path",
        "host",
        "wildcard",
    ]


@pytest.mark.parametrize("login", [basic_login, TokenLogin()], ids=["basic", "bearer"])
async def test_a_stale_secret_is_passed_over_and_not_tried_again(site, login):
    site.front.hook = login
    site.log_in_with("stale", PASSWORD)
    assert await site.tags() == ["1.0.0"]
    site.front.seen.clear()
    assert await site.resolve() == site.image.digest
    assert len(site.front.seen) == 1


@pytest.mark.parametrize("status", [400, 403, 404])
async def test_a_stale_secret_is_passed_over_whatever_the_refusal(site, status):
    async def hook(request):
        stale = request.headers.get("Authorization") == f"Basic {encoded(password='stale')}"
        return refusal(status) if stale else await basic_login(request)

    site.front.hook = hook
    site.log_in_with("stale", PASSWORD)
    assert await site.resolve() == site.image.digest


async def test_a_secret_for_another_host_is_never_sent(site):
    site.front.hook = basic_login
    site.secrets["shop"] = [
        auths(site.registry.host) | auths("127.0.0.1") | auths(f"{site.front.host}/other")
    ]
    with pytest.raises(CheckError, match="no pull secret or Docker config has credentials"):
        await site.tags()
    assert not site.authorizations()


@pytest.mark.parametrize("others", [[], ["wrong"]])
@pytest.mark.parametrize("login", [basic_login, TokenLogin()], ids=["basic", "bearer"])
async def test_no_answer_serves_someone_with_other_credentials(site, login, others):
    site.front.hook = login
    site.secrets["rival"] = [auths(site.front.host, each) for each in others]
    site.log_in_with(PASSWORD)
    config = (await (await site.open()).manifest("1.0.0")).config.digest
    for ask in (
        lambda each: each.tags(),
        lambda each: each.resolve("1.0.0"),
        lambda each: each.manifest(site.image.digest),
        lambda each: each.blob(config),
        lambda each: each.platforms("1.0.0"),
    ):
        assert await ask(await site.open("shop"))
        with pytest.raises(CheckError, match="401"):
            await ask(await site.open("rival"))


async def test_a_secret_that_is_taken_away_stops_working_at_the_next_poll(site):
    site.front.hook = TokenLogin()
    site.log_in_with(PASSWORD)
    assert await site.tags() == ["1.0.0"]
    site.log_in_with()
    site.client.invalidate()
    with pytest.raises(CheckError, match="401"):
        await site.tags()


async def test_pull_secrets_come_first_then_the_helper_then_the_docker_config(site, tmp_path, helper):
    helper("""echo '{"Username": "robot", "Secret": "helper"}'""")
    write_docker_config(tmp_path / "docker", credsStore="test", auths=auths(site.front.host))
    site.front.hook = basic_login
    site.log_in_with("secret")
    assert await site.tags() == ["1.0.0"]
    sent = filter(None, (each.headers.get("Authorization") for each in site.front.seen))
    assert list(sent) == [f"Basic {encoded(password=each)}" for each in ("secret", "helper", PASSWORD)]


@pytest.mark.parametrize("answer", [GOOD, GOOD.replace("robot", "<token>")])
async def test_the_hosts_own_helper_is_asked_once_a_poll(site, tmp_path, helper, answer):
    helper(f"echo '{answer}'")
    write_docker_config(tmp_path / "docker", credsStore="other", credHelpers={site.front.host: "test"})
    site.front.hook = TokenLogin()
    assert [await site.tags(namespace) for namespace in "ab"] == [["1.0.0"]] * 2
    assert (tmp_path / "asked").read_text() == f"get {site.front.host}\n"


@pytest.mark.parametrize(
    ("name", "script", "said"),
    [
        (
            "test",
            "echo 'credentials not found in native keychain'; exit 1",
            "no pull secret or Docker config",
        ),
        ("test", f"echo '{GOOD}'; echo s3cret >&2; exit 3", "docker-credential-test failed .* status 3"),
        ("test", "echo s3cret", "docker-credential-test answered with broken"),
        ("missing", "", "can't run docker-credential-missing"),
        ("../test", "", "not a plain name"),
    ],
)
async def test_a_failing_helper_is_named_but_stops_only_those_who_need_it(
    site, tmp_path, helper, name, script, said
):
    helper(script)
    write_docker_config(tmp_path / "docker", credsStore=name)
    assert await site.resolve() == site.image.digest
    site.front.hook = basic_login
    with pytest.raises(CheckError, match=said) as caught:
        await site.tags()
    assert "s3cret" not in str(caught.value)
    site.secrets["other"] = [auths(site.front.host)]
    assert await site.tags("other") == ["1.0.0"]


async def test_a_helper_that_hangs_is_given_up(site, tmp_path, helper, monkeypatch):
    monkeypatch.setattr("updater.registry.credentials._HELPER_SECONDS", 0.1)
    helper("exec sleep 600")
    write_docker_config(tmp_path / "docker", credsStore="test")
    site.front.hook = basic_login
    with pytest.raises(CheckError, match="docker-credential-test gave no answer"):
        await site.tags()


async def test_a_broken_docker_config_is_named_and_not_quoted(site, tmp_path):
    write_docker_config(tmp_path / "docker")
    (tmp_path / "docker/config.json").write_text('{"auths": s3cret')
    site.front.hook = basic_login
    with pytest.raises(CheckError, match=r"config\.json holds broken or incomplete JSON$"):
        await site.tags()
