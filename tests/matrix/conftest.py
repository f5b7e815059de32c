import pytest

from tests.matrix.cells import NEW, OLD
from tests.matrix.model import Model
from updater.net.cache import SingleFlightCache
from updater.registry.client import Registry
from updater.registry.host import HostSettings


@pytest.fixture(scope="session")
def releases(registry):
    return {
        (name, tag): registry.push(f"matrix/{name}", tag) for name in ("web", "worker") for tag in (OLD, NEW)
    }


@pytest.fixture
async def client(registry):
    async with Registry({registry.host: HostSettings(plain_http=True)}, SingleFlightCache()) as opened:
        yield opened


@pytest.fixture
def model(client, releases, tmp_path, monkeypatch):
    def make(cell, **more):
        made = Model(cell, releases, client, tmp_path, **more)
        # Otherwise each tick would pass for a step of the wall clock.
        monkeypatch.setattr("updater.rollout.observer.monotonic", made.seconds)
        return made

    return make
