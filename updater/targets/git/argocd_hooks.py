"""Checks what an Application says of its hooks against their Jobs.

Argo CD may judge a hook by the Job of the same name that it has just replaced, and so report a success at once.
"""

from http import HTTPStatus

from updater.kube.api import Api, ApiError
from updater.kube.pods import read_job
from updater.kube.resources import JOBS, Object, dig


async def with_live_hooks(api: Api, application: Object) -> Object:
    """The Application as it would read if Argo CD had seen the Jobs of its last sync."""
    operation = dig(application, "status", "operationState") or {}
    started, reported = operation.get("startedAt") or "", dig(operation, "syncResult", "resources") or []
    results = [await _checked(api, each, started) for each in reported]
    phases = {each["hookPhase"] for each, before in zip(results, reported, strict=True) if each is not before}
    if not phases:
        return application
    corrected = {
        "phase": "Failed" if "Failed" in phases else "Running",
        "message": "it reports a success, but a hook's Job has not succeeded",
        "syncResult": operation["syncResult"] | {"resources": results},
    }
    status = application["status"]
    history = [each for each in status.get("history") or () if each.get("deployStartedAt") != started]
    return application | {"status": status | {"operationState": operation | corrected, "history": history}}


async def _checked(api: Api, result: Object, started: str) -> Object:
    """Argo CD's word stands for a Job that is gone, or that we may not list."""
    is_job = result.get("hookType") and (result.get("group"), result.get("kind")) == ("batch", "Job")
    if not is_job or result.get("hookPhase") not in {"Running", "Succeeded"}:
        return result
    try:
        item = await api.list_one(JOBS, result["namespace"], result["name"])
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return result
    if item is None or item["metadata"]["creationTimestamp"] < started:
        return result
    if (job := read_job(item)) is None:
        return result | {"hookPhase": "Running"}
    return result | {"hookPhase": "Failed", "message": job.failure} if job.failure else result
