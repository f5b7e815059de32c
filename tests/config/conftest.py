import shutil
from pathlib import Path

import pytest

from updater.config.load import load_config

POLICY = {
    "name": "shop",
    "select": "{namespaces: [shop]}",
    "source": "{registry: {}}",
    "maintenance": "{triggers: [always: {}]}",
    "verify": "[unsigned: {}]",
}


@pytest.fixture
def load(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "config/example.pub", tmp_path / "cosign.pub")

    def load(content):
        (tmp_path / "c.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(tmp_path / "c.yaml")

    return load


@pytest.fixture
def around():
    """A config whose only policy has `line` as line 3. A trigger or a freeze is put in its place."""

    def around(line):
        key = line.partition(":")[0]
        if key in {"window", "schedule", "unhealthy", "critical"}:
            line = f"triggers: [{{{line}}}]"
        if key == "freezes":
            line = f"triggers: always, {line}"
        if line.startswith("triggers"):
            line = f"maintenance: {{{line}}}"
        rest = [f"{key}: {value}" for key, value in POLICY.items() if not line.startswith(f"{key}:")]
        return "version: 1\npolicies:\n  - " + "\n    ".join([line, *rest]) + "\n"

    return around
