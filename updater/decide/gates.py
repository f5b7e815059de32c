"""The gates that read the ledger: a block, a failure, a revert, a stall, `minAge` and `after`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from updater.decide.finder import Candidate, Gate
from updater.ledger.controls import Control, Controls
from updater.ledger.entries import Entry, Redeploy
from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave, Wave
from updater.model.holds import HoldReason
from updater.model.image import ImageRef
from updater.model.policy_ids import config_policy
from updater.model.time import format_duration, format_instant
from updater.policy.policy import Policy
from updater.registry.errors import UnreadableError
from updater.registry.repository import Repositories

RETRY_HINT = "`updater retry` tries it again"

_WAVE_STATES = {
    "rolling": ("AwaitingWave", "is still rolling out under"),
    "waiting": ("AwaitingWave", "has never run under"),
    "failed": ("WaveFailed", "failed under"),
    "reverted": ("WaveFailed", "was taken back under"),
    "blocked": ("WaveFailed", "is blocked under"),
}


def failure_of(ledger: Ledger, entry: Entry, policy: str, digest: str) -> str:
    """Where the digest failed, as the end of a sentence. Empty if no failure holds it on this workload."""
    if digest in entry.requests.retried:
        return ""
    policies = dict.fromkeys((policy, config_policy(policy), *entry.holds.former_policies))
    releases = (ledger.releases.get(each, digest) for each in policies)
    here = digest in entry.holds.failed and entry.key
    where = next((each.failed for each in releases if each and each.failed), here)
    return f"failed its rollout on {where}" if where else ""


async def find_block(controls: Controls, image: ImageRef, repositories: Repositories) -> Control | None:
    """A block by tag also covers the digest that the tag names, under any other tag. Raises CheckError."""
    if block := controls.block_of(image):
        return block
    for block in controls.blocks:
        blocked = ImageRef.parse(block.image)
        if blocked.tag and not blocked.digest and blocked.full_repository == image.full_repository:
            try:
                if await (await repositories(image.repository)).resolve(blocked.tag) == image.digest:
                    return block
            except UnreadableError:
                continue
    return None


async def earlier_waves(policy: Policy, ledger: Ledger) -> list[Wave]:
    local = [LocalWave(ledger, each, f"policy {each}") for each in policy.rollout.after]
    remote = [await policy.rollout.after_remote.read()] if policy.rollout.after_remote else []
    return [*remote, *local]


def describe_redeploy(redeploy: Redeploy, tag: str | None) -> str:
    what = f"a redeploy by {redeploy.by} undid the update to {tag}"
    if redeploy.reapply:
        return f"{what}; it is applied again when maintenance is open"
    if redeploy.is_repeated:
        return f"{what} again within minutes, so a controller may be reverting it; use writeTo.git, or `updater retry`"
    return f"{what}; put {tag} in what you deploy, or {RETRY_HINT}"


@dataclass(frozen=True, slots=True, kw_only=True)
class LedgerGates:
    ledger: Ledger
    policy: Policy
    entry: Entry
    repositories: Repositories
    waves: Sequence[Wave]
    now: datetime
    waive_age: bool
    waive_wave: bool

    @property
    def wave(self) -> Wave | None:
        """The one whose releases are the candidates."""
        return self.waves[0] if self.waves else None

    def in_order(self, **of_the_image: Gate) -> dict[str, Gate]:
        """By the hold that each gives. The first hold is the one reported, so those that last longest come first."""
        return {
            "blocked": self._not_blocked,
            "state": self._readable,
            "failed": self._not_failed,
            "reverted": self._not_reverted,
            **of_the_image,
            "stalled": self._not_stalled,
            "age": self._old_enough,
            "wave": self._previous_wave,
        }

    async def _not_blocked(self, candidate: Candidate) -> HoldReason | None:
        block = await find_block(self.ledger.controls, candidate.image, self.repositories)
        return HoldReason("Blocked", f"{block}; `updater unblock` lifts that") if block else None

    async def _readable(self, candidate: Candidate) -> HoldReason | None:
        if problem := self.ledger.problem_for(self.entry.key, self.policy.id, candidate.image.digest or ""):
            reason = f"{candidate.image.tag} waits because the ledger can't be read: {problem}"
            return HoldReason("LedgerUnusable", reason)
        return None

    async def _not_failed(self, candidate: Candidate) -> HoldReason | None:
        image = candidate.image
        if failure := failure_of(self.ledger, self.entry, self.policy.id, image.digest or ""):
            return HoldReason("ReleaseFailed", f"{image.tag} {failure}; {RETRY_HINT}")
        return None

    async def _not_reverted(self, candidate: Candidate) -> HoldReason | None:
        tag, digest = candidate.image.tag, candidate.image.digest or ""
        if digest not in self.entry.holds.reverted:
            return None
        if redeploy := self.entry.holds.redeployed.get(digest):
            return HoldReason("Redeployed", describe_redeploy(redeploy, tag))
        or_closed = ", or closed its pull request" if self.policy.review else ""
        return HoldReason("Reverted", f"someone reverted the update to {tag}{or_closed}; {RETRY_HINT}")

    async def _not_stalled(self, candidate: Candidate) -> HoldReason | None:
        tag, stall = candidate.image.tag, self.entry.holds.stalled.get(candidate.image.digest or "")
        if stall is None or (stall.retry_at and stall.retry_at <= self.now):
            return None
        if stall.is_of_job:
            fault = self.entry.holds.faults.get(candidate.image.digest or "")
            again = (
                f"it is tried again from {format_instant(stall.retry_at)}" if stall.retry_at else RETRY_HINT
            )
            reason = f"{tag} waits because {fault.cause if fault else 'a Job before it failed'}; {again}"
            return HoldReason("JobFailed", reason, stall.retry_at)
        if stall.retry_at is None:
            reason = f"{tag} didn't fix this workload, which was failing already; {RETRY_HINT}"
            return HoldReason("Stalled", reason)
        reason = f"the rollout of {tag} stalled, and is tried again from {format_instant(stall.retry_at)}"
        return HoldReason("Stalled", reason, stall.retry_at)

    async def _old_enough(self, candidate: Candidate) -> HoldReason | None:
        if self.waive_age or not self.policy.min_age:
            return None
        release = self.ledger.releases.get(self.policy.id, candidate.image.digest)
        due = (release.seen if release else self.now) + self.policy.min_age
        if due <= self.now:
            return None
        age = format_duration(self.policy.min_age)
        reason = f"{candidate.image.tag} is younger than minAge {age} until {format_instant(due)}"
        return HoldReason("TooNew", reason, due)

    async def _previous_wave(self, candidate: Candidate) -> HoldReason | None:
        held = self._why_not_passed(candidate.image.digest or "")
        return held._replace(reason=f"{candidate.image.tag} {held.reason}") if held else None

    def eligible(self, repository: str, running: ImageRef) -> dict[str, list[str]]:
        """The known tags that pass `minAge` and `after`, each with the digests that may be used if it has moved."""
        policy, wave, releases = self.policy, self.wave, self.ledger.releases
        if not wave and not policy.min_age:
            return {}
        running_since = self._running_since(running.digest)
        found: dict[str, list[str]] = {}
        for release in wave.of(repository) if wave else releases.of(policy.id, repository):
            same_tag = release.tag == running.effective_tag
            is_older = running_since and (release.seen < running_since or release.digest == running.digest)
            if same_tag and is_older:
                continue
            own = releases.get(policy.id, release.digest)
            is_old_enough = own is None or self.waive_age or own.seen + policy.min_age <= self.now
            if is_old_enough and not self._why_not_passed(release.digest):
                digests = found.setdefault(release.tag, [])
                # A version tag that moves has withdrawn its first build, unless a rollout has proved that build.
                digests += [release.digest] if wave or same_tag else []
        return found

    def _running_since(self, digest: str | None) -> datetime | None:
        """Orders the running digest among its tag's other builds, so that an older one never replaces it."""
        if not digest:
            return None
        known = self.wave.get(digest) if self.wave else self.ledger.releases.get(self.policy.id, digest)
        return known.seen if known else self.entry.runs_since.get(digest, self.now)

    def _why_not_passed(self, digest: str) -> HoldReason | None:
        for wave in () if self.waive_wave else self.waves:
            if wave.problem:
                return HoldReason("AwaitingWave", f"waits for an answer from {wave.name}: {wave.problem}")
            if (state := result.state if (result := wave.get(digest)) else "waiting") != "passed":
                code, words = _WAVE_STATES[state]
                return HoldReason(code, f"{words} {wave.name}")
        return None
