import pytest

from tests.support.scene import VOLUME, closed, tagged
from updater.sandbox.processes import until

QUICK = {"timeout": "3s"}


def outcomes(run, name="web"):
    return [each["outcome"] for each in run.records(name=name, event="action")]


@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [
        ("Deployment", "ImagePullBackOff", "ImagePullBackOff"),
        ("StatefulSet", "CrashLoopBackOff", "CrashLoopBackOff"),
        ("DaemonSet", "NeverReady", "never became ready"),
    ],
)
async def test_a_bad_release_is_rolled_back_and_a_newer_one_goes_ahead(scene, kind, fault, words):
    old = await scene.running(kind, "web", **({} if kind == "DaemonSet" else {"replicas": 3}))
    scene.release("web", "1.1.0", fault=fault)
    scene.configure(rollout=QUICK)
    daemon = scene.daemon()

    assert words in (await daemon.says("RolloutFailed"))["reason"]
    assert (await daemon.says("RolledBack"))["image"] == old
    await daemon.says("Held", hold="failed")
    assert (await scene.settled(kind, "web")).image_of("app") == old

    scene.configure()
    await until(lambda: any(each["event"] == "config reloaded" for each in daemon.lines))
    fix = scene.release("web", "1.1.1")
    await daemon.says("RolledOut", image=str(fix))


@pytest.mark.story
async def test_a_crash_during_the_soak_fails_the_rollout(scene):
    old = await scene.running("StatefulSet", "web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"soak": "1h"})
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.rollout and state.rollout.clocks.healthy_since)

    await scene.break_pod("web-0")

    assert "after it had been ready" in (await daemon.says("RolloutFailed"))["reason"]
    await daemon.says("PodDeleted")
    assert (await scene.settled("StatefulSet", "web")).image_of("app") == old


@pytest.mark.story
async def test_what_may_have_migrated_its_data_is_not_rolled_back(scene):
    await scene.running("StatefulSet", "web", volumeClaimTemplates=[VOLUME])
    bad = scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout=QUICK)

    assert "persistent volume" in (await scene.daemon().says("RolloutFailed"))["reason"]
    await scene.ledger_says(lambda state: state.finished("app") and not state.rollout)
    assert await scene.image("StatefulSet", "web") == str(bad)


async def test_runs_from_a_cron_job_roll_back_after_the_window_closed_and_the_workload_was_deselected(scene):
    old = await scene.running("StatefulSet", "web", replicas=2)
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout=QUICK)
    await scene.once()
    scene.configure(select={"kinds": ["CronJob"]}, maintenance=closed())

    async def freed():
        return (await scene.once()).records("PodDeleted")

    await until(freed)

    assert (await scene.settled("StatefulSet", "web")).image_of("app") == old


async def test_a_bad_release_reaches_at_most_max_concurrent_workloads(scene):
    names = [f"web-{number}" for number in range(5)]
    for name in names:
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0", fault="CrashLoopBackOff")
    scene.configure(rollout=QUICK | {"maxConcurrent": 2}, top={"interval": "1h"})
    daemon = scene.daemon()

    for name in names:
        await daemon.says("Held", name=name, hold="failed")

    assert len(daemon.records("Updated")) == 2
    assert len(daemon.records("Held", hold="concurrency")) == 3


async def test_waiting_workloads_take_each_slot_as_it_frees(scene):
    for number in range(3):
        await scene.running("Deployment", f"web-{number}", repository="web")
    scene.release("web", "1.1.0")
    scene.configure(rollout={"maxConcurrent": 1}, top={"interval": "1h"})
    daemon = scene.daemon()

    await until(lambda: len(daemon.records("RolledOut")) == 3)

    assert [each["outcome"] for each in daemon.records(event="action")] == ["Updated", "RolledOut"] * 3


async def test_a_workload_that_frees_a_slot_does_not_take_it_again_while_others_wait(scene):
    names = {f"web-{number}" for number in range(3)}
    for name in names:
        await scene.running("Deployment", name, repository="web", replicas=1)
    scene.release("web", "1.1.0")
    scene.configure(rollout={"maxConcurrent": 1, "soak": "4s"}, top={"interval": "1s"})
    daemon = scene.daemon()

    for count in (1, 2, 3):
        await until(lambda count=count: len(daemon.records("Updated")) >= count)
        scene.release("web", f"1.{count + 1}.0")

    assert {each["name"] for each in daemon.records("Updated")[:3]} == names


async def test_runs_from_a_cron_job_give_each_workload_its_turn_though_each_finds_a_new_release(scene):
    names, updated = [f"web-{number}" for number in range(3)], []
    for name in names:
        await scene.running("Deployment", name, repository="web", replicas=1)
    scene.configure(rollout={"maxConcurrent": 1, "soak": "0s"})

    for minor in (1, 2, 3):
        scene.release("web", f"1.{minor}.0")
        updated += [each["name"] for each in (await scene.once()).records("Updated")]
        await scene.settled("Deployment", updated[-1])

    assert sorted(updated) == names


async def test_an_undo_while_the_daemon_is_down_is_not_fought(scene):
    old = await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    scene.configure()
    await scene.once()
    await scene.settled("Deployment", "web")
    assert (await scene.once()).records("RolledOut")

    scene.kubectl("rollout", "undo", "deploy/web")

    assert (await scene.once()).records("Held", hold="reverted")
    assert await scene.image("Deployment", "web") == old
    await scene.ask("retry", "deploy/web")
    assert (await scene.once()).records("Updated", image=str(new))


async def test_someone_elses_image_in_mid_rollout_is_theirs(scene):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0", fault="NeverReady")
    theirs = tagged(scene.release("web", "1.0.5", signed=False, fault="CrashLoopBackOff"))
    scene.configure()
    daemon = scene.daemon()
    await daemon.says("Updated")

    scene.kubectl("set", "image", "deploy/web", f"app={theirs}")

    await daemon.says("Held", hold="reverted")
    await scene.ledger_says(lambda state: state.entry.holds.reverted and not state.rollout)
    assert outcomes(daemon) == ["Updated"]
    assert await scene.image("Deployment", "web") == theirs


async def test_the_owners_partition_ends_the_rollout_after_one_pod(scene):
    await scene.running("StatefulSet", "web", replicas=3, updateStrategy={"rollingUpdate": {"partition": 2}})
    new = scene.release("web", "1.1.0")
    scene.configure()

    await scene.daemon().says("RolledOut")

    assert [pod.name for pod in await scene.pods("StatefulSet", "web") if str(new) in pod.images] == ["web-2"]


@pytest.mark.parametrize("kind", ["StatefulSet", "DaemonSet"])
async def test_under_on_delete_the_pods_wait_and_hold_up_no_newer_release(scene, kind):
    await scene.running(kind, "web", updateStrategy={"type": "OnDelete"})
    scene.release("web", "1.1.0")
    scene.configure(rollout={"timeout": "1s"})
    daemon = scene.daemon()
    assert "wait to be deleted" in (await daemon.says("Updated"))["reason"]

    newer = scene.release("web", "1.2.0")
    await daemon.says("Updated", image=str(newer))
    await until(lambda: is_observed(scene, kind))
    scene.kubectl("delete", "pods", "--all", "--wait=false")

    await daemon.says("RolledOut", image=str(newer))
    assert outcomes(daemon) == ["Updated", "Updated", "RolledOut"]


async def is_observed(scene, kind):
    return (await scene.workload(kind, "web")).status.observed


async def test_after_promotes_the_very_digest_that_proved_healthy(scene):
    for name in ("staging", "prod"):
        await scene.running("Deployment", name, repository="web")
    proven = scene.release("web", "1.1.0")
    staging = scene.policy(name="staging", select={"names": ["staging"]})
    prod = scene.policy(name="prod", select={"names": ["prod"]}, rollout={"after": "staging"})
    scene.configure(staging, prod)
    assert (await scene.once()).records("Held", name="prod", hold="wave")
    await scene.settled("Deployment", "staging")

    scene.release("web", "1.1.0")
    await scene.once()

    assert await scene.image("Deployment", "prod") == str(proven)


async def test_a_healthy_retry_clears_the_failure_and_the_next_wave_goes_ahead(scene):
    for name in ("staging", "prod"):
        await scene.running("Deployment", name, repository="web", replicas=1)
    flaky = scene.release("web", "1.1.0", fault="ImagePullBackOff")
    staging = scene.policy(name="staging", select={"names": ["staging"]}, rollout={"timeout": "5s"})
    prod = scene.policy(name="prod", select={"names": ["prod"]}, rollout={"after": "staging"})
    scene.configure(staging, prod, top={"interval": "1h"})
    daemon = scene.daemon()
    await scene.ledger_says(
        lambda state: state.entry.offered and state.entry.offered["app"].hold == "failed", "staging"
    )
    del scene.box.registry.faults[flaky.digest]

    await scene.ask("retry", "deploy/staging")

    await daemon.says("RolledOut", name="prod", image=str(flaky))
    await scene.ledger_says(lambda state: state.finished("app"), "prod")
    assert not (await scene.ledger()).releases.get("staging", flaky.digest).failed


async def test_a_cron_job_vouches_for_a_digest_only_after_a_good_run(scene):
    await scene.running("CronJob", "job", repository="web")
    await scene.running("Deployment", "prod", repository="web")
    scene.release("web", "1.1.0")
    jobs = scene.policy(name="jobs", select={"kinds": ["CronJob"]})
    scene.configure(
        jobs,
        scene.policy(name="prod", select={"names": ["prod"]}, rollout={"after": "jobs"}),
        top={"interval": "1h"},
    )
    daemon = scene.daemon()
    await daemon.says("RolledOut", name="job")
    await daemon.says("Held", name="prod", hold="wave")

    ran = '{"status": {"lastScheduleTime": "2999-01-01T00:00:00Z", "lastSuccessfulTime": "2999-01-01T00:01:00Z"}}'
    scene.kubectl("patch", "cronjob/job", "--subresource=status", "--type=merge", "-p", ran)

    await daemon.says("Updated", name="prod")


async def test_under_on_delete_an_update_keeps_no_slot(scene):
    for number in range(3):
        await scene.running(
            "StatefulSet", f"db-{number}", repository="db", updateStrategy={"type": "OnDelete"}
        )
    scene.release("db", "1.1.0")
    scene.configure(rollout={"maxConcurrent": 1})

    assert len((await scene.once()).records("Updated")) == 3
