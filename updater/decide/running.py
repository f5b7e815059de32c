"""What a decision needs to know of the image that a container runs."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from updater.ledger.entries import Running
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.errors import CheckError
from updater.model.image import ImageRef
from updater.model.outcomes import Held, NoNewVersion, Outcome, Updated
from updater.policy.policy import Policy
from updater.registry.errors import UnreadableError
from updater.registry.repository import Repositories, Repository

T = TypeVar("T")


def running_image(ledger: Ledger, state: WorkloadState, policy: Policy, container: str) -> ImageRef:
    """Some charts render only the digest that we wrote, and others take only the tag. This adds the other.

    Raises ValueError.
    """
    running = ImageRef.parse(state.workload.image_of(container))
    if policy.is_direct or (running.digest and running.tag):
        return running
    if running.digest:
        release = next(
            filter(None, (ledger.releases.get(each.id, running.digest) for each in policy.with_parent)), None
        )
        return replace(running, tag=release.tag) if release and release.tag else running
    changes = (each.changes.get(container) for each in state.rollouts if each.was_applied)
    change = next((each for each in changes if each and each.is_in_place(str(running))), None)
    return replace(running, digest=change.digest) if change else running


async def about_running(
    running: ImageRef,
    candidate: ImageRef,
    repositories: Repositories,
    ask: Callable[[Repository, str], Awaitable[T]],
) -> T | None:
    """Asks the registry about the running image. None if it won't say, and the candidate may do without."""
    try:
        return await ask(await repositories(running.repository), running.digest or running.tag or "latest")
    except UnreadableError:
        # Harbor refuses the manifest of a vulnerable image, which must not block its fix.
        return None
    except CheckError:
        if running.full_repository == candidate.full_repository:
            raise
        # `baseImage` is how people leave a registry that no longer answers.
        return None


def considering_running(outcome: Outcome, running: Running | None, image: ImageRef) -> Outcome:
    """A release that has failed or stalled must never read as merely current."""
    if running is None or not running.note or isinstance(outcome, Updated):
        return outcome
    if isinstance(outcome, NoNewVersion) and running.problem == "blocked":
        return Held(
            running.note, outcome.current_version, hold="blocked", image=image, code="RunsBlockedRelease"
        )
    if isinstance(outcome, NoNewVersion) and running.problem == "failed":
        reason = f"there is no fix for {image.tag or 'the pinned digest'} yet: {running.note}"
        return Held(reason, outcome.current_version, hold="failed", image=image, code="RunsFailedRelease")
    return replace(outcome, reason=f"{outcome.reason}; {running.note}")
