"""Helm charts as values: their versions, and what is known of an Application or a HelmRelease that deploys one.

A chart goes through a decision as an image does. So it has a reference of the same form, such as
`charts.example.com/stable/web:1.2.0`, and its release is a workload with one container for each chart.
"""

import contextlib
import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

import semver

from updater.model.image import HOST, TAG, ImageRef
from updater.model.ranges import Range

_VERSION = re.compile(r"v?(\d{1,18})(?:\.(\d{1,18}))?(?:\.(\d{1,18}))?([-+][-+.0-9A-Za-z]+)?", re.ASCII)
_PRE_RELEASE_IN_RANGE = re.compile(r"(?<=[\dxX*])[-+][-+.0-9A-Za-z]+")
_OTHER_SIGNS = {"~>": "~", "=>": ">=", "=<": "<="}


def parse_chart_version(text: str) -> semver.Version | None:
    """As Helm reads it: `v1.2` is 1.2.0. In a tag, `_` stands for `+`."""
    if found := TAG.fullmatch(as_tag(text)) and _VERSION.fullmatch(as_version(text)):
        numbers = ".".join(str(int(each or 0)) for each in found.groups()[:3])
        with contextlib.suppress(ValueError):
            return semver.Version.parse(numbers + (found[4] or ""))
    return None


def is_exact(text: str) -> bool:
    """In place of a version, Helm takes `1.2` for the range 1.2.x."""
    return bool(parse_chart_version(text) and re.match(r"v?\d+\.\d+\.\d", text))


def is_same_version(one: str, other: str) -> bool:
    """Apart from a `v`, and from what follows a `+`."""
    version = parse_chart_version(one)
    return version is not None and version == parse_chart_version(other)


def as_tag(version: str) -> str:
    return version.replace("+", "_")


def as_version(tag: str) -> str:
    return tag.replace("_", "+")


def chart_name(name_in_release: str) -> str:
    """A release that has one chart twice tells them apart as `redis` and `redis#cache`."""
    return name_in_release.partition("#")[0]


def is_in_range(version: semver.Version, constraint: str) -> bool | None:
    """By its numbers alone. None if the constraint can't be read."""
    text = _PRE_RELEASE_IN_RANGE.sub("", constraint)
    for sign, usual in _OTHER_SIGNS.items():
        text = text.replace(sign, usual)
    with contextlib.suppress(ValueError):
        return Range.parse(text).contains((version.major, version.minor, version.patch))
    return None


class ChartAddress(NamedTuple):
    """A chart in a repository with an index.yaml, or in an OCI registry."""

    repository: str
    """As the release spells it. Argo CD leaves out `oci://`."""
    name: str

    @property
    def url(self) -> str:
        return (self.repository if "://" in self.repository else f"oci://{self.repository}").rstrip("/")

    @property
    def is_oci(self) -> bool:
        return self.url.startswith("oci://")

    @property
    def reference(self) -> str:
        """In the form of an image's repository. Empty if the address can't be used."""
        with contextlib.suppress(ValueError):
            url = urlsplit(self.url)
            # Without a dot or a port, the host would read as an account on Docker Hub.
            port = "" if re.search("[.:]", url.netloc) else ":80" if url.scheme == "http" else ":443"
            parts = (re.sub(r"[^a-z0-9._-]+|[._-]*[._][._-]+", "-", each) for each in self._path(url.path))
            path = "/".join(filter(None, (each.strip("._-") for each in parts)))
            if url.scheme in {"http", "https", "oci"} and HOST.fullmatch(url.netloc) and self.name and path:
                return f"{url.netloc.lower()}{port}/{path}"
        return ""

    def _path(self, folder: str) -> list[str]:
        return f"{folder}/{self.name}".lower().split("/")


class ChartLogin(NamedTuple):
    username: str
    password: str

    def __repr__(self) -> str:
        return "ChartLogin()"


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartSource:
    """One chart of a release, and the place that sets its version."""

    address: ChartAddress
    version: str
    """What the place holds; empty if that is a digest alone. The deployer may not have got that far."""
    digest: str | None = None
    """What the place pins. None if it has no room for a digest."""
    is_tag: bool = False
    """The place holds an OCI tag, and not a version."""
    at: tuple[str | int, ...] = ()
    """Leads to the version, in the holder or in the file."""
    beside: tuple[tuple[str, str], ...] = ()
    """The fields beside the version that name the chart, with their values."""
    holder: tuple[str, str, str] | None = None
    """The kind, namespace and name of the Application, the HelmRelease or the OCIRepository."""
    manager: str = ""
    """What would undo a patch to the holder."""
    file: str = ""
    """Without a holder: a kustomization or a Chart.yaml in Git."""
    branch: tuple[str, str] = ("", "")
    """The URL and the branch that have the file."""
    position: int = 0
    """Among an Application's sources."""
    skip: str = ""
    """Why its version can't be updated."""
    logins: tuple[ChartLogin, ...] = field(default=(), compare=False)
    login_hint: str = ""
    """Why the release's own login couldn't be read."""

    @property
    def values(self) -> dict[str, str]:
        """What the place holds, by field. An OCIRepository with a digest alone gets no tag."""
        version = {str(self.at[-1]): self.version} if self.version else {}
        return version | ({} if self.digest is None else {"digest": self.digest})

    def values_for(self, image: ImageRef) -> dict[str, str]:
        version = image.tag or "" if self.is_tag else as_version(image.tag or "")
        return {key: image.digest or "" if key == "digest" else version for key in self.values}

    def names(self, image: ImageRef) -> bool:
        """Whether the place names this release."""
        if self.digest and image.digest:
            return self.digest == image.digest
        return is_same_version(self.version, image.tag or "")
