"""The `updater check` command, which validates a config file and UpdatePolicies."""

import textwrap
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from updater.cli.options import At, option, parse_at
from updater.model.errors import ConfigError
from updater.model.text import printable

if TYPE_CHECKING:
    from updater.config.schema import Config


def check(
    config: Annotated[Path | None, option("--config FILE", "The config file.")] = None,
    filename: Annotated[
        list[Path] | None,
        option("--filename -f MANIFESTS", "Files, folders or - with UpdatePolicies to check."),
    ] = None,
    namespace: Annotated[str | None, option("--namespace -n NAME", "For manifests that name none.")] = None,
    at: At = None,
) -> None:
    """Validate a config or UpdatePolicies offline, and show the next week's windows."""
    from updater.config.load import load_config

    now, loaded = parse_at(at), load_config(config) if config else None
    if filename:
        from updater.cli.check_teams import check_update_policies

        check_update_policies(filename, namespace, loaded, now)
    elif config and loaded:
        _check_config(config, loaded, now)
    else:
        raise ConfigError("give --config FILE, or UpdatePolicies with -f")


def _check_config(path: Path, config: "Config", now: datetime) -> None:
    from updater.cli.summary import summary
    from updater.cli.terminal import console
    from updater.cli.week import week
    from updater.config.extras import missing_extras
    from updater.config.shadowing import shadowing_warnings
    from updater.kube.cluster import Cluster
    from updater.net.cache import SingleFlightCache

    out, count = console(), len(config.policies)
    policy_count = f"{count} {'policy' if count == 1 else 'policies'}"
    out.print(printable(f"{path} is valid: {policy_count}."), soft_wrap=True)
    for each in config.mirrors:
        out.print(f"Images in {each.prefix} take their tags from {each.of}.", soft_wrap=True)
    policies = config.build_policies(Cluster(None), SingleFlightCache())
    for block, policy in zip(config.policies, policies, strict=True):
        out.print()
        out.print(f"Policy {block.name}", style="bold")
        lines = list(summary(block, config.namespaces, out.width))
        if block.maintenance and block.mode == "update":
            lines += week(policy.maintenance, now, out.width)
        for line in lines:
            out.print(line, soft_wrap=True)
    # Last, where they don't scroll away.
    for warning in (*shadowing_warnings(config.policies, config.namespaces), *missing_extras(config)):
        text = f"updater: warning: {printable(warning)}"
        typer.echo(textwrap.fill(text, out.width, subsequent_indent="  ", break_on_hyphens=False), err=True)
