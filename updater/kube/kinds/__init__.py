"""The kinds of workload: Kubernetes' own, those that deploy charts, and the custom ones that a config knows."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import yaml

from updater.kube.kinds.built_in import CRON_JOB, DAEMON_SET, DEPLOYMENT, STATEFUL_SET
from updater.kube.kinds.custom import CustomKind
from updater.kube.kinds.kind import Kind
from updater.kube.kinds.releases import APPLICATION, HELM_RELEASE
from updater.model.kinds import bare_kind, is_custom
from updater.model.text import suggestion

KINDS = {kind.name: kind for kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, CRON_JOB)}
"""Kubernetes' own."""
FIXED_KINDS = KINDS | {kind.name: kind for kind in (APPLICATION, HELM_RELEASE)}


def fixed_kind_named(word: str) -> Kind | None:
    return next((each for each in FIXED_KINDS.values() if each.is_called(word)), None)


def unknown_kind(word: str, custom: Iterable[str]) -> str:
    names = [*FIXED_KINDS, *custom]
    spellings = [*names, *map(bare_kind, names)]
    return f"{word!r} is not one of {', '.join(names)}{suggestion(word, spellings)}"


@cache
def shipped_kinds() -> dict[str, CustomKind]:
    entries = yaml.load(files(__name__).joinpath("shipped.yaml").read_bytes(), yaml.CSafeLoader)["kinds"]
    return {kind.name: kind for kind in map(CustomKind.declared, entries)}


class Kinds:
    """All that one config knows, by `Kind.name`. A declared kind replaces a shipped one of the same group."""

    def __init__(self, declared: Iterable[CustomKind] = ()) -> None:
        self._declared = {each.name: each for each in declared}

    def __getitem__(self, name: str) -> Kind:
        if (kind := self.get(name)) is None:
            raise KeyError(name)
        return kind

    def get(self, name: str) -> Kind | None:
        return self.custom(name) or FIXED_KINDS.get(name)

    def custom(self, name: str) -> CustomKind | None:
        return (self._declared.get(name) or shipped_kinds().get(name)) if is_custom(name) else None

    def put(self, kind: CustomKind) -> None:
        self._declared[kind.name] = kind

    @property
    def with_images(self) -> list[Kind]:
        custom = (shipped_kinds() | self._declared).values()
        return [*KINDS.values(), *(each for each in custom if each.has_images)]

    def named(self, word: str) -> Kind:
        """A kind that a later release ships never takes a name from another. Raises ValueError."""
        if fixed := fixed_kind_named(word):
            return fixed
        for kinds in (self._declared, shipped_kinds()):
            found = [name for name, each in kinds.items() if each.is_called(word)]
            if found[1:]:
                raise ValueError(f"{word!r} may be {' or '.join(found)}; add the group")
            if found:
                return self[found[0]]
        raise ValueError(unknown_kind(word, shipped_kinds() | self._declared))
