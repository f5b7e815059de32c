"""One ConfigMap of the ledger: a map of strings, whose changes are saved many to a write."""

import asyncio
import math
from collections.abc import Callable
from http import HTTPStatus
from time import monotonic

from updater.kube.api import STRATEGIC, Api, ApiError, ConflictError
from updater.kube.resources import CONFIG_MAPS, Object
from updater.ledger.values import Encoded, Values, compress, decode, new_fields, patched_fields, read_fields
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.model.workload import PREFIX

FORMAT = 3
LEDGER_LABEL = PREFIX + "ledger"
MAX_SHARD_BYTES = 1_040_000
"""The API server takes 1 MiB. Format 2 stopped at 900 kB, which leaves room for what its migration adds."""

_FORMAT_KEY = "format"
# The first is short, since a lone update waits for it too.
_FIRST_WAIT_SECONDS, _WAIT_SECONDS = 0.003, 0.05
_FEW_CHANGES = 16


class LedgerError(CheckError):
    """The ledger can't be read or written, so no update may start."""

    refused = True


class UnreadableError(LedgerError):
    """A ConfigMap holds something that this release doesn't understand."""


def _values_in(item: Object) -> tuple[dict[str, Encoded], int]:
    """With their format."""
    values = read_fields(item)
    found, name = values.pop(_FORMAT_KEY, None), item["metadata"]["name"]
    if not isinstance(found, str):
        raise UnreadableError(f"ConfigMap {name} has no format version")
    if found not in map(str, range(1, FORMAT + 1)):
        raise UnreadableError(
            f"ConfigMap {name} has format {excerpt(found, 20)}; this release reads up to {FORMAT}"
        )
    return values, int(found)


class Shard:
    """`index(key, text)` is called with each value read from the cluster. It raises ValueError for a bad one.

    `upgrade(values, format)` brings the values of an earlier format into today's.
    Once it holds `plain_bytes`, values are stored compressed.
    """

    def __init__(
        self,
        name: str,
        instance: str,
        index: Callable[[str, str | None], None],
        upgrade: Callable[[dict[str, str], int], dict[str, str]] = lambda values, _format: values,
        plain_bytes: float = math.inf,
    ) -> None:
        self.name = name
        self.version = ""
        self.values = Values()
        self.restores = True
        """Whether a deleted ConfigMap is written again from memory."""
        self.changed_externally = False
        """Set when a change by another writer was read. `Ledger.pop_external_change` clears it."""
        self.damaged: set[str] = set()
        """The keys whose stored value can't be read. They are never written."""
        self.overwritten: set[str] = set()
        """The keys whose unsaved change gave way to another writer's."""
        self.was_deleted = False
        """Set when its values are to be written again. The ledger reports that, and clears it."""
        self._is_unreadable = False
        self._instance = instance
        self._index, self._upgrade, self._plain_bytes = index, upgrade, plain_bytes
        self._is_outdated = False
        """The cluster holds an earlier format, so the next write sends every value."""
        self._unsaved: dict[str, tuple[int, ...]] = {}
        """For each key that has changed, the hashes of what the cluster may hold from us."""
        self._were_binary: set[str] = set()
        """Those of them that the cluster has in `binaryData`."""
        self._busy = asyncio.Lock()

    @property
    def size(self) -> int:
        return self.values.size

    @property
    def is_crowded(self) -> bool:
        """Whether it takes no more diffs. Those that it has stay, or they would come and go with each write."""
        return self.size > MAX_SHARD_BYTES / 2

    @property
    def unsaved(self) -> int:
        return len(self._unsaved)

    @property
    def dirty(self) -> bool:
        return bool(self._unsaved) or self._is_outdated

    def put(self, key: str, text: str | None) -> bool:
        """None deletes the key. Returns whether the value changed."""
        if key in self.damaged:
            return False
        if text != (before := self.values.get(key)):
            if key not in self._unsaved and isinstance(self.values.encoded.get(key), bytes):
                self._were_binary.add(key)
            self._set(key, text)
            self._unsaved.setdefault(key, (hash(before),))
        return text != before

    async def reload(self, api: Api, namespace: str) -> None:
        async with self._busy:
            self.adopt(await api.get(CONFIG_MAPS, namespace, self.name))

    def adopt(self, item: Object | None) -> None:
        """Merges in the stored ConfigMap. An unsaved change survives only if nobody else has written that key."""
        if item is None and self.version and self.restores and not self._is_unreadable:
            self._unsaved = dict.fromkeys(self.values, (hash(None),))
            self.changed_externally |= bool(self.damaged)
            self.version, self.damaged, self._were_binary, self.was_deleted = "", set(), set(), True
            return
        self._is_unreadable = True
        stored, found = _values_in(item) if item else ({}, FORMAT)
        self._is_unreadable, self.damaged, self._is_outdated = False, set(), found < FORMAT
        theirs = {key: decode(each) for key, each in stored.items()}
        theirs = self._upgrade(theirs, found) if self._is_outdated else theirs
        ours = {key for key, saved in self._unsaved.items() if hash(theirs.get(key)) in saved}
        for key in (theirs.keys() | self.values.keys()) - ours:
            before, text = self.values.get(key), theirs.get(key)
            try:
                if text != before:
                    self._index(key, text)
            except ValueError:
                self.damaged.add(key)
                self._index(key, text := None)
            if text is None or self._is_outdated:
                self._set(key, text)
            else:
                self.values.set(key, stored[key])
            if text != before:
                self.changed_externally = True
                self.overwritten.update(self._unsaved.keys() & {key})
        self._unsaved = {key: self._unsaved[key] for key in ours}
        self._were_binary = {key for key in ours if isinstance(stored.get(key), bytes)}
        self.version = item["metadata"]["resourceVersion"] if item else ""

    async def save(
        self, api: Api, namespace: str, key: str | None, wait_until: float, unsaved_in_all: Callable[[], int]
    ) -> None:
        """Returns once `key`, or every key, is stored. Whoever gets the lock writes for all who wait."""
        async with self._busy:
            if key not in self._unsaved if key else not self.dirty:
                return
            await self._wait_for_more_changes(wait_until, unsaved_in_all)
            if self.size > MAX_SHARD_BYTES:
                raise LedgerError(f"ConfigMap {self.name} is full; split the fleet over several instances")
            try:
                await self._write(api, namespace)
            except ApiError as error:
                was_deleted = error.status == HTTPStatus.NOT_FOUND and self.version
                if not isinstance(error, ConflictError) and not was_deleted:
                    raise
                self.adopt(await api.get(CONFIG_MAPS, namespace, self.name))
                if self.dirty:
                    await self._write(api, namespace)

    async def _wait_for_more_changes(self, until: float, unsaved_in_all: Callable[[], int]) -> None:
        """A write costs the API server nearly as much for one key as for all, so it waits for a burst to end.

        With only a few changes, it also waits while the burst is in other ConfigMaps, since it may come here next.
        """
        seconds = _FIRST_WAIT_SECONDS
        while monotonic() + seconds < until:
            own, in_all = self.unsaved, unsaved_in_all()
            await asyncio.sleep(seconds)
            if self.unsaved == own and (own >= _FEW_CHANGES or unsaved_in_all() == in_all):
                return
            seconds = _WAIT_SECONDS

    async def _write(self, api: Api, namespace: str) -> None:
        sent = {key: self.values.encoded.get(key) for key in self._unsaved}
        hashes = {key: hash(self.values.get(key)) for key in sent}
        for key, each in hashes.items():
            # The write may succeed even if its response is lost.
            self._unsaved[key] = tuple({*self._unsaved[key], each})
        labels, version = {LEDGER_LABEL: self._instance}, {_FORMAT_KEY: str(FORMAT)}
        if self.version:
            # `[{}]` turns off the server's record of who owns each key, which is costly with so many.
            metadata = {"resourceVersion": self.version, "labels": labels, "managedFields": [{}]}
            changes = {**(self.values.encoded if self._is_outdated else {}), **sent, **version}
            body = {"metadata": metadata} | patched_fields(changes, self._were_binary)
            # A plain merge patch means the same here, and costs the server three times as much.
            item = await api.patch(CONFIG_MAPS, namespace, self.name, body, strategy=STRATEGIC, metadata=True)
        else:
            fields = new_fields({**self.values.encoded, **version})
            body = {"metadata": {"name": self.name, "labels": labels}} | fields
            item = await api.create(CONFIG_MAPS, namespace, body, metadata=True)
        self.version, self._is_outdated = item["metadata"]["resourceVersion"], False
        changed = {key for key, value in sent.items() if self.values.encoded.get(key) != value}
        # New collections, since emptied ones would keep the memory of the largest burst.
        self._unsaved = {key: each for key, each in self._unsaved.items() if key not in sent}
        self._unsaved |= {key: (hashes[key],) for key in changed}
        self._were_binary = {key for key in self._were_binary if key not in sent}
        self._were_binary |= {key for key in changed if isinstance(sent[key], bytes)}

    def _set(self, key: str, text: str | None) -> None:
        self.values.set(key, compress(text) if text and self.size >= self._plain_bytes else text)
