"""`updater check`."""

from updater.cli.options import ConfigFile
from updater.model.time import system_clock


def check(config: ConfigFile) -> None:
    """Validate a config offline, and show each policy's coming week."""
    from updater.cli.terminal import console
    from updater.cli.week import describe
    from updater.config.load import load_config
    from updater.kube.cluster import Cluster
    from updater.model.text import printable
    from updater.net.answers import SharedAnswers

    loaded, out = load_config(config), console()
    count = len(loaded.policies)
    out.print(
        printable(f"{config} is valid: {count} {'policy' if count == 1 else 'policies'}."), soft_wrap=True
    )
    for block in loaded.policies:
        out.print()
        for line in describe(block.build(Cluster(None), SharedAnswers(), loaded.namespaces), system_clock()):
            out.print(line, soft_wrap=True)
