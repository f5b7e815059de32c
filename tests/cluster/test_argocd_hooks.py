"""An Application that reports a success, against real Jobs."""

import pytest
import yaml

from tests.support.applications import hook
from updater.kube.pods import read_job
from updater.kube.resources import JOBS
from updater.sandbox.processes import until
from updater.targets.git.argocd_hooks import with_live_hooks

BEFORE, AFTER = "2000-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("fault", "name", "started", "phase"),
    [
        (None, "hook", BEFORE, "Succeeded"),
        ("CrashLoopBackOff", "hook", BEFORE, "Failed"),
        ("Unschedulable", "hook", BEFORE, "Running"),
        ("CrashLoopBackOff", "deleted", BEFORE, "Succeeded"),
        ("CrashLoopBackOff", "hook", AFTER, "Succeeded"),
    ],
)
async def test_a_hooks_own_job_has_the_last_word(scene, fault, name, started, phase):
    job = yaml.safe_load(hook("PostSync", str(scene.release("smoke", "1.0.0")), fault))
    await scene.api.create(JOBS, scene.namespace, job)

    async def has_settled():
        return phase == "Running" or read_job(await scene.api.get(JOBS, scene.namespace, "hook"))

    await until(has_settled)
    result = {"group": "batch", "kind": "Job", "namespace": scene.namespace, "name": name}
    results = [result | {"hookType": "PostSync", "hookPhase": "Succeeded"}]
    operation = {"phase": "Succeeded", "startedAt": started, "syncResult": {"resources": results}}
    application = {"status": {"operationState": operation, "history": [{"deployStartedAt": started}]}}

    status = (await with_live_hooks(scene.api, application))["status"]

    [found] = status["operationState"]["syncResult"]["resources"]
    assert (status["operationState"]["phase"], found["hookPhase"]) == (phase, phase)
    assert bool(status["history"]) == (phase == "Succeeded")
