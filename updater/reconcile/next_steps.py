"""Says in a sentence what follows from a decision, and which command moves it on."""

from collections.abc import Callable

from updater.decide.decision import PolicyDecision
from updater.ledger.rollouts import Rollout
from updater.ledger.state import WorkloadState
from updater.model.image import ImageRef, describe_versions, release_name
from updater.model.outcomes import (
    CheckFailed,
    Held,
    ImageNotTrusted,
    NoNewVersion,
    Skipped,
    Updated,
    ignoring_window,
)
from updater.model.time import format_duration
from updater.rollout.rollback import why_kept

Commands = Callable[..., str]
"""Makes a command that can be pasted, from its words after `updater`."""

_OTHERWISE = {
    NoNewVersion: "nothing, until the source offers a newer release",
    Skipped: "nothing, for as long as it is skipped",
    CheckFailed: "the check is tried again by itself, and nothing is updated until it works",
    ImageNotTrusted: "nothing, until that release is signed or a trusted one is published",
}


def describe_next(state: WorkloadState, decision: PolicyDecision, container: str, command: Commands) -> str:
    """Empty if the rollout in flight says it all."""
    outcome, (kind, namespace, name) = decision.outcomes[container], state.key
    found, target = ignoring_window(outcome), [f"{kind.lower()}/{name}", "-n", namespace]
    image = found.image if isinstance(found, Updated | Held) else None
    release = release_name(image, is_followed=found.next_version == found.current_version) if image else ""
    approve = command("approve", *target, *["--image", str(image)] * bool(image))
    target += ["--image", release] * bool(release)
    if isinstance(outcome, Updated):
        return _describe_update(decision, outcome)
    if isinstance(found, Updated):
        return f"{found.next_version} waits for maintenance; {command('now', *target)} opens it, except in a freeze"
    if isinstance(found, Held):
        can_roll_back = (
            found.rule.command == "rollback" and state.latest and container in state.latest.changes
        )
        return found.rule.next.format(
            version=found.next_version,
            approve=approve,
            retry=command("retry", *target),
            force=command("now", *target, "--force"),
            resume=command("resume", decision.policy.id, *state.entry.holds.paused_under.values()),
            unblock=command("unblock", release or "IMAGE"),
        ) + f"; {command('rollback', *target)} takes it back" * bool(can_roll_back)
    if isinstance(found, NoNewVersion) and state.rollout and container in state.rollout.changes:
        return ""
    return _OTHERWISE.get(type(found), found.reason)


def describe_rollout(rollout: Rollout, container: str) -> str:
    change = rollout.changes[container]
    old, new = describe_versions(ImageRef.parse(change.previous), ImageRef.parse(change.image))
    if rollout.rollback and rollout.is_rolling_back:
        return f"{new} is being rolled back to {old}, because {rollout.rollback.why}"
    if why := rollout.job_hold:
        return f"{new} {why.reason}"
    checks = "".join(f"; {each.progress}" for each in rollout.active_jobs)
    if rollout.is_in_canary:
        return f"a canary of {new} runs beside {old}, and is removed if it fails{checks}"
    if rollout.is_pending:
        where = "in its spec" if rollout.is_chart_patch else "on its way through Git"
        return f"{new} is {where}, and is judged when it reaches the workload"
    kept = why_kept([rollout.replace(has_run=True)], "RolloutFailed")
    if_failed = f"stays, because {kept.describe(rollout.key)}" if kept else f"goes back to {old}"
    if rollout.chart and not kept and not rollout.settings.always_rolls_back:
        if_failed += ", unless a hook or a workload with a volume has run it"
    waits = f", and {rollout.clocks.pause}" * bool(rollout.clocks.pause)
    return f"{new} is rolling out{waits}; if it fails, it {if_failed}{checks}"


def _describe_update(decision: PolicyDecision, update: Updated) -> str:
    policy, version = decision.policy, update.next_version
    if policy.notify_only:
        return f"{version} is only reported, since the policy has mode: notify"
    write = {
        "patch": f"the workload is updated to {version}",
        "chart_patch": f"its spec is patched to {version}",
        "commit": f"{version} is committed to Git",
        "pull_request": f"{version} is merged by a pull request",
    }[policy.target]
    first = f"after the Jobs for {decision.steps}, " * bool(decision.before)
    first += "a canary starts, and once it is promoted, " * bool(decision.canary)
    return f"{first}{write}; its pods must then stay healthy for {format_duration(policy.rollout.soak)}"
