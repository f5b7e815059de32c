"""Checks a request's token in constant time, wherever its sender puts it."""

import hmac
from collections.abc import Mapping
from pathlib import Path

_PLAIN_HEADERS = ("Authorization", "X-Gitlab-Token", "X-JFrog-Event-Auth")
_SIGNATURE_HEADERS = {
    "X-Hub-Signature-256": "sha256",
    "X-Gitea-Signature": "sha256",
    "X-JFrog-Event-Auth": "sha256",
    "X-Nexus-Webhook-Signature": "sha1",
}


def read_token(file: str) -> str:
    """Read for each request, since tokens are rotated. Empty if there is none, and that matches nothing."""
    try:
        return Path(file).read_text("utf-8-sig", "replace").strip()
    except OSError:
        return ""


def has_token(token: str, headers: Mapping[str, str], query: Mapping[str, str]) -> bool:
    given = [query.get("token", ""), *(headers.get(each, "").strip() for each in _PLAIN_HEADERS)]
    given += [each[len("bearer ") :].strip() for each in given if each.lower().startswith("bearer ")]
    return bool(token) and any(_is_equal(each, token) for each in given)


def claims_signature(headers: Mapping[str, str]) -> bool:
    return any(each in headers for each in _SIGNATURE_HEADERS)


def is_signed(token: str, headers: Mapping[str, str], body: bytes) -> bool:
    key = token.encode()
    return bool(token) and any(
        _is_equal(headers[name].rpartition("=")[2].lower(), hmac.digest(key, body, algorithm).hex())
        for name, algorithm in _SIGNATURE_HEADERS.items()
        if name in headers
    )


def _is_equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
