"""What a policy's workloads have shown of a release, for the wave that comes after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import AwareDatetime, BaseModel

from updater.ledger.ledger import Ledger
from updater.model.image import ImageRef
from updater.model.policy_ids import names_of, namespace_of

State = Literal["passed", "rolling", "failed", "reverted", "blocked", "waiting"]

_WITHIN_A_TEAM: Sequence[State] = ("blocked", "failed", "reverted", "rolling", "passed", "waiting")
_AMONG_TEAMS: Sequence[State] = ("blocked", "passed", "rolling", "failed", "reverted", "waiting")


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
    """A name, and no id."""
    name: str = ""
    problem: str = ""

    def get(self, digest: str) -> WaveResult | None:
        """A team's pass counts, unless the release has a fault in that namespace. Its fault undoes no other's pass."""
        own, by_namespace = self._under(self.policy, digest), dict[str, list[WaveResult]]()
        if own and own.state not in {"passed", "waiting"}:
            return own
        for policy in self._teams(self.ledger.releases.teams_with(digest)):
            by_namespace.setdefault(namespace_of(policy), []).extend(
                filter(None, [self._under(policy, digest)])
            )
        found = [
            min(each, key=lambda one: (_WITHIN_A_TEAM.index(one.state), one.seen))
            for each in by_namespace.values()
        ]
        return min(
            filter(None, [own, *found]),
            key=lambda each: (_AMONG_TEAMS.index(each.state), each.seen),
            default=None,
        )

    def of(self, repository: str) -> Sequence[WaveResult]:
        releases = self.ledger.releases
        policies = [self.policy, *self._teams(releases.teams_on(repository))]
        found = self._results(each.digest for policy in policies for each in releases.of(policy, repository))
        return sorted(found, key=lambda each: each.seen, reverse=True)

    def all(self) -> list[WaveResult]:
        return self._results(
            each.digest for each in self.ledger.releases if self.policy in names_of(each.policy)
        )

    def _results(self, digests: Iterable[str]) -> list[WaveResult]:
        return list(filter(None, map(self.get, dict.fromkeys(digests))))

    def _teams(self, policies: Iterable[str]) -> list[str]:
        return [each for each in policies if self.policy in names_of(each)]

    def _under(self, policy: str, digest: str) -> WaveResult | None:
        ledger = self.ledger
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
