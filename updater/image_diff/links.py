"""Makes links from an image's source and revision labels. They are somebody's text, so little is let through."""

import re
from typing import NamedTuple

_MAX_LENGTH = 200
_ADDRESS = re.compile(
    r"(?:git\+)?(?:(?P<scheme>[a-z]+)://)?(?:[^/]*@)?(?P<host>[a-z\d][a-z\d.-]*)(?P<port>:\d{1,5}(?=/))?[/:]"
    r"(?P<path>[\w.~/-]+)(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_REVISION = re.compile(r"[A-Za-z\d][\w-]*(?:\.[\w-]+)*", re.ASCII)
_MAX_REVISION_LENGTH = 64
# Where a repository's address goes on to one of its pages. A link to an issue would show up in that issue.
_PAGES = {
    "-",
    "tree",
    "blob",
    "src",
    "commit",
    "commits",
    "issues",
    "pull",
    "pulls",
    "merge_requests",
    "discussions",
}
_OWNER_AND_NAME = 2
_OTHER_FORGES = ("bitbucket", "dev.azure.com", "visualstudio.com", "googlesource.com", "sr.ht", "codecommit")


class Source(NamedTuple):
    """A Git repository."""

    host: str
    path: str
    is_https: bool

    @property
    def name(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def url(self) -> str:
        return f"https://{self.name}" * self.is_https

    def is_same(self, other: "Source") -> bool:
        return self.name.lower() == other.name.lower()


def read_source(label: str) -> Source | None:
    """Without the login, which a CI job often leaves in it."""
    if (found := _ADDRESS.fullmatch(label.strip()[: 10 * _MAX_LENGTH])) is None:
        return None
    is_https, parts = (found["scheme"] or "").lower() == "https", list(filter(None, found["path"].split("/")))
    host = found["host"].lower() + (found["port"] or "") * is_https
    pages = (at for at, part in enumerate(parts) if at >= _OWNER_AND_NAME and part.lower() in _PAGES)
    parts = parts[: _OWNER_AND_NAME if host == "github.com" else next(pages, None)]
    source = Source(host, "/".join(parts).removesuffix(".git"), is_https)
    is_valid = source.path and not {".", ".."} & set(parts) and (is_https or "." in host)
    return source if is_valid and len(source.name) <= _MAX_LENGTH else None


def compare_url(source: Source, old: str, new: str) -> str:
    """GitHub and Gitea share one form, and a GitLab that its host's name doesn't give away redirects from it."""
    are_revisions = all(
        len(each) <= _MAX_REVISION_LENGTH and _REVISION.fullmatch(each) for each in (old, new)
    )
    is_known = "/" in source.path and not any(each in source.host for each in _OTHER_FORGES)
    if not source.is_https or not are_revisions or not is_known or is_same_revision(old, new):
        return ""
    return f"{source.url}{'/-' * ('gitlab' in source.host)}/compare/{old}...{new}"


def is_same_revision(one: str, other: str) -> bool:
    """One may be the short form of the other."""
    short, long = sorted((one, other), key=len)
    return short == long or (bool(re.fullmatch(r"[\da-f]{7,}", short)) and long.startswith(short))
