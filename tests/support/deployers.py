"""The demo's stand-in for Argo CD, extended to Helm charts and plain manifests, and one for Flux."""

from updater.manifests.owner import APPLICATIONS, GIT_REPOSITORIES, KUSTOMIZATIONS
from updater.sandbox.deployer import Deployer, api_group
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program


class Argo(Deployer):
    custom_resources = (APPLICATIONS, KUSTOMIZATIONS, GIT_REPOSITORIES)

    def render(self, checkout):
        folder = checkout / self._path
        if (folder / "Chart.yaml").exists():
            command = [
                program("helm"),
                "template",
                self.name,
                folder,
                f"--namespace={self._namespace.namespace}",
            ]
            return run(command, environment(self._namespace.directory))
        if (folder / "kustomization.yaml").exists():
            return super().render(checkout)
        return "\n---\n".join(each.read_text() for each in sorted(folder.glob("*.yaml")))


class Flux(Argo):
    """Renders the same, but leaves Flux's marks, and keeps a Kustomization in its shape."""

    field_manager = "kustomize-controller"

    def _marked(self, item):
        prefix = "kustomize.toolkit.fluxcd.io"
        labels = {f"{prefix}/name": self.name, f"{prefix}/namespace": self._namespace.namespace}
        item["metadata"].setdefault("labels", {}).update(labels)
        return item

    def _owners(self, items, revision):
        namespace = self._namespace.namespace
        entries = [
            {"id": f"{namespace}_{each['metadata']['name']}_{api_group(each)}_{each['kind']}", "v": "v1"}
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


DEPLOYERS = {"argo": Argo, "flux": Flux}
