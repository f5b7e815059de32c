"""Says which upstream repository a pull-through cache's repository stands for."""

from collections.abc import Iterable
from typing import NamedTuple

from updater.model.image import ImageRef, canonical_host


def read_prefix(text: str) -> str:
    """A host with an optional path, as full repository names start. Raises ValueError."""
    host, slash, path = text.removesuffix("/").partition("/")
    prefix = canonical_host(host) + slash + path
    try:
        if ImageRef(f"{prefix}/a/b").full_repository == f"{prefix}/a/b":
            return prefix
    except ValueError:
        pass
    raise ValueError(
        "is not a registry's host with an optional path, such as harbor.example.com/hub or docker.io; "
        "it takes no scheme, wildcard or tag"
    )


class Mirror(NamedTuple):
    prefix: str
    of: str

    def covers(self, name: str) -> bool:
        return f"{name}/".startswith(f"{self.prefix}/")


def upstream_of(mirrors: Iterable[Mirror], image: ImageRef) -> ImageRef | None:
    """By the longest prefix that the image has. None if it is in no mirror."""
    covering = (each for each in mirrors if each.covers(image.full_repository))
    if (mirror := max(covering, key=lambda each: len(each.prefix), default=None)) is None:
        return None
    name = mirror.of + image.full_repository.removeprefix(mirror.prefix)
    return ImageRef(name) if "/" in name else None
