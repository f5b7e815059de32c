"""Runs `helm` or `kustomize` within limits of time, memory and output, and with nothing of our environment."""

import asyncio
import base64
import contextlib
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from updater.git.process import run
from updater.manifests.remote import without_credentials
from updater.manifests.render.spec import LimitError, RefusedError, RenderError

PROGRAMS = ("helm", "kustomize")
SECONDS = 60
MEMORY_MIB = 384
OUTPUT_MIB = 16

_MAX_ERROR_BYTES = 1 << 14
_MIN_SECRET_LENGTH = 4
# The shell counts a file's size in blocks of 512 bytes.
_LIMITED = (
    'ulimit -d "$1" && ulimit -f "$2" && ulimit -c 0 && cd "$3" && shift 3 && exec "$@" >output 2>errors'
)


class ProgramError(RenderError):
    """The program ran, and refused its input. `words` are its own, and may hold secrets."""

    def __init__(self, program: str, words: str) -> None:
        super().__init__(f"{program} failed")
        self.program, self.words = program, words


async def run_program(command: list[str], folder: Path) -> str:
    """With no PATH and an empty home, it finds no plugin, no `git`, no kubeconfig and no login."""
    name = command[0]
    if (path := shutil.which(name)) is None:
        raise RenderError(f"{name} is not installed")
    home = str(folder / "home")
    variables = {"PATH": home, "HOME": home, "TMPDIR": str(folder), "KUBECONFIG": f"{home}/none"}
    variables |= {"GOMAXPROCS": "1", "GOGC": "400", "GOMEMLIMIT": f"{MEMORY_MIB // 2}MiB"}
    limits = [str(MEMORY_MIB << 10), str(OUTPUT_MIB << 11), str(folder)]
    # At a low priority, so that the daemon's verdicts get the processor first.
    nice = [each] if (each := shutil.which("nice")) else []
    try:
        shell = ["/bin/sh", "-c", _LIMITED, "sh", *limits, *nice, path, *command[1:]]
        finished = await run(shell, variables, b"", SECONDS)
        return await asyncio.to_thread(_output, name, folder, finished.code)
    except TimeoutError:
        raise RenderError(f"{name} took more than {SECONDS} seconds") from None
    except (OSError, ValueError) as error:
        raise RenderError(
            f"{name} can't be run: {getattr(error, 'strerror', None) or 'an argument is invalid'}"
        ) from None


def _output(name: str, folder: Path, code: int) -> str:
    if (folder / "output").stat().st_size >= OUTPUT_MIB << 20:
        raise LimitError(f"{name} wrote more than {OUTPUT_MIB} MiB")
    if code == 0:
        return (folder / "output").read_text(errors="replace")
    with (folder / "errors").open(errors="replace") as errors:
        words = errors.read(_MAX_ERROR_BYTES)
    if re.search("out of memory|cannot allocate memory", words):
        raise LimitError(f"{name} needed more than {MEMORY_MIB} MiB")
    raise ProgramError(name, words.replace(f"{folder}/", ""))


def without_secrets(error: ProgramError, secrets: Iterable[str]) -> RefusedError:
    """Both programs quote values, and at times a whole object."""
    words = error.words[max(error.words.find("Error: "), 0) :].removeprefix("Error: ")
    spellings = set()
    for each in secrets:
        spellings |= {each, *each.split(), base64.b64encode(each.encode(errors="replace")).decode()}
        with contextlib.suppress(ValueError):
            spellings.add(base64.b64decode(each, validate=True).decode())
    for each in sorted(spellings, key=len, reverse=True):
        if len(each) >= _MIN_SECRET_LENGTH:
            words = words.replace(each, "…")
    if error.program == "helm":
        # Its first line often says only where.
        words = " ".join(words.partition("Use --debug")[0].replace("interface {}", "a missing value").split())
    first_line = re.sub(r"`[^`]*`", "…", re.split(r"[{\n]|map\[", words)[0])
    # Kustomize first names each folder on the way to the cause.
    cause = re.split(r"(?:accumulating \w+ from|recursed \w+ (?:of|from) path) '[^']*': ", first_line)[-1]
    cause = re.sub(r"(\b\d+/)?\bcheckout/", "", cause)
    return RefusedError(f"{error}: {without_credentials(cause, 400)}")
