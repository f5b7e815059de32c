"""Argo CD's sync windows, during or outside which a project allows no automated sync."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from updater.kube.resources import Object, dig

_DURATION_PART = re.compile(r"([0-9.]+)(ms|h|m|s)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_MAX_STEPS = 200


class Denial(NamedTuple):
    until: datetime | None
    """None if no end is in sight."""
    not_by_hand: Sequence[int]
    """The positions in the project of the windows that also keep a person from syncing."""


class _Window(NamedTuple):
    position: int
    spec: Object

    def at(self, now: datetime) -> tuple[bool, datetime]:
        """Whether it is active, and when that may change next."""
        parts = _DURATION_PART.findall(str(self.spec.get("duration")))
        duration = timedelta(seconds=sum(float(number) * _SECONDS[unit] for number, unit in parts))
        zone, schedule = (
            ZoneInfo(self.spec.get("timeZone") or "UTC"),
            str(self.spec.get("schedule")).replace("?", "*"),
        )
        last = next(
            CronSim(schedule, (now + timedelta(seconds=1)).astimezone(zone), reverse=True)
        ).astimezone(UTC)
        if now < last + duration:
            return True, last + duration
        return False, next(CronSim(schedule, now.astimezone(zone))).astimezone(UTC)


def denial(project: Object, application: Object, now: datetime) -> Denial | None:
    """None if it may be synced now. Argo CD itself refuses every sync while a window is invalid."""
    specs = dig(project, "spec", "syncWindows") or ()
    windows = [_Window(at, each) for at, each in enumerate(specs) if _applies(each, application)]
    try:
        denying, until = _denying(windows, now)
        if not denying:
            return None
        by_hand = [each.position for each in denying if not each.spec.get("manualSync")]
        for _ in range(_MAX_STEPS):
            later, following = _denying(windows, until)
            if not later:
                return Denial(until, by_hand)
            until = following
    except (CronSimError, StopIteration, ValueError, KeyError, OverflowError, OSError):
        return Denial(None, ())
    return Denial(None, by_hand)


def _denying(windows: Sequence[_Window], now: datetime) -> tuple[list[_Window], datetime]:
    """The windows that forbid a sync, and the earliest time at which they might not."""
    states = [(each, *each.at(now)) for each in windows]
    if denies := [(each, end) for each, is_on, end in states if is_on and each.spec.get("kind") == "deny"]:
        return [each for each, _ in denies], max(end for _, end in denies)
    allows = [each for each in states if each[0].spec.get("kind") == "allow"]
    if not allows or any(is_on for _, is_on, _ in allows):
        return [], now
    return [each for each, _, _ in allows], min(start for _, _, start in allows)


def _applies(window: Object, application: Object) -> bool:
    destination = dig(application, "spec", "destination")
    values = {
        "applications": [dig(application, "metadata", "name")],
        "namespaces": [dig(destination, "namespace") or ""],
        "clusters": [each for key in ("name", "server") if (each := dig(destination, key))],
    }
    matches = [
        any(fnmatchcase(str(value), str(pattern)) for pattern in patterns for value in values[key])
        for key in values
        if (patterns := dig(window, key))
    ]
    return bool(matches) and (all(matches) if window.get("andOperator") else any(matches))
