"""Accepts the requests that people leave in a workload's annotations. `commands/requests.py` is the sending side."""

import hashlib
from dataclasses import replace

from updater.ledger.entries import SeenRequest, with_digests, without_digests
from updater.model.request import LIFETIME, Request, Verb
from updater.model.workload import PREFIX, Workload
from updater.policy.team_settings import invalid_keys
from updater.rollout.recorder import Recorder
from updater.rollout.state import WorkloadState

_MAX_REQUESTERS = 5


def checksum_of(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def accept_requests(state: WorkloadState, recorder: Recorder, *, has_admission_policy: bool) -> WorkloadState:
    """Moves approvals and retries into the ledger, where they outlast the annotation.

    `now` is used by the update that it allows, and `rollback` by the rollout controller.
    """
    if problems := invalid_keys(state.workload):
        state = replace(state, invalid_annotations=tuple(problems))
    if not state.workload.annotations or recorder.ledger.problem_for(state.workload.key):
        return state
    now, before = recorder.clock(), state.entry
    for verb in LIFETIME:
        try:
            if (request := Request.on(state.workload, verb, now)) and not state.entry.has_used(verb, request):
                state = _note(state, verb, request, has_admission_policy=has_admission_policy)
        except ValueError as error:
            state = replace(state, invalid_annotations=(*state.invalid_annotations, str(error)))
    if request := state.request("approve", now):
        state = state.with_entry(approved=with_digests(before.approved, request.digests))
        state = recorder.use_request(_with_requester(state, request), "approve", request)
    if request := state.request("retry", now):
        retried = with_digests(before.retried, request.digests)
        reverted = without_digests(before.reverted, request.digests)
        stalled = {digest: each for digest, each in before.stalled.items() if digest not in request.digests}
        state = state.with_entry(retried=retried, reverted=reverted, stalled=stalled)
        state = recorder.use_request(_with_requester(state, request), "retry", request)
    if state.entry is not before:
        recorder.ledger.put(state.entry)
    return state


def _note(state: WorkloadState, verb: Verb, request: Request, *, has_admission_policy: bool) -> WorkloadState:
    """A request is verified when it is first seen, since the workload's generation then moves on."""
    text, seen = state.workload.annotations[PREFIX + verb], state.entry.seen_requests.get(verb)
    if seen is None or seen.checksum != checksum_of(text):
        is_verified = not has_admission_policy or _was_admitted_as_new(state.workload, text)
        seen = SeenRequest(checksum=checksum_of(text), is_verified=is_verified)
        state = state.with_entry(seen_requests=state.entry.seen_requests | {verb: seen})
    if not seen.is_verified and (verb == "approve" or request.force):
        what = "`updater approve`" if verb == "approve" else "`--force`"
        problem = f"{what} is ignored, because the workload changed before we read it; send it again"
        return replace(state, invalid_annotations=(*state.invalid_annotations, problem))
    return state


def _was_admitted_as_new(workload: Workload, text: str) -> bool:
    """The admission policy lets an undo bring back another user's request, but only one of an earlier generation."""
    return workload.kind != "Deployment" or f',"generation":{workload.generation},' in text


def _with_requester(state: WorkloadState, request: Request) -> WorkloadState:
    kept = [each for each in state.entry.requesters.items() if each[0] not in request.digests]
    added = [(digest, request.requester) for digest in request.digests if request.requester]
    return state.with_entry(requesters=dict([*kept, *added][-_MAX_REQUESTERS:]))
