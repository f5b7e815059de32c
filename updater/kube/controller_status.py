"""Works out a workload's status from what its operator, Argo Rollouts or Flagger says, and from its pods."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from updater.kube.kinds.custom import EXPRESSIONS, CustomKind, status_checksum
from updater.kube.kinds.expressions import evaluate
from updater.kube.resources import Object, dig
from updater.model.image import digest_of, is_same_image
from updater.model.pod import Pod
from updater.model.text import excerpt
from updater.model.workload import ControllerStatus, Status, Workload

_MAX_MESSAGE_LENGTH = 400
_MESSAGE_FIELDS = ("phase", "message", "phaseReason", "reason")
# Its own thread, so that requests which wait for CEL take none from other work.
_thread = ThreadPoolExecutor(1)


def subject(item: Object, kind: CustomKind) -> str:
    return f"{kind.resource.kind} {item['metadata']['name']}"


def not_observed(item: Object, kind: CustomKind) -> ControllerStatus:
    return ControllerStatus(unfinished=f"the controller of {subject(item, kind)} has yet to see the change")


async def read_status(item: Object, kind: CustomKind) -> ControllerStatus:
    return await asyncio.get_running_loop().run_in_executor(_thread, status_of, item, kind)


def status_of(item: Object, kind: CustomKind) -> ControllerStatus:
    """It blocks. A status that is missing or behind says nothing: neither current, nor failed, nor paused."""
    who, status = subject(item, kind), item.get("status")
    if not status or not isinstance(status, dict):
        return ControllerStatus(unfinished=f"{who} has no status", checksum=status_checksum(item))
    observed = status.get("observedGeneration")
    if observed is not None and str(observed) != str(item["metadata"].get("generation")):
        return not_observed(item, kind)
    answers = dict(zip(EXPRESSIONS, evaluate(kind.expressions, item), strict=True))
    said = f": {message}" if (message := _message(status)) else ""
    failure = f"{who} has failed{said}" * answers["failed"].is_true
    pause = f"{who} waits{said}" * answers["paused"].is_true
    errors = (
        f"`{name}` can't be evaluated on {who}: {excerpt(each.error)}"
        for name, each in answers.items()
        if each.error
    )
    error, current = next(errors, ""), answers["current"]
    lacking = f", which finds no field {excerpt(current.missing)}" * bool(current.missing)
    not_current = f"{who} doesn't meet its kind's `current`{lacking}{said}" * (not current.is_true)
    return ControllerStatus(
        unfinished=failure or pause or error or not_current,
        not_visible="" if failure or pause else error,
        failure=failure,
        failure_id=failure,
        pause=pause,
        checksum=status_checksum(item) if observed is None else None,
        covers_pods=observed is not None and not kind.image_paths,
        wants_no_pods=kind.runs_jobs or dig(item, "spec", "replicas") == 0,
    )


def _message(status: Object) -> str:
    """Its own fields, or else the condition that says most. Many conditions are false when all is well."""
    parts = [status.get(each) for each in _MESSAGE_FIELDS]
    listed = status.get("conditions")
    conditions = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    unmet = [each for each in conditions if each.get("status") != "True" and each.get("message")]
    if unmet and not any(parts[1:]):
        parts.append(min(unmet, key=lambda each: each.get("type") not in ("Ready", "Reconciled"))["message"])
    text = ": ".join(dict.fromkeys(each for each in parts if each and isinstance(each, str)))
    return excerpt(text, _MAX_MESSAGE_LENGTH).removesuffix(".")


def with_pods(workload: Workload, said: ControllerStatus, pods: Sequence[Pod]) -> Workload:
    """A controller may call itself current before it has replaced a pod, so the pods must agree."""
    live = [each for each in pods if not each.terminating]
    updated = [each for each in live if _has_images(each, workload)]
    ready = sum(each.ready for each in updated)
    unfinished = said.unfinished
    # Old pods may be kept on purpose, as after a blue-green switch.
    if not unfinished and len(updated) < len(live) and not (updated and said.covers_pods):
        unfinished = f"{len(updated)} of {len(live)} pods are updated"
    elif not unfinished and ready < len(updated):
        unfinished = f"{ready} of {len(updated)} updated pods are ready"
    status = Status(
        wanted=len(live),
        existing=len(live),
        ready=sum(each.ready for each in live),
        updated=len(updated),
        unfinished=unfinished,
        controller=replace(said, has_volume=any(each.has_volume for each in pods)),
    )
    return replace(workload, status=status)


def _has_images(pod: Pod, workload: Workload) -> bool:
    """Knative runs a tag by its digest alone, so there any digest may be the tag's."""
    pairs = ((pod.image_of(each.name), each.image) for each in workload.containers)
    return all(_may_be(running, wanted) for running, wanted in pairs if running and wanted)


def _may_be(running: str, wanted: str) -> bool:
    if digest_of(wanted):
        return digest_of(running) == digest_of(wanted)
    without_digest = running.partition("@")[0]
    has_no_tag = bool(digest_of(running)) and ":" not in without_digest.rpartition("/")[2]
    return has_no_tag or is_same_image(without_digest, wanted)
