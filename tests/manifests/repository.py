"""An in-memory repository and cluster, and the real programs that render the repository."""

import hashlib
import subprocess

import yaml

from updater.git.tree import EditedTree
from updater.manifests.editing import apply_edit, edit_state, plan_edit, undo_edit
from updater.manifests.edits import Edit
from updater.manifests.finder import find_in_paths
from updater.manifests.place import Checkout
from updater.model.image import ImageRef
from updater.model.workload import Container, Workload
from updater.sandbox.programs import program

WEB = "ghcr.io/acme/web"
OLD_DIGEST, DIGEST = "sha256:" + "0a" * 32, "sha256:" + "1b" * 32
OLD, NEW = f"{WEB}:1.0.0", f"{WEB}:1.1.0@{DIGEST}"


class MemoryTree:
    def __init__(self, contents):
        self.contents = {
            path: each.encode() if isinstance(each, str) else each for path, each in contents.items()
        }
        self.files = {path: hashlib.sha1(each).hexdigest() for path, each in self.contents.items()}
        self.reads = 0

    def read(self, path):
        self.reads += 1
        return self.contents[path]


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
    return await find_in_paths(
        Checkout("deploy", "main", MemoryTree(files)), paths, of or workload(), container
    )


def edited(files, place, image=NEW):
    """The files that the edit changes. Also checks that it can be stored, repeated and undone."""
    base = MemoryTree(files)
    tree = EditedTree(base)
    edit = Edit.model_validate_json(plan_edit(base, place, ImageRef.parse(image)).encode())
    assert edit_state(tree, edit) == "absent"
    apply_edit(tree, edit)
    apply_edit(tree, edit)
    assert edit_state(tree, edit) == "applied"
    changed = {path: each.decode() for path, each in tree.edited.items()}
    undo_edit(tree, edit)
    undo_edit(tree, edit)
    assert tree.edited == {place.file: base.read(place.file)}
    return changed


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
