"""Finds the place in Git that sets a container's image, within the repositories that the config allows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from updater.git.branches import Branches
from updater.git.settings import RemoteSettings
from updater.kube.api import ApiError
from updater.manifests.finder import find_by_owner, find_in_paths
from updater.manifests.owner import Reader, followed_branch, same_remote
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.model.text import excerpt
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policy import GitSettings


@dataclass(frozen=True, slots=True)
class Locator:
    branches: Branches
    reader: Reader
    cache: SingleFlightCache

    async def find(self, workload: Workload, container: str, settings: GitSettings) -> Place:
        """Raises NoPlaceError, or another CheckError if a server gives no answer."""
        key = (settings, workload.key, container, workload.image_of(container), self.branches.version)
        return await self.cache.get(key, lambda: self._find(workload, container, settings))

    async def _find(self, workload: Workload, container: str, settings: GitSettings) -> Place:
        allowed = [
            each.settings
            for name, each in self.branches.remotes.items()
            if settings.repository in {None, name}
        ]
        if not settings.paths:
            return await find_by_owner(self.reader, partial(self._open_traced, allowed), workload, container)
        return await find_in_paths(
            await self._open_for_paths(allowed, workload), settings.paths, workload, container
        )

    async def _open_for_paths(self, allowed: Sequence[RemoteSettings], workload: Workload) -> Checkout:
        if len(allowed) == 1 and allowed[0].branch:
            return await self._open(allowed[0].name, allowed[0].branch)
        try:
            followed = await followed_branch(self.reader, workload)
        except ApiError as error:
            # Any other error could hide that another branch is deployed.
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            followed = None
        if followed and any(same_remote(each.url, followed[0]) for each in allowed):
            return await self._open_traced(allowed, *followed)
        if len(allowed) > 1:
            raise NoPlaceError(
                "neither Argo CD nor Flux leads to a repository under `git`; set writeTo.git.repository"
            )
        return await self._open(allowed[0].name, "")

    async def _open_traced(self, allowed: Sequence[RemoteSettings], url: str, branch: str) -> Checkout:
        """A tenant can edit the marks that gave the URL, so it only chooses among the config's repositories."""
        matching = [each for each in allowed if same_remote(each.url, url)]
        if not matching:
            shown = excerpt(url.partition("?")[0].rpartition("@")[2].rpartition("//")[2])
            raise NoPlaceError(
                f"it is deployed from {shown}, which this policy may not write to; see `git` and writeTo.git.repository"
            )
        branch = branch or (await self.branches.refs(matching[0].name)).default_branch
        chosen = next((each for each in matching if each.branch in {None, branch}), None)
        if chosen is None:
            raise NoPlaceError(
                f"it is deployed from {excerpt(branch)}, and repository {matching[0].name} allows only "
                f"the branch {matching[0].branch}; change its `branch`, or set writeTo.git.paths and repository"
            )
        return await self._open(chosen.name, branch)

    async def _open(self, repository: str, branch: str) -> Checkout:
        refs = await self.branches.refs(repository)
        branch = branch or refs.default_branch
        if branch not in refs.heads:
            raise NoPlaceError(
                f"repository {repository} has no branch {excerpt(branch)}, and a tag or a commit can't be written to"
            )
        return Checkout(repository, branch, (await self.branches.head(repository, branch)).tree)
