"""Judges an edit by its effects: exactly the intended containers must change, to exactly the intended image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from updater.manifests.deployers import VALUES_FILE, Deployer
from updater.manifests.differ import DeployerDiff
from updater.manifests.edits import Edit
from updater.manifests.folders import may_be_namespace
from updater.manifests.manifest import split_image
from updater.manifests.place import NoPlaceError, Place
from updater.manifests.query import Query
from updater.manifests.render.diff import ObjectDiff
from updater.model.image import ImageRef, is_same_image, parse_image
from updater.model.text import excerpt
from updater.model.workload import Key

# They run once, as a hook or a test of the release.
_RUN_ONCE = frozenset({"Job", "Pod", "Workflow.argoproj.io"})


class NoEffectError(NoPlaceError):
    """The edit doesn't reach the container, however its digest is spelled."""


class OtherContainer(NamedTuple):
    """Another container in our cluster that the edit changes."""

    key: Key
    container: str
    deployer: str = ""
    """Empty if it is the workload's own."""


@dataclass(frozen=True, slots=True)
class Proof:
    place: Place
    edit: Edit
    containers: Sequence[OtherContainer] | None = None
    """None if no render shows them by their names."""
    others: Sequence[str] = ()
    """What else the edit changes, or may change, that can't take the release together with the workload."""
    not_rendered: str = ""
    names_namespace: bool = False
    """No workload of another namespace could be deployed from the same value."""
    has_early_hook: bool = False
    """A hook that runs before the workload changes, or beside that, gets the new image too."""


@dataclass(frozen=True, slots=True)
class Judge:
    query: Query
    image: ImageRef
    owners: Sequence[Key]
    """What deploys the workload, then what deploys that. Empty if the cluster doesn't say."""
    marked_owner: str
    """The name in the workload's marks, which may be that of an object in another cluster."""
    is_here: Callable[[Deployer], bool]

    def proof(
        self, place: Place, edit: Edit, deployers: Sequence[Deployer], effects: Sequence[DeployerDiff]
    ) -> Proof:
        """`deployers` read the file. Raises NoPlaceError."""
        is_by_owner = any(map(self.is_owner, deployers))
        possible = [each for each in effects if self._may_be_own(each, is_by_owner=is_by_owner)]
        own = max(
            possible,
            key=lambda each: (self.is_owner(each.deployer), each.deployer.key.name == self.marked_owner),
            default=None,
        )
        no_reader = "" if deployers else "no chart or overlay is known to read it"
        if own is None and effects and not is_by_owner and not place.doubt:
            # Something unknown deploys the workload from a file that others read too.
            return Proof(place, edit, None, [str(each.deployer) for each in effects])
        if own and own.broken:
            raise NoPlaceError(f"with the edit to {place.file}, {own.broken}")
        not_rendered = own.not_rendered if own else no_reader
        if place.doubt and (not_rendered or (place.needs_owner and not is_by_owner)):
            raise NoEffectError(
                place.doubt + f" (a render could tell, but {not_rendered})" * bool(not_rendered)
            )
        containers, others = list[OtherContainer](), list[str]()
        for each in effects:
            if each is not own:
                self._add_other(each, place, containers, others)
        if not_rendered:
            return Proof(place, edit, None, [*others, *(each.deployer for each in containers)], not_rendered)
        found = own and self._own_change(own)
        if own is None or found is None:
            where = f"container {self.query.container} of {self.query.workload.key}"
            advice = (
                place.doubt
                or "make the chart use that value, or name the one that it uses as FILE#KEY in paths"
            )
            raise NoEffectError(
                f"a render shows that the edit to {place.file} doesn't change {where}; {advice}"
            )
        self._check_own(own, found, place, containers, others)
        is_named = found.key.name == self.query.workload.name
        has_early_hook = any(each.is_early_hook and self._has_image(each, place) for each in own.changes)
        if not is_named:
            others += [each.deployer for each in containers if each.deployer]
        names_namespace = (
            bool(found.key.namespace or own.deployer.namespace) and own.deployer.key.kind != VALUES_FILE
        )
        return Proof(
            place,
            edit,
            containers if is_named else None,
            others,
            "",
            is_by_owner or names_namespace,
            has_early_hook,
        )

    def is_owner(self, deployer: Deployer) -> bool:
        return deployer.is_live and deployer.key in self.owners

    def _may_be_own(self, effect: DeployerDiff, *, is_by_owner: bool) -> bool:
        """`is_by_owner` if the cluster says which deployer is the workload's, and that one reads the file."""
        deployer, is_unknown = effect.deployer, bool(effect.not_rendered or effect.broken)
        if not is_unknown and self._own_change(effect) is None:
            return False
        if is_by_owner or (deployer.is_live and self.owners):
            return self.is_owner(deployer)
        is_elsewhere = deployer.is_live and not self.is_here(deployer)
        return not is_elsewhere and (
            not is_unknown or may_be_namespace(deployer.namespace, self.query.workload.namespace)
        )

    def _own_change(self, effect: DeployerDiff) -> ObjectDiff | None:
        workload, container = self.query.workload, self.query.container
        alike = [
            each
            for each in effect.changes
            if each.key.kind == workload.kind and container in each.images
            if may_be_namespace(each.key.namespace or effect.deployer.namespace, workload.namespace)
        ]
        named = [each for each in alike if each.key.name == workload.name]
        # For a chart that something unknown deploys, the release's name is only a guess.
        is_guessed = effect.deployer.key.kind == VALUES_FILE and len(alike) == 1
        return next(iter(named or (alike if is_guessed else ())), None)

    def _check_own(
        self,
        own: DeployerDiff,
        found: ObjectDiff,
        place: Place,
        containers: list[OtherContainer],
        others: list[str],
    ) -> None:
        old, new = found.images[self.query.container]
        self.query.check(old or str(self.query.running), f"the render of {own.deployer}")
        if not self._is_intended(old, new, place):
            advice = place.doubt or "check how the chart uses its values"
            raise NoPlaceError(
                f"with the edit to {place.file}, the image renders as {excerpt(new)}; {advice}"
            )
        if found.version and found.version.removeprefix("v") != (self.image.tag or "").removeprefix("v"):
            raise NoPlaceError(
                f"with the edit to {place.file}, the version field of {found.key.kind} {found.key.name} renders as "
                f"{excerpt(found.version)}; make it follow the image's tag"
            )
        self._check_others(own, old, place, containers, others)

    def _check_others(
        self, own: DeployerDiff, old: str, place: Place, containers: list[OtherContainer], others: list[str]
    ) -> None:
        """The rest of what the workload's own deployer changes. `old` is the workload's image before."""
        for change in own.changes:
            if change.problem:
                raise NoPlaceError(f"the edit to {place.file} would {change.problem}")
            for name, images in change.images.items() if change.key.kind not in _RUN_ONCE else ():
                key = self._key(change, own.deployer)
                if (
                    not self._is_intended(*images, place)
                    or split_image(images[0])[1:] != split_image(old)[1:]
                ):
                    raise NoPlaceError(
                        f"the edit to {place.file} would also change container {name} of {key.kind} {key.name}, "
                        f"which has {excerpt(images[0])}; give each image a value of its own"
                    )
                if change.is_workload:
                    containers.append(OtherContainer(key, name))
                else:
                    others.append(str(key))
            for name, images in change.images.items() if change.key.kind in _RUN_ONCE else ():
                if images[0] and not self._is_intended(*images, place):
                    raise NoPlaceError(
                        f"the edit to {place.file} would give container {name} of {change.key.kind} "
                        f"{change.key.name} the image {excerpt(images[1])}; give each image a value of its own"
                    )

    def _add_other(
        self, effect: DeployerDiff, place: Place, containers: list[OtherContainer], others: list[str]
    ) -> None:
        deployer, name = effect.deployer, str(effect.deployer)
        changed = [
            (
                OtherContainer(self._key(each, deployer), container, name),
                each.is_workload and self._is_intended(*images, place),
            )
            for each in effect.changes
            if each.key.kind not in _RUN_ONCE
            for container, images in each.images.items()
        ]
        may_join = all(may for _, may in changed)
        may_join &= not any(each.problem for each in effect.changes)
        if changed and may_join and deployer.is_live and self.is_here(deployer):
            containers += [each for each, _ in changed]
        else:
            others.append(name + " (which can't be rendered)" * bool(effect.not_rendered))

    def _key(self, change: ObjectDiff, deployer: Deployer) -> Key:
        namespace = change.key.namespace or deployer.namespace
        return change.key._replace(
            namespace=namespace if namespace and "${" not in namespace else self.query.workload.namespace
        )

    def _has_image(self, change: ObjectDiff, place: Place) -> bool:
        return any(self._is_intended(*each, place) for each in change.images.values())

    def _is_intended(self, old: str, new: str, place: Place) -> bool:
        """Some charts leave out the tag beside a digest."""
        rendered, wanted = parse_image(new), self.image
        if rendered is None or not is_same_image(rendered.repository, wanted.repository):
            return False
        if old and wanted.full_repository in place.names and split_image(old)[0] != rendered.repository:
            return False
        if place.pins_digest:
            return rendered.digest == wanted.digest and rendered.tag in {None, wanted.tag}
        return rendered.digest is None and rendered.tag == wanted.tag
