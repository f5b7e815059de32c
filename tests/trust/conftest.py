import pytest

from tests.support import releases
from tests.support.registries import client, unique_name
from updater.model.errors import CheckError


@pytest.fixture
def image(registry):
    return registry.push(unique_name(), "1.1.0")


@pytest.fixture(params=[False, True], ids=["bundle", "old layout"])
def old_layout(request):
    return request.param


@pytest.fixture
def judge():
    async def verify(validator, image):
        async with client(image.host) as registry:
            return await validator.verify(image, registry.for_workload(None))

    return verify


@pytest.fixture
def attest(signer, tmp_path):
    return lambda *what, by=signer, **options: releases.attest(by, tmp_path, *what, **options)


@pytest.fixture
def cosign_accepts(signer):
    def verify(image, *flags, command="verify", **env):
        try:
            signer.cosign(command, *flags, f"{image.repository}@{image.digest}", **env)
        except CheckError:
            return False
        return True

    return verify
