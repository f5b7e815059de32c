import contextlib

import pytest
from hypothesis import settings

from tests.support import shared_cluster
from tests.support.charts import Shop, index_repository
from tests.support.gitea import Gitea
from tests.support.gitops import Repo
from tests.support.scene import Scene
from updater.sandbox.registry import LocalRegistry, Signer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_CONTROL_PLANE = pytest.StashKey()


def _control_plane(config):
    if hasattr(config, "workerinput"):
        return config.workerinput["control_plane"]
    if _CONTROL_PLANE not in config.stash:
        stack = contextlib.ExitStack()
        config.add_cleanup(stack.close)
        config.stash[_CONTROL_PLANE] = stack.enter_context(shared_cluster.control_plane())
    return config.stash[_CONTROL_PLANE]


def pytest_configure_node(node):
    node.workerinput["control_plane"] = _control_plane(node.config)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of the tests that need a cluster, `make test` runs only the stories."""
    for item in items:
        needs_a_cluster = "box" in item.fixturenames or item.get_closest_marker("exclusive")
        if needs_a_cluster and not item.get_closest_marker("story"):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def _turn(request):
    is_exclusive = bool(request.node.get_closest_marker("exclusive"))
    is_shared = hasattr(request.config, "workerinput") and (is_exclusive or "box" in request.fixturenames)
    with (
        shared_cluster.turn(_control_plane(request.config), is_exclusive=is_exclusive)
        if is_shared
        else contextlib.nullcontext()
    ):
        yield


@pytest.fixture(autouse=True)
def _nothing_of_the_users(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    """A registry alone, for tests that need no cluster."""
    with LocalRegistry(tmp_path_factory.mktemp("registry")) as running:
        yield running


@pytest.fixture(scope="session")
def signer(tmp_path_factory):
    return Signer(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="session")
def box(pytestconfig, worker_id):
    with shared_cluster.join(_control_plane(pytestconfig), worker_id) as running:
        yield running


@pytest.fixture
async def scene(box):
    async with Scene.open(box) as opened:
        yield opened
        await opened.clear()


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    with Gitea(tmp_path_factory.mktemp("gitea")) as running:
        yield running


@pytest.fixture(scope="session")
def argocd(box):
    return shared_cluster.SharedArgoCD(box.cluster)


@pytest.fixture
async def repo(scene, gitea, request):
    """Argo CD starts only when a test deploys with it."""
    made = Repo(scene, gitea, lambda: request.getfixturevalue("argocd"))
    yield made
    await made.clear()


@pytest.fixture
async def shop(scene):
    async with index_repository() as index:
        yield Shop(scene, index)
