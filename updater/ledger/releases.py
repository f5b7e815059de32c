"""What each policy knows of each digest: when it was first seen, and how its rollouts went."""

import hashlib
import json
import sys
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any

from pydantic import AfterValidator, AwareDatetime, TypeAdapter
from pydantic.dataclasses import dataclass

from updater.ledger.changes import Change
from updater.ledger.shard import MAX_SHARD_BYTES, Shard
from updater.ledger.team_releases import TeamReleases
from updater.model.image import ImageRef
from updater.model.policy_ids import is_team_policy

_SHARDS = 8
_MAX_PER_REPOSITORY = 200
_MIN_PER_REPOSITORY = 5
_KEPT_WHEN_UNUSED = timedelta(days=30)
# A full ConfigMap stops every write, so room is made well before one can fill.
_HIGH_WATERMARK = _SHARDS * MAX_SHARD_BYTES * 0.65
_LOW_WATERMARK = _HIGH_WATERMARK * 0.95


@dataclass(frozen=True, slots=True, kw_only=True)
class Release:
    """What one policy knows of one digest. It has slots, since thousands stay in memory."""

    policy: Annotated[str, AfterValidator(sys.intern)]
    repository: Annotated[str, AfterValidator(sys.intern)]
    tag: str
    digest: str
    seen: AwareDatetime
    passed: AwareDatetime | None = None
    failed: str = ""
    """The workload on which it failed."""
    failed_at: AwareDatetime | None = None
    crashed_at: AwareDatetime | None = None
    """When it last began to crash on a workload to which someone else had deployed it."""
    taken_back: bool = False
    withdrawn_at: AwareDatetime | None = None
    """When whoever deployed it last went back to an earlier release."""
    replaced: str = ""
    """The digest that the tag named before, on the workload where this one failed."""

    @property
    def is_bad(self) -> bool:
        return bool(self.failed) or self.taken_back

    @property
    def has_fault(self) -> bool:
        """Whether anything keeps a later wave from it."""
        return self.is_bad or bool(self.crashed_at or self.withdrawn_at)

    def encode(self, stored: str | None = None) -> str:
        """`stored` is the text that this replaces. Its unknown fields are carried over."""
        unknown = {key: each for key, each in json.loads(stored or "{}").items() if key not in self.__slots__}
        known = _RELEASE.dump_python(self, mode="json", exclude_defaults=True)
        return json.dumps(known | unknown, separators=(",", ":"))

    @staticmethod
    def decode(text: str) -> "Release":
        return _RELEASE.validate_json(text)


_RELEASE = TypeAdapter(Release)


@lru_cache(maxsize=1024)
def _name(policy: str, digest: str) -> str:
    return hashlib.sha256(f"{policy} {digest}".encode()).hexdigest()[:24]


def _next_to_prune(releases: list[Release], wanted: Collection[str]) -> Release | None:
    """The release in the older half whose neighbours are closest in age. `releases` has the latest first.

    Old releases get sparser but never vanish, so some always reach `minAge`. Dropping the oldest would not do that.
    """
    ages = [releases[0].seen - each.seen + timedelta(seconds=1) for each in releases]
    indexes = [at for at in range(len(releases) // 2, len(releases) - 1) if releases[at].digest not in wanted]
    return releases[min(indexes, key=lambda at: ages[at + 1] / ages[at - 1])] if indexes else None


class Releases:
    """A record without a tag can't be ordered among a tag's digests, so it is never offered as an update."""

    def __init__(self, instance: str) -> None:
        self.shards = [Shard(f"{instance}-releases-{n}", instance, self._index) for n in range(_SHARDS)]
        self._by_name: dict[str, Release] = {}
        self._by_repository: dict[tuple[str, str], dict[str, Release]] = {}
        self.teams = TeamReleases()
        self._considered: set[str] = set()
        self.policies_ignoring_age: Collection[str] = ()

    def __len__(self) -> int:
        return len(self._by_name)

    def must_be_saved_before_write(self, policy: str, digest: str) -> bool:
        """False for a first-seen time that no decision reads. It can wait for the next periodic save."""
        release = self.get(policy, digest)
        has_verdict = release and (release.is_bad or release.passed or release.crashed_at)
        return bool(has_verdict) or policy not in self.policies_ignoring_age

    def locate(self, policy: str, digest: str) -> tuple[Shard, str]:
        """The ConfigMap and the key of a release."""
        name = _name(policy, digest)
        return self._shard_of(name), name

    def get(self, policy: str, digest: str | None) -> Release | None:
        return self._by_name.get(_name(policy, digest or ""))

    def of(self, policy: str, repository: str) -> list[Release]:
        """The latest first."""
        found = self._by_repository.get((policy, repository), {}).values()
        return sorted(found, key=lambda each: each.seen, reverse=True)

    def has_faults(self, policy: str) -> bool:
        groups = (group for (name, _), group in self._by_repository.items() if name == policy)
        return any(each.has_fault for group in groups for each in group.values())

    def forget_policies(self, policies: Collection[str], keep_faults_of: Collection[str]) -> None:
        theirs = (each for each in self if each.policy in policies)
        self._forget([each for each in theirs if not (each.has_fault and each.policy in keep_faults_of)])

    def __iter__(self) -> Iterator[Release]:
        return iter(self._by_name.values())

    def note(self, policy: str, image: ImageRef, now: datetime, **verdict: Any) -> Release:
        """Creates the digest's record if there is none, and sets the fields in `verdict`."""
        self._considered.add(image.digest or "")
        known = self.get(policy, image.digest)
        if known and not verdict:
            return known
        release = known or Release(
            policy=policy,
            repository=image.full_repository,
            # A verdict may come long after the digest was pruned, and must not make it the tag's newest.
            tag="" if verdict else image.tag or "",
            digest=image.digest or "",
            seen=now,
        )
        release, name = replace(release, **verdict), _name(policy, release.digest)
        self._put(name, release.encode(self._shard_of(name).values.get(name)))
        return release

    def digest_before(self, policy: str, change: Change) -> str:
        """What the change's previous image stood for, if that isn't pinned. Empty if no pod showed it."""
        # A workload without pods can't say which build of a moving tag it had. The one that failed can.
        release = self.get(policy, change.digest) if change.keeps_tag else None
        return change.previous_digest or (release.replaced if release else "")

    def note_pass(
        self, policy: str, image: ImageRef, now: datetime, healthy_since: datetime, former: Iterable[str] = ()
    ) -> None:
        """A pass disproves only a crash or a withdrawal that came before it began, also under `former` policies."""
        if (known := self.get(policy, image.digest)) is None or not known.passed:
            self.note(policy, image, now, passed=now)
        for each in filter(None, (self.get(name, image.digest) for name in (policy, *former))):
            if each.crashed_at and each.crashed_at < healthy_since:
                self.note(each.policy, image, now, crashed_at=None)
            if each.withdrawn_at and each.withdrawn_at < healthy_since:
                self.note(each.policy, image, now, withdrawn_at=None)

    def expire(self, repositories_in_use: Collection[str], now: datetime) -> None:
        unused = [each for each in self._by_name.values() if each.repository not in repositories_in_use]
        self._forget(each for each in unused if now - each.seen > _KEPT_WHEN_UNUSED)

    def prune(self, running: Iterable[str]) -> None:
        """Keeps the digests that are `running`, and those that a decision has considered since the last call."""
        wanted, self._considered = self._considered.union(running), set()
        limit = _MIN_PER_REPOSITORY if self._size > _HIGH_WATERMARK else _MAX_PER_REPOSITORY
        busy = [self.of(*key) for key, group in self._by_repository.items() if len(group) > limit]
        for releases in busy:
            self._forget([each for each in releases if each.is_bad][_MAX_PER_REPOSITORY:])
            releases[:] = [each for each in releases if not each.is_bad]
        # The repositories with the most releases lose theirs first.
        for most in range(_MAX_PER_REPOSITORY, limit - 1, -1):
            for good in busy:
                while len(good) > most and (extra := _next_to_prune(good, wanted)):
                    good.remove(extra)
                    self._forget([extra])
            if self._size <= _LOW_WATERMARK:
                return

    @property
    def _size(self) -> int:
        return sum(each.size for each in self.shards)

    def _forget(self, releases: Iterable[Release]) -> None:
        for each in releases:
            self._put(_name(each.policy, each.digest), None)

    def _shard_of(self, name: str) -> Shard:
        return self.shards[zlib.crc32(name.encode()) % _SHARDS]

    def _put(self, name: str, text: str | None) -> None:
        if self._shard_of(name).put(name, text):
            self._index(name, text)

    def _index(self, name: str, text: str | None) -> None:
        release = None if text is None else Release.decode(text)
        if old := self._by_name.pop(name, None):
            group = self._by_repository[old.policy, old.repository]
            del group[name]
            if not group:
                del self._by_repository[old.policy, old.repository]
            if is_team_policy(old.policy):
                self.teams.remove(old.policy, old.repository, old.digest)
        if release:
            self._by_name[name] = release
            self._by_repository.setdefault((release.policy, release.repository), {})[name] = release
            if is_team_policy(release.policy):
                self.teams.add(release.policy, release.repository, release.digest, release.seen)
