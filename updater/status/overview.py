"""Arranges containers for reading: by section, then by state, with one row for each release."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from updater.kube.heartbeat import DaemonHealth
from updater.ledger.image_diff import ImageDiff
from updater.ledger.ledger import Ledger
from updater.model.image import digest_of
from updater.model.text import first_few
from updater.model.workload import Key
from updater.status.containers import ContainerView
from updater.status.states import RUNS_A_BAD_RELEASE, SECTIONS, SKIPPED, Section, State

_MAX_VERSIONS = 3


@dataclass(frozen=True, slots=True)
class Row:
    """Containers in the same state for the same release."""

    containers: Sequence[ContainerView]

    @property
    def first(self) -> ContainerView:
        return self.containers[0]

    @property
    def keys(self) -> list[Key]:
        return list(dict.fromkeys(each.key for each in self.containers))

    @property
    def policies(self) -> list[str]:
        return sorted({each.policy for each in self.containers})

    @property
    def name(self) -> str:
        """The ledger has no image for some containers."""
        names = sorted({each.container for each in self.containers})
        return self.first.repository or f"container {first_few(names, _MAX_VERSIONS)}"

    @property
    def versions(self) -> str:
        old = first_few(sorted({each.old for each in self.containers if each.old}), _MAX_VERSIONS)
        return " -> ".join(filter(None, [old, self.first.new]))

    @property
    def reason(self) -> str:
        """If they differ: the longest, which says most, after the name of its workload."""
        longest = max(self.containers, key=lambda each: len(each.reason))
        is_shared = all(each.reason == longest.reason for each in self.containers)
        return longest.reason if is_shared else f"{longest.key.name}: {longest.reason}"


@dataclass(frozen=True, slots=True)
class StateRows:
    state: State
    next_window: str
    rows: Sequence[Row]

    @property
    def label(self) -> str:
        return f"For the window at {self.next_window}" if self.next_window else self.state.label

    @property
    def outcomes(self) -> str:
        """The audit log's names, without the detail if they differ."""
        names = {each.outcome for row in self.rows for each in row.containers if each.outcome}
        return min(names) if len(names) == 1 else ", ".join(sorted({each.split()[0] for each in names}))


@dataclass(frozen=True, slots=True)
class Overview:
    sections: dict[Section, list[StateRows]]
    totals: Counter[Section]
    """Workloads, each counted once, by its most urgent container."""


def overview_of(containers: Iterable[ContainerView]) -> Overview:
    rows: dict[tuple[State, str], dict[tuple[str, ...], list[ContainerView]]] = defaultdict(dict)
    worst: dict[Key, State] = {}
    for each in sorted(containers, key=lambda each: (each.key.namespace, each.key.name, each.container)):
        rows[each.state, each.next_window].setdefault(_release_of(each), []).append(each)
        # A skipped sidecar doesn't make its workload a skipped one.
        known = worst.setdefault(each.key, each.state)
        if known is SKIPPED or (each.state is not SKIPPED and each.state.rank < known.rank):
            worst[each.key] = each.state
    sections: dict[Section, list[StateRows]] = {}
    for state, window in sorted(rows, key=lambda each: (each[0].rank, each[1])):
        largest_first = sorted(rows[state, window].values(), key=len, reverse=True)
        sections.setdefault(state.section, []).append(StateRows(state, window, list(map(Row, largest_first))))
    return Overview(sections, Counter(each.section for each in worst.values()))


def row_id(view: ContainerView) -> str:
    """The same for all containers of a row, for as long as their state and their release last."""
    return hashlib.sha256(repr((view.state.name, view.next_window, _release_of(view))).encode()).hexdigest()[
        :16
    ]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def totals_text(totals: Counter[Section], sections: Iterable[Section] = SECTIONS) -> str:
    parts = [
        counted(totals[each], each) if each == "problem" else f"{totals[each]:,} {each}"
        for each in sections
        if totals[each] or each == "problem"
    ]
    return f"{counted(totals.total(), 'workload')}: {', '.join(parts)}"


def health_text(health: DaemonHealth) -> str:
    texts = {"running": "daemon running", "down": "no daemon is running", "unknown": "daemon health unknown"}
    return texts[health.state]


def notices_of(ledger: Ledger, health: DaemonHealth, now: datetime, problems: Sequence[str]) -> list[str]:
    """What concerns the whole install."""
    notices = [str(each) for each in ledger.controls.pauses(now)]
    notices += [f"{health}, so this may be out of date"] * (health.state == "down")
    notices += filter(None, [ledger.damage and f"some workloads may be missing here: {ledger.damage}"])
    return [*notices, *problems, *map(str, ledger.controls.blocks)]


def _release_of(status: ContainerView) -> tuple[str, ...]:
    if (status.new and status.state is not SKIPPED) or status.state in RUNS_A_BAD_RELEASE.values():
        return status.repository, status.new or status.old, digest_of(status.image)
    # Without a release, the reason is what the containers have in common.
    return status.repository, status.reason


def diffs_of(views: Iterable[ContainerView]) -> list[tuple[ContainerView, ImageDiff]]:
    """The first few that differ, each with a container that it is about. Workloads may come from several versions."""
    found: dict[ImageDiff, ContainerView] = {}
    for each in views:
        if each.diff and each.offered == each.image and len(found) < _MAX_VERSIONS:
            found.setdefault(each.diff, each)
    return [(view, diff) for diff, view in found.items()]
