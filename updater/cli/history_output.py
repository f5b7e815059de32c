"""Prints the rows of `updater history`, as a table or as CSV."""

import csv
import re
import sys
from collections.abc import Sequence
from datetime import datetime

from rich.text import Text

from updater.cli.lines import wrap
from updater.cli.terminal import colour_of, console
from updater.ledger.entries import MAX_HISTORY
from updater.ledger.workloads import KEPT_WHEN_DELETED
from updater.model.image import digest_of, short_digest
from updater.model.policy_ids import describe_scope
from updater.model.record import describe_backup
from updater.model.request import Requester
from updater.model.text import printable
from updater.model.time import format_instant
from updater.status.history import FIELDS, HistoryRow

# Where the list separator is a semicolon, a spreadsheet starts a new cell after each one.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def describe_reach(oldest: datetime | None, complete_since: datetime | None) -> str:
    reach = f"This reaches back to {format_instant(oldest)}. " if oldest else ""
    gaps = f"Records before {format_instant(complete_since)} may be missing. " if complete_since else ""
    return (
        f"{reach}{gaps}The ledger keeps up to {MAX_HISTORY} records for each workload, and a deleted "
        f"workload's for up to {KEPT_WHEN_DELETED.days} days; the audit log is the full record."
    )


def print_history(rows: Sequence[HistoryRow], reach: str, if_empty: str) -> None:
    """The details follow on the same line in a pipe, so that `grep` finds them, and below it on a terminal."""
    out = console()
    lines = [("TIME", "OUTCOME", "WORKLOAD"), *map(_cells, rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(3)]
    for row, cells in zip([None, *rows], lines, strict=True) if rows else ():
        time, outcome, name = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        details = _details(row) if row else []
        if not sys.stdout.isatty():
            sys.stdout.write(f"{time}  {outcome}  {name}  {'; '.join(details) if row else 'WHY'}\n")
            continue
        head = Text.assemble(f"{time}  ", (outcome, colour_of(outcome)), f"  {cells[2]}")
        out.print(head, style="" if row else "bold", soft_wrap=True)
        for detail, style in zip(details, ("", "dim"), strict=False):
            out.print(_wrapped(detail, out.width, "    "), style=style, soft_wrap=True)
    if not rows:
        out.print(printable(if_empty), soft_wrap=True)
    out.print(f"\n{_wrapped(reach, out.width)}", style="dim", soft_wrap=True)


def print_csv(rows: Sequence[HistoryRow]) -> None:
    writer = csv.writer(sys.stdout)
    writer.writerow(FIELDS)
    for fields in map(HistoryRow.fields, rows):
        writer.writerow(as_text_cell(fields.get(name, "")) for name in FIELDS)


def as_text_cell(value: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return _FORMULA_START.sub(r"\1'", printable(value))


def _cells(row: HistoryRow) -> tuple[str, str, str]:
    key, item = row.key, row.item
    if key.kind == "ConfigMap":
        name = describe_scope(item.policy)
    else:
        name = f"{key.namespace}/{key.kind}/{key.name}" + " (deleted)" * bool(row.deleted_at)
    return format_instant(item.at), printable(item.outcome), printable(name)


def _details(row: HistoryRow) -> list[str]:
    item = row.item
    requester = Requester(item.requested_by or "", item.request_reason or "")
    versions = " → ".join(dict.fromkeys(filter(None, [item.current_version, item.next_version])))
    facts = [
        (item.unresolved or "").replace("-", " "),
        item.container and f"{item.container} {versions}",
        short_digest(digest_of(item.image or "")),
        item.container and f"policy {item.policy}",
        item.verified_by,
        item.commit and f"commit {item.commit[:12]}",
        item.pull_request,
        describe_backup(item.backup) * (item.backup is not None and item.backup not in item.reason),
    ]
    reason = item.reason + f"; requested{requester}" * any(requester)
    return [printable(each) for each in (reason, ", ".join(filter(None, facts))) if each]


def _wrapped(text: str, width: int, indent: str = "") -> str:
    return "\n".join(wrap(text, max(width, 20), initial_indent=indent, subsequent_indent=indent))
