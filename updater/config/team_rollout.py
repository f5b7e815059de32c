"""Merges an UpdatePolicy's `rollout` into its parent's. What the config demands, a team can only add to."""

import math
from collections.abc import Iterable
from dataclasses import replace

from pydantic.alias_generators import to_camel

from updater.checks.http import HttpCheck
from updater.checks.job import JobStep
from updater.checks.service import OwnServices
from updater.config.rollout import RolloutBlock
from updater.policy.policy import Policy, RolloutSettings

_REPLACED = {"timeout", "soak", "rollback", "max_restarts"}


def merged(
    parent: Policy, config: RolloutBlock, team: RolloutBlock, own: RolloutSettings, services: OwnServices
) -> RolloutSettings:
    """`config` is the parent's block, and `own` the team's as built. `Slots` asks the parent for its own limit."""
    base, given, namespace = parent.rollout, team.model_fields_set, services.namespace
    step_names, check_names = ({each.name for each in entries} for entries in (config.before, config.checks))
    jobs = {(each.cron_job, each.use_release) for each in base.before}
    steps = (each for each in own.before if (each.cron_job, each.use_release) not in jobs)
    requests = (each for each in own.checks if isinstance(each, HttpCheck))
    return replace(
        base,
        **{key: getattr(own, key) for key in (given & _REPLACED) - _weaker_fields(parent, config, team)},
        max_concurrent=own.max_concurrent if "max_concurrent" in given else None,
        canary_replicas=own.canary_replicas or base.canary_replicas,
        manual_promotion=base.manual_promotion or own.manual_promotion,
        approval=base.approval or own.approval,
        after=tuple(dict.fromkeys(filter(None, [*base.after, *own.after]))),
        reapply_after_redeploy=(own if "on_redeploy" in given else base).reapply_after_redeploy,
        before=[*base.before, *(_confined(each, namespace, step_names) for each in steps)],
        checks=[
            *base.checks,
            *(
                replace(each, name=_apart_from(check_names, each.name), services=services)
                for each in requests
            ),
        ],
        job_checks=[
            *base.job_checks,
            *(replace(each, job=_confined(each.job, namespace, check_names)) for each in own.job_checks),
        ],
    )


def kept_keys(parent: Policy, config: RolloutBlock, team: RolloutBlock) -> list[str]:
    """Those of the team's that give way to the parent's."""
    fields = _weaker_fields(parent, config, team)
    return sorted("canary.promote" if each == "canary" else to_camel(each) for each in fields)


def _weaker_fields(parent: Policy, config: RolloutBlock, team: RolloutBlock) -> set[str]:
    sets_rollback = "rollback" in config.model_fields_set
    is_proof = parent.is_followed and "soak" in config.model_fields_set
    is_weaker = {
        "approval": config.approval and not team.approval,
        "canary": parent.rollout.manual_promotion and team.canary and team.canary.promote == "auto",
        "rollback": sets_rollback and team.rollback != config.rollback,
        # A release that never gets its verdict is never rolled back.
        "max_restarts": sets_rollback and config.rollback and team.max_restarts > config.max_restarts,
        "timeout": sets_rollback and config.rollback and team.timeout > config.timeout,
        # A shorter soak would cut the config's checks short, or the proof that a later wave waits for.
        "soak": (config.checks or is_proof) and team.soak < config.soak,
        "max_concurrent": (team.max_concurrent or math.inf) > (config.max_concurrent or math.inf),
    }
    return {key for key in team.model_fields_set if is_weaker.get(key)}


def _confined(step: JobStep, namespace: str, taken: Iterable[str]) -> JobStep:
    return replace(step, name=_apart_from(taken, step.name), only_in=namespace)


def _apart_from(taken: Iterable[str], name: str) -> str:
    """Results are kept by name, so a team's must not pass for the config's. No given name has brackets."""
    return f"{name} (team)" if name in taken else name
