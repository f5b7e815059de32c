"""The workloads' entries. Each is kept as it is stored, and decoded for the length of a reconcile."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from updater.ledger.entries import MAX_HISTORY, Entry
from updater.ledger.keys import (
    DELETED,
    SET,
    SHARDS,
    entry_name,
    namespace_in,
    number_of,
    recount,
    shard_number,
)
from updater.ledger.migration import refuse_unmigrated, upgrade
from updater.ledger.sets import UpdateSets
from updater.ledger.shard import MAX_SHARD_BYTES, Shard
from updater.model.image import digest_of
from updater.model.interning import interned
from updater.model.workload import Key

KEPT_WHEN_DELETED = timedelta(days=30)

_MAX_DELETED_PER_SHARD = 10
# A small fleet's ledger stays readable with kubectl. A large one's takes a third of the room and the memory.
_PLAIN_BYTES = 16_000

Mark = tuple[str, str, str]
"""A policy, a digest, and `queued` or the state of a soak: what other reconciles need to know of an entry."""


class Workloads:
    def __init__(self, instance: str) -> None:
        self.shards = [
            Shard(f"{instance}-workloads-{n}", instance, self._read, upgrade, _PLAIN_BYTES)
            for n in range(SHARDS)
        ]
        self.stored_policies: set[str] = set()
        """Every policy that an entry or a set named when it was read from the cluster."""
        self.changed_namespaces: set[str] = set()
        """For a reader that copies entries. It takes out those that it has dealt with."""
        self.sets = UpdateSets(self.shards, self.changed_namespaces, self.stored_policies)
        self._marks: dict[str, tuple[Mark, ...]] = {}
        self._mark_counts: Counter[Mark] = Counter()
        self._deleted_at: dict[str, datetime] = {}

    def __contains__(self, key: Key) -> bool:
        return entry_name(key) in self.shard_of(key).values or bool(self.sets.names_of(key))

    def __iter__(self) -> Iterator[Entry]:
        for shard in self.shards:
            yield from _decoded(shard, _entries_in(shard))

    def shard_of(self, key: Key) -> Shard:
        return self.shards[shard_number(key)]

    def find(self, key: Key, prefix: str = "") -> Entry | None:
        text = self.shard_of(key).values.get(prefix + entry_name(key))
        return Entry.model_validate_json(text) if text else None

    def put(self, entry: Entry) -> None:
        shard, name = self.shard_of(entry.key), entry_name(entry.key)
        name = DELETED + name if entry.deleted_at else name
        if (
            shard.is_crowded
            and entry.has_diffs
            and not ((stored := self.find(entry.key)) and stored.has_diffs)
        ):
            entry = entry.without_diffs()
        if shard.put(name, entry.encode()):
            self._index(name, entry)
            self.make_room(shard)

    def forget(self, key: Key) -> None:
        self._remove(self.shard_of(key), entry_name(key))

    def keep_history(self, entry: Entry, now: datetime) -> None:
        """Copies the history of a workload that is gone. It joins that of an earlier workload of the same name."""
        earlier = self.find_deleted(entry.key)
        known = earlier.history if earlier else ()
        if not (new := [each for each in entry.history if each not in known]):
            return
        kept = Entry(key=entry.key, uid=entry.uid, deleted_at=now, is_history_cut=entry.is_history_cut)
        self.put(kept.with_latest((*known, *new)))
        shard = self.shard_of(entry.key)
        for name in self._deleted_in(shard)[:-_MAX_DELETED_PER_SHARD]:
            self._remove(shard, name)

    def find_deleted(self, key: Key) -> Entry | None:
        return self.find(key, DELETED)

    def deleted(self) -> Iterator[Entry]:
        for shard in self.shards:
            yield from _decoded(shard, self._deleted_in(shard))

    def expire_deleted(self, now: datetime) -> None:
        for name in [name for name, at in self._deleted_at.items() if now - at > KEPT_WHEN_DELETED]:
            self._remove(self.shards[number_of(name.removeprefix(DELETED))], name)

    def has_mark(self, mark: Mark, key: Key | None = None) -> bool:
        """On this workload, or on any."""
        return mark in (self._mark_counts if key is None else self._marks.get(entry_name(key), ()))

    def is_rolling_out(self, policy: str, digest: str, key: Key | None = None) -> bool:
        """Whether this workload, or any, is rolling it out or is queued for a slot to do so."""
        return self.sets.is_rolling_out(policy, digest, key) or self.has_mark((policy, digest, "queued"), key)

    def in_namespaces(self, namespaces: Collection[str]) -> Iterator[Entry]:
        """With those of deleted workloads."""
        for shard in self.shards:
            names = [name for name in shard.values if namespace_in(name) in namespaces]
            yield from _decoded(shard, (name for name in names if not name.startswith(SET)))

    def keys_except(self, known: Collection[str]) -> set[Key]:
        """The workloads that the ledger knows, and whose `entry_name` is not `known`."""
        entries = (each for shard in self.shards for each in _decoded(shard, _entries_in(shard, known)))
        return {each.key for each in entries} | self.sets.keys_except(known)

    def make_room(self, shard: Shard) -> None:
        """No decision depends on a history or a diff, and the audit log has the same records."""
        if shard.size <= MAX_SHARD_BYTES:
            return
        for name in self._deleted_in(shard):
            self._remove(shard, name)
        for limit in (MAX_HISTORY, MAX_HISTORY // 2, 2, 0):
            # With some room to spare, or the next record would start this again.
            if shard.size <= MAX_SHARD_BYTES * 0.9:
                return
            for name in _entries_in(shard):
                entry = Entry.model_validate_json(shard.values[name])
                shard.put(name, entry.without_diffs().with_latest(entry.history, limit).encode())

    def _deleted_in(self, shard: Shard) -> list[str]:
        """The oldest first."""
        names = (name for name in shard.values if name in self._deleted_at)
        return sorted(names, key=self._deleted_at.__getitem__)

    def _remove(self, shard: Shard, name: str) -> None:
        if shard.put(name, None):
            self._index(name, None)

    def _read(self, name: str, text: str | None) -> None:
        if name.startswith(SET):
            self.sets.read(name, text)
            return
        entry = None if text is None else refuse_unmigrated(Entry.model_validate_json(text))
        self.stored_policies.update(each.policy for each in (entry.offered.values() if entry else ()))
        self._index(name, entry)

    def _index(self, name: str, entry: Entry | None) -> None:
        self.changed_namespaces.add(namespace_in(name))
        if entry and entry.deleted_at:
            self._deleted_at[name] = entry.deleted_at
        else:
            self._deleted_at.pop(name, None)
        old, new = self._marks.pop(name, ()), _marks_of(entry) if entry else ()
        if new:
            self._marks[name] = interned(new)
        recount(self._mark_counts, old, new)


def _entries_in(shard: Shard, known: Collection[str] = ()) -> list[str]:
    return [name for name in shard.values if not name.startswith((SET, DELETED)) and name not in known]


def _decoded(shard: Shard, names: Iterable[str]) -> Iterator[Entry]:
    return (Entry.model_validate_json(shard.values[name]) for name in names)


def _marks_of(entry: Entry) -> tuple[Mark, ...]:
    soaks = [each.soak for each in entry.running.values() if each.soak and each.soak.state != "passed"]
    queued = [each for each in entry.offered.values() if each.hold == "concurrency"]
    return (
        *((each.policy, each.digest, each.state) for each in soaks),
        *((each.policy, digest_of(each.image or ""), "queued") for each in queued),
    )
