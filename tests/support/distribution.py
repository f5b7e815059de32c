"""The real distribution registry. conda-forge has none, so Debian's package is unpacked where there is apt."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest

from updater.sandbox.processes import Child, environment, free_port


def find_program(directory):
    if found := shutil.which("docker-registry"):
        return found
    script = "apt-get download -qq docker-registry && dpkg-deb --extract docker-registry_*.deb ."
    if subprocess.run(script, shell=True, cwd=directory, capture_output=True, check=False).returncode:
        pytest.skip("needs docker-registry, on the PATH or from apt")
    return directory / "usr/bin/docker-registry"


def hooks_to(url, token):
    endpoint = {
        "name": "updater",
        "url": url,
        "headers": {"Authorization": [f"Bearer {token}"]},
        "timeout": "5s",
    }
    return {"storage": {"inmemory": {}}, "notifications": {"endpoints": [endpoint]}}


def cache_of(url, directory, **login):
    return {
        "storage": {"filesystem": {"rootdirectory": str(directory / "cache")}},
        "proxy": {"remoteurl": url, **login},
    }


@contextlib.contextmanager
def distribution(directory, settings):
    """Gives its host."""
    port = free_port()
    config = {"version": 0.1, "http": {"addr": f"127.0.0.1:{port}"}, **settings}
    (directory / "distribution.json").write_text(json.dumps(config))
    command = [find_program(directory), "serve", directory / "distribution.json"]
    child = Child(command, directory / "distribution.log", environment(directory))
    try:
        child.wait_until_ready(lambda: socket.create_connection(("127.0.0.1", port)).close())
        yield f"127.0.0.1:{port}"
    finally:
        child.kill()
