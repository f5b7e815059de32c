"""A kind that is declared as data: where its images are, which pods are its own, and what its status means."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic_core import to_json

from updater.kube.kinds.kind import Kind, pod_traits, read_metadata
from updater.kube.managed_fields import conflicting_entries
from updater.kube.resources import Object, Resource, dig
from updater.model.interning import interned
from updater.model.kinds import container_name
from updater.model.labels import LabelSelector, selector_text
from updater.model.workload import Container, CustomTraits, FieldPath, PodTraits, Status, Workload

EXPRESSIONS = ("current", "failed", "paused")

# Most operators take these under the names that a pod has for them.
_POD_FIELDS = ("imagePullSecrets", "serviceAccountName", "nodeSelector", "affinity")


def guess_plural(kind: str) -> str:
    """As Kubernetes' own code generators do. The Helm chart has the same rule."""
    name = kind.lower()
    if name.endswith(("s", "x", "ch", "sh")):
        return f"{name}es"
    return f"{name[:-1]}ies" if name.endswith("y") and name[-2:-1] not in "aeiou" else f"{name}s"


def _unread_status(item: Object) -> Status:
    """Expressions run only in a reconcile. The revision makes each change of the status bring one."""
    return Status(unfinished="its status has not been read", revision=str(status_checksum(item)))


def status_checksum(item: Object) -> int:
    return zlib.crc32(to_json(item.get("status")))


@dataclass(frozen=True, slots=True, kw_only=True)
class CustomKind(Kind):
    image_paths: tuple[tuple[str, FieldPath], ...] = ()
    version_path: FieldPath = ()
    pods: str = ""
    expressions: tuple[str, ...] = ()
    """In the order of `EXPRESSIONS`."""
    is_stateful: bool | None = None
    runs_jobs: bool = False

    @classmethod
    def declared(cls, entry: Mapping[str, Any]) -> Self:
        """From an item of `kinds`. With only `apiVersion` and `kind`, it reads just the metadata."""

        def path(text: str | None) -> FieldPath:
            return tuple(text.split(".")) if text else ()

        kind = entry["kind"]
        return cls(
            Resource(entry["apiVersion"], entry.get("plural") or guess_plural(kind), kind),
            "",
            _unread_status,
            template_path=path(entry.get("podTemplate")),
            image_paths=tuple((name, path(each)) for name, each in (entry.get("images") or {}).items()),
            version_path=path(entry.get("version")),
            pods=entry.get("pods") or "",
            expressions=tuple(entry.get(each) or "false" for each in EXPRESSIONS),
            is_stateful=entry.get("stateful"),
            runs_jobs=bool(entry.get("runsJobs")),
        )

    @classmethod
    def known_as(cls, name: str) -> Self:
        """A kind that can only tell what it is called, for the commands that read no config."""
        kind, _, group = name.partition(".")
        return cls.declared({"apiVersion": group, "kind": kind})

    @property
    def has_images(self) -> bool:
        return bool(self.image_paths or self.template_path)

    def read(self, item: Object) -> Workload:
        """A CRD may allow anything, so what doesn't fit is a problem of this one object."""
        traits = CustomTraits(
            image_paths=self.image_paths,
            version_path=self.version_path,
            is_stateful=self.is_stateful,
            runs_jobs=self.runs_jobs,
            has_own_selector=bool(self.pods),
        )
        workload = Workload(
            **read_metadata(self.name, item),
            generation=item["metadata"].get("generation", 0),
            blocks_apply=bool(conflicting_entries(item)),
            paused=any(dig(item, "spec", each) is True for each in ("paused", "suspend")),
            status=self.status(item),
            custom=interned(traits),
        )
        # A Rollout with `workloadRef` has no images of its own.
        if not self.has_images or (self.template_path and dig(item, "spec", "workloadRef")):
            return workload
        try:
            containers, pod, labels = (
                self._from_template(item) if self.template_path else self._from_fields(item)
            )
            version = _text_at(item, self.version_path) if self.version_path else ""
            selector = self.pods.replace("{name}", workload.name) or selector_text({"matchLabels": labels})
        except (AttributeError, LookupError, TypeError):
            paths = [each for _, each in self.image_paths] or [self.template_path]
            named = " or ".join(".".join(each) for each in (*paths, self.version_path) if each)
            problem = f"{named} doesn't hold what the kind {self.name} is declared to have there"
            names = [name for name, _ in self.image_paths] or ["template"]
            unread = tuple(Container(each, "") for each in names)
            return replace(workload, containers=unread, custom=replace(traits, problem=problem))
        return replace(
            workload,
            containers=containers,
            pod=interned(pod),
            selector=selector if _is_valid(selector) else "",
            custom=interned(replace(traits, version=version)),
        )

    def _from_template(self, item: Object) -> tuple[tuple[Container, ...], PodTraits, Object]:
        template, containers = dig(item, *self.template_path), []
        for group in ("initContainers", "containers"):
            listed = template["spec"].get(group) or []
            for position, each in enumerate(listed):
                name = container_name(_text_at(each, ("name",)), position, len(listed))
                containers.append(Container(name, _text_at(each, ("image",)), group == "initContainers"))
        metadata = template.get("metadata") or {}
        claims = {"volumeClaimTemplates": dig(item, "spec", "volumeClaimTemplates")}
        return (
            tuple(containers),
            _hashable(pod_traits(claims, template["spec"], metadata)),
            metadata.get("labels") or {},
        )

    def _from_fields(self, item: Object) -> tuple[tuple[Container, ...], PodTraits, Object]:
        containers = tuple(Container(name, _text_at(item, path)) for name, path in self.image_paths)
        pod = {each: dig(item, "spec", each) for each in _POD_FIELDS}
        try:
            return containers, _hashable(pod_traits({}, pod | {"containers": []}, {})), {}
        except (AttributeError, LookupError, TypeError):
            # This operator means something else by one of them.
            return containers, PodTraits(), {}

    def image_path(self, workload: Workload, container: str) -> FieldPath:
        if self.image_paths:
            return dict(self.image_paths)[container]
        is_init = next(each.init for each in workload.containers if each.name == container)
        position = [each.name for each in workload.containers if each.init == is_init].index(container)
        return (
            *self.template_path,
            "spec",
            "initContainers" if is_init else "containers",
            str(position),
            "image",
        )

    def image_owner_path(self, workload: Workload, container: str) -> list[str]:
        if path := dict(self.image_paths).get(container):
            return [f"f:{each}" for each in path]
        return Kind.image_owner_path(self, workload, container)

    def json_patch(self, workload: Workload, images: Mapping[str, str], version: str) -> list[Object]:
        """Custom resources take no strategic merge patch. An empty `version` removes that field."""
        patch: list[Object] = []
        for name, image in images.items():
            path = _pointer(self.image_path(workload, name))
            patch.append({"op": "test", "path": path, "value": workload.image_of(name)})
            patch.append({"op": "replace", "path": path, "value": image})
        if self.version_path and workload.custom and version != workload.custom.version:
            change = {"op": "add", "value": version} if version else {"op": "remove"}
            patch.append({"path": _pointer(self.version_path)} | change)
        return patch


def _text_at(item: Object, path: FieldPath) -> str:
    if not isinstance(found := dig(item, *path) or "", str):
        raise TypeError
    return interned(found)


def _hashable(pod: PodTraits) -> PodTraits:
    """Raises TypeError if a list or a map stands where a name belongs."""
    hash(pod)
    if not all(isinstance(each, str) for each in (pod.service_account, *pod.pull_secrets, *pod.claims)):
        raise TypeError
    return pod


def _is_valid(selector: str) -> bool:
    try:
        return bool(LabelSelector.parse(selector))
    except ValueError:
        return False


def _pointer(path: FieldPath) -> str:
    return "".join(f"/{each.replace('~', '~0').replace('/', '~1')}" for each in path)
