"""Makes each decision of a reconcile, and stores when its digests were first seen, since deciding only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from updater.decide.decider import Decider
from updater.decide.decision import PolicyDecision
from updater.decide.own_login import OwnLogin
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.holds import HoldReason
from updater.model.image import digest_of
from updater.model.policy_ids import config_policy
from updater.model.time import Clock
from updater.model.workload import Container, Key
from updater.policy.policy import Policy

_MAX_RUNNING_DIGESTS = 5


@dataclass(slots=True, eq=False)
class Decided:
    """The containers that one policy owns in one workload. Each stage may replace their decision."""

    state: WorkloadState
    containers: Sequence[Container]
    decision: PolicyDecision

    @property
    def key(self) -> Key:
        return self.state.key

    @property
    def policy(self) -> Policy:
        return self.decision.policy

    @property
    def wants_update(self) -> bool:
        """Now, or once maintenance opens."""
        return self.decision.plan is not None and bool(self.decision.wanted)

    def hold(self, code: str, reason: str) -> None:
        self.decision = self.decision.held(HoldReason(code, reason))


@dataclass(frozen=True, slots=True)
class Decisions:
    decider: Decider
    own_login: OwnLogin
    ledger: Ledger
    clock: Clock

    async def decide(
        self,
        state: WorkloadState,
        policy: Policy,
        containers: Sequence[Container],
        version: str | None = None,
    ) -> PolicyDecision:
        decision = await self.decider.decide(state, policy, containers, version)
        if not self.ledger.problem and self._note_first_seen(state, decision) and policy.min_age:
            # Decides again with the stored time, so that every workload reports the same end of `minAge`.
            decision = await self.decider.decide(state, policy, containers, version)
        self.own_login.store(state)
        return decision

    def _note_first_seen(self, state: WorkloadState, decision: PolicyDecision) -> bool:
        """Returns whether a digest was new."""
        policy = decision.policy
        releases = self.ledger.releases
        now = self.clock()
        known = len(self.ledger.releases)
        for image, is_earlier_digest in decision.verified:
            # `minAge` doesn't begin afresh when an UpdatePolicy comes or goes.
            related = [
                config_policy(policy.id),
                *releases.teams.knowing(image.digest or "").get(state.key.namespace, ()),
            ]
            seen = min(
                (each.seen for one in related if (each := releases.get(one, image.digest))), default=now
            )
            # With its tag, an earlier digest that is first recorded now would count as the tag's newest build.
            releases.note(
                policy.id,
                replace(image, tag=None) if is_earlier_digest else image,
                seen,
            )
        settings = policy.rollout
        # A digest that someone else deployed has no release record, yet an older build must not replace it.
        is_ordered = policy.min_age or settings.after or settings.after_remote
        for container in decision.outcomes if is_ordered else ():
            digest, since = digest_of(state.workload.image_of(container)), state.entry.runs_since
            is_recorded = not settings.after_remote and releases.get(
                next(iter(settings.after), policy.id), digest
            )
            if digest and digest not in since and not is_recorded:
                limit = max(_MAX_RUNNING_DIGESTS, len(state.workload.containers))
                state.set_entry(runs_since=dict([*since.items(), (digest, now)][-limit:]))
        return len(releases) > known
