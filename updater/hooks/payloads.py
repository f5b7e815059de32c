"""Reads from a registry's webhook which repositories were pushed to. No I/O."""

import base64
import contextlib
from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import parse_qs

from updater.kube.resources import dig
from updater.model.image import ImageRef
from updater.net.http import json_object

MAX_REPOSITORIES = 100

# The first that a payload has names its repository.
_FIELDS = (
    "repository.repo_name",  # Docker Hub
    "docker_url",  # Quay
    "event_data.repository.repo_full_name",  # Harbor
    "data.repository.repo_full_name",  # Harbor, as CloudEvents
    "target.repository",  # ACR
    "detail.repository-name",  # ECR, by EventBridge
    "data.image_name",  # Artifactory
    "component.name",  # Nexus
    "repository",  # a CI job
)
# Our own requests cause some of these, so acting on them would never end.
_NOT_A_PUSH = ("ping", "pull", "scanning_", "harbor.artifact.pulled", "harbor.scan.")


def pushed_repositories(body: bytes) -> list[str]:
    """Empty for a ping, a pull or a layer. Raises ValueError for a body that is none of the known kinds."""
    # GitHub's default is a form with one field.
    content = parse_qs(body.decode())["payload"][0].encode() if body.startswith(b"payload=%") else body
    document = json_object(content)
    names = [_without_version(each) for each in _names_in(document) if isinstance(each, str)]
    return list(dict.fromkeys(filter(None, names)))[:MAX_REPOSITORIES]


def matching_repositories(name: str, in_use: Collection[str]) -> list[str]:
    """Those of the full names `in_use` that a hook may mean.

    The sender's host often differs from the one that pods pull from, and a proxy may add a prefix to the path.
    """
    try:
        pushed = ImageRef(name)
    except ValueError:
        return []
    has_host = name.partition("/")[0] == pushed.host or pushed.host != "docker.io"
    path = name.partition("/")[2] if has_host else name

    def matches(theirs: str) -> bool:
        return theirs in {path, pushed.path} or theirs.endswith(f"/{path}") or path.endswith(f"/{theirs}")

    return [each for each in in_use if matches(each.partition("/")[2])]


def _names_in(document: dict[str, Any]) -> Iterator[Any]:
    if (
        str(document.get("action") or document.get("type")).lower().startswith(_NOT_A_PUSH)
        or "zen" in document
    ):
        return
    if isinstance(events := document.get("events"), list):
        yield from (_field(each, "target.repository") for each in events if _is_manifest_push(each))
    elif package := document.get("package") or document.get("registry_package"):
        # GHCR and Gitea.
        yield f"{_field(package, 'owner.login')}/{_field(package, 'name')}"
    elif isinstance(data := _field(document, "message.data"), str):
        # Artifact Registry, by Pub/Sub.
        message = json_object(base64.b64decode(data))
        yield message.get("tag") or message.get("digest")
    elif name := next((each for path in _FIELDS if isinstance(each := _field(document, path), str)), None):
        yield name
    else:
        raise ValueError("no repository")


def _is_manifest_push(event: Any) -> bool:
    media_type = str(_field(event, "target.mediaType") or "manifest")
    is_manifest = "manifest" in media_type or "index" in media_type or bool(_field(event, "target.tag"))
    return is_manifest and (_field(event, "action") or "push") == "push"


def _field(value: Any, path: str) -> Any:
    return dig(value, *path.split("."))


def _without_version(name: str) -> str:
    with contextlib.suppress(ValueError):
        return ImageRef.parse(name.strip().lower()).repository
    return ""
