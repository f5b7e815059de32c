"""The `updater check` command, which validates a config file."""

import textwrap

import typer

from updater.cli.options import At, ConfigFile, parse_at


def check(config: ConfigFile, at: At = None) -> None:
    """Validate a config offline, and show each policy's maintenance windows for the next week."""
    from updater.cli.summary import summary
    from updater.cli.terminal import console
    from updater.cli.week import week
    from updater.config.extras import missing_extras
    from updater.config.load import load_config
    from updater.config.shadowing import shadowing_warnings
    from updater.kube.cluster import Cluster
    from updater.model.text import printable
    from updater.net.cache import SingleFlightCache

    now, loaded, out = parse_at(at), load_config(config), console()
    count = len(loaded.policies)
    policy_count = f"{count} {'policy' if count == 1 else 'policies'}"
    out.print(printable(f"{config} is valid: {policy_count}."), soft_wrap=True)
    policies = loaded.build_policies(Cluster(None), SingleFlightCache())
    for block, policy in zip(loaded.policies, policies, strict=True):
        out.print()
        out.print(f"Policy {block.name}", style="bold")
        lines = list(summary(block, loaded.namespaces, out.width))
        if block.maintenance and block.mode == "update":
            lines += week(policy.maintenance, now, out.width)
        for line in lines:
            out.print(line, soft_wrap=True)
    # Last, where they don't scroll away.
    for warning in (*shadowing_warnings(loaded.policies, loaded.namespaces), *missing_extras(loaded)):
        text = f"updater: warning: {printable(warning)}"
        typer.echo(textwrap.fill(text, out.width, subsequent_indent="  ", break_on_hyphens=False), err=True)
