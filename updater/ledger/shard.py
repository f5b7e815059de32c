"""One ConfigMap of the ledger: a map of strings, whose changes are saved many to a write."""

import asyncio
import zlib
from collections.abc import Callable, Iterator, MutableMapping
from http import HTTPStatus

from updater.kube.api import STRATEGIC, Api, ApiError, ConflictError
from updater.kube.resources import CONFIG_MAPS, Object
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.model.workload import PREFIX

# Raw deflate, with a window that fits an entry and is cheap to set up.
_WINDOW = -12
# What most entries contain, so that a short one shrinks too. Nothing that is stored depends on it.
_COMMON = (
    b'{"policy":"","repository":"","tag":"","digest":"sha256:","seen":"","passed":"'
    b'"has_run":true,"verdict":"passed","phase":"done","previous_digest":"sha256:","group":"",'
    b'"outcome":"RolledOut","reason":"the updated pods are ready and stayed healthy",'
    b'{"batches":{"0":{"members":[{"key":["Deployment",""],"uid":"","policy":"","phase":"rolling",'
    b'"changes":{"":{"previous":"","image":"@sha256:","verified_by":"cosign key cosign.pub (sha256:)"}},'
    b'"started":"","settings":{"timeout":,"soak":},"permission":{"trigger":"always"},"generation":,'
    b'"was_applied":true}]}}},"running":{"":{"image":""}},"offered":{"":{"outcome":"NoNewVersion","policy":"",'
    b'"reason":" is current","current_version":""}},"history":[{"at":"","outcome":"Updated","policy":"",'
    b'"reason":"updated from  to ","container":"","current_version":"","next_version":"","image":"'
)

FORMAT = 3
LEDGER_LABEL = PREFIX + "ledger"
MAX_SHARD_BYTES = 1_040_000
"""The API server takes 1 MiB. Format 2 stopped at 900 kB, which leaves room for what its migration adds."""

_FORMAT_KEY = "format"


class CompressedValues(MutableMapping[str, str]):
    """A value stays plain until `compress`, since one that has just changed is soon read or changed again."""

    def __init__(self) -> None:
        self._values: dict[str, str | bytes] = {}

    def compress(self, key: str) -> None:
        """To about a third of its size."""
        if isinstance(text := self._values.get(key), str):
            compressor = zlib.compressobj(zlib.Z_BEST_SPEED, wbits=_WINDOW, memLevel=4, zdict=_COMMON)
            self._values[key] = compressor.compress(text.encode()) + compressor.flush()

    def __getitem__(self, key: str) -> str:
        value = self._values[key]
        return (
            value
            if isinstance(value, str)
            else zlib.decompressobj(_WINDOW, _COMMON).decompress(value).decode()
        )

    def __setitem__(self, key: str, text: str) -> None:
        self._values[key] = text

    def __delitem__(self, key: str) -> None:
        del self._values[key]

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class LedgerError(CheckError):
    """The ledger can't be read or written, so no update may start."""

    refused = True


class UnreadableError(LedgerError):
    """A ConfigMap holds something that this release doesn't understand."""


def values_in(item: Object) -> tuple[dict[str, str], int]:
    """With their format."""
    values = dict(item.get("data") or {})
    found, name = values.pop(_FORMAT_KEY, None), item["metadata"]["name"]
    if found is None:
        raise UnreadableError(f"ConfigMap {name} has no format version")
    if found not in map(str, range(1, FORMAT + 1)):
        raise UnreadableError(
            f"ConfigMap {name} has format {excerpt(found, 20)}; this release reads up to {FORMAT}"
        )
    return values, int(found)


class Shard:
    """`index(key, text)` is called with each value read from the cluster. It raises ValueError for a bad one.

    `upgrade(values, format)` brings the values of an earlier format into today's.
    """

    def __init__(
        self,
        name: str,
        instance: str,
        index: Callable[[str, str | None], None],
        upgrade: Callable[[dict[str, str], int], dict[str, str]] = lambda values, _format: values,
    ) -> None:
        self.name = name
        self.version = ""
        self.values = CompressedValues()
        self.size = 0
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
        self._index, self._upgrade = index, upgrade
        self._is_outdated = False
        """The cluster holds an earlier format, so the next write sends every value."""
        self._unsaved: dict[str, tuple[int, ...]] = {}
        """For each key that has changed, the hashes of what the cluster may hold from us."""
        self._busy = asyncio.Lock()

    @property
    def is_crowded(self) -> bool:
        """Whether it takes no more diffs. Those that it has stay, or they would come and go with each write."""
        return self.size > MAX_SHARD_BYTES / 2

    @property
    def dirty(self) -> bool:
        return bool(self._unsaved) or self._is_outdated

    def put(self, key: str, text: str | None) -> bool:
        """None deletes the key. Returns whether the value changed."""
        if key in self.damaged:
            return False
        before = self._set(key, text)
        if text != before:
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
            self.version, self.damaged, self.was_deleted = "", set(), True
            return
        self._is_unreadable = True
        theirs, found = values_in(item) if item else ({}, FORMAT)
        self._is_unreadable, self.damaged, self._is_outdated = False, set(), found < FORMAT
        theirs = self._upgrade(theirs, found) if self._is_outdated else theirs
        ours = {key for key, saved in self._unsaved.items() if hash(theirs.get(key)) in saved}
        for key in (theirs.keys() | self.values.keys()) - ours:
            if self.values.get(key) == theirs.get(key):
                continue
            try:
                self._index(key, theirs.get(key))
            except ValueError:
                self.damaged.add(key)
                self._index(key, None)
                del theirs[key]
            if self._set(key, theirs.get(key)) != theirs.get(key):
                self.changed_externally = True
                self.overwritten.update(self._unsaved.keys() & {key})
            self.values.compress(key)
        self._unsaved = {key: self._unsaved[key] for key in ours}
        self.version = item["metadata"]["resourceVersion"] if item else ""

    async def save(self, api: Api, namespace: str, key: str | None = None) -> None:
        """Returns once `key`, or every key, is stored. Whoever gets the lock writes for all who wait."""
        async with self._busy:
            if key not in self._unsaved if key else not self.dirty:
                return
            # Lets the reconciles that are ready to run add their changes first.
            await asyncio.sleep(0)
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

    async def _write(self, api: Api, namespace: str) -> None:
        sent = {key: self.values.get(key) for key in self._unsaved}
        for key, text in sent.items():
            # The write may succeed even if its response is lost.
            self._unsaved[key] = tuple({*self._unsaved[key], hash(text)})
        labels, version = {LEDGER_LABEL: self._instance}, {_FORMAT_KEY: str(FORMAT)}
        if self.version:
            # `[{}]` turns off the server's record of who owns each key, which is costly with so many.
            metadata = {"resourceVersion": self.version, "labels": labels, "managedFields": [{}]}
            body = {
                "metadata": metadata,
                "data": (dict(self.values) if self._is_outdated else {}) | sent | version,
            }
            # A plain merge patch means the same here, and costs the server three times as much.
            item = await api.patch(CONFIG_MAPS, namespace, self.name, body, strategy=STRATEGIC, metadata=True)
        else:
            data = dict(self.values) | version
            body = {"metadata": {"name": self.name, "labels": labels}, "data": data}
            item = await api.create(CONFIG_MAPS, namespace, body)
        self.version, self._is_outdated = item["metadata"]["resourceVersion"], False
        for key, text in sent.items():
            if self.values.get(key) == text:
                del self._unsaved[key]
                self.values.compress(key)
            else:
                self._unsaved[key] = (hash(text),)

    def _set(self, key: str, text: str | None) -> str | None:
        before = self.values.get(key)
        if text != before:
            self.size += _size(key, text) - _size(key, before)
            if text is None:
                del self.values[key]
            else:
                self.values[key] = text
        return before


def _size(key: str, text: str | None) -> int:
    return 0 if text is None else len(key) + len(text.encode())
