"""Reads what an image's manifest and config say of it. Nothing that may be a secret is kept."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from updater.image_diff.links import Source, read_source
from updater.model.image import DIGEST
from updater.model.platform import Platform
from updater.model.text import excerpt
from updater.net.http import json_object
from updater.registry.errors import UnreadableError
from updater.registry.manifest import Build, Manifest, image_entries, platform_in
from updater.registry.repository import Repository

_OCI = "org.opencontainers.image."
_MAX_TEXT = 120
_MAX_ARGUMENTS = 50
_MAX_VARIABLES = 200
_MAX_SEARCHED = 1 << 16
_MAX_PORTS = 100
_MAX_ENTRIES_TRIED = 4
# A shorter value, such as `1` or `prod`, is part of too many other words.
_MIN_HIDDEN_VALUE = 6
_SENSITIVE = r"(?i:[\w.-]{0,40}(?:pass|pwd|secret|token|key|auth|credential)[\w.-]{0,40})"
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+"""
# A variable's value may have been part of the flag's name, such as `password`.
_FLAG = rf"-(?:{_SENSITIVE}|[\w.-]{{0,40}}<env:\w+>[\w.-]{{0,40}})"
_NAME = rf"(?<![\w-])\w+=|{_SENSITIVE}=|{_FLAG}=|{_SENSITIVE}: +(?i:basic +|bearer +|token +)?"
_SECRET_IN_A_SCRIPT = re.compile(rf"({_NAME}|{_FLAG}\s+|(?i:bearer)\s+){_VALUE}")
_SECRET_ARGUMENT = re.compile(rf"(-*(?:{_NAME})).*", re.DOTALL)
_LOGIN = re.compile(r"(?<=://)[^\s/]*@|(?<![\w.-])[\w.-]+:[^\s/]+@(?!sha256:)")


class Command(NamedTuple):
    shown: str
    checksum: bytes
    """Of all of it, since a change may lie in a part that isn't shown."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageFacts:
    """Of an index, one platform's."""

    platform: Platform | None
    platforms: frozenset[Platform]
    created: datetime | None
    size: int
    """Of the compressed layers."""
    source: Source | None
    revision: str
    base_name: str
    base_digest: str
    user: str
    entrypoint: Command
    command: Command
    ports: frozenset[str]


async def read_facts(repository: Repository, digest: str, platform: Platform | None = None) -> ImageFacts:
    """Of `platform`, if the image has it. Raises CheckError."""

    async def fetch() -> ImageFacts | None:
        if (top := await repository.manifest(digest)) is None:
            return None
        image = top if top.config else await _image_in(repository, top, platform)
        config = await repository.blob(image.config.digest) if image and image.config else None
        return facts_in(top, image, config) if image and config else None

    if (facts := await repository.remembered(("facts", digest, platform), fetch)) is None:
        raise UnreadableError("the registry no longer has it")
    return facts


async def _image_in(repository: Repository, index: Manifest, platform: Platform | None) -> Manifest | None:
    entries = sorted(image_entries(index), key=lambda each: platform_in(each.platform) != platform)
    for entry in entries[:_MAX_ENTRIES_TRIED]:
        if image := await repository.manifest(entry.digest):
            return image
    return None


def facts_in(top: Manifest, image: Manifest, content: bytes) -> ImageFacts:
    """Raises ValueError if the config is no JSON object."""
    config, build = _mapping(json_object(content).get("config")), Build.read(content)
    # An annotation wins, since a label may be the base image's.
    labels = {**_mapping(config.get("Labels")), **image.annotations, **top.annotations}

    def label(*names: str) -> str:
        return next((each for each in map(labels.get, names) if each and isinstance(each, str)), "")

    variables = (str(each).partition("=") for each in _list(config.get("Env"))[:_MAX_VARIABLES])
    values = {value: name for name, _, value in variables if len(value) >= _MIN_HIDDEN_VALUE}
    platforms = [platform_in(each.platform) for each in top.manifests] or [build.platform]
    base_name, _, pinned = label(f"{_OCI}base.name")[: 8 * _MAX_TEXT].partition("@sha256:")
    base_digest = label(f"{_OCI}base.digest") or f"sha256:{pinned}"
    user = str(config.get("User") or "root")
    return ImageFacts(
        platform=build.platform,
        platforms=frozenset(filter(None, platforms[:_MAX_PORTS])),
        created=build.created,
        size=sum(max(each.size, 0) for each in image.layers),
        source=read_source(label(f"{_OCI}source", "org.label-schema.vcs-url")),
        revision=excerpt(label(f"{_OCI}revision", "org.label-schema.vcs-ref"), _MAX_TEXT),
        base_name=excerpt(base_name.rpartition("@")[2], _MAX_TEXT),
        base_digest=base_digest if DIGEST.fullmatch(base_digest) else "",
        user="root" if set(user.split(":")) <= {"root", "0"} else excerpt(user, _MAX_TEXT // 2),
        entrypoint=_command(config.get("Entrypoint"), values),
        command=_command(config.get("Cmd"), values),
        ports=frozenset(
            excerpt(each if "/" in each else f"{each}/tcp", 20)
            for each in sorted(_mapping(config.get("ExposedPorts")))[:_MAX_PORTS]
        ),
    )


def _command(given: object, variables: Mapping[str, str]) -> Command:
    """`variables` has the names of the environment's values."""
    arguments = [given] if isinstance(given, str) else list(map(str, _list(given)))
    # No argument holds a NUL, so no value is found across two of them.
    text = "\0".join(arguments[:_MAX_ARGUMENTS])
    for value in sorted(variables, key=len, reverse=True):
        text = text.replace(value, f"<env:{variables[value][:40]}>") if len(text) < _MAX_SEARCHED else ""
    shown = text[: 8 * _MAX_TEXT].split("\0")
    text = " ".join(map(_without_secrets, shown, ["", *shown]))
    return Command(excerpt(text, _MAX_TEXT), hashlib.sha256(json.dumps(arguments).encode()).digest()[:8])


def _without_secrets(argument: str, previous: str) -> str:
    """A value that is a whole argument ends with it, spaces and all. In a shell's script it doesn't."""
    if re.fullmatch(f"-?{_FLAG}", previous):
        return "…"
    if not re.fullmatch("-[a-z]*c", previous) and (found := _SECRET_ARGUMENT.fullmatch(argument)):
        return f"{found[1]}…"
    return _SECRET_IN_A_SCRIPT.sub(r"\1…", _LOGIN.sub("", argument))


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
