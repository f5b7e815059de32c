"""The state machine's verdict on a chart with the workloads `a` and `b`."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from updater.charts.application import application_workloads
from updater.ledger.changes import Change, ChartChange
from updater.ledger.progress import Progress
from updater.ledger.rollouts import Rollback, Rollout, Settings
from updater.ledger.update_sets import Batch, UpdateSet
from updater.model.pod import ContainerStatus, Pod
from updater.model.workload import ChartRelease, Container, Status, Strategy, Workload
from updater.rollout.baseline import with_baseline
from updater.rollout.machine import next_step
from updater.rollout.step import Observation
from updater.targets.status import Sync

START, CHART = datetime(2027, 1, 1, tzinfo=UTC), "charts.example.com/web"
READY = Status(wanted=1, existing=1, ready=1, updated=1)
STUCK = replace(READY, ready=0, unfinished="0 of 1 updated pods are available")


def release(version, b=READY, generation=2, **fields):
    members = (
        Workload("Deployment", "shop", "a", status=READY),
        Workload("Deployment", "shop", "b", status=b, generation=generation, **fields),
    )
    charts = ChartRelease({}, members)
    return Workload(
        "Application",
        "argocd",
        "web",
        containers=(Container("web", f"{CHART}:{version}"),),
        release=charts,
        status=charts.status,
    )


def pod(revision, waiting=""):
    container = ContainerStatus(
        name="app", image="web", ready=not waiting, running=not waiting, waiting=waiting
    )
    since = START - timedelta(days=1)
    return Pod(
        name=revision,
        uid=revision,
        created=since,
        since=since,
        ready=not waiting,
        revision=revision,
        workload=f"Deployment shop/{revision[0]}",
        containers=(container,),
    )


class Pods(list):
    async def pods(self, workload):
        return self


async def begun(before=READY, fault=""):
    change = Change(
        previous=f"{CHART}:1.0.0",
        image=f"{CHART}:1.1.0@sha256:{'b' * 64}",
        verified_by="",
        tag_only=True,
        chart=ChartChange(),
    )
    old = release("1.0.0", before, generation=1)
    rollout = Rollout(
        key=old.key,
        uid="",
        policy="p",
        phase="rolling",
        started=START,
        was_applied=True,
        changes={"web": change},
        settings=Settings(deploy_timeout=900),
    )
    return await with_baseline(Pods([pod("a1"), pod("b1", fault)]), old, rollout, START)


def ending(rollout, workload, pods, **seen):
    """The first record's outcome and code, the verdict, and the phase after it."""
    update = UpdateSet(batches={"0": Batch(members=(rollout,))})
    for minutes in (0, 2, 11, 22):
        observed = Observation(workload=workload, now=START + timedelta(minutes=minutes), pods=pods, **seen)
        update, _, [move] = next_step(update, {"0": [observed]})
        if event := move.step.event:
            return event.outcome, event.code, move.step.rollout.verdict, move.step.rollout.phase
    return None


@pytest.mark.parametrize(
    ("waiting", "expected"),
    [
        ("CreateContainerConfigError", ("RolloutFailed", "NoProgress", "failed", "reverting")),
        ("ContainerCreating", ("RolloutStalled", "NoProgress", "stalled", "reverting")),
    ],
)
async def test_one_workload_that_serves_does_not_keep_a_chart_on_which_another_is_stuck(waiting, expected):
    assert ending(await begun(), release("1.1.0", STUCK), [pod("a2"), pod("b2", waiting)]) == expected


@pytest.mark.parametrize("fault", ["CreateContainerConfigError", "ContainerCreating", "CrashLoopBackOff"])
async def test_a_workload_that_was_unhealthy_counts_only_if_the_chart_changes_it(fault):
    rollout, pods = await begun(STUCK, fault), [pod("a2"), pod("b1", fault)]

    assert ending(rollout, release("1.1.0", STUCK, generation=1), pods) == ("RolledOut", "", "passed", "done")
    assert ending(rollout, release("1.1.0", STUCK), pods)[0] == "RolloutStalled"


async def test_a_chart_that_breaks_pods_which_it_has_not_replaced_fails():
    pods = [pod("a1"), pod("b1", "CrashLoopBackOff")]

    assert ending(await begun(), release("1.1.0", STUCK, generation=1), pods)[:2] == (
        "RolloutFailed",
        "Crashed",
    )


@pytest.mark.parametrize("fields", [{"paused": True}, {"strategy": Strategy(on_delete=True)}])
async def test_a_chart_whose_pods_wait_for_a_person_gets_no_pass(fields):
    waiting = release("1.1.0", replace(READY, updated=0, unfinished="0 of 1 pods are updated"), **fields)

    assert ending(await begun(), waiting, [pod("a2"), pod("b1")]) == ("RolledOut", "NoPods", "", "done")


async def test_digests_that_cannot_be_checked_are_a_stall_and_no_pass():
    found = ending(await begun(), release("1.1.0"), [pod("a2"), pod("b2")], why_unverified="it is down")

    assert found == ("RolloutStalled", "DigestUnknown", "", "rolling")


async def test_a_merge_that_is_deployed_already_keeps_its_proposals_baseline():
    proposed = await begun()

    merged = await with_baseline(Pods([pod("a2"), pod("b1")]), release("1.1.0"), proposed, START)

    assert merged.baseline.revisions == ("a1", "b1")


@pytest.mark.parametrize(("is_beside", "phase"), [(True, "done"), (False, "reverting")])
async def test_a_rollback_waits_for_another_rollout_on_its_pods(is_beside, phase):
    done, asked = (
        (await begun()).replace(phase="done", verdict="passed"),
        [Rollback(cause="Requested", why="")],
    )
    seen = Observation(workload=release("1.1.0"), now=START, rollbacks=asked, is_beside_rollout=is_beside)

    step = next_step(UpdateSet(batches={"0": Batch(members=(done,))}), {"0": [seen]})

    assert [each.phase for each in step.update.rollouts()] == [phase]


@pytest.mark.parametrize(("state", "count"), [("Unknown", 1), ("OutOfSync", 0)])
def test_an_application_that_cannot_be_compared_keeps_its_workloads(state, count):
    resource = {
        "group": "apps",
        "kind": "Deployment",
        "namespace": "shop",
        "name": "a",
        "requiresPruning": True,
    }

    assert (
        len(application_workloads({"status": {"sync": {"status": state}, "resources": [resource]}})) == count
    )


async def test_a_failed_sync_is_not_judged_before_the_release_shows_its_version():
    rollout = (await begun()).replace(
        phase="pending", clocks=Progress(deadline=START + timedelta(minutes=15))
    )
    seen = Observation(workload=release("1.0.0"), now=START, sync=Sync(failure="the upgrade failed"))

    _, actions, [move] = next_step(UpdateSet(batches={"0": Batch(members=(rollout,))}), {"0": [seen]})

    assert (actions, move.step.event, move.step.rollout) == ({}, None, rollout)
