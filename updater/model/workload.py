"""The fields that we keep of a workload. Whole objects would cost several times the memory."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from updater.model.chart import ChartSource
from updater.model.kinds import kind_fields
from updater.model.platform import Placement

PREFIX = "image-updater/"
TELEPORT_SKIP_ANNOTATION = "teleport.dev/skipreconcile"
CANARY_LABEL = PREFIX + "canary"
CANARY_OF = PREFIX + "canary-of"
INSTANCE = PREFIX + "instance"

FieldPath = tuple[str, ...]


class Key(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def fields(self) -> dict[str, str]:
        """As in a record."""
        return kind_fields(self.kind) | {"namespace": self.namespace, "name": self.name}


class Container(NamedTuple):
    name: str
    image: str
    init: bool = False


_WORKLOAD = re.compile(
    r"\b(?:Deployment|StatefulSet|DaemonSet|CronJob|HelmRelease|[A-Z][A-Za-z0-9]{0,62}(?:\.[-a-z0-9]+){2,20})"
    r" ([-a-z0-9]+)/[-.a-z0-9]*[a-z0-9]?"
)


def without_other_namespaces(text: str, namespace: str) -> str:
    """For what a team may read. A reason may quote any message, so it goes by the text, whoever wrote that."""
    return _WORKLOAD.sub(
        lambda found: found[0] if found[1] == namespace else "a workload of another namespace", text
    )


class PullIdentity(NamedTuple):
    """What decides which credentials a pod pulls its images with."""

    namespace: str
    service_account: str
    pull_secrets: tuple[str, ...]


class Run(NamedTuple):
    """A CronJob's latest Job, once it has finished."""

    started: datetime
    succeeded: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class ControllerStatus:
    """What a controller that is not Kubernetes' own says: an operator, Argo Rollouts or Flagger."""

    unfinished: str = ""
    failure: str = ""
    failure_id: str = ""
    """Tells one failure from the next."""
    pause: str = ""
    """Why it waits, or runs an analysis, for however long."""
    checksum: int | None = None
    """Of a status that names no generation. Without pods on the release, it must at least change after an update."""
    covers_pods: bool = False
    """It names a generation and has a pod template, so it is believed if old pods remain or there are none."""
    wants_no_pods: bool = False
    """It is scaled to zero, or runs only Jobs."""
    has_volume: bool = False
    not_visible: str = ""
    """Why it can't be read."""
    pod_owners: tuple["Workload", ...] = ()
    """Those whose pods count for a Deployment that a Rollout or a Canary runs."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """A workload's status, in the same terms for every kind."""

    observed: bool = True
    """The controller has seen the latest spec. Until then the other fields describe an older one."""
    wanted: int = 0
    existing: int = 0
    ready: int = 0
    updated: int = 0
    unfinished: str = ""
    """What `kubectl rollout status` would be waiting for; empty when it would return."""
    gave_up: datetime | None = None
    """When a Deployment exceeded its progress deadline."""
    revision: str = ""
    podless_since: datetime | None = None
    last_run: Run | None = None
    active_jobs: tuple[str, ...] = ()
    replica_failure: str = ""
    """Why a Deployment's controller can't create a pod, such as a quota."""
    controller: ControllerStatus | None = None
    """With it, the counts are of the pods that were found."""

    @property
    def can_be_judged(self) -> bool:
        """Another controller may judge a release whose pods are gone again, or can't be found."""
        return bool(self.wanted or (self.controller and not self.controller.wants_no_pods))

    @property
    def short_of_pods(self) -> bool:
        return self.ready < max(self.wanted, self.existing)


@dataclass(frozen=True, slots=True, kw_only=True)
class Strategy:
    """How a controller replaces its pods."""

    on_delete: bool = False
    ordered: bool = False
    partition: int | None = None
    first_ordinal: int = 0
    min_ready_seconds: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class PodTraits:
    """What a pod template says about pulling, scheduling and storage."""

    service_account: str = "default"
    pull_secrets: tuple[str, ...] = ()
    placement: Placement = Placement()  # noqa: RUF009 - frozen
    claims: tuple[str, ...] = ()
    exclusive: str = ""
    """Why a second copy of the pod can't run beside the first, if it can't."""
    settings: tuple[tuple[str, str], ...] = ()
    """Its annotations and labels that start with our prefix."""
    sidecars: tuple[str, ...] = ()
    """The init containers with `restartPolicy: Always`, which keep running."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CustomTraits:
    """What the declaration of a custom kind says about one of its objects."""

    image_paths: tuple[tuple[str, FieldPath], ...] = ()
    """By container. Empty if it has a pod template."""
    version_path: FieldPath = ()
    version: str = ""
    is_stateful: bool | None = None
    """None if that depends on its pods' volumes."""
    runs_jobs: bool = False
    has_own_selector: bool = False
    """Otherwise its pods are found by their template's labels, which a neighbour's may have too."""
    problem: str = ""
    """Why the object doesn't fit the declaration."""

    def image_path(self, container: str) -> FieldPath:
        """Empty for a container of a pod template."""
        return dict(self.image_paths).get(container, ())


@dataclass(frozen=True, slots=True)
class ChartRelease:
    """What an Application or a HelmRelease deploys."""

    charts: Mapping[str, ChartSource] = field(default_factory=dict)
    """By the name that stands in place of a container's."""
    workloads: tuple["Workload", ...] = ()
    unfinished: str = ""
    """What its deployer is still doing."""
    not_visible: str = ""
    """Why its workloads can't be read."""

    @property
    def status(self) -> Status:
        """Of its workloads together."""
        statuses = [each.status for each in self.workloads]
        waits = (
            f"{each.key}: {each.status.unfinished or 'its controller has yet to see the change'}"
            for each in self.workloads
            # A workload that is paused, or whose pods wait to be deleted, would never finish.
            if not each.status.observed or (each.status.unfinished and not each.waits_for_a_person)
        )
        return Status(
            wanted=sum(each.wanted for each in statuses),
            existing=sum(each.existing for each in statuses),
            ready=sum(each.ready for each in statuses),
            updated=sum(each.updated for each in statuses),
            unfinished=self.not_visible or next(waits, self.unfinished),
            gave_up=max((each.gave_up for each in statuses if each.gave_up and each.observed), default=None),
            replica_failure=max((each.replica_failure for each in statuses), default=""),
            controller=self._controller_status,
        )

    @property
    def _controller_status(self) -> ControllerStatus | None:
        said = {each.key: each.status.controller for each in self.workloads if each.status.controller}
        if not said:
            return None
        return ControllerStatus(
            failure=max(each.failure for each in said.values()),
            pause=max(each.pause for each in said.values()),
            wants_no_pods=all(each.wants_no_pods for each in said.values()),
            not_visible=max(
                one.not_visible and f"it deploys {key}; {one.not_visible}" for key, one in said.items()
            ),
        )


@dataclass(frozen=True, slots=True)
class Workload:
    """An object that runs pods, such as a Deployment. With `release`, an Application or a HelmRelease.

    `kind`, `namespace`, `name`, `uid` and `labels` are public; the other fields may change.
    """

    kind: str
    namespace: str
    name: str
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    containers: tuple[Container, ...] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)
    resource_version: str = field(default="", compare=False)
    generation: int = 0
    selector: str = ""
    manager: str = ""
    deploy_tool: str = field(default="", compare=False)
    """The tool that will overwrite our patch at its next deploy, such as Helm."""
    blocks_apply: bool = field(default=False, compare=False)
    """We own fields that someone's server-side apply sets, so that apply would fail."""
    paused: bool = False
    deleting: bool = False
    pod: PodTraits = PodTraits()
    strategy: Strategy = Strategy()
    status: Status = Status()
    release: ChartRelease | None = None
    custom: CustomTraits | None = None
    key: Key = field(init=False, compare=False, repr=False)
    """Made once, so that the queues and indexes share it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", Key(self.kind, self.namespace, self.name))

    @property
    def pull_identity(self) -> PullIdentity:
        return PullIdentity(self.namespace, self.pod.service_account, self.pod.pull_secrets)

    @property
    def waits_for_a_person(self) -> bool:
        return bool(self.status.unfinished) and (self.paused or self.strategy.on_delete)

    @property
    def runs_jobs(self) -> bool:
        return self.custom.runs_jobs if self.custom else self.kind == "CronJob"

    @property
    def has_unlisted_jobs(self) -> bool:
        """Unlike a CronJob's status, a custom kind's doesn't say whether it has Jobs."""
        return bool(self.custom and self.custom.runs_jobs)

    @property
    def is_flagger_primary(self) -> bool:
        """Whether it is the copy to which Flagger promotes a release."""
        return self.manager.startswith("Canary ") and self.name.endswith("-primary")

    @property
    def pods_namespace(self) -> str:
        """For a chart, the one that has most of its workloads."""
        namespaces = sorted(each.namespace for each in self.pod_owners)
        return max(namespaces, key=namespaces.count, default=self.namespace)

    @property
    def pod_owners(self) -> tuple["Workload", ...]:
        """Itself, or the workloads of its charts."""
        return self.release.workloads if self.release else (self,)

    def chart(self, name: str) -> ChartSource | None:
        return self.release.charts.get(name) if self.release else None

    def with_images(self, images: Mapping[str, str]) -> "Workload":
        containers = (each._replace(image=images.get(each.name, each.image)) for each in self.containers)
        return replace(self, containers=tuple(containers))

    def image_of(self, container: str) -> str:
        return next((each.image for each in self.containers if each.name == container), "")

    def runs_to_completion(self, container: str) -> bool:
        """Whether it is an init container that is not a sidecar."""
        is_init = any(each.init and each.name == container for each in self.containers)
        return is_init and container not in self.pod.sidecars
