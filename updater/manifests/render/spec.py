"""One run of a deployer's tool, as a value: all that it reads, and so all that its output depends on."""

import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from updater.git.tree import EditedTree
from updater.manifests.files import read_file
from updater.manifests.nodes import YamlError
from updater.manifests.place import Checkout
from updater.model.chart import ChartAddress
from updater.registry.charts import ChartRepository

FileId = tuple[str, str, str]
"""The repository, the branch and the path."""


class RenderError(Exception):
    """Why a build has no output. It quotes no Secret."""


class RefusedError(RenderError):
    """The program has refused its input, so another try gives the same."""


class LimitError(RenderError):
    """It needs too much memory, or its output is too large."""


class File(NamedTuple):
    checkout: Checkout
    path: str

    @property
    def id(self) -> FileId:
        return self.checkout.repository, self.checkout.branch, self.path


@dataclass(frozen=True, slots=True)
class Chart:
    """In a Helm repository, or in an OCI registry."""

    repository: str
    name: str
    version: str
    digest: str = ""
    opened: ChartRepository | None = field(default=None, repr=False)
    """With a release's login. Without it, the chart is fetched with none."""

    @property
    def address(self) -> ChartAddress:
        return ChartAddress(self.repository, self.name)


@dataclass(frozen=True, kw_only=True, eq=False)
class RenderSpec:
    """Its paths are relative to the folder in which it runs."""

    tool: Literal["kustomize", "helm", "none"]
    folder: str = ""
    """Of the kustomization or the chart."""
    files: Mapping[str, File] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    """Symbolic links, each with a target among `files`."""
    generated: Mapping[str, str] = field(default_factory=dict)
    """What the deployer would add to the files, such as inline values. It may hold secrets."""
    charts: Mapping[str, Chart] = field(default_factory=dict)
    """To fetch, by where each one's archive goes."""
    from_archive: Mapping[str, tuple[str, bool]] = field(default_factory=dict)
    """Values files in the chart's own archive, by where each goes: its path there, and whether it may be missing."""
    arguments: tuple[str, ...] = ()
    validates_values: bool = False
    """Against the charts' schemas, unless one of those refers to another file."""
    post_renderers: tuple[str, ...] = ()
    """Kustomizations for Helm's output."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Flux's, for the output."""
    may_share_a_run: bool = False
    needs_helm: str = ""
    """A kustomization with `helmCharts`, which must be replaced by their output first."""
    problem: str = ""
    """Why it can't be rendered. `files` then has what is known to be read."""

    @cached_property
    def key(self) -> bytes:
        blobs = sorted((path, each.checkout.tree.files[each.path]) for path, each in self.files.items())
        rest = (each for name, each in vars(self).items() if name not in {"files", "key", "reads"})
        return hashlib.sha256(repr([blobs, *rest]).encode(errors="replace")).digest()

    @cached_property
    def reads(self) -> frozenset[FileId]:
        return frozenset(each.id for each in self.files.values())

    def text(self, path: str) -> str:
        """Of one of its files. Empty if there is none, or it is too large. It blocks."""
        with contextlib.suppress(YamlError):
            if file := self.files.get(path):
                return read_file(file.checkout.tree, file.path).decode(errors="replace")
        return self.generated.get(path, "")

    def with_edits(self, checkout: Checkout, edited: EditedTree) -> "RenderSpec":
        """Itself, if it reads none of the edited files."""
        changed = {
            path: File(checkout._replace(tree=edited), each.path)
            for path, each in self.files.items()
            if each.path in edited.edited and each.checkout[:2] == checkout[:2]
        }
        return replace(self, files={**self.files, **changed}) if changed else self
