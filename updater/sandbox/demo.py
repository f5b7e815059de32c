"""The steps of `updater demo`. Records come from a real `updater run`, and claims are checked before printing."""

from datetime import timedelta

from updater.model.errors import CheckError
from updater.model.extras import require_extra
from updater.sandbox.namespace import SandboxNamespace, UpdaterProcess
from updater.sandbox.playground import DemoOutput, keep_running, write_config
from updater.sandbox.sandbox import sandbox

_CONFIG = """\
version: 1
interval: 1s
registries: [{{host: "{host}", plainHttp: true}}]
policies:
  - &shop
    name: shop
    select: {{names: [web, db]}}
    source: {{registry: {{allow: minor}}}}
    maintenance:
      triggers: [window: {{start: "{start:%H:%M:%S}", end: "{end:%H:%M:%S}"}}]
    verify: [cosign: {{keyFile: ../cosign.pub}}]
    rollout:
      timeout: 4s
      soak: 1s
      before: [{{name: backup, job: {{cronJob: "{{name}}-backup", optional: true}}}}]
  - <<: *shop
    name: fleet
    select: {{names: ["api-*"]}}
    rollout: {{timeout: 4s, soak: 1s, maxConcurrent: 1, canary: {{replicas: 1}}}}
"""
_FLEET = ("api-eu", "api-us", "api-asia")
_VOLUME = {
    "metadata": {"name": "data"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


async def run_demo(output: DemoOutput, *, keep: bool = False) -> None:
    require_extra("demo", "rattler", "updater demo")
    output.heading("Starting a throwaway cluster")
    output.paragraph(
        "etcd, the API server, the controllers, the registry and cosign are real; the first run fetches them. "
        "Only the node is simulated: no container runs. Your kubeconfig is not read."
    )
    with sandbox() as box:
        async with SandboxNamespace.open(box, "shop") as shop:
            demo = _Demo(shop, output, await _deploy_workloads(shop, output))
            await demo.window()
            await demo.unsigned()
            await demo.stuck()
            await demo.nothing_to_do()
            await demo.canary()
            if keep:
                await keep_running(shop, shop.runs[-1], output)
    output.heading("Done. The cluster is gone.")


async def _deploy_workloads(shop: SandboxNamespace, output: DemoOutput) -> UpdaterProcess:
    web, db, api = (shop.release(name, "1.0.0") for name in ("web", "db", "api"))
    await shop.deploy("Deployment", "web", f"{web.repository}:1.0.0", replicas=2)
    image = f"{db.repository}:1.0.0"
    await shop.deploy("StatefulSet", "db", image, replicas=3, volumeClaimTemplates=[_VOLUME])
    await shop.job_template("db-backup", image, message="/backups/db.dump")
    for name in _FLEET:
        await shop.deploy("Deployment", name, f"{api.repository}:1.0.0", replicas=3)
    await shop.settled("StatefulSet", "db")
    output.paragraph(
        "Deployment web, StatefulSet db and three api Deployments run 1.0.0. db has a CronJob for backups."
    )
    output.heading("1. A signed release arrives while the window is closed")
    for name in ("web", "db"):
        shop.release(name, "1.1.0")
    write_config(shop, _CONFIG, opens_in=timedelta(seconds=10))
    output.paragraph(
        "1.1.0 is pushed and signed. The updater starts, with a window that opens in ten seconds."
    )
    return shop.start("run", "--config", shop.config)


class _Demo:
    def __init__(self, shop: SandboxNamespace, output: DemoOutput, daemon: UpdaterProcess) -> None:
        self._shop, self._output, self._daemon = shop, output, daemon

    async def window(self) -> None:
        for name in ("web", "db"):
            await self._show("MaintenanceNotTriggered", name=name, next_version="1.1.0")
        self._output.heading("2. The window opens, and db is backed up before its update")
        for outcome in ("JobStarted", "JobSucceeded"):
            await self._show(outcome, name="db")
        for outcome in ("Updated", "RolledOut"):
            for name in ("web", "db"):
                await self._show(outcome, name=name)
        for kind, name in (("Deployment", "web"), ("StatefulSet", "db")):
            self._output.paragraph(f"The cluster says that {name} runs {await self._image(kind, name)}")

    async def unsigned(self) -> None:
        self._output.heading("3. A newer tag has no signature")
        before = await self._image("Deployment", "web")
        self._shop.release("web", "1.2.0", signed=False)
        await self._show("ImageNotTrusted", name="web", next_version="1.2.0")
        after = await self._image("Deployment", "web")
        self._confirm("web is unchanged. The tag is withdrawn.", holds=after == before)
        self._shop.box.registry.request("DELETE", "shop/web/manifests/1.2.0")

    async def stuck(self) -> None:
        self._output.heading("4. A broken release jams the StatefulSet, and a fix is published")
        self._shop.release("db", "1.2.0", fault="CrashLoopBackOff")
        failed = await self._show("RolloutFailed", name="db")
        backup = self._daemon.records("JobSucceeded", next_version="1.2.0")[0]["job"]
        self._confirm(
            "The record names the backup that was made just before.", holds=backup in failed["backup"]
        )
        self._output.paragraph(
            "Kubernetes waits for that pod for ever, even once the template is fixed. 1.2.1 is pushed."
        )
        self._shop.release("db", "1.2.1")
        await self._show("Updated", name="db", next_version="1.2.1")
        await self._show("PodDeleted", name="db")
        await self._show("RolledOut", name="db", next_version="1.2.1")
        deleted = self._daemon.records("PodDeleted")
        self._confirm("The updater deleted that pod alone.", holds=len(deleted) == 1)

    async def nothing_to_do(self) -> None:
        self._output.heading("5. After a restart there is nothing to do")
        self._daemon.process.terminate()
        await self._daemon.exit_status()
        self._daemon = self._shop.start("run", "--config", self._shop.config)
        for name in ("web", "db"):
            await self._show("NoNewVersion", name=name)

    async def canary(self) -> None:
        self._output.heading("6. A signed release crashes, and its canary catches it")
        self._shop.release("api", "1.1.0", fault="CrashLoopBackOff")
        first = (await self._show("CanaryStarted"))["name"]
        await self._show("RolloutFailed", name=first)
        await self._show("RolledBack", name=first)
        for name in _FLEET:
            if name != first:
                await self._show("Held", name=name, hold="failed")
        images = [await self._image("Deployment", name) for name in _FLEET]
        self._confirm("All three still run 1.0.0.", holds=all(each.endswith(":1.0.0") for each in images))

    async def _show(self, outcome: str, **fields: str) -> dict[str, str]:
        record = await self._daemon.says(outcome, **fields)
        self._output.show(record)
        return record

    async def _image(self, kind: str, name: str) -> str:
        return (await self._shop.workload(kind, name)).image_of("app")

    def _confirm(self, claim: str, *, holds: bool) -> None:
        if not holds:
            raise CheckError(f"the demo expected this, and it isn't so: {claim}")
        self._output.paragraph(claim)
