"""Finds the ledger for a dry run on a user's own machine, whose context is seldom the updater's namespace."""

import contextlib
from collections.abc import Collection

from updater.commands.install import NoInstallError, find_ledger
from updater.config.schema import Config
from updater.kube.api import Api
from updater.kube.heartbeat import Heartbeat
from updater.ledger.ledger import Ledger
from updater.model.errors import UpdaterError

_LEFT_OUT = "pauses, blocks, approvals and earlier failures are left out"


async def ledger_for_explain(api: Api, config: Config, namespace: str | None) -> tuple[Ledger, list[str]]:
    """A read-only ledger, and warnings about it. With no install to read, it is empty."""
    nearest = Ledger(api, namespace or api.login.own_namespace, config.instance, read_only=True)
    try:
        ledger = await _find(api, nearest, namespace, config.namespaces)
    except UpdaterError as error:
        return Ledger(None, nearest.namespace, config.instance, read_only=True), [f"{_LEFT_OUT}: {error}"]
    with contextlib.suppress(UpdaterError):
        if (health := await Heartbeat(api, ledger.namespace, config.instance).read()).state == "down":
            return ledger, [f"{health}, so nothing happens until one runs"]
    return ledger, []


async def ledger_for_plan(api: Api, config: Config, namespace: str | None) -> tuple[Ledger, list[str]]:
    """With no install to read, it is the one that `run` would start with these credentials."""
    nearest = Ledger(api, namespace or api.login.own_namespace, config.instance, read_only=True)
    try:
        return await _find(api, nearest, namespace, config.namespaces), []
    except UpdaterError as error:
        # A plan is often made before anything is installed.
        is_expected = isinstance(error, NoInstallError) and not namespace
        return nearest, [] if is_expected else [f"{_LEFT_OUT}: {error}"]


async def _find(api: Api, nearest: Ledger, namespace: str | None, scope: Collection[str]) -> Ledger:
    """`namespace` is the install's, if the user gave it. `scope` is the config's namespaces; empty for all."""
    await nearest.refresh()
    if nearest.controls.version or any(each.version for each in nearest.workloads.shards):
        return nearest
    found = await find_ledger(api, nearest.instance, namespace)
    await found.refresh()
    # Another team's install may have the same name, and its pauses are not ours.
    if scope and not namespace and not found.problem and not any(found.workloads.in_namespaces(set(scope))):
        raise NoInstallError(
            f"the install in namespace {found.namespace} has no workload in the config's namespaces; "
            "if it is the right one, pass --updater-namespace"
        )
    return found
