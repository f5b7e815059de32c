"""Counts the passes and breaches of a rollout's checks. No I/O."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from updater.ledger.progress import CheckState
from updater.ledger.rollouts import Rollout
from updater.model.measurement import Measurement

_MAX_STORED_LENGTH = 1000


class CheckResults(NamedTuple):
    states: dict[str, CheckState]
    failure: str = ""
    waiting_for: tuple[str, ...] = ()
    """The checks that have yet to pass, or to recover from a breach."""

    @property
    def no_data(self) -> str:
        """Why a check that is waited for has no value."""
        states = ((name, self.states.get(name)) for name in self.waiting_for)
        missing = (
            f"check {name} has no data: {each.no_data}" for name, each in states if each and each.no_data
        )
        return next(missing, "")


def is_due(rollout: Rollout, name: str, every: timedelta, now: datetime) -> bool:
    if (state := rollout.clocks.checks.get(name)) is None:
        return True
    return now >= state.measured_at + every or is_outdated(rollout, state, now)


def is_outdated(rollout: Rollout, state: CheckState, now: datetime) -> bool:
    """The soak ends with one more query, since the earlier ones saw little traffic. A Job runs only once."""
    since = rollout.clocks.healthy_since if not state.jobs_started else None
    return since is not None and state.measured_at < since + timedelta(seconds=rollout.settings.soak) <= now


def count_measurements(
    rollout: Rollout, measured: Mapping[str, Measurement | None], now: datetime
) -> CheckResults:
    """`measured` has each of the policy's checks, with None where there is no new result."""
    states = {name: each for name, each in rollout.clocks.checks.items() if name in measured}
    for name, measurement in measured.items():
        if measurement is None:
            continue
        state = states.get(name, CheckState(measured_at=now)).replace(measured_at=now, no_data="")
        if state.job and not state.job.is_active:
            state = state.replace(job=None)
        if measurement.result == "pass":
            state = state.replace(has_passed=True, breaches=0)
        elif measurement.result == "breach":
            state = state.replace(breaches=state.breaches + 1)
        else:
            # An outage may hide errors, so an earlier pass no longer counts. A quiet service merely has no series.
            has_passed = state.has_passed and not measurement.is_outage
            state = state.replace(no_data=measurement.detail[:_MAX_STORED_LENGTH], has_passed=has_passed)
        if state.breaches >= measurement.max_breaches and measurement.result == "breach":
            times = "once" if state.breaches == 1 else f"{state.breaches} times in a row"
            return CheckResults(states, f"check {name} failed {times}: {measurement.detail}")
        states[name] = state
    passed = {name: each for name, each in states.items() if each.has_passed and not each.breaches}
    passing = {name for name, each in passed.items() if not is_outdated(rollout, each, now)}
    return CheckResults(states, waiting_for=tuple(name for name in measured if name not in passing))
