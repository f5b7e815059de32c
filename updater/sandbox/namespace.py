"""One sandbox namespace, with helpers to deploy workloads and run the real `updater` command against them."""

import contextlib
import json
import secrets
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from updater.kube.api import Api, ConflictError
from updater.kube.cluster import Cluster
from updater.kube.kinds import KINDS
from updater.kube.login import KubeconfigFlags, Login
from updater.kube.resources import SERVICE_ACCOUNTS, Object, Resource
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import Workload
from updater.sandbox.node import FAULT_ANNOTATION, MESSAGE_ANNOTATION
from updater.sandbox.processes import Child, environment, until
from updater.sandbox.programs import path_with_renderers
from updater.sandbox.sandbox import Sandbox

NAMESPACES = Resource("v1", "namespaces", "Namespace", namespaced=False)


class UpdaterProcess(Child):
    """A run of the `updater` command."""

    @property
    def lines(self) -> list[dict[str, str]]:
        *whole, _ = self.log.read_text().split("\n")
        return [json.loads(line) for line in whole]

    def records(self, outcome: str | None = None, **fields: str) -> list[dict[str, str]]:
        wanted = fields | ({"outcome": outcome} if outcome else {})
        return [line for line in self.lines if "outcome" in line and wanted.items() <= line.items()]

    async def says(self, outcome: str, **fields: str) -> dict[str, str]:
        try:
            await until(lambda: self.records(outcome, **fields) or self.process.poll() is not None)
            return self.records(outcome, **fields)[0]
        except (CheckError, IndexError):
            output = self.log.read_text()[-6000:] + self.errors.read_text()[-3000:]
            raise CheckError(
                f"the updater didn't report {outcome} with {fields}. It said:\n{output}"
            ) from None

    async def exit_status(self) -> int:
        await until(lambda: self.process.poll() is not None, "the updater to end")
        return self.process.returncode


class SandboxNamespace:
    def __init__(self, box: Sandbox, api: Api, namespace: str) -> None:
        self.box, self.api, self.namespace = box, api, namespace
        self.directory = box.directory / namespace
        self.directory.mkdir()
        self.config = self.directory / "config.yaml"
        self.kubeconfig = box.cluster.write_kubeconfig(self.directory / "kubeconfig", namespace)
        self.runs: list[UpdaterProcess] = []

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, box: Sandbox, namespace: str | None = None) -> AsyncIterator[Self]:
        namespace = namespace or box.namespace_prefix + secrets.token_hex(4)
        async with Api(await Login.find(KubeconfigFlags(box.cluster.kubeconfig))) as api:
            await api.create(NAMESPACES, None, {"metadata": {"name": namespace}})
            # Pods need the default ServiceAccount. Creating it now avoids seconds of controller backoff.
            with contextlib.suppress(ConflictError):
                await api.create(SERVICE_ACCOUNTS, namespace, {"metadata": {"name": "default"}})
            opened = cls(box, api, namespace)
            try:
                yield opened
            finally:
                for each in opened.runs:
                    each.kill()

    def release(self, name: str, tag: str, *, signed: bool = True, **options: Any) -> ImageRef:
        signer = self.box.signer if signed else None
        return self.box.registry.push(f"{self.namespace}/{name}", tag, signer=signer, **options)

    async def deploy(
        self, kind: str, name: str, image: object, *, pod: Object | None = None, **spec: Any
    ) -> Object:
        """Creates a workload. `pod` and `spec` are merged into the pod's and the workload's spec."""
        item = manifest(kind, name, image, pod, spec)
        return await self.api.create(KINDS[kind].resource, self.namespace, item)

    async def job_template(
        self, name: str, image: object, *, fault: str = "None", message: str = ""
    ) -> Object:
        """A suspended CronJob whose Jobs have one try. With an empty `fault`, its pods have that of their image."""
        item = manifest("CronJob", name, image, None, {"suspend": True})
        job, annotations = (
            item["spec"]["jobTemplate"]["spec"],
            {FAULT_ANNOTATION: fault, MESSAGE_ANNOTATION: message},
        )
        job["backoffLimit"], job["template"]["metadata"] = 0, {"annotations": annotations}
        return await self.api.create(KINDS["CronJob"].resource, self.namespace, item)

    async def workload(self, kind: str, name: str) -> Workload:
        return await until(lambda: Cluster(self.api).workload(kind, self.namespace, name), f"{kind} {name}")

    async def settled(self, kind: str, name: str) -> Workload:
        async def rolled_out() -> Workload | None:
            workload = await self.workload(kind, name)
            return workload if workload.status.observed and not workload.status.unfinished else None

        return await until(rolled_out, f"{kind} {name} to roll out")

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.box.cluster.kubectl(f"--namespace={self.namespace}", *arguments, stdin=stdin)

    def start(self, *arguments: str | Path, **env: str) -> UpdaterProcess:
        command: list[str | Path] = [sys.executable, "-m", "updater", *arguments]
        variables = (
            environment(self.directory, KUBECONFIG=str(self.kubeconfig), PATH=path_with_renderers()) | env
        )
        self.runs.append(UpdaterProcess(command, self.directory / f"updater-{len(self.runs)}.log", variables))
        return self.runs[-1]


def manifest(kind: str, name: str, image: object, pod: Object | None, spec: Object) -> Object:
    labels = {"app": name}
    pod = {"containers": [{"name": "app", "image": str(image)}]} | (pod or {})
    template = {"metadata": {"labels": labels}, "spec": pod}
    own: Object = {"selector": {"matchLabels": labels}, "template": template}
    if kind == "CronJob":
        job = {"template": {"spec": pod | {"restartPolicy": "Never"}}}
        own = {"schedule": "0 0 * * *", "jobTemplate": {"spec": job}}
    metadata = {"name": name, "labels": labels}
    api_version = KINDS[kind].resource.api_version
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": own | spec}
