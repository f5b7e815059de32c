"""Deployments, StatefulSets, DaemonSets and CronJobs."""

from updater.kube.kinds.kind import Kind, is_observed, podless_since
from updater.kube.pods import condition, instant, message_of
from updater.kube.resources import Object, Resource
from updater.model.workload import Run, Status, Strategy


def _deployment_status(item: Object) -> Status:
    status, wanted = item.get("status") or {}, item["spec"].get("replicas", 1)
    existing, updated = status.get("replicas", 0), status.get("updatedReplicas", 0)
    available = status.get("availableReplicas", 0)
    unfinished = ""
    if updated < wanted:
        unfinished = f"{updated} of {wanted} pods are updated"
    elif existing > updated:
        unfinished = f"{existing - updated} old pods remain"
    elif available < updated:
        unfinished = f"{available} of {updated} updated pods are available"
    progress = condition(item, "Progressing")
    gave_up = progress.get("reason") == "ProgressDeadlineExceeded"
    return Status(
        observed=is_observed(item),
        wanted=wanted,
        existing=existing,
        ready=status.get("readyReplicas", 0),
        updated=updated,
        unfinished=unfinished,
        gave_up=instant(progress.get("lastUpdateTime")) if gave_up else None,
        replica_failure=message_of(condition(item, "ReplicaFailure")),
        podless_since=podless_since(item, wanted, existing),
    )


DEPLOYMENT = Kind(
    Resource("apps/v1", "deployments", "Deployment"), "deploy", _deployment_status, canary="deployment"
)


def _stateful_set_strategy(spec: Object) -> Strategy:
    update = spec.get("updateStrategy") or {}
    return Strategy(
        on_delete=update.get("type") == "OnDelete",
        ordered=spec.get("podManagementPolicy") != "Parallel",
        partition=(update.get("rollingUpdate") or {}).get("partition"),
        first_ordinal=(spec.get("ordinals") or {}).get("start", 0),
        min_ready_seconds=spec.get("minReadySeconds", 0),
    )


def _stateful_set_status(item: Object) -> Status:
    status, wanted = item.get("status") or {}, item["spec"].get("replicas", 1)
    existing, ready = status.get("replicas", 0), status.get("readyReplicas", 0)
    updated = status.get("updatedReplicas", 0)
    due = wanted - (_stateful_set_strategy(item["spec"]).partition or 0)
    unfinished = ""
    if ready < wanted:
        unfinished = f"{ready} of {wanted} pods are ready"
    elif updated < due:
        unfinished = f"{updated} of {due} pods are updated"
    return Status(
        observed=is_observed(item),
        wanted=wanted,
        existing=existing,
        ready=ready,
        updated=updated,
        unfinished=unfinished,
        revision=status.get("updateRevision", ""),
        podless_since=podless_since(item, wanted, existing),
    )


def partition_patch(partition: int | None) -> Object:
    """None restores a spec that had no `rollingUpdate` block."""
    return {"updateStrategy": {"rollingUpdate": None if partition is None else {"partition": partition}}}


STATEFUL_SET = Kind(
    Resource("apps/v1", "statefulsets", "StatefulSet"),
    "sts",
    _stateful_set_status,
    _stateful_set_strategy,
    canary="partition",
)


def _daemon_set_strategy(spec: Object) -> Strategy:
    return Strategy(
        on_delete=(spec.get("updateStrategy") or {}).get("type") == "OnDelete",
        min_ready_seconds=spec.get("minReadySeconds", 0),
    )


def _daemon_set_status(item: Object) -> Status:
    status = item.get("status") or {}
    wanted, existing = status.get("desiredNumberScheduled", 0), status.get("currentNumberScheduled", 0)
    updated, available = status.get("updatedNumberScheduled", 0), status.get("numberAvailable", 0)
    unfinished = ""
    if updated < wanted:
        unfinished = f"{updated} of {wanted} pods are updated"
    elif available < wanted:
        unfinished = f"{available} of {wanted} updated pods are available"
    return Status(
        observed=is_observed(item),
        wanted=wanted,
        existing=existing,
        ready=status.get("numberReady", 0),
        updated=updated,
        unfinished=unfinished,
        podless_since=podless_since(item, wanted, existing),
    )


DAEMON_SET = Kind(
    Resource("apps/v1", "daemonsets", "DaemonSet"), "ds", _daemon_set_status, _daemon_set_strategy
)


def _cron_job_status(item: Object) -> Status:
    status = item.get("status") or {}
    started, succeeded = instant(status.get("lastScheduleTime")), instant(status.get("lastSuccessfulTime"))
    active = tuple(each.get("name", "") for each in status.get("active") or ())
    if started is None or active:
        return Status(active_jobs=active)
    return Status(last_run=Run(started, succeeded is not None and succeeded >= started))


CRON_JOB = Kind(
    Resource("batch/v1", "cronjobs", "CronJob"),
    "cj",
    _cron_job_status,
    template_path=("spec", "jobTemplate", "spec", "template"),
)
