"""Starts and stops the whole sandbox: registry, control plane, simulated nodes and signing key."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from updater.sandbox.control_plane import ControlPlane
from updater.sandbox.node import SimulatedNodes
from updater.sandbox.registry import LocalRegistry, Signer


@dataclass(frozen=True, slots=True)
class Sandbox:
    directory: Path
    cluster: ControlPlane
    registry: LocalRegistry
    signer: Signer
    namespace_prefix: str = "test-"


@contextlib.contextmanager
def sandbox(*, controllers: bool = True) -> Iterator[Sandbox]:
    with contextlib.ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="updater-sandbox-")))
        registry = stack.enter_context(LocalRegistry(directory))
        cluster = stack.enter_context(ControlPlane(directory, controllers=controllers))
        if controllers:
            stack.enter_context(SimulatedNodes(cluster.kubeconfig, registry))
        yield Sandbox(directory, cluster, registry, Signer(directory))
