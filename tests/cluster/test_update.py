import asyncio
import copy

import pytest

from tests.support.proxy import api_proxy, channel, proxy
from tests.support.scene import closed, tagged, window
from updater.kube.kinds import KINDS
from updater.kube.resources import SECRETS


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.story
async def test_the_image_is_pinned_and_nothing_else_of_the_spec_changes(scene, kind):
    old = await scene.running(kind, "web", pod={"terminationGracePeriodSeconds": 7})
    new, before = scene.release("web", "1.1.0"), await scene.get(kind, "web")
    scene.configure()

    [record] = (await scene.once()).records("Updated")

    expected = copy.deepcopy(before)
    KINDS[kind].template(expected)["spec"]["containers"][0]["image"] = str(new)
    after = await scene.get(kind, "web")
    assert after["spec"] == expected["spec"]
    assert "kube-image-updater" in {each["manager"] for each in after["metadata"]["managedFields"]}
    assert (record["previous_image"], record["image"], record["trigger"]) == (old, str(new), "always")
    assert record["verified_by"].startswith("cosign key cosign.pub (sha256:")
    assert {"timestamp", "level", "event", "kind", "namespace", "name", "policy", "reason"} < record.keys()


async def test_a_pass_with_nothing_to_do_writes_nothing(scene):
    await scene.running("Deployment", "web")
    scene.configure()
    await scene.once()

    async with api_proxy(scene) as front:
        run = await scene.once()

    assert [each["outcome"] for each in run.records()] == ["NoNewVersion"]
    assert {each.method for each in front.seen} == {"GET"}


@pytest.mark.parametrize("arguments", [["run", "--once", "--dry-run"], ["plan", "-o", "json"]])
@pytest.mark.story
async def test_a_dry_run_and_a_plan_only_read(scene, arguments):
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")

    async with api_proxy(scene) as front:
        printed = await scene.command(*arguments, "--config", scene.configure())

    assert "WouldUpdate" in printed
    assert str(new) in printed
    assert {each.method for each in front.seen} == {"GET"}


async def test_notify_mode_needs_no_maintenance_and_changes_no_workload(scene):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    policy = scene.policy(mode="notify")
    del policy["maintenance"]
    scene.configure(policy)

    assert (await scene.once()).records("WouldUpdate", next_version="1.1.0")
    assert await scene.image("Deployment", "web") == old


async def test_an_init_container_moves_in_the_same_patch(scene):
    old = tagged(scene.release("web", "1.0.0", signed=False))
    pod = {"initContainers": [{"name": "migrate", "image": old}]}
    await scene.deploy("StatefulSet", "web", old, pod=pod)
    new = scene.release("web", "1.1.0")
    scene.configure()

    await scene.once()

    workload = await scene.workload("StatefulSet", "web")
    assert {each.image for each in workload.containers} == {str(new)}
    assert workload.generation == 2


async def test_containers_on_one_version_wait_for_each_other(scene):
    images = {tag: tagged(scene.release("web", tag, signed=False)) for tag in ("1.0.0", "1.0.0-worker")}
    containers = [
        {"name": "app", "image": images["1.0.0"]},
        {"name": "worker", "image": images["1.0.0-worker"]},
    ]
    await scene.deploy("Deployment", "web", "", pod={"containers": containers})
    scene.release("web", "1.1.0")
    scene.configure()

    assert "together with container worker" in (await scene.once()).records(container="app")[0]["reason"]
    assert await scene.image("Deployment", "web") == images["1.0.0"]

    scene.release("web", "1.1.0-worker")
    assert len((await scene.once()).records("Updated")) == 2


async def test_each_container_follows_the_digest_of_its_own_tag(scene):
    tags = ("dev", "dev-chromium")
    containers = [{"name": tag, "image": str(scene.release("web", tag, signed=False))} for tag in tags]
    await scene.deploy("Deployment", "web", "", pod={"containers": containers})
    moved = [str(scene.release("web", tag)) for tag in tags]
    scene.configure(source={"digest": {}})

    await scene.once()

    assert [each.image for each in (await scene.workload("Deployment", "web")).containers] == moved
    assert len((await scene.once()).records("NoNewVersion")) == 2


async def test_an_untrusted_release_gives_way_to_the_next_best_and_then_fails_the_run(scene):
    await scene.running("Deployment", "web")
    good = scene.release("web", "1.1.0")
    scene.release("web", "1.2.0", signed=False)
    scene.configure()

    assert "1.2.0 is not trusted" in (await scene.once()).records("Updated")[0]["reason"]
    assert (await scene.once(status=1)).records("ImageNotTrusted", next_version="1.2.0")
    assert await scene.image("Deployment", "web") == str(good)


async def test_a_closed_window_names_the_next_one_and_hides_no_fault(scene):
    old = await scene.running("Deployment", "web")
    await scene.deploy("Deployment", "lost", f"{scene.box.registry.host}/no/such:1.0.0")
    scene.release("web", "1.1.0")
    scene.configure(maintenance=closed())

    run = await scene.once()

    assert run.records("MaintenanceNotTriggered", name="web", next_version="1.1.0", pending="Updated")[0][
        "next_window"
    ]
    assert run.records("MaintenanceNotTriggered", name="lost", pending="CheckFailed", level="warning")
    assert await scene.image("Deployment", "web") == old


async def test_a_window_is_acted_on_when_it_opens_whatever_the_interval(scene):
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    scene.configure(maintenance=window(opens_in=12), top={"interval": "1h"})
    daemon = scene.daemon()

    waiting = await daemon.says("MaintenanceNotTriggered")
    updated = await daemon.says("Updated", trigger="window")

    assert updated["timestamp"][:19] >= waiting["next_window"][:19]
    assert await scene.image("Deployment", "web") == str(new)


async def test_maintenance_that_closes_during_a_slow_check_stops_the_write(scene):
    new = scene.release("web", "1.1.0")
    async with channel(critical="yes") as releases:

        async def close_meanwhile(request):
            if request.path.endswith("/tags/list"):
                releases.answers["critical"] = "no"
                await asyncio.sleep(1.1)  # The trigger's answer is shared for a second.

        async with proxy(f"http://{scene.box.registry.host}", close_meanwhile) as front:
            old = f"{front.host}/{new.path}:1.0.0"
            await scene.deploy("Deployment", "web", old)
            registries = [{"host": front.host, "plainHttp": True}]
            scene.configure(
                maintenance={"triggers": [{"critical": {"url": releases.url}}]},
                top={"registries": registries},
            )
            run = await scene.once()

    assert [each["outcome"] for each in run.records()] == ["MaintenanceNotTriggered"]
    assert await scene.image("Deployment", "web") == old
    assert not (await scene.ledger()).sets.slots_taken("test")


async def test_a_schedule_is_read_from_the_workloads_secret(scene):
    for name in ("open", "past", "missing"):
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    for name, stop in (("open", "2999"), ("past", "2001")):
        windows = f'{{"windows": [{{"start": "2000-01-01T00:00:00Z", "stop": "{stop}-01-01T00:00:00Z"}}]}}'
        await scene.api.create(
            SECRETS, scene.namespace, {"metadata": {"name": f"{name}-state"}, "stringData": {"k": windows}}
        )
    schedule = {"secret": "{name}-state", "key": "k"}

    scene.configure(maintenance={"triggers": [{"schedule": schedule}]})
    run = await scene.once()
    assert [each["name"] for each in run.records("Updated", trigger="schedule")] == ["open"]
    assert "doesn't exist" in run.records("MaintenanceNotTriggered", name="missing")[0]["reason"]

    scene.configure(maintenance={"triggers": [{"schedule": schedule | {"onError": "open"}}]})
    assert {each["name"] for each in (await scene.once()).records("Updated")} == {"past", "missing"}


async def test_only_a_workloads_own_lasting_trouble_makes_it_unhealthy(scene):
    await scene.running("Deployment", "well", repository="web")
    broken = tagged(scene.release("web", "1.0.1", signed=False, fault="CrashLoopBackOff"))
    await scene.deploy("Deployment", "sick", broken)
    await scene.deploy("Deployment", "zero", broken, replicas=0)
    await scene.deploy("Deployment", "podless", broken, pod={"priorityClassName": "no-such-class"})
    scene.release("web", "1.1.0")
    scene.configure(maintenance={"triggers": [{"unhealthy": {"for": "3s"}}]}, top={"interval": "1h"})
    daemon = scene.daemon()

    for name in ("sick", "podless"):
        await daemon.says("Updated", name=name, trigger="unhealthy")

    assert len(daemon.records("Updated")) == 2


async def test_what_is_skipped_says_why(scene):
    old = tagged(scene.release("web", "1.0.0", signed=False))
    scene.release("web", "1.1.0")
    for name in ("marked", "argo", "flux"):
        await scene.deploy("Deployment", name, old)
    await scene.deploy("Deployment", "paused", old, paused=True)
    await scene.deploy("Deployment", "latest", old.removesuffix(":1.0.0"))
    await scene.deploy("Deployment", "garbled", "Not An Image")
    scene.kubectl("annotate", "deploy/marked", "image-updater/skip=true")
    scene.kubectl("annotate", "deploy/argo", "argocd.argoproj.io/tracking-id=x")
    scene.kubectl("label", "deploy/flux", "kustomize.toolkit.fluxcd.io/name=x")
    scene.configure()

    reasons = {each["name"]: each["reason"] for each in (await scene.once()).records("Skipped")}

    words = {
        "marked": "skip",
        "argo": "Argo CD",
        "flux": "Flux",
        "paused": "paused",
        "latest": "no version",
        "garbled": "read",
    }
    assert {name: word for name, word in words.items() if word in reasons[name]} == words
    scene.configure(select={"names": ["argo"], "managed": True})
    assert (await scene.once()).records("Updated", name="argo")


async def test_two_policies_on_one_workload_take_turns(scene):
    containers = [
        {"name": name, "image": tagged(scene.release(name, "1.0.0", signed=False))}
        for name in ("app", "side")
    ]
    await scene.deploy("Deployment", "web", "", pod={"containers": containers})
    new = [str(scene.release(name, "1.1.0")) for name in ("app", "side")]
    scene.configure(*(scene.policy(name=name, select={"containers": [name]}) for name in ("app", "side")))
    daemon = scene.daemon()

    await daemon.says("RolledOut", policy="side")

    assert daemon.records("Held", policy="side", hold="rollout")
    assert [each.image for each in (await scene.workload("Deployment", "web")).containers] == new


async def test_a_channel_and_a_base_image_speak_of_one_program(scene):
    await scene.deploy("Deployment", "web", "127.0.0.1:0/gone/web:v1.0.0-alpine")
    two = [{"name": name, "image": "127.0.0.1:0/gone/web:v1.0.0"} for name in ("app", "side")]
    await scene.deploy("Deployment", "two", "", pod={"containers": two})
    new = scene.release("web", "v1.3.0-alpine")
    async with channel(version=" 1.3.0\n") as releases:
        scene.configure(source={"channel": {"url": releases.url}}, baseImage=new.repository)
        run = await scene.once()

    assert await scene.image("Deployment", "web") == str(new)
    assert len(run.records("Skipped", name="two")) == 2
