"""Jobs before an update, with containers that really run."""

import json
import re

import pytest

from tests.node.conftest import PROBE
from tests.support.scene import tagged
from updater.sandbox.namespace import manifest
from updater.sandbox.processes import until

MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
VOLUMES = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}


def bound_claim(scene):
    """The sandbox has no controller that binds volumes. Returns the volume's folder."""
    name, folder = scene.namespace, scene.directory / "volume"
    folder.mkdir()
    size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteOnce"]}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": modes | {"resources": {"requests": size}, "volumeName": name},
    }
    uid = scene.kubectl(
        "create", "-f-", "-ojsonpath={.metadata.uid}", stdin=json.dumps(claim | {"apiVersion": "v1"})
    )
    spec = modes | {
        "capacity": size,
        "hostPath": {"path": str(folder)},
        "claimRef": {"namespace": name, "name": "data", "uid": uid},
    }
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}
    scene.kubectl("create", "-f-", stdin=json.dumps(volume))
    scene.kubectl(
        "patch", "pvc/data", "--subresource=status", "--type=merge", '--patch={"status":{"phase":"Bound"}}'
    )
    return folder


def job_template(scene, name, image, restart="Never", **container):
    pod = VOLUMES | {"containers": [{"name": "job", "image": image} | MOUNT | container]}
    item = manifest("CronJob", name, "", pod, {"suspend": True})
    job = item["spec"]["jobTemplate"]["spec"]
    job["backoffLimit"], job["template"]["spec"]["restartPolicy"] = int(restart == "OnFailure"), restart
    scene.kubectl("create", "-f-", stdin=json.dumps(item))


async def test_the_data_of_a_failed_release_is_restored_from_the_backup_that_its_record_names(scene):
    rows = bound_claim(scene) / "rows"
    rows.write_text("42 orders")
    old = await scene.serving("StatefulSet", "backup", container=PROBE | MOUNT, pod=VOLUMES, replicas=1)
    name = {"name": "JOB", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}}
    job_template(
        scene, "web-backup", tagged(old), command=["/app", "copy", "/data/rows", "/data/$(JOB)"], env=[name]
    )

    scene.release("web", "1.1.0", "damage")

    failed, job = (
        await scene.says("RolloutFailed", unresolved="not-rolled-back"),
        (await scene.says("JobStarted"))["job"],
    )
    assert re.fullmatch(rf"Job {job} of step backup at \S+ \(/data/{job}\)", failed["backup"])
    assert rows.read_text() == "damaged"
    await scene.command("rollback", "statefulset/web", "--updater-namespace=updater", "--wait")
    job_template(scene, "restore", tagged(old), command=["/app", "copy", f"/data/{job}", "/data/rows"])
    scene.kubectl("create", "job", "restore", "--from=cronjob/restore")
    await until(lambda: rows.read_text() == "42 orders", "the restore")
    assert (await scene.settled("StatefulSet", "web")).image_of("app") == tagged(old)


@pytest.mark.parametrize("restart", ["Never", "OnFailure"])
async def test_a_failed_migration_has_its_exit_code_and_its_message(scene, restart):
    bound_claim(scene)
    old = await scene.serving("Deployment", "migrate", replicas=1)
    job_template(scene, "web-migrate", tagged(old), restart)

    scene.release("web", "1.1.0", "damage")

    reason = (await scene.says("RolloutFailed"))["reason"]
    assert "(exit code 3)" in reason
    assert reason.endswith(": the upgrade of the data failed")
    assert await scene.image("Deployment", "web") == tagged(old)
