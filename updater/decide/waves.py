"""The verdicts of the wave that a policy comes after."""

from updater.ledger.ledger import Ledger
from updater.ledger.waves import LocalWave, Wave
from updater.policy.policy import Policy

WITHDRAWN = {"failed", "reverted", "blocked"}

_STATES = {
    "rolling": "is still rolling out under",
    "failed": "failed under",
    "reverted": "was taken back under",
    "blocked": "is blocked under",
    "waiting": "has never run under",
}


async def earlier_wave(policy: Policy, ledger: Ledger) -> Wave | None:
    if remote := policy.rollout.after_remote:
        return await remote.read()
    after = policy.rollout.after
    return LocalWave(ledger, after, f"policy {after}") if after else None


def why_not_passed(wave: Wave, digest: str) -> str:
    """The end of a sentence about the release. Empty if it has passed."""
    if wave.problem:
        return f"waits for an answer from {wave.name}: {wave.problem}"
    state = verdict.state if (verdict := wave.get(digest)) else "waiting"
    return "" if state == "passed" else f"{_STATES[state]} {wave.name}"
