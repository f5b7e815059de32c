"""Follows each release through the fleet: wave by wave, and within a wave by canary and group."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from updater.ledger.policy_summary import PolicySummary
from updater.ledger.state import WorkloadState
from updater.model.image import digest_of, parse_image
from updater.model.policy_ids import config_policy, policy_name
from updater.status.containers import ContainerView, offer_of
from updater.status.states import CURRENT, RUNS_A_BAD_RELEASE, SECTIONS, STATES, Section, State

_SOAK_STATES = {"passed": CURRENT, "rolling": STATES["Soaking"], "failed": STATES["Crashing"]}


class Wave(NamedTuple):
    """One policy's share of a release. A container that has the release is `CURRENT`."""

    policy: str
    summary: PolicySummary | None
    containers: Sequence[ContainerView]

    @property
    def states(self) -> list[tuple[State, int]]:
        return sorted(Counter(each.state for each in self.containers).items(), key=lambda each: each[0].rank)

    @property
    def sections(self) -> dict[Section, int]:
        counts = Counter(each.state.section for each in self.containers)
        return {each: counts[each] for each in SECTIONS}

    @property
    def running(self) -> int:
        """How many have the release and are past their rollout, however that went."""
        has_it = (each for each in self.containers if release_id(each.runs) == release_id(each.image))
        return sum(each.state.section != "rolling" or each.state is STATES["Soaking"] for each in has_it)

    @property
    def groups(self) -> dict[str, list[ContainerView]]:
        found = defaultdict(list)
        for each in self.containers:
            if each.group:
                found[f"{each.key.namespace}/{each.group}"].append(each)
        return dict(sorted(found.items()))


@dataclass(frozen=True, slots=True)
class ReleaseProgress:
    name: str
    digest: str
    """Empty for an image that isn't pinned."""
    waves: Sequence[Wave]
    """In the order that `after` gives."""
    urgency: State


def releases_taken(state: WorkloadState, containers: Sequence[ContainerView]) -> Iterator[ContainerView]:
    """What the workload's containers run and are offered, apart from the releases that their states are about."""
    for each in containers:
        running = state.entry.running.get(each.container)
        if each.runs and not (is_in_progress(each) and release_id(each.image) == release_id(each.runs)):
            shown = _SOAK_STATES[running.soak.state] if running and running.soak else CURRENT
            shown = RUNS_A_BAD_RELEASE.get(running.problem, shown) if running else shown
            yield each._replace(state=shown, reason="", outcome="", old="", new="", image=each.runs)
        yield from filter(None, [offer_of(state, each)])


def release_id(image: str) -> str:
    return digest_of(image) or image


def is_in_progress(status: ContainerView) -> bool:
    is_about_a_release = bool(status.new) or status.state in RUNS_A_BAD_RELEASE.values()
    return is_about_a_release and status.state is not CURRENT and bool(digest_of(status.image))


def progress_of(
    containers: Iterable[ContainerView], policies: Sequence[PolicySummary]
) -> list[ReleaseProgress]:
    """By digest, since each wave may pull from its own mirror. The most urgent come first."""
    by_digest: dict[str, dict[str, list[ContainerView]]] = defaultdict(lambda: defaultdict(list))
    for each in containers:
        by_digest[release_id(each.image)][each.policy_id].append(each)
    summaries, releases = {each.name: each for each in policies}, []
    for by_policy in by_digest.values():
        ids = sorted(by_policy, key=lambda each: (_waves_before(config_policy(each), summaries), each))
        waves = [Wave(policy_name(each), summaries.get(each), by_policy[each]) for each in ids]
        text = waves[0].containers[0].image
        image = parse_image(text)
        name = ":".join(filter(None, [image.repository, image.tag])) if image else text
        states = {each.state for wave in waves for each in wave.containers}
        releases.append(
            ReleaseProgress(name, digest_of(text), waves, min(states, key=lambda each: each.rank))
        )
    return sorted(releases, key=lambda each: (each.urgency.rank, each.name))


def _waves_before(name: str, summaries: dict[str, PolicySummary]) -> int:
    seen = set()
    while name in summaries and name not in seen:
        seen.add(name)
        name = summaries[name].after
    return len(seen)
