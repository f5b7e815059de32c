"""Tries the finder on local checkouts, and checks each edit with the real kustomize and helm.

    python -m benchmarks.places CHECKOUT...

Each container of each outermost kustomization, chart and plain manifest gets a new tag and digest, in a copy.
"""

import argparse
import asyncio
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from updater.git.tree import EditedTree
from updater.manifests.editing import apply_edit, plan_edit, undo_edit
from updater.manifests.files import KUSTOMIZATION_NAMES, Files
from updater.manifests.finder import find_in_paths
from updater.manifests.kustomize import build_of, includers
from updater.manifests.manifest import WORKLOAD_KINDS
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.query import parse_image
from updater.model.image import ImageRef
from updater.model.workload import Container, Workload
from updater.sandbox.programs import program

_TAG, _DIGEST = "v99.1.0", "sha256:" + "ab" * 32

Objects = dict[tuple[str, str, str], dict[str, Any]]
Render = Callable[[], Objects]


class _Folder:
    def __init__(self, root: Path) -> None:
        paths = (each for each in root.rglob("*") if each.is_file() and not each.is_symlink())
        self._contents = {each.relative_to(root).as_posix(): each.read_bytes() for each in paths}
        self.files = {path: hashlib.sha256(each).hexdigest() for path, each in self._contents.items()}

    def read(self, path: str) -> bytes:
        return self._contents[path]


def _workloads(text: bytes) -> Objects:
    documents = yaml.load_all(text, yaml.CBaseLoader)
    return {
        (each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]): each
        for each in documents
        if isinstance(each, dict) and each.get("kind") in tuple(WORKLOAD_KINDS) and "metadata" in each
    }


def _run(*command: str | Path) -> Objects:
    # With no PATH, neither program can start git to fetch something.
    done = subprocess.run(command, capture_output=True, check=True, timeout=60, env=os.environ | {"PATH": ""})  # noqa: S603
    return _workloads(done.stdout)


def _template(item: dict[str, Any]) -> dict[str, Any]:
    return item["spec"].get("jobTemplate", item)["spec"]["template"]


def _images(item: dict[str, Any]) -> dict[str, str]:
    spec = _template(item)["spec"]
    containers = (each for key in ("containers", "initContainers") for each in spec.get(key) or ())
    return {each["name"]: each.get("image", "") for each in containers}


def _sources(root: Path, files: Files) -> Iterator[tuple[str, Render]]:
    charts = tuple(
        each.removesuffix("Chart.yaml") for each in files.under("") if Path(each).name == "Chart.yaml"
    )
    for path in files.under(""):
        folder = Path(path).parent
        if Path(path).name == "Chart.yaml" and sum(map(path.startswith, charts)) == 1:
            yield (
                str(folder / "values.yaml"),
                partial(_run, program("helm"), "template", "demo", root / folder),
            )
        elif path in includers(files) or path.startswith(charts):
            continue
        elif Path(path).name in KUSTOMIZATION_NAMES:
            if not any("not in the repository" in each for each in build_of(files, path).unread):
                yield str(folder), partial(_run, program("kustomize"), "build", root / folder)
        elif path.endswith((".yaml", ".yml")) and b"containers:" in files.checkout.tree.read(path):
            yield path, lambda path=path: _workloads((root / path).read_bytes())


def _mistake(
    before: Objects, after: Objects, workload: tuple[str, str, str], container: str, place: Place
) -> str:
    if before.keys() != after.keys():
        return "the set of workloads changed"
    old = ImageRef.parse(_images(before[workload])[container])
    right = [f"{old.repository}:{_TAG}"]
    if place.pins_digest:
        right = [f"{old.repository}:{_TAG}@{_DIGEST}", f"{old.repository}@{_DIGEST}"]
    if (new := _images(after[workload])[container]) not in right:
        return f"it renders {new}"
    changed = set()
    for key, item in after.items():
        labels = [each["metadata"].get("labels") or {} for each in (item, {"metadata": {}} | _template(item))]
        if any(_DIGEST[7:20] in value for each in labels for value in each.values()):
            return f"a label of {key} has the digest"
        for name, image in _images(item).items():
            if (was := _images(before[key])[name]) != image:
                changed.add(key)
                if parse_image(was) != old:
                    return f"{key} changed too, from {was}"
    return "" if place.workloads in (None, changed) else f"it reaches {changed}, not {place.workloads}"


async def _survey(root: Path, *, verbose: bool) -> Counter[str]:
    tree, counts = _Folder(root), Counter[str]()
    checkout = Checkout(root.name, "main", tree)
    for path, render in _sources(root, Files(checkout)):
        try:
            before = render()
            images = {key: _images(item) for key, item in before.items()}
        except (subprocess.SubprocessError, yaml.YAMLError, KeyError, TypeError):
            counts["not rendered"] += 1
            continue
        for key, container in ((each, name) for each in images for name in images[each]):
            if (running := parse_image(images[key][container])) is None:
                continue
            containers = tuple(Container(*each) for each in images[key].items())
            workload = Workload(key[0], key[1] or "default", key[2], containers=containers)
            try:
                place = await find_in_paths(checkout, [path], workload, container)
                edit = plan_edit(tree, place, ImageRef(running.repository, _TAG, _DIGEST))
            except NoPlaceError as error:
                counts["refused"] += 1
                if verbose:
                    print(f"refused: {path}: {error}")
                continue
            edited = EditedTree(tree)
            apply_edit(edited, edit)
            (root / edit.file).write_bytes(edited.read(edit.file))
            try:
                mistake = _mistake(before, render(), key, container, place)
            except subprocess.SubprocessError:
                mistake = "it no longer renders"
            (root / edit.file).write_bytes(tree.read(edit.file))
            undo_edit(edited, edit)
            if edited.read(edit.file) != tree.read(edit.file):
                mistake = "the undo differs"
            counts["wrong" if mistake else "right"] += 1
            if mistake:
                print(f"WRONG: {path}: {key} {container}: {mistake}")
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("-v", "--verbose", action="store_true", help="print each refusal")
    arguments, wrong = parser.parse_args(), 0
    for each in arguments.checkouts:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory, each.resolve().name)
            shutil.copytree(each, root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            counts = asyncio.run(_survey(root, verbose=arguments.verbose))
        figures = (f"{counts[name]} {name}" for name in ("right", "refused", "wrong", "not rendered"))
        print(f"{root.name}: {', '.join(figures)}", flush=True)
        wrong += counts["wrong"]
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
