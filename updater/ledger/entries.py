"""What is stored of one workload, in parts that each have one owner. Add to this format, but never rename."""

from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from typing import Literal, Self

from pydantic import AwareDatetime, Field

from updater.ledger.image_diff import ImageDiff
from updater.ledger.job_runs import AwaitedImage, Migration
from updater.ledger.progress import NO_PROGRESS, Progress
from updater.ledger.stored import Stored, T, shared_default
from updater.model.holds import HOLDS, USUAL_CODE, HoldRule
from updater.model.image import DIGEST
from updater.model.outcomes import closed_reason
from updater.model.record import Record, describe_backup
from updater.model.request import Request, Requester, Verb
from updater.model.text import excerpt
from updater.model.workload import Key

MAX_HISTORY = 12
MAX_REASON_LENGTH = 1200
_MAX_DIGESTS = 10
_MAX_USED_REQUESTS = 50


def with_digests(digests: tuple[str, ...], more: Iterable[str]) -> tuple[str, ...]:
    """Adds to one of an entry's lists of digests, and drops the oldest beyond its limit."""
    return tuple(dict.fromkeys([*filter(DIGEST.fullmatch, digests), *more]))[-_MAX_DIGESTS:]


def without_digests(digests: tuple[str, ...], unwanted: Collection[str]) -> tuple[str, ...]:
    return tuple(each for each in digests if each not in unwanted)


def without_keys(by_digest: Mapping[str, T], unwanted: Collection[str]) -> dict[str, T]:
    return {digest: each for digest, each in by_digest.items() if digest not in unwanted}


class Soak(Stored):
    """How the pods do on an image while no rollout watches them. A later wave may wait for it."""

    policy: str
    digest: str
    state: Literal["rolling", "failed", "passed"] = "rolling"
    failure: str = ""
    clocks: Progress = shared_default(NO_PROGRESS)


class Running(Stored):
    """What a container runs. If we deployed it, its update set has the signer and the approver."""

    image: str
    problem: Literal["", "blocked", "failed", "stalled", "crashing"] = ""
    note: str = ""
    """The problem in words, or a failure elsewhere that is none here."""
    soak: Soak | None = None
    last_soak: Soak | None = None
    """While it has no pods to judge: the release that they last ran."""


class Offered(Stored):
    """What was last decided for a container. The fields are those of its record."""

    outcome: str
    policy: str
    reason: str
    """Without what it says of a closed window."""
    code: str = ""
    """The reason code, where the outcome and the hold don't imply it."""
    closed: str = ""
    """Why maintenance is closed, if there is more to say than that no trigger is open."""
    has_note: bool = False
    group: str = ""
    current_version: str | None = None
    next_version: str | None = None
    image: str | None = None
    next_window: str | None = None
    pending: str | None = None
    hold: str | None = None
    diff: ImageDiff | None = None
    """For the page. It is dropped when room is short."""

    @property
    def reason_code(self) -> str:
        return self.code or USUAL_CODE.get(self.hold) or self.pending or self.outcome

    @property
    def rule(self) -> HoldRule | None:
        """None unless it is held, in a way that this release knows."""
        return HOLDS.get(self.reason_code) if self.hold else None

    @property
    def whole_reason(self) -> str:
        return closed_reason(self.closed, self.next_window, self.reason) if self.pending else self.reason


class Stall(Stored):
    """A digest whose rollout stalled on this workload."""

    attempts: int
    retry_at: AwareDatetime | None = None
    """None if it failed to fix a workload that was failing already, or if a migration's result is unknown."""
    is_of_job: bool = False
    """A Job of `before` has failed, and nothing was written."""


class Redeploy(Stored):
    """A deploy tool, and not a person, has replaced our update."""

    by: str
    reapply: bool = False
    is_repeated: bool = False
    """It came within minutes of our applying the update again."""


class Fault(Stored):
    """Why a rollout failed or stalled here. The history has only the start of that, and not for long."""

    cause: str
    kept: str = ""
    """Why it was not rolled back. That is true only while the release runs."""


class Holds(Stored):
    """What earlier rollouts and policies hold against a release on this workload."""

    failed: tuple[str, ...] = ()
    """Digests whose rollout failed here. They stay held here even if they later pass elsewhere."""
    reverted: tuple[str, ...] = ()
    stalled: dict[str, Stall] = Field(default_factory=dict)
    """By digest."""
    redeployed: dict[str, Redeploy] = Field(default_factory=dict)
    """By digest."""
    faults: dict[str, Fault] = Field(default_factory=dict)
    """By digest, for the last rollout that had one."""
    migrations: tuple[Migration, ...] = ()
    migrated_to: dict[str, AwaitedImage] = Field(default_factory=dict)
    """By container, from its migration's success until it gets another image."""
    backups: tuple[str, ...] = ()
    """Those from before a migration or a failed release, until a release passes. A later one may hold damaged data."""
    interrupted: tuple[str, ...] = ()
    """The digests of an update that lost its window while its Jobs ran, until the next write."""
    former_policies: tuple[str, ...] = ()
    """The UpdatePolicies that it has left, and policies that left the config. Their failed digests stay held here."""
    paused_under: dict[str, str] = Field(default_factory=dict)
    """By container: the paused policy that it has left. That pause covers it to its end."""

    @property
    def backup_note(self) -> str:
        return describe_backup(", ".join(self.backups))


class SeenRequest(Stored):
    """The request that a verb's annotation holds."""

    checksum: str
    is_verified: bool = True
    is_decided: bool = False
    """What the entry is offered was decided with it in mind."""


class Requests(Stored):
    """What people have asked for."""

    approved: tuple[str, ...] = ()
    retried: tuple[str, ...] = ()
    requesters: dict[str, Requester] = Field(default_factory=dict)
    """By digest: who approved or retried it."""
    seen: dict[str, SeenRequest] = Field(default_factory=dict)
    """By verb."""
    used: dict[str, AwareDatetime] = Field(default_factory=dict)
    """By `verb:id`: the time at which each expires."""
    used_until: dict[str, AwareDatetime] = Field(default_factory=dict)
    """By verb. A request that expires by then counts as used, because its id may have been dropped for room."""

    def has_used(self, verb: Verb, request: Request) -> bool:
        is_older = verb in self.used_until and request.expires <= self.used_until[verb]
        return is_older or f"{verb}:{request.id}" in self.used

    def with_used(self, verb: Verb, request: Request, now: datetime) -> Self:
        used = {name: expires for name, expires in self.used.items() if expires > now}
        used[f"{verb}:{request.id}"], until = request.expires, dict(self.used_until)
        of_verb = [name for name in used if name.startswith(f"{verb}:")]
        for name in sorted(of_verb, key=used.__getitem__)[:-_MAX_USED_REQUESTS]:
            until[verb] = used.pop(name)
        return self.replace(used=used, used_until=until)


class Deletion(Stored):
    """A pod that is about to be deleted. It is stored first, so that a crash can't lose the audit record."""

    pod: str
    uid: str
    policy: str
    trigger: str | None
    reason: str


class DeletedPods(Stored):
    """The stuck pods that we deleted for one revision."""

    revision: str = ""
    uids: dict[str, str] = Field(default_factory=dict)
    """By name."""
    unconfirmed: Deletion | None = None


class HistoryItem(Stored):
    """A line of `updater history`."""

    at: AwareDatetime
    outcome: str
    policy: str
    reason: str
    container: str | None = None
    current_version: str | None = None
    next_version: str | None = None
    requested_by: str | None = None
    request_reason: str | None = None
    hold: str | None = None
    image: str | None = None
    verified_by: str | None = None
    commit: str | None = None
    pull_request: str | None = None
    unresolved: str | None = None
    job: str | None = None
    backup: str | None = None

    @classmethod
    def of(cls, record: Record, at: datetime) -> Self:
        fields = {name: getattr(record, name) for name in _FROM_RECORD}
        return cls(at=at.replace(microsecond=0), reason=excerpt(record.reason), **fields)


_FROM_RECORD = HistoryItem.model_fields.keys() - {"at", "reason"}


class Entry(Stored):
    key: Key
    uid: str
    running: dict[str, Running] = Field(default_factory=dict)
    """By container. See `reconcile/running.py`."""
    offered: dict[str, Offered] = Field(default_factory=dict)
    """By container. See `reconcile/status.py`."""
    holds: Holds = shared_default(Holds())
    """See `rollout/effects.py`."""
    requests: Requests = shared_default(Requests())
    """See `reconcile/requests.py`."""
    deleted_pods: DeletedPods = shared_default(DeletedPods())
    """See `rollout/stuck_pods.py`."""
    runs_since: dict[str, AwareDatetime] = Field(default_factory=dict)
    """When we first saw the workload run each digest that someone else deployed."""
    pulled_from: tuple[str, ...] = ()
    """The repositories that its pods have pulled from, of those that need our own login. See `decide/own_login.py`."""
    history: tuple[HistoryItem, ...] = ()
    is_history_cut: bool = False
    """Older records were dropped for room."""
    deleted_at: AwareDatetime | None = None
    """When we found the workload gone. Such an entry has nothing but its history."""

    @property
    def has_diffs(self) -> bool:
        return any(each.diff for each in self.offered.values())

    def without_diffs(self) -> Self:
        return self.replace(offered={name: each.replace(diff=None) for name, each in self.offered.items()})

    def with_history(self, record: Record, at: datetime) -> Self:
        return self.with_latest((*self.history, HistoryItem.of(record, at)))

    def with_latest(self, history: tuple[HistoryItem, ...], limit: int = MAX_HISTORY) -> Self:
        is_cut = self.is_history_cut or len(history) > limit
        return self.replace(history=history[-limit:] if limit else (), is_history_cut=is_cut)
