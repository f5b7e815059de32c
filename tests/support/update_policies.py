"""UpdatePolicies on the real API server."""

import yaml

from deploy.render import CHART
from tests.support.scene import ALWAYS, closed
from updater.kube.resources import UPDATE_POLICIES
from updater.sandbox.definitions import define
from updater.sandbox.processes import until

CRD = CHART / "crds/updatepolicies.yaml"
EVERYTHING = ["source", "maintenance", "rollout", "group", "minAge"]
OPEN = {"maintenance": ALWAYS}


def serve(cluster):
    if not cluster.kubectl("get", "--ignore-not-found", "--filename", str(CRD)):
        define(cluster, yaml.safe_load(CRD.read_text()))


def manifest(name="web", namespace=None, **spec):
    """It selects the workload of its own name, unless `select` is given."""
    return {
        "apiVersion": UPDATE_POLICIES.api_version,
        "kind": UPDATE_POLICIES.kind,
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "spec": {"select": {"names": [name]}} | spec,
    }


def parent(scene, **fields):
    """Delegates everything, and is closed."""
    return scene.policy(**{"name": "teams", "delegate": EVERYTHING, "maintenance": closed()} | fields)


class Team:
    def __init__(self, scene):
        self.scene = scene
        serve(scene.box.cluster)

    def name(self, name="web"):
        return f"{self.scene.namespace}/{name}"

    async def create(self, name="web", **spec):
        return await self.scene.api.create(UPDATE_POLICIES, self.scene.namespace, manifest(name, **spec))

    async def change(self, name="web", **spec):
        await self.scene.api.patch(UPDATE_POLICIES, self.scene.namespace, name, {"spec": spec})

    async def delete(self, name="web"):
        await self.scene.api.delete(UPDATE_POLICIES, self.scene.namespace, name, {})

    async def get(self, name="web"):
        return await self.scene.api.get(UPDATE_POLICIES, self.scene.namespace, name)

    async def is_(self, reason, name="web", **counts):
        """Waits for that status of its present generation, and returns the condition's message."""

        async def reached():
            item = await self.get(name)
            status = item["status"]
            is_current = status["observedGeneration"] == item["metadata"]["generation"]
            ready = is_current and counts.items() <= status.items() and status["conditions"][0]
            return ready and ready["reason"] == reason and ready["message"]

        return await until(reached, f"{name} to be {reason} with {counts}")
