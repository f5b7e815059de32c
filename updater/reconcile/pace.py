"""Places under `maxConcurrent`, and who waits for one. A waiter is woken, so nobody polls."""

from collections.abc import Iterator

from updater.ledger.ledger import Ledger
from updater.model.workload import Key
from updater.reconcile.policy import Policy


class Pace:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._imagined: dict[str, set[Key]] = {}
        self._for_a_place: dict[Policy, dict[Key, None]] = {}
        self._for_a_wave: dict[str, set[Key]] = {}
        self._moved: set[str] = set()

    def has_room(self, policy: Policy, key: Key | None = None) -> bool:
        most, imagined = policy.rollout.max_concurrent, self._imagined.get(policy.name, ())
        if most is None or key in imagined:
            return True
        return self._ledger.workloads.in_flight(policy.name) + len(imagined) < most

    def imagine(self, policy: Policy, key: Key) -> None:
        """Takes a place in a dry run, which starts no rollout."""
        self._imagined.setdefault(policy.name, set()).add(key)

    def leave(self, key: Key) -> None:
        for keys in self._imagined.values():
            keys.discard(key)

    def wait_for_a_place(self, policy: Policy, key: Key) -> None:
        self._for_a_place.setdefault(policy, {})[key] = None

    def wait_for_a_wave(self, ahead: str, key: Key) -> None:
        self._for_a_wave.setdefault(ahead, set()).add(key)

    def learnt(self, policies: set[str]) -> None:
        self._moved |= policies

    def due(self) -> Iterator[Key]:
        """Asked after each pass. A waiter that no longer wants its place thereby wakes the next."""
        for policy, waiting in self._for_a_place.items():
            if waiting and self.has_room(policy):
                key = next(iter(waiting))
                del waiting[key]
                yield key
        while self._moved:
            yield from self._for_a_wave.pop(self._moved.pop(), ())
