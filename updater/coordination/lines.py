"""Finds the workloads whose image one line sets. Such a line is changed only when all of them may have the release."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from updater.coordination.decisions import Decided
from updater.coordination.related import NotYetError, Related
from updater.model.kinds import RELEASE_KINDS
from updater.model.outcomes import Held, NoNewVersion, Updated, ignoring_window
from updater.model.policy_ids import names_of
from updater.model.text import first_few
from updater.model.workload import Key
from updater.policy.policies import Policies
from updater.policy.policy import Policy
from updater.rollout.waiters import Waiters
from updater.targets.target import Reader

_MAX_READERS = 200
_MAX_NAMED = 5
_ADVICE = "so they can never agree; give each a line of its own"


@dataclass(slots=True, eq=False)
class Line:
    file: str
    wanted: list[tuple[Decided, str]] = field(default_factory=list)
    """The containers that want it changed."""
    readers: dict[Reader, None] = field(default_factory=dict)
    members: list[tuple[Decided, str]] = field(default_factory=list)
    """All of its containers, once it is known that they can agree."""

    def shared_by(self, own: Key) -> str:
        names = sorted({str(each.key) for each in self.readers if each.key != own}) or [str(own)]
        return f"shares a line of {self.file} with {first_few(names, _MAX_NAMED)}"


@dataclass(frozen=True, slots=True)
class Lines:
    related: Related
    policies: Policies
    waiters: Waiters

    def shared(self, reconciled: Collection[Key], everyone: Sequence[Decided]) -> list[Line]:
        """Those that can be changed. Raises NotYetError if one has a member that this reconcile lacks."""
        lines = [each for each in _find(everyone) if len(each.readers) > 1]
        keys = {each.key for each in everyone}
        owners = {(each.key, name): each for each in everyone for name in each.decision.outcomes}
        linked = [{each.key for each in line.readers} for line in lines if not _why_unselected(line)]
        self.related.set_lines(reconciled, (each for each in linked if len(each) > 1))
        if missing := set().union(*linked) - keys:
            self.waiters.requeue(min(missing))
            raise NotYetError
        for line in lines:
            members = [(owners[key, name], name) for key, name, _ in line.readers if (key, name) in owners]
            if conflict := _why_unselected(line) or self._conflict(line, members):
                for decided, _ in line.wanted:
                    decided.state.warnings.append(f"it {line.shared_by(decided.key)}, and {conflict}")
                    decided.hold("AwaitingGroup", f"{line.shared_by(decided.key)}, and {conflict}")
            else:
                line.members = members
        return [each for each in lines if each.members]

    def _conflict(self, line: Line, members: Sequence[tuple[Decided, str]]) -> str:
        """Why they can never agree."""
        first, container = line.wanted[0]
        policy, wanted = first.policy, first.decision.wanted.get(container)
        for decided, name in members:
            theirs, outcome = decided.policy, ignoring_window(decided.decision.outcomes[name])
            if theirs.review != policy.review:
                return f"policies {policy.name} and {theirs.name} differ in `pullRequest`, {_ADVICE}"
            if any(each.key == decided.key and each is not decided for each, _ in members):
                return f"two policies own the containers of {decided.key} on it, {_ADVICE}"
            if isinstance(outcome, Held) and outcome.hold == "wave" and self._comes_after(theirs, policy):
                return f"policy {theirs.name} comes after {policy.name}, {_ADVICE}"
            is_other = isinstance(outcome, Updated) and wanted and outcome.image.digest != wanted.image.digest
            if is_other or isinstance(outcome, NoNewVersion):
                version = outcome.next_version or outcome.current_version
                where = f"container {name} of {decided.key}"
                return f"policy {theirs.name} wants {version} for {where}, {_ADVICE}"
        return ""

    def _comes_after(self, later: Policy | None, earlier: Policy) -> bool:
        names = later.rollout.after if later else ()
        return any(
            each in names_of(earlier.id) or self._comes_after(self.policies.named(each), earlier)
            for each in names
        )


def _find(everyone: Sequence[Decided]) -> list[Line]:
    lines: dict[Hashable, Line] = {}
    for decided in everyone:
        if (plan := decided.decision.plan) and plan.lines:
            for name in decided.decision.wanted:
                line = lines.setdefault(plan.lines[name], Line(plan.files.get(name) or plan.destination))
                line.readers |= dict.fromkeys(
                    [*plan.readers.get(name, ()), Reader(decided.key, name, decided.policy)]
                )
                line.wanted.append((decided, name))
    return list(lines.values())


def _why_unselected(line: Line) -> str:
    if len(line.readers) > _MAX_READERS:
        return f"at most {_MAX_READERS} containers may share one"
    for each in (each for each in line.readers if each.policy is None):
        if each.key.kind in RELEASE_KINDS:
            return (
                f"no policy writes chart {each.container} of {each.key} there, {_ADVICE}, or select them all"
            )
        return (
            f"no policy writes container {each.container} of {each.key} to Git, {_ADVICE}, or select them all"
        )
    return ""
