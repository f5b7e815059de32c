"""What a team may set on its own workload. Each key only narrows what the policy allows."""

from functools import lru_cache
from typing import NamedTuple

from updater.model.ranges import Range
from updater.model.request import LIFETIME
from updater.model.text import excerpt, suggestion
from updater.model.workload import CANARY_LABEL, CANARY_OF, INSTANCE, PREFIX, Workload
from updater.sources.limits import Limits

_SETTINGS = ("skip", "allow", "range")
_OUR_OWN = {CANARY_LABEL, CANARY_OF, INSTANCE, *(PREFIX + verb for verb in LIFETIME)}
_MAX_VALUE_LENGTH = 200
_MAX_PROBLEMS = 5


class TeamSettings(NamedTuple):
    skip: str = ""
    """Why the container is left alone."""
    limits: tuple[Limits, ...] = ()
    is_invalid: bool = False


def is_true(value: str) -> bool:
    """In doubt it is, since skipping writes nothing."""
    return value.strip().lower() not in {"false", "no", "0", "f", ""}


def team_settings(workload: Workload, container: str | None = None) -> TeamSettings:
    """Without a container, only the keys for the whole workload count."""
    limits = []
    for key, value in _keys(workload):
        setting, _, only = key.removeprefix(PREFIX).partition(".")
        if setting not in _SETTINGS or only not in {"", container}:
            continue
        if setting == "skip":
            if is_true(value):
                return TeamSettings(f"the workload is annotated {key}")
            continue
        try:
            limits.append(_limits(setting, value[: _MAX_VALUE_LENGTH + 1].strip()))
        except ValueError as error:
            # The team wanted less than the policy allows, and we can't tell how much less.
            return TeamSettings(f"{key} {error}", is_invalid=True)
    return TeamSettings(limits=tuple(limits))


def invalid_keys(workload: Workload) -> list[str]:
    problems, containers = [], [each.name for each in workload.containers]
    for key, value in _keys(workload):
        setting, _, only = key.removeprefix(PREFIX).partition(".")
        if key in _OUR_OWN:
            continue
        if setting not in _SETTINGS:
            close = suggestion(setting, _SETTINGS).replace("'", f"'{PREFIX}", 1)
            problems.append(
                f"{excerpt(key)} is not a key that the updater reads{close or '; it reads skip, allow and range'}"
            )
        elif only and only not in containers:
            problems.append(
                f"{excerpt(key)} names no container of the pod{suggestion(only, containers[:50])}"
            )
        elif setting != "skip":
            try:
                _limits(setting, value[: _MAX_VALUE_LENGTH + 1].strip())
            except ValueError as error:
                problems.append(f"{key} {error}, so nothing is updated")
    return list(dict.fromkeys(problems))[:_MAX_PROBLEMS]


def _keys(workload: Workload) -> list[tuple[str, str]]:
    pairs = (*workload.annotations.items(), *workload.labels.items(), *workload.pod.settings)
    return [each for each in pairs if each[0].startswith(PREFIX)]


@lru_cache(maxsize=256)
def _limits(setting: str, value: str) -> Limits:
    if setting == "allow":
        if value not in {"patch", "minor", "major"}:
            raise ValueError("must be patch or minor")
        return Limits(value)  # type: ignore[arg-type]
    try:
        return Limits("major", Range.parse(value if len(value) <= _MAX_VALUE_LENGTH else ""))
    except ValueError:
        raise ValueError('must be a version range, such as "~1.4"') from None
