"""What is read from a Job and its pods, in the shapes that a kubelet and the job controller give them."""

from datetime import UTC, datetime, timedelta

import pytest

from updater.kube.jobs import job_manifest, read_job_status, repositories_in
from updater.ledger.job_runs import JobRun
from updater.model.workload import Key
from updater.rollout.jobs import observed_run

NOW, AT = datetime(2027, 1, 2, tzinfo=UTC), "2027-01-02T00:00:00Z"
NEW = "registry.example/web:1.1.0@sha256:" + "a" * 64
RUN = JobRun(
    step="migrate",
    cron_job=Key("CronJob", "shop", "m"),
    name="m-1",
    state="due",
    images={"registry.example/web": NEW},
    digests=(NEW.partition("@")[2],),
)
RUNNING, WAITS = {"running": {"startedAt": AT}}, {"waiting": {"reason": "PodInitializing"}}
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


def exited(code, message="it said this"):
    return {"terminated": {"exitCode": code, "message": message}}


def waiting(reason, message):
    return {"waiting": {"reason": reason, "message": message}}


def pod(state, image=NEW, init=None, conditions=(), metadata=None, **container):
    """`init` has an init container's image, its state, and more of its spec."""
    spec = {"containers": [{"name": "main", "image": image} | container]}
    status = {"containerStatuses": [{"name": "main", "state": state}], "conditions": list(conditions)}
    if init:
        spec["initContainers"] = [{"name": "init", "image": init[0]} | dict(init[2:])]
        status["initContainerStatuses"] = [{"name": "init", "state": init[1]}]
    own = {"name": "m-1-x", "uid": "u", "resourceVersion": "1", "creationTimestamp": AT} | (metadata or {})
    return {"metadata": own, "spec": spec, "status": status}


def status(*pods, end=None, restart="Never"):
    ends = (
        [{"type": "Complete" if end == "Complete" else "Failed", "status": "True", "reason": end}]
        if end
        else []
    )
    template = {"spec": {"containers": [], "restartPolicy": restart}}
    job = {
        "metadata": {"name": "m-1", "creationTimestamp": AT},
        "spec": {"activeDeadlineSeconds": 60, "template": template},
        "status": {"conditions": ends},
    }
    return read_job_status(job, pods)


def follow(*statuses, now=NOW):
    run = RUN
    for each in statuses:
        run = observed_run(run, each, "", now)
    return run


BACKOFF, DEADLINE = "BackoffLimitExceeded", "DeadlineExceeded"
DELETED = {"deletionTimestamp": AT}
SIDECAR = ("restartPolicy", "Always")
# fmt: off
FAILURES = {
    "a crash": ([status(pod(exited(3)), end=BACKOFF)], "release", "(exit code 3): it said this"),
    "a crash whose pod is gone": (
        [status(pod(exited(3))), status(end=BACKOFF, restart="OnFailure")], "release", "exit code 3"),
    "a crash that we never saw": ([status(end=BACKOFF, restart="OnFailure")], "release", BACKOFF),
    "a crash, and a retry that runs out of time": (
        [status(pod(RUNNING), pod(exited(3))), status(end=DEADLINE)], "release", "timeout; container main"),
    "another image's crash": ([status(pod(exited(1), "flyway:9"), end=BACKOFF)], "job", "exit code 1"),
    "a crash after the release's init container": (
        [status(pod(exited(1), "flyway:9", (NEW, exited(0))), end=BACKOFF)], "release", "container main"),
    "a crash before the release has run": (
        [status(pod(WAITS, NEW, ("busybox", exited(1))), end=BACKOFF)], "job", "container init"),
    "a sidecar that is stopped beside a crash": (
        [status(pod(exited(3), NEW, ("proxy", exited(143), SIDECAR)), end=BACKOFF)], "release", "exit code 3"),
    "a hang": (
        [status(pod(RUNNING)), status(pod(exited(143), metadata=DELETED)), status(end=DEADLINE)], "release", "timeout"),
    "a hang before the release has run": (
        [status(pod(WAITS, NEW, ("busybox", RUNNING))), status(end=DEADLINE)], "job", "timeout"),
    "an eviction": (
        [status(pod(RUNNING)), status(pod(exited(137), conditions=[EVICTED]), end=BACKOFF)], "cluster", "evicted"),
    "a deleted pod": ([status(pod(RUNNING)), status(end=BACKOFF)], "cluster", "its pod was lost"),
    "a missing Secret": (
        [status(pod(waiting("CreateContainerConfigError", "no db"))), status(end=DEADLINE)], "cluster", "no db"),
    "a refused pull": (
        [status(pod(waiting("ErrImagePull", "403 Forbidden"))), status(end=DEADLINE)], "release", "403"),
    "a registry that is down": (
        [status(pod(waiting("ErrImagePull", "connection refused"))), status(end=DEADLINE)], "cluster", "refused"),
    "a quota": (
        [status()._replace(create_failure="exceeded quota"), status(end=DEADLINE)], "cluster", "exceeded quota"),
    "a timeout that we never saw": ([status(end=DEADLINE)], "cluster", "no pod was seen to start"),
    "a deleted Job": ([status(pod(RUNNING)), None], "unknown", "deleted"),
}
# fmt: on


@pytest.mark.parametrize("case", FAILURES)
def test_who_is_to_blame(case):
    statuses, cause, words = FAILURES[case]

    run = follow(*statuses)

    assert (run.state, run.cause) == ("failed", cause)
    assert words in run.detail


def test_a_message_that_may_be_the_log_is_left_out():
    crashed = pod(exited(1, "postgres://me:secret@db"), terminationMessagePolicy="FallbackToLogsOnError")

    assert follow(status(crashed, end=BACKOFF)).detail.endswith("(exit code 1)")


def test_a_success_after_a_retry_has_its_own_message_and_counts_for_six_hours():
    run = follow(
        status(pod(exited(1))), status(pod(exited(1)), pod(exited(0, "dump\n\x1b[2J")), end="Complete")
    )

    assert (run.state, run.detail, run.expires) == ("succeeded", "dump \\x1b[2J", NOW + timedelta(hours=6))


@pytest.mark.parametrize(("minutes", "is_overdue"), [(2, False), (4, True)])
def test_a_job_that_outlasts_its_deadline_is_overdue(minutes, is_overdue):
    assert follow(status(), now=NOW + timedelta(minutes=minutes)).is_overdue == is_overdue


def test_a_job_keeps_its_template_apart_from_what_a_deployer_tracks():
    env = [{"name": "TO", "value": "$(UPDATER_IMAGE)"}, {"name": "UPDATER_IMAGE", "value": "theirs"}]
    containers = {
        "initContainers": [{"name": "a", "image": "registry.example/web"}],
        "containers": [{"name": "b", "image": "registry.example/web-tools:1", "env": env}],
    }
    marks = {"kustomize.toolkit.fluxcd.io/name": "apps", "app.kubernetes.io/instance": "shop", "team": "a"}
    spec = {"activeDeadlineSeconds": 90, "ttlSecondsAfterFinished": 0, "template": {"spec": containers}}
    cron_job = {"spec": {"jobTemplate": {"metadata": {"labels": marks}, "spec": spec}}}

    job = job_manifest(cron_job, "m-1", RUN.images, {"UPDATER_IMAGE": NEW}, None)

    [init], [main] = job["spec"]["template"]["spec"].values()
    assert (init["image"], main["image"]) == (NEW, "registry.example/web-tools:1")
    assert main["env"] == [{"name": "UPDATER_IMAGE", "value": NEW}, env[0]]
    assert (job["spec"]["activeDeadlineSeconds"], job["spec"]["ttlSecondsAfterFinished"]) == (90, 86400)
    assert job["metadata"]["labels"] == {"team": "a", "app.kubernetes.io/managed-by": "kube-image-updater"}


def test_a_sidecars_image_alone_makes_no_migration():
    proxy = {"name": "proxy", "image": "registry.example/proxy:1", "restartPolicy": "Always"}
    pod_spec = {"initContainers": [proxy], "containers": [{"name": "main", "image": NEW}]}

    found = repositories_in({"spec": {"jobTemplate": {"spec": {"template": {"spec": pod_spec}}}}})

    assert (found.main, found.all - found.main) == ({"registry.example/web"}, {"registry.example/proxy"})
