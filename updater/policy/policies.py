"""Which policy owns which container. The config's policies are fixed, and teams' come and go."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from cachetools import LRUCache

from updater.ledger.rollouts import Rollout
from updater.model.policy_ids import config_policy, is_team_policy, policy_name
from updater.model.workload import CANARY_LABEL, Container, Workload
from updater.policy.policy import MAX_CONTAINERS, Policy
from updater.policy.selection import Selection

_MAX_RECENT = 512
_MAX_NAMESPACES = 10_000
_OUR_NAME = "kube-image-updater"

Owners = Mapping[Policy, Sequence[Container]]


@dataclass(frozen=True, slots=True, eq=False)
class TeamPolicy:
    """An UpdatePolicy, as it is built."""

    name: str
    """With its namespace."""
    revision: tuple[str, int]
    """Its UID and generation."""
    selection: Selection
    refined: Mapping[Policy, Policy]
    """By each delegating policy that covers its namespace."""
    invalid: str
    """Its mistakes, whatever it refines."""
    not_delegated: Mapping[Policy, str]
    ignored: Mapping[Policy, str]
    """What stays as that parent sets it."""


def claimants(teams: Iterable[TeamPolicy], container: Container) -> Iterator[TeamPolicy]:
    """Of those that select its workload. The first owns it, if its policy delegates."""
    return (each for each in teams if each.selection.selects_container(container))


class Policies:
    def __init__(self, in_order: Sequence[Policy], own_pod: tuple[str, str] | None = None) -> None:
        """`own_pod` is the namespace and name of the pod that we run in."""
        self.in_order = in_order
        self.delegates = any(each.delegates for each in in_order)
        self._own_pod = own_pod
        self._by_name = {each.name: each for each in in_order}
        self._by_namespace: LRUCache[str, list[Policy]] = LRUCache(_MAX_NAMESPACES)
        self._recent: dict[int, tuple[Workload, Owners]] = {}
        """By Python's `id()`. A reconcile asks about the same workload many times."""
        self._teams: dict[str, dict[str, TeamPolicy]] = {}
        """By namespace and name, the oldest first."""
        self._unlisted: dict[str | None, str] = {}
        self._held: Callable[..., Policy] = lru_cache(maxsize=256)(Policy.held)

    def set_teams(self, namespace: str, teams: Iterable[TeamPolicy]) -> None:
        """The oldest first."""
        self._teams[namespace] = {each.name: each for each in teams}
        if not self._teams[namespace]:
            del self._teams[namespace]
        self._recent.clear()

    def set_unlisted(self, namespace: str | None, why: str) -> None:
        """While `why` isn't empty, any delegated workload there may have an UpdatePolicy. None stands for all."""
        self._unlisted[namespace] = why
        self._recent.clear()

    def why_unlisted(self, namespace: str) -> str:
        return self._unlisted.get(namespace, self._unlisted.get(None, "")) if self.delegates else ""

    def teams_in(self, namespace: str) -> Mapping[str, TeamPolicy]:
        return self._teams.get(namespace, {})

    def named(self, name: str) -> Policy | None:
        """One of the config."""
        return self._by_name.get(name)

    def of(self, rollout: Rollout) -> Policy | None:
        """The parent stands in for an UpdatePolicy that is gone."""
        parent, namespace = self.named(config_policy(rollout.policy)), rollout.key.namespace
        if parent is None or not parent.delegates:
            return parent
        if why := self.why_unlisted(namespace):
            return self._held(parent, why, may_have_checks=is_team_policy(rollout.policy))
        team = self.teams_in(namespace).get(policy_name(rollout.policy))
        return team.refined.get(parent, parent) if team else parent

    def owner_by_container(self, workload: Workload) -> dict[str, Policy]:
        return {each.name: policy for policy, owned in self.owners(workload).items() for each in owned}

    def may_own(self, workload: Workload) -> Collection[Policy]:
        """For an Application or a HelmRelease, whatever its charts turn out to be."""
        if workload.release is None:
            return self.owners(workload).keys()
        selecting = [each for each in self.in_order if each.selection.selects_workload(workload)]
        teams = self.teams_selecting(workload)
        refined = [each.refined[parent] for each in teams for parent in selecting if parent in each.refined]
        return [] if self._is_ours(workload) else selecting + refined

    def owners(self, workload: Workload) -> Owners:
        """The first policy that selects a container owns it. If that delegates, the oldest UpdatePolicy does."""
        if id(workload) not in self._recent:
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            owners = self.config_owners(workload)
            self._recent[id(workload)] = (
                workload,
                self._delegated(workload, owners) if self.delegates else owners,
            )
        return self._recent[id(workload)][1]

    def change_detector(self, workload: Workload) -> Callable[[], bool]:
        """Tells whether an UpdatePolicy has changed the workload's owners since now."""
        before = self.owners(workload)
        return lambda: self.owners(workload) != before

    def config_owners(self, workload: Workload) -> Owners:
        owned: dict[Policy, list[Container]] = {}
        free = [] if self._is_ours(workload) else list(workload.containers)
        for policy in self.for_namespace(workload.namespace):
            selected = free and policy.selection.selects_workload(workload)
            if selected and (taken := list(filter(policy.selection.selects_container, free))):
                # A pod beyond the limit is skipped, and one record is enough to say so.
                owned[policy] = taken if len(workload.containers) <= MAX_CONTAINERS else taken[:1]
                free = [each for each in free if each not in taken]
        return owned

    def for_namespace(self, namespace: str) -> list[Policy]:
        if (found := self._by_namespace.get(namespace)) is None:
            found = self._by_namespace[namespace] = [
                each for each in self.in_order if each.selection.selects_namespace(namespace)
            ]
        return found

    def teams_selecting(self, workload: Workload) -> list[TeamPolicy]:
        """The oldest first."""
        teams = self.teams_in(workload.namespace).values()
        return [each for each in teams if each.selection.selects_workload(workload)]

    def _delegated(self, workload: Workload, owners: Owners) -> Owners:
        why, selecting = self.why_unlisted(workload.namespace), self.teams_selecting(workload)
        found: dict[Policy, list[Container]] = {}
        for parent, containers in owners.items():
            for container in containers:
                team = next(claimants(selecting, container), None)
                owner = team.refined.get(parent, parent) if team else parent
                if why and parent.delegates:
                    owner = self._held(parent, why, may_have_checks=False)
                found.setdefault(owner, []).append(container)
        return found

    def _is_ours(self, workload: Workload) -> bool:
        """The updater itself and its canaries are never selected."""
        if CANARY_LABEL in workload.labels or workload.labels.get("app.kubernetes.io/name") == _OUR_NAME:
            return True
        if workload.release:
            return any(map(self._is_ours, workload.release.workloads))
        if self._own_pod is None or self._own_pod[0] != workload.namespace:
            return False
        generated_parts = 2 if workload.kind in {"Deployment", "CronJob"} else 1
        return self._own_pod[1].rsplit("-", generated_parts)[0] == workload.name
