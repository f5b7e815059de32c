"""The supported workload kinds. Each module holds the logic specific to one kind."""

from updater.kube.kinds.built_in import CRON_JOB, DAEMON_SET, DEPLOYMENT, STATEFUL_SET
from updater.kube.kinds.kind import Kind
from updater.kube.kinds.releases import APPLICATION, HELM_RELEASE
from updater.model.text import suggestion

KINDS = {kind.name: kind for kind in (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, CRON_JOB)}
"""Those that run pods."""
ALL_KINDS = KINDS | {kind.name: kind for kind in (APPLICATION, HELM_RELEASE)}


def kind_named(word: str) -> Kind:
    """Finds a workload kind by any name that kubectl accepts."""
    for kind in ALL_KINDS.values():
        group = kind.resource.api_version.partition("/")[0]
        names = {kind.name.lower(), kind.resource.plural, kind.short_name}
        if word.lower().removesuffix(f".{group}") in names:
            return kind
    raise ValueError(f"{word!r} is not one of {', '.join(ALL_KINDS)}{suggestion(word, ALL_KINDS)}")
