"""Renders builds, each once for its content. Overlays that are asked for together share one run of kustomize."""

import asyncio
import contextlib
import json
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path

from cachetools import LRUCache

from updater.manifests.folders import substitute
from updater.manifests.nodes import ABSENT, Node, YamlError, parse_rendered, split_documents
from updater.manifests.render.archive import is_self_contained
from updater.manifests.render.charts import Archive, Charts
from updater.manifests.render.copying import copy_files
from updater.manifests.render.programs import ProgramError, run_program, without_secrets
from updater.manifests.render.spec import File, RefusedError, RenderError, RenderSpec
from updater.manifests.worker import Batcher, in_worker
from updater.model.text import excerpt

Documents = tuple[str, ...]
"""The text of each document."""

_PARALLEL_RUNS = 2
# Starting kustomize costs as much as eight small overlays, and its time grows faster than its input.
_FILES_PER_RUN = 200
_CACHED_CHARACTERS = 8 << 20
_KUSTOMIZE = ["kustomize", "build", "--load-restrictor=LoadRestrictionsNone"]
_MARK = re.compile(r"^apiVersion: build/(\d+)\n", re.MULTILINE)
_SCHEMA = "values.schema.json"
_DEFAULTS_TEMPLATE = "templates/updater-defaults.yaml"


class Renderer:
    def __init__(self, charts: Charts) -> None:
        self.charts = charts
        self._runs = asyncio.Semaphore(_PARALLEL_RUNS)
        self._overlays = Batcher(self._render_overlays)
        self._outputs: LRUCache[bytes, Documents] = LRUCache(
            _CACHED_CHARACTERS, lambda each: sum(map(len, each)) + 200
        )

    async def render(self, build: RenderSpec, *, again: bool = False) -> Documents:
        """Raises RenderError, or CheckError if a file can't be read."""
        if build.problem or build.needs_helm:
            raise RenderError(build.problem or f"{build.needs_helm} has Helm charts")
        if again or (output := self._outputs.get(build.key)) is None:
            result = await (self._overlays.submit(build) if build.may_share_a_run else self._render(build))
            if isinstance(result, RenderError):
                raise result
            output = tuple(substitute(each, build.variables) for each in result)
            with contextlib.suppress(ValueError):  # It may be too large to keep.
                self._outputs[build.key] = output
        return output

    async def defaults(self, build: RenderSpec) -> Node:
        """The values of a chart and its subcharts, as Helm puts them together. Raises RenderError."""
        if build.problem:
            raise RenderError(build.problem)
        # A chart whose only template prints the values of its subchart.
        is_archive = build.folder in build.charts
        files = {
            f"outer/charts/{path}": each for path, each in build.files.items() if "/templates/" not in path
        }
        outer = RenderSpec(
            tool="helm",
            folder="outer",
            files={
                path: each
                for path, each in files.items()
                if not is_archive and path.startswith(f"outer/charts/{build.folder}/")
            },
            charts={f"outer/charts/{path}": each for path, each in build.charts.items()},
            generated={
                "outer/Chart.yaml": "{apiVersion: v2, name: outer, version: 1.0.0}",
                f"outer/{_DEFAULTS_TEMPLATE}": 'values: {{ omit .Values "global" | values | first | toJson }}',
            },
            arguments=(
                *(each for each in build.arguments if each.startswith("--kube-version")),
                f"--show-only={_DEFAULTS_TEMPLATE}",
                "defaults",
            ),
        )
        with contextlib.suppress(YamlError, IndexError):
            return (await in_worker(parse_rendered, "".join(await self.render(outer))))[0].get("values")
        return ABSENT

    async def _render(self, build: RenderSpec) -> Documents | RenderError:
        try:
            archives = {path: await self.charts.archive(each) for path, each in build.charts.items()}
            validates = build.validates_values and await in_worker(_can_validate, build, archives)
            async with self._folder() as folder:
                await in_worker(copy_files, build, folder, _fetched(build, archives))
                return tuple(split_documents(await _run(build, folder, validates=validates)))
        except ProgramError as error:
            return without_secrets(error, await in_worker(lambda: list(_secrets(build))))
        except RenderError as error:
            return error

    async def _render_overlays(self, builds: list[RenderSpec]) -> list[Documents | RenderError]:
        distinct = list({each.key: each for each in builds}.values())
        groups = list(_grouped(distinct))
        results = await asyncio.gather(*map(self._render_together, groups))
        by_key = {
            build.key: each
            for pair in zip(groups, results, strict=True)
            for build, each in zip(*pair, strict=True)
        }
        return [by_key[each.key] for each in builds]

    async def _render_together(self, builds: Sequence[RenderSpec]) -> list[Documents | RenderError]:
        """If the run fails, each half is tried alone, so that a broken overlay fails no other."""
        if isinstance(result := await self._render(await in_worker(_joined, builds)), RenderError):
            if len(builds) == 1 or not shutil.which("kustomize"):
                return [result] * len(builds)
            halves = builds[: len(builds) // 2], builds[len(builds) // 2 :]
            return [each for half in halves for each in await self._render_together(half)]
        outputs: list[list[str]] = [[] for _ in builds]
        for text in result:
            if found := _MARK.search(text):
                document = text.removeprefix("---\n").replace(found[0], "", 1)
                outputs[int(found[1])].append(re.sub("(?m)^ownApiVersion:", "apiVersion:", document))
        return list(map(tuple, outputs))

    @contextlib.asynccontextmanager
    async def _folder(self) -> AsyncIterator[Path]:
        async with self._runs:
            try:
                folder = Path(tempfile.mkdtemp(prefix="updater-render-"))
            except OSError as error:
                raise RenderError(f"can't make a temporary folder: {error.strerror}") from None
            try:
                yield folder
            finally:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _grouped(builds: Sequence[RenderSpec]) -> Iterator[list[RenderSpec]]:
    group, size = list[RenderSpec](), 0
    for each in builds:
        if group and size + len(each.files) > _FILES_PER_RUN:
            yield group
            group, size = [], 0
        group.append(each)
        size += len(each.files)
    yield group


def _joined(builds: Sequence[RenderSpec]) -> RenderSpec:
    """Each build's objects get an `apiVersion` of their own, so they neither collide with nor refer to another's."""
    root = {
        "resources": [f"{number}/mark" for number in range(len(builds))],
        "sortOptions": {"order": "fifo"},
    }
    files, links, generated = dict[str, File](), dict[str, str](), {"kustomization.yaml": json.dumps(root)}
    for number, build in enumerate(builds):
        operations = [
            {"op": "copy", "from": "/apiVersion", "path": "/ownApiVersion"},
            {"op": "replace", "path": "/apiVersion", "value": f"build/{number}"},
        ]
        patch = {"target": {"name": ".*"}, "patch": json.dumps(operations)}
        mark = {"resources": [f"../{build.folder}"], "patches": [patch]}
        generated[f"{number}/mark/kustomization.yaml"] = json.dumps(mark)
        files |= {f"{number}/{path}": each for path, each in build.files.items()}
        links |= {f"{number}/{path}": f"{number}/{each}" for path, each in build.links.items()}
    return RenderSpec(tool="kustomize", folder=".", files=files, links=links, generated=generated)


def _fetched(build: RenderSpec, archives: Mapping[str, Archive]) -> dict[str, bytes]:
    found = {path: each.content for path, each in archives.items()}
    for copy, (path, is_optional) in build.from_archive.items():
        if (content := archives[build.folder].files.get(path)) is None and not is_optional:
            raise RefusedError(f"the chart has no values file {excerpt(path)}")
        found[copy] = content or b""
    return found


def _can_validate(build: RenderSpec, archives: Mapping[str, Archive]) -> bool:
    if any(path.endswith((_SCHEMA, ".tgz")) for path in build.files):
        return False
    files = (pair for each in archives.values() for pair in each.files.items())
    return all(is_self_contained(content) for path, content in files if path.endswith(_SCHEMA))


async def _run(build: RenderSpec, folder: Path, *, validates: bool) -> str:
    if build.tool == "kustomize":
        return await run_program([*_KUSTOMIZE, f"./{build.folder}"], folder)
    flags = () if validates else ("--skip-schema-validation",)
    text = await run_program(["helm", "template", *flags, *build.arguments, f"./{build.folder}"], folder)
    for each in build.post_renderers:
        post = RenderSpec(
            tool="kustomize", generated={"post/chart.yaml": text, "post/kustomization.yaml": each}
        )
        await in_worker(copy_files, post, folder, {})
        text = await run_program([*_KUSTOMIZE, "./post"], folder)
    return text


def _secrets(build: RenderSpec) -> Iterator[str]:
    """Every value that Helm is given, and for kustomize whatever may end up in a Secret."""
    given = (
        path
        for path in build.files
        if "/templates/" not in path and not path.endswith(("Chart.yaml", ".tgz"))
    )
    texts = [build.text(path) for path in (*build.generated, *given)]
    yield from (each.split("=", 2)[-1] for each in build.arguments if each.startswith("--set"))
    whole = (each.rpartition("=")[2] for each in build.arguments if each.startswith("--set-file="))
    yield from (build.text(path).strip() for path in whole)
    for text in texts:
        documents = []
        with contextlib.suppress(YamlError):
            documents = [each for each in parse_rendered(text) if each.fields]
        for keys, node in (pair for each in documents for pair in each.walk()):
            if build.tool == "helm" or not {"data", "stringData", "literals"}.isdisjoint(keys):
                yield from {node.text, node.text.partition("=")[2]}
        if not documents:
            yield from re.findall(r"[:=] *[\"']?(.*?)[\"']? *$", text, re.MULTILINE)
