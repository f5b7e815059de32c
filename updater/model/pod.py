"""The fields that we keep of a pod, of its containers, and of a Job."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from updater.model.image import DIGEST, digest_of

CRASH_LOOP = "CrashLoopBackOff"

_STARTING_REASONS = {"", "ContainerCreating", "PodInitializing", "RestartingAllContainers"}
# The kubelet lost the container, such as over a reboot, or stopped it in order to start it again.
_NODE_REASONS = {"Unknown", "ContainerStatusUnknown", "RestartingAllContainers"}
# After this long without a crash, the kubelet resets its back-off.
_CRASH_LOOP_MEMORY = timedelta(minutes=10)


class Termination(NamedTuple):
    reason: str
    exit_code: int
    started: datetime | None = None
    finished: datetime | None = None
    message: str = ""
    """It may be the end of the container's log, which must appear in no record. See `ContainerStatus.own_message`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerStatus:
    name: str
    image: str
    """From the pod's spec."""
    image_id: str = ""
    runs_to_completion: bool = False
    ready: bool = False
    restarts: int = 0
    running: bool = False
    started: datetime | None = None
    waiting: str = ""
    message: str = ""
    """The kubelet's explanation of `waiting`."""
    terminated: Termination | None = None
    last_terminated: Termination | None = None
    resized: datetime | None = None
    """When it was last resized in a way that its `resizePolicy` answers with a restart."""
    falls_back_to_logs: bool = False
    """Its `terminationMessagePolicy` is `FallbackToLogsOnError`."""

    @property
    def own_message(self) -> str:
        """The termination message, unless that may be the end of the log, where secrets are common."""
        end = self.terminated or self.last_terminated
        return end.message if end and not (self.falls_back_to_logs and end.exit_code) else ""

    @property
    def running_digest(self) -> str:
        return digest if DIGEST.fullmatch(digest := digest_of(self.image_id)) else ""

    @property
    def has_run(self) -> bool:
        return bool(self.running or self.ready or self.restarts or self.terminated or self.last_terminated)

    @property
    def crash(self) -> Termination | None:
        """The latest exit, unless it was an init container's success or the node's doing."""
        end = self.terminated or self.last_terminated
        if end is None or end.reason in _NODE_REASONS or (self.runs_to_completion and not end.exit_code):
            return None
        was_resized = (
            self.resized and end.started and end.finished and end.started <= self.resized <= end.finished
        )
        return None if was_resized else end

    @property
    def exits(self) -> int:
        """`restartCount` rises only once the container has started again."""
        return self.restarts + bool(not self.running and (self.terminated or self.last_terminated))

    @property
    def fault(self) -> str:
        """The kubelet's reason why it isn't running now. Empty while it starts."""
        if self.waiting not in _STARTING_REASONS:
            return self.waiting
        crash = self.terminated and self.crash
        return f"{crash.reason} (exit code {crash.exit_code})" if crash else ""

    def is_crash_looping(self, now: datetime) -> bool:
        """Also true between two crashes, when the container runs and may even be ready."""
        finished = self.crash and self.crash.finished
        is_recent = finished is not None and now - finished < _CRASH_LOOP_MEMORY
        return self.waiting == CRASH_LOOP or (self.exits > 1 and is_recent)


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    name: str
    uid: str
    created: datetime
    ready: bool
    since: datetime
    """When `ready` last changed."""
    containers: tuple[ContainerStatus, ...] = ()
    resource_version: str = ""
    revision: str = ""
    workload: str = ""
    """Whose it is, among the pods of a chart."""
    terminating: bool = False
    has_volume: bool = False
    """Whether it mounts a persistent one."""
    unscheduled: str = ""
    """The scheduler's reason for not giving it a node."""
    disruption: str = ""
    """The reason for which it is about to be evicted or preempted."""
    message: str = ""
    """The cluster's explanation of `unscheduled`, of `disruption`, or of why it isn't ready."""

    @property
    def images(self) -> frozenset[str]:
        return frozenset(each.image for each in self.containers)

    @property
    def fault(self) -> str:
        """The kubelet's or the scheduler's reason why it can't run."""
        faults = (f"{each.fault} in container {each.name}" for each in self.containers if each.fault)
        return next(faults, self.unscheduled)

    def image_of(self, container: str) -> str:
        return next((each.image for each in self.containers if each.name == container), "")


class Job(NamedTuple):
    """A CronJob's finished Job."""

    name: str
    finished: datetime
    images: dict[str, str]
    """By container."""
    failure: str
    """Empty if it succeeded."""
    cron_job: str = ""
    """Whose it is, among those of a chart."""


class JobRepositories(NamedTuple):
    """Of the images in a CronJob's template."""

    all: set[str]
    main: set[str]
    """Without those that only a sidecar has."""


class JobStatus(NamedTuple):
    """Of a Job that we have created."""

    pods: Sequence[Pod] = ()
    """The newest first, with those that have ended."""
    ended: Job | None = None
    exceeded_deadline: bool = False
    deadline: datetime | None = None
    restarts_in_place: bool = False
    """Under `restartPolicy: OnFailure`, a Job that fails has its pods deleted."""
    create_failure: str = ""
    """Why its controller can't create a pod."""
