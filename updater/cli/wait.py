"""The `updater wait` command, which blocks until an object meets a condition."""

import re
from pathlib import Path
from typing import Annotated

import typer

from updater.cli.options import Context, Kubeconfig, Namespace, duration_of, option
from updater.model.errors import ConfigError
from updater.model.text import printable


async def wait(
    target: Annotated[str, typer.Argument(metavar="KIND/NAME", help="Such as ingress/shop or deploy/web.")],
    wanted: Annotated[
        str, option("--for GOAL", "address, rollout, jsonpath={PATH} or jsonpath={PATH}=VALUE.")
    ],
    duration: Annotated[str, option("--timeout DURATION", "Exit 1 after this long; 0 checks once.")] = "5m",
    config: Annotated[
        Path | None, option("--config FILE", "For the rollout of a kind that it declares.")
    ] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Wait for an object's address, rollout or field, and print the value."""
    from updater.kube.api import Api
    from updater.kube.discovery import resource_named
    from updater.kube.kinds import Kinds
    from updater.kube.login import KubeconfigFlags, Login
    from updater.observe.waiting import Waiter, read_goal

    if not re.fullmatch("[^/]+/[^/]+", target):
        raise ConfigError(f"{target!r} is not KIND/NAME, such as ingress/shop")
    word, name = target.split("/")
    kinds = Kinds()
    if config:
        from updater.config.load import load_config

        kinds = load_config(config).build_kinds()
    goal = read_goal(wanted, kinds)
    time_limit = duration_of("--timeout", duration)
    async with Api(await Login.find(KubeconfigFlags(kubeconfig, context))) as api:
        resource = await resource_named(api, word)
        waiter = Waiter(api, resource, namespace or api.login.namespace, name, goal(resource))
        value = (await waiter.wait(time_limit)).value
    if value is not None:
        # Newlines and tabs are kept, since the value may be a certificate or a file.
        typer.echo(re.sub("[^\n\t]+", lambda run: printable(run[0]), value))
