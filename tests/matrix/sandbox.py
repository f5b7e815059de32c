"""The same interface as `Model`, on the real control plane, registry, Git and Gitea, with the daemon as a process."""

import contextlib
import json

import yaml

from tests.matrix.cells import NEW
from tests.support.scene import tagged
from updater.kube.resources import Resource
from updater.model.errors import CheckError
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import until

_REPLICA_SETS = Resource("apps/v1", "replicasets", "ReplicaSet")
_OVERLAY = "apps/kustomization.yaml"


class Sandbox:
    def __init__(self, cell, scene, repo):
        self.cell, self._scene, self._repo, self._is_git = cell, scene, repo, cell.target != "patch"
        self._daemons, self._by_people = [], set()

    async def start(self):
        cell, scene, repo = self.cell, self._scene, self._repo
        old = {each: repo.old(each) for each in set(cell.workloads.values())}
        self._old = {name: old[each] for name, each in cell.workloads.items()}
        self._files = {f"apps/{name}.yaml": self._manifest(name) for name in self._old}
        # So that something is left to deploy once the only workload is deleted.
        self._files["apps/settings.yaml"] = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}\n"
        overlay = {"resources": [path.removeprefix("apps/") for path in self._files]}
        if cell.has_line:
            overlay["images"] = [{"name": old["web"].rpartition(":")[0], "newTag": "1.0.0"}]
        top = {}
        if self._is_git:
            await repo.create(self._files | {_OVERLAY: yaml.safe_dump(overlay)})
            remote = {
                "name": "deploy",
                "url": repo.url,
                "forge": "gitea",
                "tokenFile": str(repo.gitea.token_file),
            }
            top = {"git": [remote]}
        else:
            scene.kubectl("create", "--filename=-", stdin="---\n".join(self._files.values()))
        for name in self._old:
            await scene.settled("Deployment", name)
        own = cell.workloads[cell.subject]
        new = {each: scene.release(each, NEW, fault=cell.fault if each == own else None) for each in old}
        self.release = new[own]
        # The soak leaves a person time to act, and only a stall waits for its timeout.
        rollout = {"soak": "8s", "timeout": "8s" if cell.ending == "stall" else "60s"}
        scene.configure(*(scene.policy(**each) for each in cell.policies(**rollout)), top=top)
        self._daemons.append(scene.daemon())

    def _manifest(self, name):
        image = self._old[name].rpartition(":")[0] if self.cell.has_line else self._old[name]
        item = manifest("Deployment", name, image, None, {})
        item["metadata"]["labels"] = {"part-of": "shop"}
        return yaml.safe_dump(item)

    async def until(self, condition):
        async def after_the_others_have_acted():
            for each in self._repo.pulls() if self.cell.target == "manual-merge" else ():
                # The updater may close it first.
                with contextlib.suppress(CheckError):
                    path = f"repos/person/{self._repo.name}/pulls/{each['number']}/merge"
                    if each["state"] == "open":
                        self._repo.gitea.api("POST", path, {"Do": "squash"})
            if self._is_git:
                self._repo.deployer.sync()
            return await condition()

        with contextlib.suppress(CheckError):
            return await until(after_the_others_have_acted, seconds=90)
        return False

    async def stays_quiet(self):
        """Whether a new process, which has only the ledger to go by, finds nothing to do."""
        self._daemons[-1].process.terminate()
        await self._daemons[-1].exit_status()
        run = self._scene.daemon("--once")
        await run.exit_status()
        return not run.records(event="action")

    async def block(self):
        await self._scene.ask("block", tagged(self.release), "--rollback")

    async def undo(self):
        if not self._is_git:
            self._scene.kubectl("rollout", "undo", f"deploy/{self.cell.subject}")
            return
        path = _OVERLAY if self.cell.has_line else f"apps/{self.cell.subject}.yaml"
        self._push(path, self._repo.files[path])

    async def delete(self):
        if self._is_git:
            self._push(_OVERLAY, self._repo.read(_OVERLAY).replace(f"- {self.cell.subject}.yaml\n", ""))
        self._scene.kubectl("delete", f"deploy/{self.cell.subject}")

    async def make_anew(self):
        item = await self._scene.get("Deployment", self.cell.subject)
        text = json.dumps(item) if self._is_git else self._manifest(self.cell.subject)
        self._scene.kubectl("replace", "--force", "--filename=-", stdin=text)

    async def kill(self):
        self._daemons[-1].kill()
        self._daemons.append(self._scene.daemon())

    def _push(self, path, text):
        self._repo.push(path, text)
        self._by_people.add(self._repo.git("rev-parse", "work"))

    def records(self):
        return [each for daemon in self._daemons for each in daemon.records()]

    async def ledger(self):
        return await self._scene.ledger()

    async def images(self):
        return {
            each: await self._scene.image("Deployment", each)
            for each in await self._scene.names("Deployment")
        }

    async def images_in_git(self):
        self._repo.pull()
        rendered = yaml.safe_load_all(self._repo.deployer.render(self._repo.clone))
        return {each["metadata"]["name"]: _image_in(each) for each in rendered if "spec" in each}

    async def open_pull_requests(self):
        return (
            [each["html_url"] for each in self._repo.pulls() if each["state"] == "open"]
            if self._is_git
            else []
        )

    async def writes(self):
        if not self._is_git:
            revisions = await self._scene.api.items(_REPLICA_SETS, self._scene.namespace)
            images = {(each["metadata"]["labels"]["app"], _image_in(each)) for each in revisions}
            return [("patch", *each) for each in images - self._old.items()]
        self._repo.pull()
        commits = self._repo.git("log", "--first-parent", "--format=%H").split()[:-1]
        return [
            *(("commit", each) for each in commits if each not in self._by_people),
            *(("pull request", each["html_url"]) for each in self._repo.pulls()),
        ]


def _image_in(item):
    return item["spec"]["template"]["spec"]["containers"][0]["image"]
