"""The history of workloads, pauses and blocks, as far as the ledger keeps it. No I/O."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import zip_longest
from typing import NamedTuple

from updater.ledger.controls import controls_name
from updater.ledger.entries import Entry, HistoryItem
from updater.ledger.ledger import Ledger
from updater.model.image import digest_of
from updater.model.record import part_of
from updater.model.time import format_instant
from updater.model.workload import Key

FIELDS = (
    *("timestamp", "kind", "namespace", "name", "container", "outcome", "hold", "policy"),
    *("current_version", "next_version", "image", "digest", "verified_by", "commit", "pull_request"),
    *("requested_by", "request_reason", "unresolved", "deleted_at", "reason", "chart", "api_group"),
    *("job", "backup"),
)


class HistoryRow(NamedTuple):
    key: Key
    item: HistoryItem
    deleted_at: datetime | None = None

    def fields(self) -> dict[str, str]:
        stored = self.item.model_dump(exclude={"at"}, exclude_none=True)
        derived = {
            "digest": digest_of(self.item.image or ""),
            "deleted_at": format_instant(self.deleted_at) if self.deleted_at else "",
        }
        return (
            {"timestamp": format_instant(self.item.at)}
            | self.key.fields
            | {part_of(self.key.kind) if name == "container" else name: each for name, each in stored.items()}
            | {name: each for name, each in derived.items() if each}
        )


def workload_rows(entries: Iterable[Entry]) -> Iterator[HistoryRow]:
    for entry in entries:
        yield from (HistoryRow(entry.key, each, entry.deleted_at) for each in entry.history)


def control_rows(ledger: Ledger, now: datetime) -> Iterator[HistoryRow]:
    key = Key("ConfigMap", ledger.namespace, controls_name(ledger.instance))
    for latest in ledger.controls.all.values():
        controls = [*latest.earlier, latest]
        for control, following in zip_longest(controls, controls[1:]):
            yield HistoryRow(key, HistoryItem.of(control.record(key, is_over=control.is_lifted), control.at))
            replaced_at = following.at if following else now
            if control.until and not control.is_lifted and control.until <= replaced_at:
                yield HistoryRow(key, HistoryItem.of(control.record(key, is_over=True), control.until))


def complete_since(entries: Iterable[Entry]) -> datetime | None:
    """The time before which some of these entries may have lost records. None if none has."""
    shortened = (each for each in entries if each.is_history_cut)
    return max((each.history[0].at for each in shortened if each.history), default=None)
