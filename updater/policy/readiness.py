"""Says of each UpdatePolicy whether it is in force, and for which workloads. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from updater.model.workload import Key, Workload
from updater.policy.policies import Policies, TeamPolicy, claimants
from updater.policy.policy import Policy

Reason = Literal["Accepted", "Invalid", "NotDelegated", "NoWorkloads"]

_MAX_NAMED = 3


@dataclass(slots=True)
class Readiness:
    team: TeamPolicy
    keys: set[Key] = field(default_factory=set)
    """The workloads that it owns."""
    parents: dict[Policy, None] = field(default_factory=dict)
    older: set[str] = field(default_factory=set)
    """The UpdatePolicies that own some of what it selects."""
    undelegated: set[str] = field(default_factory=set)
    """The policies that own some of what it selects, and delegate nothing."""

    @property
    def condition(self) -> tuple[Reason, str]:
        team, holds = self.team, "; its workloads get no update until that is mended" * bool(self.keys)
        if team.invalid:
            return "Invalid", team.invalid + holds
        refusals = [team.not_delegated.get(each, "") for each in self.parents or team.refined]
        if any(refusals) if self.parents else refusals and all(refusals):
            return "NotDelegated", next(filter(None, refusals)) + holds
        overlaps = [f"the older UpdatePolicy {each} wins where they overlap" for each in sorted(self.older)]
        others = [
            f"policy {each} owns some of what it selects, and delegates nothing"
            for each in sorted(self.undelegated)
        ]
        notes = (overlaps + others)[:_MAX_NAMED]
        if self.parents:
            names = sorted(each.name for each in self.parents)
            ignored = sorted(team.ignored[each] for each in self.parents if each in team.ignored)
            return "Accepted", "; ".join(
                [f"it refines policy {' and policy '.join(names)}", *ignored, *notes]
            )
        if self.older:
            return "NoWorkloads", "; ".join(["it has no workload of its own", *notes])
        if self.undelegated or not team.refined:
            return "NotDelegated", "; ".join(
                notes
            ) or "no policy of the config delegates such workloads in this namespace"
        return "NoWorkloads", "it selects no workload that a delegating policy owns"


def readiness_of(policies: Policies, namespace: str, workloads: Iterable[Workload]) -> dict[str, Readiness]:
    """By name. `workloads` are those of the namespace."""
    found = {name: Readiness(team) for name, team in policies.teams_in(namespace).items()}
    for workload in workloads if found else ():
        selecting = policies.teams_selecting(workload)
        for parent, containers in policies.config_owners(workload).items() if selecting else ():
            for container in containers:
                _note([found[each.name] for each in claimants(selecting, container)], parent, workload)
    return found


def _note(oldest_first: list[Readiness], parent: Policy, workload: Workload) -> None:
    for each in oldest_first:
        if not parent.delegates:
            each.undelegated.add(parent.name)
        elif each is oldest_first[0]:
            each.keys.add(workload.key)
            each.parents[parent] = None
        else:
            each.older.add(oldest_first[0].team.name)
