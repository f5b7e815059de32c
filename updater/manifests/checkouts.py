"""Opens the repositories that an Application, a Kustomization or a HelmRelease deploys from."""

import contextlib
from typing import Protocol

from updater.kube.resources import Object, dig
from updater.manifests.files import Files
from updater.manifests.owner import argo_branch, argo_sources
from updater.manifests.place import Checkout, NoPlaceError
from updater.manifests.worker import in_worker

Opened = list[Files | NoPlaceError | None]
"""For each of an Application's sources. None is a chart from a registry."""


class Checkouts(Protocol):
    """Both raise NoPlaceError for what they may not open, and another CheckError if a server gives no answer."""

    async def open(self, url: str, branch: str) -> Checkout:
        """A branch that may be written. An empty name is the remote's default."""

    async def read(self, url: str, commit: str) -> Checkout:
        """A commit that holds a release's chart or values, in a repository that need not be the config's."""


async def open_files(checkouts: Checkouts, url: str, branch: str) -> Files:
    return await in_worker(Files, await checkouts.open(url, branch))


async def open_sources(checkouts: Checkouts, application: Object) -> Opened:
    """Only the source that holds the value has to be writable. The others are read as Argo CD last saw them."""
    opened: Opened = []
    sources = argo_sources(application)
    for source in sources:
        try:
            opened.append(None if source.get("chart") else await open_files(checkouts, *argo_branch(source)))
        except NoPlaceError as error:
            opened.append(error)
    commits = dig(application, "status", "sync", "revisions") or ()
    is_of_use = not all(isinstance(each, NoPlaceError) for each in opened) and len(commits) == len(sources)
    for at, refusal in enumerate(opened) if is_of_use else ():
        if isinstance(refusal, NoPlaceError):
            with contextlib.suppress(NoPlaceError):
                checkout = await checkouts.read(argo_branch(sources[at])[0], str(commits[at]))
                opened[at] = await in_worker(Files, checkout._replace(read_only=str(refusal)))
    return opened


def repositories_for(application: Object, opened: Opened, position: int) -> dict[str, Files | None]:
    """For `argocd.locate`, for the source at this position."""
    readable = [each if isinstance(each, Files) else None for each in opened]
    references = zip(argo_sources(application), readable, strict=True)
    return {f"${each['ref']}": files for each, files in references if each.get("ref")} | {
        "": readable[position]
    }
