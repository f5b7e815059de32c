"""How to reach one repository and log in to it, and the checks that the config applies to those values."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

_SCP_LIKE = re.compile(r"(?P<login>[^@/:]+@(?:[^@/:\[]+|\[[^\]]+\])):(?P<path>[^:@]+)")
_HOST = re.compile(r"\w[\w.-]*|[0-9a-f:]*:[0-9a-f:.]*")
_USER = re.compile(r"\w[\w.@+-]*")
_EXPECTED = (
    "must look like https://host/path, http://host/path, ssh://git@host/path, git@host:path or file:///path"
)
_HOLDS_LOGIN = "must not hold a user name, password or token; put the token in a file and set tokenFile"

_AUTHOR = re.compile(r"(?P<name>[^<>]*\w[^<>]*?) *<(?P<email>[^<>\s@]+@[^<>\s@]+)>")
# The rules of `git check-ref-format --branch`.
_BAD_BRANCH = re.compile(r"[ ~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(^|/)\.|\.lock(/|$)|^(@|HEAD|)$")


class Address(NamedTuple):
    scheme: str
    host: str
    port: int | None
    path: str
    """Without `.git` and the outer slashes."""

    @property
    def is_http(self) -> bool:
        return self.scheme in {"http", "https"}


def parse_address(url: str) -> Address:
    """Raises ValueError. The message never quotes the URL, which may hold a secret."""
    if scp_like := _SCP_LIKE.fullmatch(url):
        url = f"ssh://{scp_like['login']}/{scp_like['path']}"
    if not url.isprintable() or not url.startswith(("https://", "http://", "ssh://", "file:///")):
        raise ValueError(_EXPECTED)
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise ValueError(_EXPECTED) from None
    # Over HTTP, a user name on its own is a common way to pass a token.
    if parts.password is not None or (parts.username is not None and parts.scheme != "ssh"):
        raise ValueError(_HOLDS_LOGIN)
    if "?" in url or "#" in url:
        raise ValueError("must not have a query or a fragment")
    path = unquote(parts.path).strip("/").removesuffix(".git")
    if not path or path.startswith("-"):
        raise ValueError(_EXPECTED)
    is_valid_server = " " not in url and _HOST.fullmatch(host) and _USER.fullmatch(parts.username or "git")
    if parts.scheme != "file" and not is_valid_server:
        raise ValueError(_EXPECTED)
    return Address(parts.scheme, host, port, path)


@dataclass(frozen=True, slots=True, kw_only=True)
class GitHubApp:
    id: str
    key_file: str


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteSettings:
    """Each `*_file` is an absolute path. It is read on every use, since secrets are rotated."""

    name: str
    url: str
    branch: str | None = None
    token_file: str | None = None
    ssh_key_file: str | None = None
    known_hosts_file: str | None = None
    github_app: GitHubApp | None = None
    ca: str | None = None
    """PEM certificates to trust, beside the system's."""
    forge: Literal["github", "gitlab", "gitea"] | None = None
    api_url: str | None = None
    author: str = "kube-image-updater <kube-image-updater@localhost>"
    signing_key_file: str | None = None


def check_url(text: str) -> str:
    parse_address(text)
    return text


def check_branch(text: str) -> str:
    if not text.isprintable() or _BAD_BRANCH.search(text):
        raise ValueError("is not a valid branch name")
    if text.startswith("refs/"):
        raise ValueError("must be the branch's own name, without refs/heads/")
    return text


def check_author(text: str) -> str:
    split_author(text)
    return text


def split_author(text: str) -> tuple[str, str]:
    """The name and the email address."""
    found = _AUTHOR.fullmatch(text) if text.isprintable() else None
    if not found:
        raise ValueError("must be a name and an address, such as 'Updater <updater@example.com>'")
    return found["name"].strip(), found["email"]
