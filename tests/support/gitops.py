"""A scene whose workloads are deployed from a repository of the sandbox's Gitea."""

import json

import yaml

from tests.support.argocd_objects import ArgoCDObjects
from tests.support.deployers import DEPLOYERS
from tests.support.scene import tagged
from updater.model.errors import CheckError
from updater.sandbox.application import Application, application_manifest
from updater.sandbox.argocd import repository_secret
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import until

AUTO, MANUAL = ({"pullRequest": {"merge": each}} for each in ("auto", "manual"))


class Repo:
    def __init__(self, scene, gitea, get_argocd):
        self.scene, self.gitea, self.name = scene, gitea, scene.namespace
        self.clone, self.url = scene.directory / "clone", ""
        self._get_argocd, self._in_argocd = get_argocd, ArgoCDObjects(scene.api)

    def old(self, repository="web"):
        return tagged(self.scene.release(repository, "1.0.0", signed=False))

    def workload(self, name, image, kind="Deployment", **spec):
        return "# Kept as it is.\n" + yaml.safe_dump(manifest(kind, name, image, None, spec))

    def publish(self, files, tool="argo"):
        """Creates the repository, and Argo CD's login to it. Deploys nothing."""
        self.files, self.url = files, self.gitea.create_repository(self.name, files)
        if tool == "argo":
            login = repository_secret(self.name, self.gitea, self.url)
            self._get_argocd().cluster.kubectl("create", "--filename=-", stdin=json.dumps(login))
            self._in_argocd.adopt(login)
        self.gitea.git(self.scene.directory, "clone", self.url, self.clone)

    async def application(self, name, sources, namespace=None, *, wait=True, **spec):
        """An automated Application that nothing holds back. A field of `spec` that is None is left out."""
        name = f"{self.scene.namespace}-{name}"
        item = application_manifest(name, self.url, sources, namespace or self.scene.namespace)
        item["spec"] = {key: each for key, each in (item["spec"] | spec).items() if each is not None}
        await self.create_in_argocd(item)
        application = Application(self.scene.api, name)
        if wait:
            await application.synced()
        return application

    async def create_in_argocd(self, item):
        """It is deleted at the test's end, with whatever it has generated."""
        self._get_argocd()
        return await self._in_argocd.create(item)

    async def register_cluster(self, name, control_plane):
        """Makes it a destination, and returns its server. All tests share the names."""
        secret = await self._get_argocd().cluster_secret(name, control_plane)
        await self.create_in_argocd(secret)
        return secret["stringData"]["server"]

    async def clear(self):
        await self._in_argocd.clear()

    async def deploy(self, scene, path="apps", tool="argo"):
        """Deploys a folder to the scene's namespace once, and returns what deploys it again."""
        deployer = DEPLOYERS[tool](self, scene, path)
        await deployer.start()
        return deployer

    async def create(self, files, path="apps", tool="argo"):
        """Deploys the files once."""
        self.publish(files, tool)
        self.deployer = await self.deploy(self.scene, path, tool)
        for kind in ("Deployment", "StatefulSet"):
            for name in await self.scene.names(kind):
                await self.scene.settled(kind, name)

    async def plain(self, *names, kind="Deployment", tool="argo", **spec):
        """A manifest for each, all on one image."""
        self.image = self.old()
        await self.create(
            {f"apps/{each}.yaml": self.workload(each, self.image, kind, **spec) for each in names or ["web"]},
            tool=tool,
        )

    async def shared(self, **workloads):
        """One entry in `images` sets the image of all. Each is given as its kind and spec."""
        self.image = self.old()
        repository = self.image.rpartition(":")[0]
        files = {
            f"apps/{name}.yaml": self.workload(name, repository, kind, **spec)
            for name, (kind, spec) in workloads.items()
        }
        resources = [f"{each}.yaml" for each in workloads]
        overlay = {"resources": resources, "images": [{"name": repository, "newTag": "1.0.0"}]}
        await self.create(files | {"apps/kustomization.yaml": yaml.safe_dump(overlay)})

    def configure(self, git=None, *, policies=None, url=None, top=None, **fields):
        remote = {
            "name": "deploy",
            "url": url or self.url,
            "forge": "gitea",
            "tokenFile": str(self.gitea.token_file),
        }
        policies = [self.scene.policy(writeTo={"git": git or {}}, **each) for each in policies or [fields]]
        self.scene.configure(*policies, top={"git": [remote]} | (top or {}))

    def git(self, *arguments):
        return self.gitea.git(self.clone, *arguments).strip()

    def head(self):
        return self.gitea.head(self.url)

    def pull(self):
        self.git("pull", "--ff-only")

    def read(self, path="apps/web.yaml"):
        self.pull()
        return (self.clone / path).read_text()

    def is_as_created(self):
        return all(self.read(path) == text for path, text in self.files.items())

    def commits(self):
        """The messages of those after the first, oldest first."""
        self.pull()
        log = self.git("log", "--no-merges", "--reverse", "--topo-order", "--format=%B%x00")
        return [each.strip() for each in log.split("\0")[1:-1]]

    def push(self, path, text, branch="main"):
        self.git("fetch")
        self.git("checkout", "-B", "work", f"origin/{branch}")
        (self.clone / path).write_text(text)
        self.git("add", "--all")
        self.git("commit", "--message=A change by a person")
        self.git("push", "origin", f"work:{branch}")
        self.git("checkout", "main")

    def move(self):
        self.pull()
        self.git("mv", "apps/web.yaml", "apps/moved.yaml")
        self.git("commit", "--message=Move a file")
        self.git("push")

    def pulls(self):
        return self.gitea.pull_requests(self.name)

    def close(self, number):
        self.gitea.api("PATCH", f"repos/person/{self.name}/pulls/{number}", {"state": "closed"})

    async def merge(self, number):
        """Squashes, so that our commit is not the one that lands."""

        def attempt():
            try:
                self.gitea.api("POST", f"repos/person/{self.name}/pulls/{number}/merge", {"Do": "squash"})
            except CheckError:
                return False
            return True

        await until(attempt, "Gitea to merge")


def actions(*runs, **fields):
    return [each["outcome"] for run in runs for each in run.records(event="action", **fields)]
