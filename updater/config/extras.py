"""Finds the parts of a config that need an extra or a program which is not installed."""

import shutil
from collections.abc import Iterator
from importlib.util import find_spec

from updater.config.schema import Config
from updater.manifests.render.programs import PROGRAMS
from updater.model.extras import missing_extra

_MODULES = {"notify": "apprise", "aws": "botocore", "gcp": "google.auth", "azure": "azure.identity"}


def missing_extras(config: Config) -> Iterator[str]:
    needs: dict[str, str] = {"notify": "`notifications`"} if config.notifications else {}
    needs |= {each.login: f"`login: {each.login}`" for each in config.registries if each.login}
    for extra, feature in needs.items():
        if not _is_installed(_MODULES[extra]):
            yield missing_extra(extra, feature)
    if any(each.select.charts for each in config.policies) and not shutil.which("helm"):
        yield "`select.charts` needs helm on the PATH; without it, no chart is updated"
    for name in PROGRAMS if any(each.git for each in config.policies) else ():
        if not shutil.which(name):
            yield (
                f"`writeTo.git` needs {name} on the PATH to prove its edits; "
                "without it, only edits whose place is certain are written"
            )


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:
        # Its parent package is missing too.
        return False
