"""A release for 100 Applications of the real Argo CD: by the updater, and by a bare commit of the same edits."""

import asyncio
import time
from collections import defaultdict

import yaml

from benchmarks.rig import cpu_seconds, for_each, logged, memory, summary, time_of
from tests.support.gitea import Gitea
from tests.support.gitops import Repo
from tests.support.scene import Scene
from updater.kube.cluster import Cluster
from updater.model.image import ImageRef
from updater.sandbox.application import REFRESH_ANNOTATION, Application
from updater.sandbox.argocd import LocalArgoCD
from updater.sandbox.namespace import manifest
from updater.sandbox.sandbox import sandbox

_NAMES = [f"web-{number}" for number in range(100)]
_GIVE_UP_SECONDS = 600


async def measure(rounds: int) -> dict[str, str]:
    taken: dict[str, list[float]] = defaultdict(list)
    with sandbox() as box, Gitea(box.directory / "gitea") as gitea:
        argocd = LocalArgoCD(box.directory / "argocd", box.cluster)
        with argocd.running(print):
            async with Scene.open(box) as scene:
                repo, running = Repo(scene, gitea, lambda: argocd), scene.release("web", "1.0.0")
                repo.publish({path: text for name in _NAMES for path, text in _files(name, running).items()})
                apps = [await repo.application(name, {"path": f"apps/{name}"}, wait=False) for name in _NAMES]
                await for_each(apps, Application.synced, at_once=2)
                await _until_all_run(scene, running)
                repo.configure(rollout={"maxConcurrent": "unlimited", "timeout": "10m"})
                for number in range(rounds):
                    new = scene.release("web", f"1.{2 * number + 1}.0")
                    bare = await _by_hand(repo, apps, running, new)
                    await for_each(apps, Application.synced, at_once=2)
                    daemon = scene.daemon()
                    await logged(daemon, "NoNewVersion", len(_NAMES))
                    running, started = scene.release("web", f"1.{2 * number + 2}.0"), time.time()
                    async with asyncio.timeout(_GIVE_UP_SECONDS):
                        pushed = time_of(await logged(daemon, "Committed", len(_NAMES))) - started
                        judged = time_of(await logged(daemon, "RolledOut", len(_NAMES))) - started
                    taken["A bare commit, until all are healthy, s"].append(bare)
                    taken["The updater, until all are pushed, s"].append(pushed)
                    taken["The updater, until the last verdict, s"].append(judged)
                    taken["Over the bare commit"].append(judged / bare)
                    taken["Commits"].append(len({each["commit"] for each in daemon.records("Committed")}))
                    taken["Its CPU with git and kustomize, s"].append(cpu_seconds(daemon, with_children=True))
                    taken["Peak resident memory, MiB"].append(memory(daemon))
                    daemon.process.terminate()
                    await daemon.exit_status()
                    await for_each(apps, Application.synced, at_once=2)
    return summary(taken)


def _files(name: str, image: ImageRef) -> dict[str, str]:
    entry = {"name": image.repository, "newTag": image.tag, "digest": image.digest}
    return {
        f"apps/{name}/web.yaml": yaml.safe_dump(manifest("Deployment", name, image.repository, None, {})),
        f"apps/{name}/kustomization.yaml": yaml.safe_dump({"resources": ["web.yaml"], "images": [entry]}),
    }


async def _by_hand(repo: Repo, apps: list[Application], old: ImageRef, new: ImageRef) -> float:
    """Each Application is then asked to refresh, as Argo CD's webhook would do."""
    started = time.monotonic()
    repo.pull()
    for file in repo.clone.glob("apps/*/kustomization.yaml"):
        text = file.read_text().replace(f"newTag: {old.tag}", f"newTag: {new.tag}")
        file.write_text(text.replace(str(old.digest), str(new.digest)))
    repo.git("commit", "--all", "--message=Update the fleet")
    repo.git("push")
    await for_each(apps, lambda app: app.patch({"metadata": {"annotations": {REFRESH_ANNOTATION: "normal"}}}))
    await _until_all_run(repo.scene, new)
    return time.monotonic() - started


async def _until_all_run(scene: Scene, image: ImageRef) -> None:
    async with asyncio.timeout(_GIVE_UP_SECONDS):
        while True:
            found = await Cluster(scene.api).workloads_in(scene.namespace)
            updated = (each.status for each in found if each.image_of("app") == str(image))
            if sum(each.observed and not each.unfinished for each in updated) == len(_NAMES):
                return
            await asyncio.sleep(0.5)
