"""The stored form of what an update does to a container or a chart. Add to this format, but never rename."""

from updater.ledger.image_diff import ImageDiff
from updater.ledger.stored import Stored
from updater.model.chart_diff import HookTime
from updater.model.image import ImageRef, digest_of, is_same_image
from updater.model.workload import Key, PullIdentity


class ChartImage(Stored):
    """An image that a chart's new version brings."""

    image: str
    """As it is rendered."""
    digest: str
    identity: PullIdentity

    @property
    def pinned(self) -> str:
        return f"{self.image.partition('@')[0]}@{self.digest}"


class ChartChange(Stored):
    """What a chart's new version changes, by its render."""

    lines: tuple[str, ...] = ()
    """For people."""
    images: tuple[ChartImage, ...] = ()
    known_images: tuple[str, ...] = ()
    """Those of the old version, and of the release's workloads before the update."""
    workloads: tuple[Key, ...] = ()
    """Of both versions, and of the release's other charts."""
    changes_crds: bool = False
    changes_stateful: bool = False
    hooks: tuple[HookTime, ...] = ()
    """See `ChartDiff`."""

    def has_image(self, image: str) -> bool:
        return any(
            is_same_image(image, each) for each in (*(one.image for one in self.images), *self.known_images)
        )


class Change(Stored):
    """What an update does to one container, or to one chart."""

    previous: str
    image: str
    verified_by: str
    note: str = ""
    """What the decision had to add, such as a newer tag that it passed over."""
    previous_digest: str = ""
    """What the pods ran, if `previous` is not pinned."""
    previous_version: str = ""
    """What a custom kind's version field held."""
    earlier_fault: str = ""
    """How the container was failing before the update, if it was."""
    could_not_start: bool = False
    """That fault kept it from starting at all, as a missing pull secret or a wrong `command` does."""
    tag_only: bool = False
    """The target has no room for the digest, so the workload will name the tag alone."""
    file: str | None = None
    is_pinned: bool = False
    """A rollback has added the digest to `previous`, because its tag may name another build by now."""
    chart: ChartChange | None = None
    diff: ImageDiff | None = None
    """Until the rollout is done."""

    @property
    def digest(self) -> str:
        return digest_of(self.image)

    @property
    def keeps_tag(self) -> bool:
        """Whether it is a new build of the tag that ran before."""
        return ImageRef.parse(self.previous).effective_tag == ImageRef.parse(self.image).tag

    def is_in_place(self, image: str) -> bool:
        """Compares digests, since an admission webhook may rewrite the rest of the reference."""
        is_ours = digest_of(image) == self.digest or (
            self.tag_only and is_same_image(image, self.image.partition("@")[0])
        )
        # A new tag may name the digest that ran before.
        return is_ours and not is_same_image(image, self.previous)

    def is_as_before(self, image: str) -> bool:
        """A chart may render a digest without its tag."""
        return is_same_image(image, self.previous) or (
            self.is_pinned and digest_of(image) == digest_of(self.previous)
        )
