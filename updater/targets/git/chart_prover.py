"""Finds the edit that sets a chart's version in Git, and shows that it reaches no release unseen."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from updater.kube.kinds.kind import read_metadata
from updater.kube.resources import Object, dig
from updater.manifests import chart_places
from updater.manifests.deployers import Deployer, deployers_of, unused_values_files
from updater.manifests.editing import plan_version_edit
from updater.manifests.edits import Edit
from updater.manifests.files import Files, is_under
from updater.manifests.finder import expand
from updater.manifests.judge import Proof
from updater.manifests.owner import CHART_SOURCES, DEPLOYERS, key_of, owners_of
from updater.manifests.place import NoPlaceError, Place, Role, listed
from updater.manifests.prover import Prover
from updater.manifests.render.spec import RenderError
from updater.manifests.tracing import ManifestTracer
from updater.manifests.worker import in_worker
from updater.model.chart import ChartSource, chart_name
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.kinds import RELEASE_KINDS
from updater.model.workload import Key, Workload
from updater.policy.policy import GitSettings
from updater.targets.chart_readers import ChartReaders
from updater.targets.git.locator import PolicyCheckouts
from updater.targets.git.readers import SharedError
from updater.targets.target import Reader


class ChartProof(NamedTuple):
    proof: Proof
    owners: list[Object]
    """The release, and what deploys the object that holds its version."""
    readers: list[Reader]


@dataclass(frozen=True, slots=True)
class ChartProver:
    """For one chart of one release. Its methods raise NoPlaceError, or another CheckError for no answer."""

    prover: Prover
    checkouts: PolicyCheckouts
    readers: ChartReaders
    settings: GitSettings
    release: Workload
    name: str

    async def prove(self, image: ImageRef) -> ChartProof:
        if (source := self.release.chart(self.name)) is None:
            raise CheckError(f"{self.release.key} has just changed")
        running, item = ImageRef.parse(self.release.image_of(self.name)), await self._get(self.release.key)
        if source.holder is None:
            return await self._in_file(source, item, running, image)
        holder = await self._get(Key(*source.holder))
        as_workload = Workload(**read_metadata(holder["kind"], holder))
        parents = (await owners_of(self.prover.reader, as_workload))[:1]
        if self.settings.paths:
            paths = [expand(each, self.release, chart_name(self.name)) for each in self.settings.paths]
            files = await in_worker(Files, await self.checkouts.for_paths(as_workload))
            place = await in_worker(chart_places.in_paths, files, paths, source, running)
        else:
            reason = NoPlaceError(f"its version is set in {as_workload.key}")
            found = await ManifestTracer(self.prover.reader, self.checkouts).in_git(
                holder,
                holder["kind"],
                reason,
                "name the value in writeTo.git.paths, as in apps/{name}/config.yaml#version",
            )
            place = await in_worker(chart_places.in_manifest, found, source, running)
        edit = await in_worker(_edit, place, source, image)
        not_rendered = await self._check_changes_only(holder, parents, place, edit)
        readers = await self.readers.of_holder(self.release, self.name, writes_to_git=True)
        return ChartProof(Proof(place, edit, not_rendered=not_rendered), [item, *parents], readers)

    async def _in_file(
        self, source: ChartSource, item: Object, running: ImageRef, image: ImageRef
    ) -> ChartProof:
        paths = [expand(each, self.release, chart_name(self.name)).path for each in self.settings.paths]
        if paths and not any(is_under(source.file, each) for each in paths):
            raise NoPlaceError(f"its version is set in {source.file}, which is outside writeTo.git.paths")
        files = await in_worker(Files, await self.checkouts.open(*source.branch))
        place = await in_worker(chart_places.in_file, files, source, running)
        cluster = await self.prover.in_cluster([item])
        deployers = await in_worker(deployers_of, files, source.file, cluster)
        releases = {each.key for each in deployers if each.is_live and each.key.kind in RELEASE_KINDS}
        others = [str(each) for each in deployers if not (each.is_live and each.key in releases)]
        if source.at[0] == "dependencies":
            unused = await in_worker(unused_values_files, files, posixpath.dirname(source.file), cluster)
            others += [f"whatever deploys {each}" for each in unused]
        _refuse(place, others)
        readers = await self.readers.among(
            sorted(releases - {self.release.key}),
            self.name,
            lambda other: (other.file, other.at) == (source.file, source.at),
            writes_to_git=True,
        )
        return ChartProof(Proof(place, await in_worker(_edit, place, source, image)), [item], readers)

    async def _check_changes_only(
        self, holder: Object, parents: Sequence[Object], place: Place, edit: Edit
    ) -> str:
        """Renders all that reads the file. Returns why the holder's own parent couldn't be."""
        key, own = key_of(holder, holder["kind"]), [key_of(each, each["kind"]) for each in parents]
        cluster = await self.prover.in_cluster(parents)
        deployers = await in_worker(lambda: deployers_of(Files(place.checkout), place.file, cluster))
        if not any(each.is_live and each.key in own for each in deployers) and len(deployers) == 1:
            # Nothing in the cluster says which deployer is ours, and only one reads the file.
            own = [] if deployers[0].is_live and own else [deployers[0].key]
        others, not_rendered = list[str](), "no chart or overlay is known to read it"
        for each in deployers:
            is_own = each.key in own and (each.is_live or not deployers[1:])
            try:
                changed = await self._changed_by(each, place, edit)
            except RenderError as error:
                others += [] if is_own else [f"{each} (which can't be rendered)"]
                not_rendered = str(error) if is_own else not_rendered
                continue
            if (
                is_own
                and (key.kind, key.name) not in changed
                and not dig(holder, "metadata", "ownerReferences")
            ):
                raise NoPlaceError(f"a render shows that the edit to {place.file} doesn't change {key}")
            not_rendered = "" if is_own else not_rendered
            strangers = [f"{kind} {name}" for kind, name in changed if (kind, name) != (key.kind, key.name)]
            others += strangers if is_own else [str(each)] * bool(changed)
        _refuse(place, others)
        if place.doubt and (not_rendered or dig(holder, "metadata", "ownerReferences")):
            raise NoPlaceError(place.doubt)
        return not_rendered if deployers else ""

    async def _changed_by(self, deployer: Deployer, place: Place, edit: Edit) -> list[tuple[str, str]]:
        differ, file = self.prover.differ, (*place.checkout[:2], place.file)
        builds = [each for each in await differ.builds(deployer, place.checkout) if file in each.reads]
        changes = [await differ.comparer.of_edit(each, place, edit) for each in builds]
        return [(each.key.kind, each.key.name) for one in changes for each in one]

    async def _get(self, key: Key) -> Object:
        item = await self.prover.reader.get((DEPLOYERS | CHART_SOURCES)[key.kind], key.namespace, key.name)
        if item is None:
            raise CheckError(f"{key} has just been deleted")
        return item | {"kind": key.kind}


def _edit(place: Place, source: ChartSource, image: ImageRef) -> Edit:
    values = source.values_for(image)
    new: dict[Role, str] = {"tag": values.get(str(source.at[-1]), ""), "digest": image.digest or ""}
    return plan_version_edit(place, new, chart_places.lock_edit(place, source, values))


def _refuse(place: Place, others: Sequence[str]) -> None:
    if others:
        raise SharedError(
            f"waits because the edit to {place.file} would also change {listed(others)}; "
            "give each its own version, in a file that only it reads"
        )
