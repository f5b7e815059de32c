"""The config schema of a policy's `select`."""

from typing import Annotated, ClassVar, Self

from pydantic import ValidationInfo, model_validator

from updater.config.values import (
    Block,
    OneOrMore,
    Selector,
    Team,
    read_with,
)
from updater.kube.kinds import fixed_kind_named
from updater.model.kinds import RELEASE_KINDS
from updater.policy.selection import Globs, Selection


def _glob(text: str) -> str:
    """No name holds a comma or a space, so such a glob would silently match, or exclude, nothing."""
    if len(words := text.replace(",", " ").split()) != 1 or words[0] != text:
        raise ValueError(f"{text!r} can match nothing; for several, write a list, such as [web, api]")
    return text


def _image_glob(text: str) -> str:
    last = _glob(text).rpartition("/")[2]
    # With no slash, `localhost:*` and `*:5000*` speak of a port.
    may_be_a_port = last == text and text.endswith("*")
    if "@" in text or (":" in last and not may_be_a_port):
        raise ValueError(
            f"{text!r} has a tag or a digest; images match the repository alone, and tags the tag"
        )
    return text


def _kind_name(word: str) -> str:
    """A custom kind is looked up once the whole config is read."""
    return kind.name if (kind := fixed_kind_named(word)) else word


KindName = Annotated[str, read_with(_kind_name)]

Glob = Annotated[str, read_with(_glob, type=["string", "number"])]


class Select(Block):
    """Give at least one key, and all must match. In a glob, `*` crosses `/` and a leading `!` excludes."""

    config_only: ClassVar = ("namespaces", "managed")

    kinds: OneOrMore[KindName] = ["Deployment", "StatefulSet"]
    """Such as Deployment, DaemonSet, CronJob or a custom kind."""
    namespaces: OneOrMore[Glob] = []
    """Globs of namespaces. kube-system is selected only if it is named."""
    names: OneOrMore[Glob] = []
    """Globs of workloads' names."""
    labels: Selector | None = None
    """The workload's labels, as a map or as kubectl's selector, such as tier=web,env!=dev."""
    containers: OneOrMore[Glob] = []
    """Globs of containers' names. Init containers count."""
    images: OneOrMore[Annotated[str, read_with(_image_glob)]] = []
    """Globs of the repositories that containers run, as written or in full."""
    tags: OneOrMore[Glob] = []
    """Globs of the tags that containers run."""
    charts: OneOrMore[Glob] = []
    """Globs of charts' names. It selects Applications and HelmReleases, and no container."""
    managed: bool = False
    """Also patch workloads that a controller owns, or that Argo CD, Flux or Fleet deploys."""

    @model_validator(mode="after")
    def _selects_something(self, info: ValidationInfo) -> Self:
        if not self.model_fields_set - {"managed"}:
            namespaces = "" if isinstance(info.context, Team) else "namespaces, "
            raise ValueError(
                f"give at least one of kinds, {namespaces}names, labels, containers, images, tags or charts"
            )
        if self.charts and "kinds" not in self.model_fields_set:
            self.kinds[:] = RELEASE_KINDS
        if other := next((each for each in self.kinds if (each in RELEASE_KINDS) != bool(self.charts)), None):
            raise ValueError(
                f"with charts, the kinds are Application and HelmRelease, and not {other}"
                if self.charts
                else f'{other} needs `charts`, such as charts: ["*"]'
            )
        if path := next((each for each in self.charts if "/" in each), None):
            raise ValueError(
                f"charts takes a chart's name without its repository, so {path!r} selects nothing"
            )
        if self.charts and (self.containers or self.images or self.tags):
            raise ValueError(
                "charts selects no container; give containers, images or tags a policy of their own"
            )
        return self

    def build(self, watched: list[str]) -> Selection:
        return Selection(
            kinds=frozenset(self.kinds),
            namespaces=Globs(self.namespaces),
            names=Globs(self.names),
            labels=self.labels,
            containers=Globs(self.containers),
            images=Globs(self.images),
            tags=Globs(self.tags),
            charts=Globs(self.charts),
            managed=self.managed,
            watched=frozenset(watched),
        )
