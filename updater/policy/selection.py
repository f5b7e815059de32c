"""Which containers a policy selects, and which fields of its `select` the others fail."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import translate

from updater.model.chart import chart_name
from updater.model.image import ImageRef, parse_image
from updater.model.labels import LabelSelector
from updater.model.workload import Container, Workload

_SYSTEM_NAMESPACE = "kube-system"


class Globs:
    """`*` crosses `/`, and a leading `!` excludes. With nothing to include, all else is included."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self.globs = tuple(globs)
        self._included = _any_of([each for each in self.globs if not each.startswith("!")])
        self._named = _any_of(
            [each for each in self.globs if not each.startswith("!") and each.strip("*?/.:")]
        )
        self._excluded = _any_of([each[1:] for each in self.globs if each.startswith("!")])

    def __bool__(self) -> bool:
        return bool(self.globs)

    def match(self, *spellings: str) -> bool:
        if self._excluded and any(map(self._excluded.match, spellings)):
            return False
        return not self._included or any(map(self._included.match, spellings))

    def names(self, *spellings: str) -> bool:
        """Whether it matches by more than an exclusion or a bare `*`."""
        return self._named is not None and any(map(self._named.match, spellings)) and self.match(*spellings)


def _any_of(globs: list[str]) -> re.Pattern[str] | None:
    # A `[` stays plain, because IPv6 hosts have them.
    return re.compile("|".join(translate(each.replace("[", "[[]")) for each in globs)) if globs else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    kinds: frozenset[str]
    namespaces: Globs
    names: Globs
    labels: LabelSelector | None
    containers: Globs
    images: Globs
    tags: Globs
    charts: Globs
    """If it has any, the kinds are those that deploy charts."""
    managed: bool
    watched: frozenset[str]
    """The config's own `namespaces`; empty for the whole cluster."""

    def selects_namespace(self, namespace: str) -> bool:
        if self.watched and namespace not in self.watched:
            return False
        is_named = namespace in self.watched or namespace in self.namespaces.globs
        return (is_named or namespace != _SYSTEM_NAMESPACE) and self.namespaces.match(namespace)

    def selects_workload(self, workload: Workload) -> bool:
        return (
            workload.kind in self.kinds
            and self.selects_namespace(workload.namespace)
            and self.names.match(workload.name)
            and (self.labels is None or self.labels.matches(workload.labels))
        )

    def selects_container(self, container: Container) -> bool:
        if not self.containers.match(container.name) or not self.charts.match(chart_name(container.name)):
            return False
        if not self.images and not self.tags:
            return True
        if (image := parse_image(container.image)) is None:
            return False
        return self.images.match(image.repository, image.full_repository) and self.tags.match(
            image.effective_tag or ""
        )


def mismatches(selection: Selection, workload: Workload, container: Container) -> Iterator[str]:
    """Nothing if it is selected."""
    if workload.kind not in selection.kinds:
        yield f"select.kinds has {', '.join(sorted(selection.kinds))}, and not {workload.kind}"
    if not selection.selects_namespace(workload.namespace):
        yield _why_not_namespace(selection, workload.namespace)
    yield from _unmatched("names", selection.names, workload.name)
    if labels := selection.labels:
        for key in dict.fromkeys(
            each.key for each in labels.requirements if not each.matches(workload.labels)
        ):
            found = f"{key}={workload.labels[key]}" if key in workload.labels else f"no label {key}"
            yield f"select.labels is {labels.text}, and the workload has {found}"
    yield from _unmatched("containers", selection.containers, container.name)
    if workload.release:
        yield from _unmatched("charts", selection.charts, chart_name(container.name))
    if not selection.images and not selection.tags:
        return
    try:
        image = ImageRef.parse(container.image)
    except ValueError as error:
        yield f"select.images and select.tags can't read the image: {error}"
        return
    yield from _unmatched("images", selection.images, image.repository, image.full_repository)
    yield from _unmatched("tags", selection.tags, image.effective_tag or "")


def _why_not_namespace(selection: Selection, namespace: str) -> str:
    if selection.watched and namespace not in selection.watched:
        return f"the config's own namespaces ({', '.join(sorted(selection.watched))}) leave out {namespace}"
    default = f"select.namespaces doesn't name {namespace}, which no glob selects"
    return next(_unmatched("namespaces", selection.namespaces, namespace), default)


def _unmatched(field: str, globs: Globs, *spellings: str) -> Iterator[str]:
    if not globs.match(*spellings):
        yield f"select.{field} [{', '.join(globs.globs)}] doesn't match {spellings[0] or 'an image without a tag'}"
