"""The errors of a remote and its forge. A fault always gets the same text, so that it is logged only once."""

import re
from collections.abc import Iterable
from typing import Self

from updater.model.errors import CheckError
from updater.model.text import excerpt

_URL_OR_PATH = r"\w+://\S+|(?<![\w.])/\S+"
_WORD_WITH_DIGIT = r"[\w:.+=/-]*\d[\w:.+=/-]*"
_VARYING = re.compile(rf"{_URL_OR_PATH}|{_WORD_WITH_DIGIT}|\b[a-f]{{7,}}\b")
_MAX_QUOTED = 200

_LOGIN_REFUSED = "the login was refused; check the token or key, and that it has not expired"
_NOT_FOUND = "the repository doesn't exist, or the login may not see it"
_NO_RIGHTS = "the login lacks the rights for this; it needs read and write access to the repository"

# The first match wins. All of these happen before a push has sent anything.
_BEFORE_TRANSFER = {
    r"No user exists for uid": "OpenSSH needs a passwd entry for our uid; add one, or install nss_wrapper",
    r"ssh: (command )?not found|cannot run ssh": "OpenSSH's client programs are not installed",
    r"Host key verification failed": "the server's SSH host key is not in knownHostsFile",
    r"Load key .*: |Couldn't load public key": "an SSH key can't be used; it must be a private key with no passphrase",
    r"Permission denied \(|could not read Username|Authentication failed|returned error: 401": _LOGIN_REFUSED,
    r"Could not resolve proxy": "the proxy's name doesn't resolve",
    r"Could not resolve host": "the server's name doesn't resolve",
    r"from proxy after CONNECT|CONNECT tunnel failed": "the proxy refused the connection",
    r"Failed to connect to|Couldn't connect to server|ssh: connect to host": "the server can't be reached",
    r"certificate verif|SSL certificate problem|certificate subject name": (
        "the server's TLS certificate was refused; for a private CA, set caFile"
    ),
    r"returned error: 30\d": "the server redirects; set url to the final address, which usually ends in .git",
    r"returned error: 403|Permission to .* denied|permission denied for writing|not allowed to push code\b(?! to pro)"
    r"|marked as read only": _NO_RIGHTS,
    r"repository .*not found|not appear to be a git repository|Cannot find repository|could not be found": _NOT_FOUND,
}
_ANY_TIME = {
    r"No space left on device|Disk quota exceeded": "a disk is full, here or on the server",
    r"Operation too slow|timed out|Timeout, server": "the server didn't answer in time",
    r"gnutls_handshake|SSL_connect|wrong version number": "the TLS handshake failed",
    r"mismatched algorithms|hash algorithm|object format": "only repositories with SHA-1 object ids are supported",
    r"Empty reply|Connection reset|Connection closed|hung up|early EOF|unexpected disconnect|transfer closed"
    r"|Recv failure|Send failure|non-properly terminated": "the connection closed before the answer was complete",
}
_HTTP_STATUS = re.compile(r"(?:returned error:|RPC failed; HTTP) ([45]\d\d)")
_LOST_RACE = re.compile(
    r"\((fetch first|non-fast-forward|stale info|needs force)\)|cannot lock ref|incorrect old value"
    r"|reference already exists|reference does not exist|failed to (update ref|lock)"
)
# GH006 is GitHub's branch protection, and GH013 its rulesets, which also cover secrets and files.
_PROTECTED = re.compile(
    r"protected|pull request|merge request|merge queue|required status check|creations being restricted"
    r"|cannot (force-push|delete)",
    re.IGNORECASE,
)
_UNSIGNED = re.compile(r"(verified|valid) signatures|unverified commit|must be signed", re.IGNORECASE)
_NOT_A_RACE = re.compile(r"exists; cannot create|Permission denied|No space left|Read-only file system")


class GitError(CheckError):
    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused

    @classmethod
    def about(cls, repository: str, cause: str, *, refused: bool = True) -> Self:
        return cls(f"Git repository {repository}: {cause}", refused=refused)


class PushRaceError(GitError):
    """The branch is no longer where the caller last saw it."""


class FileTooLargeError(GitError):
    """The file is in the commit, but is never read."""


class NotMergedError(GitError):
    """The forge declined to merge a pull request, for now."""


class QueueRequiredError(NotMergedError):
    """The branch takes merges only from its merge queue."""


class RateLimitedError(GitError):
    """The forge's rate limit allows no such request for now."""


class ForbiddenError(GitError):
    """The login lacks a right that pull requests can do without."""


def stable_excerpt(text: str, secrets: Iterable[str] = ()) -> str:
    """Another program's words, without secrets and without the ids, times and paths that vary between tries."""
    for secret in secrets:
        text = text.replace(secret, "…")
    return excerpt(_VARYING.sub("…", excerpt(text, 2 * _MAX_QUOTED)), _MAX_QUOTED)


def cause_of(errors: str, secrets: Iterable[str]) -> str:
    if cause := _first_match(_BEFORE_TRANSFER, errors):
        return cause
    if status := _HTTP_STATUS.search(errors):
        return f"the server answered {status[1]}"
    if cause := _first_match(_ANY_TIME, errors):
        return cause
    reason = re.search(r"^(?:fatal|error): (.+)", errors, re.MULTILINE)
    return f"git failed: {stable_excerpt(reason[1] if reason else errors, secrets) or 'it was killed'}"


def nothing_was_sent(errors: str) -> bool:
    """Whether a push failed before the server could have applied it."""
    if "RPC failed" in errors or "hung up" in errors:
        return False
    return "unable to access" in errors or _first_match(_BEFORE_TRANSFER, errors) is not None


def lost_race(rejection: str, errors: str) -> bool:
    return bool(_LOST_RACE.search(f"{rejection}\n{errors}")) and not _NOT_A_RACE.search(errors)


def cause_of_rejection(
    branch: str, rejection: str, errors: str, secrets: Iterable[str], *, is_own_branch: bool
) -> str:
    said = " ".join(re.findall(r"^remote: *(?:error:)?(.*)", errors, re.MULTILINE)).strip() or rejection
    helps = []
    if is_unsigned := bool(_UNSIGNED.search(said)):
        helps.append("set signingKeyFile and author, and add the key to that author's account")
    # A rule for signatures is announced as a protected branch too, and a pull request is no help against it.
    rules = re.sub(r"(?i)protected (branch|from)", "", said) if is_unsigned else f"{said} {rejection}"
    if _PROTECTED.search(rules):
        helps.append(
            f"exempt the branches {branch.partition('/')[0]}/** from the rule, since pull requests are made from them"
            if is_own_branch
            else "set writeTo.git.pullRequest to propose changes, or let this login push to the branch"
        )
    if helps:
        return f"branch {branch} is protected; {'; also '.join(helps)}"
    if "permission denied for writing" in said:
        return _NO_RIGHTS
    return f"the server rejected the push to {branch}: {stable_excerpt(said, secrets)}"


def _first_match(causes: dict[str, str], errors: str) -> str | None:
    matching = (cause for pattern, cause in causes.items() if re.search(pattern, errors, re.IGNORECASE))
    return next(matching, None)
