import shlex
from typing import get_args

import pytest

from tests.support.fleet import (
    CRASH,
    WINDOW,
    entry,
    held,
    image,
    offered,
    rolling,
    running,
    updated,
    waiting_for_window,
)
from updater.ledger.policy_summary import PolicySummary
from updater.model.holds import HOLDS, Hold
from updater.model.image import digest_of
from updater.status.containers import containers_of
from updater.status.overview import Row, overview_of, totals_text
from updater.status.progress import is_in_progress, progress_of, releases_taken
from updater.status.remedies import Remedies
from updater.status.states import STATES


def containers(*entries):
    return [each for one in entries for each in containers_of(one)]


def commands(*entries, remedies=None):
    return [" ".join(each) for each in (remedies or Remedies()).for_row(Row(containers(*entries)))]


@pytest.mark.parametrize(
    "decision",
    [
        {},
        {"outcome": "Held", "hold": "failed"},
        {"outcome": "Skipped"},
        {"outcome": "MaintenanceNotTriggered", "pending": "Updated", "next_version": "1.2.0"},
    ],
)
def test_a_workload_left_on_a_failed_release_is_a_problem_whatever_its_outcome(decision):
    db = updated("db", "db", "failed", kind="StatefulSet", **decision)
    [status] = containers(db)

    assert (status.state, status.new) == (STATES["LeftFailed"], "1.1.0")
    assert CRASH in status.reason
    assert commands(db) == [
        "updater rollback statefulset/db -n shop --image registry.example.com/acme/db:1.1.0"
    ]


@pytest.mark.parametrize(
    ("stored", "state"),
    [
        (
            running(entry("a", "Held", hold="failed", code="RunsFailedRelease"), "a", "failed"),
            "RunsFailedRelease",
        ),
        (
            running(entry("a", "Held", hold="blocked", code="RunsBlockedRelease"), "a", "blocked"),
            "RunsBlockedRelease",
        ),
        (running(held("a", "a", "age"), "a", "failed"), "RunsFailedRelease"),
        (running(held("a", "a", "age"), "a", "blocked"), "RunsBlockedRelease"),
        (running(entry("a"), "a", "crashing"), "Crashing"),
        (running(entry("a"), "a", note="the running image failed its rollout on b"), "NoNewVersion"),
        (entry("a", "MaintenanceNotTriggered", pending="CheckFailed"), "CheckFailed"),
        (entry("a", "MaintenanceNotTriggered", pending="NoNewVersion"), "NoNewVersion"),
        (offered("a", "a", "MaintenanceNotTriggered", pending="Held", hold="approval"), "AwaitingApproval"),
        (held("a", "a", "of-a-later-release"), "Other"),
        (held("a", "a", "reverted"), "Reverted"),
        (held("a", "a", "reverted", code="Redeployed"), "Redeployed"),
        (rolling("a", "a", "canary", manual=True), "ManualCanary"),
        (rolling("a", "a", "recovering"), "RollingBack"),
    ],
)
def test_the_state_of_a_container(stored, state):
    assert containers(stored)[0].state is STATES[state]


def test_every_hold_has_a_state_and_a_place_of_its_own():
    assert [
        containers(held("a", "a", rule.hold, code=code))[0].state.name for code, rule in HOLDS.items()
    ] == [*HOLDS]
    assert {rule.hold for rule in HOLDS.values()} == set(get_args(Hold))
    assert len({each.rank for each in STATES.values()}) == len(STATES)


def test_the_same_state_and_release_share_a_row_and_problems_come_first():
    tenants = [waiting_for_window(f"tenant-{n}", "agent") for n in range(50)]
    others = [waiting_for_window("web", "web"), rolling("api", "api"), held("cart", "cart", "failed")]

    overview = overview_of(containers(entry("idle"), *tenants, *others))

    assert list(overview.sections) == ["problem", "rolling", "waiting", "current"]
    [waiting] = overview.sections["waiting"]
    assert (waiting.next_window, [len(row.keys) for row in waiting.rows]) == (WINDOW, [50, 1])
    assert totals_text(overview.totals) == "54 workloads: 1 problem, 1 rolling, 51 waiting, 1 current"


@pytest.mark.parametrize(("sidecar", "section"), [("Skipped", "current"), ("CheckFailed", "problem")])
def test_a_workload_counts_once(sidecar, section):
    web = entry("web")
    web.set_entry(offered=web.entry.offered | {"envoy": entry("web", sidecar).entry.offered["app"]})
    assert overview_of(containers(web)).totals == {section: 1}


def test_a_followed_tag_shows_its_digests():
    new = image("web", "1.1.0", "rebuilt")
    rebuilt = updated("web", "web", outcome="Held", hold="approval", next_version="1.1.0", image=new)
    old, new = (digest_of(each)[:19] for each in (image("web", "1.1.0"), new))

    assert Row(containers(rebuilt)).versions == f"1.1.0@{old} -> 1.1.0@{new}"


def test_commands_reach_the_install_that_was_shown():
    remedies = Remedies(["--context", "prod eu"], ["--instance", "blue"])
    waiting = [held("web", "web", "approval", namespace=each) for each in ("shop", "staging")]
    selectors = "--image registry.example.com/acme/web:1.1.0 --policy prod -A"

    assert commands(*waiting, remedies=remedies) == [
        f"updater approve {selectors} --context 'prod eu' --instance blue"
    ]


def test_a_name_stays_one_word_of_a_command():
    [command] = commands(held("a; echo $(b) '\n", "web", "approval"))
    assert shlex.split(command)[:5] == ["updater", "approve", "deployment/a; echo $(b) '\\n", "-n", "shop"]


def test_a_release_is_followed_through_its_waves_and_groups():
    fleet = [
        updated("web", "web", policy="staging", namespace="staging"),
        updated("migrate", "web", group="store"),
        rolling("web", "web", "canary", group="store"),
        held("web", "web", "wave", policy="asia", namespace="asia"),
    ]
    found = [*filter(is_in_progress, containers(*fleet))]
    found += [each for one in fleet for each in releases_taken(one, containers(one))]
    order = [
        PolicySummary(name="asia", after="prod"),
        PolicySummary(name="prod", after="staging"),
        PolicySummary(name="staging"),
    ]

    [release] = progress_of(found, order)

    assert [(wave.policy, wave.states) for wave in release.waves] == [
        ("staging", [(STATES["NoNewVersion"], 1)]),
        ("prod", [(STATES["Canary"], 1), (STATES["NoNewVersion"], 1)]),
        ("asia", [(STATES["AwaitingWave"], 1)]),
    ]
    assert len(release.waves[1].groups["shop/store"]) == 2
