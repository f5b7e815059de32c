"""`updater now`, `approve`, `retry` and `rollback`. Each leaves a request on workloads, for the daemon."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.options import (
    Context,
    Instance,
    Kubeconfig,
    Namespace,
    Reason,
    UpdaterNamespace,
    as_config_error,
    option,
)
from updater.model.errors import ConfigError

if TYPE_CHECKING:
    from updater.model.request import Verb


def _command(verb: "Verb", description: str) -> Callable[..., Awaitable[None]]:
    async def command(
        workload: Annotated[
            str | None, typer.Argument(metavar="[KIND/NAME]", help="Such as deploy/web or sts/db.")
        ] = None,
        namespace: Namespace = None,
        everything: Annotated[bool, option("--all", "Every selected workload of the namespace.")] = False,
        labels: Annotated[str, option("--selector -l LABELS", "Those with these labels.")] = "",
        policy: Annotated[str | None, option("--policy NAME", "Those of this policy.")] = None,
        image: Annotated[
            str | None,
            option(
                "--image IMAGE", "Those with this repository, tag or digest. With a name: only that release."
            ),
        ] = None,
        all_namespaces: Annotated[bool, option("--all-namespaces -A", "In every namespace.")] = False,
        reason: Reason = "",
        dry_run: Annotated[bool, option("--dry-run", "Only show what it would touch.")] = False,
        yes: Annotated[bool, option("--yes -y", "Don't ask before a bulk change.")] = False,
        wait: Annotated[
            bool, option("--wait", "Report what came of it, and exit 1 unless it worked.")
        ] = False,
        time_limit: Annotated[str, option("--timeout DURATION", "How long --wait waits.")] = "30m",
        instance: Instance = None,
        updater_namespace: UpdaterNamespace = None,
        kubeconfig: Kubeconfig = None,
        context: Context = None,
        force: Annotated[bool, option("--force", "Also pass a freeze, minAge, after and unproven.")] = False,
    ) -> None:
        from updater.cli.install import InstallFlags, parse_name
        from updater.cli.requesting import RequestRun
        from updater.commands.requests import Selector
        from updater.model.image import ImageRef
        from updater.model.labels import LabelSelector
        from updater.model.time import parse_duration

        if bool(workload) == bool(everything or labels or policy or (image and not workload)):
            raise ConfigError("give either KIND/NAME, such as deploy/web, or --all, -l, --policy or --image")
        if all_namespaces and (workload or namespace):
            raise ConfigError("-A goes with neither a name nor --namespace")
        with as_config_error():
            labels = labels and LabelSelector.parse(labels).text
            selector = Selector(namespace, labels, policy, ImageRef.parse(image) if image else None)
            patience = parse_duration(time_limit)
        if workload:
            parse_name(workload)
        limit = patience if wait else None
        run = RequestRun(verb=verb, reason=reason, force=force, dry_run=dry_run, is_confirmed=yes, wait=limit)
        flags = InstallFlags(kubeconfig, context, instance, updater_namespace)
        if not await run.run(flags, workload, selector, all_namespaces=all_namespaces):
            raise typer.Exit(1)

    command.__name__, command.__doc__ = verb, description
    if verb != "now":
        signature = inspect.signature(command)
        without_force = [each for each in signature.parameters.values() if each.name != "force"]
        command.__signature__ = signature.replace(parameters=without_force)  # type: ignore[attr-defined]
    return command


now = _command("now", "Open maintenance for one update of a workload, within the hour.")
approve = _command("approve", "Approve a workload's waiting digest, or promote its canary.")
retry = _command(
    "retry", "Lift a failed, reverted or stalled hold, or a failed Job's, for this workload alone."
)
rollback = _command("rollback", "Roll back a workload's last update.")
