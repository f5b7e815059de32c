"""Reads the Argo CD or Flux object that deploys a workload."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from updater.kube.resources import Object, Resource
from updater.manifests.place import NoPlaceError, listed
from updater.manifests.remote import same_remote, without_credentials
from updater.model.workload import Key, Workload

__all__ = ["Owner", "Reader", "followed_branch", "owner_of", "same_remote", "sync_status"]

APPLICATIONS = Resource("argoproj.io/v1alpha1", "applications", "Application")
KUSTOMIZATIONS = Resource("kustomize.toolkit.fluxcd.io/v1", "kustomizations", "Kustomization")
HELM_RELEASES = Resource("helm.toolkit.fluxcd.io/v2", "helmreleases", "HelmRelease")
GIT_REPOSITORIES = Resource("source.toolkit.fluxcd.io/v1", "gitrepositories", "GitRepository")

_RESOURCES = {each.kind: each for each in (APPLICATIONS, KUSTOMIZATIONS, HELM_RELEASES)}
_FLUX_LABELS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}
_MAX_STATUS = 300


class Reader(Protocol):
    """Both raise ApiError. A resource that the cluster doesn't have gives nothing."""

    async def get(self, resource: Resource, namespace: str, name: str) -> Object | None: ...

    async def named(self, resource: Resource, name: str) -> list[Object]:
        """The objects of that name in all namespaces."""


class Owner(NamedTuple):
    kind: str
    namespace: str
    """Empty for an Application in Argo CD's own namespace, which its marks don't name."""
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


def dig(item: Any, *keys: str) -> Any:
    """A nested field, or None."""
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return item


def key_of(item: Object, kind: str) -> Key:
    return Key(kind, dig(item, "metadata", "namespace") or "", dig(item, "metadata", "name") or "")


def owner_of(workload: Workload) -> Owner | None:
    return marked_owner(workload.key, workload.labels, workload.annotations)


def owner_of_object(item: Object, kind: str) -> Owner | None:
    labels, annotations = (dig(item, "metadata", each) or {} for each in ("labels", "annotations"))
    return marked_owner(key_of(item, kind), labels, annotations)


def marked_owner(key: Key, labels: Mapping[str, str], annotations: Mapping[str, str]) -> Owner | None:
    application, _, tracked = annotations.get("argocd.argoproj.io/tracking-id", "").partition(":")
    # Operators copy annotations to the objects they create, so the id counts only on the object that it names.
    if not tracked.endswith(f"/{key.kind}:{key.namespace}/{key.name}"):
        for kind, prefix in _FLUX_LABELS.items():
            if name := labels.get(f"{prefix}/name"):
                return Owner(kind, labels.get(f"{prefix}/namespace") or key.namespace, name)
        application = labels.get("argocd.argoproj.io/instance", "")
    namespace, _, name = application.rpartition("_")
    return Owner("Application", namespace, name) if name else None


def _lists(item: Object, kind: str, key: Key, release: str) -> bool:
    if kind == "Application":
        resources = dig(item, "status", "resources") or ()
        return key in ((dig(each, "kind"), dig(each, "namespace"), dig(each, "name")) for each in resources)
    entries = dig(item, "status", "inventory", "entries")
    if entries is not None or kind == "Kustomization":
        ids = (str(dig(each, "id")).split("_") for each in entries or ())
        return any(parts[:2] == [key.namespace, key.name] and parts[-1] == key.kind for parts in ids)
    # Older HelmReleases have no inventory. The namespace is the part that a tenant can't forge.
    history = dig(item, "status", "history") or ()
    return any((dig(each, "namespace"), dig(each, "name")) == (key.namespace, release) for each in history)


async def _candidates(reader: Reader, owner: Owner) -> list[Object]:
    if not owner.name.strip("."):
        return []
    if not owner.namespace:
        return await reader.named(_RESOURCES[owner.kind], owner.name)
    item = await reader.get(_RESOURCES[owner.kind], owner.namespace, owner.name)
    return [item] if item else []


async def read_owner(reader: Reader, owner: Owner, key: Key, release: str = "") -> Object:
    """Anyone who can edit an object can set its marks, so the owner must list it too."""
    found = await _candidates(reader, owner)
    if not found:
        raise NoPlaceError(f"{key} is marked by {owner}, which is not in this cluster; set writeTo.git.paths")
    listing = [each for each in found if _lists(each, owner.kind, key, release)]
    if not listing:
        raise NoPlaceError(f"{owner} doesn't list {key} in its status; sync it, or set writeTo.git.paths")
    if len(listing) > 1:
        names = listed(str(key_of(each, owner.kind)) for each in listing)
        raise NoPlaceError(f"several owners list {key}: {names}; set writeTo.git.paths")
    return listing[0]


def release_of(workload: Workload) -> str:
    return workload.annotations.get("meta.helm.sh/release-name", "")


async def flux_source(reader: Reader, reference: Any, namespace: str) -> tuple[str, str]:
    """The URL and the branch of a `sourceRef`."""
    namespace = dig(reference, "namespace") or namespace
    source = Owner(str(dig(reference, "kind")), namespace, dig(reference, "name"))
    if source.kind != GIT_REPOSITORIES.kind:
        raise NoPlaceError(f"the source is {source}, not a GitRepository; set writeTo.git.paths")
    item = await reader.get(GIT_REPOSITORIES, source.namespace, source.name)
    if item is None:
        raise NoPlaceError(f"{source} is not in this cluster; set writeTo.git.paths")
    ref = dig(item, "spec", "ref") or {}
    name = ref.get("name") or ""
    pin = next((each for each in ("commit", "semver", "tag") if ref.get(each)), "")
    if name and not ref.get("commit"):  # A name takes precedence over all but a commit.
        pin = "" if name.startswith("refs/heads/") else "name"
    if pin:
        raise NoPlaceError(
            f"{source} follows {pin} {ref[pin]}, which no commit can change; set its ref.branch"
        )
    # Flux's default is master, whatever the remote's HEAD is.
    return dig(item, "spec", "url") or "", name.removeprefix("refs/heads/") or ref.get("branch") or "master"


def argo_sources(application: Object) -> list[Object]:
    return dig(application, "spec", "sources") or [dig(application, "spec", "source") or {}]


def argo_branch(source: Object) -> tuple[str, str]:
    revision = str(source.get("targetRevision") or "")
    return source.get("repoURL") or "", "" if revision == "HEAD" else revision.removeprefix("refs/heads/")


async def followed_branch(reader: Reader, workload: Workload) -> tuple[str, str] | None:
    """The URL and the branch ("" for HEAD) that its owner follows. None unless there is exactly one."""
    if (owner := owner_of(workload)) is None:
        return None
    try:
        item = await read_owner(reader, owner, workload.key, release_of(workload))
        if owner.kind == "HelmRelease" and not owner_of_object(item, owner.kind):
            return await flux_source(reader, dig(item, "spec", "chart", "spec", "sourceRef"), owner.namespace)
        is_chart = owner.kind == "Application" and all(each.get("chart") for each in argo_sources(item))
        # With a chart from a registry, the values are in Git beside the owner's own manifest.
        if (owner.kind == "HelmRelease" or is_chart) and (parent := owner_of_object(item, owner.kind)):
            owner, item = parent, await read_owner(reader, parent, key_of(item, owner.kind))
        if owner.kind != "Application":
            return await flux_source(reader, dig(item, "spec", "sourceRef"), owner.namespace)
    except NoPlaceError:
        return None
    sources = [each for each in argo_sources(item) if not each.get("chart")]
    branches = {argo_branch(each) for each in [each for each in sources if each.get("ref")] or sources}
    return branches.pop() if len(branches) == 1 else None


def _argo_status(item: Object) -> list[str]:
    status = item.get("status")
    revisions = dig(status, "sync", "revisions") or [dig(status, "sync", "revision") or ""]
    at = ", ".join(str(each)[:12] for each in revisions)
    parts = [f"is {dig(status, 'sync', 'status') or 'Unknown'}" + (f" at {at}" if at else "")]
    automated = dig(item, "spec", "syncPolicy", "automated")
    if automated is None or dig(automated, "enabled") is False:
        parts.append("automated sync is off")
    if (phase := dig(status, "operationState", "phase")) not in {None, "Succeeded"}:
        parts.append(f"its last sync is {phase}: {dig(status, 'operationState', 'message') or 'no message'}")
    conditions = dig(status, "conditions") or ()
    return parts + [f"{dig(each, 'type')}: {dig(each, 'message')}" for each in conditions]


def _flux_status(item: Object) -> list[str]:
    if dig(item, "spec", "suspend"):
        return ["is suspended"]
    for each in dig(item, "status", "conditions") or ():
        if dig(each, "type") == "Ready":
            state = "is ready" if each.get("status") == "True" else f"is not ready ({each.get('reason')})"
            return [f"{state}: {each['message']}" if each.get("message") else state]
    return ["has no status yet"]


async def sync_status(reader: Reader, workload: Workload) -> str:
    """What Argo CD or Flux says, such as "Application argocd/web is OutOfSync at 4f1c2d9e01ab"."""
    if (owner := owner_of(workload)) is None:
        return ""
    try:
        item = await read_owner(reader, owner, workload.key, release_of(workload))
    except NoPlaceError:
        # The status of an owner that doesn't list the workload may be another tenant's.
        problem = f"{owner} is not in this cluster, or doesn't list the workload"
        return without_credentials(problem, _MAX_STATUS)
    parts = _argo_status(item) if owner.kind == "Application" else _flux_status(item)
    return without_credentials(f"{key_of(item, owner.kind)} {', '.join(parts)}", _MAX_STATUS)
