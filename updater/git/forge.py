"""What we need from the pull request API of GitHub, GitLab or Gitea."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

GATES = "updater/gates"
"""The name of our own commit status."""

CheckState = Literal["pending", "success", "failure"]
Checks = Mapping[str, CheckState]
"""By name."""


class PullRequest(NamedTuple):
    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    head: str
    """The commit at the tip of its branch."""
    merge_commit: str = ""


class Readiness(NamedTuple):
    waits_for: str = ""
    """Why it can't be merged yet. Empty when it can."""
    needs_rebase: bool = False
    needs_person: bool = False
    """Waiting alone won't help."""


READY = Readiness()
NOT_OPEN = Readiness("it is not open")
HEAD_MOVED = Readiness("its branch has moved")
DRAFT = Readiness("it is a draft", needs_person=True)
CALCULATING = Readiness("the forge is still working out whether it can be merged")
CONFLICTS = Readiness("it conflicts with its base branch", needs_rebase=True)
BEHIND = Readiness("it is behind its base branch", needs_rebase=True)
CHECKS_MISSING = Readiness("its checks have not started")
CHECKS_RUNNING = Readiness("its checks are still running")
NOT_APPROVED = Readiness("it needs an approving review", needs_person=True)


class MergeQueue(Protocol):
    def branch_prefix(self, pull: PullRequest, base: str) -> str:
        """Of the branches on which the queue tries the pull request. Required checks must pass there too."""

    async def has(self, pull: PullRequest) -> bool: ...

    async def join(self, pull: PullRequest) -> None:
        """If the head is still `pull.head`. Else raises NotMergedError."""

    async def leave(self, pull: PullRequest) -> None:
        """One that isn't in the queue is no error."""


class Forge(Protocol):
    """Every method raises GitError. Pull requests from forks are never listed or found."""

    queue: MergeQueue | None
    has_hourly_quota: bool

    async def open_pull_requests(self) -> dict[str, PullRequest]:
        """By the name of the head branch."""

    async def find(self, branch: str) -> PullRequest | None:
        """The newest pull request from `branch`, in any state."""

    async def get(self, number: int) -> PullRequest: ...

    async def open(self, branch: str, base: str, title: str, body: str, labels: Sequence[str]) -> PullRequest:
        """Opens a pull request, or returns the one that is open already."""

    async def update(self, number: int, title: str, body: str) -> None: ...

    async def close(self, number: int) -> None: ...

    async def merged_heads(self, base: str) -> list[str]:
        """The last commits of some recently merged pull requests, newest first."""

    async def checks(self, commit: str) -> Checks: ...

    async def set_status(self, pull: PullRequest, state: CheckState, description: str) -> float:
        """Gives `pull.head` our status, unless it has it. Returns in how many seconds to make sure again.

        Raises ForbiddenError if the login lacks the right.
        """

    async def readiness(self, pull: PullRequest, expected: Collection[str] = ()) -> Readiness:
        """As if our own status were success. It also waits for the `expected` checks to appear."""

    async def merge(self, pull: PullRequest) -> str:
        """Merges now, if the head is still `pull.head`, and returns the commit. Else raises NotMergedError.

        That is a QueueRequiredError if the branch takes merges only from `queue`.
        """
