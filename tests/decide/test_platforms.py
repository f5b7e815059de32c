"""Which platforms a release must have. `tests/cluster/test_platforms.py` has the real list of nodes."""

import secrets

import pytest

from updater.decide.finder import Candidate
from updater.decide.platforms import PlatformGate
from updater.kube.nodes import Nodes
from updater.model.platform import Placement, Platform
from updater.model.workload import Workload
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.host import HostSettings

AMD, ARM, MIPS = "linux/amd64", "linux/arm64", "linux/mips64le"
ON_ARM = {"kubernetes.io/arch": "arm64"}


async def decision(registry, nodes, running, built, selector, configured=()):
    class Listed(Nodes):
        async def _list_labels(self):
            return [
                {"kubernetes.io/os": system, "kubernetes.io/arch": architecture, "pool": architecture}
                for system, architecture in (each.split("/") for each in nodes)
            ]

    name, cache = secrets.token_hex(4), SingleFlightCache()
    old, new = registry.push(name, "1.0.0", platforms=running), registry.push(name, "1.1.0", platforms=built)
    async with Registry({registry.host: HostSettings(plain_http=True)}, cache) as client:
        gate = PlatformGate(
            Placement.of({"nodeSelector": selector}),
            old,
            client.for_workload(Workload("Deployment", "shop", "web")),
            [*map(Platform.parse, configured)],
            Listed(None, cache),
        )
        held = await gate(Candidate(new))
    return held.reason if held else ""


@pytest.mark.parametrize(
    ("nodes", "running", "built", "selector", "words"),
    [
        ([AMD], [AMD, ARM, MIPS], [AMD], None, ""),
        ([AMD, ARM], [AMD, ARM], [AMD], None, "lacks linux/arm64, which some of the pod's nodes have"),
        ([AMD, ARM], [AMD, ARM], [AMD], {"pool": "amd64"}, ""),
        ([AMD, ARM], [AMD], [AMD], None, ""),
        ([AMD], [ARM], [ARM], None, "lacks linux/amd64"),
        ([AMD], [AMD, ARM], [AMD], ON_ARM, "lacks linux/arm64"),
        ([AMD, ARM], [f"{AMD}/v2", ARM], [ARM], None, "lacks linux/amd64/v2"),
        ([AMD], [f"{AMD}/v2", ARM], [f"{AMD}/v2", ARM], None, ""),
        ([AMD], [AMD, f"{AMD}/v2"], [f"{AMD}/v2"], None, "lacks linux/amd64,"),
        ([], [AMD, MIPS], [AMD], None, "set `platforms`"),
    ],
)
async def test_by_the_nodes_that_match_the_pod(registry, nodes, running, built, selector, words):
    held = await decision(registry, nodes, running, built, selector)

    assert (bool(held), words in held) == (bool(words), True)


@pytest.mark.parametrize(
    ("configured", "selector", "words"),
    [
        ([AMD], None, ""),
        ([AMD, ARM], None, "which `platforms` lists"),
        ([AMD], ON_ARM, "which the pod's node selector excludes"),
    ],
)
async def test_the_setting_comes_before_the_nodes(registry, configured, selector, words):
    held = await decision(registry, [AMD, ARM], [AMD, ARM], [AMD], selector, configured)

    assert (bool(held), words in held) == (bool(words), True)
