"""Stands in for Argo CD or Flux: deploys a folder of a Git repository with the real kustomize, helm and kubectl.

It leaves those tools' marks on the workloads, and keeps an Application or a Kustomization in their shape.
"""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Literal

import yaml

from updater.kube.resources import Object, Resource
from updater.manifests.owner import APPLICATIONS, GIT_REPOSITORIES, KUSTOMIZATIONS
from updater.sandbox.gitea import LocalGitea
from updater.sandbox.namespace import SandboxNamespace
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program

_POLL_SECONDS = 0.3


class Deployer:
    def __init__(
        self,
        namespace: SandboxNamespace,
        gitea: LocalGitea,
        url: str,
        path: str,
        tool: Literal["argo", "flux"] = "argo",
    ) -> None:
        self.name = f"{namespace.namespace}-{path.replace('/', '-')}"
        self.checkout = namespace.directory / f"deployed-{self.name}"
        self._namespace, self._gitea, self._url, self._path, self._tool = namespace, gitea, url, path, tool
        self._revision = ""
        gitea.git(namespace.directory, "clone", url, self.checkout)
        definitions = json.dumps(
            {
                "apiVersion": "v1",
                "kind": "List",
                "items": [_definition(each) for each in (APPLICATIONS, KUSTOMIZATIONS, GIT_REPOSITORIES)],
            }
        )
        namespace.kubectl("apply", "--server-side", "--filename=-", stdin=definitions)
        namespace.kubectl("wait", "--for=condition=Established", "--filename=-", stdin=definitions)

    def sync(self) -> None:
        """Deploys the branch, if it has moved."""
        self._gitea.git(self.checkout, "pull", "--ff-only")
        if (revision := self._gitea.git(self.checkout, "rev-parse", "HEAD").strip()) == self._revision:
            return
        items = [self._marked(each) for each in yaml.safe_load_all(self.render(self.checkout)) if each]
        manager = "argocd-controller" if self._tool == "argo" else "kustomize-controller"
        listed = json.dumps(
            {"apiVersion": "v1", "kind": "List", "items": [*self._owners(items, revision), *items]}
        )
        self._namespace.kubectl(
            "apply",
            "--server-side",
            "--force-conflicts",
            f"--field-manager={manager}",
            "--filename=-",
            stdin=listed,
        )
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
        folder, env = checkout / self._path, environment(self._namespace.directory)
        if (folder / "Chart.yaml").exists():
            return run(
                [program("helm"), "template", self.name, folder, f"--namespace={self._namespace.namespace}"],
                env,
            )
        if (folder / "kustomization.yaml").exists():
            return run([program("kustomize"), "build", folder], env)
        return "\n---\n".join(each.read_text() for each in sorted(folder.glob("*.yaml")))

    def _marked(self, item: Object) -> Object:
        metadata, namespace = item["metadata"], self._namespace.namespace
        if self._tool == "argo":
            tracking_id = f"{self.name}:{_group(item)}/{item['kind']}:{namespace}/{metadata['name']}"
            metadata.setdefault("annotations", {})["argocd.argoproj.io/tracking-id"] = tracking_id
        else:
            prefix = "kustomize.toolkit.fluxcd.io"
            metadata.setdefault("labels", {}).update(
                {f"{prefix}/name": self.name, f"{prefix}/namespace": namespace}
            )
        return item

    def _owners(self, items: list[Object], revision: str) -> list[Object]:
        namespace = self._namespace.namespace
        if self._tool == "argo":
            spec = {
                "source": {"repoURL": self._url, "targetRevision": "HEAD", "path": self._path},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
                "syncPolicy": {"automated": {}},
            }
            resources = [
                {
                    "group": _group(each),
                    "kind": each["kind"],
                    "namespace": namespace,
                    "name": each["metadata"]["name"],
                }
                for each in items
            ]
            return [
                self._object(
                    APPLICATIONS,
                    spec,
                    {"resources": resources, "sync": {"status": "Synced", "revision": revision}},
                )
            ]
        entries = [
            {"id": f"{namespace}_{each['metadata']['name']}_{_group(each)}_{each['kind']}", "v": "v1"}
            for each in items
        ]
        ready = {"type": "Ready", "status": "True", "message": f"Applied revision: main@sha1:{revision}"}
        source = {"kind": GIT_REPOSITORIES.kind, "name": self.name}
        return [
            self._object(GIT_REPOSITORIES, {"url": self._url, "ref": {"branch": "main"}}, {}),
            self._object(
                KUSTOMIZATIONS,
                {"path": f"./{self._path}", "sourceRef": source, "targetNamespace": namespace},
                {"inventory": {"entries": entries}, "conditions": [ready]},
            ),
        ]

    def _object(self, resource: Resource, spec: Object, status: Object) -> Object:
        return {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": self.name},
            "spec": spec,
            "status": status,
        }


def _group(item: Object) -> str:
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
