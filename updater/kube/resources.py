"""Kubernetes resource types, their API paths, and the fields of their objects."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

Object = dict[str, Any]

_quote = lru_cache(maxsize=1024)(partial(quote, safe=""))


@dataclass(frozen=True, slots=True)
class Resource:
    api_version: str
    plural: str
    kind: str
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
        """The URL path of an object or a collection. Without a `namespace` it covers all namespaces."""
        parts = ["namespaces", namespace] if namespace and self.namespaced else []
        parts += filter(None, [self.plural, name, subresource])
        root = "apis" if "/" in self.api_version else "api"
        return f"/{root}/{self.api_version}/" + "/".join(map(_quote, parts))


CONFIG_MAPS = Resource("v1", "configmaps", "ConfigMap")
EVENTS = Resource("v1", "events", "Event")
JOBS = Resource("batch/v1", "jobs", "Job")
LEASES = Resource("coordination.k8s.io/v1", "leases", "Lease")
NODES = Resource("v1", "nodes", "Node", namespaced=False)
PODS = Resource("v1", "pods", "Pod")
SECRETS = Resource("v1", "secrets", "Secret")
SERVICE_ACCOUNTS = Resource("v1", "serviceaccounts", "ServiceAccount")
SERVICES = Resource("v1", "services", "Service")
VOLUME_CLAIMS = Resource("v1", "persistentvolumeclaims", "PersistentVolumeClaim")
UPDATE_POLICIES = Resource("kube-image-updater.io/v1alpha1", "updatepolicies", "UpdatePolicy")


def dig(item: Any, *keys: str) -> Any:
    """A nested field of an object of any shape, or None. A number is a position in a list."""
    for key in keys:
        if isinstance(item, dict):
            item = item.get(key)
        elif isinstance(item, list) and key.isdecimal() and int(key) < len(item):
            item = item[int(key)]
        else:
            return None
    return item


def listed_at(item: Any, *keys: str) -> list[Any]:
    """A nested list. A manifest in Git has met no schema, so it may have anything there."""
    return found if isinstance(found := dig(item, *keys), list) else []
