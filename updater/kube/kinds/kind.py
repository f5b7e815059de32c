"""What the kinds have in common: a pod template to read and to patch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from updater.kube.managed_fields import conflicting_entries, deploy_tool
from updater.kube.pods import controller_of, instant
from updater.kube.resources import Object, Resource
from updater.model.interning import interned
from updater.model.kinds import kind_name
from updater.model.labels import selector_text
from updater.model.platform import Placement
from updater.model.workload import (
    PREFIX,
    TELEPORT_SKIP_ANNOTATION,
    Container,
    PodTraits,
    Status,
    Strategy,
    Workload,
)

_GITOPS_KEYS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "objectset.rio.cattle.io/hash": "Rancher Fleet",
    "objectset.rio.cattle.io/id": "Rancher Fleet",
}
_KEPT_ANNOTATIONS = (
    PREFIX,
    TELEPORT_SKIP_ANNOTATION,
    "argocd.argoproj.io/tracking-id",
    "meta.helm.sh/release-name",
)
_NO_ANNOTATIONS: Mapping[str, str] = {}


@dataclass(frozen=True, slots=True)
class Kind:
    resource: Resource
    short_name: str
    status: Callable[[Object], Status]
    strategy: Callable[[Object], Strategy] = lambda spec: Strategy(
        min_ready_seconds=spec.get("minReadySeconds", 0)
    )
    template_path: tuple[str, ...] = ("spec", "template")
    canary: Literal["deployment", "partition"] | None = None

    @property
    def name(self) -> str:
        return kind_name(self.resource.api_version, self.resource.kind)

    def is_called(self, word: str) -> bool:
        """By any name that kubectl accepts."""
        names = {self.resource.kind.lower(), self.resource.plural, self.short_name} - {""}
        return word.lower().removesuffix(f".{self.resource.api_version.partition('/')[0]}") in names

    def image_owner_path(self, workload: Workload, container: str) -> list[str]:
        """As `managedFields` spells it."""
        is_init = any(each.init and each.name == container for each in workload.containers)
        steps = (*self.template_path, "spec", "initContainers" if is_init else "containers")
        return [*(f"f:{each}" for each in steps), f'k:{{"name":"{container}"}}', "f:image"]

    def template(self, item: Object) -> Object:
        for step in self.template_path:
            item = item[step]
        return item

    def read(self, item: Object) -> Workload:
        spec, pod = item["spec"], self.template(item)["spec"]
        return Workload(
            **read_metadata(self.name, item),
            containers=tuple(
                Container(each["name"], interned(each.get("image", "")), init=group == "initContainers")
                for group in ("initContainers", "containers")
                for each in pod.get(group) or ()
            ),
            generation=item["metadata"].get("generation", 0),
            selector=selector_text(spec.get("selector") or {}),
            blocks_apply=bool(conflicting_entries(item)),
            paused=bool(spec.get("paused") or spec.get("suspend")),
            pod=interned(pod_traits(spec, pod, self.template(item).get("metadata") or {})),
            strategy=interned(self.strategy(spec)),
            status=interned(self.status(item)),
        )

    def image_patch(self, workload: Workload, images: Mapping[str, str]) -> Object:
        """A strategic merge patch that names the images and nothing else."""
        pod: Object = {}
        for each in workload.containers:
            if each.name in images:
                group = pod.setdefault("initContainers" if each.init else "containers", [])
                group.append({"name": each.name, "image": images[each.name]})
        patch: Object = {"spec": pod}
        for step in reversed(self.template_path):
            patch = {step: patch}
        return patch


def read_metadata(kind: str, item: Object) -> dict[str, Any]:
    """The fields of a `Workload` that every kind has."""
    metadata = item["metadata"]
    annotations = metadata.get("annotations") or {}
    kept = {key: value for key, value in annotations.items() if key.startswith(_KEPT_ANNOTATIONS)}
    return {
        "kind": interned(kind),
        "namespace": interned(metadata["namespace"]),
        "name": interned(metadata["name"]),
        "uid": metadata.get("uid", ""),
        "labels": {interned(key): interned(value) for key, value in (metadata.get("labels") or {}).items()},
        "annotations": kept or _NO_ANNOTATIONS,
        "resource_version": metadata.get("resourceVersion", ""),
        "manager": manager_of(item),
        "deploy_tool": deploy_tool(item),
        "deleting": "deletionTimestamp" in metadata,
    }


def is_observed(item: Object) -> bool:
    observed = (item.get("status") or {}).get("observedGeneration", 0)
    return bool(observed >= item["metadata"].get("generation", 1))


def podless_since(item: Object, wanted: int, existing: int) -> datetime | None:
    """For a workload without pods, the time of its last write. It has had none at least since then."""
    if not wanted or existing:
        return None
    metadata = item["metadata"]
    writes = [each.get("time") for each in metadata.get("managedFields") or ()]
    return max(filter(None, map(instant, writes)), default=None)


def manager_of(item: Object) -> str:
    """What would undo a patch."""
    if owner := controller_of(item):
        return f"{owner.get('kind')} {owner.get('name')}"
    marks = (item["metadata"].get("labels") or {}, item["metadata"].get("annotations") or {})
    return next((tool for mark, tool in _GITOPS_KEYS.items() if mark in marks[0] or mark in marks[1]), "")


def pod_traits(spec: Object, pod: Object, metadata: Object) -> PodTraits:
    volumes = [each.get("persistentVolumeClaim") for each in pod.get("volumes") or ()]
    claims = [each["claimName"] for each in volumes if each]
    claims += [each.get("metadata", {}).get("name", "") for each in spec.get("volumeClaimTemplates") or ()]
    containers = (pod.get("initContainers") or []) + pod["containers"]
    ports = [port for each in containers for port in each.get("ports") or ()]
    exclusive = ""
    if (spec.get("strategy") or {}).get("type") == "Recreate":
        exclusive = "its strategy is Recreate"
    elif pod.get("hostNetwork") or any(port.get("hostPort") for port in ports):
        exclusive = "it uses a host port"
    return PodTraits(
        service_account=pod.get("serviceAccountName") or "default",
        pull_secrets=tuple(each["name"] for each in pod.get("imagePullSecrets") or () if each.get("name")),
        placement=Placement.of(pod),
        claims=tuple(claims),
        exclusive=exclusive,
        settings=tuple(
            (key, str(value))
            for group in ("annotations", "labels")
            for key, value in (metadata.get(group) or {}).items()
            if key.startswith(PREFIX)
        ),
        sidecars=tuple(
            each["name"] for each in pod.get("initContainers") or () if each.get("restartPolicy") == "Always"
        ),
    )
