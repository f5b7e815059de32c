"""The secrets of a repository: a token from its file or from GitHub for an App, and a key. None is written to disk."""

import asyncio
import codecs
import contextlib
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from http import HTTPStatus
from pathlib import Path

from pydantic import BaseModel

from updater.git.errors import GitError
from updater.git.forge_api import ForgeApi
from updater.git.settings import GitHubApp, RemoteSettings, parse_address
from updater.net.http import Http

_RENEW_EARLY_SECONDS = 10 * 60
_CLOCK_DRIFT_SECONDS = 60
_JWT_SECONDS = 8 * 60  # GitHub allows ten minutes


def read_normalized(repository: str, setting: str, path: str) -> bytes:
    """The file with Unix line ends, a final newline and no byte-order mark. OpenSSH insists on all three."""
    try:
        content = Path(path).read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").strip()
    except OSError as error:
        raise GitError.about(repository, f"can't read its {setting} {path}: {error.strerror}") from None
    if not content:
        raise GitError.about(repository, f"its {setting} {path} is empty")
    return content + b"\n"


def read_token(repository: str, path: str) -> str:
    token = read_normalized(repository, "tokenFile", path).strip()
    if not re.fullmatch(rb"[!-~]+", token):
        raise GitError.about(repository, f"its tokenFile {path} must hold one token and nothing else")
    return token.decode()


def private_key(repository: str, setting: str, path: str) -> contextlib.AbstractContextManager[str]:
    """A path to the key that OpenSSH accepts. It refuses a file that others can read, such as a mounted Secret."""
    content = read_normalized(repository, setting, path)
    return _in_memory(content) if sys.platform == "linux" else contextlib.nullcontext(path)


@contextlib.contextmanager
def public_file(content: bytes) -> Iterator[str]:
    """A path at which a child process can read `content`, which must not be a secret."""
    if sys.platform == "linux":
        with _in_memory(content) as path:
            yield path
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name


@contextlib.contextmanager
def _in_memory(content: bytes) -> Iterator[str]:
    with os.fdopen(os.memfd_create("git"), "wb") as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
        file.flush()
        # ssh closes the descriptors that it inherits, so it has to open ours.
        yield f"/proc/{Path('/proc/self').readlink()}/fd/{file.fileno()}"


class _Installation(BaseModel):
    id: int


class _InstallationToken(BaseModel):
    token: str
    expires_at: datetime


class Login:
    def __init__(self, settings: RemoteSettings, http: Http) -> None:
        self._settings, self._http = settings, http
        self._lock = asyncio.Lock()
        self._cached: _InstallationToken | None = None

    async def token(self) -> str | None:
        settings = self._settings
        if settings.github_app is None:
            return read_token(settings.name, settings.token_file) if settings.token_file else None
        async with self._lock:
            if not self._cached or self._cached.expires_at.timestamp() - time.time() < _RENEW_EARLY_SECONDS:
                try:
                    self._cached = await self._installation_token(settings.github_app)
                except GitError as error:
                    # Whatever became of this request, the repository was not touched.
                    raise GitError(str(error), refused=True) from None
            return self._cached.token

    def forget(self) -> None:
        self._cached = None

    async def _installation_token(self, app: GitHubApp) -> _InstallationToken:
        api = ForgeApi(self._settings, "github", self._http, _AppJwt(self._settings.name, app))
        expected = (HTTPStatus.NOT_FOUND, HTTPStatus.UNAUTHORIZED)
        response = await api.send("GET", "installation", tolerate=expected)
        if response.status == HTTPStatus.NOT_FOUND:
            raise api.error("the GitHub App is not installed on the repository")
        if response.status == HTTPStatus.UNAUTHORIZED:
            raise api.error("GitHub refused the App's login; check githubApp's id and keyFile, and the clock")
        installation = api.parse(response, _Installation)
        only_this = {"repositories": [parse_address(self._settings.url).path.rpartition("/")[2]]}
        response = await api.send("POST", f"/app/installations/{installation.id}/access_tokens", only_this)
        return api.parse(response, _InstallationToken)


class _AppJwt:
    """The App's own login, which can do little more than ask for an installation's token."""

    def __init__(self, repository: str, app: GitHubApp) -> None:
        self._repository, self._app = repository, app

    async def token(self) -> str:
        import jwt  # noqa: PLC0415 - over a MiB that only a GitHub App needs

        key = read_normalized(self._repository, "githubApp.keyFile", self._app.key_file)
        now = int(time.time())
        claims = {"iss": self._app.id, "iat": now - _CLOCK_DRIFT_SECONDS, "exp": now + _JWT_SECONDS}
        try:
            return await asyncio.to_thread(jwt.encode, claims, key, "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            cause = f"its githubApp.keyFile {self._app.key_file} is not an RSA private key in PEM form"
            raise GitError.about(self._repository, cause) from None

    def forget(self) -> None:
        """Nothing is cached: each request gets a new JWT."""
