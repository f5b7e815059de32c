"""Chooses, among the places that may set an image, one whose edit changes only what was decided."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

from updater.kube.api import ApiError
from updater.kube.resources import Object, dig
from updater.manifests.chart import chart_folder
from updater.manifests.deployers import VALUES_FILE, Deployer, InCluster, deployers_of, unused_values_files
from updater.manifests.differ import DeployerDiff, Differ
from updater.manifests.editing import plan_edit
from updater.manifests.edits import Edit
from updater.manifests.files import KUSTOMIZATION_NAMES, Files, join
from updater.manifests.judge import Judge, NoEffectError, Proof
from updater.manifests.nodes import ABSENT, Node
from updater.manifests.owner import (
    APPLICATIONS,
    DEPLOYERS,
    GIT_REPOSITORIES,
    Reader,
    instance_of,
    is_in_cluster,
    key_of,
    owner_of,
    release_of,
)
from updater.manifests.place import NoPlaceError, OutOfSyncError, Place, PlaceId
from updater.manifests.query import Query
from updater.manifests.render.deployments import chart_build
from updater.manifests.render.inputs import plain_build
from updater.manifests.render.spec import RenderError
from updater.manifests.worker import in_worker
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import Key

Find = Callable[[Query], Awaitable[list[Place]]]

_MAX_PLACES = 16
_MAX_READERS = 200


@dataclass(frozen=True, slots=True)
class Prover:
    reader: Reader
    differ: Differ

    async def prove(self, find: Find, query: Query, image: ImageRef, owners: Sequence[Object]) -> Proof:
        """`owners` deploy the workload, the nearest first. Raises NoPlaceError, or CheckError for no answer."""
        marked, instance = owner_of(query.workload), instance_of(query.workload)
        keys = [key_of(each, each["kind"]) for each in owners]
        judge = Judge(query, image, keys, marked.name if marked else instance, partial(self._is_here, owners))
        cluster = await self.in_cluster(owners)
        try:
            return await self._choose(await find(query), judge, cluster, owners)
        except OutOfSyncError:
            raise
        except NoPlaceError:
            # The chart's own defaults may have the key, or the digest that defeats a new tag.
            if (defaults := await self._defaults(owners)) is not ABSENT:
                with contextlib.suppress(NoPlaceError):
                    return await self._choose(
                        await find(replace(query, defaults=defaults)), judge, cluster, owners
                    )
            raise

    async def in_cluster(self, owners: Sequence[Object]) -> InCluster:
        """An install that may read its workload's owner must be able to see that one's neighbours too."""
        items, needed = {}, {each["kind"] for each in owners}
        for resource in (*DEPLOYERS.values(), GIT_REPOSITORIES):
            try:
                items[resource.kind] = await self.reader.every(resource)
            except ApiError as error:
                is_flux = resource is GIT_REPOSITORIES and needed - {"Application"}
                if error.status != HTTPStatus.FORBIDDEN or resource.kind in needed or is_flux:
                    raise
        applications = items[APPLICATIONS.kind].items if APPLICATIONS.kind in items else ()
        owned_by = (one for each in applications for one in dig(each, "metadata", "ownerReferences") or ())
        return InCluster(
            {kind: each.items for kind, each in items.items()},
            hash(tuple(each.checksum for each in items.values())),
            {(dig(each, "kind"), dig(each, "name")) for each in owned_by},
        )

    async def _choose(
        self, places: Sequence[Place], judge: Judge, cluster: InCluster, owners: Sequence[Object]
    ) -> Proof:
        """A file that nothing else reads comes first, then an edit that changes nothing else."""

        def ranked() -> list[tuple[Place, list[Deployer]]]:
            found = [(each, _deployers(each, judge, cluster)) for each in places[:_MAX_PLACES]]
            return sorted(found, key=lambda each: max(len(each[1]), 1))

        proofs, errors = [], dict[PlaceId, NoPlaceError]()
        for place, deployers in await in_worker(ranked):
            try:
                if owners and not any(map(judge.is_owner, deployers)):
                    await self._check_not_deployed_otherwise(place, owners, is_plain=not deployers)
                if place.doubt and place.image.tag == judge.image.tag != judge.query.running.tag:
                    # An edit would change nothing, so another version must show whether the value is the workload's.
                    await self._try_variants(
                        place, deployers, replace(judge, image=replace(judge.image, tag="0"))
                    )
                    raise NoEffectError(place.doubt)
                proof = await self._try_variants(place, deployers, judge)
            except OutOfSyncError:
                raise
            except NoPlaceError as error:
                errors[place.id] = error
                continue
            if _strangers(proof) == (0, 0):
                return proof
            proofs.append(proof)
        if not proofs:
            # One that reached the container says more than one that didn't.
            raise min(
                (errors[each.id] for each in places[:_MAX_PLACES]),
                key=lambda each: isinstance(each, NoEffectError),
            )
        return min(proofs, key=_strangers)

    async def _try_variants(self, place: Place, deployers: Sequence[Deployer], judge: Judge) -> Proof:
        if len(deployers) > _MAX_READERS:
            raise NoPlaceError(
                f"more than {_MAX_READERS} releases read {place.file}; give this one a file of its own"
            )
        errors, variants = list[NoPlaceError](), place.variants()
        for variant in variants:
            try:
                proof = await self._try(variant, deployers, judge)
            except (OutOfSyncError, NoEffectError):
                if not errors:
                    raise
            except NoPlaceError as error:
                errors.append(error)
            else:
                if not (proof.not_rendered and variant.guesses_digest and variant is not variants[-1]):
                    return proof
        raise errors[0]

    async def _try(self, place: Place, deployers: Sequence[Deployer], judge: Judge) -> Proof:
        edit: Edit = await in_worker(plan_edit, place, judge.image)
        if not deployers and not place.is_values_file and not place.doubt:
            # A plain manifest, which the finder has read whole.
            return Proof(
                place, edit, names_namespace=all(each[1] for each in place.workloads or [("", "", "")])
            )
        effects = await self.differ.of(place, edit, deployers)
        for each in deployers:
            is_guessed = each.key == Key(VALUES_FILE, "", place.file) and all(
                one.deployer is not each for one in effects
            )
            if is_guessed and not await self._has_image(each, place, judge.query):
                effects.append(
                    DeployerDiff(each, not_rendered="the chart needs more values to deploy this image")
                )
        return judge.proof(place, edit, deployers, effects)

    async def _has_image(self, deployer: Deployer, place: Place, query: Query) -> bool:
        """A pipeline may give a chart values that we can't know."""
        [build] = await self.differ.builds(deployer, place.checkout)
        return any(query.running.path in each for each in await self.differ.comparer.renderer.render(build))

    async def _check_not_deployed_otherwise(
        self, place: Place, owners: Sequence[Object], *, is_plain: bool
    ) -> None:
        """For a file that no owner reads. That is right only if something renders it to what the owner does read."""
        for item in owners:
            owner = Deployer(key_of(item, item["kind"]), item)
            for build in await self.differ.builds(owner, place.checkout):
                paths = {each[2] for each in build.reads if each[:2] == place.checkout[:2]}
                renders = build.tool == "helm" or any(each.endswith(KUSTOMIZATION_NAMES) for each in paths)
                if place.file in paths:
                    raise CheckError(f"{owner} has just changed")
                if paths and (renders or (is_plain and not place.is_values_file)):
                    raise NoEffectError(
                        f"{owner} deploys the workload, and doesn't read {place.file}; check writeTo.git.paths"
                    )

    async def _defaults(self, owners: Sequence[Object]) -> Node:
        if not owners or owners[0]["kind"] == "Kustomization":
            return ABSENT
        deployer = Deployer(key_of(owners[0], owners[0]["kind"]), owners[0])
        charts = [each for each in await self.differ.builds(deployer, None) if each.tool == "helm"]
        with contextlib.suppress(RenderError):
            return await self.differ.comparer.renderer.defaults(charts[0]) if len(charts) == 1 else ABSENT
        return ABSENT

    def _is_here(self, owners: Sequence[Object], deployer: Deployer) -> bool:
        """Whether it deploys to our cluster."""
        if deployer.key.kind != "Application":
            return not dig(deployer.item, "spec", "kubeConfig")
        destination = dig(deployer.item, "spec", "destination")
        if (known := self.reader.is_here(destination)) is not None:
            return known
        ours = dig(owners[0], "spec", "destination") if owners else None
        return is_in_cluster(destination) or any(
            dig(destination, key) == value for key in ("server", "name") if (value := dig(ours, key))
        )


def _strangers(proof: Proof) -> tuple[int, int]:
    return len(proof.others), sum(bool(each.deployer) for each in proof.containers or ())


def _deployers(place: Place, judge: Judge, cluster: InCluster) -> list[Deployer]:
    """With those that nothing in the cluster or in Git declares, such as a pipeline's releases of a chart."""
    files, workload = Files(place.checkout), judge.query.workload
    found = deployers_of(files, place.file, cluster)
    if place.release and not found:
        return [
            Deployer(Key("file", "", place.file), file=place.file, build=plain_build(files, [place.file]))
        ]
    if not place.is_values_file or (folder := chart_folder(files, place.file)) is None:
        return found
    is_known = any(each.key in judge.owners or each.key.name == judge.marked_owner for each in found)
    paths = [] if is_known else [place.file]
    if place.file == join(folder, "values.yaml"):
        paths += unused_values_files(files, folder, cluster)
    name = release_of(workload) or instance_of(workload) or judge.marked_owner or workload.name
    builds = {each: chart_build(files, folder, each, name, workload.namespace) for each in paths}
    return found + [
        Deployer(Key(VALUES_FILE, "", path), file=path, build=each) for path, each in builds.items()
    ]
