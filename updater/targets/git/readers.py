"""Finds the other containers whose image an edit in Git would change too."""

from collections.abc import Hashable, Iterable
from functools import partial

from updater.kube.cluster import Cluster
from updater.kube.kinds import KINDS
from updater.kube.workload_cache import WorkloadCache
from updater.manifests.judge import OtherContainer, Proof
from updater.manifests.owner import instance_of, owner_of, release_of
from updater.manifests.place import NoPlaceError, Place, PlaceId, listed
from updater.manifests.query import Query
from updater.model.errors import CheckError
from updater.model.image import is_same_image, short_name
from updater.model.workload import CANARY_LABEL, Key, Workload
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies
from updater.policy.policy import GitSettings, Policy
from updater.targets.git.locator import Locator
from updater.targets.target import Reader


class SharedError(NoPlaceError):
    """The edit would change something that can't take the release together with the workload."""


class ReaderFinder:
    def __init__(
        self,
        policies: Policies,
        workloads: WorkloadCache,
        cluster: Cluster,
        locator: Locator,
        cache: SingleFlightCache,
    ) -> None:
        self._policies, self._workloads, self._cluster, self._locator = policies, workloads, cluster, locator
        self._cache = cache
        # When a window opens, many workloads ask the same within a moment.
        self._recent = SingleFlightCache(max_age=1)

    async def readers_of(self, proof: Proof, query: Query, settings: GitSettings) -> list[Reader]:
        """Every other container that the edit changes. Raises SharedError, or NoPlaceError."""
        await self._workloads.wait_until_listed()
        place, workload = proof.place, query.workload
        readers, others, own = {}, list(proof.others), (workload.key, query.container)
        if not proof.names_namespace:
            image = workload.image_of(query.container)
            key = (image, settings, self._locator.branches.version)
            watched = await self._recent.get(key, lambda: self._watched_by_place(image, settings))
            readers = {each[:2]: each for each in watched.get(place.id, [])}
            _check_one_namespace(proof, workload, readers.values(), settings)
        for each in proof.containers or ():
            reader = await self._reader(each, place) if each[:2] != own else None
            if each.deployer and not (reader and reader.policy):
                others.append(f"{each.deployer} ({each.key})")
            elif reader:
                readers[each[:2]] = reader
        if others:
            raise SharedError(
                f"waits because the edit to {place.file} would also change {listed(others)}; "
                "give each its own value for the image, in a file that only it reads"
            )
        if proof.containers is None:
            known = {*readers, own}
            for other in await self._candidates(place, workload, {each for each, _ in known}):
                for name in await self._containers_on(
                    place, other, workload.image_of(query.container), settings, known
                ):
                    readers[other.key, name] = Reader(other.key, name, self._writers(other).get(name))
        return list(readers.values())

    async def _reader(self, container: OtherContainer, place: Place) -> Reader | None:
        """None if it isn't in the cluster, or if another deployer has it and it can't share our commit."""
        key, name, deployer = container
        workload = self._workloads.get(key)
        if workload is None:
            if deployer or not self._cluster.is_connected:
                return None
            exists = await self._recent.get(key, partial(self._cluster.workload, *key))
            return Reader(key, name, None) if exists else None
        policy = self._writers(workload).get(name)
        theirs = await self._place(workload, name, policy.git) if deployer and policy and policy.git else None
        return None if theirs and theirs[:2] != place.checkout[:2] else Reader(key, name, policy)

    def _writers(self, workload: Workload) -> dict[str, Policy]:
        owners = (
            self._policies.owner_by_container(workload).items() if self._workloads.get(workload.key) else ()
        )
        return {name: policy for name, policy in owners if policy.git and not policy.notify_only}

    async def _watched_by_place(self, image: str, settings: GitSettings) -> dict[Hashable, list[Reader]]:
        """Each is located as if it ran this image, since one that is a sync behind reads the same line."""
        found: dict[Hashable, list[Reader]] = {}
        by_name = await self._recent.get("images", self._watched_by_name)
        for workload, reader in by_name.get(short_name(image), ()):
            if not _is_same_repository(workload.image_of(reader.container), image):
                continue
            theirs = reader.policy.git if reader.policy else None
            as_if = workload.with_images({reader.container: image})
            place = await self._place(as_if, reader.container, theirs or settings)
            if place and await self._still_exists(reader.key):
                found.setdefault(place, []).append(reader)
        return found

    async def _watched_by_name(self) -> dict[str, list[tuple[Workload, Reader]]]:
        found: dict[str, list[tuple[Workload, Reader]]] = {}
        for workload in (*self._workloads, *(self._workloads.unselected or {}).values()):
            writers = self._writers(workload)
            is_deployed = workload.manager or workload.deploy_tool
            for each in () if workload.release or _is_copy(workload) else workload.containers:
                if each.name in writers or is_deployed:
                    reader = Reader(workload.key, each.name, writers.get(each.name))
                    found.setdefault(short_name(each.image), []).append((workload, reader))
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
            release, namespace = _deployed_by(workload), workload.namespace
            read = partial(self._cluster.workloads_in, namespace)
            neighbours = await self._cache.get(("workloads", namespace), read) if release else []
            custom = [
                each for each in self._workloads if each.custom and each.namespace == namespace and release
            ]
            others = (
                each for each in (*neighbours, *custom) if each.key != workload.key and not _is_copy(each)
            )
            return [workload, *(each for each in others if _deployed_by(each) == release)]
        kinds = {*KINDS, *(kind for kind, _ in self._workloads.informers)}
        keys = {
            Key(kind, ns or workload.namespace, name) for kind, ns, name in place.workloads if kind in kinds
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
                names += [each.name] if theirs is None or theirs == place.id else []
        return names

    async def _place(self, workload: Workload, container: str, settings: GitSettings) -> PlaceId | None:
        """Where it is likeliest to be set."""

        async def find() -> PlaceId:
            return (await self._locator.find(settings, Query.of(workload, container)))[0].id

        key = (
            settings,
            workload.key,
            container,
            workload.image_of(container),
            self._locator.branches.version,
        )
        try:
            return await self._cache.get(key, find)
        except CheckError:
            return None


def _check_one_namespace(
    proof: Proof, workload: Workload, readers: Iterable[Reader], settings: GitSettings
) -> None:
    """Otherwise anyone who can create a workload elsewhere could have the file changed, or reverted."""
    named = {namespace for _, namespace, _ in proof.place.workloads or ()}
    elsewhere = {each.key.namespace for each in readers if each.policy} - {workload.namespace}
    if settings.paths and elsewhere and not {workload.namespace, *elsewhere} <= named:
        raise NoPlaceError(
            f"workloads of several namespaces lead to {proof.place.file}, which names no namespace; "
            "give each namespace a file, and put {namespace} in writeTo.git.paths"
        )


def _is_copy(workload: Workload) -> bool:
    """It has another's marks, and no line in Git sets its image."""
    return CANARY_LABEL in workload.labels or workload.is_flagger_primary


def _is_same_repository(one: str, other: str) -> bool:
    return is_same_image(*("".join(each.rpartition("/")[:2]) + short_name(each) for each in (one, other)))


def _deployed_by(workload: Workload) -> Hashable:
    return owner_of(workload) or release_of(workload) or instance_of(workload)
