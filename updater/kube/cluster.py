"""What a decision may read from the cluster. Nothing here writes."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from updater.kube.api import Api, ApiError
from updater.kube.controller_status import not_observed, read_status, with_pods
from updater.kube.jobs import read_job_status, repositories_in
from updater.kube.kinds import KINDS, Kinds
from updater.kube.kinds.built_in import CRON_JOB
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.managed_fields import redeployed_by
from updater.kube.pod_lister import PodLister
from updater.kube.pods import controller_of, message_of, read_job, read_pod, repositories_pulled
from updater.kube.progressive_delivery import ProgressiveDelivery
from updater.kube.resources import (
    CONFIG_MAPS,
    EVENTS,
    JOBS,
    PODS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    VOLUME_CLAIMS,
    Object,
    Resource,
)
from updater.model.errors import CheckError
from updater.model.labels import selector_text
from updater.model.pod import Job, JobRepositories, JobStatus, Pod
from updater.model.text import excerpt
from updater.model.workload import ControllerStatus, Key, PullIdentity, Status, Workload
from updater.net.cache import SingleFlightCache
from updater.net.http import json_object

_MAX_JOBS = 50


class Cluster:
    """`connect` and `workload` are public. Without an `api`, every read fails with a CheckError."""

    def __init__(self, api: Api | None, kinds: Kinds | None = None) -> None:
        self.kinds = kinds or Kinds()
        self._connected = api
        self._recent = SingleFlightCache(max_age=1)

    @classmethod
    @contextlib.asynccontextmanager
    async def connect(
        cls, kubeconfig: str | Path | None = None, context: str | None = None
    ) -> AsyncIterator[Self]:
        target = KubeconfigFlags(Path(kubeconfig) if kubeconfig else None, context)
        async with Api(await Login.find(target)) as api:
            yield cls(api)

    @property
    def _api(self) -> Api:
        if self._connected is None:
            raise CheckError("there is no cluster to ask")
        return self._connected

    @cached_property
    def _pod_lister(self) -> PodLister:
        return PodLister(self._api)

    @cached_property
    def _delivery(self) -> ProgressiveDelivery:
        return ProgressiveDelivery(self._api, self.kinds)

    @property
    def is_connected(self) -> bool:
        return self._connected is not None

    async def version(self) -> str:
        answer = await self._recent.get("version", lambda: self._api.read("/version"))
        return str(answer["gitVersion"])

    async def workloads_in(self, namespace: str, labels: str = "") -> list[Workload]:
        return [
            kind.read(item)
            for kind in KINDS.values()
            async for page in self._api.pages(
                kind.resource, namespace, {"labelSelector": labels} if labels else None
            )
            for item in page["items"]
        ]

    async def rollouts_in(self, namespace: str, labels: str) -> list[Workload]:
        return await self._delivery.rollouts_in(namespace, labels)

    async def workload(self, kind: str, namespace: str, name: str) -> Workload | None:
        known = self.kinds.get(kind) or self.kinds.named(kind)
        item = await self._api.get(known.resource, namespace, name)
        return known.read(item) if item else None

    async def redeployed_by(self, workload: Workload, container: str) -> str:
        """The deploy tool that last set the container's image. Empty if a person did."""
        kind = self.kinds[workload.kind]
        item = await self._api.get(kind.resource, workload.namespace, workload.name)
        return excerpt(redeployed_by(item, kind.image_owner_path(workload, container))) if item else ""

    async def with_controller_status(self, workload: Workload, *, fresh: bool = False) -> Workload:
        """Replaces the status of a workload whose pods an operator, Argo Rollouts or Flagger runs."""
        if self._connected is None or workload.deleting:
            return workload
        if release := workload.release:
            found = (self.with_controller_status(each, fresh=fresh) for each in release.workloads)
            release = replace(release, workloads=tuple(await asyncio.gather(*found)))
            status = replace(release.status, revision=workload.status.revision)
            return replace(workload, release=release, status=status) if status.controller else workload
        if workload.status.controller:
            return workload
        if workload.custom:
            said = await self._status_of_custom(workload)
        else:
            said = await self._delivery.status_of(workload, fresh=fresh)
        if said is None:
            return workload
        return with_pods(workload, said, await self.pods(replace(workload, status=Status(controller=said))))

    async def _status_of_custom(self, workload: Workload) -> ControllerStatus | None:
        kind = self.kinds.custom(workload.kind)
        item = await self._api.get(kind.resource, workload.namespace, workload.name) if kind else None
        if kind is None or item is None:
            return None
        is_same = kind.read(item).containers == workload.containers
        return await read_status(item, kind) if is_same else not_observed(item, kind)

    async def pods(self, workload: Workload) -> list[Pod]:
        if (said := workload.status.controller) and said.pod_owners:
            return [pod for each in said.pod_owners for pod in await self._pod_lister.pods(each)]
        if workload.release is None:
            return await self._pod_lister.pods(workload) if workload.selector else []
        owners = [each for each in workload.pod_owners if each.status.wanted or each.status.existing]
        found = zip(owners, await asyncio.gather(*map(self.pods, owners)), strict=True)
        return [replace(pod, workload=str(owner.key)) for owner, pods in found for pod in pods]

    async def pulled_from(self, workload: Workload) -> set[str]:
        """The repositories of the images that its pods have."""
        if workload.runs_jobs:
            pods = await self._pods_of_jobs(workload)
        else:
            status = (workload := await self.with_controller_status(workload)).status
            pods = await self.pods(workload) if status.wanted or status.existing else []
        return set().union(*map(repositories_pulled, pods))

    async def _pods_of_jobs(self, cron_job: Workload) -> list[Pod]:
        """Also those that have ended."""
        namespace = cron_job.namespace
        listed = await self._recent.get(
            (JOBS, namespace, None), lambda: self._api.items(JOBS, namespace, metadata=True)
        )
        jobs = {each["metadata"]["uid"] for each in listed if controller_of(each).get("uid") == cron_job.uid}
        selector = f"controller-uid in ({','.join(sorted(jobs)[:_MAX_JOBS])})"
        pods = await self._api.items(PODS, namespace, selector) if jobs else ()
        return [read_pod(each) for each in pods if controller_of(each).get("uid") in jobs]

    async def finished_jobs(self, cron_job: Workload) -> list[Job]:
        """The earliest first."""
        # No label ties a Job to its CronJob, so the namespace's CronJobs share one listing.
        namespace = cron_job.namespace
        jobs = await self._recent.get((JOBS, namespace), lambda: self._finished_jobs_by_owner(namespace))
        return sorted(jobs.get(cron_job.uid, ()), key=lambda job: job.finished)

    async def _finished_jobs_by_owner(self, namespace: str) -> dict[str, list[Job]]:
        found: dict[str, list[Job]] = {}
        async for page in self._api.pages(JOBS, namespace):
            for item in page["items"]:
                if job := read_job(item):
                    found.setdefault(controller_of(item).get("uid", ""), []).append(job)
        return found

    async def cron_job_repositories(self, key: Key) -> JobRepositories | None:
        """None if there is no such CronJob."""
        item = await self._get(CRON_JOB.resource, key.namespace, key.name)
        return repositories_in(item) if item else None

    async def job_status(self, namespace: str, name: str) -> JobStatus | None:
        """None if there is no such Job."""
        if (job := await self._api.list_one(JOBS, namespace, name)) is None:
            return None
        pods = await self._api.items(PODS, namespace, selector_text(job["spec"]["selector"]))
        status = read_job_status(job, pods)
        # An install that may not list Events does without.
        with contextlib.suppress(ApiError):
            if not pods:
                failure = await self._last_event(namespace, job["metadata"]["uid"], "FailedCreate")
                return status._replace(create_failure=failure)
        return status

    async def create_failure(self, workload: Workload) -> str:
        """Why its controller last failed to create a pod. Only a Deployment has that in its status."""
        lacking = (each for each in workload.pod_owners if each.status.existing < each.status.wanted)
        owner = next(lacking, workload)
        return await self._last_event(owner.namespace, owner.uid, "FailedCreate")

    async def pull_error(self, workload: Workload, pod: Pod, container: str) -> str:
        start = f'Failed to pull image "{pod.image_of(container)}"'
        owner = next((each for each in workload.pod_owners if str(each.key) == pod.workload), workload)
        return await self._last_event(owner.namespace, pod.uid, "Failed", start)

    async def _last_event(self, namespace: str, uid: str, reason: str, start: str = "") -> str:
        """The message of the latest one that begins with `start`."""
        pages = self._api.pages(
            EVENTS, namespace, {"fieldSelector": f"involvedObject.uid={uid},reason={reason}"}
        )
        events = [
            each
            async for page in pages
            for each in page["items"]
            if each.get("message", "").startswith(start)
        ]
        return message_of(max(events, key=lambda each: each.get("lastTimestamp") or "", default={}))

    async def value(self, namespace: str, name: str, key: str, *, secret: bool) -> bytes | None:
        """One key of a Secret or a ConfigMap."""
        item = await self._get(SECRETS if secret else CONFIG_MAPS, namespace, name)
        text = (item.get("data") or {}).get(key)
        if text is None:
            return None
        return base64.b64decode(text) if secret else str(text).encode()

    async def service_spec(self, namespace: str, name: str) -> Object | None:
        return (await self._get(SERVICES, namespace, name)).get("spec")

    async def ready_pod_address(self, namespace: str, labels: str) -> str:
        """Of the newest, which is the likeliest to run a release. Empty if none is ready."""
        items = await self._recent.get(
            (PODS, namespace, labels), lambda: self._api.items(PODS, namespace, labels)
        )
        ready = [each for each in items if (pod := read_pod(each)).ready and not pod.terminating]
        newest = max(ready, key=lambda each: each["metadata"]["creationTimestamp"], default=None)
        return str(newest["status"].get("podIP", "")) if newest else ""

    async def secrets_labelled(self, namespace: str, labels: str) -> list[Object]:
        return await self._api.items(SECRETS, namespace, labels)

    async def pull_secrets(self, identity: PullIdentity) -> list[Any]:
        """The `auths` of the pod's secrets, then its service account's. What is missing or broken is left out."""
        account = await self._get(SERVICE_ACCOUNTS, identity.namespace, identity.service_account)
        inherited = [each["name"] for each in account.get("imagePullSecrets") or () if each.get("name")]
        found = []
        for name in dict.fromkeys([*identity.pull_secrets, *inherited]):
            data = (await self._get(SECRETS, identity.namespace, name)).get("data") or {}
            with contextlib.suppress(ValueError):
                if ".dockerconfigjson" in data:
                    found.append(json_object(base64.b64decode(data[".dockerconfigjson"])).get("auths"))
                elif ".dockercfg" in data:
                    found.append(json_object(base64.b64decode(data[".dockercfg"])))
        return found

    async def exclusive_claim(self, workload: Workload) -> str | None:
        """A volume claim of the pod that a second pod might not be able to mount."""
        for name in workload.pod.claims:
            claim = await self._get(VOLUME_CLAIMS, workload.namespace, name)
            if not {"ReadWriteMany", "ReadOnlyMany"} & set(claim.get("spec", {}).get("accessModes") or ()):
                return name
        return None

    async def _get(self, resource: Resource, namespace: str, name: str) -> Object:
        if not name.strip("."):
            return {}
        key = (resource, namespace, name)
        return await self._recent.get(key, lambda: self._api.get(*key)) or {}
