"""The hosted senders' payloads are cut down from the shapes in their docs."""

import base64
import hmac
import json
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.hooks.payloads import matching_repositories, pushed_repositories
from updater.hooks.tokens import has_token, is_signed

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
PACKAGE = {"owner": {"login": "Acme"}, "name": "web"}
PUB_SUB = base64.b64encode(
    json.dumps({"action": "INSERT", "tag": "eu-docker.pkg.dev/p/acme/web:1"}).encode()
).decode()


def cloud_event(kind):
    return {"specversion": "1.0", "type": kind, "data": {"repository": {"repo_full_name": "acme/web"}}}


def event(action, media_type):
    return {"events": [{"action": action, "target": {"repository": "acme/web", "mediaType": media_type}}]}


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (event("push", MANIFEST), ["acme/web"]),
        (event("pull", MANIFEST), []),
        (event("push", "application/octet-stream"), []),
        ({"action": "published", "package": PACKAGE, "repository": {"full_name": "x/y"}}, ["acme/web"]),
        ({"registry_package": PACKAGE}, ["acme/web"]),
        ({"zen": "Keep it simple.", "repository": {"name": "y"}}, []),
        ({"push_data": {"tag": "1"}, "repository": {"repo_name": "acme/web"}}, ["acme/web"]),
        ({"repository": "acme/web", "docker_url": "quay.io/acme/web"}, ["quay.io/acme/web"]),
        (
            {"type": "PUSH_ARTIFACT", "event_data": {"repository": {"repo_full_name": "acme/web"}}},
            ["acme/web"],
        ),
        ({"type": "PULL_ARTIFACT", "event_data": {"repository": {"repo_full_name": "acme/web"}}}, []),
        (cloud_event("harbor.artifact.pushed"), ["acme/web"]),
        (cloud_event("harbor.artifact.pulled"), []),
        (cloud_event("harbor.scan.completed"), []),
        ({"action": "push", "target": {"repository": "acme/web"}}, ["acme/web"]),
        ({"message": {"data": PUB_SUB}}, ["eu-docker.pkg.dev/p/acme/web"]),
        ({"detail": {"repository-name": "acme/web"}}, ["acme/web"]),
        ({"domain": "docker", "data": {"image_name": "acme/web"}}, ["acme/web"]),
        ({"repositoryName": "hosted", "component": {"name": "acme/web"}}, ["acme/web"]),
        ({"repository": "localhost:5000/acme/web:1.2"}, ["localhost:5000/acme/web"]),
        ({"repository": "http://elsewhere/\n"}, []),
    ],
)
def test_each_sender_is_understood(payload, expected):
    assert pushed_repositories(json.dumps(payload).encode()) == expected


@pytest.mark.parametrize("description", ["cafe", "caf%C3%A9", "café"])
def test_githubs_form_encoding_is_understood(description):
    form = urlencode({"payload": json.dumps({"package": PACKAGE, "description": "TEXT"})})
    assert pushed_repositories(form.replace("TEXT", description).encode()) == ["acme/web"]


KEYS = st.sampled_from(
    ["events", "action", "type", "target", "package", "message", "data", "repository", "name", "tag"]
)
VALUES = st.recursive(
    st.none() | st.integers() | st.text(), lambda each: st.lists(each) | st.dictionaries(KEYS, each)
)


@given(st.binary() | VALUES.map(lambda each: json.dumps(each).encode()))
def test_any_other_body_gives_names_or_a_value_error(body):
    try:
        names = pushed_repositories(body)
    except ValueError:
        return
    assert all(each.isprintable() for each in names)


IN_USE = [
    "ghcr.io/acme/web",
    "mirror.example/acme/web",
    "harbor.example/ghcr/acme/web",
    "jfrog.example/docker/team/api",
    "docker.io/library/nginx",
]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ghcr.io/acme/web", IN_USE[:3]),
        ("acme/web", IN_USE[:3]),
        ("internal.example:5000/acme/web", IN_USE[:3]),
        ("harbor.example/ghcr/acme/web", IN_USE[:3]),
        ("team/api", IN_USE[3:4]),
        ("nginx", IN_USE[4:]),
        ("acme/we", []),
        ("elsewhere.example/other", []),
    ],
)
def test_a_hook_names_only_repositories_that_are_in_use(name, expected):
    assert matching_repositories(name, IN_USE) == expected


def mac(algorithm, key="s3cret"):
    return hmac.digest(key.encode(), b"{}", algorithm).hex()


@pytest.mark.parametrize(
    ("headers", "query", "is_accepted"),
    [
        ({"Authorization": "s3cret"}, {}, True),
        ({"Authorization": "Bearer s3cret"}, {}, True),
        ({}, {"token": "s3cret"}, True),
        ({"X-Hub-Signature-256": f"sha256={mac('sha256')}"}, {}, True),
        ({"X-JFrog-Event-Auth": mac("sha256")}, {}, True),
        ({"X-Nexus-Webhook-Signature": mac("sha1")}, {}, True),
        ({}, {}, False),
        ({"Authorization": "Bearer s3cret\udcff"}, {"token": "s3cre"}, False),
        ({"X-Hub-Signature-256": f"sha256={mac('sha256', '')}"}, {}, False),
    ],
)
def test_the_token_may_come_in_any_of_the_senders_ways(headers, query, is_accepted):
    def accepts(token):
        return has_token(token, headers, query) or is_signed(token, headers, b"{}")

    assert (accepts("s3cret"), accepts("")) == (is_accepted, False)
