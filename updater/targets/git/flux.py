"""Reads from a Kustomization or a HelmRelease what Flux does with a write."""

import shlex
from datetime import datetime
from typing import Literal

from updater.charts.helm_release import deployed_chart
from updater.kube.resources import Object, dig
from updater.manifests.owner import key_of
from updater.model.chart import is_same_version
from updater.model.time import format_instant
from updater.targets.git.member_write import MemberWrite, quoted
from updater.targets.status import Sync

_PASSING_REASONS = frozenset({"DependencyNotReady", "Progressing", "HealthCheckCanceled", "SourceNotReady"})


def reconcile_request(now: datetime, commit: str) -> Object:
    """Flux acts on any new value."""
    return {
        "metadata": {
            "annotations": {"reconcile.fluxcd.io/requestedAt": f"{format_instant(now)} {commit[:12]}"}
        }
    }


class FluxObject:
    is_hook_failing = False

    def __init__(self, item: Object) -> None:
        self.item, self.key = item, key_of(item, item["kind"])
        self._status: Object = item.get("status") or {}
        self._conditions = {dig(each, "type"): each for each in self._status.get("conditions") or ()}

    @property
    def why_manual(self) -> str:
        return "it is suspended" if dig(self.item, "spec", "suspend") else ""

    @property
    def manual_command(self) -> str:
        return self.command("resume")

    @property
    def last_sync(self) -> str:
        """Each attempt of Helm's makes a new version of the release."""
        return str(dig(self._status, "history", "0", "version") or "")

    def command(self, verb: str, *flags: str) -> str:
        return shlex.join(
            ["flux", verb, self.key.kind.lower(), self.key.name, "-n", self.key.namespace, *flags]
        )

    def describe(self) -> str:
        ready = self._conditions.get("Ready")
        if self.why_manual or ready is None:
            return quoted(f"{self.key} " + ("is suspended" if self.why_manual else "has no status yet"))
        state = "is ready" if self._is("Ready") else f"is not ready ({ready.get('reason')})"
        # While it reconciles, only this one says which step it is at.
        said = (
            self._conditions["Reconciling"]
            if self._is("Ready", "Unknown") and self._is("Reconciling")
            else ready
        )
        return quoted(f"{self.key} {state}" + f": {said.get('message')}" * bool(said.get("message")))

    def has_values(self, write: MemberWrite) -> bool:
        return write.is_in_values([dig(self.item, "spec", each) for each in ("values", "images")])

    async def is_behind(self, write: MemberWrite) -> bool:
        return await write.is_in_commit(self._revision("lastAttempted", write)) in {
            None,
            write.is_revert,
        }

    async def sync(self, write: MemberWrite, *, is_owner: bool) -> Sync:
        attempted = await write.is_in_commit(self._revision("lastAttempted", write))
        sync = Sync(detail=self.describe())
        if is_owner and not write.is_revert:
            if self.key.kind == "HelmRelease" and (failure := self._helm_failure(write)):
                return failure if failure.is_undone else failure._replace(migration=self._late_hook(write))
            if write.is_in_place and await self._has_succeeded(write):
                return Sync(has_succeeded=True, migration=self._late_hook(write))
        if is_owner and write.is_revert and write.chart:
            version = deployed_chart(self.item)[0]
            sync = sync._replace(may_deploy_release=is_same_version(version, write.chart[1].tag or ""))
        if self.why_manual:
            return sync._replace(obstacle="manual", command=self.manual_command)
        is_current = attempted != write.is_revert and self._is_observed
        if write.is_revert and self._is("Ready", "Unknown") and (attempted or not self._is_observed):
            # Flux finishes waiting for the release's health first, and nothing can end that.
            return sync._replace(obstacle="blocked")
        reason = dig(self._conditions.get("Ready"), "reason")
        if (
            is_current
            and self._is("Ready", "False")
            and reason not in _PASSING_REASONS
            and not self._is_earlier(write)
        ):
            return sync._replace(obstacle="failed")
        return sync

    def _is(self, condition: str, status: str = "True") -> bool:
        return bool(dig(self._conditions.get(condition), "status") == status)

    @property
    def _is_observed(self) -> bool:
        generation = dig(self.item, "metadata", "generation")
        seen = dig(self._conditions.get("Ready"), "observedGeneration")
        return seen in {None, generation}

    def _is_earlier(self, write: MemberWrite) -> bool:
        return self.key.kind == "HelmRelease" and self.last_sync == write.plan.last_sync

    def _revision(self, which: str, write: MemberWrite) -> str:
        """Such as `main@sha1:4f1c…`. Empty if it is no commit of our branch."""
        revision = str(self._status.get(f"{which}Revision") or "")
        return revision if revision.partition("@sha1:")[0].removeprefix("refs/heads/") == write.branch else ""

    async def _has_succeeded(self, write: MemberWrite) -> bool:
        applied = await write.is_in_commit(self._revision("lastApplied", write))
        if write.workload.release and write.workload.release.unfinished:
            return False
        is_at_a_later_one = self._revision("lastApplied", write) != self._revision("lastAttempted", write)
        return (self._is("Ready") and self._is_observed and applied is not False) or (
            bool(applied) and is_at_a_later_one
        )

    def _is_about_release(self, condition: str, write: MemberWrite) -> bool:
        """Flux may have tried an earlier release once more since ours was planned."""
        generation = dig(self.item, "metadata", "generation")
        if self._is_earlier(write) or self._conditions[condition].get("observedGeneration") not in {
            None,
            generation,
        }:
            return False
        if write.chart:
            attempted = str(self._status.get("lastAttemptedRevision"))
            return is_same_version(attempted, write.chart[1].tag or "")
        if write.plan.is_inline:
            return self.has_values(write)
        # The version of a chart from Git ends in its commit.
        is_our_chart = write.rollout.receipt.commit[:12] in str(self._status.get("lastAttemptedRevision"))
        return write.rollout.phase == "rolling" or is_our_chart

    def _helm_failure(self, write: MemberWrite) -> Sync | None:
        failed = next((each for each in ("Released", "TestSuccess") if self._is(each, "False")), None)
        if (
            failed is None
            or not self._is_about_release(failed, write)
            or (failed == "TestSuccess" and self._is("Ready"))
        ):
            return None
        message = str(self._conditions[failed].get("message"))
        # The workload goes back a moment before the condition says so.
        has_gone_back = write.rollout.phase == "rolling" and write.rollout.is_as_before(write.workload)
        if self._is("Remediated") or has_gone_back:
            return Sync(
                failure=quoted(f"Flux rolled the upgrade of {self.key} back: {message}"), is_undone=True
            )
        is_early = "pre-upgrade hooks failed" in message and write.plan.has_early_hook
        if is_early or (
            write.is_in_place and (failed == "TestSuccess" or "post-upgrade hooks failed" in message)
        ):
            return Sync(failure=quoted(f"a hook of {self.key} failed: {message}"))
        if write.rollout.chart:
            return Sync(
                failure=quoted(f"the upgrade of {self.key} failed: {message}"), failure_code="SyncFailed"
            )
        return None

    def _late_hook(self, write: MemberWrite) -> Literal["", "done"]:
        """Helm runs a chart's post-upgrade hooks once the rest has succeeded."""
        has_hook = write.rollout.chart and "after" in write.rollout.chart.hooks
        has_failed = "post-upgrade hooks failed" in str(dig(self._conditions.get("Released"), "message"))
        return "done" if has_hook and (has_failed or self._is("Released")) else ""
