"""Finds the places in Git that may set a container's image, within the repositories that the config allows."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from http import HTTPStatus

from updater.git.branches import Branches
from updater.git.errors import GitError
from updater.git.remote import Remote
from updater.git.settings import RemoteSettings, check_url
from updater.kube.api import ApiError
from updater.manifests.finder import find_by_owner, find_in_paths
from updater.manifests.owner import Reader, followed_branch
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.query import Query
from updater.manifests.remote import same_remote
from updater.model.text import excerpt
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policy import GitSettings

_MAX_PUBLIC_REPOSITORIES = 16
_RETRY_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Locator:
    branches: Branches
    reader: Reader
    _public: dict[str, Remote] = field(default_factory=dict)
    _recent: SingleFlightCache = field(default_factory=lambda: SingleFlightCache(max_age=_RETRY_SECONDS))

    async def aclose(self) -> None:
        await self._recent.close()
        await asyncio.gather(*(each.close() for each in self._public.values()))

    def checkouts(self, settings: GitSettings) -> "PolicyCheckouts":
        remotes = self.branches.remotes.items()
        return PolicyCheckouts(
            self, [each.settings for name, each in remotes if settings.repository in {None, name}]
        )

    async def find(self, settings: GitSettings, query: Query) -> list[Place]:
        """Raises NoPlaceError, or another CheckError if a server gives no answer."""
        checkouts = self.checkouts(settings)
        if not settings.paths:
            return await find_by_owner(self.reader, checkouts, query)
        return await find_in_paths(await checkouts.for_paths(query.workload), settings.paths, query)

    async def read(self, url: str, commit: str) -> Checkout:
        """A repository that isn't the config's gets no login."""
        ours = next(
            (each for each in self.branches.remotes.values() if same_remote(each.settings.url, url)), None
        )

        async def fetch() -> Checkout | None:
            with contextlib.suppress(ValueError, *(() if ours else (GitError,))):
                remote = ours or self._public_remote(url)
                return Checkout(
                    remote.settings.name, commit, await remote.tree(None, commit), url, commit=commit
                )
            return None

        if (checkout := await self._recent.get((url, commit), fetch)) is None:
            raise NoPlaceError(f"{_shown(url)} can't be read without a login")
        return checkout

    def _public_remote(self, url: str) -> Remote:
        if url not in self._public:
            if len(self._public) >= _MAX_PUBLIC_REPOSITORIES or not url.startswith(("https://", "http://")):
                raise ValueError(url)
            self._public[url] = Remote(RemoteSettings(name=_shown(url), url=check_url(url)))
        return self._public[url]


@dataclass(frozen=True, slots=True)
class PolicyCheckouts:
    """Opens the branches that one policy may write to."""

    locator: Locator
    allowed: Sequence[RemoteSettings]

    async def read(self, url: str, commit: str) -> Checkout:
        return await self.locator.read(url, commit)

    async def for_paths(self, workload: Workload) -> Checkout:
        allowed = self.allowed
        if len(allowed) == 1 and allowed[0].branch:
            return await self._open(allowed[0], allowed[0].branch)
        try:
            followed = await followed_branch(self.locator.reader, workload)
        except ApiError as error:
            # Any other error could hide that another branch is deployed.
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            followed = None
        if followed and any(same_remote(each.url, followed[0]) for each in allowed):
            return await self.open(*followed)
        if len(allowed) > 1:
            raise NoPlaceError(
                "neither Argo CD nor Flux leads to a repository under `git`; set writeTo.git.repository"
            )
        return await self._open(allowed[0], "")

    async def open(self, url: str, branch: str) -> Checkout:
        """A tenant can edit the marks that gave the URL, so it only chooses among the config's repositories."""
        matching = [each for each in self.allowed if same_remote(each.url, url)]
        if not matching:
            raise NoPlaceError(
                f"it is deployed from {_shown(url)}, which this policy may not write to; "
                "see `git` and writeTo.git.repository"
            )
        branch = branch or (await self.locator.branches.refs(matching[0].name)).default_branch
        chosen = next((each for each in matching if each.branch in {None, branch}), None)
        if chosen is None:
            raise NoPlaceError(
                f"it is deployed from {excerpt(branch)}, and repository {matching[0].name} allows only "
                f"the branch {matching[0].branch}; change its `branch`, or set writeTo.git.paths and repository"
            )
        return await self._open(chosen, branch)

    async def _open(self, repository: RemoteSettings, branch: str) -> Checkout:
        branches, name = self.locator.branches, repository.name
        refs = await branches.refs(name)
        branch = branch or refs.default_branch
        if branch not in refs.heads:
            raise NoPlaceError(
                f"repository {name} has no branch {excerpt(branch)}, and a tag or a commit can't be written to"
            )
        commit, tree = await branches.head(name, branch)
        return Checkout(name, branch, tree, repository.url, branch == refs.default_branch, commit)


def _shown(url: str) -> str:
    return excerpt(url.partition("?")[0].rpartition("@")[2].rpartition("//")[2])
