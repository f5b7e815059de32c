"""Charts for a test: packaged by Helm, and served by the sandbox's registry or as files with an index.yaml."""

import contextlib
import hashlib

import yaml
from aiohttp import web

from tests.support.certificates import Authority
from tests.support.proxy import proxy
from tests.support.scene import tagged
from updater.sandbox.argocd import chart_repository_secret
from updater.sandbox.charts import package_chart, push_chart
from updater.sandbox.namespace import manifest

CRASH = "CrashLoopBackOff"


def workload(name, image, kind="Deployment", **spec):
    return yaml.safe_dump(manifest(kind, name, image, None, spec), width=200)


def templates(**texts):
    return {f"templates/{name}.yaml": text for name, text in texts.items()}


def crd(group, description="one"):
    schema = {"openAPIV3Schema": {"type": "object", "description": description}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return yaml.safe_dump(head | {"metadata": {"name": f"widgets.{group}"}, "spec": spec})


def job(image, hook, name="migrate"):
    pod = {"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]}
    metadata = {"name": name, "annotations": {"helm.sh/hook": hook}}
    spec = {"backoffLimit": 0, "template": {"spec": pod}}
    return yaml.safe_dump({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})


class IndexRepository:
    """A Helm repository is only files."""

    def __init__(self):
        self.entries, self.files, self.index, self.hook = {}, {}, None, None

    def add(self, name, version, archive, **fields):
        self.files[file := f"{name}-{version}.tgz"] = archive
        entry = {
            "name": name,
            "version": version,
            "urls": [file],
            "digest": hashlib.sha256(archive).hexdigest(),
        }
        self.entries.setdefault(name, []).insert(0, {"apiVersion": "v2"} | entry | fields)

    async def serve(self, request):
        if self.hook and (own := await self.hook(request)) is not None:
            return own
        index = self.index or yaml.safe_dump({"apiVersion": "v1", "entries": self.entries}).encode()
        if (body := (self.files | {"index.yaml": index}).get(request.path.removeprefix("/"))) is None:
            return web.Response(status=404)
        etag = f'"{hashlib.sha256(body).hexdigest()}"'
        if request.headers.get("If-None-Match") == etag:
            return web.Response(status=304)
        return web.Response(body=body, headers={"ETag": etag})


@contextlib.asynccontextmanager
async def index_repository():
    repository = IndexRepository()
    async with proxy("", repository.serve) as server:
        repository.url, repository.host, repository.seen = server.url, server.host, server.seen
        yield repository


class Shop:
    """The chart `shop`, whose version N has the Deployment `web` on image N unless a test says otherwise."""

    def __init__(self, scene, index):
        self.scene, self.index, self.ca_file, self._tls_hosts = scene, index, scene.directory / "ca.pem", []
        self.oci_url = f"oci://{scene.box.registry.host}/{scene.namespace}/charts/shop"

    def image(self, version, name="web", **options):
        return tagged(self.scene.release(name, version, **options))

    def package(self, version, files, metadata, name="shop", **image):
        files = files or templates(web=workload("web", self.image(version, **image)))
        return package_chart(name, version, files, **metadata or {})

    def publish(self, version, files=None, metadata=None, name="shop", **image):
        self.index.add(name, version, self.package(version, files, metadata, name, **image), **metadata or {})

    def push(self, version, files=None, metadata=None, *, is_signed=True, **image):
        box, archive = self.scene.box, self.package(version, files, metadata, **image)
        path = f"{self.scene.namespace}/charts/shop"
        return push_chart(box.registry, path, version, archive, box.signer if is_signed else None)

    def source(self, version="1.0.0", name="shop", **helm):
        return {"repoURL": self.index.url, "chart": name, "targetRevision": version, "helm": helm}

    async def register(self, repo, url=None, **fields):
        secret = chart_repository_secret(f"{self.scene.namespace}-helm", url or self.index.url, **fields)
        await repo.create_in_argocd(secret)

    @contextlib.asynccontextmanager
    async def with_tls(self, upstream):
        """A server in front of it, whose certificate `configure` then trusts."""
        self.ca_file.write_text((authority := Authority()).pem)
        async with proxy(upstream, tls=authority.server(self.scene.directory)) as front:
            self._tls_hosts.append({"host": front.host, "caFile": str(self.ca_file)})
            yield front

    async def oci_source(self, repo, version="1.0.0"):
        await repo.create_in_argocd(chart_repository_secret(f"{self.scene.namespace}-oci", self.oci_url))
        return {"repoURL": self.oci_url, "path": ".", "targetRevision": version}

    def policy(self, **fields):
        """Selects this test's releases alone, since Argo CD's namespace is shared."""
        select = {"charts": ["*"], "names": [f"{self.scene.namespace}-*", "shop*"]} | fields.pop("select", {})
        trust = {"verify": [{"unsigned": {}}], "verifyImages": self.scene.policy()["verify"]}
        return self.scene.policy(name="charts", select=select, **trust | fields)

    def configure(self, *others, repo=None, top=None, **fields):
        scene, hosts = self.scene, (self.scene.box.registry.host, self.index.host)
        config = {
            "namespaces": [scene.namespace, "argocd"],
            "registries": [{"host": each, "plainHttp": True} for each in hosts] + self._tls_hosts,
        }
        if repo:
            token = str(repo.gitea.token_file)
            config["git"] = [{"name": "deploy", "url": repo.url, "forge": "gitea", "tokenFile": token}]
            fields = {"writeTo": {"git": {}}} | fields
        scene.configure(self.policy(**fields), *others, top=config | (top or {}))
