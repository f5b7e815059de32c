"""Parses image manifests and indexes, in both the OCI and the Docker format."""

import contextlib
import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from updater.model.errors import CheckError
from updater.model.image import DIGEST
from updater.model.platform import Platform
from updater.model.text import excerpt
from updater.model.time import parse_instant
from updater.net.http import MIB, count_json_values, json_object
from updater.registry.errors import UnreadableError

INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
MANIFEST_TYPES = (
    f"{INDEX_TYPE}, "
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
MAX_DOCUMENT_BYTES = 4 * MIB
MAX_DESCRIPTORS = 10_000
VERSION_KEY = "org.opencontainers.image.version"
MAX_VERSION_LENGTH = 128

_MAX_PLATFORM_PART = 32
# Reproducible builds stamp 1970 or 1980. Nothing was really built before Docker existed.
_FIRST_REAL_BUILD_YEAR = 2013


def hash_of(content: bytes, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"


def platform_in(document: dict[str, Any]) -> Platform | None:
    """Reads a platform. Returns None for the `unknown/unknown` entries in which builders store attestations."""
    platform = Platform(*(str(document.get(part) or "")[:_MAX_PLATFORM_PART] for part in Platform._fields))
    return None if {platform.os, platform.architecture} & {"", "unknown"} else platform


@dataclass(frozen=True, slots=True)
class Build:
    """What an image says of itself."""

    is_image: bool = False
    platform: Platform | None = None
    created: datetime | None = None
    version: str = ""
    digest: str = ""

    @classmethod
    def read(cls, config: bytes) -> Self:
        document: dict[str, Any] = {}
        created, version = None, ""
        with contextlib.suppress(ValueError):
            document = json_object(config)
            created = parse_instant(str(document.get("created")))
        with contextlib.suppress(LookupError, TypeError):
            version = str(document["config"]["Labels"][VERSION_KEY])
        created = created if created and created.year >= _FIRST_REAL_BUILD_YEAR else None
        return cls(
            bool(document.keys() & {"rootfs", "architecture"}), platform_in(document), created, version
        )


class _Document(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if type(data) is not dict:
            return data
        return {key: value for key, value in data.items() if value is not None}


class Descriptor(_Document):
    digest: str = Field(pattern=f"^({DIGEST.pattern})$")
    size: int = 0
    media_type: str = ""
    artifact_type: str = ""
    annotations: dict[str, str] = {}
    platform: dict[str, Any] = {}


class Manifest(_Document):
    artifact_type: str = ""
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] = Field(default=(), fail_fast=True)
    manifests: tuple[Descriptor, ...] = Field(default=(), fail_fast=True)
    annotations: dict[str, Any] = {}
    memory: int = 0
    """A generous estimate of the bytes that this object takes."""

    @classmethod
    def read(cls, content: bytes, name: str) -> Self:
        try:
            document = json_object(content)
        except ValueError as error:
            # A page comes from a proxy or a login screen, and says nothing about this manifest.
            kind = CheckError if content.lstrip().startswith(b"<") else UnreadableError
            raise kind(f"the manifest of {name} came as {error}") from None
        if not document.keys() & {"config", "layers", "manifests"}:
            old = ": it has Docker's schema 1" * (document.get("schemaVersion") == 1)
            raise UnreadableError(f"{name} is neither an OCI nor a Docker schema 2 manifest{old}")
        lists = (document.get("layers"), document.get("manifests"))
        if sum(len(each) for each in lists if isinstance(each, list)) > MAX_DESCRIPTORS:
            raise UnreadableError(f"{name} has more than the limit of {MAX_DESCRIPTORS:,} entries")
        document["memory"] = 4 * len(content) + 200 * count_json_values(content)
        try:
            return cls.model_validate(document)
        except ValidationError:
            raise UnreadableError(f"{name} is a malformed manifest") from None


NO_IMAGE_IN_INDEX = "an index of no images"
NOT_RUNNABLE = "an artifact without an image's config"

# Old Docker versions left the config's type generic.
_IMAGE_CONFIG_TYPES = {
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
    "",
}
_IMAGE_LAYER_TYPES = ("application/vnd.oci.image.layer.", "application/vnd.docker.image.rootfs.")
_ENTRY_TYPES = {*MANIFEST_TYPES.split(", "), ""}
_NAMES_BY_WORD = {
    "helm": "a Helm chart",
    "wasm": "a WebAssembly module",
    "spdx": "an SBOM",
    "cyclonedx": "an SBOM",
    "in-toto": "an attestation",
    "dsse": "an attestation",
    "cosign": "a signature",
    "sigstore": "a signature",
    "notary": "a signature",
}


def artifact_kind(manifest: Manifest) -> str:
    """What a manifest is, such as "a Helm chart". Empty for an image, and for an index that may hold one."""
    if manifest.artifact_type not in _IMAGE_CONFIG_TYPES:
        return _name(manifest.artifact_type)
    if manifest.config is None:
        return "" if image_entries(manifest) else NOT_RUNNABLE if manifest.layers else NO_IMAGE_IN_INDEX
    if manifest.config.media_type not in _IMAGE_CONFIG_TYPES:
        return _name(manifest.config.media_type)
    # cosign and BuildKit give their signatures and attestations an image's config.
    layer_types = [each.media_type for each in manifest.layers]
    if layer_types and all(each and not each.startswith(_IMAGE_LAYER_TYPES) for each in layer_types):
        return _name(layer_types[0])
    return ""


def image_entries(index: Manifest) -> list[Descriptor]:
    """The entries that may be images. amd64 comes first, since a partial mirror is likeliest to have it."""
    entries = [
        each
        for each in index.manifests
        if each.media_type in _ENTRY_TYPES
        and each.artifact_type in _IMAGE_CONFIG_TYPES
        and (not each.platform or platform_in(each.platform))
    ]
    return sorted(entries, key=lambda each: each.platform.get("architecture") != "amd64")


def _name(media_type: str) -> str:
    known = (name for word, name in _NAMES_BY_WORD.items() if word in media_type)
    return next(known, f"an artifact of type {excerpt(media_type, 80)}")
