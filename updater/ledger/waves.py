"""What a policy's workloads have shown of a release, for the wave that comes after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import AwareDatetime, BaseModel

from updater.ledger.ledger import Ledger
from updater.model.image import ImageRef

State = Literal["passed", "rolling", "failed", "reverted", "blocked", "waiting"]


class WaveResult(BaseModel, frozen=True):
    """One entry of `GET /releases/POLICY`."""

    repository: str
    tag: str
    digest: str
    seen: AwareDatetime
    state: State


class Wave(Protocol):
    name: str
    """Such as `policy staging`."""
    problem: str
    """Why there is no answer."""

    def get(self, digest: str) -> WaveResult | None: ...

    def of(self, repository: str) -> Sequence[WaveResult]:
        """The latest first."""


@dataclass(slots=True)
class LocalWave:
    ledger: Ledger
    policy: str
    name: str = ""
    problem: str = ""

    def get(self, digest: str) -> WaveResult | None:
        ledger, policy = self.ledger, self.policy
        if (release := ledger.releases.get(policy, digest)) is None:
            return None
        state: State = "passed" if release.passed else "waiting"
        if ledger.controls.block_of(ImageRef(release.repository, release.tag or None, digest)):
            state = "blocked"
        elif release.failed or release.crashed_at or ledger.workloads.has_mark((policy, digest, "failed")):
            state = "failed"
        elif release.taken_back or release.withdrawn_at:
            state = "reverted"
        elif ledger.workloads.is_rolling_out(policy, digest) or ledger.workloads.has_mark(
            (policy, digest, "rolling")
        ):
            state = "rolling"
        return WaveResult(
            repository=release.repository, tag=release.tag, digest=digest, seen=release.seen, state=state
        )

    def of(self, repository: str) -> Sequence[WaveResult]:
        return list(
            filter(None, (self.get(each.digest) for each in self.ledger.releases.of(self.policy, repository)))
        )

    def all(self) -> list[WaveResult]:
        return list(
            filter(
                None, (self.get(each.digest) for each in self.ledger.releases if each.policy == self.policy)
            )
        )
