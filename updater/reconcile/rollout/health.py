"""Judges a rollout as `kubectl rollout status` does, and then through its soak. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from updater.ledger.entries import Rollout
from updater.model.image import digest_of
from updater.model.time import format_duration
from updater.model.workload import Pod, Status, Workload


@dataclass(frozen=True, slots=True)
class Health:
    rollout: Rollout
    """With its clocks moved on."""
    failure: str = ""
    soaked: bool = False
    look_again: datetime | None = None


def judge(rollout: Rollout, workload: Workload, pods: Sequence[Pod], now: datetime) -> Health:
    status = workload.status
    if not status.observed:
        return Health(rollout)
    waits_for_a_person = workload.paused or workload.strategy.on_delete
    if waits_for_a_person and status.unfinished:
        return Health(rollout.model_copy(update={"progress": None, "deadline": None, "healthy_since": None}))
    digests = set(rollout.digests)
    ours = [pod for pod in pods if not pod.terminating and digests <= set(map(digest_of, pod.images))]
    if not waits_for_a_person and rollout.healthy_since and (crash := _crash(ours, rollout.healthy_since)):
        return Health(rollout, f"{crash} after it had been ready")
    rollout = timed(rollout, status, now)
    if not status.unfinished:
        return _soak(rollout, ours, now, timedelta(seconds=rollout.soak if status.wanted else 0))
    if status.gave_up and status.gave_up > rollout.started:
        return Health(rollout, f"it exceeded its progress deadline: {_why_stuck(status, ours)}")
    if rollout.deadline and now >= rollout.deadline:
        waited = format_duration(timedelta(seconds=rollout.timeout))
        return Health(rollout, f"it made no progress for {waited}: {_why_stuck(status, ours)}")
    return Health(rollout, look_again=rollout.deadline)


def timed(rollout: Rollout, status: Status, now: datetime) -> Rollout:
    """Only a new best counts as progress, so that a flapping pod can't put the deadline off for ever."""
    progress = 2 * status.updated + status.ready - status.existing
    update: dict[str, object] = {}
    if status.unfinished and rollout.healthy_since and rollout.deadline:
        update = {"healthy_since": None, "deadline": rollout.deadline + (now - rollout.healthy_since)}
    if rollout.progress is None or progress > rollout.progress:
        update |= {"progress": progress, "deadline": now + timedelta(seconds=rollout.timeout)}
    return rollout.model_copy(update=update) if update else rollout


def _soak(rollout: Rollout, pods: Sequence[Pod], now: datetime, soak: timedelta) -> Health:
    since = rollout.healthy_since or now
    # A pod may have been unready for a while between two looks.
    since = min(now, max([since, *(pod.since for pod in pods if pod.created <= since)]))
    if since != rollout.healthy_since:
        rollout = rollout.model_copy(update={"healthy_since": since})
    return Health(rollout, soaked=True) if now >= since + soak else Health(rollout, look_again=since + soak)


def _crash(pods: Sequence[Pod], since: datetime) -> str:
    for pod in pods:
        if "CrashLoopBackOff" in pod.fault:
            return f"pod {pod.name} went into {pod.fault}"
        if pod.crashed and pod.crashed > since:
            return f"pod {pod.name} crashed and restarted"
    return ""


def _why_stuck(status: Status, pods: Sequence[Pod]) -> str:
    unready = sorted((pod for pod in pods if not pod.ready), key=lambda pod: (not pod.fault, pod.name))
    if not unready:
        return status.unfinished
    pod = unready[0]
    return f"pod {pod.name} is in {pod.fault}" if pod.fault else f"pod {pod.name} never became ready"
