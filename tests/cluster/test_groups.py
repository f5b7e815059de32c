"""Workloads that move to one version together."""

import pytest

from tests.cluster.test_verdicts import NO_POLL
from tests.support.scene import tagged
from updater.sandbox.processes import until

MEMBERS = {"db-migrate": "DaemonSet", "web": "Deployment", "worker": "Deployment"}
GROUP = {"by": "part-of", "order": ["*-migrate", "web", "*"]}


async def deploy(scene, group="shop", members=MEMBERS):
    for name, kind in members.items():
        await scene.running(kind, name)
        scene.kubectl("label", f"{kind}/{name}", f"part-of={group}")


def story(daemon):
    return [(each["name"], each["outcome"]) for each in daemon.records(event="action")]


@pytest.mark.story
async def test_they_take_the_newest_version_that_verifies_for_all_in_their_order(scene):
    await deploy(scene)
    for name in MEMBERS:
        scene.release(name, "1.1.0")
        scene.release(name, "1.2.0", signed=name != "worker")
    scene.release("web", "1.3.0")
    scene.configure(group=GROUP, rollout={"maxConcurrent": 1}, top=NO_POLL)
    daemon = scene.daemon()

    await daemon.says("RolledOut", name="worker")

    assert story(daemon) == [(name, outcome) for name in MEMBERS for outcome in ("Updated", "RolledOut")]
    assert {each["next_version"] for each in daemon.records("Updated")} == {"1.1.0"}


@pytest.mark.parametrize(
    ("fault", "outcome", "name"),
    [("None", "RolledOut", "web"), ("CrashLoopBackOff", "RolledBack", "db-migrate")],
)
async def test_a_step_of_cron_jobs_waits_for_a_job_on_the_release(scene, fault, outcome, name):
    await deploy(scene, members={"web": "Deployment"})
    await scene.job_template("db-migrate", tagged(scene.release("db-migrate", "1.0.0")), fault=fault)
    scene.kubectl("patch", "cronjob/db-migrate", '--patch={"spec": {"suspend": false}}')
    scene.kubectl("label", "cronjob/db-migrate", "part-of=shop")
    for each in ("db-migrate", "web"):
        scene.release(each, "1.1.0")
    scene.configure(group=GROUP)
    daemon = scene.daemon()
    await daemon.says("Held", name="web", reason_code="AwaitingJob")

    scene.kubectl("create", "job", "by-hand", "--from=cronjob/db-migrate")

    await daemon.says(outcome, name=name)
    assert bool(daemon.records("Updated", name="web")) == (fault == "None")


async def test_one_that_has_a_release_waits_for_the_others(scene):
    await deploy(scene)
    scene.release("web", "1.1.0")
    scene.configure(group=GROUP)

    assert [each["name"] for each in (await scene.once()).records("Held", hold="group")] == ["web"]


@pytest.mark.parametrize("rollback", ["auto", False])
async def test_a_failure_stops_the_rest_and_takes_back_those_before(scene, rollback):
    await deploy(scene, members=MEMBERS | {"last": "Deployment"})
    for name in [*MEMBERS, "last"]:
        scene.release(name, "1.1.0", fault="CrashLoopBackOff" if name == "worker" else None)
    scene.configure(
        group=GROUP | {"order": ["*-migrate", "web", "worker"]}, rollout={"rollback": rollback}, top=NO_POLL
    )
    daemon = scene.daemon()

    if rollback:
        await until(lambda: {each["name"] for each in daemon.records("RolledBack")} == MEMBERS.keys())
    else:
        await until(lambda: "group shop runs different versions" in daemon.log.read_text())

    await until(
        lambda: [
            each
            for each in daemon.records("Held", name="last")
            if "fail" in each["reason"] or "differ" in each["reason"]
        ]
    )
    assert [name for name, outcome in story(daemon) if outcome == "Updated"] == list(MEMBERS)


async def test_a_group_takes_one_slot_and_keeps_it_between_its_steps(scene):
    for group in "ab":
        await deploy(scene, group, {f"{group}-{each}": "Deployment" for each in ("first", "second", "third")})
        for each in ("first", "second", "third"):
            scene.release(f"{group}-{each}", "1.1.0", signed=False)
    scene.configure(
        group={"by": "part-of", "order": ["*-first"]},
        verify="unsigned",
        rollout={"maxConcurrent": 1, "soak": "2s"},
        top=NO_POLL,
    )
    daemon = scene.daemon()

    await until(lambda: len(daemon.records("RolledOut")) == 6)

    told = story(daemon)
    assert len({name[0] for name, _ in told[:6]}) == 1
    assert [outcome for _, outcome in told[:6]] == [
        "Updated",
        "RolledOut",
        "Updated",
        "Updated",
        "RolledOut",
        "RolledOut",
    ]


TWO = {"web": "Deployment", "worker": "Deployment"}


async def two_with_a_release(scene, **fields):
    await deploy(scene, members=TWO)
    for name in TWO:
        scene.release(name, "1.1.0")
    scene.configure(**{"group": GROUP} | fields)


async def test_a_workload_that_joins_a_finished_group_and_fails_goes_back_alone(scene):
    await two_with_a_release(scene)
    daemon = scene.daemon()
    await daemon.says("RolledOut", name="worker")
    await scene.running("Deployment", "late")
    scene.kubectl("label", "deploy/late", "part-of=shop")
    scene.release("late", "1.1.0", fault="CrashLoopBackOff")

    await daemon.says("RolledBack", name="late")
    await scene.ledger_says(lambda state: "late 1.0.0, web 1.1.0" in state.entry.offered["app"].reason, "web")
    assert [name for name, outcome in story(daemon) if outcome == "RolledBack"] == ["late"]


@pytest.mark.parametrize("annotation", ["skip=true", "skip.app=true"])
async def test_a_member_that_its_team_skips_holds_up_nobody(scene, annotation):
    await two_with_a_release(scene)
    scene.kubectl("annotate", "deploy/worker", f"image-updater/{annotation}")

    assert [each["name"] for each in (await scene.once()).records("Updated")] == ["web"]


async def test_one_retry_starts_a_group_whose_members_share_an_image(scene):
    for name in TWO:
        await scene.running("Deployment", name, repository="app")
        scene.kubectl("label", f"deploy/{name}", "part-of=shop")
    scene.release("app", "1.1.0")
    scene.configure(group=GROUP, rollout={"soak": "3s"})
    daemon = scene.daemon()
    await daemon.says("Updated", name="worker")
    await scene.settled("Deployment", "worker")
    for pod in await scene.pods("Deployment", "worker"):
        if "1.1.0" in pod.containers[0].image:
            await scene.break_pod(pod.name)
    for name in TWO:
        await daemon.says("RolledBack", name=name)
    # The command reads the ledger, which has a hold a little later than the log.
    await scene.ledger_says(
        lambda state: any(each.hold == "failed" for each in state.entry.offered.values()), "worker"
    )

    await scene.ask("retry", "deploy/worker")

    await daemon.says("RolledOut", name="worker")
    assert "1.1.0" in await scene.image("Deployment", "web")


async def test_a_canary_that_nobody_promotes_is_reported_once_the_others_have_moved(scene):
    await two_with_a_release(scene, group={"by": "part-of"}, rollout={"canary": {"promote": "manual"}})
    daemon = scene.daemon()
    for name in TWO:
        await daemon.says("CanaryStarted", name=name)
    assert "different versions" not in daemon.log.read_text()

    await scene.ask("approve", "deploy/web")

    await until(
        lambda: "different versions: web 1.1.0, worker 1.0.0" in daemon.log.read_text(), "the warning"
    )


async def test_a_first_step_that_is_unhealthy_on_the_version_is_reported(scene):
    await deploy(scene, members=TWO)
    scene.release("worker", "1.1.0")
    scene.kubectl(
        "set", "image", "deploy/web", f"app={scene.release('web', '1.1.0', fault='CrashLoopBackOff')}"
    )
    scene.configure(group=GROUP)

    assert "different versions: web 1.1.0, worker 1.0.0" in (await scene.once()).log.read_text()
