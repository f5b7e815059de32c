from datetime import timedelta

from updater.kube.cluster import Cluster
from updater.maintenance.trigger import UnhealthyTrigger
from updater.sandbox.processes import until


async def test_it_fires_once_a_pod_has_been_unready_for_long_enough(scene):
    cluster = Cluster(scene.api)
    trigger = UnhealthyTrigger(cluster, timedelta(minutes=5))
    await scene.running("StatefulSet", "db")
    assert await trigger.fires_at(await scene.workload("StatefulSet", "db")) is None

    async def short_of_pods():
        workload = await scene.workload("StatefulSet", "db")
        return workload.status.short_of_pods and workload

    await scene.break_pod("db-0")
    broken = await until(short_of_pods, "the unready pod")
    (since,) = [pod.since for pod in await cluster.pods(broken) if not pod.ready]

    assert not await trigger.is_open(broken, since + timedelta(seconds=299))
    assert await trigger.is_open(broken, since + timedelta(seconds=300))
