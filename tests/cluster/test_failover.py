import signal

import pytest

from tests.support.probes import metric, probe, sample_names
from tests.support.proxy import api_proxy, never
from updater.sandbox.processes import free_port, until


def said(run, event):
    return any(each["event"].startswith(event) for each in run.lines)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.story
async def test_a_standby_writes_nothing_and_then_finishes_the_leaders_rollout(scene, how):
    await scene.running("Deployment", "web")
    new, address = scene.release("web", "1.1.0"), f"127.0.0.1:{free_port()}"
    scene.configure(rollout={"canary": {"promote": "manual"}})
    leader = scene.daemon("--leader-elect")
    await until(lambda: said(leader, "leading"))
    standby = scene.daemon("--leader-elect", "--listen", address)

    async def standby_is_ready():
        return await probe(address, "/readyz") == 200

    await until(standby_is_ready)
    await scene.ledger_says(lambda state: state.rollout and state.rollout.phase == "canary")
    assert await metric(address, "updater_leader") == 0
    assert "updater_outcomes_total" in await sample_names(address)
    assert not standby.records()

    leader.process.send_signal(how)
    await leader.exit_status()
    holder = scene.kubectl("get", "lease/updater", "-o", "jsonpath={.spec.holderIdentity}")
    assert (holder == leader.lines[1]["identity"]) == (how == signal.SIGKILL)
    await scene.ask("approve", "deploy/web")

    await standby.says("RolledOut", image=str(new))
    assert await scene.names("Deployment") == ["web"]


async def test_a_leader_that_cannot_renew_stops_before_anyone_takes_over_and_leads_again_later(scene):
    old = await scene.running("Deployment", "web")
    scene.configure()

    async def lose_lease_requests(request):
        return await never() if "/leases" in request.path else None

    async with api_proxy(scene) as front:
        leader = scene.daemon("--leader-elect")
        await leader.says("NoNewVersion")
        scene.box.cluster.write_kubeconfig(scene.kubeconfig, scene.namespace)
        standby = scene.daemon("--leader-elect")
        front.hook = lose_lease_requests

        await until(lambda: said(standby, "leading"))
        assert said(leader, "lost the lease")
        standby.process.terminate()
        await standby.exit_status()
        scene.release("web", "1.1.0")
        assert await scene.image("Deployment", "web") == old

        front.hook = None
        await leader.says("Updated")
