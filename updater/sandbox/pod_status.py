"""The status that a kubelet reports for a container, in the shapes that `make test-node` meets, but faster."""

from datetime import datetime, timedelta
from typing import Literal

from updater.kube.resources import Object
from updater.model.time import format_instant

Fault = Literal[
    "CrashLoopBackOff",
    "ExitsAtOnce",
    "CrashesAfterReady",
    "StartError",
    "ImagePullBackOff",
    "NeverReady",
    "Unschedulable",
]

# For each fault that cycles: how many seconds a run lasts, and how it ends. A second of back-off follows.
CRASH_CYCLES = {"ExitsAtOnce": (0, "Error", 1), "CrashesAfterReady": (3, "OOMKilled", 137)}


def container_status(
    fault: str | None, started: datetime, now: datetime, *, runs_to_completion: bool
) -> Object:
    if fault in CRASH_CYCLES:
        return _in_crash_cycle(*CRASH_CYCLES[fault], started, now)
    healthy = {"ready": True, "restartCount": 0, "state": _running(started), "lastState": {}}
    match fault:
        case "CrashLoopBackOff":
            return _backing_off(3, terminated("Error", 1, started, started))
        case "StartError":
            message = 'exec: "/app": stat /app: no such file or directory'
            state = {"waiting": {"reason": "RunContainerError", "message": message}}
            return _backing_off(0, terminated("StartError", 128, started, started)) | {"state": state}
        case "ImagePullBackOff":
            waiting = {"reason": fault, "message": "Back-off pulling image"}
            return healthy | {"ready": False, "state": {"waiting": waiting}, "imageID": ""}
        case "NeverReady":
            return healthy | {"ready": False}
    if runs_to_completion:
        return healthy | {"state": terminated("Completed", 0, started, started)}
    return healthy


def job_container_status(fault: str | None, started: datetime, message: str) -> Object:
    """A Job's container ends at once, unless its fault keeps it from starting or from ending."""
    if fault in {"ImagePullBackOff", "NeverReady"}:
        return container_status(fault, started, started, runs_to_completion=True)
    reason, code = ("Error", 1) if fault else ("Completed", 0)
    state = terminated(reason, code, started, started)
    state["terminated"] |= {"message": message} if message else {}
    return {"ready": False, "restartCount": 0, "state": state, "lastState": {}}


def terminated(reason: str, code: int, started: datetime, finished: datetime) -> Object:
    times = {"startedAt": format_instant(started), "finishedAt": format_instant(finished)}
    return {"terminated": {"reason": reason, "exitCode": code} | times}


def _running(started: datetime) -> Object:
    return {"running": {"startedAt": format_instant(started)}}


def _backing_off(restarts: int, last: Object) -> Object:
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"ready": False, "restartCount": restarts, "state": state, "lastState": last}


def _in_crash_cycle(seconds: int, reason: str, code: int, first_start: datetime, now: datetime) -> Object:
    run, period = timedelta(seconds=seconds), timedelta(seconds=seconds + 1)
    restarts = (now - first_start) // period
    started = first_start + restarts * period
    last = terminated(reason, code, started - period, started - period + run) if restarts else {}
    if now < started + run:
        return {"ready": True, "restartCount": restarts, "state": _running(started), "lastState": last}
    ended = terminated(reason, code, started, started + run)
    return _backing_off(restarts, ended) | ({} if restarts else {"state": ended, "lastState": {}})
