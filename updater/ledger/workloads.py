"""The workloads' entries. They are kept as text, which takes a tenth of the memory of their objects."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping

from updater.ledger.entries import Entry
from updater.ledger.shard import LARGEST_SHARD, Shard
from updater.model.image import digest_of
from updater.model.workload import Key

_SHARDS = 64
_LONGEST_NAME = 200


def entry_name(key: Key) -> str:
    name = "_".join(key)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}_{hashlib.sha256(name.encode()).hexdigest()[:24]}"


def shard_number(key: Key) -> int:
    return zlib.crc32(entry_name(key).encode()) % _SHARDS


class Workloads:
    def __init__(self, instance: str) -> None:
        self.shards = [Shard(f"{instance}-workloads-{n}", instance, self._read) for n in range(_SHARDS)]
        self._queued: dict[str, list[tuple[str, str]]] = {}
        self._followed: dict[str, str] = {}
        self._in_flight: dict[str, dict[str, tuple[str, ...]]] = {}

    def __contains__(self, key: Key) -> bool:
        return entry_name(key) in self.shard_of(key).values

    def __iter__(self) -> Iterator[Entry]:
        for shard in self.shards:
            yield from map(Entry.model_validate_json, list(shard.values.values()))

    def shard_of(self, key: Key) -> Shard:
        return self.shards[shard_number(key)]

    def get(self, key: Key, uid: str) -> Entry:
        """A copy. A workload that was made anew under the same name starts clean."""
        text = self.shard_of(key).values.get(entry_name(key))
        entry = Entry.model_validate_json(text) if text else None
        return entry if entry and entry.uid == uid else Entry(key=key, uid=uid)

    def put(self, entry: Entry) -> None:
        name, shard, text = entry_name(entry.key), self.shard_of(entry.key), entry.encode()
        if shard.values.get(name) == text:
            return
        shard.put(name, text)
        self._index(name, entry)
        if shard.size > LARGEST_SHARD:
            _drop_histories(shard)

    def forget(self, key: Key) -> None:
        self.shard_of(key).put(entry_name(key), None)
        self._index(entry_name(key), None)

    def is_followed(self, key: Key) -> bool:
        return entry_name(key) in self._followed

    def in_flight(self, policy: str) -> Mapping[str, tuple[str, ...]]:
        """The digests of each rollout that takes one of the policy's places."""
        return self._in_flight.get(policy, {})

    def is_under_way(self, policy: str, digest: str) -> bool:
        """Whether one of the policy's workloads is rolling it out, or waits for a place to."""
        in_flight = any(digest in digests for digests in self.in_flight(policy).values())
        return in_flight or any((policy, digest) in waits for waits in self._queued.values())

    def others(self, known: set[str]) -> list[Key]:
        """The keys of the entries whose `entry_name` is not `known`."""
        texts = (text for shard in self.shards for name, text in shard.values.items() if name not in known)
        return [Entry.model_validate_json(text).key for text in texts]

    def _read(self, name: str, text: str | None) -> None:
        self._index(name, None if text is None else Entry.model_validate_json(text))

    def _index(self, name: str, entry: Entry | None) -> None:
        self._queued.pop(name, None)
        decisions = entry.decisions.values() if entry else ()
        if waits := [
            (each.policy, digest_of(each.image or "")) for each in decisions if each.hold == "concurrency"
        ]:
            self._queued[name] = waits
        if (policy := self._followed.pop(name, None)) is not None:
            self._in_flight.get(policy, {}).pop(name, None)
        if entry and (rollout := entry.rollout):
            self._followed[name] = rollout.policy
            if not rollout.on_delete:
                self._in_flight.setdefault(rollout.policy, {})[name] = tuple(rollout.digests)


def _drop_histories(shard: Shard) -> None:
    """They are the one part that no decision needs, and the audit log has them too."""
    for name, text in list(shard.values.items()):
        entry = Entry.model_validate_json(text)
        entry.history = ()
        shard.put(name, entry.encode())
