"""One Git repository that we read and write: its branches, its files, our commits and its forge."""

import asyncio
import re
from collections.abc import Mapping
from typing import NamedTuple

from updater.git.errors import GitError, PushRaceError, cause_of_rejection, lost_race, nothing_was_sent
from updater.git.forge import Forge
from updater.git.forge_api import ForgeApi
from updater.git.gitea import Gitea
from updater.git.github import GitHub
from updater.git.gitlab import GitLab
from updater.git.login import Login
from updater.git.program import Git
from updater.git.settings import RemoteSettings, check_branch
from updater.git.store import Store, StoreDirectory
from updater.git.tree import Tree
from updater.model.text import excerpt
from updater.net.http import Http

_FORGES: Mapping[str, type[GitHub | GitLab | Gitea]] = {"github": GitHub, "gitlab": GitLab, "gitea": Gitea}
_COMMIT_ID = re.compile(r"[0-9a-f]{40}")


class Refs(NamedTuple):
    default_branch: str
    """Empty if the remote's HEAD names no existing branch."""
    heads: Mapping[str, str]
    """The commit at the tip of each branch."""


class Remote:
    """Every method raises GitError. Nothing touches the disk or the network until it is first needed."""

    def __init__(self, settings: RemoteSettings) -> None:
        self.settings = settings
        self._http = Http()
        self._login = Login(settings, self._http)
        self._opening = asyncio.Lock()
        self._store: Store | None = None
        self.forge: Forge | None = None
        if settings.forge:
            self.forge = _FORGES[settings.forge](ForgeApi(settings, settings.forge, self._http, self._login))

    async def close(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()
        await self._http.close()

    async def refs(self) -> Refs:
        git, url = (await self._open()).git, self.settings.url
        async with git.online() as environment:
            # Version 0 lists the refs in its first answer. Version 2 needs a second request.
            environment.config["protocol.version"] = "0"
            output = await git.run(environment, "ls-remote", "--symref", "--", url, "HEAD", "refs/heads/*")
        listing = output.decode(errors="replace")
        default = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
        heads = re.findall(r"^([0-9a-f]+)\trefs/heads/(.+)$", listing, re.MULTILINE)
        return Refs(default[1] if default else "", {branch: commit for commit, branch in heads})

    async def tree(self, branch: str | None, commit: str) -> Tree:
        """The files of `commit`, which is on `branch`. They can be read until the remote is closed."""
        self._check(branch, commit)
        return await (await self._open()).tree(branch, commit)

    async def commit(self, parent: str, files: Mapping[str, bytes], message: str) -> str:
        """Makes a local commit that replaces or adds `files`, and returns its id."""
        self._check(None, parent)
        return await (await self._open()).commit(parent, files, message)

    async def push(self, branch: str, commit: str) -> None:
        """Fast-forwards `branch`. Raises PushRaceError if it has moved."""
        self._check(branch, commit)
        await self._push(branch, commit)

    async def replace_branch(self, branch: str, commit: str, expected: str | None) -> None:
        """Overwrites a branch of ours, if it is at `expected`. With None, it must not exist."""
        self._check(branch, commit, expected)
        await self._push(branch, commit, f"--force-with-lease=refs/heads/{branch}:{expected or ''}")

    async def delete_branch(self, branch: str, expected: str) -> None:
        """Deletes a branch of ours, if it is at `expected`. One that is already gone is no error."""
        self._check(branch, expected)
        await self._push(branch, "", f"--force-with-lease=refs/heads/{branch}:{expected}")

    async def _push(self, branch: str, commit: str, *flags: str) -> None:
        git, url = (await self._open()).git, self.settings.url
        refspec = f"{commit}:refs/heads/{branch}"
        async with git.online() as environment:
            finished = await git.attempt(environment, "push", "--porcelain", *flags, "--", url, refspec)
        if finished.code == 0:
            return
        output, errors = finished.output.decode(errors="replace"), finished.errors
        rejection = re.search(r"^!\t.*\t(\[(?:remote )?rejected\].*)", output, re.MULTILINE)
        if not rejection:
            raise git.failure(environment, finished, refused=nothing_was_sent(errors))
        if not lost_race(rejection[1], errors):
            # Only a branch of our own is pushed with a lease.
            secrets, is_own = environment.secrets, bool(flags)
            raise git.error(cause_of_rejection(branch, rejection[1], errors, secrets, is_own_branch=is_own))
        # The branch may be where we want it: a forge deletes merged branches, and curl repeats a request
        # whose answer was lost, so a push can lose the race to itself.
        if not commit or "remote rejected" in rejection[1]:
            try:
                heads = (await self.refs()).heads
            except GitError as error:
                raise GitError(str(error), refused=False) from None
            if heads.get(branch, "") == commit:
                return
        raise PushRaceError.about(self.settings.name, f"branch {branch} has moved")

    async def _open(self) -> Store:
        async with self._opening:
            if self._store is None:
                try:
                    directory = StoreDirectory()
                except OSError as error:
                    raise self._error(f"can't make a temporary folder: {error.strerror}") from None
                git = Git(self.settings, self._login, directory.path)
                try:
                    await git.local("init", "--quiet", "--bare", "--template=")
                except BaseException:
                    directory.remove()
                    raise
                self._store = Store(git, directory)
            return self._store

    def _check(self, branch: str | None, *commits: str | None) -> None:
        """These come from the cluster and from stored state, and go into git's arguments."""
        if branch is not None:
            try:
                check_branch(branch)
            except ValueError as error:
                raise self._error(f"'{excerpt(branch)}' {error}") from None
        if not all(each is None or _COMMIT_ID.fullmatch(each) for each in commits):
            raise self._error("a commit id must be a full SHA-1; SHA-256 repositories are not supported")

    def _error(self, cause: str) -> GitError:
        return GitError.about(self.settings.name, cause)
