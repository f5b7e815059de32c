"""The part of a rollout that depends on the tool which deploys a write, such as Argo CD. No I/O."""

from datetime import datetime, timedelta

from updater.ledger.progress import NO_PROGRESS, SyncState
from updater.ledger.rollouts import NoRollback, Rollout
from updater.model.time import format_duration
from updater.rollout.health import Health
from updater.rollout.step import Action, Event, Observation, Step, enter_pending
from updater.targets.status import NO_SYNC, UNKNOWN

# An earlier sync often ends by itself within this time.
_PATIENCE = timedelta(seconds=10)
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = timedelta(seconds=1), timedelta(seconds=20)
_LATE = "NotDeployed"


def needs_sync(rollout: Rollout) -> bool:
    """Whether its next step may depend on the deployer."""
    is_followed = rollout.is_pending or (rollout.phase == "rolling" and not rollout.sync.has_succeeded)
    return is_followed and not rollout.is_direct


def the_write(rollout: Rollout) -> str:
    return "the patch" if rollout.is_chart_patch else "the commit"


def after_migration(rollout: Rollout, by: NoRollback = "") -> Rollout:
    """A hook or a Job with the release's image may change data, as an init container may."""
    settings = rollout.settings
    if not settings.no_rollback and not settings.always_rolls_back:
        settings = settings.replace(no_rollback=by or ("chart-hook" if rollout.chart else "hook"))
    return rollout.replace(settings=settings, has_run=True)


def with_sync(rollout: Rollout, seen: Observation) -> Rollout:
    """Notes what a later sync could hide."""
    if seen.sync.migration == "done" and not (rollout.has_run and rollout.settings.no_rollback):
        rollout = after_migration(rollout)
    if seen.sync.has_succeeded and seen.sync is not NO_SYNC:
        rollout = rollout.replace(sync=SyncState(has_succeeded=True))
    return rollout


def failed_in_sync(rollout: Rollout, seen: Observation) -> Step | None:
    sync = seen.sync
    if not sync.failure or rollout.verdict or (rollout.rollback and rollout.phase == "pending"):
        return None
    # If the old version runs again already, a revert changes nothing for its data.
    rollout = rollout.replace(has_run=False) if sync.is_undone else rollout
    code = "Remediated" if sync.is_undone else sync.failure_code
    return Health(rollout, code, sync.failure, sync.blamed).step("the sync")


def wait_for_success(rollout: Rollout, seen: Observation) -> Step:
    """For a release whose pods have passed. It keeps its slot, and they are still watched."""
    waited = (
        seen.now
        - (rollout.clocks.healthy_since or rollout.started)
        - timedelta(seconds=rollout.settings.soak)
    )
    if seen.sync.obstacle == "failed":
        return _stalled(rollout, seen, "SyncFailed", "the pods are healthy, but the sync has failed")
    if waited >= (limit := _timeout(rollout)):
        why = f"the pods are healthy, but the sync has not succeeded within {format_duration(limit)}"
        return _stalled(rollout, seen, "SyncNotFinished", why)
    return Step(_waiting(rollout, seen))


def wait_for_digests(rollout: Rollout, seen: Observation) -> Step:
    """For a release whose pods have passed, while the registry doesn't say that they run what was verified."""
    if (seen.now - (rollout.clocks.healthy_since or seen.now)).total_seconds() < rollout.settings.timeout:
        return Step(rollout)
    why = f"the pods are healthy, but their digests can't be checked: {seen.why_unverified}"
    return _stalled(rollout, seen, "DigestUnknown", why)


def keep_waiting(rollout: Rollout, seen: Observation) -> Step:
    """For a write that has yet to reach the workload. It may still come, so a stall ends nothing."""
    sync, deadline, is_written = seen.sync, rollout.clocks.deadline, seen.status.state == "written"
    if seen.status is UNKNOWN:
        return Step(rollout)
    if is_written and sync.needs_request and Action.REQUEST_SYNC not in seen.sent:
        return Step(rollout, Action.REQUEST_SYNC)
    if rollout.is_rolling_back and seen.status.refusal:
        return _stalled(rollout, seen, "RevertRefused", f"the revert waits, because {seen.status.refusal}")
    if is_written and (problem := _why_stuck(rollout, seen)):
        return _stalled(rollout, seen, *problem)
    if sync.obstacle == "window" and is_written:
        # The timeout runs from the window's end.
        rollout = rollout.replace(clocks=NO_PROGRESS)
    elif deadline is None and _LATE not in rollout.sync.reported:
        rollout = enter_pending(rollout, rollout.phase, seen.now)
    elif deadline is None or seen.now >= deadline:
        what = "the revert" if rollout.is_rolling_back else the_write(rollout)
        late = f"{what} has not reached the workload within {format_duration(_timeout(rollout))}"
        why = "; ".join(filter(None, [late, seen.status.detail, "it is followed when it arrives"]))
        return _stalled(rollout.replace(clocks=NO_PROGRESS), seen, _LATE, why)
    return Step(_waiting(rollout, seen))


def _why_stuck(rollout: Rollout, seen: Observation) -> tuple[str, str] | None:
    """The code and the reason, if a person should hear of it before the timeout."""
    obstacle, is_lasting = seen.sync.obstacle, _waited(rollout, seen.now) >= _PATIENCE
    if rollout.is_rolling_back:
        is_stuck = obstacle and (obstacle != "busy" or is_lasting)
        return (
            (f"RevertWaits:{obstacle}", f"the revert is in {rollout.written_to}, and waits")
            if is_stuck
            else None
        )
    if obstacle == "failed" and not rollout.verdict:
        return "SyncFailed", f"{the_write(rollout)} can't be deployed, because the sync has failed"
    # A release that failed and stayed keeps its sync waiting, and so its fix.
    is_behind_failure = obstacle == "busy" and any(each.verdict == "failed" for each in seen.others)
    if is_lasting and not rollout.verdict and (obstacle == "blocked" or is_behind_failure):
        return "SyncBlocked", f"{the_write(rollout)} waits behind an earlier sync"
    return None


def sync_check_interval(rollout: Rollout, now: datetime) -> timedelta:
    """The longer a sync has been in coming, the less often it is looked at."""
    return min(max(_waited(rollout, now) / 20, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def _waited(rollout: Rollout, now: datetime) -> timedelta:
    if not rollout.is_pending:
        return now - rollout.started
    return _timeout(rollout) - ((rollout.clocks.deadline or now) - now)


def _timeout(rollout: Rollout) -> timedelta:
    return timedelta(seconds=rollout.settings.deploy_timeout or 0)


def _waiting(rollout: Rollout, seen: Observation, problem: str = "", why: str = "") -> Rollout:
    # Until a revert is on the branch, a sync can't help.
    sync = seen.sync if seen.status.state == "written" or not rollout.is_pending else NO_SYNC
    is_suspended = sync.obstacle in {"manual", "window"}
    is_shown = is_suspended or problem
    state = rollout.sync.replace(
        is_suspended=is_suspended,
        problem=problem,
        detail="; ".join(filter(None, [why, sync.detail])) if is_shown else "",
        command=sync.command if problem or sync.obstacle == "manual" else "",
    )
    return rollout if state == rollout.sync else rollout.replace(sync=state)


def _stalled(rollout: Rollout, seen: Observation, code: str, why: str) -> Step:
    rollout = _waiting(rollout, seen, code, why)
    state = rollout.sync
    if code in state.reported:
        return Step(rollout)
    reason = state.detail + f"; run `{state.command}`" * bool(state.command)
    event = Event("RolloutStalled", reason, code.partition(":")[0], command=state.command)
    return Step(rollout.replace(sync=state.replace(reported=(*state.reported, code))), event=event)
