"""Works out each container's state from what it runs and what it is offered. Every view of the fleet starts here."""

from collections.abc import Iterator
from typing import NamedTuple

from updater.ledger.changes import Change
from updater.ledger.entries import Entry, HistoryItem, Offered
from updater.ledger.image_diff import ImageDiff
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef, describe_versions, digest_of, parse_image
from updater.model.policy_ids import names_of, policy_name
from updater.model.record import NOT_ROLLED_BACK
from updater.model.workload import Key
from updater.rollout.checks import CheckResults
from updater.status.states import CURRENT, RUNS_A_BAD_RELEASE, SKIPPED, STATES, WINDOW, State

_FAULTS = {"RolloutFailed", "RolloutStalled"}


class ContainerView(NamedTuple):
    key: Key
    container: str
    policy_id: str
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
    paused_under: str = ""
    has_note: bool = False
    """The reason says more than the state does."""
    command: str = ""
    """Another tool's, which lets the rollout go on."""
    runs: str = ""
    """The image in the workload, whatever the state is about."""
    offered: str = ""
    """The image that it waits for, or that was refused."""
    may_follow_tag: bool = False
    """Other builds may have the tag of the image that it runs."""
    diff: ImageDiff | None = None
    """What differs in `offered`."""

    @property
    def policy(self) -> str:
        return policy_name(self.policy_id)

    def is_under(self, policy: str | None) -> bool:
        """A policy of the config also has its teams' containers. None stands for any."""
        return policy is None or policy in names_of(self.policy_id)

    @property
    def repository(self) -> str:
        image = parse_image(self.image)
        return image.repository if image else ""


def outcome_text(outcome: str, hold: str | None, pending: str | None) -> str:
    detail = ", ".join(filter(None, [pending, hold]))
    return f"{outcome} ({detail})" if detail else outcome


def containers_of(state: WorkloadState) -> Iterator[ContainerView]:
    rollout = state.rollout
    # One that is leaving has no release in hand, and is shown only if it is stuck.
    changes = rollout.changes if rollout and (rollout.phase != "leaving" or rollout.error) else {}
    for name in dict.fromkeys([*state.entry.offered, *changes]):
        view = in_flight(state, name, rollout) if rollout and name in changes else at_rest(state, name)
        runs, offered = image_in(state, name), state.entry.offered.get(name)
        coming = changes[name].image if name in changes and not (rollout and rollout.is_rolling_back) else ""
        coming = (offered.image if offered and offered.image != runs else "") or coming
        ours = rollout or state.finished(name)
        group = (offered.group if offered else "") or (ours.group if ours else "")
        deployed = deployed_by(state, name)
        may_follow_tag = deployed is None or deployed.changes[name].keeps_tag
        diff = offered.diff if offered and offered.image == coming else None
        yield view._replace(
            runs=runs,
            offered=coming if coming != runs else "",
            group=group,
            may_follow_tag=may_follow_tag,
            diff=diff,
        )


def deployed_by(state: WorkloadState, container: str) -> Rollout | None:
    """The rollout that gave the container the image that it has now."""
    running, rollout = state.entry.running.get(container), state.rollout
    change = rollout.changes.get(container) if rollout and rollout.is_advancing else None
    if rollout and change and (change.is_in_place(running.image) if running else rollout.phase == "rolling"):
        return rollout
    ours = state.finished(container)
    return ours if ours and (not running or ours.changes[container].is_in_place(running.image)) else None


def last_deployed(state: WorkloadState, view: ContainerView) -> HistoryItem | None:
    """Once a rollback has brought a release back, only the history has its signer."""
    updates = (each for each in reversed(state.entry.history) if each.outcome == "Updated")
    return next(
        (each for each in updates if (each.container, each.image) == (view.container, view.runs)), None
    )


def image_in(state: WorkloadState, container: str) -> str:
    """With its digest, if we know one that the workload doesn't name."""
    if ours := deployed_by(state, container):
        return ours.changes[container].image
    if (running := state.entry.running.get(container)) is None:
        return ""
    return f"{running.image.partition('@')[0]}@{running.soak.digest}" if running.soak else running.image


def offer_of(state: WorkloadState, view: ContainerView) -> ContainerView | None:
    """The view of what a container is offered, where its own state is about what it runs."""
    offered = state.entry.offered.get(view.container)
    if not offered or not offered.image or view.offered in {"", view.image} or _state_of(offered) is CURRENT:
        return None
    old, new = _versions(offered, view.runs)
    return view._replace(
        state=_state_of(offered), reason=offered.whole_reason, old=old, new=new, image=view.offered
    )


def at_rest(state: WorkloadState, container: str) -> ContainerView:
    """For a container without a rollout in flight. What it runs comes before what it is offered."""
    entry, ours = state.entry, state.finished(container)
    offered, running = entry.offered[container], entry.running.get(container)
    can_roll_back = ours is not None and ours is state.latest
    if ours and ours.verdict in {"failed", "stalled"}:
        return _left_in_place(entry, container, ours)._replace(can_roll_back=can_roll_back)
    runs = ours.changes[container].image if ours else running.image if running else ""
    shown, image, (old, new) = _state_of(offered), offered.image or runs, _versions(offered, runs)
    reason = "; ".join(filter(None, [offered.closed, offered.reason]))
    if running and running.problem in RUNS_A_BAD_RELEASE:
        if RUNS_A_BAD_RELEASE[running.problem] is not shown:
            reason = ". Next: ".join(filter(None, [running.note, reason if new or not running.note else ""]))
        shown, image, old, new = RUNS_A_BAD_RELEASE[running.problem], runs, offered.current_version or "", ""
    elif shown is CURRENT and new:
        old, new = (new if offered.outcome == "Updated" else old), ""
    elif offered.hold in {"failed", "stalled"}:
        reason = "; ".join(
            filter(None, [_fault(entry, container, offered.image or "", is_running=False), reason])
        )
    if _is_left_behind(entry, container):
        shown = shown if shown.section == "problem" else STATES["MigrationWaits"]
        reason = f"a migration has run, and this is still the old version; {reason}"
    is_about_a_release = (
        offered.hold or container in entry.holds.migrated_to or shown in RUNS_A_BAD_RELEASE.values()
    )
    reason = _with_backups(entry, reason) if shown.section == "problem" and is_about_a_release else reason
    pending = "WouldUpdate" if offered.pending == "Updated" else offered.pending
    outcome = outcome_text(offered.outcome, offered.hold, pending)
    return ContainerView(
        entry.key, container, offered.policy, shown, reason, outcome, old, new, image
    )._replace(
        next_window=(offered.next_window or "") if shown is WINDOW else "",
        can_roll_back=can_roll_back,
        has_note=bool(offered.has_note or offered.closed or (running and running.note)),
        paused_under=entry.holds.paused_under.get(container, ""),
    )


def _with_backups(entry: Entry, reason: str) -> str:
    backups = entry.holds.backup_note
    return reason if backups in reason else f"{reason}; {backups}"


def _is_left_behind(entry: Entry, container: str) -> bool:
    rule = entry.offered[container].rule
    return container in entry.holds.migrated_to and not (rule and rule.ends_soon)


def in_flight(state: WorkloadState, container: str, rollout: Rollout) -> ContainerView:
    shown, reason, receipt = "OnDelete" if rollout.settings.on_delete else "Rolling", "", rollout.receipt
    shown, sync = "JobRunning" if rollout.phase == "preparing" else shown, rollout.sync
    if rollout.rollback and rollout.is_rolling_back:
        shown = (
            "RevertFailed"
            if (rollout.error or sync.problem) and rollout.phase != "recovering"
            else "RollingBack"
        )
        reason = rollout.rollback.why + f"; {receipt.pull_request} is not merged" * rollout.awaits_review
    elif (why := rollout.job_hold) and not rollout.error:
        shown, reason = why.code, f"it {why.reason}"
    elif no_data := _no_data(rollout):
        shown, reason = "NoData", no_data
    elif rollout.clocks.pause:
        shown, reason = "ControllerWaits", rollout.clocks.pause
    elif rollout.is_in_canary:
        shown = "ManualCanary" if state.awaits_promotion else "Canary"
    elif rollout.error:
        shown = "WriteFailed"
    elif rollout.is_pending and rollout.verdict:
        reason = _fault(state.entry, container, rollout.changes[container].image, is_running=True)
        return view_of(rollout, container, STATES["LeftFailed"], reason)._replace(can_roll_back=True)
    elif sync.problem:
        shown = "SyncStalled"
    elif rollout.is_pending:
        shown = "SyncSuspended" if sync.is_suspended else "Deploying" if rollout.is_chart_patch else "Syncing"
        reason = (
            f"commit {receipt.commit[:12]} is not deployed yet" if receipt.commit else receipt.pull_request
        )
    checks = (each.progress for each in rollout.active_jobs if each.is_check and shown != "NoData")
    # A revert's refusal is both.
    details = [reason, *checks, sync.detail, "" if sync.problem == "RevertRefused" else rollout.error]
    return view_of(rollout, container, STATES[shown], "; ".join(filter(None, details)))._replace(
        command=sync.command
    )


def _no_data(rollout: Rollout) -> str:
    clocks = rollout.clocks
    return (
        CheckResults(clocks.checks, waiting_for=tuple(clocks.checks)).no_data
        if clocks.reported_no_data
        else ""
    )


def view_of(rollout: Rollout, container: str, shown: State, reason: str = "") -> ContainerView:
    """For a state that is about the rollout's release."""
    change = rollout.changes[container]
    view = ContainerView(rollout.key, container, rollout.policy, shown, reason, "", *versions_of(change))
    return view._replace(image=change.image, group=rollout.group)


def versions_of(change: Change) -> tuple[str, str]:
    """With digests, if the tag stays the same."""
    is_unpinned = change.previous_digest and not digest_of(change.previous)
    old = parse_image(f"{change.previous}@{change.previous_digest}" if is_unpinned else change.previous)
    new = parse_image(change.image)
    return describe_versions(old, new) if old and new else (change.previous, change.image)


def _state_of(offered: Offered) -> State:
    if offered.reason_code == "Updated":
        # An update without a rollout has ended already, as a CronJob's does.
        return WINDOW if offered.pending else CURRENT
    return STATES.get(offered.reason_code, SKIPPED if offered.outcome == "Skipped" else STATES["Other"])


def _versions(offered: Offered, running: str) -> tuple[str, str]:
    old, new = offered.current_version or "", offered.next_version or ""
    if old == new and (image := parse_image(offered.image or "")):
        return describe_versions(parse_image(running) or ImageRef(image.repository, image.tag), image)
    return old, new


def _left_in_place(entry: Entry, container: str, ours: Rollout) -> ContainerView:
    change, offered = ours.changes[container], entry.offered[container]
    reason = _fault(entry, container, change.image, is_running=True) or f"the rollout {ours.verdict}"
    reason = _with_backups(entry, reason)
    if offered.next_version and offered.image != change.image:
        reason += f". Next: {offered.whole_reason}"
    shown = STATES["LeftFailed" if ours.verdict == "failed" else "LeftStalled"]
    return view_of(ours, container, shown, reason)


def _fault(entry: Entry, container: str, image: str, *, is_running: bool) -> str:
    """What was wrong with a release here. If a later one has had a fault since, only the history can tell."""
    if fault := entry.holds.faults.get(digest_of(image)):
        return "; ".join(filter(None, [fault.cause, fault.kept * is_running]))
    release = parse_image(image)
    faults = (each for each in reversed(entry.history) if each.outcome in _FAULTS)
    own = (
        each for each in faults if (each.container, each.next_version) == (container, release and release.tag)
    )
    # That its revert had to wait is not what was wrong with it.
    own = (each for each in own if not each.reason.startswith("the revert "))
    return next((each.reason for each in own if is_running or each.unresolved != NOT_ROLLED_BACK), "")
