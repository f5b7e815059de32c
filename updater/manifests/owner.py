"""Reads the Argo CD or Flux object that deploys a workload."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple, Protocol

from updater.kube.api import ApiError
from updater.kube.kinds.releases import APPLICATION, HELM_RELEASE
from updater.kube.object_reader import Listing
from updater.kube.resources import Object, Resource, dig, listed_at
from updater.manifests.place import NoPlaceError, listed
from updater.model.kinds import kind_name
from updater.model.workload import Key, Workload

APPLICATIONS, HELM_RELEASES = APPLICATION.resource, HELM_RELEASE.resource
KUSTOMIZATIONS = Resource("kustomize.toolkit.fluxcd.io/v1", "kustomizations", "Kustomization")
GIT_REPOSITORIES = Resource("source.toolkit.fluxcd.io/v1", "gitrepositories", "GitRepository")

CHART_SOURCES = {
    kind: Resource(GIT_REPOSITORIES.api_version, plural, kind)
    for kind, plural in {
        "HelmRepository": "helmrepositories",
        "OCIRepository": "ocirepositories",
        "HelmChart": "helmcharts",
    }.items()
}
DEPLOYERS = {each.kind: each for each in (APPLICATIONS, KUSTOMIZATIONS, HELM_RELEASES)}
_MAX_OWNERS = 5
_FLUX_LABELS = {"HelmRelease": "helm.toolkit.fluxcd.io", "Kustomization": "kustomize.toolkit.fluxcd.io"}


class Reader(Protocol):
    """The requests raise ApiError. A resource that the cluster doesn't have gives nothing."""

    async def get(self, resource: Resource, namespace: str, name: str) -> Object | None: ...

    async def named(self, resource: Resource, name: str) -> list[Object]:
        """The objects of that name in all namespaces."""

    async def every(self, resource: Resource) -> Listing:
        """In all namespaces."""

    async def capabilities(self) -> tuple[str, list[str]]:
        """Our cluster's version and API versions, which a chart may ask for. Empty if there is no cluster."""

    def is_here(self, destination: Any) -> bool | None:
        """Whether an Application's destination is our cluster. None if a name or an address of it may be unknown."""


class Owner(NamedTuple):
    kind: str
    namespace: str
    """Empty for an Application in Argo CD's own namespace, which its marks don't name."""
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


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
    group, _, tracked = tracked.partition("/")
    kind, _, tracked = tracked.partition(":")
    if (kind_name(group, kind), tracked) != (key.kind, f"{key.namespace}/{key.name}"):
        for kind, prefix in _FLUX_LABELS.items():
            if name := labels.get(f"{prefix}/name"):
                return Owner(kind, labels.get(f"{prefix}/namespace") or key.namespace, name)
        application = labels.get("argocd.argoproj.io/instance", "")
    namespace, _, name = application.rpartition("_")
    return Owner("Application", namespace, name) if name else None


def resource_key(resource: Any) -> Key:
    """Of an item of an Application's `status.resources`."""
    group, kind, namespace, name = (
        str(dig(resource, each) or "") for each in ("group", "kind", "namespace", "name")
    )
    return Key(kind_name(group, kind), namespace, name)


def inventory_key(entry: Any) -> Key:
    """Of an entry of Flux's inventory."""
    namespace, _, rest = str(dig(entry, "id")).partition("_")
    rest, _, kind = rest.rpartition("_")
    name, _, group = rest.rpartition("_")
    return Key(kind_name(group, kind), namespace, name)


def _lists(item: Object, kind: str, key: Key, release: str) -> bool:
    if kind == "Application":
        resources = dig(item, "status", "resources") or ()
        return key in map(resource_key, resources)
    entries = dig(item, "status", "inventory", "entries")
    if entries is not None or kind == "Kustomization":
        return key in map(inventory_key, entries or ())
    # Older HelmReleases have no inventory. The namespace is the part that a tenant can't forge.
    history = dig(item, "status", "history") or ()
    return any((dig(each, "namespace"), dig(each, "name")) == (key.namespace, release) for each in history)


async def _candidates(reader: Reader, owner: Owner) -> list[Object]:
    if not owner.name.strip("."):
        return []
    if not owner.namespace:
        return await reader.named(DEPLOYERS[owner.kind], owner.name)
    item = await reader.get(DEPLOYERS[owner.kind], owner.namespace, owner.name)
    return [item] if item else []


async def get_if_allowed(reader: Reader, resource: Resource, namespace: str, name: str) -> Object | None:
    """None also if we may not read it."""
    try:
        return await reader.get(resource, namespace, name)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return None


async def read_owner(reader: Reader, owner: Owner, key: Key, release: str = "") -> Object:
    """Anyone who can edit an object can set its marks, so the owner must list it too."""
    found = await _candidates(reader, owner)
    if not found:
        raise NoPlaceError(f"{key} is marked by {owner}, which is not in this cluster; set writeTo.git.paths")
    listing = [each for each in found if _lists(each, owner.kind, key, release)]
    if not listing:
        raise NoPlaceError(f"{owner} doesn't list {key} in its status; sync it, or set writeTo.git.paths")
    if owner.kind == "Application":
        listing = [
            each
            for each in listing
            if key.kind == "Application" or reader.is_here(dig(each, "spec", "destination")) is not False
        ]
        if not listing:
            there = dig(found[0], "spec", "destination", "name") or dig(
                found[0], "spec", "destination", "server"
            )
            raise NoPlaceError(f"{owner} deploys to another cluster, {there}; check argocd.destination")
    if len(listing) > 1:
        names = listed(str(key_of(each, owner.kind)) for each in listing)
        raise NoPlaceError(f"several owners list {key}: {names}; set writeTo.git.paths")
    return listing[0]


async def owners_of(reader: Reader, workload: Workload) -> list[Object]:
    """What deploys the workload, then what deploys that, and so on, as far as their marks are true and readable."""
    instance = instance_of(workload)
    owner = owner_of(workload) or (Owner("Application", "", instance) if instance else None)
    key, found = workload.key, list[Object]()
    try:
        while owner and len(found) < _MAX_OWNERS:
            item = await read_owner(reader, owner, key, release_of(workload)) | {"kind": owner.kind}
            key, owner = key_of(item, owner.kind), owner_of_object(item, owner.kind)
            if any(key == key_of(each, each["kind"]) for each in found):
                break
            found.append(item)
    except NoPlaceError:
        pass
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
    return found


def release_of(workload: Workload) -> str:
    return workload.annotations.get("meta.helm.sh/release-name", "")


def instance_of(workload: Workload) -> str:
    """Helm's release or, before Argo CD 3.0, the Application."""
    return workload.labels.get("app.kubernetes.io/instance", "")


async def flux_source(reader: Reader, reference: Any, namespace: str) -> tuple[str, str]:
    """The URL and the branch of a `sourceRef`."""
    namespace = dig(reference, "namespace") or namespace
    source = Owner(str(dig(reference, "kind")), namespace, dig(reference, "name"))
    if source.kind != GIT_REPOSITORIES.kind:
        raise NoPlaceError(f"the source is {source}, not a GitRepository; set writeTo.git.paths")
    item = await reader.get(GIT_REPOSITORIES, source.namespace, source.name)
    if item is None:
        raise NoPlaceError(f"{source} is not in this cluster; set writeTo.git.paths")
    url, branch, pin = flux_branch(item)
    if pin:
        raise NoPlaceError(f"{source} follows {pin}, which no commit can change; set its ref.branch")
    return url, branch


def flux_branch(repository: Object) -> tuple[str, str, str]:
    """A GitRepository's URL, its branch, and what it follows instead of that, if anything."""
    ref = {
        key: str(dig(repository, "spec", "ref", key) or "")
        for key in ("name", "commit", "semver", "tag", "branch")
    }
    name = ref["name"]
    pin = next((each for each in ("commit", "semver", "tag") if ref.get(each)), "")
    if name and not ref.get("commit"):  # A name takes precedence over all but a commit.
        pin = "" if name.startswith("refs/heads/") else "name"
    # Flux's default is master, whatever the remote's HEAD is.
    branch = name.removeprefix("refs/heads/") or ref.get("branch") or "master"
    return str(dig(repository, "spec", "url") or ""), branch, pin and f"{pin} {ref[pin]}"


def argo_sources(application: Object) -> list[Object]:
    """A hydrator renders its dry source, and deploys the result."""
    spec = application.get("spec")
    dry = dig(spec, "sourceHydrator", "drySource")
    sources = [dry] if isinstance(dry, dict) and dry else listed_at(spec, "sources") or [dig(spec, "source")]
    return [each if isinstance(each, dict) else {} for each in sources]


def is_in_cluster(destination: Any) -> bool:
    """Whether it is Argo CD's own cluster, by the address or the name that it has by default."""
    server = str(dig(destination, "server")).rstrip("/")
    return server == "https://kubernetes.default.svc" or dig(destination, "name") == "in-cluster"


def live_parameters(live: Object, in_git: Object) -> list[Object]:
    """The Helm parameters that someone has added to an Application's source, such as with `argocd app set`."""
    known = [dig(each, "name") for each in listed_at(in_git, "helm", "parameters")]
    return [each for each in listed_at(live, "helm", "parameters") if dig(each, "name") not in known]


def argo_branch(source: Object) -> tuple[str, str]:
    revision = str(source.get("targetRevision") or "")
    return str(source.get("repoURL") or ""), "" if revision == "HEAD" else revision.removeprefix(
        "refs/heads/"
    )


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
