"""CronJobs. Nothing rolls: the next Job simply starts from the new template."""

from updater.kube.kinds.kind import Kind
from updater.kube.pods import instant
from updater.kube.resources import Object, Resource
from updater.model.workload import Status


def _status(item: Object) -> Status:
    status = item.get("status") or {}
    started, succeeded = instant(status.get("lastScheduleTime")), instant(status.get("lastSuccessfulTime"))
    went_well = started and succeeded and succeeded >= started and not status.get("active")
    return Status(last_good_run=started if went_well else None)


CRON_JOB = Kind(
    Resource("batch/v1", "cronjobs", "CronJob"),
    "cj",
    _status,
    template_path=("spec", "jobTemplate", "spec", "template"),
)
