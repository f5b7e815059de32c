"""The digest by which Helm tells that a Chart.lock belongs to its Chart.yaml."""

import hashlib
import json
from typing import Any

from updater.manifests.nodes import Node

# The digest is of Go's JSON: with fields in the order of Helm's struct, and with these characters escaped.
_FIELDS = ("name", "version", "repository", "condition", "tags", "enabled", "import-values", "alias")
_NEVER_OMITTED = ("name", "repository")
_ESCAPED = {ord(each): f"\\u{ord(each):04x}" for each in "<>&\u2028\u2029"}


def lock_digest(chart: Node, lock: Node) -> str:
    both = [[_dependency(each) for each in file.get("dependencies").items] for file in (chart, lock)]
    text = json.dumps(both, separators=(",", ":"), ensure_ascii=False).translate(_ESCAPED)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def _dependency(entry: Node) -> dict[str, Any]:
    values: dict[str, Any] = {key: entry.get(key).text for key in _FIELDS}
    values["tags"] = [each.text for each in entry.get("tags").items]
    values["enabled"] = entry.get("enabled").to_json()
    values["import-values"] = json.loads(json.dumps(entry.get("import-values").to_json(), sort_keys=True))
    return {key: each for key, each in values.items() if each or key in _NEVER_OMITTED}
