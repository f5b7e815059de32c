"""Kubernetes resource types and their API paths."""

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
