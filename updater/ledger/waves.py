"""What a policy's workloads have shown of a release, for the wave that comes after it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import AwareDatetime, BaseModel

from updater.ledger.ledger import Ledger
from updater.model.image import ImageRef
from updater.model.policy_ids import names_of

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
        own, teams = self._under(self.policy, digest), self.ledger.releases.teams
        if (own and own.state != "waiting") or not (namespaces := teams.knowing(digest)):
            return own
        found = [own] if own else []
        for result in filter(None, (self.in_namespace(each, digest) for each in namespaces)):
            found.append(result)
            if result.state in {"passed", "blocked"}:
                break
        best = min(found, key=lambda each: _AMONG_TEAMS.index(each.state), default=None)
        # One time for all teams, or a team that came late would make an old build look new.
        seen = min(filter(None, [own.seen if own else None, teams.first_seen(digest)]))
        return best.model_copy(update={"seen": seen}) if best else None

    def in_namespace(self, namespace: str, digest: str) -> WaveResult | None:
        """By the UpdatePolicies there alone."""
        policies = self.ledger.releases.teams.knowing(digest).get(namespace, ())
        results = (self._under(each, digest) for each in policies if self.policy in names_of(each))
        return min(filter(None, results), key=lambda each: _WITHIN_A_TEAM.index(each.state), default=None)

    def of(self, repository: str) -> Sequence[WaveResult]:
        releases = self.ledger.releases
        own = (each.digest for each in releases.of(self.policy, repository))
        found = self._results([*own, *releases.teams.digests_in(repository)])
        return sorted(found, key=lambda each: each.seen, reverse=True)

    def all(self) -> list[WaveResult]:
        return self._results(
            each.digest for each in self.ledger.releases if self.policy in names_of(each.policy)
        )

    def _results(self, digests: Iterable[str]) -> list[WaveResult]:
        return list(filter(None, map(self.get, dict.fromkeys(digests))))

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
