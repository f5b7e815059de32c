"""Loads what a reconcile works on, and puts it back in the ledger at its end."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from updater.coordination.related import Related
from updater.kube.api import ApiError
from updater.kube.cluster import Cluster
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger, rollouts_by_key
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.kinds import RELEASE_KINDS, is_custom
from updater.model.workload import Key, Workload
from updater.reconcile.inheritance import PolicyInheritance
from updater.report.reporter import Reporter
from updater.rollout.controller import POD_CHECK_INTERVAL
from updater.rollout.recorder import Loaded, Recorder


@dataclass(frozen=True, slots=True)
class Loader:
    workloads: WorkloadCache
    cluster: Cluster
    related: Related
    inheritance: PolicyInheritance
    ledger: Ledger
    recorder: Recorder
    reporter: Reporter

    def locked(self, key: Key) -> contextlib.AbstractAsyncContextManager[list[Key]]:
        return self.related.locked(key, self.workloads)

    @contextlib.asynccontextmanager
    async def load(self, keys: Sequence[Key], *, once: bool, bypass_cache: bool) -> AsyncIterator[Loaded]:
        await self.inheritance.apply()
        sets = self.ledger.sets.of(keys)
        rollouts = rollouts_by_key(sets.values())
        states = {key: await self._state_of(key, rollouts.get(key, ()), fresh=bypass_cache) for key in keys}
        deadline = None if once else asyncio.get_running_loop().time() + POD_CHECK_INTERVAL.total_seconds()
        loaded = Loaded(states, sets, deadline)
        for name, update in list(sets.items()):
            if (inherited := self.inheritance.among_teams(update, states)) is not update:
                self.recorder.put_set(loaded, name, inherited)
        try:
            yield loaded
        finally:
            self.recorder.finish(loaded)

    @contextlib.contextmanager
    def last_seen(self, key: Key) -> Iterator[list[WorkloadState]]:
        """Without asking the cluster, for a reconcile that has failed."""
        cached = {each: self.workloads.get(each) for each in self.related.of(key)}
        states = [self.ledger.state_of(workload or Workload(*each)) for each, workload in cached.items()]
        for state in states:
            self.inheritance.carry_holds(state, self.ledger.workloads.find(state.key))
        yield states
        for state in (each for each in states if cached[each.key]):
            self.recorder.put_entry(state)

    def is_readable(self, key: Key) -> bool:
        return not self.ledger.problem_for(key)

    def sets_to_advance(self, loaded: Loaded) -> list[str]:
        """Those in flight go first, since the others depend on how they end."""
        sets = {name: list(update.rollouts()) for name, update in loaded.sets.items()}
        readable = [name for name in sets if all(self.is_readable(each.key) for each in sets[name])]
        return sorted(readable, key=lambda name: not any(each.is_in_flight for each in sets[name]))

    async def _state_of(self, key: Key, rollouts: Sequence[Rollout], *, fresh: bool) -> WorkloadState:
        workload = self.workloads.get(key)
        stored = self.ledger.workloads.find(key)
        gone = (
            "the workload was deleted"
            if self.workloads.kinds.get(key.kind)
            else "its kind has left the config"
        )
        # Only the API server knows for sure that a workload is gone, or whether an unconfirmed write happened.
        # A release's charts and workloads change without any event on it.
        fresh = fresh or key.kind in RELEASE_KINDS
        if fresh or any(each.is_unconfirmed for each in rollouts) or (not workload and (stored or rollouts)):
            try:
                workload = await self.workloads.fetch(key)
            except ApiError as error:
                if error.status != HTTPStatus.FORBIDDEN or self.workloads.informer_for(key):
                    raise
                # We can neither judge nor undo anything there, so its entry is forgotten and its rollouts end.
                left = "namespace or kind" if is_custom(key.kind) else "namespace"
                gone = f"its {left} has left the config, and our rights there went with it"
                if any(each.is_in_flight for each in rollouts):
                    self.reporter.log.message("error", f"abandoned its rollout: {error}", **key.fields)
        if workload is None:
            entry = stored or Entry(key=key, uid="")
            state = WorkloadState(Workload(*key, entry.uid, deleting=True), entry, rollouts, gone=gone)
            self.related.note(state.workload)
            return state
        workload = await self.cluster.with_controller_status(workload)
        own = stored if stored and stored.uid == workload.uid else None
        if stored and not own:
            self.recorder.keep_history(stored)
        entry = own or Entry(key=key, uid=workload.uid)
        # Most Applications have no chart, and need no entry.
        state = WorkloadState(
            workload, entry, rollouts, saved=entry if workload.release and not stored else own
        )
        self.inheritance.carry_holds(state, stored)
        return state
