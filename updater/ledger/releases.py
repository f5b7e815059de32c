"""What each policy has learnt of each digest: when it was first seen, and how its rollouts went."""

import hashlib
import zlib
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from updater.ledger.entries import Release
from updater.ledger.shard import Shard
from updater.model.image import ImageRef

_SHARDS = 8
_MOST_PER_REPOSITORY = 200
_KEPT_WHEN_UNUSED = timedelta(days=30)


def _name(policy: str, digest: str) -> str:
    return hashlib.sha256(f"{policy} {digest}".encode()).hexdigest()[:24]


class Releases:
    def __init__(self, instance: str) -> None:
        self.shards = [Shard(f"{instance}-releases-{n}", instance, self._index) for n in range(_SHARDS)]
        self._by_name: dict[str, Release] = {}
        self._by_policy: dict[str, dict[str, Release]] = {}

    def get(self, policy: str, digest: str | None) -> Release | None:
        return self._by_policy.get(policy, {}).get(digest or "")

    def of(self, policy: str, repository: str) -> list[Release]:
        """The latest first."""
        found = [each for each in self._by_policy.get(policy, {}).values() if each.repository == repository]
        return sorted(found, key=lambda each: each.seen, reverse=True)

    def note(self, policy: str, image: ImageRef, now: datetime, **learnt: object) -> Release:
        """Starts the digest's record if there is none, and adds what was `learnt`."""
        known = self.get(policy, image.digest)
        if known and not learnt:
            return known
        release = known or Release(
            policy=policy,
            repository=image.full_repository,
            tag=image.tag or "",
            digest=image.digest or "",
            seen=now,
        )
        release = release.model_copy(update=learnt)
        self._put(_name(policy, release.digest), release.encode())
        self._forget(self.of(policy, release.repository)[_MOST_PER_REPOSITORY:])
        return release

    def prune(self, repositories_in_use: Collection[str], now: datetime) -> None:
        unused = [each for each in self._by_name.values() if each.repository not in repositories_in_use]
        self._forget(each for each in unused if now - each.seen > _KEPT_WHEN_UNUSED)

    def _forget(self, releases: Iterable[Release]) -> None:
        for each in releases:
            self._put(_name(each.policy, each.digest), None)

    def _put(self, name: str, text: str | None) -> None:
        self.shards[zlib.crc32(name.encode()) % _SHARDS].put(name, text)
        self._index(name, text)

    def _index(self, name: str, text: str | None) -> None:
        release = None if text is None else Release.model_validate_json(text)
        if old := self._by_name.pop(name, None):
            self._by_policy[old.policy].pop(old.digest, None)
        if release:
            self._by_name[name] = self._by_policy.setdefault(release.policy, {})[release.digest] = release
