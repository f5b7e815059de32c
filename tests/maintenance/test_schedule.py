import base64
import json

import pytest

from updater.kube.cluster import Cluster
from updater.kube.resources import CONFIG_MAPS, SECRETS
from updater.maintenance.schedule import ScheduleTrigger
from updater.model.errors import CheckError
from updater.model.time import parse_instant as at
from updater.model.workload import Workload


def windows(*days):
    spans = [{"start": f"2026-06-{day}T02:00:00+02:00", "stop": f"2026-06-{day}T01:00:00Z"} for day in days]
    return json.dumps({"windows": spans})


async def store(scene, resource, name, text):
    data = {"hours": base64.b64encode(text.encode()).decode() if resource is SECRETS else text}
    item = {"apiVersion": "v1", "kind": resource.kind, "metadata": {"name": name}, "data": data}
    await scene.api.create(resource, scene.namespace, item)


@pytest.mark.parametrize(("resource", "place"), [(SECRETS, "secret"), (CONFIG_MAPS, "config_map")])
async def test_a_schedule_is_read_from_the_workloads_namespace(scene, resource, place):
    await store(scene, resource, "web-state", windows(20, 10, 15))
    trigger = ScheduleTrigger(Cluster(scene.api), "hours", **{place: "{name}-state"})
    web = Workload("Deployment", scene.namespace, "web")

    assert await trigger.is_open(web, at("2026-06-10T00:00Z"))
    assert not await trigger.is_open(web, at("2026-06-10T01:00Z"))
    assert await trigger.next_opening(web, at("2026-06-10T01:00Z")) == at("2026-06-15T00:00Z")


async def test_a_missing_malformed_or_past_schedule_cannot_be_evaluated(scene):
    trigger = ScheduleTrigger(Cluster(scene.api), "hours", secret="{name}")
    for name, text, fault in [
        ("missing", None, "doesn't exist"),
        ("past", windows(10), "still to come"),
        ("empty", windows(), "still to come"),
        ("text", "hunter2", "is not of the form"),
        ("dates", '{"windows": [{"start": "hunter2", "stop": 5}]}', "is not of the form"),
        ("backwards", windows(20).replace("T02", "T09"), "stops before it starts"),
    ]:
        if text:
            await store(scene, SECRETS, name, text)
        with pytest.raises(CheckError, match=fault) as failure:
            await trigger.is_open(Workload("Deployment", scene.namespace, name), at("2026-06-12T00:00Z"))
        assert "hunter2" not in str(failure.value)
