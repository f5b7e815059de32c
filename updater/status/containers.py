"""Works out each container's state from its workload's ledger entry. Every view of the fleet starts here."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from updater.ledger.entries import Applied, ContainerOutcome, Entry
from updater.ledger.rollouts import Change, Rollout
from updater.model.image import ImageRef, describe_versions, digest_of
from updater.model.workload import PREFIX, Key
from updater.rollout import phases
from updater.status.states import State

_BY_HOLD = {
    "state": State.LEDGER,
    "failed": State.FAILED,
    "stalled": State.STALLED,
    "reverted": State.REVERTED,
    "approval": State.APPROVAL,
    "review": State.REVIEW,
    "paused": State.PAUSED,
    "blocked": State.BLOCKED,
    "platform": State.PLATFORM,
    "downgrade": State.DOWNGRADE,
    "sync": State.SYNC,
    "wave": State.WAVE,
    "unproven": State.UNPROVEN,
    "group": State.GROUP,
    "concurrency": State.CONCURRENCY,
    "rollout": State.ROLLOUT,
    "age": State.AGE,
}
_BY_OUTCOME = {
    "CheckFailed": State.CHECK_FAILED,
    "ImageNotTrusted": State.UNTRUSTED,
    "Skipped": State.SKIPPED,
    "NoNewVersion": State.CURRENT,
    "WouldUpdate": State.WOULD_UPDATE,
}
_CLOSED_WINDOW = re.compile(r"^no trigger is open; |the next window opens at \S+; ")
_RUNS_FAILED = re.compile(r"the running image failed its rollout(?!.*healthy here)")
_FAULTS = {"RolloutFailed", "RolloutStalled"}


class ContainerView(NamedTuple):
    key: Key
    container: str
    policy: str
    state: State
    reason: str
    outcome: str = ""
    """As the audit log has it, such as `Held (approval)`. Empty if the state doesn't come from the outcome."""
    old: str = ""
    """The version before the release. For a container that has no release in hand, the one that it runs."""
    new: str = ""
    image: str = ""
    """The release that the state is about."""
    next_window: str = ""
    group: str = ""
    can_roll_back: bool = False

    @property
    def repository(self) -> str:
        image = parse_image(self.image)
        return image.repository if image else ""


def parse_image(text: str) -> ImageRef | None:
    try:
        return ImageRef.parse(text) if text else None
    except ValueError:
        return None


def outcome_text(outcome: str, hold: str | None, pending: str | None) -> str:
    detail = ", ".join(filter(None, [pending, hold]))
    return f"{outcome} ({detail})" if detail else outcome


def containers_of(entry: Entry) -> Iterator[ContainerView]:
    rollout = entry.rollout
    for name in dict.fromkeys([*entry.decisions, *(rollout.changes if rollout else ())]):
        if rollout and name in rollout.changes:
            yield in_flight(entry, name, rollout)
        else:
            yield container_status(entry, name, entry.decisions[name])


def container_status(
    entry: Entry, container: str, decision: ContainerOutcome, running: str = ""
) -> ContainerView:
    """For a container without a rollout in flight. `running` is its image, if the caller knows it."""
    applied = entry.applied.get(container)
    if applied and (applied.is_undone or (running and not applied.change.is_in_place(running))):
        applied = None
    # This comes before the outcome, which may be about a later release or a closed window.
    if applied and applied.verdict in {"failed", "stalled"}:
        return _left_in_place(entry, container, decision, applied)
    state, running = _state_of(entry, decision), running or (applied.change.image if applied else "")
    image, (old, new) = decision.image or running, _versions(decision, running)
    reason = _CLOSED_WINDOW.sub("", decision.reason) if decision.pending else decision.reason
    if state is State.RUNS_FAILED and new:
        image, new = running, ""
    if state is State.CURRENT and new:
        old, new = (new if decision.outcome == "Updated" else old), ""
    pending = "WouldUpdate" if decision.pending == "Updated" else decision.pending
    if state is State.FAILED or state is State.STALLED:
        reason = "; ".join(filter(None, [_last_fault(entry, container, decision.next_version), reason]))
    return ContainerView(
        entry.key,
        container,
        decision.policy,
        state,
        reason,
        outcome_text(decision.outcome, decision.hold, pending),
        old,
        new,
        image,
        (decision.next_window or "") if state is State.WINDOW else "",
        can_roll_back=bool(applied) and container in entry.last_applied(),
    )


def versions_of(change: Change) -> tuple[str, str]:
    """With digests, if the tag stays the same."""
    is_unpinned = change.previous_digest and not digest_of(change.previous)
    old = parse_image(f"{change.previous}@{change.previous_digest}" if is_unpinned else change.previous)
    new = parse_image(change.image)
    return describe_versions(old, new) if old and new else (change.previous, change.image)


def _state_of(entry: Entry, decision: ContainerOutcome) -> State:
    outcome = decision.pending or decision.outcome
    if decision.hold in {"failed", "blocked"} and not decision.next_version:
        return State.RUNS_FAILED if decision.hold == "failed" else State.RUNS_BLOCKED
    # While a later release waits, only the reason tells that the running one has failed elsewhere.
    if _RUNS_FAILED.search(decision.reason):
        return State.RUNS_FAILED
    if decision.hold == "reverted" and digest_of(decision.image or "") in entry.redeployed:
        return State.REDEPLOYED
    if decision.hold:
        return _BY_HOLD.get(decision.hold, State.OTHER)
    if outcome == "Updated":
        # An update without a rollout has ended already, as a CronJob's does.
        return State.WINDOW if decision.pending else State.CURRENT
    if outcome == "Skipped" and decision.reason.startswith(PREFIX):
        return State.INVALID_ANNOTATION
    return _BY_OUTCOME.get(outcome, State.OTHER)


def _versions(decision: ContainerOutcome, running: str) -> tuple[str, str]:
    old, new = decision.current_version or "", decision.next_version or ""
    if old == new and (image := parse_image(decision.image or "")):
        # The ledger has the running digest only if we deployed it, but the reason may name it.
        named = re.search(r"to replace (\S+@sha256:[0-9a-f]{12})", decision.reason)
        before = parse_image(running) or ImageRef(image.repository, image.tag)
        old, new = describe_versions(before, image)
        return named[1] if named else old, new
    return old, new


def _left_in_place(
    entry: Entry, container: str, decision: ContainerOutcome, applied: Applied
) -> ContainerView:
    old, new = versions_of(applied.change)
    reason = _last_fault(entry, container, new.partition("@")[0]) or f"the rollout {applied.verdict}"
    if decision.next_version and decision.image != applied.change.image:
        reason += f". Next: {decision.reason}"
    return ContainerView(
        entry.key,
        container,
        applied.policy,
        State.LEFT_FAILED if applied.verdict == "failed" else State.LEFT_STALLED,
        reason,
        old=old,
        new=new,
        image=applied.change.image,
        group=applied.group.key.name if applied.group else "",
        can_roll_back=container in entry.last_applied(),
    )


def _last_fault(entry: Entry, container: str, version: str | None) -> str:
    faults = (each for each in reversed(entry.history) if each.outcome in _FAULTS)
    return next(
        (each.reason for each in faults if (each.container, each.next_version) == (container, version)), ""
    )


def in_flight(entry: Entry, container: str, rollout: Rollout) -> ContainerView:
    state, reason = State.ROLLING, ""
    if phases.is_rolling_back(rollout):
        state, reason = State.ROLLING_BACK, rollout.why
    elif rollout.canary and phases.is_in_canary(rollout):
        approved = all(each in entry.approved for each in rollout.digests)
        state = State.MANUAL_CANARY if rollout.canary.manual and not approved else State.CANARY
    elif rollout.git and phases.is_pending(rollout):
        state, git = State.SYNCING, rollout.git
        reason = f"commit {git.commit[:12]} is not deployed yet" if git.commit else ""
        reason = reason or (git.pull_request.url if git.pull_request else "")
    elif rollout.on_delete:
        state = State.ON_DELETE
    change = rollout.changes[container]
    old, new = versions_of(change)
    return ContainerView(
        entry.key,
        container,
        rollout.policy,
        state,
        reason,
        old=old,
        new=new,
        image=change.image,
        group=rollout.group.key.name if rollout.group else "",
    )
