"""Argo CD's Applications and Flux's HelmReleases. Their charts are not in them alone, and are read apart."""

import zlib
from dataclasses import dataclass

from pydantic_core import to_json

from updater.kube.kinds.kind import Kind, read_metadata
from updater.kube.resources import Object, Resource
from updater.model.workload import ChartRelease, Status, Workload


@dataclass(frozen=True, slots=True)
class ReleaseKind(Kind):
    def read(self, item: Object) -> Workload:
        """It has no generation, since an Application's rises with each write to its status."""
        return Workload(
            **read_metadata(self.name, item),
            paused=(item.get("spec") or {}).get("suspend") is True,
            status=self.status(item),
            release=ChartRelease(),
        )


def _status(item: Object) -> Status:
    """Its revision changes whenever its charts, or how they are doing, may have."""
    status = item.get("status") or {}
    facts = [item.get("spec"), *map(status.get, ("sync", "lastAttemptedRevision", "conditions"))]
    facts += [(status.get("operationState") or {}).get("phase"), (status.get("health") or {}).get("status")]
    return Status(revision=str(zlib.crc32(to_json(facts))))


APPLICATION = ReleaseKind(Resource("argoproj.io/v1alpha1", "applications", "Application"), "app", _status)
HELM_RELEASE = ReleaseKind(
    Resource("helm.toolkit.fluxcd.io/v2", "helmreleases", "HelmRelease"), "hr", _status
)
