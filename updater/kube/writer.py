"""The one place that changes workloads and pods. Each write names only its own fields, and has a precondition."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus

from updater.kube.api import JSON_PATCH, STRATEGIC, Api, ApiError, ConflictError, Guard
from updater.kube.kinds import KINDS
from updater.kube.kinds.built_in import CRON_JOB
from updater.kube.managed_fields import conflicting_entries, removal_patch
from updater.kube.resources import JOBS, PODS, Object, Resource
from updater.kube.workload_cache import WorkloadCache
from updater.model.errors import CheckError
from updater.model.pod import Pod
from updater.model.workload import Key, Workload

_ATTEMPTS = 5
_LASTING_REFUSALS = {HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY}


class Writer:
    """Raises ConflictError if the workload's spec has changed since the caller read it."""

    def __init__(self, api: Api | None, workloads: WorkloadCache) -> None:
        self._connected = api
        self._workloads = workloads

    @property
    def _api(self) -> Api:
        if self._connected is None:
            raise CheckError("there is no cluster to write to")
        return self._connected

    async def patch(
        self, workload: Workload, spec: Object, guard: Guard | None = None, metadata: Object | None = None
    ) -> Workload:
        """Returns the workload as the patch left it."""

        def body(version: str) -> Object:
            return {"metadata": (metadata or {}) | {"resourceVersion": version}, "spec": spec}

        return await self._send(workload, body, STRATEGIC, guard)

    async def patch_custom(self, workload: Workload, patch: list[Object], guard: Guard | None) -> Workload:
        """As `patch`, with a JSON Patch."""

        def body(version: str) -> list[Object]:
            return [*patch, {"op": "replace", "path": "/metadata/resourceVersion", "value": version}]

        return await self._send(workload, body, JSON_PATCH, guard)

    async def _send(
        self,
        workload: Workload,
        body: Callable[[str], Object | list[Object]],
        strategy: str,
        guard: Guard | None,
    ) -> Workload:
        attempts_left = _ATTEMPTS
        while True:
            try:
                patch = body(workload.resource_version)
                item = await self._api.patch(*self._ref(workload), patch, strategy=strategy, guard=guard)
            except ApiError as error:
                has_changed = error.status in {HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND}
                if not has_changed and not (strategy == JSON_PATCH and _is_failed_test(error)):
                    raise
                # Status updates change the resourceVersion all the time, and don't affect our decision.
                latest, attempts_left = await self._workloads.fetch(workload.key), attempts_left - 1
                if not has_changed and latest and latest.resource_version == workload.resource_version:
                    raise
                if latest is None or not _same_spec(latest, workload) or not attempts_left:
                    raise ConflictError(str(error), HTTPStatus.CONFLICT, error.reason, error.causes) from None
                workload = latest
            else:
                return self._workloads.update(workload.kind, item)

    async def set_fields(
        self,
        resource: Resource,
        key: Key,
        parent: Sequence[str | int],
        expected: Mapping[str, str],
        new: Mapping[str, str],
        guard: Guard | None,
    ) -> None:
        """In another tool's object, whose status changes too often for a resourceVersion. An empty value is absent."""
        path, ref = "/" + "/".join(map(str, parent)), (resource, key.namespace, key.name)
        patch = [
            {"op": "test", "path": f"{path}/{name}", "value": each} for name, each in expected.items() if each
        ]
        for name, each in new.items():
            patch.append(
                {"path": f"{path}/{name}"} | ({"op": "add", "value": each} if each else {"op": "remove"})
            )
        try:
            item = await self._api.patch(*ref, patch, strategy=JSON_PATCH, guard=guard)
        except ApiError as error:
            if _is_failed_test(error):
                raise ConflictError(str(error), HTTPStatus.CONFLICT) from None
            raise
        # Or the next server-side apply of that object would fail with a conflict.
        if positions := conflicting_entries(item):
            with contextlib.suppress(ApiError):
                await self._api.patch(*ref, removal_patch(positions), strategy=JSON_PATCH)

    async def give_up_ownership(self, workload: Workload) -> Workload:
        """Removes us from `managedFields`. This changes no spec, and so restarts no pod."""
        item = await self._api.get(*self._ref(workload))
        if item and (positions := conflicting_entries(item)):
            item = await self._api.patch(*self._ref(workload), removal_patch(positions), strategy=JSON_PATCH)
        latest = self._workloads.kinds[workload.kind].read(item) if item else workload
        return replace(latest, status=workload.status) if _same_spec(latest, workload) else workload

    async def create_copy(
        self, workload: Workload, edit: Callable[[Object], Object], guard: Guard | None
    ) -> None:
        """Creates the object that `edit` makes from the workload's manifest."""
        kind = KINDS[workload.kind]
        item = await self._api.get(*self._ref(workload))
        if item is None or not _same_spec(kind.read(item), workload):
            raise ConflictError(f"{workload.key} changed before it was copied", HTTPStatus.CONFLICT)
        await self._api.create(kind.resource, workload.namespace, edit(item), guard)

    async def create_job(self, cron_job: Key, edit: Callable[[Object], Object], guard: Guard | None) -> str:
        """Creates the Job that `edit` makes from the CronJob, unless it exists. Returns why it is refused, if it is."""
        try:
            if (item := await self._api.get(CRON_JOB.resource, cron_job.namespace, cron_job.name)) is None:
                return f"{cron_job} doesn't exist"
            await self._api.create(JOBS, cron_job.namespace, edit(item), guard)
        except ConflictError as error:
            # A quota that is being updated also answers with a conflict.
            if error.reason != "AlreadyExists":
                raise
        except ApiError as error:
            if error.status not in _LASTING_REFUSALS:
                raise
            return str(error)
        return ""

    async def delete(self, workload: Workload) -> None:
        options = {"preconditions": {"uid": workload.uid}, "propagationPolicy": "Background"}
        await self._api.delete(*self._ref(workload), options)

    async def delete_pod(self, namespace: str, pod: Pod, guard: Guard | None) -> bool:
        """Returns False if the pod was gone already."""
        # The resourceVersion spares a pod that has just recovered.
        options = {"preconditions": {"uid": pod.uid, "resourceVersion": pod.resource_version}}
        return await self._api.delete(PODS, namespace, pod.name, options, guard)

    def _ref(self, workload: Workload) -> tuple[Resource, str, str]:
        return self._workloads.kinds[workload.kind].resource, workload.namespace, workload.name


def _is_failed_test(error: ApiError) -> bool:
    """Of a JSON Patch. An admission policy names itself in its causes."""
    return error.status == HTTPStatus.UNPROCESSABLE_ENTITY and not error.causes


def _same_spec(one: Workload, other: Workload) -> bool:
    return replace(one, status=other.status) == other
