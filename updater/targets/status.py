"""What a target says of a write. The state machine knows nothing else of it."""

from typing import Literal, NamedTuple

from updater.model.workload import Workload


class WriteStatus(NamedTuple):
    """Of the update or, during a rollback, of its revert."""

    state: Literal["unknown", "absent", "proposed", "mergeable", "queued", "rejected", "written", "lost"]
    """`queued` is accepted, and is written later. `rejected` is a person's no.

    With `lost`, the target can no longer tell what it holds.
    """
    detail: str = ""
    commit: str = ""
    pull_request: str = ""
    is_current: bool = False
    """The proposal has exactly the members' changes."""
    refusal: str = ""
    """Why it was not accepted just now."""
    workload: Workload | None = None
    """As the write left it, if it changed the workload itself."""


UNKNOWN = WriteStatus("unknown")


class Sync(NamedTuple):
    """What Argo CD or Flux does with the update or, during a rollback, with its revert."""

    has_succeeded: bool = False
    detail: str = ""
    """In the deployer's own words."""
    failure: str = ""
    """What the release did wrong, such as failing a hook."""
    failure_code: Literal["HookFailed", "SyncFailed"] = "HookFailed"
    blamed: str = ""
    """The container whose image did it. Empty if it may be any of the updated ones."""
    is_undone: bool = False
    """With `failure`: the deployer has taken the release back in the cluster."""
    obstacle: Literal["", "failed", "manual", "window", "busy", "blocked"] = ""
    """`busy` with an earlier sync, which may end any moment, or `blocked` by one that won't."""
    command: str = ""
    """With which a person can remove the obstacle."""
    migration: Literal["", "running", "done"] = ""
    """A hook with the release's image, before or beside the workload's own change. For a chart, any hook."""
    may_deploy_release: bool = False
    """During a rollback: a sync of the release is still running, is to be retried, or is the last one applied."""
    left_over: str = ""
    """During a rollback: what the release has added, and the deployer keeps."""
    needs_request: bool = False
    """`request_sync` would help."""


NO_SYNC = Sync(has_succeeded=True)
"""For a write that no known tool deploys."""
