"""Reads a chart's archive within limits, and writes none of it to disk. It blocks."""

import gzip
import io
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator
from typing import Any

from updater.registry.errors import UnreadableError

MAX_UNPACKED_MIB = 32
_MAX_FILES = 20_000
_MAX_DEPTH = 5
_REFERENCES = frozenset({"$ref", "$dynamicRef", "$recursiveRef"})
# Helm has these built in.
_DRAFTS = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/(2019-09|2020-12)/)?schema#?")


def read_archive(content: bytes, name: str) -> dict[str, bytes]:
    """Its files but for templates and CRDs, with each subchart's unpacked under `charts/`. Raises UnreadableError."""
    try:
        files = dict(_Reader().files(content, 0))
    except _LimitError as error:
        raise UnreadableError(f"the archive of {name} is past the limit of {error}") from None
    except (tarfile.TarError, OSError, EOFError, ValueError, RecursionError, zlib.error):
        raise UnreadableError(f"the archive of {name} is damaged, or is no gzipped tar file") from None
    if "Chart.yaml" not in files:
        raise UnreadableError(f"the archive of {name} has no Chart.yaml")
    return files


class _LimitError(Exception):
    pass


class _Reader:
    def __init__(self) -> None:
        self._bytes_left, self._files_left = MAX_UNPACKED_MIB << 20, _MAX_FILES

    def files(self, content: bytes, depth: int) -> Iterator[tuple[str, bytes]]:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(content)).read(self._bytes_left + 1)
        self._bytes_left -= len(unpacked)
        if self._bytes_left < 0:
            raise _LimitError(f"{MAX_UNPACKED_MIB} MiB unpacked")
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as archive:
            for member in archive:
                self._files_left -= 1
                if self._files_left < 0 or depth > _MAX_DEPTH:
                    raise _LimitError(f"{_MAX_FILES:,} files, or {_MAX_DEPTH} archives within each other")
                if member.issparse():
                    raise tarfile.TarError
                path = posixpath.normpath(member.name.replace("\\", "/").partition("/")[2])
                is_bulky = re.match(r"(charts/[^/]+/)*(templates|crds)/", path)
                if is_bulky or not member.isfile() or (file := archive.extractfile(member)) is None:
                    continue
                if re.fullmatch(r"(charts/[^/]+/)*charts/[^/]+\.tgz", path):
                    inner = self.files(file.read(), depth + 1)
                    yield from ((f"{path}/{name}", each) for name, each in inner)
                else:
                    yield path, file.read()


def is_self_contained(schema: bytes) -> bool:
    """Helm would fetch whatever URL or file a schema refers to."""
    try:
        return not any(_outside_references(json.loads(schema)))
    except (ValueError, RecursionError):
        return False


def _outside_references(value: Any) -> Iterator[bool]:
    for key, each in value.items() if isinstance(value, dict) else ():
        if isinstance(each, str):
            yield (
                not each.startswith("#")
                if key in _REFERENCES
                else key == "$schema" and not _DRAFTS.fullmatch(each)
            )
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _outside_references(each)
