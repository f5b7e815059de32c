"""Accepts the requests that people leave in a workload's annotations. `commands/requests.py` is the sending side."""

from dataclasses import dataclass

from updater.ledger.entries import SeenRequest, with_digests, without_digests, without_keys
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.request import LIFETIME, Request, Verb, checksum_of
from updater.model.time import Clock
from updater.model.workload import PREFIX, Workload
from updater.policy.team_settings import invalid_keys
from updater.rollout.recorder import Recorder

_MAX_REQUESTERS = 5


@dataclass(frozen=True, slots=True)
class RequestReader:
    recorder: Recorder
    ledger: Ledger
    clock: Clock
    has_admission_policy: bool

    def accept(self, state: WorkloadState) -> None:
        """Moves approvals and retries into the ledger, where they outlast the annotation.

        `now` is used by the update that it allows, and `rollback` by the state machine.
        """
        state.invalid_annotations += invalid_keys(state.workload)
        if not state.workload.annotations or self.ledger.problem_for(state.key):
            return
        now, requests, holds = self.clock(), state.entry.requests, state.entry.holds
        for verb in LIFETIME:
            try:
                request = Request.on(state.workload, verb, now)
                if request and not requests.has_used(verb, request):
                    self._note(state, verb, request)
            except ValueError as error:
                state.invalid_annotations.append(str(error))
        if request := state.request("approve", now):
            state.set_requests(approved=with_digests(requests.approved, request.digests))
            self._use(state, "approve", request)
        if request := state.request("retry", now):
            state.set_requests(retried=with_digests(requests.retried, request.digests))
            stalled = without_keys(holds.stalled, request.digests)
            state.set_holds(reverted=without_digests(holds.reverted, request.digests), stalled=stalled)
            self._use(state, "retry", request)

    def drop_stale_rollback(self, state: WorkloadState) -> None:
        """Comes after the rollouts have advanced. A request that they may still use stays."""
        if not state.workload.annotations or not (request := state.request("rollback", self.clock())):
            return
        latest = state.latest
        is_pending = latest and not latest.is_rolling_back and set(latest.digests) <= set(request.digests)
        if not is_pending and not self.ledger.problem_for(state.key):
            self.recorder.use_request(state, "rollback", request)
            state.warnings.append("`updater rollback` did nothing, because its update was no longer in place")

    def _note(self, state: WorkloadState, verb: Verb, request: Request) -> None:
        """A request is verified when it is first seen, since the workload's generation then moves on."""
        text, seen = state.workload.annotations[PREFIX + verb], state.entry.requests.seen.get(verb)
        if seen is None or seen.checksum != checksum_of(text):
            is_verified = not self.has_admission_policy or _was_admitted_as_new(state.workload, text)
            seen = SeenRequest(checksum=checksum_of(text), is_verified=is_verified)
            state.set_requests(seen=state.entry.requests.seen | {verb: seen})
        if not seen.is_verified and (verb == "approve" or request.force):
            what = "`updater approve`" if verb == "approve" else "`--force`"
            state.invalid_annotations.append(
                f"{what} is ignored, because the workload changed before we read it; send it again"
            )

    def _use(self, state: WorkloadState, verb: Verb, request: Request) -> None:
        kept = without_keys(state.entry.requests.requesters, request.digests).items()
        added = [(digest, request.requester) for digest in request.digests if request.requester]
        state.set_requests(requesters=dict([*kept, *added][-_MAX_REQUESTERS:]))
        self.recorder.use_request(state, verb, request)


def _was_admitted_as_new(workload: Workload, text: str) -> bool:
    """The admission policy lets an undo bring back another user's request, but only one of an earlier generation."""
    return workload.kind != "Deployment" or f',"generation":{workload.generation},' in text
