"""Runs `git` on one repository's store, with its login where the command needs one."""

import contextlib
import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from updater.git import process
from updater.git.environment import Environment
from updater.git.errors import GitError, cause_of
from updater.git.login import Login
from updater.git.settings import RemoteSettings, parse_address

_TIMEOUT_SECONDS = {"ls-remote": 30, "push": 120, "fetch": 300}
_LOCAL_TIMEOUT_SECONDS = 120


class Git:
    def __init__(self, settings: RemoteSettings, login: Login, store: Path) -> None:
        self.settings, self._login, self._store = settings, login, store

    def error(self, cause: str, *, refused: bool = True) -> GitError:
        return GitError.about(self.settings.name, cause, refused=refused)

    def path(self) -> str:
        if found := shutil.which("git"):
            return found
        raise self.error("the git program is not installed, or is not on PATH")

    @contextlib.contextmanager
    def offline(self) -> Iterator[Environment]:
        try:
            with Environment(self.settings, self._store) as environment:
                yield environment
        except OSError as error:
            raise self.error(f"can't run git: {error.strerror}") from None

    @contextlib.asynccontextmanager
    async def online(self) -> AsyncIterator[Environment]:
        address = parse_address(self.settings.url)
        with self.offline() as environment:
            if address.is_http:
                environment.add_http(await self._login.token())
            elif address.scheme == "ssh":
                environment.add_ssh()
            yield environment

    async def attempt(
        self, environment: Environment, *arguments: str, stdin: bytes = b""
    ) -> process.Finished:
        """Runs a command, and leaves its exit code to the caller."""
        command = arguments[0]
        seconds = _TIMEOUT_SECONDS.get(command, _LOCAL_TIMEOUT_SECONDS)
        try:
            return await process.run([self.path(), *arguments], environment.variables, stdin, seconds)
        except TimeoutError:
            raise self.error(f"git {command} timed out", refused=command != "push") from None

    async def run(self, environment: Environment, *arguments: str, stdin: bytes = b"") -> bytes:
        """Runs a command that changes nothing on the remote, and returns its output."""
        finished = await self.attempt(environment, *arguments, stdin=stdin)
        if finished.code:
            raise self.failure(environment, finished)
        return finished.output

    async def local(self, *arguments: str, stdin: bytes = b"") -> bytes:
        with self.offline() as environment:
            return await self.run(environment, *arguments, stdin=stdin)

    def failure(
        self, environment: Environment, finished: process.Finished, *, refused: bool = True
    ) -> GitError:
        if "could not read Username" in finished.errors:  # how git reports a 401
            self._login.forget()
        return self.error(cause_of(finished.errors, environment.secrets), refused=refused)
