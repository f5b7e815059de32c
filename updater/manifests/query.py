"""The container whose place is looked for, and the check that a value in Git names its image."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

from updater.manifests.edits import Address, Edit, ValueEdit
from updater.manifests.files import Files
from updater.manifests.nodes import ABSENT, Node
from updater.manifests.place import Field, NoPlaceError, OutOfSyncError, Place
from updater.manifests.remote import without_credentials
from updater.model.image import ImageRef, is_same_image, parse_image
from updater.model.workload import FieldPath, Workload

Reach = frozenset[tuple[str, str, str]] | None


def base_of(files: Files, nodes: Iterable[Node]) -> Edit | None:
    """The values that an added one overrides, as far as they are in one file."""
    values = [each for each in nodes if each.file in files]
    with contextlib.suppress(NoPlaceError):
        kept = (each for each in values if each.file == values[0].file)
        edits = tuple(ValueEdit(at=files.address(each), old=each.text, new=each.text) for each in kept)
        return Edit(file=values[0].file, values=edits) if edits else None
    return None


@dataclass(frozen=True, slots=True)
class Query:
    workload: Workload
    container: str
    running: ImageRef
    defaults: Node = ABSENT
    """The values of its chart and subcharts, once Helm has been asked for them."""
    is_in_doubt: bool = False
    """The files may be misread, so it takes a render to tell whether Git has the running version."""

    @staticmethod
    def of(workload: Workload, container: str) -> "Query":
        running = parse_image(workload.image_of(container))
        if running is None:
            raise NoPlaceError(f"{workload.key} has no container {container} with a valid image")
        return Query(workload, container, running)

    @property
    def image_path(self) -> FieldPath:
        """Empty for a container of a pod template."""
        return self.workload.custom.image_path(self.container) if self.workload.custom else ()

    def doubting(self, doubt: str) -> "Query":
        return replace(self, is_in_doubt=True) if doubt else self

    def is_repository(self, repository: str) -> bool:
        return is_same_image(repository, self.running.repository)

    def check(self, text: str, where: str) -> ImageRef:
        """Raises unless `text` is the running image."""
        image, running = parse_image(text), self.running
        if "ENC[" in text:
            raise NoPlaceError(f"{where} is encrypted with SOPS; set the image in a file that is not")
        if image is None and ("{" in text or "$" in text):
            raise NoPlaceError(f"{where} has a template for the image; point writeTo.git.paths at its value")
        if self.is_in_doubt:
            return image if image and self.is_repository(image.repository) else running
        if image is None or not self.is_repository(image.repository):
            named = without_credentials(text) if image else "no valid image"
            raise NoPlaceError(
                f"{where} names {named}, but the workload runs {running}; check writeTo.git.paths"
            )
        # Some charts leave out the tag beside a digest, and an admission webhook may add a digest to a tag.
        if image.digest:
            is_tag_alike = image.tag == running.tag or None in {image.tag, running.tag}
            same = image.digest == running.digest and is_tag_alike
        else:
            same = image.effective_tag == running.effective_tag
        if not same:
            raise OutOfSyncError(f"{where} has {image}, but the workload runs {running}", str(image))
        return image

    def place(
        self, files: Files, file: str, at: Address, fields: list[Field], image: ImageRef, reach: Reach
    ) -> Place:
        """`at` identifies it within the file."""
        return Place(
            checkout=files.checkout,
            file=file,
            id=(*files.checkout[:2], file, at),
            image=image,
            workloads=reach,
            fields=tuple({each.at: each for each in fields}.values()),
            names=frozenset({image.full_repository, self.running.full_repository}),
        )
