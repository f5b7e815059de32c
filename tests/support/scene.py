"""A namespace of the sandbox, with the short forms that tests want."""

import json
from datetime import UTC, datetime, timedelta

from updater.kube.cluster import Cluster
from updater.kube.kinds import KINDS
from updater.kube.resources import CONFIG_MAPS, PODS
from updater.ledger.ledger import Ledger
from updater.sandbox.namespace import SandboxNamespace
from updater.sandbox.node import FAULT_ANNOTATION, RESTART_ANNOTATION
from updater.sandbox.processes import until

ALWAYS = {"triggers": [{"always": {}}]}
VOLUME = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def window(opens_in, lasts=3600):
    """Maintenance that opens this many seconds from now."""
    start = datetime.now(UTC) + timedelta(seconds=opens_in)
    end = start + timedelta(seconds=lasts)
    return {"triggers": [{"window": {"start": f"{start:%H:%M:%S}", "end": f"{end:%H:%M:%S}"}}]}


def closed():
    return window(6 * 3600)


def tagged(image):
    return f"{image.repository}:{image.tag}"


class Scene(SandboxNamespace):
    def policy(self, **fields):
        """Selects everything, is always open, trusts the sandbox's key, and rolls out quickly."""
        rollout = {"soak": "0s", "timeout": "60s"} | fields.pop("rollout", {})
        return {
            "name": "test",
            "select": {"kinds": list(KINDS)},
            "source": {"registry": {}},
            "maintenance": ALWAYS,
            "verify": [{"cosign": {"keyFile": str(self.box.signer.public_key)}}],
            "rollout": rollout,
        } | fields

    def configure(self, *policies, top=None, **fields):
        """`fields` describe a single policy, and `top` adds to the config itself."""
        config = {
            "version": 1,
            "interval": "1s",
            "namespaces": [self.namespace],
            "registries": [{"host": self.box.registry.host, "plainHttp": True}],
            "policies": list(policies) or [self.policy(**fields)],
        } | (top or {})
        draft = self.config.with_suffix(".draft")
        draft.write_text(
            json.dumps({key: each for key, each in config.items() if each is not None}, indent=1)
        )
        draft.replace(self.config)
        return self.config

    async def running(self, kind, name, *, repository=None, **spec):
        """A healthy workload on the tag 1.0.0 of a repository that is named after it."""
        image = tagged(self.release(repository or name, "1.0.0", signed=False))
        await self.deploy(kind, name, image, **spec)
        await self.settled(kind, name)
        return image

    def daemon(self, *flags, **env):
        return self.start("run", "--config", self.config, *flags, **env)

    async def once(self, *flags, status=0, **env):
        run = self.daemon("--once", *flags, **env)
        assert await run.exit_status() == status, run.log.read_text() + run.errors.read_text()
        assert not run.errors.read_text()
        return run

    async def command(self, *arguments, status=0, **env):
        """What it printed: its output, or its errors if it is expected to fail."""
        run = self.start(*arguments, **env)
        assert await run.exit_status() == status, run.log.read_text() + run.errors.read_text()
        assert "Traceback" not in run.errors.read_text()
        return (run.errors if status else run.log).read_text()

    async def ask(self, verb, workload, *flags, status=0):
        return await self.command(
            verb, workload, f"--updater-namespace={self.namespace}", *flags, status=status
        )

    async def get(self, kind, name):
        return await self.api.get(KINDS[kind].resource, self.namespace, name)

    async def image(self, kind, name, container="app"):
        return (await self.workload(kind, name)).image_of(container)

    async def pods(self, kind, name):
        return await Cluster(self.api).pods(await self.workload(kind, name))

    async def names(self, kind):
        return sorted(
            each["metadata"]["name"] for each in await self.api.items(KINDS[kind].resource, self.namespace)
        )

    async def ledger(self, instance="updater"):
        ledger = Ledger(self.api, self.namespace, instance, read_only=True)
        await ledger.refresh()
        return ledger

    async def ledger_says(self, condition, name=None):
        """Waits until the daemon has stored a `WorkloadState` for which `condition` holds."""

        async def stored():
            states = (await self.ledger()).states()
            return next((each for each in states if name in {None, each.key.name} and condition(each)), None)

        return await until(stored, "the ledger")

    async def stored_release(self, policy, digest):
        """Waits, since a record that no decision rests on is stored a little after the write."""

        async def stored():
            return (await self.ledger()).releases.get(policy, digest)

        return await until(stored, "the ledger")

    async def versions(self):
        """The resource version of everything that the updater could write."""
        resources = [CONFIG_MAPS, PODS, *(kind.resource for kind in KINDS.values())]
        return {
            (resource.kind, item["metadata"]["name"]): item["metadata"]["resourceVersion"]
            for resource in resources
            for item in await self.api.items(resource, self.namespace)
        }

    async def break_pod(self, name, fault="CrashLoopBackOff"):
        await self.api.patch(
            PODS, self.namespace, name, {"metadata": {"annotations": {FAULT_ANNOTATION: fault}}}
        )

    async def restart_container(self, pod, container, exit_code):
        annotations = {RESTART_ANNOTATION: f"{container}={exit_code}"}
        await self.api.patch(PODS, self.namespace, pod, {"metadata": {"annotations": annotations}})

    async def clear(self):
        """So that one test's pods don't slow the next."""
        for each in self.runs:
            each.kill()
        for kind in KINDS.values():
            for name in await self.names(kind.name):
                await self.api.delete(kind.resource, self.namespace, name, {})
