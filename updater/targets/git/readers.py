"""Finds the other containers whose image an edit in Git would change too."""

from collections.abc import Hashable
from functools import partial

from updater.kube.cluster import Cluster
from updater.kube.kinds import KINDS
from updater.kube.workload_cache import WorkloadCache
from updater.manifests.owner import owner_of
from updater.manifests.place import Place
from updater.model.errors import CheckError
from updater.model.image import is_same_image
from updater.model.workload import CANARY_LABEL, Key, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policy import GitSettings, Policies
from updater.targets.git.locator import Locator
from updater.targets.target import Reader


class ReaderFinder:
    def __init__(
        self, policies: Policies, workloads: WorkloadCache, cluster: Cluster, locator: Locator
    ) -> None:
        self._policies, self._workloads, self._cluster, self._locator = policies, workloads, cluster, locator
        # When a window opens, many workloads ask the same within a moment.
        self._recent = SingleFlightCache(max_age=1)

    async def readers_of(
        self, place: Place, workload: Workload, container: str, settings: GitSettings
    ) -> list[Reader]:
        """Every container that the line sets, with the given one."""
        await self._workloads.wait_until_listed()
        image = workload.image_of(container)
        key = (image, settings, self._locator.branches.version)
        by_place = await self._recent.get(key, lambda: self._watched_by_place(image, settings))
        watched = by_place.get(place.id, [])
        known = {(each.key, each.container) for each in watched} | {(workload.key, container)}
        others = [
            Reader(other.key, name, None)
            for other in await self._candidates(place, workload, {each for each, _ in known})
            for name in await self._containers_on(place, other, image, settings, known)
        ]
        return [*watched, *others]

    async def _watched_by_place(self, image: str, settings: GitSettings) -> dict[Hashable, list[Reader]]:
        """Each is located as if it ran this image, since one that is a sync behind reads the same line."""
        found: dict[Hashable, list[Reader]] = {}
        by_name = await self._recent.get("images", self._watched_by_name)
        for workload, reader in by_name.get(_name(image), ()):
            if not _is_same_repository(workload.image_of(reader.container), image):
                continue
            theirs = reader.policy.git if reader.policy else None
            as_if = workload.with_images({reader.container: image})
            place = await self._place(as_if, reader.container, theirs or settings)
            if place and await self._still_exists(reader.key):
                found.setdefault(place.id, []).append(reader)
        return found

    async def _watched_by_name(self) -> dict[str, list[tuple[Workload, Reader]]]:
        found: dict[str, list[tuple[Workload, Reader]]] = {}
        for workload in (*self._workloads, *(self._workloads.unselected or {}).values()):
            owners = self._policies.owner_by_container(workload).items()
            writers = {name: policy for name, policy in owners if policy.git and not policy.notify_only}
            is_deployed = CANARY_LABEL not in workload.labels and (workload.manager or workload.deploy_tool)
            for each in workload.containers:
                if each.name in writers or is_deployed:
                    reader = Reader(workload.key, each.name, writers.get(each.name))
                    found.setdefault(_name(each.image), []).append((workload, reader))
        return found

    async def _still_exists(self, key: Key) -> bool:
        if self._workloads.get(key) or await self._cluster.workload(*key):
            return True
        (self._workloads.unselected or {}).pop(key, None)
        return False

    async def _candidates(self, place: Place, workload: Workload, known: set[Key]) -> list[Workload]:
        """The workloads that the files name or, for Helm values, those of the same release. We may watch neither."""
        if not self._cluster.is_connected:
            return [workload]
        if place.workloads is None:
            release, namespace = _release_of(workload), workload.namespace
            read = partial(self._cluster.workloads_in, namespace)
            neighbours = await self._locator.cache.get(("workloads", namespace), read) if release else []
            others = (
                each for each in neighbours if each.key != workload.key and CANARY_LABEL not in each.labels
            )
            return [workload, *(each for each in others if _release_of(each) == release)]
        keys = {
            Key(kind, ns or workload.namespace, name) for kind, ns, name in place.workloads if kind in KINDS
        }
        found = [
            self._workloads.get(each) if each in known else await self._cluster.workload(*each)
            for each in sorted(keys - {workload.key})
        ]
        return [workload, *filter(None, found)]

    async def _containers_on(
        self, place: Place, workload: Workload, image: str, settings: GitSettings, known: set[tuple[Key, str]]
    ) -> list[str]:
        """In doubt, a container of the same image counts as set by the line."""
        # An entry in Kustomize's `images` sets every tag of its repository.
        is_reached = is_same_image if place.workloads is None else _is_same_repository
        names = []
        for each in workload.containers:
            if (workload.key, each.name) not in known and is_reached(each.image, image):
                theirs = await self._place(workload, each.name, settings)
                names += [each.name] if theirs is None or theirs.id == place.id else []
        return names

    async def _place(self, workload: Workload, container: str, settings: GitSettings) -> Place | None:
        try:
            return await self._locator.find(workload, container, settings)
        except CheckError:
            return None


def _name(image: str) -> str:
    """The last part of its repository. An admission webhook may rewrite the host and the rest of the path."""
    return image.rpartition("/")[2].partition("@")[0].partition(":")[0]


def _is_same_repository(one: str, other: str) -> bool:
    return is_same_image(*("".join(each.rpartition("/")[:2]) + _name(each) for each in (one, other)))


def _release_of(workload: Workload) -> Hashable:
    return (
        owner_of(workload)
        or workload.annotations.get("meta.helm.sh/release-name")
        or workload.labels.get("app.kubernetes.io/instance")
    )
