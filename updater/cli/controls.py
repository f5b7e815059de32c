"""`updater pause`, `resume`, `block` and `unblock`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.lines import echo, warn
from updater.cli.options import (
    Context,
    Instance,
    Kubeconfig,
    Reason,
    UpdaterNamespace,
    as_config_error,
    duration_of,
    option,
)
from updater.model.chart import as_tag
from updater.model.errors import ConfigError, UpdaterError
from updater.model.image import ImageRef
from updater.model.text import suggestion
from updater.model.time import system_clock

if TYPE_CHECKING:
    from updater.commands.install import Install
    from updater.ledger.controls import Control

PolicyName = Annotated[str, option("--policy NAME", "Only this policy.")]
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
    from updater.cli.install import InstallFlags, requester, warn_if_down
    from updater.commands.controls import new_control, write_controls

    length = None if duration is None else duration_of("--for", duration)
    if length is not None and not length:
        raise ConfigError("--for must be longer than zero")
    if not re.fullmatch(r"[-.\w]{0,63}", policy, re.ASCII):
        raise ConfigError(f"{policy!r} is not a policy's name")

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        if policy:
            await install.ledger.refresh()
            known = install.ledger.workloads.stored_policies
            if policy not in known and (close := suggestion(policy, known)):
                raise UpdaterError(f"nothing is paused: no workload is under a policy {policy!r}{close}")
            if policy not in known:
                warn(f"no workload is under a policy {policy!r} at present")
        until = length and system_clock() + length
        control = new_control(await requester(install.api, reason), policy=policy, until=until or None)
        before = install.ledger.controls.all.get(control.key)
        if before and until and before.is_on(until):
            _say(f"{before}, which lasts longer and stays. `{before.resume_command}` ends it.")
            return
        await write_controls(install.api, install.ledger, [control])
        _say(f"{control}. Rollouts are still judged and rolled back. `{control.resume_command}` ends it.")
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
    from updater.cli.install import InstallFlags, requester, warn_if_down
    from updater.commands.controls import new_control, write_controls

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        controls = install.ledger.controls
        pauses = controls.pauses(system_clock())
        intact = [each for each in pauses if controls.all.get(each.key) is each]
        ended = next((each for each in intact if each.policy == policy), None)
        if ended:
            control = new_control(await requester(install.api, reason), policy=policy, is_lifted=True)
            await write_controls(install.api, install.ledger, [control])
        scope = f"policy {policy}" if policy else "all policies"
        _say(f"{'ended the' if ended else 'there is no'} pause of {scope}.")
        for each in (each for each in pauses if each is not ended):
            is_damaged = controls.all.get(each.key) is not each
            warn(str(each) if is_damaged else f"{each}; `{each.resume_command}` ends that")
        await warn_if_down(install, "nothing is updated until one starts")


async def block(
    image: Image,
    rollback: Annotated[bool, option("--rollback", "Also take it back wherever we applied it.")] = False,
    reason: Reason = "",
    instance: Instance = None,
    updater_namespace: UpdaterNamespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Hold one release under every policy, and remove its canaries."""
    from updater.cli.install import InstallFlags, requester, warn_if_down
    from updater.commands.controls import known_digests, new_control, write_controls

    release = _release(image)

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        await install.ledger.refresh()
        digests = () if release.digest else known_digests(install.ledger, release)
        who = await requester(install.api, reason)
        control = new_control(who, image=str(release), digests=digests, rollback=rollback)
        # A second block never weakens the first.
        if (before := install.ledger.controls.all.get(control.key)) and not before.is_lifted:
            digests = tuple(dict.fromkeys((*digests, *before.digests)))
            control = control.replace(
                rollback=rollback or before.rollback, digests=digests, reason=reason or before.reason
            )
        await write_controls(install.api, install.ledger, [control])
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
    from updater.cli.install import InstallFlags, requester, warn_if_down
    from updater.commands.controls import known_digests, new_control, write_controls

    release = _release(image)

    async with InstallFlags(kubeconfig, context, instance, updater_namespace).open_controls() as install:
        ledger, who = install.ledger, await requester(install.api, reason)
        await ledger.refresh()
        pinned = [ImageRef(release.repository, release.tag, each) for each in known_digests(ledger, release)]
        spellings = [release, *pinned]
        found = [each for each in ledger.controls.blocks if any(map(each.covers, spellings))]
        if not found:
            blocked = ", ".join(each.image for each in ledger.controls.blocks[:10]) or "none"
            raise UpdaterError(f"{release} is not blocked; the blocked releases are: {blocked}")
        lifted = [new_control(who, image=each.image, is_lifted=True) for each in found]
        await write_controls(install.api, ledger, lifted)
        for each in found:
            echo(f"{each.image} is no longer blocked.")
        await warn_if_down(install, "nothing is updated until one starts")


def _release(text: str) -> ImageRef:
    with as_config_error():
        # As Helm spells a chart.
        image = ImageRef.parse(as_tag(text.removeprefix("oci://")))
    if not image.tag and not image.digest:
        raise ConfigError(f"{text!r} names no release; give REPOSITORY:TAG or REPOSITORY@DIGEST")
    return image


def _show_users(install: "Install", control: "Control") -> None:
    from updater.commands.controls import workloads_with

    ledger, repository = install.ledger, ImageRef.parse(control.image).full_repository
    users = sorted(workloads_with(ledger, control))
    for user in users:
        if user.is_canary or (control.rollback and not user.no_rollback):
            what = "its canary is removed" if user.is_canary else "is rolled back"
        elif control.rollback:
            command = f"updater rollback {user.key.kind.lower()}/{user.key.name} -n {user.key.namespace}"
            what = f"keeps it, because {user.no_rollback}; to go back anyway: {command}"
        else:
            what = "keeps it; --rollback takes it back"
        echo(f"  {user.key}: {what}")
    if ledger.problem:
        warn(f"the workloads that have it can't be listed: {ledger.problem}")
    elif not users and all(each.repository != repository for each in ledger.releases):
        warn(f"the updater has seen no release in {repository}; check its spelling")


def _say(text: str) -> None:
    echo(text[0].upper() + text[1:])
