import re

import pytest

from updater.sandbox.processes import until


@pytest.fixture
def serve(scene):
    """Starts `updater ui`, and gives its address: without the secret, or as it is printed."""

    async def start(*flags, as_printed=False, **env):
        run = scene.start("ui", "--no-browser", f"--updater-namespace={scene.namespace}", *flags, **env)
        found = await until(lambda: re.search(r"((http://\S+)/\S*) ", run.log.read_text()), "the page")
        return found[1 if as_printed else 2]

    return start
