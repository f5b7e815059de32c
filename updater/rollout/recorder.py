"""Holds what one reconcile has loaded, and writes its changes to the ledger and the audit log."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass

from updater.ledger.entries import Entry
from updater.ledger.ledger import Ledger, rollouts_by_key
from updater.ledger.rollouts import Rollout
from updater.ledger.shard import LedgerError
from updater.ledger.state import WorkloadState
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.record import Record
from updater.model.request import Request, Requester, Verb
from updater.model.time import Clock
from updater.model.workload import Key
from updater.report.reporter import Reporter
from updater.rollout.health import watches_pods


@dataclass(frozen=True, slots=True)
class Loaded:
    """The workloads of one reconcile, and their update sets. Only `Recorder.put_set` changes a set."""

    states: dict[Key, WorkloadState]
    sets: dict[str, UpdateSet]
    """By name."""
    lookup_deadline: float | None = None
    """While pods are watched, we stop waiting for other servers at this time of the event loop's clock.

    None in a single pass, which has no later reconcile to use their answers.
    """

    def members(self, batch: Batch) -> list[tuple[WorkloadState, Rollout]]:
        return [(self.states[each.key], each) for each in batch.members]

    def deadline(self) -> float | None:
        """For a request that must not delay a verdict on pods."""
        return self.lookup_deadline if any(map(watches_pods, self.states.values())) else None


@dataclass(frozen=True, slots=True)
class Recorder:
    ledger: Ledger
    reporter: Reporter
    clock: Clock

    def emit(self, state: WorkloadState, *records: Record) -> None:
        """Logs the records, and adds them to the history."""
        for record in records:
            self.reporter.emit(record, state.workload.uid)
            state.entry = state.entry.with_history(record, self.clock())

    def log(self, text: str, key: Key, **details: str) -> None:
        self.reporter.log.message("info", text, **details, **key.fields)

    def use_request(self, state: WorkloadState, verb: Verb, request: Request) -> None:
        """Logs the request, and marks it as used."""
        words = " ".join([verb, *["--force"] * request.force, *request.digests])
        self.log("request", state.key, request=words, **(request.requester or Requester()).fields)
        state.set_entry(requests=state.entry.requests.with_used(verb, request, self.clock()))

    def put_entry(self, state: WorkloadState) -> None:
        if state.entry is not state.saved and not self.ledger.problem:
            self.ledger.workloads.put(state.entry)
            state.saved = state.entry

    def put_set(self, loaded: Loaded, name: str, update: UpdateSet) -> None:
        update = self.ledger.sets.fitted(name, update)
        before, loaded.sets[name] = loaded.sets.get(name, update), update
        self._put(name, update)
        rollouts = rollouts_by_key(loaded.sets.values())
        for key in {each.key for one in (before, update) for each in one.rollouts()}:
            loaded.states[key].rollouts = rollouts.get(key, ())

    def put_batch(self, loaded: Loaded, name: str, number: str, batch: Batch | None) -> None:
        self.put_set(loaded, name, loaded.sets[name].with_batch(number, batch))

    def keep_history(self, entry: Entry) -> None:
        if not self.ledger.problem:
            self.ledger.workloads.keep_history(entry, self.clock())

    def finish(self, loaded: Loaded) -> None:
        """Ends a reconcile. Of a workload that is gone, only the history stays."""
        for state in loaded.states.values():
            if not state.gone:
                self.put_entry(state)
            elif not self.ledger.problem:
                self.keep_history(state.entry)
                self.ledger.workloads.forget(state.key)

    async def store_entries(self, states: Iterable[WorkloadState], name: str) -> None:
        """Comes before the set of this name changes. A crash may then repeat a step, but never loses its holds."""
        for state in states:
            self.put_entry(state)
            if self.ledger.workloads.shard_of(state.key) is not self.ledger.sets.shard_of(name):
                with contextlib.suppress(LedgerError):
                    await self.ledger.commit(state.key, _releases(state.rollouts))

    async def store_set(self, loaded: Loaded, name: str, *, is_optional: bool = False) -> None:
        """Returns once it is stored. It comes before each write, so that a crash never hides a change."""
        try:
            await self.ledger.commit(name, _releases(loaded.sets[name].rollouts()))
        except LedgerError:
            if not is_optional or self.ledger.problem:
                raise

    def _put(self, name: str, update: UpdateSet) -> None:
        self.ledger.sets.put(name, update)


def _releases(rollouts: Iterable[Rollout]) -> set[tuple[str, str]]:
    return {(each.policy, digest) for each in rollouts for digest in each.digests}
