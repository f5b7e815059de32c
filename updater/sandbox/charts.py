"""Packages charts with the real Helm, and pushes them to the sandbox's registry."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from updater.model.chart import as_tag
from updater.model.image import ImageRef
from updater.registry.manifest import hash_of
from updater.sandbox.processes import environment, run
from updater.sandbox.programs import program
from updater.sandbox.registry import MANIFEST_TYPE, LocalRegistry, Signer


def package_chart(name: str, version: str, files: Mapping[str, str], **metadata: object) -> bytes:
    """`metadata` goes into its Chart.yaml."""
    chart = json.dumps({"apiVersion": "v2", "name": name, "version": version} | metadata)
    with tempfile.TemporaryDirectory(prefix="updater-chart-") as directory:
        for path, text in {"Chart.yaml": chart, **files}.items():
            (file := Path(directory, name, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        command: list[str | Path] = [
            program("helm"),
            "package",
            Path(directory, name),
            f"--destination={directory}",
        ]
        run(command, environment(Path(directory)))
        return Path(directory, f"{name}-{version}.tgz").read_bytes()


def push_chart(
    registry: LocalRegistry, path: str, version: str, archive: bytes, signer: Signer | None
) -> ImageRef:
    """`path` ends in the chart's name. It gets its tag last, or the updater could see it before its signature."""
    staging, _, name = f"staging/{path}".rpartition("/")
    with tempfile.TemporaryDirectory(prefix="updater-chart-") as directory:
        (file := Path(directory, "chart.tgz")).write_bytes(archive)
        command: list[str | Path] = [
            program("helm"),
            "push",
            "--plain-http",
            file,
            f"oci://{registry.host}/{staging}",
        ]
        run(command, environment(Path(directory)))
    manifest = registry.request("GET", f"{staging}/{name}/manifests/{as_tag(version)}")
    chart = ImageRef(f"{registry.host}/{path}", as_tag(version), hash_of(manifest))
    registry.request("PUT", f"{path}/manifests/{chart.digest}", manifest, MANIFEST_TYPE)
    if signer:
        signer.sign(chart)
    registry.request("PUT", f"{path}/manifests/{chart.tag}", manifest, MANIFEST_TYPE)
    return chart
