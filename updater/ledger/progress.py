"""The stored form of what a rollout has seen of its pods and its write. Add to this format, but never rename."""

from pydantic import AwareDatetime, Field

from updater.ledger.job_runs import JobRun
from updater.ledger.stored import Stored


class ChartBaseline(Stored):
    """A release's workloads before its chart is updated."""

    revisions: tuple[str, ...] = ()
    """Of their pods. Any other is the new version's."""
    faults: dict[str, str] = Field(default_factory=dict)
    """By workload: how its pods were failing."""
    unhealthy: dict[str, int] = Field(default_factory=dict)
    """The generation of each workload that was failing, or short of pods for any reason."""


class ControllerHistory(Stored):
    """What is needed to read the status of an operator, Argo Rollouts or Flagger, and is no longer in it."""

    checksum: int | None = None
    """Of the status before the update."""
    had_pods: bool = False
    failure_ids: dict[str, str] = Field(default_factory=dict)
    """By workload: the failure that was there before the update."""
    cluster_fault: str = ""
    """What last kept the release's pods from starting, if the release was not to blame."""


class CheckState(Stored):
    """How a check has gone in the current phase."""

    measured_at: AwareDatetime
    has_passed: bool = False
    breaches: int = 0
    """In a row."""
    no_data: str = ""
    """Why the last query gave no value."""
    job: JobRun | None = None
    """Until its result is counted."""
    jobs_started: int = 0


class Progress(Stored):
    """How far the pods have come in the current phase."""

    progress: int | None = None
    """The best score so far. Only a new best moves `deadline`."""
    updated: int = 0
    deadline: AwareDatetime | None = None
    healthy_since: AwareDatetime | None = None
    last_ready: AwareDatetime | None = None
    """When a pod last turned ready, by the cluster's clock."""
    ready_pods: dict[str, int] = Field(default_factory=dict)
    """For each pod that has been ready, by the start of its UID: how often its updated containers had exited."""
    checks: dict[str, CheckState] = Field(default_factory=dict)
    reported_no_data: bool = False
    pause: str = ""
    """Why the workload's own controller waits."""
    pull_errors: dict[str, str] = Field(default_factory=dict)
    """By container: the message of its last `ErrImagePull`. Before 1.32, `ImagePullBackOff` doesn't repeat it."""
    clock: tuple[str, float] | None = None
    """The process that wrote these times, and how far its wall clock was ahead of its monotonic clock."""


class Receipt(Stored):
    """What the audit log has said of the write or, during a rollback, of its revert."""

    destination: str = ""
    """Such as `main of repository deploy`."""
    commit: str = ""
    pull_request: str = ""
    proposed: tuple[str, ...] = ()
    """The images of the last `Proposed` record."""


class SyncState(Stored):
    """How the tool that deploys the write or, during a rollback, its revert is getting on."""

    has_succeeded: bool = False
    is_suspended: bool = False
    """It won't sync by itself at present."""
    problem: str = ""
    """The reason code of the stall that lasts."""
    reported: tuple[str, ...] = ()
    """Each is recorded once, even if it comes and goes."""
    detail: str = ""
    command: str = ""
    """For the person who is needed."""


NO_PROGRESS = Progress()
NOT_SYNCED = SyncState()
