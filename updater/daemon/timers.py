"""Requeues workloads at their deadlines. One timer serves all the workloads that wait for the same moment."""

import asyncio
import math
from collections.abc import Callable
from datetime import datetime

from updater.model.time import system_clock
from updater.model.workload import Key

_TICKS_PER_SECOND = 4


class Timers:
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
