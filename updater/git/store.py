"""A bare, shallow copy of the commits that we are working with."""

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from weakref import WeakValueDictionary

from updater.git.blobs import BlobReader, StoredTree
from updater.git.commits import write_commit
from updater.git.program import Git

_PREFIX = "updater-git-"
_LEFTOVERS = ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", "objects/pack/*.keep", "fast_import_*")

_CACHED_TREES = 4
_KEEP_SECONDS = 15 * 60
_PRUNE_EVERY = 32
"""The number of fetches and commits between two clean-ups."""
_FALLBACK_DEPTH = 50
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
_NO_SUCH_COMMIT = re.compile(r"not our ref|unadvertised object|couldn't find remote ref")


class StoreDirectory:
    """Locked while in use. A pod's /tmp survives a restart, so unlocked folders of earlier runs are removed."""

    def __init__(self) -> None:
        for each in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
            with contextlib.suppress(OSError):
                _remove_if_abandoned(each)
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = os.open(self.path, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def remove_leftovers(self) -> None:
        """Removes the locks and partial downloads of a command that was killed."""
        for pattern in _LEFTOVERS:
            for each in self.path.glob(pattern):
                each.unlink(missing_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _remove_if_abandoned(path: Path) -> None:
    # Without HEAD, its owner may have just made it and not locked it yet.
    if path.lstat().st_uid != os.getuid() or not (path / "HEAD").exists():
        return
    lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(path)
    finally:
        os.close(lock)


class Store:
    """Each commit has a ref, which keeps its files and lets the next fetch download only what changed."""

    def __init__(self, git: Git, directory: StoreDirectory) -> None:
        self.git, self._directory = git, directory
        self._reader = BlobReader(git)
        self._lock = asyncio.Lock()
        self._last_used: dict[str, float] = {}
        self._trees: WeakValueDictionary[str, StoredTree] = WeakValueDictionary()
        self._recent: deque[StoredTree] = deque(maxlen=_CACHED_TREES)
        self._writes = 0

    async def tree(self, branch: str | None, commit: str) -> StoredTree:
        tree = self._trees.get(commit)
        if tree is None:
            async with self._lock:
                tree = self._trees.get(commit) or await self._load(branch, commit)
        self._last_used[commit] = monotonic()
        if tree not in self._recent:
            self._recent.append(tree)
        return tree

    async def commit(self, parent: str, files: Mapping[str, bytes], message: str) -> str:
        tree = await self.tree(None, parent)
        async with self._lock:
            await self._before_write()
            commit = await write_commit(self.git, parent, tree.modes, files, message)
            await self._keep(commit)
        return commit

    def close(self) -> None:
        self._reader.stop()
        self._directory.remove()

    async def _load(self, branch: str | None, commit: str) -> StoredTree:
        if commit not in self._last_used:
            await self._before_write()
            await self._fetch(branch, commit)
            await self._keep(commit)
        listing = await self.git.local("ls-tree", "-r", "-t", "-l", "-z", commit)
        tree = self._trees[commit] = await asyncio.to_thread(StoredTree, listing, self._reader)
        return tree

    async def _fetch(self, branch: str | None, commit: str) -> None:
        git, url = self.git, self.git.settings.url
        async with git.online() as environment:
            finished = await git.attempt(environment, *_FETCH, "--depth=1", "--", url, commit)
            if finished.code == 0:
                return
            if not _NO_SUCH_COMMIT.search(finished.errors):
                raise git.failure(environment, finished)
            # Some servers give only the tip of a branch by its id, and the branch may have just moved.
            if branch:
                ref = f"refs/heads/{branch}"
                await git.run(environment, *_FETCH, f"--depth={_FALLBACK_DEPTH}", "--", url, ref)
            if (await git.attempt(environment, "cat-file", "-e", commit)).code:
                raise git.error("the commit that we asked for is no longer on the server")

    async def _keep(self, commit: str) -> None:
        await self.git.local("update-ref", f"refs/kept/{commit}", commit)
        self._last_used[commit] = monotonic()

    async def _before_write(self) -> None:
        self._directory.remove_leftovers()
        self._writes += 1
        if self._writes % _PRUNE_EVERY == 0:
            await self._prune()

    async def _prune(self) -> None:
        """Drops the commits that were not used lately, unless somebody still holds their tree."""
        cutoff = monotonic() - _KEEP_SECONDS
        unused = [each for each, used in self._last_used.items() if used < cutoff and each not in self._trees]
        for commit in unused:
            del self._last_used[commit]
        deletions = "".join(f"delete refs/kept/{each}\n" for each in unused)
        await self.git.local("update-ref", "--stdin", stdin=deletions.encode())
        await self._cut_history()
        await self.git.local("repack", "-a", "-d", "-q", "-n", "--no-write-bitmap-index")
        await self.git.local("prune", "--expire=now")
        # The reader holds the deleted packs open, which keeps their disk space in use.
        await asyncio.to_thread(self._reader.stop)

    async def _cut_history(self) -> None:
        """Our own commits are never fetched, so an unbroken run of them would keep all its ancestors."""
        kept = "".join(f"{each}\n" for each in self._last_used).encode()
        lines = await self.git.local("rev-list", "--no-walk", "--parents", "--stdin", stdin=kept)
        parents = {parent for line in lines.decode().splitlines() for parent in line.split()[1:]}
        try:
            with (self._directory.path / "shallow").open("a") as shallow:
                shallow.writelines(f"{each}\n" for each in parents - self._last_used.keys())
        except OSError as error:
            raise self.git.error(f"can't clean up the local copy: {error.strerror}") from None
