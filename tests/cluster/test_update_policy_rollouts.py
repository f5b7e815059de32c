"""Updates under UpdatePolicies: what stays the administrator's, and what outlasts a change."""

import asyncio
import json
import socket

import pytest
from aiohttp import web

from tests.support.gitops import MANUAL, actions
from tests.support.helm_releases import HelmController, from_repository
from tests.support.in_process import controller_of
from tests.support.proxy import proxy
from tests.support.scene import Scene, closed, tagged
from tests.support.update_policies import EVERYTHING, OPEN, Team, parent
from updater.kube.resources import PODS, SERVICES
from updater.sandbox.processes import until

CRASH = {"fault": "CrashLoopBackOff"}
MINOR, BROKEN = {"source": {"registry": {"allow": "minor"}}}, {"group": {"by": "a", "order": ["a b"]}}


@pytest.fixture
def team(scene):
    return Team(scene)


@pytest.fixture
async def other(box):
    async with Scene.open(box) as opened:
        yield Team(opened)
        await opened.clear()


def both(team, other):
    return {"namespaces": [team.scene.namespace, other.scene.namespace]}


def control(scene, *arguments):
    return scene.command(*arguments, f"--updater-namespace={scene.namespace}")


async def test_signatures_freezes_and_blocks_stay_the_administrators(scene, team):
    for name in ("unsigned", "blocked"):
        await scene.running("Deployment", name)
    scene.configure(parent(scene))
    await team.create(select={"names": ["*"]}, **OPEN)
    await scene.once()
    scene.release("unsigned", "1.1.0", signed=False)
    await control(scene, "block", tagged(scene.release("blocked", "1.1.0")))

    run = await scene.once(status=1)

    assert {(each["name"], each["outcome"]) for each in run.records(policy=team.name())} == {
        ("unsigned", "ImageNotTrusted"),
        ("blocked", "Held"),
    }
    scene.release("unsigned", "1.2.0")
    scene.configure(parent(scene), top={"freezes": [{"from": "2020-01-01", "to": "2999-01-01"}]})
    assert "a freeze" in (await scene.once()).records("MaintenanceNotTriggered", name="unsigned")[0]["reason"]


async def test_a_failure_is_held_for_that_team_alone_and_outlasts_its_policy(scene, team, other):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "worker", repository="web")
    for name in ("web", "plain"):
        await other.scene.deploy("Deployment", name, old)
    await scene.job_template("smoke", old, fault="CrashLoopBackOff")
    new = scene.release("web", "1.1.0")
    checks = [{"name": "smoke", "job": {"cronJob": "smoke"}}]
    await team.create(
        select={"kinds": ["Deployment"]}, rollout={"maxConcurrent": 1, "checks": checks}, **OPEN
    )
    scene.configure(parent(scene, select={"kinds": ["Deployment"]}), top=both(team, other))
    daemon = scene.daemon()
    failed = (await daemon.says("RolledBack", namespace=scene.namespace))["name"]
    spared = {"web": "worker", "worker": "web"}[failed]
    await daemon.says("Held", name=spared, hold="failed")
    await team.is_("Accepted", problems=2)

    await other.create(**OPEN)
    await daemon.says("RolledOut", namespace=other.scene.namespace, name="web")
    await team.delete()
    await scene.ledger_says(
        lambda state: state.key.namespace == scene.namespace and state.entry.holds.former_policies, spared
    )
    daemon.process.terminate()
    await daemon.exit_status()
    scene.configure(parent(scene, select={"kinds": ["Deployment"]}, **OPEN), top=both(team, other))
    await scene.once()
    run = await scene.once()

    assert await other.scene.image("Deployment", "plain") == str(new)
    assert {each["name"] for each in run.records("Held", hold="failed", policy="teams")} == {"web", "worker"}


async def test_a_failure_under_the_parent_holds_a_team_that_comes_later(scene, team):
    old = await scene.running("Deployment", "api", repository="web")
    scene.release("web", "1.1.0", **CRASH)
    scene.configure(parent(scene, **OPEN))
    daemon = scene.daemon()
    await daemon.says("RolledBack")
    await team.create()
    await team.is_("NoWorkloads")

    await scene.deploy("Deployment", "web", old)

    await daemon.says("Held", name="web", hold="failed", policy=team.name())


async def test_a_teams_pass_counts_for_its_parent_and_its_own_after_adds_to_the_configs(scene, team, other):
    old = await other.scene.running("Deployment", "web")
    for name in ("web", "first"):
        await scene.deploy("Deployment", name, old)
    other.scene.release("web", "1.1.0")
    staging = parent(scene, name="staging", select={"namespaces": [other.scene.namespace]})
    scene.configure(staging, parent(scene, rollout={"after": "staging"}, **OPEN), top=both(team, other))
    await team.create("first", rollout={"approval": True})
    await team.create(rollout={"after": "first"})
    daemon = scene.daemon()
    assert "policy staging" in (await daemon.says("Held", policy=team.name(), hold="wave"))["reason"]

    await other.create(**OPEN)

    await until(
        lambda: any(
            team.name("first") in each["reason"] for each in daemon.records("Held", policy=team.name())
        )
    )
    await scene.ledger_says(lambda state: state.entry.offered["app"].hold == "approval", "first")
    await scene.ask("approve", "deploy/first")
    await daemon.says("RolledOut", policy=team.name())
    assert [each["policy"] for each in daemon.records("RolledOut")] == [
        other.name(),
        team.name("first"),
        team.name(),
    ]


async def test_slots_count_within_the_parents_and_a_waiting_team_blocks_no_other(scene, team):
    names = ["a-0", "a-1", "a-2", "b-0", "b-1", "c"]
    for name in names:
        await scene.running("Deployment", name, repository="web")
    scene.release("web", "1.1.0")
    await team.create("a", select={"names": ["a-*"]}, rollout={"maxConcurrent": 1})
    await team.create("b", select={"names": ["b-*"]}, rollout={"maxConcurrent": "unlimited"})
    scene.configure(parent(scene, rollout={"maxConcurrent": 2, "soak": "1s"}, **OPEN))
    daemon = scene.daemon()

    await until(lambda: len(daemon.records("RolledOut")) == len(names))

    in_flight, most = set(), []
    for each in daemon.records(event="action"):
        in_flight ^= {each["name"]}
        most.append((len(in_flight), sum(name.startswith("a") for name in in_flight)))
    assert tuple(map(max, zip(*most, strict=True))) == (2, 1)


@pytest.mark.parametrize("paused", ["parent", "own"])
async def test_a_pause_covers_the_team_and_outlasts_its_policy(scene, team, paused):
    old = await scene.running("Deployment", "web")
    await team.create()
    scene.configure(parent(scene, **OPEN))
    daemon, name = scene.daemon(), "teams" if paused == "parent" else team.name()
    await scene.ledger_says(lambda state: state.entry.offered)
    await control(scene, "pause", "--policy", name)
    assert (await daemon.says("Paused", policy=name)).get("parent_policy", name) == "teams"
    scene.release("web", "1.1.0")
    await daemon.says("Held", hold="paused", policy=team.name())

    await team.delete()
    await daemon.says("Held", hold="paused", policy="teams")
    await team.create("renamed", select={"names": ["web"]})
    await daemon.says("Held", hold="paused", policy=team.name("renamed"))

    await scene.ledger_says(lambda state: team.name("renamed") in state.policy_names)
    assert f"updater resume --policy {name}" in await control(scene, "status", "--policy=teams")
    (row,) = json.loads(await control(scene, "status", "-o", "json", "--policy", team.name("renamed")))
    assert (row["policy"], row["parent_policy"], await scene.image("Deployment", "web")) == (
        team.name("renamed"),
        "teams",
        old,
    )
    await control(scene, "resume", "--policy", name)
    await daemon.says("RolledOut")


@pytest.mark.parametrize("change", ["deleted", "invalid", "narrowed", "deleted while down"])
async def test_a_rollout_is_still_taken_back_after_its_policy_is(scene, team, change):
    old = await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    await team.create(rollout={"soak": "1h"}, **OPEN)
    scene.configure(parent(scene))
    daemon = scene.daemon()
    await daemon.says("Updated")
    await scene.settled("Deployment", "web")

    if change == "deleted while down":
        daemon.kill()
    await (
        team.delete()
        if "deleted" in change
        else team.change(**BROKEN if change == "invalid" else {"select": {"names": ["x"]}})
    )
    daemon = scene.daemon() if change == "deleted while down" else daemon
    await (
        daemon.says("Held", hold="policy")
        if change == "invalid"
        else daemon.says("MaintenanceNotTriggered", policy="teams")
    )
    assert await scene.image("Deployment", "web") == str(new)
    await scene.break_pod(
        next(each.name for each in await scene.pods("Deployment", "web") if not each.terminating)
    )

    await daemon.says("RolledBack")
    assert (await scene.image("Deployment", "web")).startswith(old)


async def test_an_invalid_one_holds_its_workloads_and_its_canary_until_it_is_mended(scene, team):
    old = await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    await team.create(rollout={"canary": {"promote": "manual"}}, **MINOR)
    scene.configure(parent(scene, source={"registry": {"allow": "patch"}}, **OPEN))
    daemon = scene.daemon()
    await scene.ledger_says(lambda state: state.rollout and state.rollout.is_in_canary)

    await team.change(source={"registry": {"range": "not a range"}})
    assert "spec.source.registry.range" in await team.is_("Invalid", workloads=1)
    scene.release("web", "1.0.1")
    await scene.ask("approve", "deploy/web")
    await scene.ask("now", "deploy/web", "--force")
    await scene.ledger_says(
        lambda state: state.entry.requests.approved and len(state.entry.requests.seen) == 2
    )

    assert (await scene.image("Deployment", "web"), actions(daemon)) == (old, ["CanaryStarted"])
    await team.change(source={"registry": {"range": None}})
    await daemon.says("Updated", image=str(new))


async def test_a_decision_is_not_written_once_its_policy_has_changed(scene, team):
    asked, may_answer = asyncio.Event(), asyncio.Event()

    async def slow(request):
        if request.path.endswith("/manifests/1.1.0"):
            asked.set()
            await may_answer.wait()

    async with proxy(f"http://{scene.box.registry.host}", slow) as front:
        old = f"{front.host}/{scene.release('web', '1.0.0').path}:1.0.0"
        await scene.deploy("Deployment", "web", old)
        scene.release("web", "1.1.0")
        scene.configure(parent(scene, **OPEN), top={"registries": [{"host": front.host, "plainHttp": True}]})
        daemon = scene.daemon()
        await asked.wait()

        await team.create(maintenance=closed())
        await team.is_("Accepted")
        may_answer.set()

        await daemon.says("MaintenanceNotTriggered", policy=team.name())
    assert (await scene.image("Deployment", "web"), actions(daemon)) == (old, [])


async def test_a_group_of_the_config_stays_whole_when_a_team_takes_one_member(scene, team):
    old = await scene.running("Deployment", "web")
    await scene.running("Deployment", "worker", repository="web")
    scene.kubectl("label", "deploy", "--all", "part-of=shop")
    scene.release("web", "1.1.0")
    await team.create(maintenance=closed())
    scene.configure(parent(scene, group={"by": "part-of"}, **OPEN))
    daemon = scene.daemon()

    await daemon.says("Held", name="worker", hold="group")

    assert await scene.image("Deployment", "worker") == old
    await team.change(**OPEN)
    await until(lambda: len(daemon.records("RolledOut")) == 2)


async def test_a_pull_request_outlasts_an_invalid_policy_and_a_deleted_one(scene, team, repo):
    await repo.plain()
    scene.release("web", "1.1.0")
    await team.create()
    repo.configure(MANUAL, name="teams", delegate=EVERYTHING)
    daemon = scene.daemon()
    await daemon.says("Proposed", policy=team.name())

    await team.change(**BROKEN)
    await daemon.says("Held", hold="policy")
    await team.delete()
    await daemon.says("Held", hold="review", policy="teams")

    (pull,) = repo.pulls()
    assert (pull["state"], "@teams" in pull["body"]) == ("open", False)


async def test_a_chart_is_refined_only_by_one_that_selects_charts(scene, team, shop):
    shop.publish("1.0.0")
    await HelmController(shop).install(from_repository(shop))
    shop.publish("1.1.0")
    shop.configure(delegate=EVERYTHING, maintenance=closed())
    await team.create("all", select={"names": ["*"]}, **OPEN)
    daemon = scene.daemon()
    await daemon.says("MaintenanceNotTriggered", chart="shop")

    await team.create("shop", select={"charts": ["shop"]}, **OPEN)

    await daemon.says("Updated", chart="shop", policy=team.name("shop"))
    await team.is_("Accepted", "shop", workloads=1)
    await scene.ledger_says(lambda state: state.entry.running)
    daemon.kill()
    await team.change("shop", minAge="1s")
    restarted = scene.daemon()
    await team.is_("Accepted", "shop", workloads=1)
    assert "shop is NoWorkloads" not in restarted.log.read_text()


async def test_the_ledger_forgets_the_releases_of_a_deleted_one(scene, team):
    await scene.running("Deployment", "web")
    new = scene.release("web", "1.1.0")
    await team.create(minAge="1d")
    scene.configure(parent(scene))
    scene.daemon()
    await scene.stored_release(f"{team.name()}@teams", new.digest)

    await team.delete()

    async def is_forgotten():
        return not (await scene.ledger()).releases.teams.policies

    await until(is_forgotten)


def service(scene, **spec):
    return scene.api.create(
        SERVICES, scene.namespace, {"metadata": {"name": "web"}, "spec": {"ports": [{"port": 80}]} | spec}
    )


HOME = {
    "rollout": {
        "checks": [{"name": "home", "http": {"url": "http://{name}.{namespace}/ready"}, "every": "1s"}]
    }
}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (None, "doesn't exist"),
        (
            {"type": "ExternalName", "externalName": "localhost", "selector": {"app": "web"}},
            "is an ExternalName",
        ),
        ({}, "has no selector"),
        ({"selector": {"app": "web"}, "ports": [{"port": 81}]}, "has no port 80"),
    ],
)
async def test_no_update_starts_whose_check_is_not_of_a_service_with_a_selector(scene, team, spec, words):
    old = await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    if spec is not None:
        await service(scene, **spec)
    await team.create(**HOME, **OPEN)
    scene.configure(parent(scene))

    run = await scene.once(status=1)

    assert (words in run.records("CheckFailed")[0]["reason"], await scene.image("Deployment", "web")) == (
        True,
        old,
    )


@pytest.mark.parametrize("is_headless", [False, True])
async def test_a_teams_request_goes_to_its_services_own_address_and_stops_when_that_changes(
    scene, team, monkeypatch, is_headless
):
    await scene.running("Deployment", "web")
    scene.release("web", "1.1.0")
    made = await service(scene, selector={"app": "web"}, **{"clusterIP": "None"} if is_headless else {})
    await team.create(rollout=HOME["rollout"] | {"soak": "1h"}, **OPEN)
    scene.configure(parent(scene))
    wanted, connect = [], socket.socket.connect

    async def answer(_request):
        return web.Response()

    async with proxy("", answer) as server:

        def as_kube_proxy(self, address):
            if address[0] != "127.0.0.1":
                wanted.append(address)
                address = ("127.0.0.1", int(server.host.rpartition(":")[2]))
            return connect(self, address)

        monkeypatch.setattr(socket.socket, "connect", as_kube_proxy)
        async with controller_of(scene):
            await until(lambda: server.seen)
            pods = [each["status"].get("podIP") for each in await scene.api.items(PODS, scene.namespace)]
            await scene.api.patch(SERVICES, scene.namespace, "web", {"spec": {"selector": None}})
            await scene.ledger_says(
                lambda state: state.rollout and "has no selector" in str(state.rollout.clocks.checks)
            )

    assert set(wanted) <= {(each, 80) for each in (pods if is_headless else [made["spec"]["clusterIP"]])}
    assert (server.seen[0].host, server.seen[0].path) == (f"web.{scene.namespace}.svc", "/ready")
