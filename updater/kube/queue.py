"""A work queue: one key never runs twice at once, and runs again if it was added meanwhile."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Mapping
from time import monotonic
from typing import Generic, NamedTuple, NoReturn, TypeVar

from updater.model.interning import interned

K = TypeVar("K", bound=Hashable)

_STARTS_AT_ONCE = 4


class Lane(NamedTuple):
    """The keys that may be slow for the same reason."""

    name: Hashable = None
    pool: str = ""
    """Each pool has workers of its own."""


class _Pool(Generic[K]):
    """Gives `size` workers to the keys that have waited longest.

    A slow lane may come to hold them all, so another `size / 2` are shared out among the lanes, at least one each.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._waiting: dict[K, Lane] = {}
        self._by_lane: dict[Lane, dict[K, None]] = {}
        self._running: Counter[Lane] = Counter()
        self._total = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K, lane: Lane) -> None:
        if self._waiting.get(key) != lane:
            self.discard(key)
            self._waiting[key] = lane
            self._by_lane.setdefault(lane, {})[key] = None

    def discard(self, key: K) -> None:
        if lane := self._waiting.pop(key, None):
            del self._by_lane[lane][key]
            if not self._by_lane[lane]:
                del self._by_lane[lane]

    def take(self, changed: Lane) -> tuple[K, Lane] | None:
        """The next key that may start, now that a key of this lane has come or finished."""
        if self._waiting and self._total < self._size:
            key, lane = next(iter(self._waiting.items()))
        elif changed in self._by_lane and self._running[changed] < self._share:
            key, lane = next(iter(self._by_lane[changed])), changed
        else:
            return None
        self.discard(key)
        self._running[lane] += 1
        self._total += 1
        return key, lane

    def finish(self, lane: Lane) -> None:
        self._total -= 1
        self._running[lane] -= 1
        if not self._running[lane]:
            del self._running[lane]

    @property
    def _share(self) -> int:
        return max(self._size // (2 * max(len(self._running), len(self._by_lane))), 1)


class WorkQueue(Generic[K]):
    """Runs about `workers` keys at once, or as many as another pool has, the oldest first. No lane can stop another.

    `work` handles its own failures. One that escapes it is a bug, and ends `run`.
    """

    def __init__(
        self,
        work: Callable[[K], Awaitable[None]],
        workers: int,
        lane_of: Callable[[K], Lane] = lambda _key: Lane(),
        other_pools: Mapping[str, int] | None = None,
    ) -> None:
        self._work = work
        self._lane_of = lane_of
        self._pools = {name: _Pool[K](size) for name, size in {"": workers, **(other_pools or {})}.items()}
        self._started: dict[K, float] = {}
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)
        self._again: set[K] = set()
        self._early: dict[K, None] = {}
        """The keys that were added before `run`."""
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._tasks: asyncio.TaskGroup | None = None
        self._idle = asyncio.Event()
        self._idle.set()

    def __len__(self) -> int:
        return sum(map(len, self._pools.values())) + len(self._again) + len(self._early)

    @property
    def longest_running(self) -> float:
        """How long the oldest in-progress key has been running, in seconds."""
        now = monotonic()
        return now - next(iter(self._started.values()), now)

    def add(self, key: K) -> None:
        """A key that waits already keeps its place, unless its lane has changed."""
        self._idle.clear()
        if key in self._started:
            self._again.add(key)
        elif self._tasks is None:
            self._early[key] = None
        else:
            lane = interned(self._lane_of(key))
            for name, pool in self._pools.items():
                if name != lane.pool:
                    pool.discard(key)
            self._pools[lane.pool].add(key, lane)
            self._start_next(lane)

    def add_after(self, key: K, seconds: float) -> None:
        """Adds a key after a delay, replacing any earlier delay for that key."""
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._due, key)

    async def idle(self) -> None:
        """Returns when no key waits or runs. Delayed keys don't count."""
        await self._idle.wait()

    async def run(self) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as tasks:
                self._tasks = tasks
                try:
                    early, self._early = self._early, {}
                    for key in early:
                        self.add(key)
                    del early
                    await asyncio.Future()
                finally:
                    self._tasks = None
        finally:
            for timer in self._timers.values():
                timer.cancel()
            self._idle.set()
        raise AssertionError

    def _due(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    def _start_next(self, changed: Lane) -> None:
        while self._tasks is not None and (taken := self._pools[changed.pool].take(changed)):
            self._started[taken[0]] = monotonic()
            self._tasks.create_task(self._run_key(*taken))

    async def _run_key(self, key: K, lane: Lane) -> None:
        # Work that never waits would otherwise fill each turn of the event loop, and delay every response and probe.
        async with self._starting:
            await asyncio.sleep(0)
        # Whatever was added while this task waited to start is covered by this run.
        self._again.discard(key)
        await self._work(key)
        del self._started[key]
        self._pools[lane.pool].finish(lane)
        if key in self._again:
            self._again.remove(key)
            self.add(key)
        self._start_next(lane)
        if not self._started:
            self._idle.set()
