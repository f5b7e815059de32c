"""What runs by the clock: polls, heartbeats and the opening of windows on APScheduler, and workloads' deadlines."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from time import monotonic, thread_time, time

from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.date import DateTrigger
from apscheduler.triggers.interval import IntervalTrigger

from updater.model.time import system_clock
from updater.model.workload import Key

_MIN_CLOCK_STEP_SECONDS = 1
_TICKS_PER_SECOND = 4


class Schedules(AsyncIOScheduler):  # type: ignore[misc]
    """Its jobs only signal. The work runs in the caller's task, which therefore sees its errors and can cancel it."""

    def __init__(self) -> None:
        # However late a job is, it runs, and only once.
        super().__init__(timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None})
        self._ahead = time() - monotonic()

    def wakeup(self) -> None:
        """APScheduler sleeps by the monotonic clock, and then compares its jobs' times with the wall clock."""
        step = time() - monotonic() - self._ahead
        if abs(step) >= _MIN_CLOCK_STEP_SECONDS:
            self._ahead += step
            for job in (each for each in self.get_jobs() if isinstance(each.trigger, IntervalTrigger)):
                job.modify(next_run_time=job.next_run_time + timedelta(seconds=step))
        super().wakeup()

    @contextlib.contextmanager
    def every(
        self, seconds: float, jitter: float = 0, event: asyncio.Event | None = None
    ) -> Iterator[asyncio.Event]:
        """The event is set at that interval, or sooner by up to that share of it."""
        is_due = event or asyncio.Event()
        trigger = IntervalTrigger(seconds=seconds * (1 - jitter), jitter=seconds * jitter, timezone=UTC)
        # So that a step of the clock that came before this job isn't applied to it.
        self.wakeup()
        job = self.add_job(_call, trigger, [is_due.set])
        try:
            yield is_due
        finally:
            job.remove()


class Openings:
    """Queues workloads when their maintenance opens. One job serves all that wait for the same moment."""

    def __init__(self, schedules: Schedules, on_open: Callable[[set[Key]], None]) -> None:
        self._schedules, self._on_open = schedules, on_open
        self._waiting: dict[datetime, tuple[Job, set[Key]]] = {}

    def add(self, moment: datetime | None, key: Key) -> None:
        if moment is None:
            return
        if moment not in self._waiting:
            job = self._schedules.add_job(_call, DateTrigger(moment, UTC), [self._open, moment])
            self._waiting[moment] = job, set()
        self._waiting[moment][1].add(key)

    def cancel(self) -> None:
        while self._waiting:
            with contextlib.suppress(JobLookupError):
                self._waiting.popitem()[1][0].remove()

    def _open(self, moment: datetime) -> None:
        if moment in self._waiting:
            self._on_open(self._waiting.pop(moment)[1])


async def _call(function: Callable[..., None], *arguments: object) -> None:
    """APScheduler runs a coroutine in the event loop, and a plain function in a thread."""
    function(*arguments)


class Timers:
    """Requeues workloads at their deadlines, whatever the wall clock does. One timer serves each moment."""

    def __init__(self, on_due: Callable[[set[Key]], None]) -> None:
        self._on_due = on_due
        self._timers: dict[int, tuple[asyncio.TimerHandle, set[Key]]] = {}

    def add(self, moment: datetime | None, key: Key) -> None:
        if moment is None:
            return
        loop = asyncio.get_running_loop()
        tick = math.ceil((loop.time() + (moment - system_clock()).total_seconds()) * _TICKS_PER_SECOND)
        if tick not in self._timers:
            self._timers[tick] = (loop.call_at(tick / _TICKS_PER_SECOND, self._fire, tick), set())
        self._timers[tick][1].add(key)

    def cancel(self) -> None:
        for timer, _ in self._timers.values():
            timer.cancel()

    def _fire(self, tick: int) -> None:
        self._on_due(self._timers.pop(tick)[1])


class Throttle:
    """Does a namespace's work soon after each request, and lets no namespace have over a tenth of the event loop."""

    def __init__(self, work: Callable[[str], None], min_pause: float = 0) -> None:
        self._work, self._min_pause = work, min_pause
        self._timers: dict[str, asyncio.Handle] = {}
        """Of the work that is due, or of the pause after it."""
        self._requested: set[str] = set()

    def request(self, namespace: str) -> None:
        self._requested.add(namespace)
        if namespace not in self._timers:
            self._timers[namespace] = asyncio.get_running_loop().call_soon(self._run, namespace)

    def cancel(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _run(self, namespace: str) -> None:
        del self._timers[namespace]
        if namespace in self._requested:
            self._requested.remove(namespace)
            began = thread_time()
            self._work(namespace)
            pause = max(9 * (thread_time() - began), self._min_pause)
            self._timers[namespace] = asyncio.get_running_loop().call_later(pause, self._run, namespace)
