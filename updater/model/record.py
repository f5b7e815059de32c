"""The record of an outcome: one audit log line, which also feeds Events, metrics, notifications and the ledger."""

from dataclasses import dataclass, fields, replace
from typing import Literal, Self, get_args

from updater.model.kinds import RELEASE_KINDS, kind_fields
from updater.model.policy_ids import config_policy, policy_name
from updater.model.request import Requester
from updater.model.text import shortened
from updater.model.workload import Key

OutcomeName = Literal[
    "Skipped",
    "MaintenanceNotTriggered",
    "CheckFailed",
    "NoNewVersion",
    "ImageNotTrusted",
    "Held",
    "Updated",
    "WouldUpdate",
    "JobStarted",
    "JobSucceeded",
    "JobFailed",
    "CanaryStarted",
    "RolledOut",
    "RolloutFailed",
    "RolloutStalled",
    "RolledBack",
    "PodDeleted",
    "AliasSwitched",
    "Proposed",
    "Committed",
    "SyncTerminated",
    "Paused",
    "Resumed",
    "Blocked",
    "Unblocked",
]
OUTCOME_NAMES: tuple[OutcomeName, ...] = get_args(OutcomeName)
FAILURE_OUTCOMES = frozenset({"CheckFailed", "ImageNotTrusted"})
_STATE_OUTCOMES = {
    "Skipped",
    "MaintenanceNotTriggered",
    "NoNewVersion",
    "Held",
    "WouldUpdate",
    *FAILURE_OUTCOMES,
}
ACTION_OUTCOMES = frozenset(OUTCOME_NAMES) - _STATE_OUTCOMES
"""Outcomes that are one-time events. The others describe a state that lasts until it changes."""

NOT_ROLLED_BACK = "not-rolled-back"
STILL_UNHEALTHY = "still-unhealthy"


@dataclass(frozen=True, slots=True, kw_only=True)
class Record:
    outcome: OutcomeName
    kind: str
    namespace: str
    name: str
    policy: str
    parent_policy: str | None = None
    """For an UpdatePolicy: the policy of the config that it refines."""
    reason: str
    """For people. No code reads it."""
    reason_code: str = ""
    """For programs: a row of the table of holds, why a rollout ended, or else the outcome's own name."""
    container: str | None = None
    """For an Application or a HelmRelease it is the chart, and is logged as that."""
    current_version: str | None = None
    next_version: str | None = None
    previous_image: str | None = None
    image: str | None = None
    trigger: str | None = None
    verified_by: str | None = None
    next_window: str | None = None
    pending: str | None = None
    hold: str | None = None
    pod: str | None = None
    job: str | None = None
    step: str | None = None
    """The entry of `before` or `checks` that the Job is for."""
    backup: str | None = None
    """On a failed release that stays: the Jobs that ran before it, apart from its migrations."""
    redeployed_by: str | None = None
    commit: str | None = None
    pull_request: str | None = None
    file: str | None = None
    requested_by: str | None = None
    request_reason: str | None = None
    source_url: str | None = None
    changes_url: str | None = None
    """It compares the running image's revision with the new one's."""
    image_changes: str | None = None
    """What else differs between them, in one line."""
    chart_changes: str | None = None
    """What a chart's new version changes, with a line for each thing."""
    command: str | None = None
    """Another tool's, with which a person can end a stall."""
    unresolved: str | None = None
    """`NOT_ROLLED_BACK` or `STILL_UNHEALTHY`, on a failure or stall that the updater does no more about."""

    @classmethod
    def about(cls, key: Key, outcome: OutcomeName, policy: str, reason: str, **details: str | None) -> Self:
        """`policy` is an id."""
        kind, namespace, name = key
        return cls(
            reason_code=details.pop("reason_code", None) or outcome,
            outcome=outcome,
            kind=kind,
            namespace=namespace,
            name=name,
            policy=(shown := policy_name(policy)),
            parent_policy=None if shown == policy else config_policy(policy),
            reason=shortened(reason),
            **details,
        )

    @property
    def key(self) -> Key:
        return Key(self.kind, self.namespace, self.name)

    @property
    def config_policy(self) -> str:
        return self.parent_policy or self.policy

    @property
    def level(self) -> Literal["info", "warning", "error"]:
        if self.outcome in FAILURE_OUTCOMES or self.outcome in {"RolloutFailed", "JobFailed"}:
            return "error"
        alarming = (
            self.pending in FAILURE_OUTCOMES
            or self.hold in {"state", "policy"}
            or self.redeployed_by
            or self.outcome in {"RolledBack", "RolloutStalled", "SyncTerminated", "Paused", "Blocked"}
        )
        return "warning" if alarming else "info"

    @property
    def reason_with_requester(self) -> str:
        requester = Requester(self.requested_by or "", self.request_reason or "")
        return f"{self.reason}; requested{requester}" if any(requester) else self.reason

    def with_requester(self, requester: Requester | None) -> Self:
        return replace(self, **requester.fields) if requester else self  # type: ignore[arg-type]

    @property
    def is_untrusted(self) -> bool:
        return (self.pending or self.outcome) == "ImageNotTrusted"

    @property
    def reports_redeploy(self) -> bool:
        """True of the record that is logged once for a redeploy, and not of the status that follows it."""
        return bool(self.redeployed_by and self.previous_image)

    def fields(self) -> dict[str, str]:
        names = _CHART_FIELDS if self.kind in RELEASE_KINDS else _FIELDS
        given = {
            logged: value for logged, name in names.items() if (value := getattr(self, name)) is not None
        }
        return given | kind_fields(self.kind)


def describe_backup(backup: str | None) -> str:
    return f"backed up by {backup}" if backup else ""


def part_of(kind: str) -> str:
    """What has a version in a workload of this kind. It is also the name of that field."""
    return "chart" if kind in RELEASE_KINDS else "container"


_FIELDS = {each.name: each.name for each in fields(Record)}
_CHART_FIELDS = {"chart" if each == "container" else each: each for each in _FIELDS}
