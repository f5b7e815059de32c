"""Builds a namespace's UpdatePolicies on the policies that delegate to them."""

import asyncio
import functools
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from updater.checks.service import OwnServices
from updater.config.policy import PolicyBlock
from updater.config.schema import Config
from updater.config.team_rollout import kept_keys, merged
from updater.config.update_policy import (
    MAX_PER_NAMESPACE,
    Reading,
    UpdatePolicy,
    UpdatePolicySpec,
    read_spec,
)
from updater.kube.cluster import Cluster
from updater.model.kinds import RELEASE_KINDS
from updater.model.policy_ids import is_team_policy, namespace_of
from updater.net.cache import SingleFlightCache
from updater.policy.policies import Policies, TeamPolicy
from updater.policy.policy import Policy
from updater.policy.selection import Selection


class _Links(NamedTuple):
    """What an UpdatePolicy has to do with the others of its namespace."""

    after: str = ""
    problem: str = ""
    is_followed: bool = False


class _Built(NamedTuple):
    """It doesn't keep the spec's blocks, which take as much memory as all the rest."""

    source: UpdatePolicy
    after: str
    """As it is typed."""
    links: _Links
    team: TeamPolicy


@dataclass(slots=True)
class _Namespace:
    built: dict[str, _Built] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Delegation:
    def __init__(
        self, config: Config, policies: Policies, cluster: Cluster, cache: SingleFlightCache
    ) -> None:
        self._policies, self._cluster, self._cache = policies, cluster, cache
        self._blocks = {each.name: each for each in config.policies}
        self._namespaces: dict[str, _Namespace] = {}

    def set(self, namespace: str, objects: Iterable[UpdatePolicy]) -> None:
        """Replaces all of the namespace. One that hasn't changed stays the same `TeamPolicy`."""
        known, ordered = self._namespaces.setdefault(namespace, _Namespace()), sorted(objects)
        ordered[MAX_PER_NAMESPACE:] = map(UpdatePolicy.beyond_the_limit, ordered[MAX_PER_NAMESPACE:])
        sources, read = {each.full_name: each for each in ordered}, functools.cache(read_spec)
        same = {name: each for name, each in known.built.items() if each.source == sources.get(name)}
        after = {
            name: same[name].after if name in same else read(each).spec.rollout.local_after or ""
            for name, each in sources.items()
        }
        built = {
            name: same[name]
            if name in same and same[name].links == links
            else _Built(source := sources[name], after[name], links, self._build(source, read(source), links))
            for name, links in self._link(after).items()
        }
        known.built = built
        if not built:
            del self._namespaces[namespace]
        self._policies.set_teams(namespace, (each.team for each in built.values()))

    def _link(self, after_of: Mapping[str, str]) -> dict[str, _Links]:
        earlier, problems = {}, {}
        for name, word in after_of.items():
            try:
                earlier[name] = self._resolve(word, namespace_of(name), after_of)
            except ValueError as error:
                problems[name] = f"spec.rollout.after: {error}"
        for name in earlier:
            chain = {name: None}
            while (after := earlier.get(next(reversed(chain)), "")) and after not in chain:
                chain[after] = None
            if after == name:
                problems[name] = (
                    f"spec.rollout.after: these wait for each other: {' → '.join([*chain, name])}"
                )
        # After a policy of the config, a team waits for our own rollouts there. What a pipeline deploys there counts
        # only if a policy of the config has that `after` too.
        followed = set(earlier.values())
        return {
            name: _Links(earlier.get(name, ""), problems.get(name, ""), name in followed) for name in after_of
        }

    def _resolve(self, word: str, namespace: str, siblings: Collection[str]) -> str:
        """An UpdatePolicy of the namespace, or else a policy of the config. Raises ValueError."""
        if is_team_policy(word) and namespace_of(word) != namespace:
            raise ValueError("can't name a policy of another namespace")
        name = word if is_team_policy(word) else f"{namespace}/{word}"
        if name in siblings:
            return name
        if word and word not in self._blocks:
            raise ValueError(f"there is no policy {word!r} in this namespace or in the config")
        return word

    def _build(self, source: UpdatePolicy, reading: Reading, links: _Links) -> TeamPolicy:
        name, spec = source.full_name, reading.spec
        selection, unknown_kind = self._selection(name, reading)
        invalid = reading.problem or unknown_kind or links.problem
        keys = {to_camel(each) for each in spec.model_fields_set} - {"select"}
        refined, not_delegated, ignored = {}, {}, {}
        for parent in self._policies.for_namespace(source.namespace):
            block = self._blocks[parent.name]
            if not block.delegate or selection.kinds.isdisjoint(parent.selection.kinds):
                continue
            if refused := sorted(keys - set(block.delegate)):
                not_delegated[parent] = (
                    f"policy {parent.name} doesn't delegate {', '.join(refused)}, but only {', '.join(block.delegate)}"
                )
            allowed = spec.model_copy(update=_undelegated(block))
            if kept := kept_keys(parent, block.rollout, allowed.rollout):
                ignored[parent] = f"policy {parent.name} keeps its own {', '.join(kept)}"
            refined[parent] = self._refine(name, parent, allowed, links)
            if problem := invalid or not_delegated.get(parent):
                has_checks = reading.may_have_checks and "rollout" in block.delegate
                why = f"waits until UpdatePolicy {name} is mended: {problem}"
                refined[parent] = refined[parent].held(why, may_have_checks=has_checks)
        return TeamPolicy(name, source.revision, selection, refined, invalid, not_delegated, ignored)

    def _selection(self, name: str, reading: Reading) -> tuple[Selection, str]:
        """With what is wrong with its kinds. Without `kinds`, it has whichever the config's policies do."""
        select, problem = reading.spec.select, ""
        kinds = {kind for each in self._policies.in_order for kind in each.selection.kinds}
        if select.charts or (reading.knows_kinds and "kinds" in select.model_fields_set):
            try:
                kinds = {self._cluster.kinds.named(each).name for each in select.kinds}
            except ValueError as error:
                problem = f"spec.select.kinds: {error}"
        elif reading.knows_kinds:
            kinds -= set(RELEASE_KINDS)
        return replace(select.build([namespace_of(name)]), kinds=frozenset(kinds)), problem

    def _refine(self, name: str, parent: Policy, spec: UpdatePolicySpec, links: _Links) -> Policy:
        """All that is not named here stays the parent's: signatures, Git, platforms and freezes."""
        block, namespace, source = self._blocks[parent.name], namespace_of(name), parent.source
        if spec.source:
            getter = spec.source.build(
                self._cache, self._namespaces[namespace].turn, for_charts=bool(block.select.charts)
            )
            source = replace(source, getter=getter)
        maintenance = parent.maintenance
        if spec.maintenance:
            own = spec.maintenance.build(self._cluster)
            freezes = [*maintenance.freezes, *own.freezes]
            maintenance = replace(own if own.triggers else maintenance, freezes=freezes)
        added = replace(spec.rollout.build(self._cache), after=(links.after,) if spec.rollout.after else ())
        return replace(
            parent,
            name=name,
            parent=parent,
            delegates=False,
            source=source,
            needs_one_container=_needs_one_container(block, spec),
            maintenance=maintenance,
            min_age=parent.min_age if spec.min_age is None else spec.min_age,
            group=spec.group.build(name) if spec.group else parent.group,
            rollout=merged(parent, block.rollout, spec.rollout, added, OwnServices(self._cluster, namespace)),
            is_followed=parent.is_followed or links.is_followed,
        )


def _needs_one_container(parent: PolicyBlock, spec: UpdatePolicySpec) -> bool:
    """The parent's `select.images` was not written for a team's `static`, and may match a sidecar too."""
    if spec.select.containers or spec.select.images:
        return False
    if spec.source and spec.source.static:
        return not parent.select.containers
    return parent.needs_one_container and bool(parent.base_image or not spec.source)


def _undelegated(parent: PolicyBlock) -> dict[str, object]:
    """The spec's fields that it doesn't delegate, as they are when left out."""
    fields = (
        each
        for each in UpdatePolicySpec.model_fields.items()
        if each[1].alias not in {"select", *parent.delegate}
    )
    return {name: each.get_default(call_default_factory=True) for name, each in fields}
