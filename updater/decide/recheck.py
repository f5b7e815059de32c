"""Asks again whether a release that was decided may still be written. A canary or a pull request may wait for days."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from updater.decide.finder import Candidate, ReleaseFinder
from updater.decide.gates import LedgerGates, earlier_waves
from updater.kube.api import Guard
from updater.ledger.ledger import MAX_CONTROLS_AGE, Ledger
from updater.ledger.rollouts import Permission, Rollout
from updater.ledger.state import WorkloadState
from updater.maintenance.maintenance import REQUESTED
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.policy_ids import config_policy
from updater.model.request import Request
from updater.model.time import Clock
from updater.model.workload import Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.policy.team_settings import team_settings
from updater.registry.client import Registry
from updater.trust.signed import signature_repositories
from updater.trust.validator import verify_with_any

_SECONDS_TO_OBEY_A_PAUSE = 2 - MAX_CONTROLS_AGE


class WriteNotAllowedError(CheckError):
    """Maintenance closed, a pause or a block began, or a policy changed during the reconcile, which starts again."""

    refused = True


class UnknownControlsError(CheckError):
    refused = True


@dataclass(frozen=True, slots=True)
class Rechecker:
    policies: Policies
    ledger: Ledger
    registry: Registry
    clock: Clock

    def policy_of(self, rollout: Rollout, workload: Workload) -> Policy | None:
        """The rollout's policy, if it still owns the containers."""
        previous = rollout.previous_images
        for policy, owned in self.policies.owners(workload.with_images(previous)).items():
            is_stand_in = policy.problem and policy.id == config_policy(rollout.policy)
            if (policy.id == rollout.policy or is_stand_in) and not policy.notify_only:
                return policy if previous.keys() <= {each.name for each in owned} else None
        return None

    async def why_held(self, state: WorkloadState, rollout: Rollout, policy: Policy) -> str:
        """The hold that withdraws the rollout's own release, whatever is offered now. Raises CheckError."""
        gates = await self._gates(state, rollout, policy)
        for change in rollout.changes.values():
            for gate in gates.in_order().values():
                held = await gate(Candidate(ImageRef.parse(change.image)))
                if isinstance(held, HoldReason) and held.rule.withdraws:
                    return held.reason
        return ""

    async def why_withdrawn(self, state: WorkloadState, rollout: Rollout) -> str:
        """Why a release that has begun with Jobs or a canary must not be written any more. Raises CheckError."""
        if (policy := self.policy_of(rollout, state.workload)) is None:
            return "the policy no longer selects the workload"
        if why := policy.reason_to_skip(state.workload) or await self.why_held(state, rollout, policy):
            return why
        if policy.problem:
            # It waits for maintenance. Only the mended policy can say whether it still wants the release.
            return ""
        if why := _why_outdated(rollout, policy):
            return why
        gates = await self._gates(state, rollout, policy)
        if gates.wave and gates.wave.problem and not gates.waive_wave:
            raise CheckError(gates.wave.problem)
        for name, change in rollout.changes.items():
            team = team_settings(state.workload, name)
            has_passed = bool(gates.wave and gates.wave.get(change.digest))
            source, image = policy.source.for_group(team.limits), ImageRef.parse(change.image)
            finder = ReleaseFinder(source, ImageRef.parse(change.previous), gates.repositories)
            if why := team.skip or await finder.why_withdrawn(image, passed_previous_wave=has_passed):
                return why
        return ""

    async def permission(self, state: WorkloadState, rollout: Rollout, policy: Policy) -> Permission | str:
        """While maintenance is closed or paused, why."""
        request = state.now_request(rollout, self.clock())
        window = await policy.maintenance.evaluate(
            state.workload, self.clock, request, after_migration=rollout.follows_migration
        )
        state.requeue(window.requeue_at)
        if pause := state.pause(self.ledger.controls, policy.id, rollout.changes, self.clock()):
            return f"{pause}; `{pause.resume_command}` ends that"
        if window.trigger is None:
            return window.reason
        used = request if window.trigger == REQUESTED else None
        return state.permission(window.trigger, used, rollout.digests)

    async def with_signers(self, state: WorkloadState, rollout: Rollout, policy: Policy) -> Rollout:
        """With each `verified_by` as it is now, and empty for a release that isn't trusted. Raises CheckError."""
        changes, repositories = {}, self.registry.for_workload(state.workload)
        for name, each in rollout.changes.items():
            verdict = await verify_with_any(
                policy.source.validators, ImageRef.parse(each.image), repositories
            )
            changes[name] = each.replace(verified_by=verdict.detail if verdict.trusted else "")
        return rollout.replace(changes=changes)

    async def verify_again(self, state: WorkloadState, rollout: Rollout, policy: Policy) -> None:
        """Bypasses what this poll has cached, which may be minutes old. Raises CheckError."""
        for change in rollout.changes.values():
            image = ImageRef.parse(change.image)
            for repository in (image.full_repository, *signature_repositories(policy.source.validators)):
                self.registry.invalidate(repository)
            finder = ReleaseFinder(policy.source, image, self.registry.for_workload(state.workload))
            if why := await finder.why_untrusted(image):
                raise CheckError(f"the pull request is not merged, because {why}")
        for each in rollout.chart.images if rollout.chart else ():
            image, validators = ImageRef.parse(each.pinned), policy.source.image_validators
            for repository in (image.full_repository, *signature_repositories(validators)):
                self.registry.invalidate(repository)
            repositories = self.registry.for_identity(each.identity, state.workload)
            if not (verdict := await verify_with_any(validators, image, repositories)).trusted:
                raise CheckError(
                    f"the pull request is not merged, because {each.image} is no longer trusted: {verdict.detail}"
                )

    def guard(
        self,
        state: WorkloadState,
        policy: Policy,
        containers: Iterable[str],
        request: Request | None,
        *,
        images: Sequence[str] = (),
        strict: bool = False,
        after_migration: bool = False,
    ) -> Guard:
        """With `strict`, a trigger that is open only through `onError: open` doesn't count."""
        controls, clock = self.ledger.controls, self.clock
        blocks = controls.blocks

        async def guard() -> float:
            window = await policy.maintenance.evaluate(
                state.workload, clock, request, after_migration=after_migration
            )
            try:
                await self.ledger.confirm_controls()
            except CheckError as error:
                raise UnknownControlsError(
                    f"nothing is written while the pauses can't be read: {error}"
                ) from None
            is_closed = window.trigger is None or (strict and window.assumed)
            # A new block may be for this release under another tag, so the reconcile must decide again.
            is_blocked = any(each not in blocks for each in controls.blocks) or any(
                controls.block_of(ImageRef.parse(each)) for each in images
            )
            is_outdated = state.has_other_owners and state.has_other_owners()
            if (
                is_closed
                or is_blocked
                or is_outdated
                or state.pause(controls, policy.id, containers, clock())
            ):
                raise WriteNotAllowedError("the write is no longer allowed")
            return min(policy.maintenance.seconds_open(window, clock(), request), _SECONDS_TO_OBEY_A_PAUSE)

        return guard

    async def _gates(self, state: WorkloadState, rollout: Rollout, policy: Policy) -> LedgerGates:
        request = rollout.permission.request
        return LedgerGates(
            ledger=self.ledger,
            policy=policy,
            entry=state.entry,
            repositories=self.registry.for_workload(state.workload),
            waves=await earlier_waves(policy, self.ledger),
            now=self.clock(),
            waive_age=True,
            waive_wave=bool(request and request.force),
        )


def _why_outdated(rollout: Rollout, policy: Policy) -> str:
    """After a migration, the code must follow whatever the policy has become."""
    if rollout.follows_migration:
        return ""
    is_preparing, met = rollout.phase == "preparing", rollout.settings.requirements
    if is_preparing and rollout.before and rollout.before.steps_checksum != policy.rollout.steps_checksum:
        return "the policy's `before` has changed"
    if (is_preparing or rollout.is_in_canary) and met and policy.requirements.exceed(met):
        return "the policy now asks for more: an approval, a longer `minAge` or another `after`"
    return ""
