"""The order among update sets: one that can't be judged or rolled back waits while a safer one tries the release.

Nothing here decides for another workload. A safer one that hasn't started is queued, and its own reconcile tells.
"""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from time import monotonic

from updater.coordination.decisions import Decided
from updater.coordination.related import NotYetError
from updater.kube.workload_cache import WorkloadCache
from updater.ledger.ledger import Ledger
from updater.ledger.update_sets import Batch
from updater.model.holds import HoldReason
from updater.model.image import ImageRef, digest_of
from updater.model.outcomes import Held, Updated
from updater.model.workload import Key, Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.rollout.waiters import Waiters

# When a window opens, many workloads ask within a moment.
_INDEX_SECONDS = 1
_WAITS = "waits for another workload to prove it"
_NO_VERDICT = "judged, as no pod would start on it now"


class Risk(IntEnum):
    """How much harm a bad release could do on a workload before it is taken back."""

    LOW = 0
    NO_ROLLBACK = 1
    NO_VERDICT = 2


def _can_be_judged(workload: Workload) -> bool:
    return workload.status.wanted > (workload.strategy.partition or 0) and not workload.strategy.on_delete


def risk_of(workload: Workload, policy: Policy, containers: Collection[str]) -> Risk:
    if not _can_be_judged(workload):
        return Risk.NO_VERDICT
    # Under `rollback: false` no workload goes back, so none is safer than another.
    protects = policy.rollout.no_rollback(workload, containers)
    migrates = policy.rollout.always_migrates and policy.rollout.rollback == "auto"
    return Risk.LOW if protects in {"", "policy"} and not migrates else Risk.NO_ROLLBACK


class RiskiestLast:
    def __init__(
        self, policies: Policies, workloads: WorkloadCache, ledger: Ledger, waiters: Waiters
    ) -> None:
        self._policies, self._workloads, self._ledger, self._waiters = policies, workloads, ledger, waiters
        self._peers: dict[tuple[str, str], dict[Key, Risk]] = {}
        self._expires = 0.0
        self._due: dict[Key, dict[tuple[str, str | None], Risk]] = {}
        """The workloads that wait only for their turn, by their last reconcile: each policy and digest."""
        self._unheard: dict[Key, tuple[float, set[Key]]] = {}
        """For each workload that has asked: when, and the safer ones that haven't been reconciled since."""

    def why_wait(
        self, batch: Sequence[Decided], reconciled: Collection[Key], starting: Iterable[Batch]
    ) -> HoldReason | None:
        """A batch is as safe as its first member. Raises NotYetError until the safer workloads have had a reconcile.

        `starting` are the batches that this reconcile is about to start.
        """
        decided, own = batch[0], {each.key for each in batch}
        decision, policy = decided.decision, decided.policy
        risk, unheard = risk_of(decided.state.workload, policy, decision.updates), set()
        if risk is Risk.LOW or (decision.request and decision.request.force):
            return None
        is_rolling_out = self._ledger.workloads.is_rolling_out
        begun = {(each.key, digest) for one in starting for each in one.members for digest in each.digests}
        for image in (each.image for each in decision.updates.values()):
            digest, known = image.digest or "", self._ledger.releases.get(policy.id, image.digest)
            for key, theirs in self._peers_on(policy, image).items():
                # Among equals one goes first, and the rest follow together once it has passed.
                if key in own or theirs > risk or (theirs == risk and known and known.passed):
                    continue
                is_due = (
                    key not in reconciled and self._due.get(key, {}).get((policy.id, digest), risk) < risk
                )
                if is_due or (key, digest) in begun or is_rolling_out(policy.id, digest, key):
                    self._waiters.wait_for(key, decided.key)
                    why = "rolled back" if risk is Risk.NO_ROLLBACK else _NO_VERDICT
                    return HoldReason("Unproven", f"{_WAITS}, since this one can't be {why}")
                if theirs < risk and key not in reconciled and not self._has(key, digest):
                    unheard.add(key)
        if unheard and decided.key not in self._unheard:
            self._unheard[decided.key] = monotonic(), unheard
            for key in unheard:
                self._waiters.requeue(key)
        if unheard and self._unheard[decided.key][1]:
            raise NotYetError
        return None

    def note(
        self, keys: Collection[Key], decisions: Iterable[Decided], began: float, *, is_final: bool
    ) -> None:
        """Ends each reconcile, however it went. One that is not final stopped short of starting anything."""
        for key in keys:
            self._due.pop(key, None)
            if is_final:
                self._unheard.pop(key, None)
        for each in decisions:
            for outcome in each.decision.outcomes.values():
                is_next = isinstance(outcome, Updated) and not is_final and each.decision.is_due
                is_next |= isinstance(outcome, Held) and outcome.rule.ends == "turn"
                if is_next and isinstance(outcome, Held | Updated) and outcome.image:
                    names = [name for name, one in each.decision.outcomes.items() if one.next_version]
                    risk = risk_of(each.state.workload, each.policy, names)
                    self._due.setdefault(each.key, {})[each.policy.id, outcome.image.digest] = risk
        self.note_heard(keys, began)
        for key in keys:
            if key not in self._due and not self._ledger.sets.releases_of(key):
                self._waiters.notify(key)

    def note_heard(self, keys: Collection[Key], began: float) -> None:
        for asker, (asked, unheard) in self._unheard.items():
            if unheard and asked <= began:
                unheard.difference_update(keys)
                if not unheard:
                    self._waiters.requeue(asker)

    def _has(self, key: Key, digest: str) -> bool:
        workload = self._workloads.get(key)
        return workload is None or any(digest_of(each.image) == digest for each in workload.containers)

    def _peers_on(self, policy: Policy, image: ImageRef) -> dict[Key, Risk]:
        """The workloads that can be judged, and that the policy updates from the image's repository."""
        if monotonic() > self._expires:
            self._peers, self._expires = {}, monotonic() + _INDEX_SECONDS
            for workload in filter(_can_be_judged, self._workloads):
                for owner, owned in self._policies.owners(workload).items():
                    for each in owned:
                        with contextlib.suppress(ValueError):
                            repository = owner.source.locate(ImageRef.parse(each.image)).full_repository
                            risk = risk_of(workload, owner, [each.name])
                            self._peers.setdefault((owner.id, repository), {})[workload.key] = risk
        return self._peers.get((policy.id, image.full_repository), {})
