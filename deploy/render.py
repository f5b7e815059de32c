"""Prints install.yaml: the chart with its default values, for those who don't use Helm."""

import sys
import tempfile
from pathlib import Path

from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program

CHART = Path(__file__).with_name("chart")

_HEAD = """\
# Rendered from deploy/chart by `make manifests`. Set the image and the config, then apply it.
apiVersion: v1
kind: Namespace
metadata:
  name: updater
  labels:
    pod-security.kubernetes.io/enforce: restricted
"""


def render() -> str:
    with tempfile.TemporaryDirectory() as home:
        command = [
            program("helm"),
            "template",
            "kube-image-updater",
            CHART,
            "--namespace=updater",
            "--include-crds",
        ]
        return _HEAD + run(command, environment(Path(home)))


if __name__ == "__main__":
    sys.stdout.write(render())
