"""Short forms for the Jobs of `before` and of checks. The job controller is real, and the pods are simulated."""

import json

from tests.support.scene import tagged
from updater.kube.resources import JOBS, PODS
from updater.sandbox.node import FAULT_ANNOTATION
from updater.sandbox.processes import until

BACKUP = {"name": "backup", "job": {"cronJob": "{name}-backup"}}
MIGRATE = {"name": "migrate", "job": {"cronJob": "{name}-migrate", "useRelease": True}}
BOTH = ["JobStarted backup", "JobSucceeded backup", "JobStarted migrate", "JobSucceeded migrate"]
RUNS_ON = "NeverReady"
"""The fault of a Job's pod that runs until `finish` is called."""
CRASH = "CrashLoopBackOff"


def step(base, **job):
    return base | {"job": base["job"] | job}


async def backup_template(scene, name="web-backup", **options):
    return await scene.job_template(name, tagged(scene.release("tools", "1.0.0", signed=False)), **options)


async def jobs(scene):
    """By name, the earliest first."""
    items = await scene.api.items(JOBS, scene.namespace)
    return {
        each["metadata"]["name"]: each
        for each in sorted(items, key=lambda each: each["metadata"]["creationTimestamp"])
    }


async def finish(scene, record, fault="None"):
    """Ends the pod of the record's Job."""
    [pod] = await until(lambda: scene.api.items(PODS, scene.namespace, f"job-name={record['job']}"))
    await scene.break_pod(pod["metadata"]["name"], fault)


def set_fault(scene, cron_job, fault):
    """For the Jobs that are made from now on."""
    pod = {"metadata": {"annotations": {FAULT_ANNOTATION: fault}}}
    patch = {"spec": {"jobTemplate": {"spec": {"template": pod}}}}
    scene.kubectl("patch", f"cronjob/{cron_job}", "--patch", json.dumps(patch))


def story(*runs, name=None):
    """Their actions, each with its step if it has one."""
    records = (each for run in runs for each in run.records(event="action") if name in {None, each["name"]})
    return [" ".join(filter(None, [each["outcome"], each.get("step")])) for each in records]


async def status(scene, *words):
    """Waits until `updater status` has all of the words, and returns its text."""

    async def shown():
        run = scene.start("status", f"--updater-namespace={scene.namespace}", COLUMNS="1000")
        await run.exit_status()
        text = " ".join(run.log.read_text().split())
        return all(each in text for each in words) and text

    return await until(shown, f"status to show {words}")


async def reloaded(daemon):
    await until(lambda: "config reloaded" in daemon.log.read_text(), "a reload")
