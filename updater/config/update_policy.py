"""Reads an UpdatePolicy: a team's part of a policy, written with the config's own blocks."""

import json
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, ValidationError, model_validator

from updater.config.document import KeyPath
from updater.config.load import problems_in, with_key
from updater.config.maintenance import MaintenanceBlock, TriggerChoice
from updater.config.policy import check_for_charts
from updater.config.rollout import GroupBlock, RolloutBlock
from updater.config.schema import ConfigProblem
from updater.config.select import Select
from updater.config.sources import Source
from updater.config.values import Block, Duration, OneOrMore, Team
from updater.kube.resources import Object
from updater.model.text import excerpt

MAX_PER_NAMESPACE = 200
MAX_NAME_LENGTH = 63
MAX_SPEC_BYTES = 16 << 10
MAX_TEXT_LENGTH = 1000

_MAX_DEPTH = 10
# These cost time for each workload.
_SHORT_LISTS = {"triggers", "freezes", "before", "checks"}
_MAX_PROBLEMS = 3
_CONFIG_ONLY = ("verify", "verifyImages", "writeTo", "baseImage", "platforms", "mode", "delegate")


def max_items(key: str | int) -> int:
    return 10 if key in _SHORT_LISTS else 50


class TeamMaintenance(MaintenanceBlock):
    """When workloads may be changed. The administrator's freezes still hold."""

    triggers: OneOrMore[TriggerChoice] = []
    """Maintenance is open while any of them is. They replace the parent policy's."""


class UpdatePolicySpec(Block):
    """What is left out stays as the parent policy has it. A key that isn't delegated holds the workloads."""

    config_only: ClassVar = _CONFIG_ONLY

    select: Select
    """Workloads of this namespace that a delegating policy owns. Every field that is given must match."""
    source: Source | None = None
    min_age: Duration | None = None
    """How long a release must have been known before it is deployed, such as 3d."""
    maintenance: TeamMaintenance | None = None
    group: GroupBlock | None = None
    rollout: RolloutBlock = Field(default_factory=RolloutBlock)
    """Each key replaces the parent's, whose after, approval, before, rollback, checks and maxConcurrent still hold."""

    @model_validator(mode="after")
    def _suits_what_it_selects(self) -> Self:
        if self.select.charts:
            check_for_charts(self.select.charts, self.source, self.rollout)
        return self


class UpdatePolicy(NamedTuple):
    """The object, small enough to keep thousands. They sort by age."""

    created: str
    name: str
    namespace: str
    uid: str
    generation: int
    spec: str
    """As JSON."""
    problem: str = ""
    """One that is known before the spec is read."""

    @classmethod
    def read(cls, item: Object) -> Self:
        metadata, spec, problem = item["metadata"], item.get("spec"), ""
        if len(text := _dumped(spec)) > MAX_SPEC_BYTES:
            problem = f"its spec is larger than the limit of {MAX_SPEC_BYTES >> 10} KiB"
            small = {
                key: each for key, each in _keys_of(spec).items() if len(_dumped(each)) <= MAX_SPEC_BYTES // 4
            }
            kept = {
                key: small.get(key, {"checks": None} if key == "rollout" else None)
                for key in ("select", "rollout")
            }
            text = _dumped(kept)
        if len(metadata["name"]) > MAX_NAME_LENGTH:
            problem = f"its name is longer than the limit of {MAX_NAME_LENGTH} characters"
        # One in a file is still to be created, so it is the newest.
        created, uid = metadata.get("creationTimestamp") or "9999", metadata.get("uid", "")
        return cls(
            created,
            metadata["name"],
            metadata["namespace"],
            uid,
            metadata.get("generation", 0),
            text,
            problem,
        )

    def beyond_the_limit(self) -> Self:
        """Its spec isn't read, so it may be meant for anything."""
        problem = f"its namespace has more than the limit of {MAX_PER_NAMESPACE} UpdatePolicies"
        return self._replace(spec="{}", problem=problem)

    @property
    def revision(self) -> tuple[str, int]:
        return self.uid, self.generation

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


class Reading(NamedTuple):
    """The keys of a spec that can be used, even if others can't."""

    spec: UpdatePolicySpec
    problem: str = ""
    knows_kinds: bool = True
    """Otherwise `select` may have been meant for any kind, and for charts."""
    may_have_checks: bool = False
    """Its `rollout` has checks, and can't be read."""


def read_spec(policy: UpdatePolicy) -> Reading:
    whole = json.loads(policy.spec)
    spec, problems = _validate(whole, policy.namespace)
    problem = policy.problem or describe(problems)
    if spec:
        return Reading(spec, problem)
    given = _keys_of(whole)
    select = _readable_fields(_keys_of(given.get("select")), policy.namespace)
    lost = _keys_of(given.get("select")).keys() - select.keys()
    kept = {"select": select or {"names": "*"}}
    for key in given.keys() & {"rollout", "group", "minAge", "source"}:
        kept |= {key: given[key]} if _validate(kept | {key: given[key]}, policy.namespace)[0] else {}
    spec = UpdatePolicySpec.model_validate(_as_typed(kept), context=Team(policy.namespace))
    has_checks = "checks" in _keys_of(given.get("rollout")) and "rollout" not in kept
    return Reading(
        spec,
        problem,
        knows_kinds=bool(select) and lost.isdisjoint({"kinds", "charts"}),
        may_have_checks=has_checks,
    )


def _readable_fields(select: Object, namespace: str) -> Object:
    """Without its broken fields, a selector matches more names, labels and images, and never fewer."""

    def is_valid(fields: Object) -> bool:
        return _validate({"select": fields}, namespace)[0] is not None

    readable = {key: each for key, each in select.items() if is_valid({key: each})}
    return next(filter(is_valid, (select, readable)), {})


def describe(problems: list[ConfigProblem]) -> str:
    return "; ".join(excerpt(with_key(("spec", *at), text), 300) for at, text in problems[:_MAX_PROBLEMS])


def _validate(spec: Any, namespace: str) -> tuple[UpdatePolicySpec | None, list[ConfigProblem]]:
    if problems := list(_beyond_limits(spec, ())):
        return None, problems
    try:
        return UpdatePolicySpec.model_validate(_as_typed(spec or {}), context=Team(namespace)), []
    except ValidationError as error:
        return None, problems_in(error, UpdatePolicySpec)


def _beyond_limits(value: Any, at: KeyPath) -> Iterator[ConfigProblem]:
    if len(at) > _MAX_DEPTH:
        yield at, "is nested too deeply"
    elif isinstance(value, dict | list) and len(value) > (limit := max_items(at[-1] if at else "")):
        yield at, f"has more than the limit of {limit} entries"
    elif isinstance(value, dict | list):
        for step, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _beyond_limits(each, (*at, step))
    elif isinstance(value, str) and len(value) > MAX_TEXT_LENGTH:
        yield at, f"is longer than the limit of {MAX_TEXT_LENGTH:,} characters"
    elif isinstance(value, float):
        yield at, "needs quotes, or YAML reads 1.10 as 1.1"


def _as_typed(value: Any) -> Any:
    """The blocks take each scalar as text."""
    if isinstance(value, dict):
        return {key: _as_typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_as_typed, value))
    return json.dumps(value) if isinstance(value, int) else value


def _keys_of(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def _dumped(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=str)
