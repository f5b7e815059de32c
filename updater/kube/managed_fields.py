"""Reads `metadata.managedFields`, in which the API server records who last set each field."""

from collections.abc import Iterator, Sequence

from updater.kube.resources import Object

FIELD_MANAGER = "kube-image-updater"

# These write whole manifests without server-side apply. Any other manager is taken for a person.
_DEPLOY_TOOLS = (
    "helm",
    "kubectl-client-side-apply",
    "kubectl-replace",
    "argocd",
    "terraform",
    "pulumi",
    "kapp",
)


def _entries(item: Object) -> Iterator[tuple[int, Object]]:
    entries = enumerate(item["metadata"].get("managedFields") or ())
    return ((index, each) for index, each in entries if not each.get("subresource"))


def deploy_tool(item: Object) -> str:
    """The tool whose next deploy will write its own image over ours. Empty if there is no sign of one."""
    metadata = item["metadata"]
    annotations = metadata.get("annotations") or {}
    labels = metadata.get("labels") or {}
    if "meta.helm.sh/release-name" in annotations or labels.get("app.kubernetes.io/managed-by") == "Helm":
        return "Helm"
    if any(each.get("operation") == "Apply" for _, each in _entries(item)):
        return "a server-side apply"
    return "kubectl apply" if "kubectl.kubernetes.io/last-applied-configuration" in annotations else ""


def conflicting_entries(item: Object) -> list[int]:
    """The positions of our own entries, if they would make someone's server-side apply fail with a conflict."""
    ours = [index for index, each in _entries(item) if _is_our_spec(each)]
    return ours if ours and any(each.get("operation") == "Apply" for _, each in _entries(item)) else []


def removal_patch(positions: Sequence[int]) -> list[Object]:
    """A JSON patch that removes our entries, and fails if they have moved."""
    patch: list[Object] = []
    for path in (f"/metadata/managedFields/{each}" for each in sorted(positions, reverse=True)):
        patch.append({"op": "test", "path": f"{path}/manager", "value": FIELD_MANAGER})
        patch.append({"op": "remove", "path": path})
    return patch


def redeployed_by(item: Object, path: Sequence[str]) -> str:
    """The deploy tool that last set the field. Empty if a person did, or nobody is recorded."""
    for _, entry in _entries(item):
        fields, manager = entry.get("fieldsV1") or None, entry.get("manager", "")
        for step in path:
            # A custom resource's list is usually owned as a whole.
            fields = fields and fields.get(step)
        if fields is None:
            continue
        if entry.get("operation") == "Apply" or manager.lower().startswith(_DEPLOY_TOOLS):
            return str(manager)
    return ""


def _is_our_spec(entry: Object) -> bool:
    return entry.get("manager") == FIELD_MANAGER and "f:spec" in (entry.get("fieldsV1") or {})
