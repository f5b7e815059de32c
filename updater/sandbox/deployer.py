"""Stands in for Argo CD: deploys an overlay of a Git repository with the real kustomize and kubectl.

It leaves Argo CD's mark on the workloads, and keeps an Application in its shape.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path

import yaml

from updater.kube.resources import Object, Resource
from updater.manifests.owner import APPLICATIONS
from updater.sandbox.gitea import LocalGitea
from updater.sandbox.namespace import SandboxNamespace
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program

_POLL_SECONDS = 0.3


class Deployer:
    field_manager = "argocd-controller"
    custom_resources: tuple[Resource, ...] = (APPLICATIONS,)

    def __init__(self, namespace: SandboxNamespace, gitea: LocalGitea, url: str, path: str) -> None:
        self.name = f"{namespace.namespace}-{path.replace('/', '-')}"
        self.checkout = namespace.directory / f"deployed-{self.name}"
        self._namespace, self._gitea, self._url, self._path = namespace, gitea, url, path
        self._revision = ""
        gitea.git(namespace.directory, "clone", url, self.checkout)
        definitions = _as_list([_definition(each) for each in self.custom_resources])
        namespace.kubectl("apply", "--server-side", "--filename=-", stdin=definitions)
        namespace.kubectl("wait", "--for=condition=Established", "--filename=-", stdin=definitions)

    def sync(self) -> None:
        """Deploys the branch, if it has moved."""
        self._gitea.git(self.checkout, "pull", "--ff-only")
        if (revision := self._gitea.git(self.checkout, "rev-parse", "HEAD").strip()) == self._revision:
            return
        items = [self._marked(each) for each in yaml.safe_load_all(self.render(self.checkout)) if each]
        listed = _as_list([*self._owners(items, revision), *items])
        flags = ["--server-side", "--force-conflicts", f"--field-manager={self.field_manager}"]
        self._namespace.kubectl("apply", *flags, "--filename=-", stdin=listed)
        self._revision = revision

    @contextlib.asynccontextmanager
    async def syncing(self) -> AsyncIterator[None]:
        """Deploys each new commit, for the length of the block."""
        stop = asyncio.Event()

        async def loop() -> None:
            while not stop.is_set():
                await asyncio.to_thread(self.sync)
                await asyncio.sleep(_POLL_SECONDS)

        task = asyncio.create_task(loop())
        try:
            yield
        finally:
            stop.set()
            await task

    def render(self, checkout: Path) -> str:
        command: list[str | Path] = [program("kustomize"), "build", checkout / self._path]
        return run(command, environment(self._namespace.directory))

    def _marked(self, item: Object) -> Object:
        metadata, namespace = item["metadata"], self._namespace.namespace
        tracking_id = f"{self.name}:{api_group(item)}/{item['kind']}:{namespace}/{metadata['name']}"
        metadata.setdefault("annotations", {})["argocd.argoproj.io/tracking-id"] = tracking_id
        return item

    def _owners(self, items: list[Object], revision: str) -> list[Object]:
        namespace = self._namespace.namespace
        spec = {
            "source": {"repoURL": self._url, "targetRevision": "HEAD", "path": self._path},
            "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
            "syncPolicy": {"automated": {}},
        }
        resources = [
            {
                "group": api_group(each),
                "kind": each["kind"],
                "namespace": namespace,
                "name": each["metadata"]["name"],
            }
            for each in items
        ]
        status = {"resources": resources, "sync": {"status": "Synced", "revision": revision}}
        return [self._object(APPLICATIONS, spec, status)]

    def _object(self, resource: Resource, spec: Object, status: Object) -> Object:
        return {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": self.name},
            "spec": spec,
            "status": status,
        }


def _as_list(items: list[Object]) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def api_group(item: Object) -> str:
    return str(item["apiVersion"].rpartition("/")[0])


def _definition(resource: Resource) -> Object:
    group, version = resource.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": resource.plural, "kind": resource.kind},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }
