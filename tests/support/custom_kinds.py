"""Custom resources on the real API server. A test plays their controller: it writes the status, and makes the pods."""

import secrets

from updater.kube.kinds import shipped_kinds
from updater.kube.kinds.custom import CustomKind
from updater.kube.resources import PODS
from updater.sandbox.definitions import define, definition
from updater.sandbox.processes import until

CACHE = {
    "apiVersion": "example.com/v1",
    "kind": "Cache",
    "images": {"cache": "spec.image"},
    "version": "spec.version",
    "pods": "example.com/cache={name}",
    "current": "status.phase == 'Ready'",
    "failed": "status.phase == 'Failed'",
    "paused": "status.phase == 'Paused'",
}
ROLLOUT, CANARY = "Rollout.argoproj.io", "Canary.flagger.app"
HEALTHY = {"phase": "Healthy", "stableRS": "a", "currentPodHash": "a", "message": None}
ABORTED = {"phase": "Degraded", "currentPodHash": "b", "message": "RolloutAborted: metric errors is failed"}
PAUSED = {"phase": "Paused", "currentPodHash": "b", "message": "CanaryPauseStep"}


def kind_of(declared):
    """By its declaration, or by the name of a shipped one."""
    return shipped_kinds()[declared] if isinstance(declared, str) else CustomKind.declared(declared)


def serve(scene, *declared):
    define(
        scene.box.cluster,
        *(definition(kind_of(each).resource, has_status_subresource=True) for each in declared),
    )


def template(name, image):
    return {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": image}]}}


def manifest(declared, name, spec, **metadata):
    resource = kind_of(declared).resource
    return {
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name} | metadata,
        "spec": spec,
    }


class Custom:
    def __init__(self, scene, declared, name):
        self.scene, self.kind, self.name = scene, kind_of(declared), name
        self._at = self.kind.resource, scene.namespace, name

    @classmethod
    async def create(cls, scene, declared, name, spec, **metadata):
        serve(scene, declared)
        await scene.api.create(
            kind_of(declared).resource, scene.namespace, manifest(declared, name, spec, **metadata)
        )
        return cls(scene, declared, name)

    async def get(self):
        return await self.scene.api.get(*self._at)

    async def patch(self, body):
        await self.scene.api.patch(*self._at, body)

    async def image(self):
        return self.kind.read(await self.get()).containers[0].image

    async def takes(self, image):
        async def has_it():
            return await self.image() == str(image)

        await until(has_it, f"{self.name} to have {image}")

    async def report(self, status, *, observed=True):
        if observed:
            generation = (await self.get())["metadata"]["generation"]
            # Argo Rollouts alone writes it as text.
            status = {
                "observedGeneration": str(generation) if self.kind.name == ROLLOUT else generation
            } | status
        await self.scene.api.patch(*self._at, {"status": status}, subresource="status")

    async def add_pod(self, image=None, *, labels=None, container=None, **spec):
        workload = self.kind.read(await self.get())
        labels = labels or dict(each.split("=") for each in workload.selector.split(","))
        containers = [
            {"name": container or workload.containers[0].name, "image": str(image or await self.image())}
        ]
        metadata = {"name": f"{self.name}-{secrets.token_hex(3)}", "labels": labels | {"of": self.name}}
        await self.scene.api.create(
            PODS, self.scene.namespace, {"metadata": metadata, "spec": {"containers": containers} | spec}
        )
        return metadata["name"]

    async def pods(self):
        items = await self.scene.api.items(PODS, self.scene.namespace, f"of={self.name}")
        return [each["metadata"]["name"] for each in items if "deletionTimestamp" not in each["metadata"]]

    async def roll_out(self, status, *, observed=True, **pod):
        """Replaces its pods with one on the image of the spec."""
        old = await self.pods()
        await self.add_pod(**pod)
        for name in old:
            await self.scene.api.delete(PODS, self.scene.namespace, name, {})
        await self.report(status, observed=observed)
