"""Docker's credential files and helpers, matched to a repository by the kubelet's rules."""

import asyncio
import base64
import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from updater.model.errors import CheckError
from updater.model.image import DOCKER_HUB, ImageRef, canonical_host
from updater.net.cache import SingleFlightCache
from updater.net.http import json_object

_HELPER_SECONDS = 15


@dataclass(frozen=True, slots=True)
class Credential:
    username: str = field(default="", repr=False)
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        login = f"{self.username}:{self.password}".encode(errors="replace")
        return f"Basic {base64.b64encode(login).decode()}"


def matching(auths: Any, image: ImageRef) -> list[Credential]:
    """The usable entries of an `auths` mapping whose key covers the image, the most specific first."""
    if not isinstance(auths, Mapping):
        return []
    keys = [key for key in auths if covers(key, image)]
    keys.sort(key=lambda key: (len(_split(key)[1]), "*" not in key), reverse=True)
    return [credential for key in keys if (credential := _credential(auths[key]))]


def covers(key: str, image: ImageRef) -> bool:
    """Whether an `auths` key applies to an image.

    A `*` matches one DNS label. The port must be equal, and the path must be a prefix of whole segments.
    """
    host, path = _split(key)
    (name, port), (wanted_name, wanted_port) = _name_and_port(host), _name_and_port(image.host)
    patterns, labels = name.split("."), wanted_name.split(".")
    is_globbed = len(patterns) == len(labels) and all(map(fnmatchcase, labels, patterns))
    same_name = name == wanted_name or is_globbed
    return same_name and port == wanted_port and (not path or f"{image.path}/".startswith(f"{path}/"))


def _split(key: str) -> tuple[str, str]:
    host, _, path = key.removeprefix("https://").removeprefix("http://").partition("/")
    first, _, rest = path.partition("/")
    return canonical_host(host), (rest if first in {"v1", "v2"} else path).strip("/")


def _name_and_port(host: str) -> tuple[str, str]:
    name, colon, port = host.rpartition(":")
    return (name, port) if colon and port.isdecimal() else (host, "")


def _credential(entry: Any) -> Credential | None:
    if not isinstance(entry, Mapping):
        return None
    username, password = str(entry.get("username") or ""), str(entry.get("password") or "")
    if auth := entry.get("auth"):
        try:
            username, _, password = base64.b64decode(f"{auth}==").decode().partition(":")
        except ValueError:
            return None
    token = str(entry.get("identitytoken") or "")
    return Credential(username, password, token) if password or token else None


async def from_helper(image: ImageRef, cache: SingleFlightCache) -> list[Credential]:
    config = await cache.get("docker config", _read_config)
    helpers = config.get("credHelpers")
    helpers = helpers if isinstance(helpers, dict) else {}
    helper = next((name for key, name in helpers.items() if covers(key, image)), config.get("credsStore"))
    if not helper:
        return []
    name = str(helper)
    return await cache.get(("helper", name, image.host), lambda: _run_helper(name, image.host))


async def from_auths(image: ImageRef, cache: SingleFlightCache) -> list[Credential]:
    config = await cache.get("docker config", _read_config)
    return matching(config.get("auths"), image)


async def _read_config() -> dict[str, Any]:
    path = Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"), "config.json")  # noqa: ASYNC240, PTH111 - Path.home() raises for a user without one
    try:
        return json_object(await asyncio.to_thread(path.read_bytes) or b"{}")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise CheckError(f"can't read {path}: {error.strerror}") from None
    except ValueError as error:
        raise CheckError(f"{path} holds {error}") from None


async def _run_helper(name: str, host: str) -> list[Credential]:
    program = f"docker-credential-{name}"
    if not re.fullmatch(r"[\w.-]+", name):
        raise CheckError(f"the Docker config names the credential helper {name!r}, which is not a plain name")
    server = "https://index.docker.io/v1/" if host == DOCKER_HUB else host
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(program, "get", stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise CheckError(f"can't run {program}, which the Docker config names: {error.strerror}") from None
    try:
        async with asyncio.timeout(_HELPER_SECONDS):
            output, _ = await process.communicate(server.encode())
    except TimeoutError:
        raise CheckError(f"{program} gave no answer in {_HELPER_SECONDS}s") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    # Its output may hold a secret, so no message quotes it.
    if process.returncode:
        if b"credentials not found" in output.lower():
            return []
        raise CheckError(f"{program} failed for {host} with status {process.returncode}")
    try:
        result = json_object(output)
    except ValueError as error:
        raise CheckError(f"{program} answered with {error}") from None
    username, secret = str(result.get("Username") or ""), str(result.get("Secret") or "")
    if not secret:
        return []
    return [Credential(identity_token=secret) if username == "<token>" else Credential(username, secret)]
