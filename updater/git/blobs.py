"""Reads the files of stored commits, all through one long-running `git cat-file`."""

import contextlib
import os
import threading
from collections.abc import Mapping
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, cast

from updater.git.errors import FileTooLargeError
from updater.git.program import Git
from updater.model.text import excerpt
from updater.net.http import MIB

MAX_FILE_BYTES = 8 * MIB
REGULAR_MODES = ("100644", "100755")
_LINK_MODE = "120000"


class BlobReader:
    """Safe to use from several threads. The process exits when its input closes, so it can't outlive us."""

    def __init__(self, git: Git) -> None:
        self.git = git
        self._lock = threading.Lock()
        self._process: Popen[bytes] | None = None

    def read(self, blob: str) -> bytes:
        with self._lock:
            # A second try, in case the process was killed since the last read.
            for _ in range(2):
                with contextlib.suppress(OSError, ValueError):
                    return self._request(blob)
                self._stop()
        raise self.git.error("a file is no longer in the local copy")

    def stop(self) -> None:
        """Ends the process. The next read starts another."""
        with self._lock:
            self._stop()

    def _request(self, blob: str) -> bytes:
        if self._process is None:
            with self.git.offline() as environment:
                command = [self.git.path(), "cat-file", "--batch"]
                self._process = Popen(  # noqa: S603 - fixed arguments
                    command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment.variables, cwd="/"
                )
        requests, answers = cast("IO[bytes]", self._process.stdin), cast("IO[bytes]", self._process.stdout)
        os.write(requests.fileno(), f"{blob}\n".encode())
        _blob, _kind, size = answers.readline().split()
        content = answers.read(int(size))
        if answers.read(1) != b"\n":
            raise ValueError("the answer was cut short")
        return content

    def _stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


class StoredTree:
    """A `Tree`, from the output of `git ls-tree -r -t -l -z`."""

    def __init__(self, listing: bytes, reader: BlobReader) -> None:
        self._reader = reader
        self._too_large: set[str] = set()
        self.modes: dict[str, str] = {}
        """The mode of every entry, including folders, symbolic links and submodules."""
        files: dict[str, str] = {}
        links: dict[str, str] = {}
        for entry in listing.decode(errors="surrogateescape").split("\0")[:-1]:
            details, _, path = entry.partition("\t")
            mode, _kind, blob, size = details.split()
            self.modes[path] = mode
            if mode in REGULAR_MODES or mode == _LINK_MODE:
                (links if mode == _LINK_MODE else files)[path] = blob
                if not size.isdigit() or int(size) > MAX_FILE_BYTES:
                    self._too_large.add(path)
        self.files: Mapping[str, str] = files
        self.links: Mapping[str, str] = links

    def read(self, path: str) -> bytes:
        if (blob := self.files.get(path) or self.links.get(path)) is None:
            raise self._reader.git.error(f"there is no file {excerpt(path)}")
        if path in self._too_large:
            cause = f"{excerpt(path)} is larger than {MAX_FILE_BYTES // MIB} MiB"
            raise FileTooLargeError.about(self._reader.git.settings.name, cause)
        return self._reader.read(blob)
