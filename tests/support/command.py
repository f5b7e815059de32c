"""Runs `updater` as a user does, into a pipe or on a terminal."""

import contextlib
import os
import pty
import re
import subprocess
import sys

COMMAND = [sys.executable, "-m", "updater"]


def updater(*arguments, status=0, stdin=""):
    run = subprocess.run([*COMMAND, *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert run.returncode == status, run.stdout + run.stderr
    assert "Traceback" not in run.stderr
    return run


def on_a_terminal(columns, *arguments):
    """The lines of its output, without their colours."""
    ours, theirs = pty.openpty()
    env = os.environ | {"COLUMNS": str(columns), "TERM": "xterm"}
    output = b""
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=subprocess.DEVNULL, env=env) as run:
        os.close(theirs)
        # Linux ends a terminal's output with an error.
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 4096):
                output += chunk
    os.close(ours)
    assert run.returncode == 0
    return re.sub(r"\x1b\[[\d;]*m", "", output.decode()).splitlines()
