"""Follows a write through Argo CD or Flux, asks them to look at Git, and ends a sync that keeps a revert waiting."""

import asyncio
import contextlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from updater.git.branches import Branches
from updater.kube.api import JSON_PATCH, MERGE, ApiError
from updater.kube.object_reader import ObjectReader
from updater.kube.resources import JOBS, Object, Resource
from updater.ledger.rollouts import Rollout
from updater.manifests.deployers import source_of
from updater.manifests.owner import (
    APPLICATIONS,
    DEPLOYERS,
    GIT_REPOSITORIES,
    KUSTOMIZATIONS,
    get_if_allowed,
    key_of,
    owners_of,
)
from updater.model.errors import CheckError
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.time import Clock
from updater.model.workload import Key, Workload
from updater.net.cache import SingleFlightCache
from updater.targets.git.argocd import REFRESH, ArgoApplication
from updater.targets.git.argocd_hooks import with_live_hooks
from updater.targets.git.flux import FluxObject, reconcile_request
from updater.targets.git.member_write import MemberWrite, quoted
from updater.targets.git.plan import GitPlan, SyncPlan
from updater.targets.git.sync_windows import Denial, denial
from updater.targets.status import NO_SYNC, Sync
from updater.targets.target import Write

DeployerObject = ArgoApplication | FluxObject

_PROJECTS = Resource(APPLICATIONS.api_version, "appprojects", "AppProject")
# A slow deployer's cluster must not keep the verdict on the pods waiting for long.
_ANSWER_SECONDS = 4
_REPEAT_SECONDS = 120
_MAX_REQUESTS = 20_000


class BeforeUpdate(NamedTuple):
    note: str = ""
    hold: HoldReason | None = None
    last_sync: str = ""
    was_hook_failing: bool = False


@dataclass(frozen=True, slots=True)
class Syncs:
    branches: Branches
    recent: ObjectReader
    """Its answers may be a few seconds old."""
    fresh: ObjectReader
    clock: Clock
    _commits: SingleFlightCache = field(default_factory=lambda: SingleFlightCache(max_age=_REPEAT_SECONDS))
    _refreshed: LRUCache[Hashable, bool] = field(default_factory=lambda: LRUCache(_MAX_REQUESTS))
    _refusals: TTLCache[Hashable, str] = field(
        default_factory=lambda: TTLCache(_MAX_REQUESTS, _REPEAT_SECONDS)
    )
    """A request that was refused is repeated once it has left this."""

    async def before_update(
        self, items: Sequence[Object], workload: Workload, images: Mapping[str, ImageRef], *, is_inline: bool
    ) -> BeforeUpdate:
        if not (owners := [_owner(each) for each in items[: 1 + is_inline]]):
            return BeforeUpdate()
        found = BeforeUpdate(last_sync=owners[0].last_sync, was_hook_failing=owners[0].is_hook_failing)
        for each in owners:
            if each.why_manual:
                note = f"updates and reverts will need a person to sync {each.key}, because {each.why_manual}"
                return found._replace(note=note)
            if isinstance(each, ArgoApplication) and (denied := await self._denial(each)):
                reason = f"waits because {each.describe_denial(denied)}"
                return found._replace(hold=HoldReason("SyncWindow", reason, denied.until))
        for name, image in images.items():
            own, source = owners[0], workload.chart(name)
            # A version that is in a file comes with a new commit, which Argo CD syncs.
            if isinstance(own, ArgoApplication) and source and source.holder:
                why = own.why_not_retried(source, image)
                return found._replace(hold=HoldReason("SyncNotRetried", why) if why else None)
        return found

    async def status(self, workload: Workload, rollout: Rollout) -> Sync:
        write = self._write(workload, rollout)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await self._status(write)
        except (CheckError, TimeoutError) as error:
            detail = f"the status of its sync can't be read: {str(error) or 'it timed out'}"
            return Sync(detail=detail, migration=write.migration)

    async def request_all(self, write: Write) -> dict[Key, str]:
        return {each.key: await self._request(write.workloads[each.key], each) for each in write.members}

    async def _request(self, workload: Workload, rollout: Rollout) -> str:
        """Says which sync it has ended, if any. What is refused shows in the next `status`."""
        write = self._write(workload, rollout)
        if not rollout.receipt.commit and not rollout.is_chart_patch:
            return ""
        with contextlib.suppress(CheckError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                owners = await self._owners(write)
                for each in owners[-1:] if rollout.receipt.commit else ():
                    await self._refresh(each, write)
                for each in owners[:1]:
                    if isinstance(each, ArgoApplication) and await each.needs_refresh(write):
                        await self._patch(APPLICATIONS, each.key, REFRESH, MERGE)
                return await self._end_sync(owners[0].key, write) if owners and write.is_revert else ""
        return ""

    def _write(self, workload: Workload, rollout: Rollout) -> MemberWrite:
        plan = SyncPlan.model_validate(rollout.plan) if rollout.is_chart_patch else GitPlan.of_member(rollout)
        return MemberWrite(workload, rollout, plan, self.branches, self._commits)

    async def _owners(self, write: MemberWrite) -> list[DeployerObject]:
        """The workload's own, and its parent if that is the one that reads the edited file."""
        keys = write.plan.owners
        if keys is None:
            keys = tuple(key_of(each, each["kind"]) for each in await owners_of(self.recent, write.workload))
        found = [await self._read(each) for each in keys[: 1 + write.plan.is_inline]]
        return list(filter(None, found)) if found and found[0] else []

    async def _read(self, key: Key) -> DeployerObject | None:
        item = await self.fresh.get(DEPLOYERS[key.kind], key.namespace, key.name)
        return _owner(item | {"kind": key.kind}) if item else None

    async def _status(self, write: MemberWrite) -> Sync:
        if not (owners := await self._owners(write)):
            return NO_SYNC._replace(migration="done") if write.migration else NO_SYNC
        own, reader = owners[0], owners[-1]
        is_with_parent = own is not reader and own.has_values(write) == write.is_revert
        acting = reader if is_with_parent else own
        if isinstance(acting, ArgoApplication):
            sync = await self._argo_sync(acting, write, is_owner=acting is own)
        else:
            sync = await acting.sync(write, is_owner=acting is own)
            sync = (
                sync
                if sync.is_undone and write.rollout.chart
                else sync._replace(migration=sync.migration or write.migration)
            )
        commit = write.rollout.receipt.commit
        if not write.rollout.is_pending or not (commit or write.rollout.is_chart_patch):
            return sync
        if write.is_revert and isinstance(own, ArgoApplication) and await own.why_to_end_sync(write):
            refusal = self._refusals.get((own.key, own.last_sync))
            return _not_ended(own, refusal) if refusal else sync._replace(needs_request=True)
        if refusal := self._refusals.get(request := (reader.key, commit)):
            is_behind = (
                (is_with_parent or own is reader) and not sync.obstacle and await reader.is_behind(write)
            )
            return _not_refreshed(sync, reader, refusal, is_urgent=write.is_revert) if is_behind else sync
        is_outdated = isinstance(own, ArgoApplication) and await own.needs_refresh(write)
        return sync._replace(needs_request=is_outdated or (bool(commit) and request not in self._refreshed))

    async def _argo_sync(self, application: ArgoApplication, write: MemberWrite, *, is_owner: bool) -> Sync:
        denied = await self._denial(application)
        sync = await application.sync(write, denied, is_owner=is_owner)
        has_synced = sync.has_succeeded and application.last_sync != write.plan.last_sync
        if write.is_revert or not has_synced or (api := self.fresh.api_for(JOBS)) is None:
            return sync
        if (checked := await with_live_hooks(api, application.item)) is application.item:
            return sync
        return await ArgoApplication(checked).sync(write, denied, is_owner=is_owner)

    async def _denial(self, application: ArgoApplication) -> Denial | None:
        project = await get_if_allowed(self.recent, _PROJECTS, *application.project)
        return denial(project, application.item, self.clock()) if project else None

    async def _refresh(self, owner: DeployerObject, write: MemberWrite) -> None:
        if (
            request := (owner.key, write.rollout.receipt.commit)
        ) in self._refreshed or request in self._refusals:
            return
        # At once, since the other workloads of one commit ask too.
        self._refreshed[request] = True
        try:
            if isinstance(owner, ArgoApplication):
                await self._patch(APPLICATIONS, owner.key, REFRESH, MERGE)
                return
            patch, source = reconcile_request(self.clock(), request[1]), source_of(owner.key.kind, owner.item)
            if source.kind == GIT_REPOSITORIES.kind:
                await self._patch(GIT_REPOSITORIES, source, patch, MERGE)
            if owner.key.kind == KUSTOMIZATIONS.kind:
                await self._patch(KUSTOMIZATIONS, owner.key, patch, MERGE)
        except ApiError as error:
            self._refreshed.pop(request, None)
            self._refusals[request] = quoted(str(error))

    async def _end_sync(self, key: Key, write: MemberWrite) -> str:
        """Reads it again, since the refresh has changed it."""
        application = await self._read(key)
        if not isinstance(application, ArgoApplication) or (key, application.last_sync) in self._refusals:
            return ""
        if not (why := await application.why_to_end_sync(write)):
            return ""
        try:
            await self._patch(APPLICATIONS, key, application.termination(), JSON_PATCH)
        except ApiError as error:
            # A failed `test` is tried again on what is there then. An admission policy names itself in its causes.
            if error.status not in {HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY} or error.causes:
                self._refusals[key, application.last_sync] = quoted(str(error))
            return ""
        return f"ended the sync of {key} that {why}, so that the revert can be synced"

    async def _patch(self, resource: Resource, key: Key, body: Object | list[Object], strategy: str) -> None:
        if api := self.fresh.api_for(resource):
            await api.patch(resource, key.namespace, key.name, body, strategy=strategy, metadata=True)


def _owner(item: Object) -> DeployerObject:
    return ArgoApplication(item) if item["kind"] == APPLICATIONS.kind else FluxObject(item)


def _not_ended(application: ArgoApplication, refusal: str) -> Sync:
    return Sync(
        detail=f"{application.describe()}; we can't end that sync: {refusal}",
        obstacle="blocked",
        command=f"{application.command('terminate-op')} && {application.command('get', '--refresh')}",
    )


def _not_refreshed(sync: Sync, owner: DeployerObject, refusal: str, *, is_urgent: bool) -> Sync:
    is_argo = isinstance(owner, ArgoApplication)
    return sync._replace(
        detail=f"{sync.detail}; it looks at Git only at its next poll: {refusal}",
        obstacle="blocked" if is_urgent else "",
        command=owner.command("get", "--refresh") if is_argo else owner.command("reconcile", "--with-source"),
    )
