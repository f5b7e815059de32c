import pytest

from tests.support.registries import open_site


@pytest.fixture
async def site(registry):
    async with open_site(registry) as opened:
        opened.image = opened.push("1.0.0")
        yield opened
