"""Lists the files that a kustomization or a chart reads.

Only these are copied for a render. A kustomization that names anything outside the repository is never run.
"""

import contextlib
import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from updater.manifests.files import Files, join
from updater.manifests.folders import GENERATED
from updater.manifests.nodes import ABSENT, Node, YamlError, parse
from updater.manifests.remote import without_credentials
from updater.manifests.render.spec import Chart, File, RenderSpec

# Kustomize ignores the case of its keys.
_INCLUDES = frozenset({"resources", "bases", "components"})
_PLUGINS = frozenset({"generators", "transformers", "validators"})
_FILES = frozenset(
    {
        "crds",
        "configurations",
        "patchesstrategicmerge",
        "path",
        "paths",
        "files",
        "envs",
        "env",
        "targetfilepath",
    }
)
_NO_FILES = frozenset(
    {"fieldspecs", "fields", "metadata", "commonlabels", "commonannotations", "pairs", "options"}
)
_NEEDS_HELM = frozenset({"helmcharts", "helmchartinflationgenerator"})
# These hold for a whole run.
_GLOBAL = frozenset({"vars", "openapi", "crds"})
_CHART_PARTS = (
    "Chart.yaml",
    "Chart.lock",
    "requirements.yaml",
    "values.yaml",
    ".helmignore",
    "templates",
    "charts",
)
_DEPLOYER_GROUPS = frozenset({b"argoproj.io/", b"fluxcd.io/"})
_YAML_TAG = re.compile(r"(?:^|[\s\[{,])(?:!!binary|!<|%TAG)")
_MAX_FILES = 20_000
_MAX_DEPTH = 30
_MAX_LINKS = 500

CHECKOUT = "checkout"
SETTINGS = "settings.json"
"""What the deployer adds to the kustomization."""


@dataclass
class Inputs:
    """What is copied from one repository, to a folder of the run."""

    source: Files
    root: str = CHECKOUT
    files: dict[str, File] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    charts: dict[str, Chart] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    needs_own_run: bool = False
    needs_helm: str = ""
    _links_followed: int = 0

    def copy_of(self, path: str) -> str:
        return join(self.root, path)

    def resolve(self, path: str) -> str:
        real, links = self.source.resolve(path)
        self.links |= {self.copy_of(link): self.copy_of(target) for link, target in links.items()}
        return real

    def add(self, path: str) -> str:
        """Returns the file's path without links. Raises YamlError."""
        if (real := self.resolve(path)) not in self.source:
            raise YamlError("is not in the repository")
        if len(self.files) >= _MAX_FILES:
            raise YamlError(f"is one of more than {_MAX_FILES:,} files")
        self.files[self.copy_of(real)] = File(self.source.checkout, real)
        return real

    @contextlib.contextmanager
    def noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except YamlError as error:
            self.problems.append(f"{without_credentials(what, 100)} {error}")

    def read_kustomization(self, file: str) -> Node:
        documents = self.source.documents(real := self.add(file))
        if len(documents) != 1 or _YAML_TAG.search(self.source.text(real)):
            raise YamlError("has several documents, or a YAML tag")
        return documents[0]

    def add_kustomization(self, file: str, kustomization: Node, depth: int = 0) -> None:
        self._add_helm_charts(file, kustomization)
        for key, reference in _references(kustomization):
            self.needs_own_run |= key in _GLOBAL
            with self.noting(reference if "\n" not in reference else file):
                if key == "helmcharts":
                    self.needs_helm = file
                elif key in _NEEDS_HELM or reference == "HelmChartInflationGenerator":
                    self.problems.append(f"{file} has Helm charts")
                elif key in _INCLUDES | _PLUGINS | _FILES:
                    self._add_reference(file, key, reference, depth)

    def _add_helm_charts(self, file: str, kustomization: Node) -> None:
        """Kustomize never renders them for us, but whoever edits their files must know of this reader."""
        folder = posixpath.dirname(file)
        home = join(folder, kustomization.get("helmGlobals", "chartHome").text or "charts")
        for number, each in enumerate(kustomization.get("helmCharts").items):
            for values in (each.get("valuesFile"), *each.get("additionalValuesFiles").items):
                with contextlib.suppress(YamlError):
                    self.add(join(folder, values.text))
            if self.source.has_file(join(home, f"{each.get('name').text}/Chart.yaml")):
                self.add_chart(join(home, each.get("name").text), f"{self.copy_of(file)}-{number}")

    def _add_reference(self, file: str, key: str, reference: str, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise YamlError("is nested too deeply")
        if "\n" in reference or reference.startswith("{"):
            # Kustomize tries an inline patch as a path too, if it is no YAML.
            inline = _documents(reference)
            if key not in _PLUGINS | {"patchesstrategicmerge"} or not all(
                each.get("kind").text for each in inline
            ):
                raise YamlError("has text where a path belongs")
            configs = inline if key in _PLUGINS else []
        else:
            # A generator's file may be given as KEY=PATH.
            reference = reference.partition("=")[2] if key == "files" and "=" in reference else reference
            if ":" in reference or reference.lower().startswith("github.com"):
                raise YamlError("is remote")
            path = self.resolve(join(posixpath.dirname(file), reference))
            if key in _INCLUDES and (included := self.source.kustomization_in(path)):
                if self.copy_of(included) not in self.files:
                    self.add_kustomization(included, self.read_kustomization(included), depth + 1)
                return
            path = self.add(path)
            configs = _documents(self.source.text(path)) if key in _PLUGINS else []
            # An Application or a HelmRelease is rendered in turn, so it must be exactly as the deployer gets it.
            self.needs_own_run |= not _DEPLOYER_GROUPS.isdisjoint(self.source.keywords(path))
        for each in configs:
            if each.get("apiVersion").text != "builtin":
                raise YamlError("needs a plugin")
            self.add_kustomization(file, each, depth + 1)

    def add_chart(self, folder: str, copy: str, depth: int = 0) -> None:
        """A dependency that is not in `charts` is taken from where Chart.yaml says, as `helm dependency build` does."""
        with self.noting(folder):
            folder = self.resolve(folder)
            if depth > _MAX_DEPTH or join(folder, "Chart.yaml") not in self.source:
                raise YamlError("holds no chart")
            self._add_chart_files(folder, copy)
            vendored = {each.partition("/")[0] for each in self._names_under(join(folder, "charts"))}
            declared = self.source.first_document(join(folder, "Chart.yaml")).get("dependencies").items
            declared = (
                declared
                or self.source.first_document(join(folder, "requirements.yaml")).get("dependencies").items
            )
            pinned = self.source.first_document(join(folder, "Chart.lock")).get("dependencies").items
            added = set[Chart]()
            for each in pinned if len(pinned) == len(declared) else declared:
                chart = Chart(each.get("repository").text, each.get("name").text, each.get("version").text)
                if chart in added or any(is_copy_of(name, chart.name) for name in vendored):
                    continue
                target = f"{copy}/charts/dependency-{len(added)}"
                added.add(chart)
                if chart.repository.startswith("file://"):
                    self.add_chart(join(folder, chart.repository.removeprefix("file://")), target, depth + 1)
                else:
                    self.charts[f"{target}.tgz"] = chart

    def _names_under(self, folder: str, depth: int = 0) -> dict[str, str]:
        """The file behind each name below the folder, with links followed."""
        found = {each.removeprefix(folder).lstrip("/"): each for each in self.source.under(folder)}
        for link in self.source.links_under(folder):
            with self.noting(link):
                self._links_followed += 1
                if depth > _MAX_DEPTH or self._links_followed > _MAX_LINKS:
                    raise YamlError("is in a loop of symbolic links")
                behind = self._names_under(self.source.resolve(link)[0], depth + 1)
                found |= {
                    join(link.removeprefix(folder).lstrip("/"), rest): each for rest, each in behind.items()
                }
        return found

    def _add_chart_files(self, folder: str, copy: str) -> None:
        """Others' values files are left out, so that a release doesn't count as their reader."""
        names = self._names_under(folder)
        templates = (path for name, path in names.items() if name.startswith("templates/"))
        reads_files = self.source.once(
            ("reads files", folder), lambda: any(b".Files" in self.source.read(each) for each in templates)
        )
        for name, path in names.items():
            is_values = posixpath.basename(name).startswith("values") and name.endswith((".yaml", ".yml"))
            if name.partition("/")[0] in _CHART_PARTS or (reads_files and not is_values):
                self.files[f"{copy}/{name}"] = File(self.source.checkout, path)
        if len(self.files) > _MAX_FILES:
            raise YamlError(f"has more than {_MAX_FILES:,} files")


def _documents(text: str) -> list[Node]:
    if _YAML_TAG.search(text):
        raise YamlError("has a YAML tag, which could hide a path")
    return parse(text, "").items


def _references(kustomization: Node) -> Iterator[tuple[str, str]]:
    """Each string, with the nearest key above it."""
    for keys, node in kustomization.walk():
        names = [each.casefold() for each in keys if not each.isdecimal()]
        if names and node.text and _NO_FILES.isdisjoint(names):
            yield names[0] if names[0] in _NEEDS_HELM else names[-1], node.text
        if len(keys) == 1 and names and names[0] in _GLOBAL - _FILES and node.value:
            yield names[0], ""


def is_copy_of(name: str, chart: str) -> bool:
    """Whether a name in a chart's `charts` is the folder or the archive of that dependency."""
    return name == chart or bool(re.fullmatch(rf"{re.escape(chart)}-v?\d.*\.tgz", name))


def kustomize_build(files: Files, file: str, kustomization: Node) -> RenderSpec:
    """`kustomization` is what is built at `file`: that file's own document, or the deployer's version of it."""
    inputs, folder, generated = Inputs(files), posixpath.dirname(file), {}
    own = ABSENT
    with inputs.noting(file):
        own = ABSENT if file.endswith(GENERATED) else inputs.read_kustomization(file)
    inputs.add_kustomization(file, kustomization)
    changes = {key: each for key, each in kustomization.fields.items() if each is not own.get(key)}
    if changes:
        # Only what the deployer adds, since an edit may change the rest of the file.
        added = {
            key: [item.to_json() for item in each.items[len(own.get(key).items) :]] or each.to_json()
            for key, each in changes.items()
        }
        generated[SETTINGS] = json.dumps(added)
    return RenderSpec(
        tool="kustomize",
        folder=inputs.copy_of(folder),
        files=inputs.files,
        links=inputs.links,
        generated=generated,
        may_share_a_run=not inputs.needs_own_run and not changes,
        needs_helm=inputs.needs_helm,
        problem=min(inputs.problems, default=""),
    )


def plain_build(files: Files, paths: list[str]) -> RenderSpec:
    inputs = Inputs(files)
    for each in paths:
        with contextlib.suppress(YamlError):
            inputs.add(each)
    return RenderSpec(tool="none", files=inputs.files)
