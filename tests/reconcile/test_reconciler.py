import asyncio

from aiohttp import web

from tests.support.in_process import components_of
from tests.support.proxy import never, proxy
from updater.daemon.controller import LIVENESS_SECONDS
from updater.reconcile import reconciler
from updater.rollout.writes import Writes
from updater.sandbox.processes import until


async def test_deciding_changes_neither_the_ledger_nor_the_cluster(scene):
    await scene.running("Deployment", "web", replicas=0)
    release = scene.release("web", "1.1.0")
    scene.configure()
    before = await scene.versions()

    async with components_of(scene) as components:
        [workload], [policy] = components.workloads, components.policies.in_order
        decider = components.reconciler.coordinator.decisions.decider
        decision = await decider.decide(components.ledger.state_of(workload), policy, workload.containers)

        assert decision.updates["app"].image == release
        assert (list(components.ledger.workloads), len(components.ledger.releases)) == ([], 0)
    assert await scene.versions() == before


async def test_max_concurrent_holds_when_other_reconciles_run_between_reserving_and_storing(
    scene, monkeypatch
):
    for number in range(6):
        await scene.running("Deployment", f"web-{number}", repository="web", replicas=0)
    scene.release("web", "1.1.0")
    scene.configure(rollout={"maxConcurrent": 2})
    send, may_store, starting = Writes.send, asyncio.Event(), []

    async def send_later(self, attempt, *arguments):
        starting.extend(attempt.loaded.states)
        await may_store.wait()
        return await send(self, attempt, *arguments)

    monkeypatch.setattr(Writes, "send", send_later)
    async with components_of(scene) as components:
        log = components.reporter.log
        reconciles = asyncio.gather(*map(components.reconcile, components.all_keys()))
        await until(lambda: len(starting) + len(log.find("Held", hold="concurrency")) == 6)
        may_store.set()
        await reconciles

    assert len(starting) == len(log.find("Updated")) == 2


async def test_a_registry_that_never_answers_ends_the_reconcile_before_the_liveness_limit(scene, monkeypatch):
    assert reconciler.TIMEOUT_SECONDS < LIVENESS_SECONDS
    monkeypatch.setattr(reconciler, "TIMEOUT_SECONDS", 0.5)

    async with proxy("", lambda request: never()) as slow:
        await scene.deploy("Deployment", "web", f"{slow.host}/web:1.0.0", replicas=0)
        scene.configure(top={"registries": [{"host": slow.host, "plainHttp": True}]})
        async with components_of(scene) as components:
            [result] = (await components.reconcile(*components.all_keys())).values()

    [record] = components.reporter.log.find("CheckFailed")
    assert result.failed
    assert "too slow" in record.reason


async def test_min_age_starts_although_an_older_candidate_cannot_be_checked(scene):
    async def break_older(request):
        return web.Response(status=500) if request.path.endswith("/manifests/1.1.0") else None

    old, _, newest = (scene.release("web", tag, signed=False) for tag in ("1.0.0", "1.1.0", "1.2.0"))
    async with proxy(f"http://{scene.box.registry.host}", break_older) as front:
        await scene.deploy("Deployment", "web", f"{front.host}/{old.path}:1.0.0", replicas=0)
        registries = [{"host": front.host, "plainHttp": True}]
        scene.configure(minAge="1d", verify=[{"unsigned": {}}], top={"registries": registries})
        async with components_of(scene) as components:
            await components.reconcile(*components.all_keys())

    assert components.reporter.log.find("CheckFailed")
    assert components.ledger.releases.get("test", newest.digest)


async def test_no_workload_idles_while_the_ledger_cannot_be_read(scene):
    await scene.running("Deployment", "web", replicas=0)
    scene.configure()

    async with components_of(scene) as components:
        [key] = components.all_keys()
        assert (await components.reconcile(key))[key].subscriptions
        components.ledger.problem = "it is damaged"
        assert (await components.reconcile(key))[key].subscriptions is None
