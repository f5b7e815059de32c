"""Puts a dry run's decisions into the shape that `updater explain` prints. It decides nothing itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple

from updater.decide.decider import needs_approval
from updater.decide.decision import PolicyDecision
from updater.decide.finder import Candidate, Gate, SearchLog
from updater.ledger.image_diff import ImageDiff
from updater.ledger.ledger import Ledger
from updater.ledger.state import WorkloadState
from updater.model.errors import CheckError
from updater.model.outcomes import Held, ImageNotTrusted, Outcome, Updated, ignoring_window
from updater.model.policy_ids import config_policy
from updater.model.record import Record
from updater.model.time import format_instant
from updater.model.workload import Container, Workload
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.policy.selection import mismatches
from updater.reconcile.next_steps import Commands, describe_next, describe_rollout

_MAX_UNTRIED = 10

Answer = Literal["pass", "hold", "error", "later"]
"""`later` is for a gate that is asked only once the others have passed."""


class Forecast(NamedTuple):
    """What a reconcile would decide at this time, if nothing else had changed."""

    at: datetime
    decisions: Sequence[PolicyDecision]

    def of(self, container: str) -> PolicyDecision | None:
        return next((each for each in self.decisions if container in each.outcomes), None)


@dataclass(frozen=True, slots=True)
class GateAnswer:
    gate: str
    answer: Answer
    reason: str = ""


@dataclass(frozen=True, slots=True)
class TagAnswer:
    tag: str
    digest: str | None = None
    note: str = ""
    """Why no gate was asked."""
    gates: Sequence[GateAnswer] = ()


@dataclass(frozen=True, slots=True)
class PolicyMatch:
    policy: str
    owns: bool
    reason: str


@dataclass(frozen=True, slots=True)
class NextStep:
    at: str | None
    """None for now."""
    what: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ContainerExplanation:
    container: str
    running: str
    policy: str | None = None
    policies: Sequence[PolicyMatch]
    status: Mapping[str, str] = field(default_factory=dict)
    """The fields of its record, as in `plan -o json`."""
    changes: Sequence[str] = ()
    """What differs in the image or the chart that it is offered."""
    tags: Sequence[TagAnswer] = ()
    gates: Sequence[GateAnswer] = ()
    """Those that are about the workload, whatever the tag."""
    next: Sequence[NextStep]


@dataclass(frozen=True, slots=True)
class Explanation:
    kind: str
    namespace: str
    name: str
    containers: Sequence[ContainerExplanation]
    warnings: Sequence[str]
    api_group: str = ""


@dataclass(frozen=True, slots=True)
class Explainer:
    policies: Policies
    ledger: Ledger
    state: WorkloadState
    now: datetime
    commands: Commands

    @property
    def workload(self) -> Workload:
        return self.state.workload

    async def ask_gates(self, decisions: Sequence[PolicyDecision]) -> dict[str, list[TagAnswer]]:
        """By container. A reconcile stops at a tag's first hold, so this asks the same gates for the rest."""
        return {name: await _tags(log) for each in decisions for name, log in each.searches.items()}

    def explain(
        self,
        forecasts: Sequence[Forecast],
        records: Mapping[str | None, Record],
        tags: Mapping[str, Sequence[TagAnswer]],
        warnings: Sequence[str],
    ) -> Explanation:
        owners = self.policies.owner_by_container(self.workload)
        containers = []
        for container in self.workload.containers:
            name, owner, record = container.name, owners.get(container.name), records.get(container.name)
            decided = [(each.at, decision) for each in forecasts if (decision := each.of(name))]
            containers.append(
                ContainerExplanation(
                    container=name,
                    running=container.image,
                    policy=owner.name if owner else None,
                    policies=list(self._matches(container, owner)),
                    status=record.fields() if record else {},
                    changes=_changes(decided[0][1].diffs.get(name))
                    if decided and record and record.next_version
                    else (),
                    tags=tags.get(name, ()),
                    gates=list(self._gates(decided[0][1], decided[-1][1], name)) if decided else (),
                    next=self._next_steps(decided, name),
                )
            )
        if self.workload.custom and not containers:
            warnings = [
                *warnings,
                "it has no images of its own; the workload that it refers to is the one to select",
            ]
        return Explanation(**self.workload.key.fields, containers=containers, warnings=warnings)

    def _matches(self, container: Container, owner: Policy | None) -> Iterator[PolicyMatch]:
        first = config_policy(owner.id) if owner else ""
        for policy in self.policies.in_order:
            if policy.name == first:
                reason = "is the first that selects it" + ", and delegates" * bool(owner and owner.parent)
            elif failed := "; ".join(mismatches(policy.selection, self.workload, container)):
                reason = failed
            elif owner:
                reason = f"selects it too, but {first} comes first"
            elif self.policies.owners(self.workload):
                reason = "selects it, but skips a pod with so many containers"
            else:
                reason = "would select it, but the updater never updates itself or its own canaries"
            yield PolicyMatch(policy.name, policy.name == first, reason)
        for name, team in self.policies.teams_in(self.workload.namespace).items():
            if failed := "; ".join(mismatches(team.selection, self.workload, container)):
                reason = failed
            elif owner is None or owner.parent is None:
                reason = "selects it, but no policy of the config delegates it"
            elif name == owner.name:
                reason = "; ".join(filter(None, [f"refines {first}", team.ignored.get(owner.parent)]))
            else:
                reason = f"selects it too, but {owner.name} is older"
            yield PolicyMatch(name, bool(owner and name == owner.name), reason)

    def _gates(self, first: PolicyDecision, last: PolicyDecision, container: str) -> Iterator[GateAnswer]:
        """`last` is the forecast that has come furthest, since a reconcile doesn't look past a closed window."""
        policy, window = first.policy, first.window
        if window is None or policy.notify_only:
            return
        if window.trigger:
            yield GateAnswer("maintenance", "pass", f"open, by the trigger {window.trigger}")
        else:
            opens = f"; the next window opens at {format_instant(at)}" if (at := window.next_window) else ""
            yield GateAnswer("maintenance", "hold", window.reason + opens)
        pause = self.state.pause(self.ledger.controls, policy.id, first.outcomes, self.now)
        yield GateAnswer("pause", "hold", str(pause)) if pause else GateAnswer("pause", "pass")
        outcome = last.outcomes[container]
        if not outcome.next_version:
            return
        found = ignoring_window(outcome)
        if isinstance(found, Updated | Held) and found.image and needs_approval(last):
            # An approval that the daemon has yet to read is in no entry, but the dry run has got past it.
            is_past = isinstance(outcome, Updated) or (isinstance(found, Held) and found.rule.ends == "turn")
            if is_past or found.image.digest in self.state.entry.requests.approved:
                yield GateAnswer("approval", "pass", "it is approved")
            else:
                yield GateAnswer("approval", "hold", f"{found.next_version} needs `updater approve`")
        yield from _last_gates(last, container)

    def _next_steps(
        self, decided: Sequence[tuple[datetime, PolicyDecision]], container: str
    ) -> list[NextStep]:
        steps: dict[str, str | None] = {}
        if (rollout := self.state.rollout) and container in rollout.changes:
            steps[describe_rollout(rollout, container)] = None
        for at, decision in decided:
            what = describe_next(self.state, decision, container, self.commands)
            steps.setdefault(what, format_instant(at) if at > self.now else None)
        holds = self.state.entry.holds
        if container in holds.migrated_to and not rollout:
            backups = f"; {holds.backup_note}" * bool(holds.backups)
            steps[f"until then, the old version runs on migrated data{backups}"] = None
        default = NextStep(None, "nothing, until a policy selects it")
        return [NextStep(at, what) for what, at in steps.items() if what] or [default]


def _changes(diff: ImageDiff | None) -> Sequence[str]:
    return [*(f"{label}: {url}" for label, url in diff.links.items()), *diff.lines] if diff else ()


def _last_gates(decision: PolicyDecision, container: str) -> Iterator[GateAnswer]:
    outcome, policy, plan = decision.outcomes[container], decision.policy, decision.plan
    found = ignoring_window(outcome)
    hold = found.hold if isinstance(found, Held) else ""
    if plan and (file := plan.files.get(container)) and hold not in {"sync", "review"}:
        yield GateAnswer("git", "pass", f"{file} on {plan.destination}")
    gates = {
        "git": ({"sync", "review"}, bool(policy.git) and not plan),
        "rollout": ({"rollout"}, False),
        "group": ({"group"}, bool(policy.group)),
        "unproven": ({"unproven"}, True),
        "concurrency": ({"concurrency"}, policy.rollout.max_concurrent is not None),
        "job": ({"job"}, False),
    }
    for name, (holds, applies) in gates.items():
        if hold in holds:
            yield GateAnswer(name, "hold", found.reason)
        elif applies:
            yield GateAnswer(name, "pass" if isinstance(outcome, Updated) else "later")


async def _tags(log: SearchLog) -> list[TagAnswer]:
    found = [
        TagAnswer(
            candidate.image.tag or "", candidate.image.digest, gates=await _answers(log, candidate, outcome)
        )
        for candidate, outcome in log.tried
    ]
    found += [TagAnswer(tag, note=why) for tag, why in log.unusable.items()]
    seen = {each.tag for each in found}
    rest = [tag for tag in log.offered if tag not in seen]
    note = "not tried" if found else "nothing new under this tag"
    found += [TagAnswer(tag, note=note) for tag in rest[:_MAX_UNTRIED]]
    if more := rest[_MAX_UNTRIED:]:
        found[-1] = TagAnswer(found[-1].tag, note=f"{note}, and neither were {len(more)} more")
    return found


async def _answers(log: SearchLog, candidate: Candidate, outcome: Outcome) -> list[GateAnswer]:
    if isinstance(outcome, ImageNotTrusted):
        # Nothing else of an untrusted image is read.
        return [GateAnswer("signature", "hold", outcome.reason)]
    signer = outcome.verified_by if isinstance(outcome, Updated | Held) else ""
    others = [await _ask(name, gate, candidate) for name, gate in log.gates.items()]
    return [GateAnswer("signature", "pass", signer or ""), *others]


async def _ask(name: str, gate: Gate, candidate: Candidate) -> GateAnswer:
    try:
        held = await gate(candidate)
    except CheckError as error:
        return GateAnswer(name, "error", str(error))
    return GateAnswer(name, "hold", held.reason) if held else GateAnswer(name, "pass")
