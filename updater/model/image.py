"""Parses image references, preserving how the user wrote them."""

import re
from dataclasses import dataclass
from functools import lru_cache

DOCKER_HUB = "docker.io"
TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")
HOST = re.compile(r"(?:[A-Za-z0-9](?:[A-Za-z0-9.-]*[A-Za-z0-9])?|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?")

_PATH_PART = re.compile(r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
# Runtimes allow 255 for the repository and 128 for the tag.
_MAX_LENGTH = 768
_DOCKER_HUB_NAMES = {DOCKER_HUB, "index.docker.io", "registry-1.docker.io"}


def canonical_host(host: str) -> str:
    return DOCKER_HUB if host.lower() in _DOCKER_HUB_NAMES else host.lower()


@lru_cache(maxsize=1024)
def _host_and_path(repository: str) -> tuple[str, str]:
    first, slash, rest = repository.partition("/")
    names_a_host = slash and ("." in first or ":" in first or first == "localhost" or first != first.lower())
    host, path = (canonical_host(first), rest) if names_a_host else (DOCKER_HUB, repository)
    if not HOST.fullmatch(host) or not all(_PATH_PART.fullmatch(part) for part in path.split("/")):
        raise ValueError(f"{repository!r} is not an image repository, such as ghcr.io/acme/web")
    return host, f"library/{path}" if host == DOCKER_HUB and "/" not in path else path


@dataclass(frozen=True, slots=True)
class ImageRef:
    """`repository[:tag][@digest]`. Raises ValueError for anything else."""

    repository: str
    tag: str | None = None
    digest: str | None = None

    def __post_init__(self) -> None:
        _host_and_path(self.repository)
        if self.tag is not None and not TAG.fullmatch(self.tag):
            raise ValueError(f"{self.tag!r} is not an image tag")
        if self.digest is not None and not DIGEST.fullmatch(self.digest):
            raise ValueError(f"{self.digest!r} is not an image digest")

    @staticmethod
    @lru_cache(maxsize=1024)
    def parse(text: str) -> "ImageRef":
        if len(text) > _MAX_LENGTH:
            raise ValueError(f"an image reference has at most {_MAX_LENGTH} characters")
        name, at, digest = text.partition("@")
        repository, colon, tag = name.rpartition(":")
        if not colon or "/" in tag:
            return ImageRef(name, None, digest if at else None)
        return ImageRef(repository, tag, digest if at else None)

    @property
    def host(self) -> str:
        return _host_and_path(self.repository)[0]

    @property
    def path(self) -> str:
        return _host_and_path(self.repository)[1]

    @property
    def full_repository(self) -> str:
        return "/".join(_host_and_path(self.repository))

    @property
    def effective_tag(self) -> str | None:
        """The tag that the kubelet pulls; None for a digest alone."""
        return self.tag or (None if self.digest else "latest")

    def __str__(self) -> str:
        tag = f":{self.tag}" if self.tag else ""
        return f"{self.repository}{tag}@{self.digest}" if self.digest else f"{self.repository}{tag}"


def parse_image(text: str | None) -> ImageRef | None:
    """None for what is no image reference."""
    try:
        return ImageRef.parse(text) if text else None
    except ValueError:
        return None


def digest_of(image: str) -> str:
    """The digest that an image is pinned to, or an empty string."""
    return image.partition("@")[2]


def short_digest(digest: str) -> str:
    return digest[: len("sha256:") + 12]


def with_short_digest(image: str) -> str:
    name, at, digest = image.partition("@")
    return name + at + short_digest(digest)


def short_name(image: str) -> str:
    """The last part of its repository. An admission webhook may rewrite the host and the rest of the path."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[0]


@lru_cache(maxsize=1024)
def is_same_image(one: str, other: str) -> bool:
    """Ignores the host and a prefix of the path, which an admission webhook may rewrite to a mirror's."""
    try:
        first, second = ImageRef.parse(one), ImageRef.parse(other)
    except ValueError:
        return one == other
    short, long = sorted((f"/{first.path}", f"/{second.path}"), key=len)
    return (
        long.endswith(short) and first.effective_tag == second.effective_tag and first.digest == second.digest
    )


def release_name(image: ImageRef, *, is_followed: bool) -> str:
    """For a command. A tag that is followed names each of its builds in turn, so the digest stands for it."""
    by_digest = image.digest and (is_followed or not image.tag)
    return f"{image.repository}@{image.digest}" if by_digest else f"{image.repository}:{image.effective_tag}"


def describe_versions(old: ImageRef, new: ImageRef) -> tuple[str, str]:
    """Short names for two images: their tags, with the start of the digest where a tag alone says too little."""

    def name(image: ImageRef) -> str:
        if image.digest and (not image.tag or old.effective_tag == new.effective_tag):
            return "@".join(filter(None, [image.tag, short_digest(image.digest)]))
        return image.effective_tag or ""

    return name(old), name(new)


def repository_of(text: str) -> str:
    """In full. Empty for what is no image reference."""
    return image.full_repository if (image := parse_image(text)) else ""
