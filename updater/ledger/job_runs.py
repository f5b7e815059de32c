"""The stored form of the Jobs that an update runs. This is part of the ledger's format: add, but never rename."""

from typing import Literal

from pydantic import AwareDatetime, Field

from updater.ledger.stored import Stored
from updater.model.image import digest_of, is_same_image
from updater.model.time import format_instant
from updater.model.workload import Key


class JobRun(Stored):
    """One Job of `before`, or of a check. Members of a set that name the same CronJob have equal ones."""

    step: str
    """The entry's name in the config."""
    cron_job: Key
    name: str
    """It is stored before the Job is created, so that after a crash the Job is found, and not created again."""
    state: Literal["waiting", "due", "running", "succeeded", "failed"] = "waiting"
    """A Job that is `due` may exist already."""
    is_check: bool = False
    position: int = 0
    """Among the Jobs of its set, a lower one comes first."""
    timeout: float | None = None
    images: dict[str, str] = Field(default_factory=dict)
    """By repository: the release's images, which replace the CronJob's."""
    digests: tuple[str, ...] = ()
    """Of those, the ones that more than a sidecar runs."""
    env: dict[str, str] = Field(default_factory=dict)
    """Empty once the Job exists."""
    finished: AwareDatetime | None = None
    expires: AwareDatetime | None = None
    """When it no longer counts as a fresh backup."""

    detail: str = ""
    """What was last seen to be wrong, since a Job that fails may lose its pods. After a success, its message."""
    cause: Literal["cluster", "job", "release", "unknown"] = "cluster"
    """What is to blame if it fails."""
    has_crashed: bool = False
    is_overdue: bool = False

    @property
    def is_migration(self) -> bool:
        return bool(self.digests) and not self.is_check

    @property
    def may_have_migrated(self) -> bool:
        return self.is_migration and self.has_started

    @property
    def is_active(self) -> bool:
        return self.state in {"due", "running"}

    @property
    def has_started(self) -> bool:
        return self.state not in {"waiting", "due"}

    @property
    def progress(self) -> str:
        return (
            f"{self} can't run: {self.detail}"
            if self.detail and self.cause == "cluster"
            else f"{self} is running"
        )

    @property
    def as_backup(self) -> str:
        """With its message, which outlasts the Job."""
        at = f" at {format_instant(self.finished)}" if self.finished else ""
        return f"{self}{at}" + f" ({self.detail})" * bool(self.detail)

    def __str__(self) -> str:
        return f"Job {self.name} of {'check' if self.is_check else 'step'} {self.step}"


class Migration(Stored):
    """A `useRelease` Job that has succeeded. It never runs again on these digests."""

    cron_job: Key
    digests: tuple[str, ...]


class AwaitedImage(Stored):
    """What a container must get once its set's migration has run."""

    key: Key
    container: str
    previous: str
    digest: str
    needs_window: bool = False
    """A person has taken the release back since."""

    def is_missing_from(self, image: str) -> bool:
        """Whether the container still has its old image. A rollback may have pinned that."""
        is_pinned_since = (
            is_same_image(image.partition("@")[0], self.previous) and digest_of(image) != self.digest
        )
        return is_same_image(image, self.previous) or is_pinned_since
