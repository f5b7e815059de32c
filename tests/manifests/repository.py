"""An in-memory repository and cluster, and the real programs that render the repository."""

import hashlib
import subprocess
import zlib
from functools import partial

import yaml

from updater.git.tree import EditedTree
from updater.kube.object_reader import Listing
from updater.manifests.differ import Differ
from updater.manifests.editing import Draft, plan_edit
from updater.manifests.edits import Edit
from updater.manifests.finder import find_by_owner, find_in_paths
from updater.manifests.owner import owners_of
from updater.manifests.place import Checkout, NoPlaceError
from updater.manifests.prover import Prover
from updater.manifests.query import Query
from updater.manifests.remote import same_remote
from updater.manifests.render.charts import Charts
from updater.manifests.render.comparer import Comparer
from updater.manifests.render.renderer import Renderer
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.workload import Container, Workload
from updater.sandbox.programs import program

URL = "https://git.example.com/acme/deploy.git"
WEB = "ghcr.io/acme/web"
OLD_DIGEST, DIGEST = "sha256:" + "0a" * 32, "sha256:" + "1b" * 32
OLD, NEW = f"{WEB}:1.0.0", f"{WEB}:1.1.0@{DIGEST}"


class Link(str):
    """The target of a symbolic link."""

    __slots__ = ()


class MemoryTree:
    def __init__(self, contents):
        self.contents = {
            path: each.encode() if isinstance(each, str) else each for path, each in contents.items()
        }
        ids = {path: hashlib.sha1(each).hexdigest() for path, each in self.contents.items()}
        self.links = {path: each for path, each in ids.items() if isinstance(contents[path], Link)}
        self.files = {path: each for path, each in ids.items() if path not in self.links}
        self.reads = 0

    def read(self, path):
        self.reads += 1
        return self.contents[path]


class Objects:
    """Argo CD's and Flux's, as the code that reads them is given them."""

    def __init__(self, *items):
        self.items = items

    async def every(self, resource):
        items = [each for each in self.items if each["kind"] == resource.kind]
        return Listing(items, zlib.crc32(repr(items).encode()))

    async def named(self, resource, name):
        return [each for each in (await self.every(resource)).items if each["metadata"]["name"] == name]

    async def get(self, resource, namespace, name):
        named = await self.named(resource, name)
        return next((each for each in named if each["metadata"]["namespace"] == namespace), None)

    async def capabilities(self):
        return "", []

    def is_here(self, destination):
        return None


async def no_chart(address):
    raise CheckError("this test has no chart repository")


class Repository:
    """With the objects of a cluster, and other repositories by their URLs."""

    def __init__(self, files, *items, others=None, open_chart=no_chart, kinds=()):
        self.tree, self.others, self.objects = MemoryTree(files), others or {}, Objects(*items)
        self.prover = Prover(
            self.objects, Differ(self.objects, self, Comparer(Renderer(Charts(open_chart)), kinds))
        )

    async def open(self, url, branch):
        if not same_remote(url, URL):
            raise NoPlaceError("the repository is not in the config")
        return Checkout("deploy", branch or "main", self.tree, URL, branch in {"", "main"})

    async def read(self, url, commit):
        if url not in self.others:
            raise NoPlaceError("it needs a login")
        return Checkout(url, commit, MemoryTree(self.others[url]), url)

    async def prove(self, of=None, paths=(), image=NEW, container="app"):
        query, search = Query.of(of or workload(), container), partial(find_by_owner, self.objects, self)
        if paths:
            search = partial(find_in_paths, await self.open(URL, ""), paths)
        owners = await owners_of(self.objects, query.workload)
        return await self.prover.prove(search, query, ImageRef.parse(image), owners)


def workload(image=OLD, name="web", namespace="shop", **fields):
    return Workload("Deployment", namespace, name, containers=(Container("app", image),), **fields)


def deployment(image=OLD, name="web", namespace="", more=""):
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}{f", namespace: {namespace}" if namespace else ""}}}
spec:
  template:
    spec:
      containers:
        - name: app
          image: {image}
{more}"""


async def find(files, paths=(".",), of=None, container="app"):
    """The place for a new version of the workload's own image."""
    of = of or workload()
    image = f"{ImageRef.parse(of.image_of(container)).repository}:1.1.0@{DIGEST}"
    return (await Repository(files).prove(of, paths, image, container)).place


def edited(files, place, image=NEW):
    """The files that the edit changes. Also checks that it can be stored, repeated and undone."""
    base = MemoryTree(files)
    edit = Edit.model_validate_json(plan_edit(place, ImageRef.parse(image)).encode())
    draft = Draft(base)
    assert draft.state(edit) == "absent"
    assert (draft.make([edit]), draft.make([edit])) == (True, False)
    tree = draft.write_to(EditedTree(base))
    draft = Draft(tree)
    assert draft.state(edit) == "applied"
    draft.undo(edit)
    draft.undo(edit)
    assert draft.write_to(EditedTree(tree)).edited == {place.file: base.read(place.file)}
    return {path: each.decode() for path, each in tree.edited.items()}


def rendered_images(folder, files, *command):
    """By workload and container."""
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(text.encode())
    done = subprocess.run([program(command[0]), *command[1:]], cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr
    return {
        (item["metadata"]["name"], each["name"]): each["image"]
        for item in yaml.safe_load_all(done.stdout)
        for each in item["spec"]["template"]["spec"]["containers"]
    }


def chart(values, image="{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"):
    return {
        "chart/Chart.yaml": "apiVersion: v2\nname: web\nversion: 0.1.0\nappVersion: 1.0.0\n",
        "chart/values.yaml": values,
        "chart/templates/web.yaml": deployment(image),
    }
