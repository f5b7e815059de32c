from datetime import UTC, datetime

import pytest

from updater.kube.pods import read_pod

ENDED = {"exitCode": 1, "reason": "Error", "finishedAt": "2026-01-01T00:00:05Z"}
THEN = datetime(2026, 1, 1, 0, 0, 5, tzinfo=UTC)


@pytest.mark.parametrize(
    ("status", "fault", "crashed"),
    [
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, "", None),
        ({"state": {"terminated": ENDED | {"exitCode": 0}}}, "", None),
        ({"state": {"terminated": ENDED}}, "Error (exit code 1) in container app", THEN),
        ({"state": {"running": {}}, "lastState": {"terminated": ENDED}, "restartCount": 1}, "", THEN),
        ({"state": {"waiting": {"reason": "ErrImagePull"}}}, "ErrImagePull in container app", None),
    ],
)
def test_each_of_the_kubelets_reports_is_read(status, fault, crashed):
    metadata = {"name": "p", "uid": "u", "resourceVersion": "1", "creationTimestamp": "2026-01-01T00:00:00Z"}
    item = {
        "metadata": metadata,
        "spec": {"containers": []},
        "status": {"containerStatuses": [status | {"name": "app"}]},
    }

    pod = read_pod(item)

    assert (pod.fault, pod.crashed) == (fault, crashed)
