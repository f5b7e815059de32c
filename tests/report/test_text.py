import io
import json

import pytest

from updater.model.record import Record
from updater.report.audit import AuditLog
from updater.report.notifications import Destination
from updater.report.summary import Summary

HOSTILE = "x\n\x1b[2Jforged @everyone"


def record(**fields):
    plain = {
        "outcome": "Updated",
        "kind": "Deployment",
        "namespace": "shop",
        "name": "web",
        "policy": "p",
        "reason": "r",
    }
    return Record(**plain | fields)


@pytest.mark.parametrize("as_json", [True, False])
def test_a_record_is_one_line_whatever_it_quotes(as_json):
    stream = io.StringIO()

    AuditLog(stream, as_json=as_json).record(record(reason=HOSTILE, pod=HOSTILE))

    [line] = stream.getvalue().splitlines()
    assert line.isprintable()
    assert not as_json or json.loads(line)["reason"] == HOSTILE


def test_a_summary_stays_short_and_plain_and_puts_trouble_first():
    summary = Summary("updater")
    for number in range(1000):
        summary.add(record(name=f"web-{number}", next_version=f"1.{number % 50}"))
    summary.add(record(outcome="RolloutFailed", reason=HOSTILE))

    message, _ = summary.split()
    body = message.body()

    assert message.title() == "updater: RolloutFailed, Updated"
    assert body.startswith("RolloutFailed")
    assert not {"@", "\x1b"} & set(body)


def test_a_long_summary_is_split_into_messages_of_under_2000_characters():
    summary, bodies = Summary("u" * 63), []
    for number in range(17):
        summary.add(record(name=f"web-{number}", next_version=f"1.{number}", reason="@" * 400))

    while summary:
        message, summary = summary.split()
        bodies.append(message.title() + message.body())

    assert max(map(len, bodies)) < 2000
    assert ("".join(bodies).count("web-"), bodies[-1].endswith("And 2 more; see the audit log.")) == (
        15,
        True,
    )


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        ({}, True),
        ({"policy": "other"}, False),
        ({"outcome": "RolledOut"}, False),
        ({"outcome": "MaintenanceNotTriggered", "pending": "Updated"}, False),
        ({"outcome": "MaintenanceNotTriggered", "pending": "ImageNotTrusted"}, True),
    ],
)
def test_a_destination_also_hears_of_a_fault_behind_a_closed_window(fields, wanted):
    assert Destination("n", "url", {"Updated", "ImageNotTrusted"}, {"p"}).wants(record(**fields)) == wanted
