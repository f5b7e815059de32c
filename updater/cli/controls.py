"""`updater pause`, `resume`, `block` and `unblock`."""

from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.lines import echo, warn
from updater.cli.options import (
    Context,
    Instance,
    Kubeconfig,
    Reason,
    UpdaterNamespace,
    duration_of,
    option,
)
from updater.model.errors import ConfigError
from updater.model.image import ImageRef

if TYPE_CHECKING:
    from updater.commands.install import Install
    from updater.ledger.controls import Control

PolicyName = Annotated[
    str, option("--policy NAME", "Only this policy, or this UpdatePolicy as NAMESPACE/NAME.")
]
Image = Annotated[str, typer.Argument(metavar="IMAGE", help="REPOSITORY:TAG or REPOSITORY@DIGEST.")]


async def pause(
    policy: PolicyName = "",
    duration: Annotated[str | None, option("--for DURATION", "Resume after this long.")] = None,
    reason: Reason = "",
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Stop updates, promotions, commits and pod deletions. Rollbacks go on."""
    from updater.cli.install import InstallFlags, warn_if_down
    from updater.commands import controls
    from updater.commands.install import requester

    length = None if duration is None else duration_of("--for", duration)
    if length is not None and not length:
        raise ConfigError("--for must be longer than zero")
    controls.check_policy_name(policy)

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        if policy:
            await install.ledger.refresh()
            if why := controls.why_unknown(install.ledger, policy):
                warn(why)
        echo(
            await controls.pause(
                install.api, install.ledger, await requester(install.api, reason), policy, length
            )
        )
        await warn_if_down(install, "no rollout is being judged; the pause holds when one starts")


async def resume(
    policy: PolicyName = "",
    reason: Reason = "",
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """End the pause of all policies, or of one."""
    from updater.cli.install import InstallFlags, warn_if_down
    from updater.commands import controls
    from updater.commands.install import requester

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        done, left = await controls.resume(
            install.api, install.ledger, await requester(install.api, reason), policy
        )
        echo(done)
        for each in left:
            warn(each)
        await warn_if_down(install, "nothing is updated until one starts")


async def block(
    image: Image,
    rollback: Annotated[
        bool, option("--rollback", "Also take it back wherever the updater applied it.")
    ] = False,
    reason: Reason = "",
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Hold one release under every policy, and remove its canaries."""
    from updater.cli.install import InstallFlags, warn_if_down
    from updater.commands import controls
    from updater.commands.install import requester

    release = controls.read_release(image)

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        await install.ledger.refresh()
        control = controls.plan_block(
            install.ledger, await requester(install.api, reason), release, rollback=rollback
        )
        await controls.write_controls(install.api, install.ledger, [control])
        echo(f"{control}.")
        _show_users(install, control)
        await warn_if_down(install, "no canary is removed and nothing is rolled back until one starts")


async def unblock(
    image: Image,
    reason: Reason = "",
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Lift a block. The release goes ahead when maintenance is open."""
    from updater.cli.install import InstallFlags, warn_if_down
    from updater.commands import controls
    from updater.commands.install import requester

    release = controls.read_release(image)

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        await install.ledger.refresh()
        images = [each.image for each in controls.blocks_to_lift(install.ledger, release)]
        for line in await controls.unblock(
            install.api, install.ledger, await requester(install.api, reason), images
        ):
            echo(line)
        await warn_if_down(install, "nothing is updated until one starts")


def _show_users(install: "Install", control: "Control") -> None:
    from updater.commands.controls import workloads_with

    ledger, repository = install.ledger, ImageRef.parse(control.image).full_repository
    users = sorted(workloads_with(ledger, control))
    for user in users:
        echo(f"  {user.key}: {user.under(control)}")
    if ledger.problem:
        warn(f"the workloads that have it can't be listed: {ledger.problem}")
    elif not users and all(each.repository != repository for each in ledger.releases):
        warn(f"the updater has seen no release in {repository}; check its spelling")
