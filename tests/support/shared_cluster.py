"""One control plane for all of pytest's workers. Each has its own namespaces, registry and simulated kubelet."""

import contextlib
import fcntl
import tempfile
from pathlib import Path

from updater.sandbox.control_plane import ControlPlane
from updater.sandbox.node import SimulatedNodes
from updater.sandbox.registry import LocalRegistry, Signer
from updater.sandbox.sandbox import Sandbox


@contextlib.contextmanager
def control_plane():
    """Yields what `join` needs, as plain values that can be sent to a worker."""
    with (
        tempfile.TemporaryDirectory(prefix="updater-tests-") as directory,
        ControlPlane(Path(directory)) as cluster,
    ):
        yield {"directory": directory, "port": cluster.port, "token": cluster.token}


@contextlib.contextmanager
def join(shared, worker):
    cluster = ControlPlane(Path(shared["directory"]), port=shared["port"])
    cluster.token, directory, prefix = shared["token"], cluster.directory / worker, f"test-{worker}-"
    directory.mkdir(exist_ok=True)
    with LocalRegistry(directory) as registry, SimulatedNodes(cluster.kubeconfig, registry, prefix):
        yield Sandbox(directory, cluster, registry, Signer(directory), prefix)


@contextlib.contextmanager
def turn(shared, *, is_exclusive):
    """Tests run side by side, except an exclusive one. While that waits, no other begins."""
    directory = Path(shared["directory"])
    with (directory / "running.lock").open("w") as running:
        with (directory / "waiting.lock").open("w") as waiting:
            fcntl.flock(waiting, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if is_exclusive else fcntl.LOCK_SH)
        yield
