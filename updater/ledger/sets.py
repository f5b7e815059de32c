"""The update sets in the ledger, with what other reconciles need to know of each without decoding it.

A set is stored in the ConfigMap of the workload after which it is named, so a set of one shares its writes.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from updater.ledger.keys import SET, entry_name, namespace_in, number_of, recount
from updater.ledger.rollouts import Rollout
from updater.ledger.shard import Shard
from updater.ledger.update_sets import EMPTY_SET, UpdateSet
from updater.model.interning import interned
from updater.model.policy_ids import config_policy
from updater.model.workload import Key, Workload


class _Summary(NamedTuple):
    members: tuple[Key, ...] = ()
    """Empty if the only one is the workload after which the set is named, so that many sets share a summary."""
    slots: tuple[str, ...] = ()
    """The policies under whose `maxConcurrent` it counts."""
    is_in_flight: bool = False
    releases: tuple[tuple[Key | None, str, str], ...] = ()
    """The member, policy and digest of each rollout that takes a slot."""
    is_unfinished: bool = False
    """In flight, or proposed."""
    chart_workloads: tuple[Key, ...] = ()
    """Those that its charts deploy."""


_EMPTY = _Summary()


def _namesake(name: str) -> str:
    return name.removeprefix(SET).rpartition(".")[0]


class UpdateSets:
    def __init__(
        self, shards: Sequence[Shard], changed_namespaces: set[str], stored_policies: set[str]
    ) -> None:
        self._shards, self._changed_namespaces = shards, changed_namespaces
        self._stored_policies = stored_policies
        self._names: dict[str, tuple[str, ...]] = {}
        """By each member's `entry_name`. Most sets are the first of a lone workload, and are found without this."""
        self._summaries: dict[str, _Summary] = {}
        self._unfinished = 0
        self._slots: Counter[str] = Counter()
        self._rolling_out: Counter[tuple[str, str]] = Counter()
        self._charts: dict[Key, set[str]] = {}
        """By workload: the sets that update a chart which deploys it."""
        self.with_unknown_fields: set[str] = set()

    def __iter__(self) -> Iterator[tuple[str, UpdateSet]]:
        return self._decoded(self._summaries)

    def shard_of(self, name: str) -> Shard:
        return self._shards[number_of(_namesake(name))]

    def find(self, name: str) -> UpdateSet | None:
        text = self.shard_of(name).values.get(name)
        return UpdateSet.model_validate_json(text) if text else None

    def names_of(self, key: Key) -> Sequence[str]:
        member = entry_name(key)
        names, first = self._names.get(member, ()), f"{SET}{member}.0"
        is_alone = first in self._summaries and not self._summaries[first].members
        return (first, *names) if is_alone else names

    def of(self, keys: Iterable[Key]) -> dict[str, UpdateSet]:
        return dict(self._decoded({name for key in keys for name in self.names_of(key)}))

    def in_namespaces(self, namespaces: Collection[str] | None) -> Iterator[UpdateSet]:
        """Those with a member there. None stands for all."""
        names = self._with_member(lambda member: namespaces is None or namespace_in(member) in namespaces)
        return (update for _, update in self._decoded(names))

    def members_of(self, name: str) -> Sequence[Key]:
        """Empty for a set of one."""
        return self._summaries.get(name, _EMPTY).members

    def keys_except(self, known: Collection[str]) -> set[Key]:
        """The members whose `entry_name` is not `known`."""
        names = self._with_member(lambda member: member not in known)
        keys = (each.key for _, update in self._decoded(names) for each in update.rollouts())
        return {key for key in keys if entry_name(key) not in known}

    def new_name(self, key: Key, taken: Collection[str]) -> str:
        shard = self._shards[number_of(entry_name(key))]
        names = (f"{SET}{entry_name(key)}.{n}" for n in count())
        return next(each for each in names if each not in shard.values and each not in taken)

    def put(self, name: str, update: UpdateSet | None) -> None:
        """A set without members is removed."""
        update = update if update and update.batches else None
        if self.shard_of(name).put(name, update.encode() if update else None):
            self.index(name, update)

    def fitted(self, name: str, update: UpdateSet) -> UpdateSet:
        """Without the lines of its diffs, if they would take room that a decision may need."""
        if not self.shard_of(name).is_crowded or not update.has_diff_lines:
            return update
        return update if (self.find(name) or EMPTY_SET).has_diff_lines else update.without_diff_lines()

    def has_rollout(self, key: Key) -> bool:
        """Whether one of its sets has a rollout in flight."""
        return any(self._summaries.get(name, _EMPTY).is_in_flight for name in self.names_of(key))

    def chart_rollouts_over(self, key: Key) -> list[Rollout]:
        """The updates of the charts that deploy this workload."""
        rollouts = (
            each for _, update in self._decoded(self._charts.get(key, ())) for each in update.rollouts()
        )
        return [each for each in rollouts if each.chart and key in each.chart.workloads]

    def rollout_on_same_pods(self, workload: Workload) -> Rollout | None:
        """One in flight: of a chart that deploys the workload or, for a chart's release, of one of its workloads."""
        if workload.release is None:
            found = self.chart_rollouts_over(workload.key) if workload.key in self._charts else []
        else:
            keys = {each.key for each in workload.pod_owners if self.has_rollout(each.key)}
            found = [
                each for update in self.of(keys).values() for each in update.rollouts() if each.key in keys
            ]
        return next((each for each in found if each.is_in_flight), None)

    @property
    def has_unfinished(self) -> bool:
        """Whether any rollout is in flight, or proposed."""
        return self._unfinished > 0

    def slots_taken(self, policy: str) -> int:
        return self._slots[policy]

    def holds_slot(self, name: str, policy: str) -> bool:
        return policy in self._summaries.get(name, _EMPTY).slots

    def is_rolling_out(self, policy: str, digest: str, key: Key | None = None) -> bool:
        """On this workload, or on any."""
        if key is None or (policy, digest) not in self._rolling_out:
            return (policy, digest) in self._rolling_out
        return (policy, digest) in self.releases_of(key)

    def releases_of(self, key: Key) -> set[tuple[str, str]]:
        """The policies and digests."""
        found = (each for name in self.names_of(key) for each in self._summaries.get(name, _EMPTY).releases)
        return {(policy, digest) for member, policy, digest in found if member in {None, key}}

    def read(self, name: str, text: str | None) -> None:
        """For what was read from the cluster. Raises ValueError."""
        update = None if text is None else UpdateSet.model_validate_json(text)
        if update:
            self._stored_policies.update(each.policy for each in update.rollouts())
            self.with_unknown_fields.update([name] * bool(update.model_extra))
        self.index(name, update)

    def index(self, name: str, update: UpdateSet | None) -> None:
        old, new = self._summaries.pop(name, _EMPTY), _summary_of(name, update) if update else _EMPTY
        if update:
            self._summaries[name] = new
        before = [*map(entry_name, old.members)] or [_namesake(name)]
        after = [entry_name(each.key) for each in update.rollouts()] if update else []
        is_listed = bool(new.members) or not name.endswith(".0")
        for member in {*before, *after}:
            self._changed_namespaces.add(namespace_in(member))
            others = [each for each in self._names.pop(member, ()) if each != name]
            if names := (*others, name) if is_listed and member in after else tuple(others):
                self._names[member] = names
        if new != old:
            for key in {*old.chart_workloads, *new.chart_workloads}:
                if sets := self._charts.pop(key, set()) - {name} | (
                    {name} if key in new.chart_workloads else set()
                ):
                    self._charts[key] = sets
            self._unfinished += new.is_unfinished - old.is_unfinished
            recount(self._slots, old.slots, new.slots)
            recount(self._rolling_out, *([each[1:] for each in one.releases] for one in (old, new)))

    def _with_member(self, is_wanted: Callable[[str], bool]) -> set[str]:
        """`is_wanted` takes an `entry_name`."""
        alone = {name for name in self._summaries if is_wanted(_namesake(name)) and not self.members_of(name)}
        return alone | {name for member, names in self._names.items() if is_wanted(member) for name in names}

    def _decoded(self, names: Iterable[str]) -> Iterator[tuple[str, UpdateSet]]:
        return ((name, update) for name in sorted(names) if (update := self.find(name)))


def _summary_of(name: str, update: UpdateSet) -> _Summary:
    rollouts = list(update.rollouts())
    members = tuple(dict.fromkeys(each.key for each in rollouts))
    is_alone = [*map(entry_name, members)] == [_namesake(name)]
    active = [each for each in rollouts if each.takes_slot]
    holders = rollouts if update.keeps_slot and update.began and not active else active
    releases = ((None if is_alone else one.key, one.policy, each) for one in active for each in one.digests)
    slots = {policy for each in holders for policy in (each.policy, config_policy(each.policy))}
    is_in_flight = any(each.is_in_flight for each in rollouts)
    summary = _Summary(
        () if is_alone else members,
        tuple(slots),
        is_in_flight,
        tuple(releases),
        any(each.phase != "done" for each in rollouts),
        tuple(key for each in rollouts if each.chart for key in each.chart.workloads),
    )
    return interned(summary) if is_alone else summary
