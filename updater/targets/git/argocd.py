"""Reads from an Application what Argo CD does with a write."""

import shlex
from collections.abc import Sequence
from typing import Any

from updater.charts.application import has_compared_spec, last_syncs, left_over, revision_of
from updater.kube.resources import Object, dig
from updater.manifests.owner import argo_branch, argo_sources, key_of
from updater.model.chart import ChartSource, is_same_version
from updater.model.image import ImageRef
from updater.model.time import format_instant
from updater.targets.git.member_write import MemberWrite, quoted
from updater.targets.git.sync_windows import Denial
from updater.targets.status import Sync

REFRESH = {"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}

_HOOK_TYPES = frozenset({"PreSync", "Sync", "PostSync"})
_FAILED = frozenset({"Failed", "Error"})
_CANNOT_COMPARE = frozenset({"ComparisonError", "InvalidSpecError"})
_RUN_PODS = frozenset({"Job", "Pod", "Workflow"})
_HAS_MIGRATED = "a hook with the new image has succeeded since, and may have migrated data"


class ArgoApplication:
    def __init__(self, item: Object) -> None:
        self.item, self.key = item, key_of(item, "Application")
        self._operation: Object = dig(item, "status", "operationState") or {}
        self._phase = self._operation.get("phase")
        self._synced = self._operation.get("syncResult") or dig(self._operation, "operation", "sync")
        self._results: Sequence[Object] = dig(self._operation, "syncResult", "resources") or ()
        self._hooks = [each for each in self._results if each.get("hookType") in _HOOK_TYPES]

    @property
    def project(self) -> tuple[str, str]:
        """Its namespace and its name."""
        namespace = dig(self.item, "status", "controllerNamespace") or self.key.namespace
        return namespace, dig(self.item, "spec", "project") or "default"

    @property
    def why_manual(self) -> str:
        automated = dig(self.item, "spec", "syncPolicy", "automated")
        return "automated sync is off" if automated is None or dig(automated, "enabled") is False else ""

    @property
    def last_sync(self) -> str:
        revisions = _revisions(dig(self._operation, "operation", "sync"))
        return " ".join(filter(None, [self._operation.get("startedAt"), *(each[:12] for each in revisions)]))

    @property
    def is_hook_failing(self) -> bool:
        return any(each["hookType"] != "PreSync" for each in self._failed_hooks())

    @property
    def _is_partial(self) -> bool:
        """A dry run, or a sync of chosen resources, runs no hooks."""
        return any(dig(self._operation, "operation", "sync", each) for each in ("dryRun", "resources"))

    @property
    def manual_command(self) -> str:
        return self.command("sync")

    def command(self, verb: str, *flags: str) -> str:
        name = (
            self.key.name
            if self.project[0] == self.key.namespace
            else f"{self.key.namespace}/{self.key.name}"
        )
        return shlex.join(["argocd", "app", verb, name, *flags])

    def describe(self) -> str:
        """Such as "Application argocd/web is OutOfSync at 4f1c2d9e01ab"."""
        status = self.item.get("status")
        at = ", ".join(each[:12] for each in _revisions(dig(status, "sync")))
        parts = [f"is {dig(status, 'sync', 'status') or 'Unknown'}" + f" at {at}" * bool(at), self.why_manual]
        if self._phase not in {None, "Succeeded"}:
            parts.append(f"its last sync is {self._phase}: {self._operation.get('message') or 'no message'}")
        conditions = (each for each in dig(status, "conditions") or () if dig(each, "type") != "SyncError")
        parts += [f"{dig(each, 'type')}: {dig(each, 'message')}" for each in conditions]
        return quoted(f"{self.key} {', '.join(filter(None, parts))}")

    def describe_denial(self, denial: Denial) -> str:
        until = f" until {format_instant(denial.until)}" if denial.until else ""
        return quoted(f"a sync window of project {self.project[1]} keeps {self.key} from syncing{until}")

    def follows(self, write: MemberWrite) -> bool:
        return self._position(write) is not None

    def has_values(self, write: MemberWrite) -> bool:
        return write.is_in_values([each.get("helm") for each in argo_sources(self.item)])

    async def is_behind(self, write: MemberWrite) -> bool:
        """Whether it may not have seen the write."""
        return await self._has_release(dig(self.item, "status", "sync"), write) in {
            None,
            write.is_revert,
        }

    async def why_to_end_sync(self, write: MemberWrite) -> str:
        """What an automated sync of the release waits for, if ending it harms nothing and lets the revert through."""
        is_automated = dig(self._operation, "operation", "initiatedBy", "automated") is True
        if not is_automated or self._phase != "Running" or self._running_hooks() or self._has_migrated(write):
            return ""
        # Between two tries, an operation is still Running and has the time at which the last one ended.
        if self._operation.get("finishedAt"):
            is_of_release = await self._has_release(self._synced, write)
            return "waited to try the release again" if is_of_release else ""
        is_chart = write.rollout.chart is not None
        ours = (
            each
            for each in self._results
            if (is_chart or _key(each) == write.workload.key) and not each.get("hookType")
        )
        if not any(each.get("hookPhase") == "Running" for each in ours):
            return ""
        # The revert's own sync waits for the workload too.
        is_in_place = write.rollout.updated_containers(write.workload)
        if is_in_place and await self._operation_has_release(write):
            return "waited for the workload's health"
        return ""

    def _has_migrated(self, write: MemberWrite) -> bool:
        """Whether a retry has run a migration that would have kept the release in place, had it come first."""
        rollout = write.rollout
        is_asked_for = rollout.rollback and rollout.rollback.cause in {"Requested", "Withdrawn"}
        is_protected = not rollout.settings.always_rolls_back and not is_asked_for
        return is_protected and self._judge_hooks(Sync(), write).migration == "done"

    def termination(self) -> list[Object]:
        """A JSON Patch that holds only while nothing has changed, so for this operation and with no new hook."""
        return [
            {
                "op": "test",
                "path": "/metadata/resourceVersion",
                "value": self.item["metadata"]["resourceVersion"],
            },
            {
                "op": "test",
                "path": "/status/operationState/startedAt",
                "value": self._operation.get("startedAt"),
            },
            {"op": "replace", "path": "/status/operationState/phase", "value": "Terminating"},
        ]

    async def sync(self, write: MemberWrite, denial: Denial | None, *, is_owner: bool) -> Sync:
        """Without `is_owner`, it deploys the Application that holds the value."""
        has_release = await self._operation_has_release(write)
        if write.is_revert:
            sync = self._obstacle(denial, is_current=has_release is False)
            if not (has_release and self._phase == "Running"):
                return await self._chart_revert(sync, write) if write.rollout.chart and is_owner else sync
            warning = f"; {_HAS_MIGRATED}" * self._has_migrated(write)
            return sync._replace(may_deploy_release=is_owner, detail=sync.detail + warning)
        is_current = bool(has_release) and self.last_sync != write.plan.last_sync
        sync = self._obstacle(denial, is_current=is_current)
        if not is_owner:
            return sync
        is_current = is_current and not self._is_partial
        sync = self._judge_hooks(sync, write) if is_current else sync._replace(migration=write.migration)
        if write.is_in_place and not sync.failure and await self._has_succeeded(write, is_current=is_current):
            # The history has a success a moment before the operation does, so a hook may still read as running.
            return Sync(has_succeeded=True, migration="done" if sync.migration else write.migration)
        return sync

    async def _chart_revert(self, sync: Sync, write: MemberWrite) -> Sync:
        """A sync of the old version that has only begun, or that can't get its chart, has taken nothing back."""
        is_new = self.last_sync != write.plan.last_sync
        is_of_revert = is_new and await self._has_release(self._synced, write) is False
        statuses = {each.get("status") for each in self._results if not each.get("hookType")}
        has_applied = self._phase == "Succeeded" or (statuses and "SyncFailed" not in statuses)
        is_due = write.has_charts_images or (is_of_revert and not self._is_synced)
        deployed = [await self._has_release(each, write) for each in last_syncs(self.item)]
        has_release = next((each for each in deployed if each is not None), False)
        if has_release or (is_due and not (is_of_revert and has_applied)):
            return sync._replace(may_deploy_release=True)
        kept = quoted(", ".join(left_over(self.item)))
        return sync._replace(left_over=kept and f"Argo CD doesn't prune, so it keeps {kept}")

    @property
    def _is_synced(self) -> bool:
        return bool(dig(self.item, "status", "sync", "status") == "Synced")

    async def needs_refresh(self, write: MemberWrite) -> bool:
        """Argo CD may miss a change that comes while it compares, or compare with an outdated cache."""
        if not write.rollout.chart or not write.rollout.is_pending:
            return False
        is_suspect = write.is_revert and self._is_synced and write.has_charts_images
        return not has_compared_spec(self.item) or (is_suspect and not await self.is_behind(write))

    def why_not_retried(self, source: ChartSource, chart: ImageRef) -> str:
        """Argo CD never syncs by itself the version that its last sync failed on."""
        version = revision_of(self._operation.get("syncResult"), self.item, source.position)
        if self._phase not in _FAILED or not is_same_version(version, chart.tag or ""):
            return ""
        return (
            f"waits because Argo CD doesn't sync again a version whose last sync failed; "
            f"run `{self.manual_command}`, which syncs the version that it has now"
        )

    def _obstacle(self, denial: Denial | None, *, is_current: bool) -> Sync:
        """`is_current` if the last sync is one of our write."""
        detail, is_running = self.describe(), self._phase == "Running"
        is_retried = is_running and bool(self._operation.get("retryCount"))
        end_earlier = [self.command("terminate-op")] if is_running and not is_current else []
        sync_by_hand = "" if is_running else self.manual_command
        if is_current and (is_retried or self._phase in _FAILED) and not self._was_ended():
            # A retry keeps its commit, though a later one may mend the fault.
            is_outdated = _revisions(dig(self.item, "status", "sync")) != _revisions(
                dig(self._operation, "operation", "sync")
            )
            command = sync_by_hand or self.command("terminate-op") * is_outdated
            return Sync(detail=detail, obstacle="failed", command=command)
        if denial:
            allow = f"argocd proj windows enable-manual-sync {shlex.quote(self.project[1])}"
            steps = [*(f"{allow} {each}" for each in denial.not_by_hand), *end_earlier, self.manual_command]
            return Sync(detail=self.describe_denial(denial), obstacle="window", command=" && ".join(steps))
        if end_earlier:
            if hooks := ", ".join(str(each.get("name")) for each in self._running_hooks()):
                detail += f"; ending that sync would delete its hook {quoted(hooks)}"
            steps = [*end_earlier, *[self.manual_command] * bool(self.why_manual)]
            return Sync(
                detail=detail, obstacle="blocked" if is_retried else "busy", command=" && ".join(steps)
            )
        if self.why_manual and not is_running:
            return Sync(detail=detail, obstacle="manual", command=self.manual_command)
        conditions = {str(dig(each, "type")) for each in dig(self.item, "status", "conditions") or ()}
        return Sync(
            detail=detail, obstacle="failed" if conditions & _CANNOT_COMPARE else "", command=sync_by_hand
        )

    def _judge_hooks(self, sync: Sync, write: MemberWrite) -> Sync:
        if write.rollout.chart:
            return self._judge_chart(sync, write)
        # Before 3.1, Argo CD doesn't say which images a hook has. It may then have ours.
        lists_images = any("images" in each for each in self._results)

        def has_image(hook: Object) -> bool:
            return (
                bool(write.container_of(hook.get("images")))
                if lists_images
                else hook.get("kind") in _RUN_PODS
            )

        phases = {
            each.get("hookPhase")
            for each in self._hooks
            if each["hookType"] != "PostSync" and has_image(each)
        }
        sync = sync._replace(
            migration="done" if "Succeeded" in phases else "running" if "Running" in phases else ""
        )
        workloads = (
            each for each in self._results if not each.get("hookType") and _key(each) != write.workload.key
        )
        others = {image for each in workloads for image in each.get("images") or ()}
        others -= {each.image for each in write.workload.containers}
        for hook in self._failed_hooks():
            is_anothers = not others.isdisjoint(hook.get("images") or ())
            is_after = hook["hookType"] != "PreSync" and write.is_in_place
            tests_it = is_after and not is_anothers and not write.plan.was_hook_failing
            if tests_it or (has_image(hook) and (lists_images or write.plan.has_early_hook)):
                return sync._replace(
                    failure=self._failure_of(hook), blamed=write.container_of(hook.get("images"))
                )
        return sync

    def _judge_chart(self, sync: Sync, write: MemberWrite) -> Sync:
        """All that is synced is the chart's, so each hook that has begun counts, and so does any fault of the sync."""
        begun = (each for each in self._hooks if each.get("hookPhase") and each.get("status") != "SyncFailed")
        if any(each.get("kind") in _RUN_PODS for each in begun):
            sync = sync._replace(migration="done")
        for hook in self._failed_hooks():
            if hook["hookType"] == "PreSync" or not write.plan.was_hook_failing:
                return sync._replace(failure=self._failure_of(hook))
        # An `Error` is Argo CD's own, such as a repository that it can't reach.
        if self._phase == "Failed" and not self._was_ended() and not self._failed_hooks():
            failure = quoted(
                f"the sync of {self.key} failed: {self._operation.get('message') or 'no message'}"
            )
            return sync._replace(failure=failure, failure_code="SyncFailed")
        return sync

    def _failure_of(self, hook: Object) -> str:
        what = f"{hook['hookType']} hook {hook.get('kind')} {hook.get('name')} of {self.key}"
        return quoted(f"the {what} failed: {hook.get('message') or 'no message'}")

    async def _has_succeeded(self, write: MemberWrite, *, is_current: bool) -> bool:
        status = self.item.get("status")
        if is_current and self._phase == "Succeeded":
            return True
        # A later sync may have begun since.
        last = (dig(status, "history") or [{}])[-1]
        is_new = last and last.get("deployStartedAt") not in write.plan.last_sync.split()
        if is_new and await self._has_release(last, write):
            return True
        # Nothing was left to sync.
        is_idle = self._phase in {None, "Succeeded"} and not self.item.get("operation")
        is_idle = is_idle and not (self._is_partial and self.last_sync != write.plan.last_sync)
        is_synced = is_idle and self._is_synced
        return is_synced and await self._has_release(dig(status, "sync"), write) is not False

    def _was_ended(self) -> bool:
        return self._phase == "Terminating" or str(self._operation.get("message")).startswith(
            "Operation terminated"
        )

    def _failed_hooks(self) -> list[Object]:
        """One that the API server refused never ran."""
        ran = (each for each in self._hooks if each.get("status") != "SyncFailed" and not self._was_ended())
        return [each for each in ran if each.get("hookPhase") in _FAILED]

    def _running_hooks(self) -> list[Object]:
        return [each for each in self._results if each.get("hookType") and each.get("hookPhase") == "Running"]

    async def _operation_has_release(self, write: MemberWrite) -> bool | None:
        if any(
            write.container_of(each.get("images"))
            for each in self._results
            if each.get("hookType") or _key(each) == write.workload.key
        ):
            return True
        found = await self._has_release(self._synced, write)
        if found is None and not any("images" in each for each in self._results):
            return write.is_in_place or None
        return found

    def _position(self, write: MemberWrite) -> int | None:
        sources = enumerate(argo_sources(self.item))
        return next(
            (at for at, each in sources if not each.get("chart") and write.is_written_to(*argo_branch(each))),
            None,
        )

    async def _has_release(self, sync: Any, write: MemberWrite) -> bool | None:
        """`sync` is a comparison, a sync's result or an entry of the history."""
        position, revisions = self._position(write), _revisions(sync)
        if self.key == write.workload.key and write.chart:
            source, image = write.chart
            version = revision_of(sync, self.item, source.position)
            return is_same_version(version, image.tag or "") if version else None
        if write.plan.is_inline and self.key == (write.plan.owners or [None])[0]:
            used = dig(sync, "comparedTo") or sync
            sources = dig(used, "sources") or [dig(used, "source")]
            return write.is_in_values([dig(each, "helm") for each in sources]) if any(sources) else None
        if position is None or position >= len(revisions):
            return None
        if dig(self.item, "spec", "sourceHydrator"):
            hydrated = dig(self.item, "status", "sourceHydrator", "lastSuccessfulOperation")
            revisions = [dig(hydrated, "drySHA") if dig(hydrated, "hydratedSHA") == revisions[0] else ""]
        return await write.is_in_commit(revisions[position])


def _revisions(sync: Any) -> list[str]:
    return [str(each) for each in dig(sync, "revisions") or filter(None, [dig(sync, "revision")])]


def _key(result: Object) -> tuple[Any, ...]:
    return tuple(result.get(each) for each in ("kind", "namespace", "name"))
