"""What came of a request, for `--wait`. No I/O."""

from typing import NamedTuple

from updater.commands.requests import current_status
from updater.ledger.entries import Entry
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.request import Verb, checksum_of

_ENDINGS = {"RolledOut", "RolloutFailed", "RolloutStalled", "RolledBack", "Skipped"}


class RequestResult(NamedTuple):
    succeeded: bool
    text: str


def result_of(verb: Verb, annotation: str, before: Entry, state: WorkloadState) -> RequestResult | None:
    """None while the daemon is still at work on it."""
    entry, rollout = state.entry, state.rollout
    seen = entry.requests.seen.get(verb)
    if seen is None or seen.checksum != checksum_of(annotation):
        return None
    if not seen.is_decided and verb != "rollback":
        return None
    decisions = entry.offered.values()
    waits_for_a_person = any(
        (each.rule and each.rule.ends == "person") or each.outcome == "MaintenanceNotTriggered"
        for each in decisions
    )
    if rollout and not (verb != "rollback" and _is_held_up(rollout, waits_for_a_person=waits_for_a_person)):
        return None
    new_history = [each for each in entry.history if each not in before.history]
    if endings := [each for each in new_history if each.outcome in _ENDINGS and not rollout]:
        wanted = "RolledBack" if verb == "rollback" else "RolledOut"
        texts = dict.fromkeys(f"{each.outcome}: {each.reason}" for each in endings)
        return RequestResult(endings[-1].outcome == wanted, "; ".join(texts))
    is_waiting = any(
        each.outcome == "Updated" or (each.outcome == "Held" and each.rule and each.rule.ends_soon)
        for each in decisions
    )
    if not seen.is_decided or (is_waiting and verb != "rollback" and not rollout):
        return None
    if verb == "rollback" and any(each.hold == "job" for each in new_history):
        return RequestResult(succeeded=True, text="the update was stopped before it was written")
    is_current = verb == "now" and {each.outcome for each in decisions} == {"NoNewVersion"}
    return RequestResult(is_current, current_status(entry))


def _is_held_up(rollout: Rollout, *, waits_for_a_person: bool) -> bool:
    if why := rollout.job_hold:
        return not why.rule.ends_soon
    return rollout.is_in_canary and waits_for_a_person
