"""Loads and saves the ledger. Changes are saved within seconds; `commit` waits for one."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from time import monotonic
from typing import NoReturn

from updater.kube.api import Api, ConflictError
from updater.kube.resources import CONFIG_MAPS
from updater.ledger.controls import Controls, controls_name
from updater.ledger.entries import Entry
from updater.ledger.keys import SET, entry_name
from updater.ledger.migration import join
from updater.ledger.releases import Releases
from updater.ledger.rollouts import Rollout
from updater.ledger.shard import LEDGER_LABEL, LedgerError, Shard, UnreadableError
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import UpdateSet
from updater.ledger.workloads import Workloads
from updater.model.errors import CheckError
from updater.model.text import excerpt
from updater.model.workload import Container, Key, Workload
from updater.net.backoff import backoff
from updater.net.cache import SingleFlightCache

MAX_CONTROLS_AGE = 1.5

_MAX_CONTROLS_READS = 5
_MIN_PAUSE = 1.0
_MAX_PAUSE = 5.0
_MAX_WAIT_FOR_MORE_CHANGES = 0.5
_MAX_PARALLEL = 4
_MAX_NAMED = 3


class OverwrittenError(ConflictError):
    """Another writer changed the same entry. Theirs stands."""


class Ledger:
    """With `read_only`, changes stay in memory. Without an `api`, it starts empty too."""

    def __init__(
        self,
        api: Api | None,
        namespace: str,
        instance: str,
        *,
        read_only: bool = False,
        on_error: Callable[[str], None] = lambda _text: None,
    ) -> None:
        self.instance = instance
        self.workloads = Workloads(instance)
        self.sets = self.workloads.sets
        self.releases = Releases(instance)
        self.controls = Controls(restores=api is not None and not read_only)
        self._controls_reads = SingleFlightCache(max_age=0)
        self.problem = "it hasn't been read yet" if api else ""
        """Why the ledger can't be read. While this is set, nothing is written."""
        self.is_stale = False
        """The last refresh got no answer."""
        self._api = api
        self.namespace = namespace
        self._read_only = read_only
        self._shards = {shard.name: shard for shard in self.releases.shards + self.workloads.shards}
        self._on_error = on_error
        for shard in self._shards.values():
            shard.restores = not read_only

    @property
    def damage(self) -> str:
        """Names the entries that can't be read. Only what they are about is held."""
        found = [_damage(shard, key) for shard in self._shards.values() for key in sorted(shard.damaged)]
        more = f"; and {len(found) - _MAX_NAMED} more" if found[_MAX_NAMED:] else ""
        return "; ".join(found[:_MAX_NAMED]) + more

    def problem_for(self, key: Key, policy: str = "", digest: str = "") -> str:
        """Why what is stored of the workload, or of the policy's release, can't be read."""
        shard, name = self.workloads.shard_of(key), entry_name(key)
        if not shard.damaged and not digest:
            return self.problem
        stored = [(shard, each) for each in shard.damaged if each == name or each.startswith(f"{SET}{name}.")]
        stored += [self.releases.locate(policy, digest)] if digest else []
        return self.problem or next((_damage(*each) for each in stored if each[1] in each[0].damaged), "")

    def state_of(self, workload: Workload) -> WorkloadState:
        """A workload that was made anew under the same name gets an empty entry."""
        key, entry = workload.key, self.workloads.find(workload.key)
        entry = entry if entry and entry.uid == workload.uid else None
        rollouts = rollouts_by_key(self.sets.of([key]).values()).get(key, ())
        return WorkloadState(workload, entry or Entry(key=key, uid=workload.uid), rollouts, saved=entry)

    def with_images(self, workload: Workload) -> Workload:
        """Gives a release its last charts, and a custom resource its last images, for those who can't read them."""
        if not (workload.release or workload.custom) or workload.containers:
            return workload
        running = self.state_of(workload).entry.running
        return replace(
            workload, containers=tuple(Container(name, each.image) for name, each in running.items())
        )

    def states(self, namespaces: Collection[str] | None = None) -> list[WorkloadState]:
        """Every workload that the ledger knows, for those who read no cluster."""
        found = self.workloads if namespaces is None else self.workloads.in_namespaces(namespaces)
        entries = {each.key: each for each in found if not each.deleted_at}
        rollouts = rollouts_by_key(self.sets.in_namespaces(namespaces))
        for key, (first, *_) in rollouts.items():
            if key not in entries and (namespaces is None or key.namespace in namespaces):
                entries[key] = Entry(key=key, uid=first.uid)
        return [
            WorkloadState(Workload(*key, each.uid), each, rollouts.get(key, ()))
            for key, each in entries.items()
        ]

    async def refresh(self) -> None:
        """Reads each ConfigMap whose resourceVersion differs from the one in memory."""
        if self._api is None:
            return
        try:
            label = f"{LEDGER_LABEL}={self.instance}"
            listed = await self._api.items(CONFIG_MAPS, self.namespace, label, metadata=True)
            versions = {each["metadata"]["name"]: each["metadata"]["resourceVersion"] for each in listed}
            # A later release may add ConfigMaps of other kinds. More shards would hide entries from us.
            prefixes = (f"{self.instance}-workloads-", f"{self.instance}-releases-")
            if unknown := [
                name for name in versions.keys() - self._shards.keys() if name.startswith(prefixes)
            ]:
                self.problem = f"ConfigMap {min(unknown)} is not part of a format that this release reads"
                return
            await self.refresh_controls()
            for name, shard in self._shards.items():
                if versions.get(name, "") != shard.version:
                    await shard.reload(self._api, self.namespace)
            if not self._read_only:
                await self._finish_migration()
            self.problem, self.is_stale = "", False
            self._report_deletions()
        except LedgerError as error:
            self.problem = str(error)
        except CheckError as error:
            # What was read before still holds, since every write has a precondition.
            self.problem, self.is_stale = self.problem and str(error), True

    async def _finish_migration(self) -> None:
        """Only a writer needs the sets joined, and no reconcile may change one before that is stored."""
        marked = {name: update for name in self.sets.with_unknown_fields if (update := self.sets.find(name))}
        for changes in filter(None, join(marked)):
            self.problem = "it is being migrated"
            await self._write(self.workloads.shards)
            for name, update in changes.items():
                self.sets.put(name, update)
        self.sets.with_unknown_fields.clear()

    async def refresh_controls(self) -> None:
        if self._api:
            before, began = self.controls.version, monotonic()
            # A list, because an install whose RBAC is from an earlier chart may get only its own ConfigMaps by name.
            item = await self._api.list_one(CONFIG_MAPS, self.namespace, controls_name(self.instance))
            # The watch may have brought something newer meanwhile.
            if self.controls.version == before:
                self.controls.adopt(item)
                self.controls.read_at = max(self.controls.read_at, began)

    async def confirm_controls(self) -> None:
        """Returns once no pause or block that is over `MAX_CONTROLS_AGE` old can be unknown. Raises CheckError."""
        for reads in range(_MAX_CONTROLS_READS + 1):
            if self._api is None or monotonic() - self.controls.read_at <= MAX_CONTROLS_AGE:
                return
            if reads < _MAX_CONTROLS_READS:
                await self._controls_reads.get(None, self.refresh_controls)
        raise CheckError("the API server is too slow to say whether updates are paused")

    def pop_external_change(self) -> bool:
        """True if a refresh or a save has found another writer's change since the last call."""
        changed = [shard for shard in self._shards.values() if shard.changed_externally]
        for shard in changed:
            shard.changed_externally = False
        return bool(changed)

    async def commit(self, key: Key | str, releases: Iterable[tuple[str, str]] = ()) -> None:
        """Returns once the workload's entry, or the set of that name, is stored.

        `releases` are the policies and digests of its rollouts. Raises LedgerError or OverwrittenError.
        """
        if isinstance(key, str):
            shard, name, problem = self.sets.shard_of(key), key, self.problem
        else:
            shard, name, problem = self.workloads.shard_of(key), entry_name(key), self.problem_for(key)
        if problem:
            raise LedgerError(f"the ledger can't be read: {problem}")
        shard.overwritten.discard(name)
        wait_until = monotonic() + _MAX_WAIT_FOR_MORE_CHANGES
        # Its own releases go first, so that a failure is stored before its rollback. No other's can hold it up.
        for policy, digest in releases:
            if self.releases.must_be_saved_before_write(policy, digest):
                release_shard, release_name = self.releases.locate(policy, digest)
                await self._save([release_shard], release_name, wait_until)
        await self._save([shard], name, wait_until)
        if name in shard.overwritten:
            shard.overwritten.remove(name)
            raise OverwrittenError(f"another writer changed {name} in the ledger")

    async def flush(self, *, hurry: bool = False) -> None:
        """Saves every change. A ConfigMap that can't be written doesn't keep the others from being saved."""
        shards = [each for each in self._shards.values() if each.dirty]
        # A few at a time, since each write holds its text in memory three times over.
        at_once = max(len(shards), 1) if hurry else _MAX_PARALLEL
        for first in range(0, len(shards), at_once):
            try:
                await self._save(shards[first : first + at_once])
            except LedgerError:
                # The rest go together, so that a server that hangs isn't waited for again and again.
                with contextlib.suppress(LedgerError):
                    await self._save(shards[first + at_once :])
                raise

    async def save_periodically(self, on_health: Callable[[CheckError | None], None]) -> NoReturn:
        failures, pause = 0, _MIN_PAUSE
        while True:
            await asyncio.sleep(backoff(failures) if failures else pause)
            if not failures and not self.problem and not any(each.dirty for each in self._shards.values()):
                pause = _MIN_PAUSE
                continue
            began = monotonic()
            try:
                if self.problem:
                    await self.refresh()
                await self.flush()
            except LedgerError as error:
                failures += 1
                on_health(error)
            else:
                # A slow save means a busy server, so wait longer and send more changes at once.
                failures, pause = 0, min(_MIN_PAUSE + 10 * (monotonic() - began), _MAX_PAUSE)
                on_health(None)

    async def _save(self, shards: Iterable[Shard], name: str | None = None, wait_until: float = 0) -> None:
        if self.problem:
            raise LedgerError(f"the ledger can't be read: {self.problem}")
        await self._write(shards, name, wait_until)

    async def _write(self, shards: Iterable[Shard], name: str | None = None, wait_until: float = 0) -> None:
        if self._api is None or self._read_only:
            return
        dirty = [each for each in shards if each.dirty]
        for shard in (each for each in dirty if each not in self.releases.shards):
            self.workloads.make_room(shard)
        saves = [shard.save(self._api, self.namespace, name, wait_until, self._unsaved) for shard in dirty]
        errors = await asyncio.gather(*saves, return_exceptions=True) if saves else ()
        self._report_deletions()
        for error in filter(None, errors):
            if isinstance(error, UnreadableError):
                self.problem = str(error)
                raise LedgerError(f"the ledger can't be read: {error}")
            if isinstance(error, CheckError):
                raise LedgerError(f"the ledger can't be written: {error}")
            raise error

    def _unsaved(self) -> int:
        return sum(each.unsaved for each in self._shards.values())

    def _report_deletions(self) -> None:
        if deleted := [each for each in self._shards.values() if each.was_deleted]:
            more = f" and {len(deleted) - 1} more" if deleted[1:] else ""
            self._on_error(
                f"someone deleted the ledger's ConfigMap {deleted[0].name}{more}; it is written again from memory"
            )
        for shard in deleted:
            shard.was_deleted = False


def rollouts_by_key(sets: Iterable[UpdateSet]) -> dict[Key, Sequence[Rollout]]:
    found: dict[Key, Sequence[Rollout]] = {}
    for rollout in (each for update in sets for each in update.rollouts()):
        found[rollout.key] = (*found.get(rollout.key, ()), rollout)
    return found


def _damage(shard: Shard, key: str) -> str:
    return f"ConfigMap {shard.name} has a damaged entry, {excerpt(key, 260)}"
