"""Tries the finder on local checkouts, and checks each edit with the real kustomize and helm.

    python -m benchmarks.places CHECKOUT...

Each container of each outermost kustomization, chart and plain manifest gets a new tag and digest, in a copy.
A HelmRelease's chart is not fetched, so each image in its rendered values counts as a container.
Kustomizations with a remote base are left out.

An edit is right if the container has the new image, no container with another image and no other overlay changed,
no label got the digest, and the undo restores every byte. In plain manifests, just the expected workloads must change.

The figures in docs/tested.md are from kustomize 5.8, Helm 4.2 and these checkouts (right, held, refused):

    aws-containers/retail-store-sample-app  1a28474    0  8    2
    dapr/dapr                               d845074   11  0    0
    goharbor/harbor-helm                    70564d5    9  0    0
    GoogleCloudPlatform/bank-of-anthos      d0af047   75  0    0
    hmcts/sds-flux-config                   9a1f4cd  374  0  316
    instana/robot-shop                      55292e2    3  0   12
    kubecost/cost-analyzer-helm-chart       b01e76c    0  4    4
    lsst-sqre/phalanx                       650a0ef    3  6    7
    stefanprodan/gitops-istio               3851e18    9  0    0
"""

import argparse
import asyncio
import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import yaml

from updater.git.tree import EditedTree
from updater.kube.object_reader import ObjectReader
from updater.manifests.differ import Differ
from updater.manifests.editing import Draft
from updater.manifests.files import KUSTOMIZATION_NAMES, Files
from updater.manifests.finder import find_in_paths
from updater.manifests.kustomize import ancestors, build_of, includers
from updater.manifests.manifest import WORKLOAD_KINDS
from updater.manifests.place import Checkout, NoPlaceError, Place
from updater.manifests.prover import Prover
from updater.manifests.query import Query
from updater.manifests.render.charts import Charts
from updater.manifests.render.comparer import Comparer
from updater.manifests.render.renderer import Renderer
from updater.model.chart import ChartAddress
from updater.model.errors import CheckError
from updater.model.image import ImageRef, parse_image
from updater.model.workload import Container, Workload
from updater.net.cache import SingleFlightCache
from updater.sandbox.programs import program

_COLUMNS = ("right", "of them unproved", "held", "refused", "wrong", "not rendered")
_TAG, _DIGEST = "v99.1.0", "sha256:" + "ab" * 32

Objects = dict[tuple[str, str, str], dict[str, Any]]
Render = Callable[[], Objects]


class _Folder:
    def __init__(self, root: Path) -> None:
        paths = {each.relative_to(root).as_posix(): each for each in root.rglob("*")}
        targets = {path: bytes(each.readlink()) for path, each in paths.items() if each.is_symlink()}
        self._contents = {path: each.read_bytes() for path, each in paths.items() if each.is_file()} | targets
        ids = {path: hashlib.sha256(each).hexdigest() for path, each in self._contents.items()}
        self.links = {path: ids.pop(path) for path in targets}
        self.files = ids

    def read(self, path: str) -> bytes:
        return self._contents[path]


class _Offline(Charts):
    def __init__(self) -> None:
        super().__init__(self._no_chart)

    async def _no_chart(self, _address: ChartAddress) -> NoReturn:
        raise CheckError("it is not in the checkout")

    async def open(self, url: str, _revision: str) -> Checkout:
        raise NoPlaceError(f"{url} is not the checkout")

    async def read(self, url: str, commit: str) -> Checkout:
        return await self.open(url, commit)


def _workloads(text: bytes) -> Objects:
    documents = yaml.load_all(text, yaml.CBaseLoader)
    return {
        (each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]): each
        for each in documents
        if isinstance(each, dict)
        and each.get("kind") in (*WORKLOAD_KINDS, "HelmRelease")
        and "metadata" in each
    }


def _run(*command: str | Path) -> Objects:
    # With no PATH, neither program can start git to fetch something.
    done = subprocess.run(command, capture_output=True, check=True, timeout=60, env=os.environ | {"PATH": ""})  # noqa: S603
    return _workloads(done.stdout)


def _build(folder: Path) -> Objects:
    return _run(program("kustomize"), "build", "--load-restrictor=LoadRestrictionsNone", folder)


def _install(chart: Path) -> Objects:
    """Dependencies are packaged only if all of them are in the checkout."""
    declared = yaml.safe_load((chart / "Chart.yaml").read_bytes()).get("dependencies") or ()
    places = {each.get("repository") or "file://" for each in declared}
    if places - {"file://"} and all(each.startswith("file://") for each in places):
        _run(program("helm"), "dependency", "update", "--skip-refresh", chart)
    return _run(program("helm"), "template", "demo", chart)


def _template(item: dict[str, Any]) -> dict[str, Any]:
    return {} if item["kind"] == "HelmRelease" else item["spec"].get("jobTemplate", item)["spec"]["template"]


def _images_in_values(values: Any, key: str = "") -> dict[str, str]:
    if isinstance(values, str):
        return {key: values} if key.endswith("image") and ":" in values else {}
    if not isinstance(values, dict):
        return {}
    if key.endswith("image") and values.get("repository") and values.get("tag"):
        name = "/".join(filter(None, [values.get("registry"), values["repository"]]))
        return {key: f"{name}:{values['tag']}" + (f"@{values['digest']}" if values.get("digest") else "")}
    return {
        at: image
        for name, each in values.items()
        for at, image in _images_in_values(each, f"{key}-{name}").items()
    }


def _images(item: dict[str, Any]) -> dict[str, str]:
    if item["kind"] == "HelmRelease":
        return _images_in_values(item["spec"].get("values"))
    spec = _template(item)["spec"]
    containers = (each for key in ("containers", "initContainers") for each in spec.get(key) or ())
    return {each["name"]: each.get("image", "") for each in containers}


def _workload(key: tuple[str, str, str], item: dict[str, Any]) -> Workload:
    kind, namespace, name = key[0], key[1] or "default", key[2]
    containers = tuple(Container(*each) for each in _images(item).items())
    if kind != "HelmRelease":
        return Workload(kind, namespace, name, containers=containers)
    labels = {"helm.toolkit.fluxcd.io/name": name, "helm.toolkit.fluxcd.io/namespace": namespace}
    return Workload(
        "Deployment", item["spec"].get("targetNamespace") or namespace, name, "", labels, containers
    )


def _sources(root: Path, files: Files) -> Iterator[tuple[str, Render]]:
    charts = tuple(
        each.removesuffix("Chart.yaml") for each in files.under("") if Path(each).name == "Chart.yaml"
    )
    for path in files.under(""):
        folder = Path(path).parent
        if Path(path).name == "Chart.yaml" and sum(map(path.startswith, charts)) == 1:
            yield (
                str(folder / "values.yaml"),
                partial(_install, root / folder),
            )
        elif path in includers(files) or path.startswith(charts):
            continue
        elif Path(path).name in KUSTOMIZATION_NAMES:
            if not any("not in the repository" in each for each in build_of(files, path).unread):
                yield str(folder), partial(_build, root / folder)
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


def _other_overlays(root: Path, files: Files, file: str, own: str) -> list[Objects]:
    outermost = (Path(each).parent for each in sorted(ancestors(files, file)) if each not in includers(files))
    found = []
    for folder in (each for each in outermost if str(each) != own):
        with contextlib.suppress(subprocess.SubprocessError):
            found.append(_build(root / folder))
    return found


async def _survey(root: Path, *, verbose: bool) -> Counter[str]:
    tree, counts, offline = _Folder(root), Counter[str](), _Offline()
    checkout, reader = Checkout(root.name, "main", tree), ObjectReader(None, SingleFlightCache())
    prover, files = Prover(reader, Differ(reader, offline, Comparer(Renderer(offline)))), Files(checkout)
    for path, render in _sources(root, files):
        try:
            before = render()
            images = {key: _images(item) for key, item in before.items()}
        except (subprocess.SubprocessError, yaml.YAMLError, KeyError, TypeError):
            counts["not rendered"] += 1
            continue
        for key, container in ((each, name) for each in images for name in images[each]):
            if (running := parse_image(images[key][container])) is None:
                continue
            query, image = (
                Query.of(_workload(key, before[key]), container),
                ImageRef(running.repository, _TAG, _DIGEST),
            )
            try:
                proof = await prover.prove(partial(find_in_paths, checkout, [path]), query, image, ())
                outcome, why = ("held", f"it would change {proof.others}") if proof.others else ("right", "")
            except NoPlaceError as error:
                outcome, why = "refused", str(error)
            if not why:
                file, draft = proof.edit.file, Draft(tree)
                others = _other_overlays(root, files, file, path)
                draft.apply(proof.edit)
                (root / file).write_bytes(draft.write_to(EditedTree(tree)).read(file))
                try:
                    why = _mistake(before, render(), key, container, proof.place)
                except subprocess.SubprocessError:
                    why = "it no longer renders"
                why = why or "another overlay changed" * (others != _other_overlays(root, files, file, path))
                (root / file).write_bytes(tree.read(file))
                draft.undo(proof.edit)
                why = why or "the undo differs" * draft.is_changed
                outcome = "wrong" if why else "right"
                counts["of them unproved"] += bool(proof.not_rendered and not why)
            counts[outcome] += 1
            if why and (verbose or outcome == "wrong"):
                print(f"{outcome}: {path}: {key} {container}: {why}", flush=True)
    return counts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("-v", "--verbose", action="store_true", help="print each refusal")
    arguments, wrong = parser.parse_args(), 0
    os.environ["PATH"] = os.pathsep.join(str(program(each).parent) for each in ("helm", "kustomize"))
    for each in arguments.checkouts:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory, each.resolve().name)
            shutil.copytree(each, root, symlinks=True, ignore=shutil.ignore_patterns(".git"))
            counts = asyncio.run(_survey(root, verbose=arguments.verbose))
        figures = (f"{counts[name]} {name}" for name in _COLUMNS)
        print(f"{root.name}: {', '.join(figures)}", flush=True)
        wrong += counts["wrong"]
    return int(wrong > 0)


if __name__ == "__main__":
    raise SystemExit(main())
